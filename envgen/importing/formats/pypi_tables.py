"""A table of requirements as Pipenv and pixi write it: from a name to a version, or to a table of its own."""

from __future__ import annotations

from typing import Any

from envgen.importing.markers import all_of
from envgen.importing.model import Contents, Line, PipEntry

_MARKER_KEYS = ("sys_platform", "platform_system", "platform_machine", "os_name", "python_version")


def read_pypi_table(contents: Contents, table: Any, marker: str = "") -> None:
    for name, value in entries_of(contents, table):
        fields = {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {"version": value}
        version = str(fields.get("version", "*")).strip()
        line = Line(f'{name} = "{version}"', contents.origin)
        markers = [str(fields.get("markers", "")), *(f"{key} {fields[key]}" for key in _MARKER_KEYS if key in fields)]
        text = _requirement(name, version, fields)
        contents.pip.append(PipEntry(line, text, marker=all_of(line, marker, *markers)))


def entries_of(contents: Contents, table: Any) -> list[tuple[str, Any]]:
    """Return the items of a table of dependencies. Raise BadInput if it is no such table, or too large."""
    if not isinstance(table, dict):
        raise Line(str(table), contents.origin).error("is not a table of dependencies")
    contents.check_size(len(table))
    return list(table.items())


def _requirement(name: str, version: str, fields: dict[str, Any]) -> str:
    names = fields.get("extras") or []
    extras = f"[{','.join(map(str, names)) if isinstance(names, list) else names}]" if names else ""
    if "path" in fields:
        path = str(fields["path"])
        return (path if path.startswith((".", "/")) else f"./{path}") + extras
    if "git" in fields:
        revision = next((f"@{fields[key]}" for key in ("ref", "rev", "tag", "branch") if key in fields), "")
        fragment = f"#subdirectory={fields['subdirectory']}" if "subdirectory" in fields else ""
        return f"{name}{extras} @ git+{str(fields['git']).removeprefix('git+')}{revision}{fragment}"
    if url := fields.get("file") or fields.get("url"):
        return f"{name}{extras} @ {url}"
    if version in ("*", ""):
        return name + extras
    return name + extras + (f"=={version}" if version[0].isdecimal() else version)
