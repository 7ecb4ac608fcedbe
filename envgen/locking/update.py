"""Bringing a project's locks up to date, in memory: decide, solve, and summarise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.backends.protocol import Locker
from envgen.host.model import Host
from envgen.locking.policy import Decision, LockNote, LockPolicy, NoteKind, Outcome, decide, locks_to_prune, summarise
from envgen.locking.relock import Relocker
from envgen.locking.rendering import superseded_drafts
from envgen.locking.select import Selection, committed_lock, explain_lock, lock_for, require_compatible, select_lock
from envgen.locking.versions import describe_differing_wheels
from envgen.project.locks import Lock
from envgen.resolve.explain import explain
from envgen.resolve.multi_host import common_releases
from envgen.session.loading import read_locks
from envgen.session.machines import Machines
from envgen.session.planning import plan_host
from envgen.session.session import Session
from envgen.versions import version_tuple


class LockUpdate(Struct, frozen=True, kw_only=True):
    """The result of locking. Nothing of it is written yet."""

    #: For each host, its lock. The own machines come first.
    selections: Sequence[Selection]
    #: Every lock that is current afterwards.
    current: Sequence[Lock]
    #: The locks to write, and those whose files they replace or that are to go.
    new: Sequence[Lock] = ()
    old: Sequence[Lock] = ()
    notes: Sequence[LockNote] = ()

    @property
    def removed(self) -> list[Path]:
        """The directories of the old locks that no current one takes over."""
        current_paths = {lock.path for lock in self.current}
        return list(dict.fromkeys(lock.path for lock in self.old if lock.path not in current_paths))


def ensure_locks(session: Session, locker: Locker, machines: Machines, policy: LockPolicy) -> LockUpdate:
    """Give every machine a current lock. A changed request renews every lock, for the hosts that it was made for."""
    existing = read_locks(session)
    protected = _locks_of_saved_hosts(session, existing) if session.accelerator else None
    decision = decide(existing, session.request, machines.everyone, policy, protected)

    is_open = not session.request.as_of and _needs_new_plan(session, decision, machines, policy)
    if is_open and (selector := locker.wheel_sources()):
        from envgen.locking.discovery import with_new_builds

        session = with_new_builds(session, selector, machines.everyone)

    relocker = Relocker(session, locker, decision, policy)
    relocker.renew(decision.to_renew, machines.everyone)
    if policy.lazy and all(map(relocker.lock_for, machines.own)):
        machines = replace(machines, saved={})
    outcome = _serve(session, relocker, decision, machines, policy)

    pruned = locks_to_prune(decision, outcome, policy)
    pruned_paths = {lock.path for lock in pruned}
    current = [lock for path, lock in outcome.current.items() if path not in pruned_paths]
    replaced = [lock for lock in existing if lock.path in outcome.made]
    notes = summarise(decision, outcome, machines, policy)
    notes += _disagreements(session, decision, outcome, current, machines)
    return LockUpdate(
        selections=[_explained(session, relocker, host, lock) for host, lock in outcome.serving.items()],
        current=current,
        new=list(outcome.made.values()),
        old=[*decision.outdated, *replaced, *pruned, *superseded_drafts(existing, machines.everyone)],
        notes=notes,
    )


def _needs_new_plan(session: Session, decision: Decision, machines: Machines, policy: LockPolicy) -> bool:
    """Return whether the best build is to be chosen for some machine. A renewed lock keeps its release."""
    hosts = machines.own if policy.lazy else machines.everyone
    has_new_pin = any(
        not session.check_request().torch.contains(lock.metadata.build.torch) for lock in decision.outdated
    )
    return policy.replan or has_new_pin or not all(lock_for(session, decision.earlier, host) for host in hosts)


def committed_locks(session: Session, hosts: Sequence[Host]) -> LockUpdate:
    """Return each host's committed lock, and change nothing. Raise Stale if a host has none."""
    existing = read_locks(session)
    selections = []
    for host in hosts:
        lock = committed_lock(session, existing, host)
        selections.append(explain_lock(lock, host, session.constraints(host), session.matrix))
    return LockUpdate(selections=selections, current=[lock for lock in existing if lock.is_current(session.request)])


def given_lock(session: Session, lock: Lock, host: Host, remedy: str) -> LockUpdate:
    """Return just the lock that the user has named. Raise an error with this remedy if it does not run on the host."""
    require_compatible(lock, host, session.matrix, remedy)
    constraints = session.constraints_with(host, lock.metadata.build.variant)
    return LockUpdate(selections=[explain_lock(lock, host, constraints, session.matrix)], current=[lock])


