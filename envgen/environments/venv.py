"""A virtual environment: where it goes, and how it is activated."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from envgen.environments import activation, guards
from envgen.environments.cuda_home import SIDE_PREFIX, cuda_home
from envgen.system.paths import data_dir
from envgen.text import shell_quote

WINDOWS = sys.platform == "win32"


def default_prefix(name: str) -> Path:
    return data_dir() / "envs" / name


def python(prefix: Path) -> Path:
    if WINDOWS:
        return prefix / "Scripts" / "python.exe"
    return prefix / "bin" / "python"


def environ(prefix: Path) -> Mapping[str, str]:
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    variables["VIRTUAL_ENV"] = str(prefix)
    variables["PATH"] = os.pathsep.join([str(python(prefix).parent), os.environ.get("PATH", os.defpath)])
    toolkit = prefix / SIDE_PREFIX
    if toolkit.is_dir():
        variables["CUDA_HOME"] = str(cuda_home(prefix, toolkit))
    if (prefix / guards.CONSTRAINTS_FILE).exists():
        variables[guards.UV_VARIABLE] = guards.constraints_url(prefix)
    return variables


def activation_files() -> Sequence[str]:
    return activation.VENV_SCRIPTS


def change_variables(prefix: Path, before: Mapping[str, str], after: Mapping[str, str]) -> None:
    for name, value in before.items():
        activation.unset_in_venv(prefix, name, value)
    for name, value in after.items():
        activation.set_in_venv(prefix, name, value)


def activate_command(prefix: Path) -> str:
    script = str(python(prefix).with_name("activate"))
    if WINDOWS:
        # PowerShell runs a quoted path only after its call operator.
        return script if shell_quote(script) == script else f"& {shell_quote(script)}"
    if os.environ.get("SHELL", "").endswith("fish"):
        script += ".fish"
    return f"source {shlex.quote(script)}"


def register(prefix: Path, listed: bool) -> None:
    """Do nothing: no other tool keeps a list of virtual environments."""
