"""What the files around a list of dependencies add to it."""

from __future__ import annotations

from pathlib import Path

from envgen.importing.code_scan import scan_code
from envgen.importing.install_lines import read_install_lines
from envgen.importing.model import Contents
from envgen.importing.other_locks import read_locks_beside

#: A directory with one of these is a project's. Any other may be the home or the downloads, full of unrelated files.
_MARKS = (".git", "setup.py", "pyproject.toml")
#: A project keeps its lists of dependencies in these.
_SUBDIRECTORIES = ("requirements", "envs", "environments", "conda", "docker")


def read_repository(contents: Contents) -> None:
    """Add the versions of another tool's lock, the torch of an install line, and the project's imports."""
    read_locks_beside(contents)
    directory = contents.origin.parent
    root = directory.parent if directory.name in _SUBDIRECTORIES else directory
    if _is_project(root):
        read_install_lines(contents, root)
        scan_code(contents, root)


def _is_project(directory: Path) -> bool:
    if directory == Path.home():
        return False
    return any((directory / name).exists() for name in _MARKS) or any(directory.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*"))
