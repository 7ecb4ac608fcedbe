"""Reading the tables from their files, with the user's overlay."""

from __future__ import annotations

import csv
from functools import cache
from pathlib import Path

from msgspec import Struct

from envgen.errors import BadInput
from envgen.matrix.overlay import overlay_file, read_overlay
from envgen.matrix.rows import Row, Tables
from envgen.matrix.tables import Matrix
from envgen.system.paths import shipped

SYMBOLS_TABLE = "torch-symbols"


def read_table(path: Path) -> list[Row]:
    """Return the rows of a CSV file, each keyed by the column names."""
    with path.open(encoding="utf-8", newline="") as stream:
        head, *rows = csv.reader(stream)
    return [dict(zip(head, row, strict=True)) for row in rows]


def read_tables(directory: Path) -> Tables:
    """Return the tables in a directory of CSV files by name, except the large ones that few runs need."""
    paths = [path for path in directory.glob("*.csv") if path.stem not in ("evidence", SYMBOLS_TABLE)]
    return {path.stem: read_table(path) for path in paths}


def read_matrix(directory: Path) -> Matrix:
    return Matrix(read_tables(directory), directory)


@cache
def shipped_matrix() -> Matrix:
    """Return the tables that come with envgen, without the user's overlay."""
    return read_matrix(shipped("matrices"))


class _Loaded(Struct, frozen=True):
    matrix: Matrix
    #: The state of the overlay's file when it was read.
    stamp: tuple[object, ...]
    #: Why the overlay is ignored, if it is.
    error: BadInput | None = None


@cache
def _with_overlay() -> _Loaded:
    stamp = _overlay_stamp()
    base = shipped_matrix()
    if not stamp:
        return _Loaded(base, stamp)
    try:
        overlay = read_overlay(overlay_file())
    except BadInput as error:
        return _Loaded(base, stamp, error)
    is_for_these_tables = overlay.shipped == base.releases[-1]
    return _Loaded(base.extended(overlay.tables, replacing=is_for_these_tables), stamp)


def _overlay_stamp() -> tuple[object, ...]:
    """Return a value that changes when the overlay's file does. It is empty if there is no file."""
    try:
        path = overlay_file()
        status = path.stat()
    except OSError:
        return ()
    return path, status.st_ino, status.st_mtime_ns, status.st_size


def load_matrix() -> Matrix:
    """Return the shipped tables, with the user's overlay merged in."""
    return _with_overlay().matrix


def refresh_matrix() -> BadInput | None:
    """Reload the overlay if its file has changed. Return why it is ignored, if it is."""
    stamp = _overlay_stamp()
    is_loaded = _with_overlay.cache_info().currsize > 0
    if is_loaded and _with_overlay().stamp != stamp:
        _with_overlay.cache_clear()
    return _with_overlay().error if stamp else None
