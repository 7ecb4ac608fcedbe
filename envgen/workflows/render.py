"""`render`: writing the request and each build's files, without locking them."""

from __future__ import annotations

from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.errors import LockFailed
from envgen.locking.backend import backend_context, open_backend
from envgen.locking.publish import project_transaction, publish
from envgen.locking.rendering import render_draft, superseded_drafts
from envgen.locking.results import Written, written_result
from envgen.locking.select import Selection
from envgen.locking.summary import offline_caveats, with_warnings
from envgen.project.locks import Lock
from envgen.session.detection import machines_to_lock
from envgen.session.loading import load_session, read_locks
from envgen.session.planning import explain_holding_back, fresh_plans
from envgen.session.rewriting import with_nearest_torch
from envgen.workflows.options import PlanOptions, session_inputs, start


def render(**options: Unpack[PlanOptions]) -> Written:
    """Write the request and the planned builds' files, offline. A directory that holds a lock keeps it."""
    progress = start(options, PlanOptions)
    session = load_session(session_inputs(options), progress)
    machines = machines_to_lock(session)
    session = with_nearest_torch(session, machines.own)
    with open_backend(backend_context(session)) as backend, project_transaction(session, LockFailed) as changes:
        existing = read_locks(session)
        locks = {lock.path: lock for lock in existing if lock.metadata.locked}
        plans = fresh_plans(session, machines, existing)
        to_write, selections = {}, []
        for plan in plans:
            draft = render_draft(session, backend, plan, plan.best, session.accelerator)
            lock = locks.get(draft.path)
            if lock and lock.is_current(session.request):
                selections.append(Selection(lock, lock.metadata.target))
                continue
            warnings = offline_caveats(session, plan, plans)
            to_write[draft.path] = draft
            if lock:
                warnings.append(f"The lock in {lock.path.name} is out of date; `envgen lock` renews it.")
                to_write[draft.path] = _with_rendered_files(lock, draft)
            selections.append(Selection(draft, with_warnings(draft.metadata.target, warnings)))

        old = [lock for lock in existing if lock.path in to_write]
        publish(changes, session, list(to_write.values()), [*old, *superseded_drafts(existing, machines.everyone)])
        return written_result(selections, explain_holding_back(session, machines))


def _with_rendered_files(lock: Lock, draft: Lock) -> Lock:
    """Return the outdated lock with the draft's files in place of its rendered ones."""
    hashes = {**lock.metadata.rendered_hashes, **draft.metadata.rendered_hashes}
    return Lock(lock.path, replace(lock.metadata, rendered_hashes=hashes), {**lock.files, **draft.files})
