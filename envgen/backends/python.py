"""An interpreter for a virtual environment: one that is installed, or else conda-forge's."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from envgen.backends.protocol import Context
from envgen.errors import EnvgenError
from envgen.host.model import Host
from envgen.host.pythons import COMPLETE_MARKER, fetched_pythons, installed_pythons, interpreter_in
from envgen.matrix.builds import CONDA_FORGE
from envgen.matrix.loading import load_matrix
from envgen.system.answers import find_answer
from envgen.versions import series

if TYPE_CHECKING:
    from envgen.backends.conda.solver import CondaEngine
    from envgen.lockfiles.conda_lock import CondaLock, CondaPackage

# A 32-bit or free-threaded Python takes none of the locked wheels.
_PROBE = (
    "import json, platform, sys, sysconfig;"
    "usable = sys.maxsize > 2**32 and not sysconfig.get_config_var('Py_GIL_DISABLED');"
    "print(json.dumps({'version': platform.python_version(), 'usable': usable}))"
)


class _ProbeAnswer(Struct, frozen=True):
    version: str
    usable: bool


def provide_python(version: str, engine: Callable[[], CondaEngine], context: Context) -> Path:
    """Return the path of a usable Python. `version` is a series, such as 3.12, or an exact release."""
    for python in installed_pythons().get(series(version), ()):
        if python not in context.unshared_pythons and _is_usable(python, version):
            return python
    return _fetch(version, engine, context)


def _is_usable(python: Path, version: str) -> bool:
    """Return whether this Python runs, takes the locked wheels, and is of that series or release."""
    try:
        answer = subprocess.run([python, "-I", "-c", _PROBE], capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    probed = find_answer(answer.stdout.decode(errors="replace"), _ProbeAnswer)
    if probed is None or not probed.usable:
        return False
    if probed.version == version:
        return True
    return series(probed.version) == version and probed.version not in load_matrix().avoided_pythons


def _fetch(version: str, engine: Callable[[], CondaEngine], context: Context) -> Path:
    """Return conda-forge's Python, which is installed once for all environments."""
    from filelock import FileLock

    prefix = fetched_pythons() / version
    progress = context.progress
    prefix.parent.mkdir(parents=True, exist_ok=True)
    progress.working(f"Fetching Python {version} from conda-forge")
    with FileLock(prefix.with_name(f"{version}.lock")):
        if not ((prefix / COMPLETE_MARKER).exists() and _is_usable(interpreter_in(prefix), version)):
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                _install(version, engine(), context.bundled.python_packages, prefix)
            except EnvgenError as error:
                raise error.amended(
                    f"Python {version} is not installed, and cannot be fetched from conda-forge. {error.message}",
                    f"Try again, put a python{series(version)} on the PATH, or pass --python with one that you have. "
                    "A bundle brings one if it is made with --with-python.",
                    causes=(),
                ) from error
            (prefix / COMPLETE_MARKER).touch()
    progress.step("Python", f"{version} from conda-forge, kept in {prefix}")
    return interpreter_in(prefix)


def _install(version: str, engine: CondaEngine, bundled: tuple[CondaPackage, ...], prefix: Path) -> None:
    from envgen.backends.conda.install import install_packages
    from envgen.host.system import this_system
    from envgen.lockfiles.conda_lock import CondaLock

    if bundled:
        lock = CondaLock(bundled, channels=(CONDA_FORGE,), specs=("python",), download_bytes=0)
    else:
        lock = python_lock(engine, version, this_system())
    install_packages(engine, lock, prefix, prefix)


def python_lock(engine: CondaEngine, version: str, system: Host) -> CondaLock:
    """Solve conda-forge's Python of this series or release for the system."""
    from envgen.backends.conda.solver import Problem, virtual_packages
    from envgen.lockfiles.conda_lock import CondaLock

    spec = f"python {version}.*"
    for avoided in load_matrix().avoided_pythons:
        if series(avoided) == version:
            spec += f",!={avoided}"
    channels = (engine.require(CONDA_FORGE),)
    packages = engine.solve(Problem(channels, system.platform, (spec,), virtual_packages([system])))
    size = sum(package.size for package in packages)
    return CondaLock(tuple(packages), (CONDA_FORGE,), (spec,), size)
