"""Planning for several machines: one torch release if possible, in the fewest builds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations

from msgspec.structs import replace

from envgen.accelerator import AcceleratorKind
from envgen.host.model import Host
from envgen.matrix.builds import Build
from envgen.resolve.evaluation import wanted_kind
from envgen.resolve.plan import Plan, resolve
from envgen.resolve.reasons import why_skipped
from envgen.versions import version_tuple


def group_hosts(plans: Sequence[Plan]) -> list[Plan]:
    """Merge a plan for each host into a plan for each build, in the order of their first hosts."""
    plans = _align_releases(plans)
    compatible: dict[tuple[str, AcceleratorKind, str], list[Plan]] = {}
    for plan in plans:
        host = plan.hosts[0]
        key = host.platform, wanted_kind(host, plan.matrix), plan.ranked[0].torch
        compatible.setdefault(key, []).append(plan)

    groups = []
    for members in compatible.values():
        groups += _fewest_groups(members)
    groups.sort(key=lambda group: plans.index(group[0]))
    return [_merge(group) for group in groups]


def common_releases(plans: Sequence[Plan]) -> list[str]:
    """Return the releases that have a build without hazards in every plan, newest first."""
    common = set.intersection(*map(_safe_releases, plans))
    return sorted(common, key=version_tuple, reverse=True)


def holding_back(plans: Sequence[Plan], everyone: Sequence[Plan], name_of: Callable[[Host], str]) -> Iterator[str]:
    """Yield a sentence for each of `plans` that keeps some of `everyone` from a newer release.

    Each plan is for one host.
    """
    common = common_releases(plans)
    if not common:
        return
    shared = common[0]
    usable: set[str] = set()
    for plan in everyone:
        usable |= _safe_releases(plan)
    releases = sorted(usable, key=version_tuple)
    newer = releases[releases.index(shared) + 1 :]

    stuck = [plan for plan in plans if _safe_releases(plan).isdisjoint(newer)]
    for plan in stuck or plans:
        safe = _safe_releases(plan)
        if missed := [release for release in newer if release not in safe]:
            name = name_of(plan.hosts[0])
            reason = why_skipped(plan, missed[0]).text
            yield f"{name} holds the others back at torch {shared}, from {newer[-1]}: {reason}"


def _align_releases(plans: Sequence[Plan]) -> Sequence[Plan]:
    """Return the plans, made to prefer one release that they can all have, if there is one."""
    if len(plans) < 2:
        return plans
    best_releases = {plan.ranked[0].torch for plan in plans}
    if len(best_releases) == 1 and all(plan.is_for_cpu for plan in plans):
        # They keep their preference, which decides the stand-in if the CPU build is unavailable.
        return plans
    common = common_releases(plans)
    if not common:
        return plans
    preferred = plans[0].preferences.release
    release = preferred if preferred in common else common[0]
    return [_replan(plan, plan.hosts, release) for plan in plans]


def _merge(plans: Sequence[Plan]) -> Plan:
    """Return one plan for the hosts of all these plans."""
    first = plans[0]
    if len(plans) == 1:
        return first
    hosts: list[Host] = []
    for plan in plans:
        hosts += plan.hosts
    return _replan(first, hosts, first.preferences.release)


def _replan(plan: Plan, hosts: Sequence[Host], preferred_release: str | None) -> Plan:
    preferences = replace(plan.preferences, release=preferred_release)
    return resolve(hosts, plan.constraints, preferences, plan.matrix)


def _safe_releases(plan: Plan) -> set[str]:
    """Return the releases that have a build which runs without a hazard."""
    return {build.torch for build in plan.ranked if not plan.hazards(build) and _is_as_direct(build, plan)}


def _is_as_direct(build: Build, plan: Plan) -> bool:
    """Return whether the build needs no override, or else the best one does too."""
    return not plan.needs_override(build) or plan.needs_override(plan.ranked[0])


def _fewest_groups(plans: Sequence[Plan]) -> list[list[Plan]]:
    """Split plans of one release into the fewest groups that can each share a build."""
    options = [_acceptable_builds(plan) for plan in plans]
    groups: dict[Build, list[Plan]] = {}
    for plan, build in zip(plans, _assign_builds(options), strict=True):
        groups.setdefault(build, []).append(plan)
    return list(groups.values())


def _acceptable_builds(plan: Plan) -> list[Build]:
    """Return the builds of the best release, without taking on a hazard, best first."""
    best = plan.ranked[0]
    has_hazard = bool(plan.hazards(best))
    same_release = [build for build in plan.ranked if build.torch == best.torch and _is_as_direct(build, plan)]
    return [build for build in same_release if bool(plan.hazards(build)) == has_hazard]


def _assign_builds(options: Sequence[list[Build]]) -> list[Build]:
    """Pick one build from each list: as few different ones as possible, then the best ranked.

    A release has few enough builds to try every set of them.
    """

    def total_position(assignment: list[Build]) -> int:
        return sum(own.index(build) for own, build in zip(options, assignment, strict=True))

    builds = list(dict.fromkeys(chain.from_iterable(options)))
    for size in range(1, len(builds)):
        assignments = []
        for offered in combinations(builds, size):
            if assignment := _take_best(options, offered):
                assignments.append(assignment)
        if assignments:
            return min(assignments, key=total_position)
    return [own[0] for own in options]


def _take_best(options: Sequence[list[Build]], offered: Sequence[Build]) -> list[Build] | None:
    """Return the first offered build of each list, or None if some list has none."""
    assignment = []
    for own in options:
        available = [build for build in own if build in offered]
        if not available:
            return None
        assignment.append(available[0])
    return assignment
