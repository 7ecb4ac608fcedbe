"""Choosing the locks that an export is made from."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.errors import Stale
from envgen.host.model import Host
from envgen.host.system import this_system
from envgen.locking.select import committed_lock, named_lock, select_lock
from envgen.project.locks import Lock
from envgen.session.detection import detect_own_machines
from envgen.session.loading import read_locks
from envgen.session.session import Session
from envgen.text import join_words


def locks_to_export(session: Session, kind: str, lock_name: str | None, names_machine: bool) -> list[Lock]:
    """Return the lock to export, and for `uv`, after it the best lock of each other platform.

    `lock_name` is the value of --build. `names_machine` says whether the user described or named a machine.
    """
    lock = main_lock(session, kind, lock_name, names_machine)
    if kind == "uv":
        return [lock, *_locks_of_other_platforms(session, lock)]
    return [lock]


def announce_locks(session: Session, kind: str, locks: Sequence[Lock]) -> None:
    """Say which locks are exported, and which current ones are not."""
    names = [lock.path.name for lock in locks]
    session.progress.step("Export", f"{kind}, from {join_words(names)}")
    others = [lock.path.name for lock in _current_locks(session) if lock.path.name not in names]
    if others:
        session.progress.step("", f"and not from {join_words(others, 'or')}; --build chooses")


def _current_locks(session: Session) -> list[Lock]:
    return [lock for lock in read_locks(session) if lock.is_current(session.request)]


def main_lock(session: Session, kind: str, lock_name: str | None, names_machine: bool) -> Lock:
    """Return the named lock, or else the one that `create` would install."""
    if lock_name:
        return named_lock(session, lock_name, this_system())
    current = _current_locks(session)
    if len(current) == 1 and not names_machine:
        return current[0]
    host = detect_own_machines(session).own[0]

    # An image is for a Linux machine with a GPU, wherever it is built.
    is_linux_with_gpu = host.gpus and host.os == "linux"
    if kind == "dockerfile" and not names_machine and not is_linux_with_gpu:
        for arch in ("x86_64", "aarch64"):
            if lock := _best_for_platform(session, current, Host("linux", arch)):
                return lock
    try:
        return committed_lock(session, read_locks(session), host)
    except Stale as error:
        if not current:
            raise
        names = join_words((lock.path.name for lock in current), "or")
        raise error.amended(remedy=f"Name one with --build: {names}.") from error


def _best_for_platform(session: Session, locks: Sequence[Lock], system: Host) -> Lock | None:
    """Return the lock for the platform's first saved host, or else for any GPU, or else for no GPU."""
    saved = [detection.host for detection in session.saved_hosts.values()]
    hosts = [host for host in saved if host.platform == system.platform and host.gpus]
    for host in (*hosts, system, replace(system, gpus=())):
        if lock := select_lock(locks, host, session.constraints_with(host, None), session.matrix):
            return lock
    return None


def _locks_of_other_platforms(session: Session, chosen: Lock) -> list[Lock]:
    """Return one lock for each other platform: uv's markers tell systems apart, but not GPUs."""
    current = _current_locks(session)
    platforms = {lock.metadata.build.platform for lock in current} - {chosen.metadata.build.platform}
    locks = []
    for platform in sorted(platforms):
        os_name, _, arch = platform.partition("-")
        if lock := _best_for_platform(session, current, Host(os_name, arch)):
            locks.append(lock)
    return locks
