"""The commands that install a lock without envgen: for a shell, and as a Dockerfile."""

from __future__ import annotations

import json
import os
import shlex
from pathlib import Path

from msgspec import Struct

from envgen.errors import BadInput
from envgen.exports.common import GENERATED
from envgen.lockfiles.requirements import (
    HASHED_FILES,
    LOCK_FILE,
    PRELOAD_FILE,
    UNHASHED_FILE,
    UNHASHED_FILES,
    all_entries,
    path_of,
)
from envgen.project.layout import EnvironmentDir
from envgen.project.locks import Lock
from envgen.templating import render_template
from envgen.versions import at_least, series


class _Debian(Struct, frozen=True):
    codename: str
    number: str
    #: It is taken for builds that need this glibc at most.
    max_glibc: str


#: The oldest release that serves is taken, since glibc 2.41 cannot load some old builds.
_DEBIAN_RELEASES = (_Debian("bookworm", "12", "2.36"), _Debian("trixie", "13", "99.0"))
_LAST_PYTHON_ON_BULLSEYE = "3.6"
#: plan.json records that a lock has an sdist only by a warning with these words, so they are part of its format.
_STORED_SDIST_MARK = "from source"


def commands(lock: Lock, project: EnvironmentDir) -> str:
    """Return a script for sh, or on Windows for PowerShell, that installs the lock into a new directory.

    `conda create --yes` deletes an existing environment, and venv installs into one, so the script first creates
    the directory, which fails if it exists.
    """
    windows = lock.metadata.build.os == "windows"
    python = series(lock.metadata.target.python)
    lock_directory = _from_root(lock.path, project)
    quote = _powershell_quote if windows else shlex.quote

    if lock.metadata.backend != "pip":
        directory = f"conda-{project.name}"
        lock_file = quote(f"{lock_directory}/conda-lock.yml")
        steps = [f"conda create --yes --prefix ./{directory} --file {lock_file}", f"conda activate ./{directory}"]
    elif windows:
        directory = f"venv-{project.name}"
        steps = [f"py -{python} -m venv {directory}", rf".\{directory}\Scripts\activate"]
    else:
        directory = f"venv-{project.name}"
        steps = [f"python{python} -m venv {directory}", f". {directory}/bin/activate"]
    steps.append(f"cd {quote(lock_directory)}")
    for options in _pip_options(lock).values():
        steps.append(f"python -m pip install {options}")
    if PRELOAD_FILE in lock.files:
        steps.append(f"python {PRELOAD_FILE}")
    steps.append("python verify.py")
    values = _template_values(lock)
    return render_template("commands.j2", **values, windows=windows, directory=directory, commands=steps)


def dockerfile(lock: Lock, project: EnvironmentDir) -> str:
    """Return a Dockerfile that installs the hashed packages first, and only then copies the project's own."""
    if lock.metadata.build.os != "linux":
        raise BadInput(f"A Dockerfile needs a Linux build, which {lock.path.name} is not.", "Name one with --build.")
    archives, directories = _local_packages(lock)
    pip_options = _pip_options(lock)
    tools = _needs_build_tools(lock)
    python_image = _python_image(lock, tools)
    return render_template(
        "Dockerfile.j2",
        **_template_values(lock),
        image=python_image or f"mambaorg/micromamba:2-debian{_debian_for(lock).number}-slim",
        micromamba=python_image is None,
        tools=tools,
        lock_copies=[_copy_arguments(path, project) for path in (*archives, lock.path)],
        source_copies=[_copy_arguments(path, project) for path in directories],
        hashed_install=pip_options.get(LOCK_FILE),
        preload=PRELOAD_FILE in lock.files,
        unhashed_install=pip_options.get(UNHASHED_FILE),
        directory=f"/opt/project/{_from_root(lock.path, project)}",
    )


def _template_values(lock: Lock) -> dict[str, object]:
    """Return the values that both templates use."""
    return {
        "generated": GENERATED,
        "build": lock.metadata.build,
        "python": lock.metadata.target.python,
        "conda": lock.metadata.backend != "pip",
    }


def _pip_options(lock: Lock) -> dict[str, str]:
    """Return pip's options for the lock's hashed files and for the others, each under its first file's name."""
    options = {}
    for files, flags in ((HASHED_FILES, "--require-hashes --no-deps"), (UNHASHED_FILES, "--no-deps")):
        if present := [file for file in files if file in lock.files]:
            options[files[0]] = " -r ".join([flags, *present])
    return options


def _from_root(path: Path, project: EnvironmentDir) -> str:
    return Path(os.path.relpath(path, project.root)).as_posix()


def _powershell_quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _local_packages(lock: Lock) -> tuple[list[Path], list[Path]]:
    """Return the paths of the lock's local archives, and of its local directories."""
    archives = []
    directories = []
    for locked in dict.fromkeys(all_entries(lock.files)):
        if not (locked.url and locked.url.startswith("file:")):
            continue
        path = path_of(locked.url, lock.path)
        if locked.hashes:
            archives.append(path)
        else:
            directories.append(path)
    return archives, directories


def _needs_build_tools(lock: Lock) -> bool:
    """Return whether a package may need git or a compiler, which the slim images lack."""
    if any(not locked.hashes for locked in all_entries(lock.files)):
        return True
    return any(_STORED_SDIST_MARK in warning for warning in lock.metadata.target.warnings)


def _debian_for(lock: Lock) -> _Debian:
    """Return the oldest Debian release whose glibc is new enough."""
    needed = lock.metadata.build.glibc or "0"
    return next(debian for debian in _DEBIAN_RELEASES if at_least(debian.max_glibc, needed))


def _python_image(lock: Lock, tools: bool) -> str | None:
    """Return the official Python image for the lock, or None where micromamba must provide the Python.

    A patch release has images only for the Debian releases of its time, and an old series has none for a new Debian.
    """
    python = lock.metadata.target.python
    debian = _debian_for(lock)
    is_patch_release = python != series(python)
    if lock.metadata.backend != "pip" or is_patch_release or debian != _DEBIAN_RELEASES[0]:
        return None
    codename = "bullseye" if python == _LAST_PYTHON_ON_BULLSEYE else debian.codename
    if tools:
        return f"python:{python}-{codename}"
    return f"python:{python}-slim-{codename}"


def _copy_arguments(source: Path, project: EnvironmentDir) -> str:
    """Return the arguments of a COPY that puts a path of the project at the same place in the image."""
    path = _from_root(source, project)
    is_outside = path.partition("/")[0] == ".."
    has_special_characters = set(path) & set("$\\*?[\"'") or not path.isprintable()
    if is_outside or has_special_characters:
        raise BadInput(
            f"A Dockerfile cannot copy {path!r}: it lies outside the project, or Docker would misread it.",
            "Move or rename it, and lock again.",
        )
    return json.dumps([path, f"/opt/project/{path}"], ensure_ascii=False)
