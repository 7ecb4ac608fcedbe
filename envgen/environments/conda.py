"""A conda environment as conda sees it: where it goes, how it is activated, and the list that it is on."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from envgen.environments import activation
from envgen.errors import BadInput
from envgen.host import conda
from envgen.host.pythons import interpreter_in
from envgen.sources.condarc import load_condarc
from envgen.system.answers import find_answer
from envgen.system.paths import absolute, write_atomically
from envgen.text import shell_quote

WINDOWS = sys.platform == "win32"
_WINDOWS_PATH = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
_PRINT_VARIABLES = "import json, os; print(json.dumps(dict(variables=dict(os.environ))))"


class _Activated(Struct, frozen=True):
    variables: dict[str, str]


def envs_directories() -> list[Path]:
    """Return the directories in which this machine's conda looks for an environment by name, in order."""
    tool = conda.find_conda()
    directories = [absolute(path) for path in load_condarc().envs_dirs]
    directories += [absolute(tool.root / "envs")] if tool else []
    # Of the three, only conda looks here.
    return directories + ([absolute("~/.conda/envs")] if tool is None or tool.command == "conda" else [])


def _writable(directory: Path) -> bool:
    existing = next((path for path in (directory, *directory.parents) if os.path.lexists(path)), directory)
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return False
    if WINDOWS:
        # There, access() says yes of every directory, also of a conda that was installed for all users.
        trial = existing / f".envgen-{os.urandom(4).hex()}"
        try:
            trial.mkdir()
        except OSError:
            return False
        with suppress(OSError):
            trial.rmdir()
    return True


def default_prefix(name: str) -> Path:
    """Return where conda would put, or find, an environment of this name."""
    if name in ("base", "root"):
        raise BadInput(f"To conda, {name} means its own installation.", "Choose another --name.")
    directories = envs_directories()
    # An environment of this name that exists is the one that conda would activate.
    existing = (directory for directory in directories if _writable(directory) and (directory / name).is_dir())
    return next(existing, next(filter(_writable, directories), absolute("~/.conda/envs"))) / name


def python(prefix: Path) -> Path:
    return interpreter_in(prefix)


def activation_files() -> Sequence[str]:
    return (activation.STATE_FILE,)


def change_variables(prefix: Path, before: Mapping[str, str], after: Mapping[str, str]) -> None:
    for name, value in before.items():
        activation.unset_in_conda(prefix, name, value)
    for name, value in after.items():
        activation.set_in_conda(prefix, name, value)


def activate_command(prefix: Path) -> str:
    """Return the command that activates the environment: by its name, where conda finds it so."""
    tool = conda.find_conda()
    found = next(
        (directory / prefix.name for directory in envs_directories() if (directory / prefix.name).is_dir()), None
    )
    place = shell_quote(str(prefix), WINDOWS)
    if tool is None:
        return f"envgen run --prefix {place} {'cmd' if WINDOWS else '$SHELL'}"
    return f"{tool.command} activate {prefix.name if found == prefix else place}"


def register(prefix: Path, listed: bool) -> None:
    """Add the environment to the file that `conda env list` reads, or remove it. A read-only home costs only that."""
    path = Path.home() / ".conda" / "environments.txt"
    with suppress(OSError):
        lines = path.read_bytes().splitlines() if path.exists() else []
        entry = os.fsencode(prefix)
        if (entry in lines) != listed:
            kept = [line for line in lines if line != entry] + ([entry] if listed else [])
            write_atomically(path.resolve(), b"".join(line + b"\n" for line in kept))


def basic_variables(prefix: Path) -> dict[str, str]:
    """Return the variables of an activated environment, without running its activation scripts."""
    directories = [str(prefix / name) for name in (_WINDOWS_PATH if WINDOWS else ("bin",))]
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONHOME", "VIRTUAL_ENV")}
    variables["PATH"] = os.pathsep.join([*directories, os.environ.get("PATH", os.defpath)])
    with suppress(OSError, ValueError):
        variables.update(json.loads((prefix / "conda-meta" / "state").read_bytes()).get("env_vars", {}))
    return {**variables, "CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": prefix.name}


def through_cmd(line: str) -> str:
    """Return a command that runs the line in cmd. It is one string, since cmd has its own quoting."""
    return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{line}"'


def environ(prefix: Path) -> dict[str, str]:
    """Return the variables of an activated environment, with what its activation scripts set."""
    variables = basic_variables(prefix)
    scripts = sorted(prefix.glob(f"etc/conda/activate.d/*.{'bat' if WINDOWS else 'sh'}"))
    if not scripts:
        return variables
    report = [sys.executable, "-I", "-S", "-c", _PRINT_VARIABLES]
    command: str | list[str]
    if WINDOWS:
        calls = "".join(f'call "{script}" & ' for script in scripts)
        command = through_cmd(calls + " ".join(f'"{word}"' for word in report))
    else:
        lines = [*(f". {shlex.quote(str(script))}" for script in scripts), f"exec {shlex.join(report)}"]
        command = [shutil.which("bash") or "sh", "-c", "\n".join(lines)]
    with suppress(OSError):
        output = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True).stdout
        if answer := find_answer(output.decode(errors="replace"), _Activated):
            return answer.variables
    return variables
