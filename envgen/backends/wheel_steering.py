"""Letting the user's packages pick among the torch releases that run.

Pinning torch first would make the solver quietly fall back to an ancient version of, say, vllm.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from packaging.version import Version

from envgen.backends.wheel_solver import NoSolution, Solver, interpreter_for
from envgen.errors import LockFailed, SourceFailed
from envgen.resolve.packages import Package
from envgen.resolve.plan import NOT_ACCEPTED, Plan, tightened, without
from envgen.sources.pages import File
from envgen.sources.wheels import Interpreter
from envgen.versions import dotted


def steer(plan: Plan, lines: Sequence[str], preferred: Mapping[str, str], solver: Solver) -> Plan:
    """The plan cut down to one release. An unpinned Python gives way if the packages need another."""
    first: NoSolution | None = None
    for attempt in _attempts(plan):
        try:
            return _steer(attempt, lines, preferred, solver)
        except NoSolution as error:
            first = first or error
            if "not found in the package registry" in error.message:
                break
    assert first
    releases = sorted({build.torch for build in plan.ranked}, key=dotted)
    offered = releases[0] if len(releases) == 1 else f"{releases[0]} to {releases[-1]}"
    note = (
        f"\nOnly the torch releases that can be used there were offered: {offered}." if "torch" in first.message else ""
    )
    raise LockFailed(first.message + note, first.remedy)


def _attempts(plan: Plan) -> Iterator[Plan]:
    yield plan
    matrix = plan.matrix
    default = matrix.pythons.index(matrix.default_python)
    for python in (*matrix.pythons[default::-1], *matrix.pythons[default + 1 :]):
        allowed = plan.wanted.pythons is None or python in plan.wanted.pythons
        if allowed and python != plan.best.python and not plan.wanted.python_patch:
            other = tightened(plan, python=python)
            if other.ranked:
                yield other


def _steer(plan: Plan, lines: Sequence[str], preferred: Mapping[str, str], solver: Solver) -> Plan:
    best = plan.best
    interpreter = interpreter_for(best.build, best.python, plan.hosts)
    choices = [plan.choice(build) for build in plan.ranked]
    caps = [cap.package + cap.limit for cap in best.caps if all(cap in choice.caps for choice in choices)]
    offered = _offered(plan, interpreter, solver)
    entries = solver.solve(lines, interpreter, offered, caps, {**preferred, "torch": best.build.torch})
    solved = {entry.name: entry.version for entry in entries}
    release = solved.get("torch") or best.build.torch
    plan = without(plan, [build for build in plan.ranked if build.torch != release], NOT_ACCEPTED)
    plan = tightened(plan, [name for name in plan.matrix.companion_names if name in solved])
    if not plan.ranked:
        raise NoSolution(
            f"The packages need a companion of torch {release} that does not exist for {interpreter.platform}.",
            "Try another --python or --torch.",
        )
    return plan


def _offered(plan: Plan, interpreter: Interpreter, solver: Solver) -> dict[str, list[File]]:
    """PyPI's torch where it has one, for its real dependencies, and stubs for the rest of the family."""
    real: list[File] = []
    with suppress(SourceFailed):
        main = solver.router.main_index
        real = solver.router.pages.files(f"{main}/torch/", "torch") if main else []
    real = [file for file in real if interpreter.takes(file)]
    offered: dict[str, list[File]] = {"torch": []}
    for release in dict.fromkeys(build.torch for build in plan.ranked):
        offered["torch"] += [file for file in real if str(file.version) == release] or [solver.stub("torch", release)]
    for name in plan.matrix.companion_names:
        pairs: dict[str, list[str]] = {}
        for build in plan.ranked:
            if companion := plan.matrix.companion(build, name):
                pairs.setdefault(companion.version, []).append(build.torch)
        offered[name] = [
            solver.stub(name, version, [f"torch>={min(releases, key=dotted)},<={max(releases, key=dotted)}"])
            for version, releases in pairs.items()
        ]
    return offered


def newest_allowed(package: Package, files: Sequence[File]) -> Version | None:
    """The newest release that the user's own requirement admits."""
    versions = {file.version for file in files if not file.yanked and not file.version.is_prerelease}
    limit = package.requirement.specifier if package.requirement else None
    return max((version for version in versions if not limit or limit.contains(version)), default=None)
