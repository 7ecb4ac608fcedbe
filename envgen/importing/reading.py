"""Reading a file to import: its format from its content, and its age from its history."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from envgen.errors import BadInput
from envgen.importing.formats import FORMATS
from envgen.importing.model import Contents, FileFormat, OptionalSets
from envgen.text import read_text

_SETUP_PY = re.compile(r"^(from setuptools |import setuptools|from distutils)", re.M)


def read_file(path: Path, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> Contents:
    """Read a file of any of the `FORMATS`."""
    if path.is_dir():
        raise BadInput(
            f"{path} is a directory.", "Name a file in it, or import an installed environment with --prefix."
        )
    contents = Contents(path)
    file_format = read_contents(contents, read_text(path), OptionalSets(tuple(extras), tuple(groups)))
    if not (contents.conda or contents.pip or file_format.is_project):
        raise BadInput(f"{path} names no packages.", "Check that it is the right file.")
    return contents


def format_of(text: str) -> FileFormat:
    return next(known for known in FORMATS if known.recognizes(text))


def read_contents(contents: Contents, text: str, optional: OptionalSets) -> FileFormat:
    """Add what the text of the contents' file says, and return its format."""
    path = contents.origin
    if _SETUP_PY.search(text):
        raise BadInput(
            f"{path} is a program, and importing runs none.",
            "Import the project's requirements.txt, or install its directory: envgen create --name NAME ./DIRECTORY",
        )

    file_format = format_of(text)
    if (optional.extras or optional.groups) and not file_format.is_project:
        raise BadInput(
            f"{path} is not a pyproject.toml, so it has no extras or groups.", "Leave out --extra and --group."
        )

    contents.description = file_format.description
    file_format.read(contents, text, optional)
    return file_format


def last_commit_date(path: Path) -> str | None:
    """Return the date of the file's last git commit, as YYYY-MM-DD, or None if git cannot tell."""
    # Checking signatures and fetching are the ways in which a repository's settings make `git log` run a program.
    command = ["git", "--literal-pathspecs", "log", "-1", "--no-show-signature", "--format=%ad", "--date=short"]
    variables = {**os.environ, "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    try:
        ran = subprocess.run(
            [*command, "--", path.name], cwd=path.parent, env=variables, capture_output=True, timeout=10, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    date = re.fullmatch(rb"\d{4}-\d\d-\d\d", ran.stdout.strip())
    return date[0].decode() if date else None
