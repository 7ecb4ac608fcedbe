"""The kinds of export. To add one, write a function that returns its text, and add it to `KINDS`.

Each function imports its own module, since some of those load the whole wheel backend.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from envgen.errors import BadInput
from envgen.exports.common import with_checksum
from envgen.exports.output import Output
from envgen.lockfiles.requirements import COMPILED_FILE, PRELOAD_FILE, UNHASHED_FILES
from envgen.locking.backend import backend_context
from envgen.progress import Progress
from envgen.project.locks import Lock
from envgen.session.session import Session
from envgen.text import join_words, shell_quote


class ExportKind(Struct, frozen=True):
    """One format that a lock can be exported in."""

    name: str
    #: The name of its file, when --output is a directory.
    filename: str
    render: Callable[[Session, Sequence[Lock], Output], str]
    #: Whether it holds only wheels, and so nothing that conda installs.
    wheels_only: bool = False
    #: Whether it is merged into the user's own file. The others are whole files, with a checksum.
    is_merged: bool = False


def find_kind(name: str) -> ExportKind:
    """Return the kind of this name. Raise BadInput if there is none."""
    by_name = {kind.name: kind for kind in KINDS}
    if name not in by_name:
        raise BadInput(f"There is no export {name[:40]!r}.", f"Use {join_words(by_name, 'or')}.")
    return by_name[name]


def export_text(session: Session, kind: ExportKind, locks: Sequence[Lock], output: Output) -> str:
    """Return the text of the export, and warn of what it leaves out."""
    _check_omissions(kind, locks[0], session.progress)
    if kind.wheels_only:
        _warn_of_preload(locks, session.progress)
    text = kind.render(session, locks, output)
    return text if kind.is_merged else with_checksum(text)


def _check_omissions(kind: ExportKind, lock: Lock, progress: Progress) -> None:
    """Warn of each part of the lock that the export cannot hold. Raise BadInput if that is all of it."""
    backend = lock.metadata.backend
    if lock.metadata.toolkit and backend == "pip":
        progress.warn("The export leaves out nvcc, which is a conda package (toolkit-lock.yml).")
    if COMPILED_FILE in lock.files:
        progress.warn(f"The export leaves out the packages that are compiled against torch; see {COMPILED_FILE}.")
    if kind.wheels_only and backend == "conda":
        raise BadInput(
            f"A {kind.name} export holds wheels, and the conda backend locks none.", "Export dockerfile or commands."
        )
    if kind.wheels_only and backend == "conda-pip":
        progress.warn("The export leaves out what conda provides: conda-packages, and what the wheels take from those.")


def _warn_of_preload(locks: Sequence[Lock], progress: Progress) -> None:
    for lock in locks:
        if lock.metadata.preload:
            progress.warn(
                f"The export leaves out {PRELOAD_FILE}, which makes NVIDIA's libraries loadable for "
                f"{join_words(lock.metadata.preload)}. Run it in each environment that you install: "
                f"python {shell_quote(str(lock.path / PRELOAD_FILE))}"
            )


def _pylock(session: Session, locks: Sequence[Lock], output: Output) -> str:
    from envgen.backends.wheels.locked_files import WheelFinder
    from envgen.backends.wheels.tools import wheel_selector
    from envgen.exports.pylock import pylock

    lock = locks[0]
    path = output.path
    progress = session.progress
    selector = wheel_selector(backend_context(session))
    sources = selector.sources
    progress.working("Looking up the locked files")
    text = pylock(lock, WheelFinder(lock, selector), path.parent if path else Path.cwd())

    if sources.mirrors or sources.index or sources.extra_indexes or sources.find_links:
        progress.warn("pylock.toml holds each file's URL, so it names the mirrors and indexes used here.")
    if any(name in lock.files for name in UNHASHED_FILES):
        progress.warn("Git and directory packages have no hash, so pip needs --no-require-hashes for this file.")
    if path and not (path.name.startswith("pylock.") and path.suffix == ".toml"):
        progress.warn("pip and uv read it only under a name like pylock.toml or pylock.gpu.toml.")
    return text


def _uv_project(session: Session, locks: Sequence[Lock], output: Output) -> str:
    from envgen.exports.uv_project import conflicts, merged_into, uv_section

    if not output.existing_text.strip():
        return uv_section(locks)
    text = merged_into(output.existing_text, locks)
    for conflict in dict.fromkeys(conflicts(output.existing_text, locks)):
        session.progress.warn(conflict)
    return text


def _dockerfile(session: Session, locks: Sequence[Lock], output: Output) -> str:
    from envgen.exports.scripts import dockerfile

    return dockerfile(locks[0], session.directory)


def _commands(session: Session, locks: Sequence[Lock], output: Output) -> str:
    from envgen.exports.scripts import commands

    return commands(locks[0], session.directory)


KINDS = (
    ExportKind("pylock", "pylock.toml", _pylock, wheels_only=True),
    ExportKind("uv", "pyproject.toml", _uv_project, wheels_only=True, is_merged=True),
    ExportKind("dockerfile", "Dockerfile", _dockerfile),
    ExportKind("commands", "install.txt", _commands),
)
