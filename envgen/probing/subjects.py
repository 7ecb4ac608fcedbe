"""What to compare: the build to look for, and the mirrors to ask."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from envgen.config import load_config
from envgen.locking.backend import backend_context
from envgen.locking.select import select_lock
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.explain import explain
from envgen.resolve.target import Target
from envgen.session.detection import detect_own_machines
from envgen.session.loading import read_locks
from envgen.session.planning import plan_hosts, preferences_from
from envgen.session.session import Session
from envgen.sources.mirrors import Mirror, known_mirrors

_MAX_CANDIDATES = 80


class WantedBuild(Struct, frozen=True):
    """The build to look for."""

    candidate: Candidate
    target: Target
    #: The lock that has chosen it, if one has.
    lock: Lock | None = None
    #: Without a lock, the next best builds.
    alternatives: tuple[Candidate, ...] = ()


def wanted_build(session: Session) -> WantedBuild:
    """Return the build of the lock that `create` would install, or else the build that it would lock."""
    locks = read_locks(session)
    host = detect_own_machines(session).own[0]
    preferences = preferences_from(locks, keep_release=True)
    plan = plan_hosts(session, [host], session.accelerator, preferences)[0]

    current_locks = [lock for lock in locks if lock.is_current(session.request)]
    if lock := select_lock(current_locks, host, plan.constraints, session.matrix):
        target = lock.metadata.target
        candidate = replace(plan.candidate(lock.metadata.build), python=target.python)
        return WantedBuild(candidate, target, lock)
    alternatives = tuple(map(plan.candidate, plan.ranked[1:_MAX_CANDIDATES]))
    return WantedBuild(plan.best, explain(plan, plan.best), alternatives=alternatives)


def mirrors_to_probe(session: Session) -> list[Mirror]:
    """Return the named mirrors. Unless --mirror is given, add the known ones that may be asked."""
    context = backend_context(session)
    known = known_mirrors()
    if session.sources.mirrors:
        return list(context.mirrors)
    if not context.use_pytorch_index:
        session.progress.warn(
            "With PyTorch's index switched off, no mirror is asked that you have not named or configured."
        )
        configured = load_config().mirror
        known = {name: mirror for name, mirror in known.items() if name in configured}
    return list(dict.fromkeys([*context.mirrors, *known.values()]))
