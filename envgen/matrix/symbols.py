"""Which torch releases export the symbols that an extension imports, from torch-symbols.csv.

The table holds short hashes of the symbols that only some releases export. A symbol that is not in it says nothing.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby

from msgspec.structs import replace

from envgen.matrix.loading import SYMBOLS_TABLE, read_table
from envgen.matrix.rows import Row
from envgen.matrix.tables import Matrix
from envgen.native.model import Contents, Needs
from envgen.native.names import TORCH_SYMBOL
from envgen.native.needs import binaries_for_torch, needs_of, required_torch_symbols
from envgen.versions import version_tuple

HASH_LENGTH = 6
#: The csv module limits the length of a cell.
_HASHES_IN_A_ROW = 10_000


class SymbolTable:
    """The rows for one platform. Its first row has no symbols, and lists the measured releases."""

    def __init__(self, rows: Sequence[Row]) -> None:
        #: The oldest first.
        self.releases = rows[0]["releases"].split() if rows else []
        #: The releases that export each symbol, by its hash.
        self.exporters: dict[str, frozenset[str]] = {}
        for row in rows[1:]:
            releases = self._expand(row["releases"])
            for start in range(0, len(row["symbols"]), HASH_LENGTH):
                self.exporters[row["symbols"][start : start + HASH_LENGTH]] = releases

    def _expand(self, runs: str) -> frozenset[str]:
        """Return the releases in a list of runs, each written as first-last."""
        releases = []
        for run in runs.split():
            first, last = map(self.releases.index, run.split("-"))
            releases += self.releases[first : last + 1]
        return frozenset(releases)


def symbol_hash(symbol: str) -> str:
    return base64.b64encode(hashlib.sha256(symbol.encode()).digest()).decode()[:HASH_LENGTH]


def symbol_rows(exports: Mapping[str, Collection[str]], platform: str, confidence: str, evidence: str) -> list[Row]:
    """Return one platform's rows, from the symbols that each release exports."""
    releases = sorted(exports, key=version_tuple)
    # Two symbols with the same hash count as one, which can only widen a range.
    exporters: dict[str, set[str]] = {}
    for release, symbols in exports.items():
        for symbol in symbols:
            if platform.startswith("windows") or TORCH_SYMBOL.match(symbol.encode()):
                exporters.setdefault(symbol_hash(symbol), set()).add(release)

    hashes_by_runs: dict[str, list[str]] = {}
    for digest, having in sorted(exporters.items()):
        if len(having) < len(releases):
            hashes_by_runs.setdefault(_runs(releases, having), []).append(digest)
    cells = [(" ".join(releases), "")]
    for runs, hashes in sorted(hashes_by_runs.items()):
        for start in range(0, len(hashes), _HASHES_IN_A_ROW):
            cells.append((runs, "".join(hashes[start : start + _HASHES_IN_A_ROW])))
    return [
        {"platform": platform, "releases": runs, "symbols": symbols, "confidence": confidence, "evidence": evidence}
        for runs, symbols in cells
    ]


def _runs(releases: Sequence[str], having: set[str]) -> str:
    runs = [list(run) for has, run in groupby(releases, key=having.__contains__) if has]
    return " ".join(f"{run[0]}-{run[-1]}" for run in runs)


@cache
def symbol_table(platform: str, matrix: Matrix) -> SymbolTable:
    rows = read_table(matrix.directory / f"{SYMBOLS_TABLE}.csv")
    return SymbolTable([row for row in rows if row["platform"] == platform])


def torch_range(symbols: Iterable[str], platform: str, matrix: Matrix) -> str:
    """Return a specifier that excludes the torch releases that lack one of the symbols.

    It is open beyond the measured releases. It is empty if all of them have the symbols, or if none has.
    """
    hashes = set(map(symbol_hash, symbols))
    if not hashes:
        return ""
    table = symbol_table(platform, matrix)
    known = {table.exporters[digest] for digest in hashes & table.exporters.keys()}
    lacking = set(table.releases) - set(table.releases).intersection(*known)
    if len(lacking) == len(table.releases):
        return ""

    # A release between two measured ones is not known to lack anything.
    first, last = version_tuple(table.releases[0]), version_tuple(table.releases[-1])
    between = {release for release in matrix.releases if first <= version_tuple(release) <= last}
    return _specifier(sorted(between.union(table.releases), key=version_tuple), lacking)


def _specifier(releases: Sequence[str], lacking: set[str]) -> str:
    fitting = [index for index, release in enumerate(releases) if release not in lacking]
    limits = []
    if fitting[0] > 0:
        limits.append(f">={releases[fitting[0]]}")
    limits += [f"!={release}" for release in releases[fitting[0] : fitting[-1]] if release in lacking]
    if fitting[-1] < len(releases) - 1:
        limits.append(f"<{releases[fitting[-1] + 1]}")
    return ",".join(limits)


def needs_with_torch(name: str, version: str, contents: Contents, platform: str, matrix: Matrix) -> Needs:
    """Return `needs_of` a package, with its range of torch releases filled in."""
    always_loaded = replace(contents, binaries=binaries_for_torch(contents.binaries, None))
    torch = torch_range(required_torch_symbols(always_loaded), platform, matrix)
    return replace(needs_of(name, version, contents), torch=torch)
