"""Jupyter kernels for environments."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from envgen.environments.registry import Environment
from envgen.environments.transaction import Transaction
from envgen.system.paths import key_of


def user_kernels() -> Path:
    """Return the user's own directory of kernels, as jupyter_core finds it."""
    if data_dir := os.environ.get("JUPYTER_DATA_DIR"):
        return Path(data_dir, "kernels")
    home = Path.home()
    if sys.platform == "darwin":
        return home / "Library" / "Jupyter" / "kernels"
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or home, "jupyter", "kernels")
    return Path(os.environ.get("XDG_DATA_HOME") or home / ".local" / "share", "jupyter", "kernels")


def kernel_of(prefix: Path) -> Path | None:
    """Return the directory of the kernel that envgen registered for this environment, if any."""
    for file in user_kernels().glob("*/kernel.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if json.loads(file.read_bytes())["metadata"]["envgen_prefix"] == str(prefix):
                return file.parent
    return None


def register_kernel(changes: Transaction, environment: Environment) -> None:
    """Register a kernel under the environment's name, or under a longer one if another kernel has that."""
    name, prefix = environment.record.name, environment.prefix
    plain_name = re.sub(r"[^a-z0-9._-]", "_", name.lower())
    directory = kernel_of(prefix) or _unused_directory(plain_name, prefix)
    label = name if directory.name == plain_name else f"{name}, {prefix}"
    spec = {
        "argv": [str(environment.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": f"Python ({label})",
        "language": "python",
        "env": _kernel_variables(environment),
        "metadata": {"debugger": True, "envgen_prefix": str(prefix)},
    }
    changes.write(directory / "kernel.json", json.dumps(spec, indent=1).encode())


def _unused_directory(name: str, prefix: Path) -> Path:
    directory = user_kernels() / name
    if directory.exists():
        return directory.with_name(f"{name}-{key_of(prefix)[:6]}")
    return directory


def _kernel_variables(environment: Environment) -> dict[str, str]:
    """Return the request's variables, and those that point into the environment. The user's own may hold secrets."""
    prefix, activated = environment.prefix, environment.environ()
    # Jupyter would take a dollar sign for the start of another variable.
    variables = {name: value.replace("$", "$$") for name, value in environment.record.variables.items()}
    for name in ("CONDA_PREFIX", "VIRTUAL_ENV"):
        if activated.get(name) == str(prefix):
            variables[name] = str(prefix)
    entries = activated["PATH"].split(os.pathsep)
    own_entries = dict.fromkeys(entry for entry in entries if Path(entry).is_relative_to(prefix))
    variables["PATH"] = os.pathsep.join([*own_entries, "${PATH}"])
    return variables
