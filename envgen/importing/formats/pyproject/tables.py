"""The tables of a pyproject.toml that list dependencies, and the lines that their values are on."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from envgen.importing.model import Line
from envgen.resolve.packages import normalise
from envgen.text import table_at

#: The name and the extras at the start of a requirement.
REQUIREMENT_HEAD = re.compile(r"\s*([\w.-]+)\s*(?:\[([^\]]*)\])?")
Table = dict[str, Any]


class PoetryDependency(Struct, frozen=True):
    name: str
    table: Table


#: An item of a list of dependencies. Text is a requirement, and a table includes a group or files.
Item = str | Table | PoetryDependency


class SetKey(NamedTuple):
    """Names an extra or a dependency group."""

    #: "extra" or "group".
    kind: str
    name: str


def as_list(value: Any) -> list[Any]:
    """Return a value for which a list or a single item may be written, as a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def package_name(item: Item) -> str:
    """Return the normalised name of the package that an item asks for, or "" if it is an include."""
    if isinstance(item, dict):
        return ""
    head = REQUIREMENT_HEAD.match(item if isinstance(item, str) else item.name)
    return normalise(head[1]) if head else ""


def _poetry_dependencies(table: Table) -> list[PoetryDependency]:
    dependencies = []
    for name, alternatives in table.items():
        for value in as_list(alternatives):
            dependencies.append(PoetryDependency(name, value if isinstance(value, dict) else {"version": value}))
    return dependencies


class Pyproject:
    """A parsed pyproject.toml whose values have the right types."""

    def __init__(self, path: Path, text: str, data: Table) -> None:
        self.path = path
        self.project = table_at(data, "project")
        self.uv = table_at(data, "tool", "uv")
        self.poetry = table_at(data, "tool", "poetry")
        self.setuptools_dynamic = table_at(data, "tool", "setuptools", "dynamic")
        self.poetry_dependencies = _poetry_dependencies(table_at(self.poetry, "dependencies"))
        #: [tool.uv.sources], by normalised name.
        self.uv_sources = {normalise(name): as_list(value) for name, value in table_at(self.uv, "sources").items()}
        #: The items of every extra and group.
        self.sets: dict[SetKey, list[Item]] = {}
        self._collect_extras()
        self._collect_groups(data)

        # The parser keeps no positions. These are the first line of each key, and of each quoted value.
        self._key_lines: dict[str, int] = {}
        self._value_lines: dict[str, int] = {}
        for number, line in enumerate(text.split("\n"), 1):
            self._key_lines.setdefault(line.partition(" ")[0], number)
            for double, single in re.findall(r""""([^"]*)"|'([^']*)'""", line):
                self._value_lines.setdefault(double or single, number)

    def line(self, text: str, key: str | None = None) -> Line:
        """Return `text` with the number of the line that starts with `key`, or else of the one that quotes it."""
        number = self._key_lines.get(key, 0) if key else self._value_lines.get(text, 0)
        return Line(text, self.path, number)

    def _set(self, kind: str, name: str) -> list[Item]:
        return self.sets.setdefault(SetKey(kind, normalise(name)), [])

    def _collect_extras(self) -> None:
        for name, requirements in table_at(self.project, "optional-dependencies").items():
            self._set("extra", name).extend(as_list(requirements))
        for name, files in table_at(self.setuptools_dynamic, "optional-dependencies").items():
            self._set("extra", name).append(files)

        # Poetry's extras list only names, which refer to its dependencies.
        by_package: dict[str, list[PoetryDependency]] = {}
        for dependency in self.poetry_dependencies:
            by_package.setdefault(package_name(dependency), []).append(dependency)
        for name, members in table_at(self.poetry, "extras").items():
            items = self._set("extra", name)
            for package in dict.fromkeys(map(package_name, as_list(members))):
                items.extend(by_package.get(package, ()))

    def _collect_groups(self, data: Table) -> None:
        for name, items in table_at(data, "dependency-groups").items():
            self._set("group", name).extend(as_list(items))
        for name, group in table_at(self.poetry, "group").items():
            self._set("group", name).extend(_poetry_dependencies(table_at(group, "dependencies")))
        uv_dev = as_list(self.uv.get("dev-dependencies"))
        poetry_dev = _poetry_dependencies(table_at(self.poetry, "dev-dependencies"))
        if uv_dev or poetry_dev:
            self._set("group", "dev").extend([*uv_dev, *poetry_dev])
