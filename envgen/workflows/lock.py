"""`lock`: making sure that each machine has a current lock."""

from __future__ import annotations

from contextlib import ExitStack

from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.environments.transaction import Transaction, transaction
from envgen.errors import BadInput, LockFailed
from envgen.locking.adapting import adapt_request
from envgen.locking.backend import backend_context, open_backend
from envgen.locking.merging import conflicted_files, resolve_conflicts
from envgen.locking.policy import LockPolicy
from envgen.locking.publish import project_transaction, publish, save_followed
from envgen.locking.results import Written, written_result
from envgen.locking.select import Selection
from envgen.locking.summary import announce, announce_notes
from envgen.locking.update import LockUpdate, committed_locks, ensure_locks
from envgen.progress import Progress
from envgen.project.layout import find_environment_dir
from envgen.project.locks import PLAN_FILE
from envgen.session.detection import machines_to_lock
from envgen.session.loading import SessionInputs, load_session
from envgen.session.machines import Machines
from envgen.session.planning import explain_holding_back
from envgen.session.rewriting import with_nearest_torch
from envgen.session.session import Session
from envgen.text import join_words
from envgen.workflows.options import LockOptions, session_inputs, start


def lock(**options: Unpack[LockOptions]) -> Written:
    """Lock for each machine that no current lock fits; with `upgrade`, plan and solve them all anew."""
    progress = start(options, LockOptions)
    inputs = session_inputs(options)
    upgrade, prune = options.get("upgrade", False), options.get("prune", False)
    if options.get("locked"):
        if upgrade or prune:
            flag = "--upgrade" if upgrade else "--prune"
            raise BadInput(f"--locked forbids what {flag} asks for.", "Leave out one of them.")
        session = load_session(inputs, progress)
        machines = machines_to_lock(session)
        session = with_nearest_torch(session, machines.own)
        return _report(session, machines, committed_locks(session, machines.everyone))

    with ExitStack() as stack:
        merging, merged = _resolve_merge(inputs, stack, progress)
        session = load_session(inputs, progress)
        machines = machines_to_lock(session)
        session = adapt_request(session, machines)
        context = replace(backend_context(session), upgrading=upgrade, preferred={} if upgrade else session.preferred)
        backend = stack.enter_context(open_backend(context))
        changes = merging or stack.enter_context(project_transaction(session, LockFailed))
        if merging:
            save_followed(changes, session, LockFailed)
        update = ensure_locks(session, backend, machines, LockPolicy(replan=upgrade, upgrade=upgrade, prune=prune))
        publish(changes, session, update.new, update.old)
        # Still inside the transaction, so that a failure here changes nothing either.
        written = _report(session, machines, update)
        for path in sorted(update.removed):
            if not (prune or (path / PLAN_FILE).exists()):
                progress.step("Removed", f"{path.name}, which another lock replaces")
        if merged:
            progress.step("Merged", f"{join_words(merged)}; `git add` marks them as resolved")
        if session.followed and session.followed.file in changes.originals:
            progress.step("Edited", session.followed.file.name)
        return written


def _resolve_merge(inputs: SessionInputs, stack: ExitStack, progress: Progress) -> tuple[Transaction | None, list[str]]:
    """Resolve any conflicts of a git merge. Return a transaction that lasts as long as `stack`, and what had them."""
    directory = find_environment_dir(inputs.name, inputs.parent)
    if not (directory and conflicted_files(directory)):
        return None, []
    changes = stack.enter_context(transaction([directory.path], LockFailed, progress))
    return changes, resolve_conflicts(changes, directory, progress)


def _report(session: Session, machines: Machines, update: LockUpdate) -> Written:
    # The saved hosts come last, and they set the release.
    release = update.selections[-1].target.torch
    written = written_result(update.selections, explain_holding_back(session, machines, release))
    locks = {selection.lock.path: selection.lock for selection in update.selections}
    for path, target in zip(written.folders, written.targets, strict=True):
        announce(Selection(locks[path], target), session.progress)
    announce_notes(update.notes, session.progress)
    return written
