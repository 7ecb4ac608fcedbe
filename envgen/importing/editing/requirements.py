"""Editing a requirements.txt."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from envgen.errors import BadInput
from envgen.importing.editing.protocol import is_entry_for, merged_entry, pip_line
from envgen.resolve.packages import UserRequirement

_GENERATED = re.compile(r"--hash[= ]|^#.*(auto-?generated|pip-compile|uv (pip compile|export))", re.MULTILINE)
_COMMENT = re.compile(r"\s+#.*")


class RequirementsEditor:
    """Implements `Editor`."""

    def __init__(self, path: Path, text: str, root: Path) -> None:
        self._path, self._root = path, root
        self._is_generated = bool(_GENERATED.search(text))
        #: The logical lines, each with its continuations and its line end.
        self._lines = re.findall(r"(?:[^\n]*\\\n)*[^\n]*\n|(?:[^\n]*\\\n)*[^\n]+", text)

    @property
    def text(self) -> str:
        return "".join(self._lines)

    def add(self, package: UserRequirement, group: str) -> bool:
        if group:
            return False
        self._refuse_if_generated()
        line = pip_line(self._path, package, self._root)
        for index in self._entries_for(package):
            if merged := merged_entry(self._lines[index], package):
                comment = _COMMENT.search(self._lines[index].rstrip("\n"))
                self._lines[index] = f"{line if package.path else merged}{comment[0] if comment else ''}\n"
                return True
        if self._lines and not self._lines[-1].endswith("\n"):
            self._lines[-1] += "\n"
        self._lines.append(f"{line}\n")
        return True

    def add_conda(self, spec: str) -> bool:
        return False

    def drop(self, package: UserRequirement, spared_groups: Collection[str] = ()) -> bool:
        entries = self._entries_for(package)
        if entries:
            self._refuse_if_generated()
        for index in entries:
            # The comment may say more than what the entry was for.
            comment = _COMMENT.search(self._lines[index].rstrip("\n"))
            self._lines[index] = f"{comment[0].strip()}\n" if comment else ""
        return bool(entries)

    def _entries_for(self, package: UserRequirement) -> list[int]:
        lines = enumerate(self._lines)
        return [index for index, line in lines if is_entry_for(line, package, self._path, self._root)]

    def _refuse_if_generated(self) -> None:
        if self._is_generated:
            raise BadInput(
                f"{self._path} is written by another tool, so envgen does not edit it.",
                "Change it with that tool, and run `envgen create`. Or follow its source: envgen create --follow FILE",
            )
