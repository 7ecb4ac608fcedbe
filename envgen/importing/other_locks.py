"""The versions in other tools' locks: uv.lock, poetry.lock, pdm.lock and Pipfile.lock."""

from __future__ import annotations

import re
from pathlib import Path

from envgen.importing.model import Contents
from envgen.resolve.packages import normalise
from envgen.text import read_text

_MAX_BYTES = 64 * 2**20
#: The tools write each package so. Parsing all of a large lock would take a second.
_IN_TOML = re.compile(r'^name = "([\w.-]+)"\nversion = "([\w.!]+)[^"]*"\n(?!source = \{ (?!registry))', re.MULTILINE)
#: Before 1.0, Poetry sorted the keys.
_IN_SORTED_TOML = re.compile(r'^name = "([\w.-]+)"\n(?:(?:optional|python-versions) .*\n)+version = "([\w.!]+)', re.M)
_IN_JSON = re.compile(r'"([\w.-]+)":\s*\{[^{}]*?"version":\s*"==([\w.!]+)')
#: By the file that they are made from, the locks in order of preference.
_LOCKS = {"pyproject.toml": ("uv.lock", "poetry.lock", "pdm.lock"), "pipfile": ("Pipfile.lock",)}


def lock_beside(file: Path) -> Path | None:
    """Return the lock that another tool has made from this file, if any."""
    paths = [file.with_name(name) for name in _LOCKS.get(file.name.lower(), ())]
    return next(filter(Path.is_file, paths), None)


def locked_versions(path: Path) -> dict[str, str]:
    """Return the versions in a lock by name, without local tags. Of several for a package, the last is the newest."""
    text = "".join(line.strip() + "\n" for line in read_text(path, _MAX_BYTES).splitlines())
    if text.lstrip().startswith("{"):
        found = _IN_JSON.findall(text)
    else:
        found = _IN_TOML.findall(text) or _IN_SORTED_TOML.findall(text)
    return {normalise(name): version for name, version in found}


def read_locks_beside(contents: Contents) -> None:
    if path := lock_beside(contents.origin):
        contents.lock_files.append(path)
        contents.locked.update(locked_versions(path))
