"""Running the resolver for a session's machines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from envgen.errors import NoBuild, SourceFailed
from envgen.host.model import Host
from envgen.project.locks import Lock
from envgen.resolve.constraints import Constraints
from envgen.resolve.multi_host import common_releases, group_hosts, holding_back
from envgen.resolve.nearest import late_release
from envgen.resolve.plan import Plan, resolve
from envgen.resolve.ranking import Preferences
from envgen.session.machines import Machines
from envgen.session.session import Session
from envgen.text import join_words
from envgen.versions import series, version_tuple

_NO_PREFERENCES = Preferences()


def plan_host(
    session: Session, host: Host, accelerator: str | None, preferences: Preferences = _NO_PREFERENCES
) -> Plan:
    """Rank the builds that run on one host. Raises NoBuild if none does."""
    constraints = constraints_for_gpus(session, host, accelerator)
    preferences = replace(preferences, installed=_installed_pythons(session, constraints))
    # An earlier lock always sets the Python, and then has the last word on the release too.
    release = session.preferred.get("torch") or session.request.preferred.get("torch")
    if preferences.python is None and preferences.release is None and release:
        why = f"{release} changes the least."
        if session.followed or "torch" not in session.preferred:
            why = f"the project's own lock has {release}; `envgen update` moves on."
        preferences = replace(preferences, release=release, why_release=why)
    with naming_saved_hosts(session, [host]):
        return resolve([host], constraints, preferences, session.matrix)


def constraints_for_gpus(session: Session, host: Host, accelerator: str | None) -> Constraints:
    """Return the host's constraints, in which a date that envgen has chosen holds back no GPU."""
    constraints = session.constraints_with(host, accelerator)
    if not (session.request.dated_by and constraints.as_of):
        return constraints
    releases = []
    for other in dict.fromkeys([host, *(detection.host for detection in session.saved_hosts.values())]):
        releases.append(late_release([other], session.constraints_with(other, accelerator), session.matrix))
    return replace(constraints, late_release=max(filter(None, releases), key=version_tuple, default=None))


def plan_hosts(
    session: Session, hosts: Sequence[Host], accelerator: str | None, preferences: Preferences = _NO_PREFERENCES
) -> list[Plan]:
    """Return one plan for each build that the hosts need between them."""
    return group_hosts([plan_host(session, host, accelerator, preferences) for host in hosts])


def preferences_from(locks: Sequence[Lock], keep_release: bool) -> Preferences:
    """Return a preference for the first lock's Python and, with `keep_release`, for its torch release."""
    if not locks:
        return Preferences()
    target = locks[0].metadata.target
    return Preferences(release=target.torch if keep_release else None, python=target.python)


def fresh_plans(session: Session, machines: Machines, earlier: Sequence[Lock]) -> list[Plan]:
    """Return the plans that locking anew would start from, the own machines' first.

    The saved hosts set the release for the others.
    """
    accelerator, preferences = session.accelerator, preferences_from(earlier, keep_release=False)
    team_plans = plan_hosts(session, machines.team, accelerator, preferences)
    own_hosts = [host for host in machines.own if host not in machines.team]
    if not team_plans:
        return plan_hosts(session, own_hosts, accelerator, preferences)

    like_team = Preferences(team_plans[0].ranked[0].torch, team_plans[0].best.python)
    own_plans = []
    for host in own_hosts:
        plan = plan_host(session, host, accelerator, like_team)
        is_served = any(team_plan.ranked[0] in plan.ranked for team_plan in team_plans)
        if not is_served:
            own_plans.append(plan)
    return [*group_hosts(own_plans), *team_plans]


def explain_holding_back(session: Session, machines: Machines, locked_release: str | None = None) -> list[str]:
    """Return a sentence for each machine that keeps the others from a newer torch.

    Where there are saved hosts, only they can. None does if another release than theirs was locked.
    """
    plans = {}
    for host in machines.everyone:
        # A machine may take a lock that it could not have planned: a laptop takes a GPU node's.
        with suppress(NoBuild):
            plans[host] = plan_host(session, host, session.accelerator)
    deciding = [plans[host] for host in machines.team or machines.own if host in plans]
    if len(plans) < 2 or not deciding:
        return []
    if locked_release and [locked_release] != common_releases(deciding)[:1]:
        return []
    return list(holding_back(deciding, list(plans.values()), machines.name_of))


def describe_hosts(session: Session, hosts: Sequence[Host]) -> str:
    """Name the hosts for a message, the saved ones by their names."""
    names = {detection.host: name for name, detection in session.saved_hosts.items()}
    return join_words(names.get(host) or f"the machine ({host})" for host in hosts)


@contextmanager
def naming_saved_hosts(session: Session, hosts: Sequence[Host]) -> Iterator[None]:
    """Add to a failure which saved host it is about, if any of `hosts` is one."""
    try:
        yield
    except (NoBuild, SourceFailed) as error:
        names = [name for name, detection in session.saved_hosts.items() if detection.host in hosts]
        if not names:
            raise
        advice = "If that machine no longer matters, remove it from hosts/."
        raise error.with_context(f"The saved host {join_words(names)}:", advice) from error


def _installed_pythons(session: Session, constraints: Constraints) -> tuple[str, ...]:
    """Return the Python series that need no download. They matter only to the pip backend, on this machine."""
    query = session.machine_query
    is_for_elsewhere = session.saved_hosts or query.hosts or query.platform
    is_pinned = constraints.pythons is not None and len(constraints.pythons) == 1
    if is_for_elsewhere or is_pinned or session.request.backend != "pip":
        return ()
    from envgen.host.pythons import installed_pythons

    return tuple(map(series, installed_pythons()))
