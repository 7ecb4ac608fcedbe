"""`plan`: choosing the build for each machine and saying why, without the network."""

from __future__ import annotations

from typing_extensions import Unpack

from envgen.errors import BadInput, NoBuild
from envgen.locking.results import Planned
from envgen.locking.select import select_lock
from envgen.locking.summary import offline_caveats, with_reasons, with_warnings
from envgen.resolve.explain import explain
from envgen.resolve.overview import Cell, overview
from envgen.resolve.package_outlook import with_outlook
from envgen.session.detection import detect_own_machines, machines_to_lock
from envgen.session.loading import load_session, read_locks
from envgen.session.planning import explain_holding_back, fresh_plans, plan_host, preferences_from
from envgen.session.rewriting import with_nearest_torch
from envgen.workflows.options import PlanOptions, session_inputs, start


class Overview(Planned, frozen=True):
    """Every build that the request allows, and the one that is chosen."""

    #: For each release and variant, whether it runs.
    builds: tuple[Cell, ...]


def plan(**options: Unpack[PlanOptions]) -> Planned:
    """Choose a build for each machine. Writes nothing. Raises NoBuild if none runs on one of them."""
    progress = start(options, PlanOptions)
    session = load_session(session_inputs(options), progress, needs_name=False)
    locks = read_locks(session)
    machines = machines_to_lock(session)
    session = with_nearest_torch(session, machines.own)
    current = [lock for lock in locks if lock.is_current(session.request)]
    plans = fresh_plans(session, machines, locks)

    targets = []
    for fresh in plans:
        committed = select_lock(current, fresh.hosts[0], fresh.constraints, session.matrix)
        if committed and committed.metadata.build.label != fresh.ranked[0].label:
            warnings = [
                f"`envgen create` keeps to the lock {committed.path.name}; `envgen update` moves to this build."
            ]
        else:
            warnings = offline_caveats(session, fresh, plans)
        targets.append(with_warnings(with_outlook(explain(fresh, fresh.best), fresh), warnings))
    return Planned(with_reasons(targets, explain_holding_back(session, machines)))


def plan_all(**options: Unpack[PlanOptions]) -> Overview:
    """List every release and variant that the request allows, and whether it runs on the one machine."""
    progress = start(options, PlanOptions)
    session = load_session(session_inputs(options), progress, needs_name=False)
    host, *others = detect_own_machines(session).own
    if others:
        raise BadInput("The table is for one machine.", "Give --host once.")

    session = with_nearest_torch(session, [host])
    cells = tuple(overview(host, session.constraints(host), session.matrix))
    preferences = preferences_from(read_locks(session), keep_release=False)
    try:
        fresh = plan_host(session, host, session.accelerator, preferences)
    except NoBuild as error:
        progress.warn(f"{error.message} {error.remedy}")
        return Overview((), cells)
    return Overview((explain(fresh, fresh.best),), cells)
