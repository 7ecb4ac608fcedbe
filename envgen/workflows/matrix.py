"""`matrix`: keeping the facts true from the binaries, and carrying them to other machines."""

from __future__ import annotations

from collections import Counter
from datetime import date
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.errors import BadInput, SourceFailed
from envgen.matrix import loading, package_needs
from envgen.matrix.loading import load_matrix, read_matrix
from envgen.matrix.overlay import FORMAT, Overlay, overlay_file, read_overlay
from envgen.matrix.rows import COLUMNS, Tables
from envgen.scanning.run import ScanQuery, run_scan
from envgen.scanning.scan import Difference, Scan, label_of
from envgen.scanning.storing import add_to_overlay, own_overlay, write_tables
from envgen.system.paths import absolute, write_atomically
from envgen.workflows.options import CommonOptions, MatrixOptions, MatrixUpdateOptions, StrPath, reporter


class MatrixState(Struct, frozen=True):
    """How far the matrix reaches, how old it is, and where it comes from."""

    newest: str
    #: The newest release of the shipped tables, and its day.
    shipped: str
    shipped_date: str | None
    #: Builds, by their confidence.
    builds: dict[str, int]
    #: The overlay, if there is a valid one: its file, its day, its sources and its builds.
    overlay: Path | None
    updated: str | None
    sources: tuple[str, ...]
    learnt: tuple[str, ...]
    #: Since the update, or else since the newest shipped release.
    age_days: int | None


class ScanResult(Struct, frozen=True):
    """The result of an update or an audit."""

    #: The builds whose rows are new or changed.
    builds: tuple[str, ...]
    #: Of an audit: how many rows were compared, and how they differ.
    compared: int
    differences: tuple[Difference, ...]
    #: The sources and builds that could not be read.
    unread: tuple[str, ...]
    sources: tuple[str, ...]
    #: How much was fetched from the wheels' sources.
    fetched_bytes: int
    #: What was written.
    path: Path | None
    #: The releases of other GPU packages that were read.
    packages: tuple[str, ...] = ()
    #: Their new releases that are too large to read unasked, each with its size.
    skipped: tuple[str, ...] = ()


def show_matrix(**options: Unpack[CommonOptions]) -> MatrixState:
    """Return how far the matrix reaches, how old it is, and where it comes from."""
    reporter(options, CommonOptions)
    return _state()


def update_matrix(**options: Unpack[MatrixUpdateOptions]) -> ScanResult:
    """Read what the sources have and the matrix lacks, into the overlay. With `into`, into that directory's tables."""
    progress = reporter(options, MatrixUpdateOptions)
    query = replace(_scan_query(options, is_audit=False), packages=tuple(options.get("packages", ())))
    if query.packages and (query.torch or query.backend == "conda" or query.conda_architectures):
        raise BadInput("--package reads only the wheels of other packages.", "Update torch's builds in another run.")
    if directory := _tables_directory(options.get("into")):
        matrix = read_matrix(directory)
        scan = run_scan(query, matrix, matrix, progress)
        write_tables(directory, scan.tables)
        return _result(scan, directory)

    shipped = loading.shipped_matrix()
    scan = run_scan(query, load_matrix(), shipped, progress)
    if scan.unread and not any(scan.tables.values()):
        # Nothing is written, since the matrix is no more current than it was.
        return _result(scan, None)
    overlay = Overlay(
        format=FORMAT,
        updated=_day_of_builds() if query.packages else date.today().isoformat(),
        sources=tuple(scan.sources.values()),
        shipped=shipped.releases[-1],
        tables=scan.tables,
    )
    add_to_overlay(overlay)
    return _result(scan, overlay_file())


def audit_matrix(**options: Unpack[MatrixOptions]) -> ScanResult:
    """Compare every shipped row that a source can supply with its binary. With `into`, correct the rows there."""
    progress = reporter(options, MatrixOptions)
    directory = _tables_directory(options.get("into"))
    matrix = read_matrix(directory) if directory else loading.shipped_matrix()
    scan = run_scan(_scan_query(options, is_audit=True), matrix, matrix, progress)
    if not scan.compared:
        raise SourceFailed(
            " ".join(["No row could be compared.", *scan.unread[:3]]),
            "Check --torch, or name another source with --mirror.",
        )
    if directory is None:
        return replace(_result(scan, None), builds=())
    write_tables(directory, scan.tables)
    return _result(scan, directory)


