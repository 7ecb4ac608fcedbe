"""Editing a pyproject.toml: the standard lists, uv's sources, or Poetry's tables."""

from __future__ import annotations

from collections.abc import Collection, Iterator, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array

from envgen.errors import BadInput
from envgen.importing.editing.protocol import is_entry_for, merged_entry, path_from
from envgen.project.local_packages import declared_name
from envgen.project.toml_edits import has_comments, with_comments_of
from envgen.resolve.packages import UserRequirement, normalise, parse_package
from envgen.text import table_at

Table = MutableMapping[str, Any]
#: The keys by which Poetry takes a package from elsewhere than an index.
_POETRY_LOCATION = ("git", "rev", "tag", "branch", "subdirectory", "url", "path", "develop")


class PyprojectEditor:
    """Implements `Editor`."""

    def __init__(self, path: Path, text: str, root: Path) -> None:
        self._path, self._root = path, root
        self._document = tomlkit.parse(text)

    @property
    def text(self) -> str:
        return tomlkit.dumps(self._document)

    def add(self, package: UserRequirement, group: str) -> bool:
        if self._is_the_project(package):
            return False
        named = self._named(package)
        if self._uses_poetry():
            self._add_for_poetry(named, package, group)
            return True
        self._add_to(self._list_for(group), named)
        if package.path:
            source = tomlkit.inline_table()
            source["path"] = path_from(self._path, package, self._root)
            if (self._root / package.path).is_dir():
                source["editable"] = True
            self._table("tool", "uv", "sources")[named.name or ""] = source
        return True

    def add_conda(self, spec: str) -> bool:
        return False

    def drop(self, package: UserRequirement, spared_groups: Collection[str] = ()) -> bool:
        if self._is_the_project(package) or (not package.name and not package.path):
            return False
        named = self._named(package)
        before = self.text
        for table, key in self._lists(spared_groups):
            self._remove_from(table, key, named)
        tables = [*self._poetry_tables(spared_groups)]
        # An extra or a group that is not taken may still need the source.
        if not any(self._entries_for(table[key], named) for table, key in (*self._extras(), *self._lists())):
            tables.append(self._existing("tool", "uv", "sources"))
        for table in tables:
            for key in [key for key in table if normalise(key) == named.name]:
                del table[key]
        return self.text != before

    def _is_the_project(self, package: UserRequirement) -> bool:
        return package.path is not None and path_from(self._path, package, self._root) == "."

    def _named(self, package: UserRequirement) -> UserRequirement:
        """Return the requirement by which the file asks for the package."""
        if package.name:
            return package
        name = ""
        if package.path and package.path.endswith(".whl"):
            name = Path(package.path).name.partition("-")[0]
        elif package.path:
            name = declared_name(self._root / package.path)
        if not name:
            raise BadInput(
                f"{self._path.name} needs a name for {package.text}.",
                "Write a URL as 'NAME @ URL'. A directory needs a pyproject.toml with a name under [project].",
            )
        return parse_package(name + package.extras)

    def _existing(self, *keys: str) -> Table:
        return table_at(self._document, *keys)

    def _table(self, *keys: str) -> Table:
        """Return the table under these nested keys, which is made if need be."""
        table: Table = self._document
        for key in keys:
            if key not in table:
                table[key] = tomlkit.table(is_super_table=key != keys[-1])
            table = table[key]
        return table

    def _uses_poetry(self) -> bool:
        has_standard_list = "dependencies" in self._existing("project")
        return not has_standard_list and bool(self._existing("tool", "poetry", "dependencies"))

    def _list_for(self, group: str) -> Array:
        if group == "dev" and "dev-dependencies" in self._existing("tool", "uv"):
            table, key = self._table("tool", "uv"), "dev-dependencies"
        elif group:
            table = self._table("dependency-groups")
            key = next((key for key in table if normalise(key) == group), group)
        elif "dependencies" in self._existing("project").get("dynamic", ()) or not self._existing("project"):
            raise BadInput(
                f"{self._path} does not list the project's dependencies itself.",
                "Add the package where they come from, and run `envgen create`.",
            )
        else:
            table, key = self._table("project"), "dependencies"
        if key not in table:
            table[key] = tomlkit.array()
        array = table[key]
        if not isinstance(array, Array):
            raise BadInput(f"{self._path}: {key} is not a list.", "Put it in square brackets.")
        return array if array else array.multiline(True)

    def _add_to(self, array: Array, package: UserRequirement) -> None:
        for index in self._entries_for(array, package):
            if merged := merged_entry(array[index], package):
                array[index] = merged
                return
        # A sorted list stays sorted, as with `uv add`.
        keys = [item.lower() for item in array if isinstance(item, str)]
        is_sorted = len(keys) == len(array) and keys == sorted(keys) and not has_comments(array)
        position = sum(key < package.text.lower() for key in keys) if is_sorted else len(array)
        items = [*array[:position], package.text, *array[position:]]
        # tomlkit keeps the spacing only when it appends.
        array.append(package.text)
        for index in range(position, len(items) if is_sorted else 0):
            array[index] = items[index]

    def _entries_for(self, array: list[Any], package: UserRequirement) -> list[int]:
        texts = {index: item for index, item in enumerate(array) if isinstance(item, str)}
        return [index for index, text in texts.items() if is_entry_for(text, package, self._path, self._root)]

    def _remove_from(self, table: Table, key: str, package: UserRequirement) -> None:
        array = table[key]
        entries = self._entries_for(array, package)
        if entries and has_comments(array) and all(isinstance(item, str) for item in array):
            table[key] = with_comments_of(
                array, [item for index, item in enumerate(array) if index not in entries], str
            )
            return
        for index in reversed(entries):
            del array[index]

    def _lists(self, spared_groups: Collection[str] = ()) -> Iterator[tuple[Table, str]]:
        """Yield the table and key of the dependencies, and of each group."""
        groups = self._existing("dependency-groups")
        places = [(self._existing("project"), "dependencies"), (self._existing("tool", "uv"), "dev-dependencies")]
        places += [(groups, name) for name in groups if normalise(name) not in spared_groups]
        return ((table, key) for table, key in places if isinstance(table.get(key), Array))

    def _extras(self) -> list[tuple[Table, str]]:
        extras = self._existing("project", "optional-dependencies")
        return [(extras, name) for name in extras]

    def _poetry_tables(self, spared_groups: Collection[str]) -> Iterator[Table]:
        yield self._existing("tool", "poetry", "dependencies")
        yield self._existing("tool", "poetry", "dev-dependencies")
        for group in self._existing("tool", "poetry", "group"):
            if normalise(group) not in spared_groups:
                yield self._existing("tool", "poetry", "group", group, "dependencies")

    def _add_for_poetry(self, named: UserRequirement, package: UserRequirement, group: str) -> None:
        table = self._table("tool", "poetry", *(("group", group) if group else ()), "dependencies")
        fields = tomlkit.inline_table()
        requirement = named.requirement
        if package.path:
            fields.update(path=path_from(self._path, package, self._root), develop=True)
        elif requirement and requirement.url:
            message = f"envgen does not write a URL into Poetry's tables of {self._path.name}."
            raise BadInput(message, "Add it with `poetry add`, and run `envgen create`.")
        else:
            fields["version"] = named.specifier or "*"
        if requirement and requirement.extras:
            fields["extras"] = sorted(requirement.extras)
        if requirement and requirement.marker:
            fields["markers"] = str(requirement.marker)
        key = next((key for key in table if normalise(key) == named.name), named.name or "")
        entry = table.get(key)
        if entry is not None and package.from_index:
            is_table = isinstance(entry, MutableMapping)
            earlier = dict(entry) if is_table else {"version": entry}
            if named.specifier:
                earlier = {name: value for name, value in earlier.items() if name not in _POETRY_LOCATION}
            else:
                del fields["version"]
            if not fields:
                return
            if isinstance(entry, list):
                message = f"{self._path.name} has several entries for {key}."
                raise BadInput(message, "Edit them yourself, and run `envgen create`.")
            extras = sorted({*earlier.get("extras", ()), *fields.get("extras", ())})
            merged = {**earlier, **fields, **({"extras": extras} if extras else {})}
            fields = tomlkit.inline_table()
            fields.update(merged)
        table[key] = fields["version"] if list(fields) == ["version"] else fields
