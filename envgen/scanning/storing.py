"""Storing discovered rows: in this machine's overlay, or in a checkout's tables."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from envgen.environments.transaction import file_lock
from envgen.matrix import loading, package_needs
from envgen.matrix.loading import read_tables, refresh_matrix
from envgen.matrix.overlay import Overlay, overlay_file, read_overlay, save_overlay
from envgen.matrix.rows import Row, Tables, merge_tables
from envgen.matrix.tables import Matrix
from envgen.system.paths import write_atomically


def own_overlay() -> Overlay | None:
    """Return this machine's overlay, if it has a valid one."""
    damage = refresh_matrix()
    if damage is not None or not overlay_file().is_file():
        return None
    return read_overlay(overlay_file())


def add_to_overlay(new: Overlay) -> None:
    """Merge rows into this machine's overlay. A damaged file is set aside."""
    path = overlay_file()
    with file_lock(path):
        old = own_overlay()
        if old is None and path.is_file():
            path.replace(path.with_suffix(".ignored"))
        save_overlay(_merged_overlays(old or replace(new, tables={}), new))
    refresh_matrix()


def _merged_overlays(old: Overlay, new: Overlay) -> Overlay:
    """Return one overlay with the rows of both. Where both have a row, the later one's counts."""
    earlier, later = sorted([old, new], key=lambda overlay: overlay.updated)
    shipped = loading.shipped_matrix()
    rows: Tables = {}
    for overlay in (earlier, later):
        rows = merge_tables(rows, _rows_beyond(shipped, overlay))
    sources = tuple(dict.fromkeys([*later.sources, *earlier.sources]))
    return replace(later, sources=sources, shipped=shipped.releases[-1], tables=rows)


def _rows_beyond(shipped: Matrix, overlay: Overlay) -> Tables:
    """Return the overlay's rows that still change the shipped tables.

    What later shipped tables have overtaken is dropped, or it would now count as newer than they.
    """
    extended = shipped.extended(overlay.tables, replacing=overlay.shipped == shipped.releases[-1])
    rows = {}
    for table in overlay.tables:
        rows[table] = [row for row in extended.rows(table) if row not in shipped.rows(table)]
    return rows


def write_tables(directory: Path, new: Tables) -> None:
    """Merge rows into a checkout's CSV files. The other rows keep their place and their bytes."""
    old = read_tables(directory)
    for table, rows in merge_tables(old, new).items():
        if rows != old[table]:
            write_table(directory, table, package_needs.compacted(rows) if table == package_needs.TABLE else rows)


def write_table(directory: Path, table: str, rows: Sequence[Row]) -> None:
    """Replace one of a checkout's CSV files."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(directory / f"{table}.csv", text.getvalue().encode())
