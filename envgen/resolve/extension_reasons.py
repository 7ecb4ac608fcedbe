"""Where a plan's torch extensions come from, in words."""

from __future__ import annotations

from collections.abc import Iterator

from envgen.matrix.builds import TRITON_WINDOWS
from envgen.resolve.candidate import Candidate
from envgen.resolve.extensions import covering_specifier, row_to_compile
from envgen.versions import series


def extension_reasons(candidate: Candidate) -> Iterator[str]:
    """Yield a sentence for each requested extension that does not simply come from PyPI under its name."""
    for extension in candidate.extensions:
        if extension.name == TRITON_WINDOWS:
            requirement = extension.name + covering_specifier(extension.rows)
            yield f"On Windows, Triton is {requirement}, which goes with torch {series(candidate.build.torch)}."
        elif not any(row.prebuilt for row in extension.rows):
            continue
        elif row_to_compile(extension.rows):
            yield f"{extension.name} comes prebuilt if a wheel is available for this build, and is compiled if not."
        elif all(row.prebuilt for row in extension.rows):
            yield f"{extension.name} comes prebuilt, so it needs no nvcc."
        elif not any(row.page for row in extension.rows):
            yield f"{extension.name} comes prebuilt if a wheel is available for this build."
