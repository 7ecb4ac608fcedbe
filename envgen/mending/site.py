"""Where an environment's Python installs packages, whether envgen may write there, and who else manages it."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from envgen.diagnosis.case import ExaminedEnvironment
from envgen.errors import BadInput
from envgen.inventory import CONDA
from envgen.package_files import InstalledPackage, installed_packages
from envgen.sources.config import is_true
from envgen.sources.pipconfig import pip_settings
from envgen.system.answers import find_answer
from envgen.text import shell_quote

_QUESTION = (
    "import json, sys, sysconfig; paths = sysconfig.get_paths();"
    "print(json.dumps(dict(paths, is_virtual=sys.prefix != sys.base_prefix,"
    "is_cpython=sys.implementation.name == 'cpython',"
    "is_free_threaded=bool(sysconfig.get_config_var('Py_GIL_DISABLED')))))"
)
#: By the lock file beside an environment, the command that brings it back to that file.
_MANAGERS = {
    "uv.lock": "`uv sync` and `uv run`",
    "poetry.lock": "`poetry install`",
    "pdm.lock": "`pdm sync`",
    "Pipfile.lock": "`pipenv sync`",
}


class _Scheme(Struct, frozen=True):
    data: str
    purelib: str
    platlib: str
    stdlib: str
    is_virtual: bool
    is_cpython: bool
    is_free_threaded: bool


class Site(Struct, frozen=True, kw_only=True):
    """The part of the disk that `pip install` would write to."""

    #: What the directories of packages and scripts lie under: the prefix, or for a system's Python often /usr/local.
    root: Path
    #: Where new packages go.
    packages: Path
    #: The Python's own directories of packages under the root. Another Python's may lie beside them.
    directories: tuple[Path, ...]
    python: Path

    @property
    def work(self) -> Path:
        """The directory for unfinished changes. It is inside, since the root may be a mount point."""
        return self.root / ".envgen"

    def installed(self) -> list[InstalledPackage]:
        """Return the conda packages, and the wheels of this Python."""
        return [
            package
            for package in installed_packages(self.root)
            if package.name.startswith(CONDA) or (self.root / package.record).parent.parent in self.directories
        ]


def find_site(env: ExaminedEnvironment, break_system_packages: bool, is_dry_run: bool) -> Site:
    """Return where the environment's packages go. Raise BadInput if they are not envgen's to change."""
    python = env.python.executable
    if env.record:
        raise BadInput(
            f"{env.prefix} was made by envgen, and keeps to the lock in {env.record.project}.",
            "In that project, `envgen add` adds a package, `envgen update` moves to the best build, "
            "and `envgen create` restores the lock.",
        )
    if python is None or env.python.failure:
        why = env.python.failure or "there is none"
        raise BadInput(f"The Python of {env.prefix} does not start: {why}.", "`envgen doctor` says what to do.")
    scheme = _ask(python)
    if env.python.bits != 64 or scheme.is_free_threaded or not scheme.is_cpython:
        raise BadInput(
            f"{python} is not a 64-bit CPython with the GIL.", "`envgen create` makes an environment of one."
        )
    _refuse_if_externally_managed(scheme, python, break_system_packages)

    root, directories = Path(scheme.data).resolve(), [Path(path).resolve() for path in (scheme.platlib, scheme.purelib)]
    # Before Python 3.10, Debian's sysconfig names a directory that its Python never looks in.
    local = [path for path in env.python.path if path.match("local/lib/python*/dist-packages")]
    if local and not scheme.is_virtual and directories[0] not in env.python.path:
        root, directories = local[0].parents[2], local[:1]
    if not all(directory.is_relative_to(root) for directory in directories):
        raise BadInput(f"The packages of {python} lie outside {root}.", "Give a virtual environment with --prefix.")
    if not (is_dry_run or all(os.access(path, os.W_OK) for path in (root, *directories) if path.exists())):
        raise BadInput(f"You cannot write to {directories[0]}.", "Run this as its owner, or use `envgen create`.")
    return Site(root=root, packages=directories[0], directories=tuple(directories), python=python)


def manager_warnings(site: Site) -> Iterator[str]:
    """Yield a warning if a tool would bring the environment back to its own lock."""
    if ".pixi" in site.root.parts:
        yield "pixi manages this environment, and `pixi install` or `pixi run` would undo this. Change pixi.toml too."
        return
    projects = [site.root.parent] if site.root.name == ".venv" else []
    if os.environ.get("UV_PROJECT_ENVIRONMENT") or {"pypoetry", "virtualenvs"} & set(site.root.parts):
        projects.append(Path.cwd())
    for project in projects:
        for lock, command in _MANAGERS.items():
            if (project / lock).is_file():
                lasting = "`envgen lock` and then `envgen export uv --output pyproject.toml` make it last."
                advice = lasting if lock == "uv.lock" else "`envgen create` gives the project a lock for the GPU."
                yield f"{command} would undo this, by going back to {project / lock}. {advice}"


def _ask(python: Path) -> _Scheme:
    try:
        command = [str(python), "-I", "-B", "-c", _QUESTION]
        output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        output = b""
    scheme = find_answer(output.decode(errors="replace"), _Scheme)
    if scheme is None:
        raise BadInput(f"{python} does not say where it installs packages.", "Check that it is Python 3.6 or later.")
    return scheme


def _refuse_if_externally_managed(scheme: _Scheme, python: Path, is_allowed: bool) -> None:
    marker = Path(scheme.stdlib, "EXTERNALLY-MANAGED")
    if scheme.is_virtual or not marker.exists():
        return
    if not (is_allowed or is_true(pip_settings().get("break-system-packages"))):
        raise BadInput(
            f"{python} belongs to the system or another tool, which says so in {marker}.",
            "Activate a virtual environment, or run `envgen create --name pytorch_gpu`. "
            "In a container of your own, run:\n"
            f"  envgen install --break-system-packages --prefix {shell_quote(str(python))}",
        )
