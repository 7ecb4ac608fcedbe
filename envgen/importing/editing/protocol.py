"""What the editors of the project's files have in common."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from packaging.requirements import InvalidRequirement, Requirement

from envgen.errors import BadInput
from envgen.resolve.packages import UserRequirement, normalise


class Editor(Protocol):
    """Changes the text of one file. Each method returns False if the file has no place for the change."""

    @property
    def text(self) -> str: ...

    def add(self, package: UserRequirement, group: str) -> bool:
        """Add a requirement, to a dependency group if one is named. It is merged into an entry for the same package."""

    def add_conda(self, spec: str) -> bool: ...

    def drop(self, package: UserRequirement, spared_groups: Collection[str] = ()) -> bool:
        """Remove every entry for the package, except in these dependency groups."""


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


def merged_entry(line: str, package: UserRequirement) -> str | None:
    """Return the file's entry with what `package` says. Its extras stay, and so do its version or URL if none is given.

    Return None if it holds for other systems than the package, which then needs an entry of its own.
    """
    given = package.requirement
    if given and given.marker and not _has_same_marker(line, package):
        return None
    if not package.from_index:
        return package.text if _has_same_marker(line, package) else None
    text = line.partition(" #")[0].strip()
    if given is None:
        return text
    try:
        entry = Requirement(text)
    except InvalidRequirement:
        # It is a URL or a path, which stays unless a version is asked for.
        return package.text if given.specifier else text
    if not (entry.extras or entry.marker or entry.url) and given.specifier:
        return package.text
    entry.extras |= given.extras
    if given.specifier:
        entry.specifier, entry.url = given.specifier, None
    return str(entry)


def _has_same_marker(line: str, package: UserRequirement) -> bool:
    def marker(text: str) -> str:
        return re.sub(r"[\s'\"]", "", text.partition(" #")[0].partition(";")[2])

    return marker(line) == marker(package.text)
