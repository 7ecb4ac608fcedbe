"""pixi.toml, and pixi's tables in a pyproject.toml."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.importing.conda_spec import parse_spec
from envgen.importing.formats.pypi_tables import entries_of, read_pypi_table
from envgen.importing.model import Contents, FileFormat, Line, OptionalSets
from envgen.text import join_words, parse_toml

_TABLE = re.compile(r"^[ \t]*\[((feature|target)\.[^\]\n]+\.)?(pypi-)?dependencies\]", re.M | re.I)
#: By the start of a target's name, the marker for its systems.
_MARKERS = {
    "linux": 'sys_platform == "linux"',
    "win": 'sys_platform == "win32"',
    "osx": 'sys_platform == "darwin"',
    "unix": 'sys_platform != "win32"',
}


def _read(contents: Contents, text: str, optional: OptionalSets) -> None:
    data = {key.lower(): value for key, value in parse_toml(text, contents.origin).items()}
    head = data.get("workspace") or data.get("project")
    if isinstance(head, dict) and isinstance(head.get("name"), str):
        contents.name = head["name"]
    read_pixi_tables(contents, data)

    features = dict(entries_of(contents, data.get("feature", {})))
    chosen = (*optional.extras, *optional.groups)
    for name in chosen:
        if name not in features:
            raise BadInput(
                f"{contents.origin} has no feature {name[:80]!r}.", f"It has {join_words(features) or 'none'}."
            )
        read_pixi_tables(contents, features[name])
    for name in features:
        if name not in chosen:
            contents.note(Line(f"feature {name}", contents.origin), "left out", "not chosen; --group takes it")


def read_pixi_tables(contents: Contents, tables: Any, marker: str = "") -> None:
    """Add the conda and PyPI dependencies of a manifest, of a feature or of a target."""
    tables = dict(entries_of(contents, tables))
    for name, value in entries_of(contents, tables.get("dependencies", {})):
        fields = value if isinstance(value, dict) else {"version": value}
        version = str(fields.get("version", "*")).strip()
        line = Line(f'{name} = "{version}"', contents.origin)
        entry = parse_spec(line, name if version == "*" else f"{name} {version}")
        channel = str(fields.get("channel", ""))
        contents.conda.append(replace(entry, build=str(fields.get("build", "")), channel=channel, marker=marker))
    read_pypi_table(contents, tables.get("pypi-dependencies", {}), marker)
    for target, own in () if marker else entries_of(contents, tables.get("target", {})):
        if system := _MARKERS.get(target.partition("-")[0]):
            read_pixi_tables(contents, own, system)


FORMAT = FileFormat(
    description="a pixi manifest", recognizes=lambda text: bool(_TABLE.search(text)), read=_read, is_project=True
)
