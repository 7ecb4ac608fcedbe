"""The settings of a pyproject.toml that a request honours when it follows that file."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from envgen.errors import BadInput
from envgen.importing.formats.pyproject.exported import is_exported_line
from envgen.importing.formats.pyproject.shapes import check_shape
from envgen.importing.formats.pyproject.tables import Pyproject, SetKey, Table, as_list
from envgen.importing.model import ProjectSettings
from envgen.resolve.packages import normalise
from envgen.text import read_toml, table_at

_INDEX_KEYS = ("index", "index-url", "extra-index-url", "find-links")


def with_uv_toml(path: Path, data: Table) -> Table:
    """Return the document with the index settings of a uv.toml beside it, which uv takes in place of its own."""
    file = path.with_name("uv.toml")
    if not file.is_file():
        return data
    settings = read_toml(file)
    check_shape(file, {"tool": {"uv": settings}})
    uv = {key: value for key, value in table_at(data, "tool", "uv").items() if key not in _INDEX_KEYS}
    uv |= {key: settings[key] for key in (*_INDEX_KEYS, "exclude-newer") if key in settings}
    return {**data, "tool": {**table_at(data, "tool"), "uv": uv}}


def read_settings(settings: ProjectSettings, pyproject: Pyproject, data: Table) -> None:
    uv = pyproject.uv
    settings.overrides = [text for text in as_list(uv.get("override-dependencies")) if not is_exported_line(text)]
    # uv also takes a duration, which would make every lock stale a day later.
    if date := re.match(r"\d{4}-\d\d-\d\d", str(uv.get("exclude-newer"))):
        settings.as_of = date[0]
    settings.default_groups = _default_groups(pyproject)
    settings.is_package = _is_package(pyproject, data)
    is_listed_elsewhere = pyproject.poetry_dependencies or "dependencies" in pyproject.setuptools_dynamic
    settings.is_dynamic = "dependencies" in as_list(pyproject.project.get("dynamic")) and not is_listed_elsewhere


def workspace_member(pyproject: Pyproject, name: str) -> str | None:
    """Return the path of the member of uv's workspace that has this name, from the project's directory."""
    root = pyproject.path.parent
    for pattern in as_list(table_at(pyproject.uv, "workspace").get("members")):
        with suppress(ValueError, NotImplementedError, BadInput):
            for file in sorted(root.glob(f"{pattern}/pyproject.toml")):
                if normalise(str(table_at(read_toml(file), "project").get("name"))) == name:
                    return f"./{file.parent.relative_to(root).as_posix()}"
    return None


def _default_groups(pyproject: Pyproject) -> list[str]:
    """Return the groups that uv or Poetry installs unasked."""
    groups = [key.name for key in pyproject.sets if key.kind == "group"]
    named = pyproject.uv.get("default-groups")
    if named is not None:
        return groups if named == "all" else [normalise(str(name)) for name in as_list(named)]
    defaults = ["dev"] if SetKey("group", "dev") in pyproject.sets else []
    for name in table_at(pyproject.poetry, "group"):
        if not table_at(pyproject.poetry, "group", name).get("optional"):
            defaults.append(normalise(name))
    return list(dict.fromkeys(defaults))


def _is_package(pyproject: Pyproject, data: Table) -> bool:
    if isinstance(pyproject.uv.get("package"), bool):
        return bool(pyproject.uv["package"])
    has_name = "name" in pyproject.project or "name" in pyproject.poetry
    return has_name and "build-system" in data and pyproject.poetry.get("package-mode") is not False
