"""Editing an environment.yml, line by line. A YAML library would not keep its comments and layout."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from pathlib import Path

import yaml

from envgen.errors import BadInput
from envgen.importing.editing.protocol import is_entry_for, merged_entry, pip_line
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.packages import UserRequirement, normalise

_PLAIN = re.compile(r"(?:-e )?[\w.][\w.,/\[\]=<>~!*+-]*(?:::[\w.,=<>~!*+-]+)?")


class EnvironmentEditor:
    """Implements `Editor`."""

    def __init__(self, path: Path, text: str, root: Path) -> None:
        self._path, self._root = path, root
        self._lines = text.split("\n")

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def add(self, package: UserRequirement, group: str) -> bool:
        if group:
            return False
        line = pip_line(self._path, package, self._root)
        for item in self._pip_entries(package):
            if merged := merged_entry(item.value, package):
                self._replace(item, line if package.path else merged)
                return True
        conda_entries = self._conda_entries(package.name or "")
        has_conda_form = package.from_index and not re.search(r"[\[;]", package.text)
        if conda_entries and has_conda_form:
            self._merge_conda(conda_entries[0], package.text)
        elif pip_items := self._pip_items():
            self._insert_after(pip_items[-1], line)
        else:
            self._add_pip_section(line)
        return True

    def add_conda(self, spec: str) -> bool:
        if entries := self._conda_entries(spec_name(spec)):
            self._merge_conda(entries[0], spec)
        else:
            self._insert_after(self._last_conda_item(), spec)
        return True

    def drop(self, package: UserRequirement, spared_groups: Collection[str] = ()) -> bool:
        entries = [*self._pip_entries(package), *self._conda_entries(package.name or "")]
        numbers = {item.start_mark.line for item in entries}
        pip_items = self._pip_items()
        # conda fails on an empty pip section.
        if pip_items and all(item.start_mark.line in numbers for item in pip_items):
            numbers.update(key.start_mark.line for key, _ in self._pip_sections())
        for number in sorted(numbers, reverse=True):
            line = self._lines[number]
            comment = re.search(r"\s#(?! *\[).*", line)
            indent = line[: len(line) - len(line.lstrip())]
            self._lines[number : number + 1] = [indent + comment[0].strip()] if comment else []
        return bool(entries)

    def _dependencies(self) -> list[yaml.Node]:
        """Return the items of `dependencies`, as the text is now."""
        try:
            root = yaml.compose(self.text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise self._cannot_edit() from error
        for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
            if str(key.value).lower() == "dependencies":
                return self._block_items(value)
        raise self._cannot_edit()

    def _block_items(self, node: yaml.Node) -> list[yaml.Node]:
        """Return the items of a list that has each on a line of its own, after a dash."""
        if not isinstance(node, yaml.SequenceNode) or node.flow_style:
            raise self._cannot_edit()
        for item in node.value:
            is_on_one_line = item.start_mark.line == item.end_mark.line or isinstance(item, yaml.MappingNode)
            if not is_on_one_line or self._prefix(item).strip() != "-":
                raise self._cannot_edit()
        return list(node.value)

    def _cannot_edit(self) -> BadInput:
        message = f"envgen edits {self._path} only if each dependency has a line of its own, after a dash."
        return BadInput(message, "Edit the file yourself, and run `envgen create`.")

    def _pip_sections(self) -> list[tuple[yaml.Node, yaml.Node]]:
        tables = [item for item in self._dependencies() if isinstance(item, yaml.MappingNode)]
        return [(key, value) for table in tables for key, value in table.value if str(key.value).lower() == "pip"]

    def _pip_items(self) -> list[yaml.Node]:
        return [item for _, value in self._pip_sections() for item in self._block_items(value)]

    def _pip_entries(self, package: UserRequirement) -> list[yaml.Node]:
        return [item for item in self._pip_items() if is_entry_for(str(item.value), package, self._path, self._root)]

    def _conda_items(self) -> list[yaml.Node]:
        return [item for item in self._dependencies() if isinstance(item, yaml.ScalarNode)]

    def _last_conda_item(self) -> yaml.Node:
        items = self._conda_items()
        if not items:
            raise self._cannot_edit()
        return items[-1]

    def _conda_entries(self, name: str) -> list[yaml.Node]:
        return [item for item in self._conda_items() if name and normalise(spec_name(item.value)) == normalise(name)]

    def _add_pip_section(self, line: str) -> None:
        if not self._conda_entries("pip"):
            self._insert_after(self._last_conda_item(), "pip")
        last = self._last_conda_item()
        prefix, after = self._prefix(last), last.start_mark.line + 1
        self._lines[after:after] = [f"{prefix}pip:", f"{' ' * len(prefix)}  - {_scalar(line)}"]

    def _prefix(self, item: yaml.Node) -> str:
        return self._lines[item.start_mark.line][: item.start_mark.column]

    def _replace(self, item: yaml.Node, text: str) -> None:
        rest = self._lines[item.start_mark.line][item.end_mark.column :]
        self._lines[item.start_mark.line] = self._prefix(item) + _scalar(text) + rest

    def _merge_conda(self, item: yaml.Node, spec: str) -> None:
        """Write the spec over the item. Its channel stays, and so does its version, if the spec names none."""
        channel, _, old = item.value.rpartition("::")
        new_channel, _, new = spec.rpartition("::")
        channel = new_channel or channel
        text = old if new.strip().lower() == spec_name(new) else new
        self._replace(item, f"{channel}::{text}" if channel else text)

    def _insert_after(self, item: yaml.Node, text: str) -> None:
        self._lines.insert(item.start_mark.line + 1, self._prefix(item) + _scalar(text))


def _scalar(text: str) -> str:
    """Return the text as YAML, in quotes unless every reader takes it for text."""
    return text if _PLAIN.fullmatch(text) and yaml.safe_load(text) == text else json.dumps(text)
