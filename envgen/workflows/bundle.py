"""`bundle`: everything that a machine without a network needs."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.bundles.gathering import gather
from envgen.bundles.replacing import check_output
from envgen.bundles.writing import size_of, write_bundle
from envgen.environments.transaction import transaction
from envgen.errors import BadInput, InstallFailed, LockFailed
from envgen.host.system import this_system
from envgen.locking.adapting import adapt_request
from envgen.locking.backend import backend_context, open_backend
from envgen.locking.policy import LockPolicy
from envgen.locking.publish import project_transaction, publish
from envgen.locking.select import Selection, explain_lock, lock_for_all, named_lock, without_groups
from envgen.locking.summary import announce
from envgen.locking.update import committed_locks, ensure_locks
from envgen.resolve.target import Target
from envgen.session.detection import detect_own_machines, with_saved_hosts
from envgen.session.loading import load_session
from envgen.session.rewriting import with_nearest_torch
from envgen.session.session import Session
from envgen.sources.file_cache import using_cache
from envgen.system.files import scratch_directory
from envgen.system.paths import absolute
from envgen.workflows.options import BundleOptions, session_inputs, start


class Packed(Struct, frozen=True):
    """The result of `bundle`."""

    path: Path
    target: Target
    #: The directory of the lock that it was made from.
    folder: Path
    bytes: int
    file_count: int
    #: Whether it brings a Python, so that the machine needs none.
    with_python: bool


def bundle(**options: Unpack[BundleOptions]) -> Packed:
    """Write a lock and all its packages to a directory or an archive. Lock first if no lock is compatible.

    Run again after an interruption, it resumes.
    """
    session = load_session(session_inputs(options), start(options, BundleOptions))
    output = None
    if given := options.get("output"):
        output = absolute(given)
        check_output(output)

    with using_cache(), ExitStack() as stack:
        if lock_name := options.get("build"):
            lock = named_lock(session, lock_name, this_system())
            selection = Selection(lock, lock.metadata.target)
        else:
            session, selection = _select_for_machines(session, stack, committed_only=bool(options.get("locked")))
        if options.get("no_dev"):
            selection = without_groups(selection)
            session = replace(session, request=replace(session.request, groups={}))
        announce(selection, session.progress)
        return _pack(session, selection, output, options.get("with_python", False))


def _select_for_machines(session: Session, stack: ExitStack, committed_only: bool) -> tuple[Session, Selection]:
    """Return the one lock for all machines. A new lock is written in a transaction that lasts as long as `stack`."""
    machines = detect_own_machines(session)
    if not session.accelerator:
        machines = with_saved_hosts(session, machines)
    if committed_only:
        session = with_nearest_torch(session, machines.own)
        update = committed_locks(session, machines.own)
    else:
        session = adapt_request(session, machines)
        changes = stack.enter_context(project_transaction(session, LockFailed))
        with open_backend(backend_context(session)) as backend:
            update = ensure_locks(session, backend, machines, LockPolicy(lazy=True))
        publish(changes, session, update.new, update.old)

    lock = lock_for_all(session, update.current, machines.own)
    if lock is None:
        raise BadInput(
            "A bundle holds one build, and these machines need several.", "Make one for each, with --host or --build."
        )
    host = machines.own[0]
    return session, explain_lock(lock, host, session.constraints(host), session.matrix)


def _pack(session: Session, selection: Selection, output: Path | None, add_python: bool) -> Packed:
    """Gather the lock's files, and write them to `output` or to a directory that is named after the lock."""
    lock = selection.lock
    path = output or absolute(f"{session.directory.name}-{lock.path.name}")
    with_python = add_python or lock.metadata.backend != "pip"
    with transaction([path], InstallFailed), scratch_directory() as scratch:
        if output is None:
            check_output(path)
        manifest, contents = gather(lock, backend_context(session), scratch, with_python)
        write_bundle(path, manifest, contents, session.progress)
        return Packed(
            path=path,
            target=selection.target,
            folder=lock.path,
            bytes=sum(map(size_of, contents.values())),
            # The manifest is a file too.
            file_count=len(contents) + 1,
            with_python=with_python,
        )
