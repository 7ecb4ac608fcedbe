"""Laying out paths and tables."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from envgen.cli.console import Console, terminal_width, wrapped

_INDENT = "    "


def short(path: Path) -> str:
    """Return the path from the working directory, if it lies under that."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def table(console: Console, rows: Sequence[Sequence[str]], gap: str = "  ") -> None:
    """Print the rows in aligned columns. On a terminal, a last cell that does not fit goes below its row."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        line = gap.join(cells).rstrip()
        if len(line) <= terminal_width() or not sys.stdout.isatty():
            console.line(line)
            continue
        console.line(gap.join(cells[:-1]).rstrip())
        for part in wrapped([row[-1]], margin=len(_INDENT)):
            console.line(_INDENT + part)
