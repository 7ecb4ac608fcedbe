"""The steps that an update and an audit of the wheels share: listing the builds, and reading them."""

from __future__ import annotations

from collections.abc import Sequence

from envgen.errors import SourceFailed
from envgen.matrix.builds import AMD_INDEX, PYPI, PYTORCH_INDEX
from envgen.matrix.rows import Row
from envgen.scanning import wheels
from envgen.scanning.index_pages import PublishedBuild, published_builds
from envgen.scanning.scan import Scan
from envgen.sources import config
from envgen.sources.index_selector import IndexLocation, IndexSelector
from envgen.system.threads import run_concurrently
from envgen.versions import version_tuple

_AT_ONCE = 6


def list_builds(
    scan: Scan, selector: IndexSelector, asks_pytorch: bool = True, asks_amd: bool = False
) -> list[PublishedBuild]:
    """Return each wanted build once, from the first index that has it in full. The oldest release comes first."""
    variants = [row["variant"] for row in scan.matrix.rows("builds") if scan.may_lack_builds(row["torch"])]
    found: dict[tuple[str, ...], PublishedBuild] = {}
    locations = list(selector.torch_locations())
    if asks_amd:
        locations.append(IndexLocation(config.AMD_INDEXES[-1], denies_unknown=True))
    for location in dict.fromkeys(locations):
        if location.url == selector.sources.pytorch_index and not asks_pytorch:
            continue
        scan.progress.working(f"Listing {location}")
        try:
            builds = list(published_builds(selector, location, variants))
        except SourceFailed as error:
            scan.failures.append(error)
            continue
        if builds:
            scan.sources[selector.name_of(location)] = selector.public_name_of(location)
        for build in builds:
            if not scan.is_wanted(build.release, build.platform):
                continue
            key = (build.release, build.platform, build.source, build.tag)
            if key not in found or _is_better(build, found[key], selector):
                found[key] = build
    return [found[key] for key in sorted(found, key=lambda key: (version_tuple(key[0]), *key[1:]))]


def is_from_pypi(build: PublishedBuild, selector: IndexSelector) -> bool:
    """Return whether the build has PyPI's file names, and is listed by PyPI or a copy of it."""
    return build.source == PYPI and selector.is_pypi(build.location)


def _is_better(later: PublishedBuild, first: PublishedBuild, selector: IndexSelector) -> bool:
    """Return whether a later index's copy of a build replaces the first one.

    PyPI's files replace another build under the same names. Otherwise the copy with more Pythons wins.
    """
    if is_from_pypi(first, selector) != is_from_pypi(later, selector):
        first_hashes = first.hashes()
        later_hashes = later.hashes()
        if first_hashes and later_hashes and first_hashes.isdisjoint(later_hashes):
            return is_from_pypi(later, selector)
    return len(later.links) > len(first.links)


def known_row(scan: Scan, build: PublishedBuild) -> Row | None:
    """Return the matrix's row for the build, if it has one."""
    for key, row in scan.known_builds.items():
        tag = row["variant"] if row["tagged"] == "yes" else ""
        # A mirror may hold AMD's own wheels, whose names have the form of PyTorch's.
        source = PYTORCH_INDEX if row["source"] == AMD_INDEX else row["source"]
        if (*key[:2], source) == (build.release, build.platform, build.source) and tag == build.tag:
            return row
    return None


def read_builds(
    scan: Scan, builds: Sequence[PublishedBuild], selector: IndexSelector
) -> list[tuple[PublishedBuild, Row]]:
    """Open a wheel of each build. Return those that could be read, each with the columns that it states."""

    def read(build: PublishedBuild) -> Row | None:
        scan.progress.working(f"Reading torch {build}")
        try:
            return {**wheels.from_names(build), **wheels.from_inside(build, selector.downloads)}
        except SourceFailed as error:
            scan.unread.append(f"torch {build} was not read. {error.message}")
            return None

    results = run_concurrently(read, builds, _AT_ONCE)
    return [(builds[index], facts) for index, facts in results.items() if facts]


def add_pypi_rows(scan: Scan, build: PublishedBuild, variant: str) -> None:
    """Record the hashes of a build of PyPI's, and its release's date unless that is known."""
    if build.source != PYPI:
        return
    tables = wheels.pypi_rows(build, variant, scan.matrix.rows("pypi-wheels"))
    just_dated = {row["torch"] for row in scan.tables.get("releases", ())}
    if build.release in just_dated or build.release in scan.matrix.release_dates:
        tables["releases"] = []
    scan.add(tables)
