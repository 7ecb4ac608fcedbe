"""What a name tells: a package's kind, and the name on PyPI for one of conda's or for a module's.

The tables are leftovers.csv, conda-names.csv and import-names.csv, in matrices/.
"""

from __future__ import annotations

import re
from fnmatch import translate
from functools import cache

from envgen.matrix.loading import load_matrix, read_table
from envgen.resolve.packages import normalise
from envgen.system.paths import shipped

#: These say something more about a name, which may have a kind as well.
_MARKS = ("paired", "typed", "typed-program")


@cache
def _rows() -> list[tuple[str, str]]:
    """Return every name or pattern of the table, with its kind."""
    table = read_table(shipped("matrices") / "leftovers.csv")
    rows: list[tuple[str, str]] = []
    for row in table:
        rows += [(name, row["kind"]) for name in row["names"].split()]
    return rows


@cache
def _kinds() -> tuple[dict[str, str], list[tuple[re.Pattern[str], str]]]:
    """Return the kinds by whole name, and by pattern."""
    rows = [(name, kind) for name, kind in _rows() if kind not in _MARKS]
    return dict(rows), [(re.compile(translate(name)), kind) for name, kind in rows if "*" in name]


@cache
def _marked(mark: str) -> set[str]:
    return {name for name, kind in _rows() if kind == mark}


def is_paired(name: str) -> bool:
    """Return whether each of the package's releases goes with one release of torch."""
    return normalise(name) in _marked("paired")


def kind_of(name: str, typed: bool = False) -> str:
    """Return the package's kind in matrices/leftovers.csv, or "" if it has none.

    `typed` says that a person wrote the name. A whole name is tried first, and then the patterns in order.
    """
    exact, patterns = _kinds()
    name = normalise(name)
    if typed and name in _marked("typed"):
        return "python"
    if typed and name in _marked("typed-program"):
        return "program"
    return exact.get(name) or next((kind for pattern, kind in patterns if pattern.match(name)), "")


@cache
def _pypi_names() -> dict[str, str]:
    # Of several projects that one conda package stands for, the shortest name is the plain one.
    rows = sorted(read_table(shipped("matrices") / "conda-names.csv"), key=lambda row: -len(row["pypi"]))
    return {normalise(row["conda"]): row["pypi"] for row in rows}


def pypi_name(conda_name: str) -> str:
    name = normalise(conda_name)
    if name in ("pytorch-gpu", "pytorch-cpu"):
        return "torch"
    return _pypi_names().get(name, name)


def in_family(name: str) -> bool:
    """Return whether it is torch or one of its companions, whose builds envgen chooses."""
    return normalise(name) in load_matrix().family


@cache
def _import_names() -> dict[str, dict[str, str]]:
    return {row["module"]: row for row in read_table(shipped("matrices") / "import-names.csv")}


def packages_with(module: str) -> list[str]:
    """Return the well-known packages that supply the module, the usual one first. One of conda's has its channel."""
    rows = _import_names()
    row = rows.get(".".join(module.split(".")[:3])) or rows.get(module.partition(".")[0])
    return row["packages"].split() if row else []


def package_meant_by(name: str) -> str | None:
    """Return the package that is meant by a module's name, where PyPI has no such project or an unrelated one."""
    for module, row in _import_names().items():
        if row["mistaken"] and normalise(module) == normalise(name):
            return row["packages"].split()[0]
    return None
