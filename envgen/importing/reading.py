"""Reading what is to be imported: a file of any format, and what the repository around it adds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from envgen.errors import BadInput
from envgen.importing.formats import FORMATS
from envgen.importing.model import Contents, FileFormat, NoDependencies, OptionalSets
from envgen.text import join_words, read_text

#: In order of preference. An environment.yml often includes the requirements.txt.
_USUAL_FILES = (
    "environment.yml",
    "environment.yaml",
    "pyproject.toml",
    "pixi.toml",
    "requirements.txt",
    "setup.cfg",
    "setup.py",
    "Pipfile",
    "env.yml",
    "env.yaml",
    "conda.yml",
    "conda.yaml",
)
#: The tools' own locks, with the file that each is made from.
_LOCKS = {"uv.lock": "pyproject.toml", "poetry.lock": "pyproject.toml", "pdm.lock": "pyproject.toml"}
_LOCKS |= {"pipfile.lock": "Pipfile", "pixi.lock": "pixi.toml"}
_NO_LIST = re.compile(r"(?i)(readme|license|makefile|dockerfile)(?!.*\.(txt|in)$).*|.*\.(md|rst|json|ipynb|sh|bat)")


def read_file(path: Path, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> Contents:
    """Read a file of any of the `FORMATS`, or the one that lists a directory's dependencies."""
    from envgen.importing.repository import read_repository

    optional = OptionalSets(tuple(extras), tuple(groups))
    contents = read_directory(path, optional) if path.is_dir() else _read_list(path, optional)
    read_repository(contents)
    return contents


def read_directory(directory: Path, optional: OptionalSets, names: Sequence[str] = _USUAL_FILES) -> Contents:
    """Read the first of the named files that lists any dependency."""
    present = {path.name.lower(): path for path in sorted(directory.iterdir()) if path.is_file()}
    for name in names:
        if path := present.get(name.lower()):
            try:
                contents = _read_list(path, optional)
            except NoDependencies:
                continue
            if contents.conda or contents.pip:
                return contents
    raise BadInput(
        f"{directory} has no {join_words(names[:8], 'or')} that lists dependencies.",
        "Name the file that does, or import an installed environment with --prefix.",
    )


def _read_list(path: Path, optional: OptionalSets) -> Contents:
    if source := _LOCKS.get(path.name.lower()):
        raise BadInput(f"{path} is a lock, and does not say what was asked for.", f"Name the {source} beside it.")
    text = read_text(path)
    if _NO_LIST.fullmatch(path.name) and format_of(text) is FORMATS[-1]:
        raise BadInput(f"{path} is not a list of dependencies that envgen reads.", "Name its directory instead.")
    contents = Contents(path)
    file_format = read_contents(contents, text, optional)
    if not (contents.conda or contents.pip or (file_format.is_project and contents.lists_dependencies)):
        raise NoDependencies(f"{path} names no packages.", "Check that it is the right file, or name its directory.")
    return contents


def format_of(text: str) -> FileFormat:
    return next(known for known in FORMATS if known.recognizes(text))


def read_contents(contents: Contents, text: str, optional: OptionalSets) -> FileFormat:
    """Add what the text of the contents' file says, and return its format."""
    file_format = format_of(text)
    if (optional.extras or optional.groups) and not file_format.is_project:
        raise BadInput(
            f"{contents.origin} is not a pyproject.toml, so it has no extras or groups.",
            "Leave out --extra and --group.",
        )

    contents.description = file_format.description
    file_format.read(contents, text, optional)
    return file_format