def _locks_of_saved_hosts(session: Session, locks: Sequence[Lock]) -> set[Path]:
    """Return the paths of the locks that a saved host can take under the request's own accelerator."""
    paths = set()
    for detection in session.saved_hosts.values():
        constraints = session.constraints_with(detection.host, None)
        for lock in locks:
            if select_lock([lock], detection.host, constraints, session.matrix):
                paths.add(lock.path)
    return paths


def _serve(session: Session, relocker: Relocker, decision: Decision, machines: Machines, policy: LockPolicy) -> Outcome:
    """Lock for the saved hosts, and then for the own machines, which follow their release."""
    newest = None
    if not policy.replan:
        newest = max([*relocker.made.values(), *decision.earlier], key=_release_of, default=None)

    team_lock = None
    if machines.team:
        if policy.replan or _team_needs_locks(session, relocker, machines.team):
            relocker.serve(machines.team, newest, best_only=policy.replan)
        team_lock = relocker.chosen_for(machines.team[0], _shared_release(relocker, machines.team))

    own_hosts = [host for host in machines.own if host not in machines.team]
    if not policy.replan:
        own_hosts = [host for host in own_hosts if not relocker.lock_for(host)]
    if own_hosts:
        relocker.serve(own_hosts, team_lock or newest, best_only=policy.replan and not team_lock)

    team_release = team_lock.metadata.build.torch if team_lock else None
    selected = filter(None, map(relocker.lock_for, machines.everyone))
    return Outcome(
        current=relocker.current,
        made=relocker.made,
        serving={host: relocker.chosen_for(host, team_release) for host in machines.everyone},
        selected={lock.path for lock in selected},
    )


def _release_of(lock: Lock) -> tuple[int, ...]:
    return version_tuple(lock.metadata.build.torch)


def _shared_release(relocker: Relocker, hosts: Sequence[Host]) -> str | None:
    """Return the newest release for which every host has a lock."""
    releases = {lock.metadata.build.torch for lock in relocker.current.values()}
    for release in sorted(releases, key=version_tuple, reverse=True):
        if all(relocker.lock_for(host, release) for host in hosts):
            return release
    return None


def _team_needs_locks(session: Session, relocker: Relocker, team: Sequence[Host]) -> bool:
    """Return whether a saved host has no lock, or the hosts could share a release and do not."""
    if _shared_release(relocker, team):
        return False
    plans = [plan_host(session, host, session.accelerator) for host in team]
    return bool(common_releases(plans)) or not all(map(relocker.lock_for, team))


def _explained(session: Session, relocker: Relocker, host: Host, lock: Lock) -> Selection:
    """Return the lock with its reasons. One that was planned for anew, and already exists, gets today's."""
    plan, target = relocker.plans.get(host), lock.metadata.target
    if plan and lock.path not in relocker.made and plan.ranked[0].label == lock.metadata.build.label:
        fresh = explain(plan, replace(plan.best, python=target.python))
        return Selection(lock, replace(target, reasons=fresh.reasons, warnings=fresh.warnings))
    return explain_lock(lock, host, session.constraints(host), session.matrix)


def _disagreements(
    session: Session, decision: Decision, outcome: Outcome, current: Sequence[Lock], machines: Machines
) -> Iterator[LockNote]:
    """Yield a note for each way in which the machines will not have the same packages."""
    locks = list({lock.path: lock for lock in outcome.serving.values()}.values())
    if len({lock.metadata.build.torch for lock in locks}) > 1:
        yield LockNote(NoteKind.WARNING, "The machines are locked to different torch releases.")
    elif machines.team:
        yield from _outranked(session, decision, outcome.serving, current, machines)
    if outcome.made:
        differing = describe_differing_wheels(locks, session.matrix)
        if differing:
            yield LockNote(NoteKind.VERSIONS, f"the builds differ in {differing}")


def _outranked(
    session: Session, decision: Decision, serving: Mapping[Host, Lock], current: Sequence[Lock], machines: Machines
) -> Iterator[LockNote]:
    """Yield a warning for each host that would install another release than the team's, since that ranks higher."""
    for host, lock in serving.items():
        release = lock.metadata.build.torch
        selected = lock_for(session, current, host)
        if selected is None or selected.metadata.build.torch == release:
            continue
        remedy = "Delete it if nobody needs it."
        if selected in decision.prunable:
            remedy = "`envgen lock --prune` removes it."
        yield LockNote(
            NoteKind.WARNING,
            f"{machines.name_of(host)} installs {selected.path.name}, not torch {release} like the rest, "
            f"for as long as that directory is there. {remedy}",
        )
