"""Pipenv's Pipfile."""

from __future__ import annotations

import re

from envgen.errors import BadInput
from envgen.importing.formats.pypi_tables import read_pypi_table
from envgen.importing.model import Contents, FileFormat, IndexEntry, Line, OptionalSets
from envgen.text import parse_toml

_TABLE = re.compile(r"^[ \t]*\[(dev-)?packages\]", re.M | re.I)


def _read(contents: Contents, text: str, optional: OptionalSets) -> None:
    path = contents.origin
    data = {key.lower(): value for key, value in parse_toml(text, path).items()}
    read_pypi_table(contents, data.get("packages", {}))
    chosen = ["dev-packages" if name == "dev" else name for name in (*optional.extras, *optional.groups)]
    for name in chosen:
        if name not in data:
            raise BadInput(f"{path} has no [{name[:80]}].", "--group dev takes [dev-packages].")
        read_pypi_table(contents, data[name])
    if data.get("dev-packages") and "dev-packages" not in chosen:
        contents.note(Line("dev-packages", path), "left out", "not chosen; --group dev takes it")

    requires = data.get("requires")
    if isinstance(requires, dict) and (python := requires.get("python_full_version") or requires.get("python_version")):
        series = "" if str(python).count(".") > 1 else ".*"
        contents.python = Line(f"python_version = {python}", path), f"=={python}{series}"
    sources = data.get("source")
    for position, source in enumerate(sources if isinstance(sources, list) else ()):
        if isinstance(source, dict) and isinstance(url := source.get("url"), str):
            contents.indexes.append(IndexEntry(Line(url, path), url, is_default=position == 0))


FORMAT = FileFormat(
    description="a Pipfile", recognizes=lambda text: bool(_TABLE.search(text)), read=_read, is_project=True
)
