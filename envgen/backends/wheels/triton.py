"""Meeting a dependency on triton with triton-windows, which installs the same module."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from envgen.backends.wheels.catalog import IndexView
from envgen.matrix.builds import TRITON, TRITON_WINDOWS
from envgen.matrix.conditions import within
from envgen.matrix.loading import load_matrix
from envgen.resolve.triton import is_windows
from envgen.sources.pages import Link

#: Returns a wheel of metadata alone, given its name, version and dependencies.
MakeStub = Callable[[str, str, Iterable[str]], Link]


def needs_triton_stubs(index: IndexView) -> bool:
    """Return whether the target is Windows, and no source has a triton of its own for it."""
    return is_windows(index.target.platform) and not any(map(index.target.accepts, index.files(TRITON)))


def triton_stubs(index: IndexView, make_stub: MakeStub) -> list[Link]:
    """Return a stub of triton for each release of triton-windows, which requires that release and its torch."""
    wheels = filter(index.target.accepts, index.files(TRITON_WINDOWS))
    releases = {link.version.base_version for link in wheels if not link.yanked}
    rows = [row for row in load_matrix().extensions if row.package == TRITON_WINDOWS]
    stubs = []
    for release in sorted(releases):
        for row in rows:
            if within(release, row.versions):
                stubs.append(make_stub(TRITON, release, [f"{TRITON_WINDOWS}=={release}.*", f"torch{row.torch}"]))
    return stubs
