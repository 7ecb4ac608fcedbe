"""What the editors of the project's files have in common."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Protocol

from envgen.errors import BadInput
from envgen.resolve.packages import UserRequirement, normalise


class Editor(Protocol):
    """Changes the text of one file. Each method returns False if the file has no place for the change."""

    @property
    def text(self) -> str: ...

    def add(self, package: UserRequirement, group: str) -> bool:
        """Add a requirement, to a dependency group if one is named. It replaces an entry for the same package."""

    def add_conda(self, spec: str) -> bool: ...

    def drop(self, package: UserRequirement) -> bool:
        """Remove every entry for the package."""


def path_from(file: Path, package: UserRequirement, root: Path) -> str:
    """Return a local package's path as the file must write it."""
    relative = Path(os.path.relpath(root / (package.path or ""), file.parent)).as_posix()
    return relative if relative.partition("/")[0] in (".", "..") else f"./{relative}"


def pip_line(file: Path, package: UserRequirement, root: Path) -> str:
    """Return the package as a line of a requirements file."""
    if package.path is None:
        return package.text
    path = path_from(file, package, root)
    if re.search(r"\s|\$\{", path):
        raise BadInput(f"pip would misread the path {path!r} in {file.name}.", "Rename it without spaces.")
    return f"{'-e ' if (root / package.path).is_dir() else ''}{path}{package.extras}"


def is_entry_for(line: str, package: UserRequirement, file: Path, root: Path) -> bool:
    """Return whether a requirement, as a file has it, asks for the package."""
    text = re.sub(r"^(-e|--editable)[ =]*", "", line.strip())
    if package.path is not None:
        written = re.split(r"[\[;]| #", text.removeprefix("file:"))[0].strip()
        return bool(written) and os.path.normpath(file.parent / written) == os.path.normpath(root / package.path)
    name = re.search(r"^(\w[\w.-]*)(?![\w.+-]*[:/])|[#&]egg=([\w.-]+)", text)
    return text == package.text or (name is not None and normalise(name[1] or name[2]) == package.name)


def has_same_marker(line: str, package: UserRequirement) -> bool:
    """Return whether the entry holds for the same systems as the package, so that this may take its place."""

    def marker(text: str) -> str:
        return re.sub(r"[\s'\"]", "", text.partition(" #")[0].partition(";")[2])

    return marker(line) == marker(package.text)