def export_matrix(file: StrPath, **options: Unpack[CommonOptions]) -> MatrixState:
    """Write the overlay to a file, for `import_matrix` on another machine."""
    reporter(options, CommonOptions)
    overlay = own_overlay()
    path = _export_path(file)
    if overlay is None:
        raise BadInput("This machine knows nothing beyond envgen's own tables.", "Run `envgen matrix update` first.")
    if path.exists() and path.stat().st_size:
        try:
            read_overlay(path)
        except BadInput as error:
            raise BadInput(f"{path} exists, and is not an earlier export.", "Name another file.") from error
    write_atomically(path, overlay.encoded())
    return _state()


def import_matrix(file: StrPath, **options: Unpack[CommonOptions]) -> MatrixState:
    """Add an exported overlay to this machine's."""
    reporter(options, CommonOptions)
    add_to_overlay(read_overlay(_export_path(file)))
    return _state()


def _day_of_builds() -> str:
    """Return the day up to which torch's builds are known. Reading other packages does not move it."""
    if overlay := own_overlay():
        return overlay.updated
    return max(loading.shipped_matrix().release_dates.values())


def _scan_query(options: MatrixOptions, is_audit: bool) -> ScanQuery:
    return ScanQuery(
        is_audit=is_audit,
        backend=options.get("backend"),
        platform=options.get("platform"),
        torch=options.get("torch"),
        conda_architectures=options.get("conda_architectures", False),
        mirrors=tuple(options.get("mirrors", ())),
        no_pytorch_index=options.get("no_pytorch_index", False),
    )


def _tables_directory(into: StrPath | None) -> Path | None:
    if not into:
        return None
    directory = absolute(into)
    if not all((directory / f"{table}.csv").is_file() for table in COLUMNS):
        raise BadInput(f"{directory} does not hold envgen's tables.", "Give the `matrices` directory of a checkout.")
    return directory


def _export_path(file: StrPath) -> Path:
    if file == "-":
        raise BadInput(
            "The matrix is exported to and imported from a file, not a pipe.", "Name one, such as matrix.json."
        )
    return absolute(file)


def _state() -> MatrixState:
    overlay = own_overlay()
    shipped = loading.shipped_matrix()
    matrix = load_matrix()
    shipped_date = shipped.release_dates.get(shipped.releases[-1])
    confidences = Counter(row["confidence"] for row in matrix.rows("builds"))
    state = MatrixState(
        newest=matrix.releases[-1],
        shipped=shipped.releases[-1],
        shipped_date=shipped_date,
        builds=dict(confidences.most_common()),
        overlay=None,
        updated=None,
        sources=(),
        learnt=(),
        age_days=_days_since(shipped_date) if shipped_date else None,
    )
    if overlay is None:
        return state
    return replace(
        state,
        overlay=overlay_file(),
        updated=overlay.updated,
        sources=overlay.sources,
        learnt=_build_labels(overlay.tables),
        age_days=_days_since(overlay.updated),
    )


def _days_since(day: str) -> int:
    return (date.today() - date.fromisoformat(day)).days


def _build_labels(rows: Tables) -> tuple[str, ...]:
    return tuple(map(label_of, rows.get("builds", ())))


def _package_labels(rows: Tables) -> tuple[str, ...]:
    labels = [f"{row['package']} {row['versions']} for {row['platform']}" for row in rows.get(package_needs.TABLE, ())]
    return tuple(dict.fromkeys(labels))


def _result(scan: Scan, written: Path | None) -> ScanResult:
    failures = [error.message for error in scan.failures]
    return ScanResult(
        builds=_build_labels(scan.tables),
        compared=scan.compared,
        differences=tuple(scan.differences),
        unread=tuple(dict.fromkeys([*failures, *scan.unread])),
        sources=tuple(scan.sources),
        fetched_bytes=scan.fetched_bytes,
        path=written,
        packages=_package_labels(scan.tables),
        skipped=tuple(scan.skipped),
    )
