"""Find the environment that the user means, whatever tool made it."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from envgen.diagnosis.loader import is_readable
from envgen.environments.conda import envs_directories
from envgen.errors import BadInput
from envgen.host.conda import find_conda
from envgen.inventory import site_directories
from envgen.text import read_or_empty


def active_environment() -> Path | None:
    """Return the directory of the activated environment.

    A venv comes before a conda environment, which is often only the base that it was activated from.
    """
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        value = os.environ.get(variable)
        if value and is_readable(value) and Path(value).is_dir():
            return Path(value)
    return None


def given_location(prefix: str | os.PathLike[str]) -> Path:
    """Return the directory or the Python that --prefix names."""
    # Not resolved: a virtual environment's Python is a link to another.
    location = Path(os.path.abspath(os.path.expanduser(prefix)))  # noqa: PTH100, PTH111
    if not os.path.lexists(location):
        raise BadInput(
            f"There is no {location}, or you cannot read it.",
            "Give an environment's directory, or its Python.",
        )
    return location.resolve() if location.is_dir() else location


def python_on_path() -> Path | None:
    found = shutil.which("python") or shutil.which("python3")
    return Path(found).absolute() if found else None


def find_by_name(name: str) -> Path | None:
    """Return the environment of that name of conda, mamba or virtualenvwrapper, or the directory."""
    candidates = []
    conda = find_conda()
    if conda and name == "base":
        candidates.append(conda.root)
    candidates += [directory / name for directory in envs_directories()]
    for line in read_or_empty(Path.home() / ".conda" / "environments.txt").splitlines():
        if Path(line).name == name:
            candidates.append(Path(line))
    workon_home = os.environ.get("WORKON_HOME") or Path.home() / ".virtualenvs"
    candidates += [Path(workon_home, name), Path(name)]

    for candidate in candidates:
        if is_readable(candidate) and site_directories(candidate):
            return candidate.absolute()
    return None
