"""Putting the builds that run in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from envgen.host.model import Host
from envgen.matrix.builds import (
    AMD_INDEX,
    CONDA_FORGE,
    PYPI,
    WHEEL_SOURCES,
    Build,
)
from envgen.matrix.tables import Matrix
from envgen.resolve import rules
from envgen.resolve.other_gpus import needed_override
from envgen.versions import version_tuple


class Preferences(Struct, frozen=True):
    """Facts from the disk that influence the choice, and rule nothing out."""

    #: The torch release and the Python of the locks that are already committed.
    release: str | None = None
    python: str | None = None
    #: Python series that need no download.
    installed: tuple[str, ...] = ()
    #: Why no other release is taken. It ends a sentence.
    why_release: str = "the environment's other builds or machines set the release."


class Rank(NamedTuple):
    """A build's sort key. Higher is better, and earlier fields count for more."""

    has_no_hazard: bool
    needs_no_override: bool
    is_preferred_release: bool
    release: tuple[int, ...]
    cuda_knows_gpus: bool
    is_preferred_variant: bool
    has_full_driver_support: bool
    is_usual_variant: bool
    toolkit: tuple[int, ...]
    is_default_source: bool


def rank(
    build: Build,
    hosts: Sequence[Host],
    matrix: Matrix,
    release: str | None = None,
    variant: str | None = None,
) -> Rank:
    """Return the build's sort key on these hosts, given a preferred release and variant."""
    has_full_support = rules.has_full_driver_support(build, hosts, matrix)
    # The index's copy of PyPI's build comes right after PyPI's own. Short of full support, PyPI's
    # variant is preferred on Windows too: a newer CUDA would only be further from the driver.
    is_on_pypi = matrix.is_on_pypi(build, anywhere=not has_full_support)
    return Rank(
        has_no_hazard=not rules.hazards_on_any(build, hosts, matrix),
        needs_no_override=not any(needed_override(build, host, matrix) for host in hosts),
        is_preferred_release=build.torch == release,
        release=version_tuple(build.torch),
        cuda_knows_gpus=not any(rules.predated_gpus(build, host, matrix) for host in hosts),
        is_preferred_variant=build.variant == variant,
        has_full_driver_support=has_full_support,
        is_usual_variant=build.source != AMD_INDEX if build.gfx else build.source in WHEEL_SOURCES and is_on_pypi,
        toolkit=version_tuple(build.accelerator.version or "0"),
        is_default_source=build.source in (PYPI, CONDA_FORGE),
    )
