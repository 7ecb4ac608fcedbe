"""Updating the matrix from the wheels: new builds, new Pythons, and their companions."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from envgen.errors import SourceFailed
from envgen.matrix.builds import PYPI, Build
from envgen.matrix.rows import Row, row_key
from envgen.matrix.tables import Matrix
from envgen.scanning import wheels
from envgen.scanning.companions import Companions
from envgen.scanning.index_pages import PublishedBuild
from envgen.scanning.scan import Scan
from envgen.scanning.wheel_sources import add_pypi_rows, is_from_pypi, known_row, list_builds, read_builds
from envgen.sources.index_selector import IndexSelector


def update_wheels(scan: Scan, selector: IndexSelector) -> None:
    """Record in `scan` what the indexes have and the matrix lacks."""
    # The builds that have a row, each with its variant.
    present: list[tuple[PublishedBuild, str]] = []
    unknown = []
    for build in list_builds(scan, selector):
        if not scan.may_lack_builds(build.release):
            continue
        row = known_row(scan, build)
        if row is None or _was_read_from_other_files(scan, build, selector):
            unknown.append(build)
            continue
        present.append((build, row["variant"]))
        # Wheels for a new Python are added to a release for weeks, and the row may be from a partial copy.
        scan.widen_pythons(row, wheels.from_names(build))
    present += _add_builds(scan, unknown, selector)

    companions = Companions(selector, scan.matrix)
    for release in dict.fromkeys(build.release for build, _ in present):
        of_release = [(build, variant) for build, variant in present if build.release == release]
        _add_companions(scan, release, of_release, companions)
    _close_gaps(scan, [build for build, _ in present if build.source == PYPI], companions)


def add_new_builds(scan: Scan, selector: IndexSelector, asks_pytorch: bool, asks_amd: bool) -> None:
    """Record only the builds that the matrix lacks, with their companions. Without any, this reads no wheel."""
    listed = list_builds(scan, selector, asks_pytorch, asks_amd)
    listed = [build for build in listed if scan.may_lack_builds(build.release)]
    added = _add_builds(scan, [build for build in listed if known_row(scan, build) is None], selector)
    companions = Companions(selector, scan.matrix)
    for release in dict.fromkeys(build.release for build, _ in added):
        _add_companions(scan, release, [pair for pair in added if pair[0].release == release], companions)


def _was_read_from_other_files(scan: Scan, build: PublishedBuild, selector: IndexSelector) -> bool:
    """Return whether a discovered row of PyPI's was read from other files than PyPI turns out to have."""
    hashes = [link.sha256 for link in build.links if link.sha256]
    if not hashes or not is_from_pypi(build, selector):
        return False
    for shipped in scan.base.builds(build.platform):
        if shipped.torch == build.release and shipped.source == PYPI:
            return False
    return not any(map(scan.matrix.pypi_variant, hashes))


def _add_builds(
    scan: Scan, builds: Sequence[PublishedBuild], selector: IndexSelector
) -> list[tuple[PublishedBuild, str]]:
    """Read new builds and record their rows. Return those that got one, each with its variant."""
    readable = read_builds(scan, builds, selector)
    # A wheel that does not list its architectures takes them from another row, which may itself be new.
    known_rows = scan.matrix.rows("builds")
    other_rows = list(known_rows)
    for build, facts in readable:
        if row := wheels.new_row(build, facts, known_rows):
            other_rows.append(row)

    added = []
    for build, facts in readable:
        row = wheels.new_row(build, facts, other_rows)
        if row is None:
            scan.unread.append(f"torch {build} does not list its GPU architectures.")
            continue
        scan.add({"builds": [row]})
        add_pypi_rows(scan, build, row["variant"])
        added.append((build, row["variant"]))
    return added


def _add_companions(
    scan: Scan, release: str, builds: Sequence[tuple[PublishedBuild, str]], companions: Companions
) -> None:
    """Record the companions that a release's builds lack.

    A companion may be published after torch, so a missing one is looked for in every update.
    """
    keys = [Build(release, variant, build.platform, build.source, "", "") for build, variant in builds]
    for package in scan.matrix.companion_names:
        if all(scan.matrix.companions(key, package) for key in keys):
            continue
        try:
            rows = [_merged_with_known(row, scan.matrix) for row in companions.rows(builds, package)]
        except SourceFailed as error:
            scan.unread.append(f"{package} for torch {release} was not read. {error.message}")
        else:
            scan.add({"companions": rows})


def _merged_with_known(new: Row, matrix: Matrix) -> Row:
    """Return a companion's row, joined with the matrix's row for that version.

    A source with few variants must not take a known pairing from the others.
    """
    key = row_key("companions", new)
    old = next((row for row in matrix.rows("companions") if row_key("companions", row) == key), None)
    if old is None:
        return new
    # An empty list means every variant, and `!` every variant but those.
    if not old["variants"] or "!" in old["variants"]:
        return old
    variants = _union(old["variants"], new["variants"]) if new["variants"] else ""
    return {**old, "variants": variants, "pypi_gaps": _union(old["pypi_gaps"], new["pypi_gaps"])}


def _union(first: str, second: str) -> str:
    """Return the words of two cells, each once."""
    return " ".join(dict.fromkeys([*first.split(), *second.split()]))


def _close_gaps(scan: Scan, on_pypi: Sequence[PublishedBuild], companions: Companions) -> None:
    """Record the companions that now have files for a platform or Python that they lacked.

    Such files may be published later, or come from a fuller source.
    """
    rows = [*scan.matrix.rows("companions"), *scan.tables.get("companions", ())]
    latest_rows = {row_key("companions", row): row for row in rows}
    for row in latest_rows.values():
        gaps = row["pypi_gaps"].split()
        for build in on_pypi:
            if gaps and build.release == row["torch"]:
                with suppress(SourceFailed):
                    gaps = companions.gaps_left(build, row, gaps)
        if gaps != row["pypi_gaps"].split():
            scan.add({"companions": [{**row, "pypi_gaps": " ".join(gaps)}]})
