"""The conda, mamba or micromamba on this machine, if there is one. It is found, and never run."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from msgspec import Struct


class CondaTool(Struct, frozen=True):
    #: The word before `activate`.
    command: str
    #: The folder whose `envs` it looks in.
    root: Path


def find_conda() -> CondaTool | None:
    for name, variable in (("conda", "CONDA_EXE"), ("mamba", "MAMBA_EXE"), ("micromamba", "MAMBA_EXE")):
        # Activation sets the variable; the command itself is often only a shell function.
        given = Path(os.environ.get(variable, ""))
        found = str(given) if given.stem == name and given.is_file() else shutil.which(name)
        if found is None:
            continue
        installation = next(
            (each for each in Path(found).resolve().parents[:3] if (each / "conda-meta").is_dir()), None
        )
        if name == "conda":
            return CondaTool(name, installation or Path.home() / ".conda")
        named = os.environ.get("MAMBA_ROOT_PREFIX")
        return CondaTool(name, Path(named) if named else (name == "mamba" and installation) or _micromamba_root())
    return None


def _micromamba_root() -> Path:
    from platformdirs import user_data_dir

    if (Path.home() / "micromamba").is_dir():
        return Path.home() / "micromamba"
    if os.name == "nt":
        return Path(user_data_dir("mamba", appauthor=False, roaming=True))
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "mamba")
