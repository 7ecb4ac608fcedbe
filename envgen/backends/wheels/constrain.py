"""Letting the user's packages pick among the torch releases that run.

Pinning torch first would make the solver quietly fall back to an ancient version of, say, vllm.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from envgen.backends.protocol import Constrained
from envgen.backends.wheels.catalog import IndexView, LateTorch
from envgen.backends.wheels.solver import Solver, WheelProblem
from envgen.backends.wheels.target import target_of
from envgen.backends.wheels.uv_output import NoSolution, SolveFailed, SolveReport
from envgen.errors import LockFailed, SourceFailed
from envgen.matrix.builds import Build, Cap, Extension
from envgen.resolve.candidate import allowed_companions
from envgen.resolve.extensions import covering_specifier
from envgen.resolve.packages import UserRequirement
from envgen.resolve.plan import NOT_ACCEPTED, Plan, restrict_plan, with_companion_kernels, without_builds
from envgen.sources.pages import Link
from envgen.sources.tags import TargetPython
from envgen.versions import version_tuple

LowerBounds = Mapping[str, Version]


class UserPackages(Struct, frozen=True):
    """The side of the problem that is the same for every Python and every torch release."""

    lines: Sequence[str]
    #: The packages whose newest versions are to be had, in order of priority.
    wanted_newest: Sequence[UserRequirement]
    provided: Mapping[str, str]
    preferred: Mapping[str, str]
    late_torch: LateTorch | None
    constraints: Sequence[str]


def constrain_plan(plan: Plan, packages: UserPackages, solver: Solver) -> Constrained:
    """Return the plan cut down to one release. An unpinned Python gives way if the packages need another."""
    errors: list[NoSolution] = []
    failed_build: SolveFailed | None = None
    for attempt in _plans_by_python(plan):
        try:
            return _constrain_on_one_python(attempt, packages, solver)
        except NoSolution as error:
            errors.append(error)
            if error.report.has_unknown_package:
                break
        except SolveFailed as error:
            # A release may have wheels only for an older Python, or build only there. Builds are slow, so one is tried.
            if failed_build or not error.report.failed_build:
                raise failed_build or error from None
            failed_build = error
    raise failed_build or _combined_error(errors, plan)


def allowed_releases(
    package: UserRequirement,
    links: Sequence[Link],
    target: TargetPython | None = None,
) -> list[Version]:
    """Return the releases that the user's requirement admits and `target` can use, newest first."""
    versions = set()
    for link in links:
        if link.yanked or link.version.is_prerelease:
            continue
        if target is None or (target.allows_python(link) and (not link.tags or target.accepts(link))):
            versions.add(link.version)
    if package.requirement:
        versions = set(filter(package.requirement.specifier.contains, versions))
    return sorted(versions, reverse=True)


def explain_caps(reports: Sequence[SolveReport], caps: Sequence[Cap]) -> str:
    """Return a line for each upper bound of envgen's that uv presents as the user's."""
    text = ""
    for cap in caps:
        if any(report.blames(cap.package, cap.limit) for report in reports):
            text += f"\n{cap.package}{cap.limit} is envgen's limit: {cap.why}."
    return text


def _plans_by_python(plan: Plan) -> Iterator[Plan]:
    """Yield the plan, and then the plan on each other Python: older ones first, from the usual one."""
    yield plan
    if plan.constraints.python_patch:
        return
    pythons = plan.matrix.pythons
    allowed = plan.constraints.pythons
    usual = pythons.index(plan.matrix.usual_python(plan.constraints.as_of))
    for python in (*pythons[usual::-1], *pythons[usual + 1 :]):
        if (allowed is None or python in allowed) and python != plan.best.python:
            other = restrict_plan(plan, python=python)
            if other.ranked:
                yield other


def whole_problem(plan: Plan, packages: UserPackages, solver: Solver) -> WheelProblem:
    """Return the problem of the user's packages and constraints, with any torch of the plan."""
    problem = _problem_of(plan, packages, solver)
    preferred = {**packages.preferred, **_usual_versions(plan.best.build, plan)}
    return replace(problem, constraints=[*problem.constraints, *packages.constraints], preferred=preferred)


def _problem_of(plan: Plan, packages: UserPackages, solver: Solver) -> WheelProblem:
    target = target_of(plan.best)
    return WheelProblem(
        packages.lines,
        index=solver.catalog.view(target, packages.late_torch),
        fixed=_family_files(plan, target, solver),
        provided=packages.provided,
        constraints=_shared_constraints(plan),
    )


def _constrain_on_one_python(plan: Plan, packages: UserPackages, solver: Solver) -> Constrained:
    best = plan.best
    problem = _problem_of(plan, packages, solver)
    target = problem.index.target

    def solve(lower_bounds: LowerBounds, preferred: Mapping[str, str]) -> dict[str, str]:
        bounds = [f"{name}>={version.public}" for name, version in lower_bounds.items()]
        bounded = replace(
            problem, constraints=[*problem.constraints, *packages.constraints, *bounds], preferred=preferred
        )
        return {entry.name: entry.version for entry in solver.solve(bounded) if entry.version}

    preferred = {**packages.preferred, **_usual_versions(best.build, plan)}
    releases = _releases_to_try(packages, problem.index)
    lower_bounds, solved = _solve_newest_first(releases, lambda bounds: solve(bounds, preferred))

    release = solved.get("torch", best.build.torch)
    plan = _only_release(plan, release, solved)
    if plan.ranked:
        # Left to itself, the solver takes a companion's newest release, not the usual one for this torch.
        usual = _usual_versions(plan.ranked[0], plan)
        if any(solved.get(name, version) != version for name, version in usual.items()):
            solved = solve(lower_bounds, {**solved, **usual})
    fitting = restrict_plan(plan, _companions_in(solved, plan), solved=solved)
    if not fitting.ranked:
        if plan.ranked and _shared_constraints(plan) != problem.constraints:
            # The solver cannot see that an extension's newest release is for another CUDA than this torch has.
            return _constrain_on_one_python(plan, packages, solver)
        raise NoSolution(
            f"The packages need a companion or variant of torch {release} that is missing for {target.platform}.",
            "Try another --python or --torch.",
            SolveReport(terms=("torch",)),
        )
    return Constrained(fitting, solved)


def _shared_constraints(plan: Plan) -> list[str]:
    """Return the constraints that hold whichever of the plan's builds is chosen."""
    candidates = [plan.candidate(build) for build in plan.ranked]
    constraints = []
    for cap in plan.best.caps:
        if all(cap in candidate.caps for candidate in candidates):
            constraints.append(cap.package + cap.limit)
    for name in plan.constraints.extensions:
        rows: set[Extension] = set()
        for candidate in candidates:
            for extension in candidate.extensions:
                if extension.name == name:
                    rows.update(extension.rows)
        constraints.append(name + covering_specifier(row for row in plan.matrix.extensions if row in rows))
    return constraints


def _usual_versions(build: Build, plan: Plan) -> dict[str, str]:
    """Return the versions of torch and its companions that the build has unless a package objects."""
    versions = {"torch": build.torch}
    for name in plan.matrix.companion_names:
        if companions := allowed_companions(build, name, plan.constraints, plan.matrix):
            versions[name] = companions[0].version
    return versions


def _releases_to_try(packages: UserPackages, index: IndexView) -> dict[str, list[Version]]:
    """Return the releases, newest first, of each package that no earlier lock holds in place."""
    from_index = [package for package in packages.wanted_newest if package.from_index]
    new = {package.name: package for package in from_index if package.name and package.name not in packages.preferred}
    index.prefetch(new)
    releases = {}
    for name, package in new.items():
        if allowed := allowed_releases(package, index.files(name), index.target):
            releases[name] = allowed
    return releases


def _companions_in(solved: Mapping[str, str], plan: Plan) -> dict[str, str]:
    return {name: solved[name] for name in plan.matrix.companion_names if name in solved}


def _only_release(plan: Plan, release: str, solved: Mapping[str, str]) -> Plan:
    """Return the plan with only the builds of this release on which the solved companions run."""
    was_preferred = plan.preferences.release and release == plan.best.build.torch
    why = plan.preferences.why_release if was_preferred else NOT_ACCEPTED
    plan = with_companion_kernels(plan, list(_companions_in(solved, plan)))
    return without_builds(plan, [build for build in plan.ranked if build.torch != release], why)


def _family_files(plan: Plan, target: TargetPython, solver: Solver) -> dict[str, list[Link]]:
    """Return PyPI's torch where it has one, for its real dependencies, and stubs for the rest."""
    selector = solver.catalog.selector
    on_pypi: list[Link] = []
    with suppress(SourceFailed):
        if selector.main_index:
            on_pypi = selector.pages.files(f"{selector.main_index}/torch/", "torch")
    wheels = list(filter(target.accepts, on_pypi))

    files: dict[str, list[Link]] = {"torch": []}
    for release in dict.fromkeys(build.torch for build in plan.ranked):
        of_release = [link for link in wheels if str(link.version) == release]
        files["torch"] += of_release or [solver.stub("torch", release)]
    for name in plan.matrix.companion_names:
        files[name] = _companion_stubs(name, plan, solver)
    return files


def _companion_stubs(name: str, plan: Plan, solver: Solver) -> list[Link]:
    """Return a stub for each version of the companion, which requires the torch releases it goes with."""
    torch_releases: dict[str, list[str]] = {}
    for build in with_companion_kernels(plan, [name]).ranked:
        for companion in allowed_companions(build, name, plan.constraints, plan.matrix):
            torch_releases.setdefault(companion.version, []).append(build.torch)
    stubs = []
    for version, releases in torch_releases.items():
        oldest = min(releases, key=version_tuple)
        newest = max(releases, key=version_tuple)
        stubs.append(solver.stub(name, version, [f"torch>={oldest},<={newest}"]))
    return stubs


def _solve_newest_first(
    releases: Mapping[str, Sequence[Version]],
    solve: Callable[[LowerBounds], dict[str, str]],
) -> tuple[LowerBounds, dict[str, str]]:
    """Return the highest lower bound that each package can have, in order, and the solution above them.

    uv tries the newest first too, but after a few conflicts it lets the dependency win instead.
    """
    lower_bounds = {name: versions[0] for name, versions in releases.items()}
    with suppress(LockFailed):
        return lower_bounds, solve(lower_bounds)
    lower_bounds = {}
    for name, versions in releases.items():
        # versions[:failing] cannot be had, and versions[working] can.
        failing = 0
        working = len(versions)
        while failing < working:
            position = (failing + working) // 2
            if working == len(versions):
                # Until one version is known to work, widening steps find one soonest.
                position = min(failing * 2, len(versions) - 1)
            try:
                solve({**lower_bounds, name: versions[position]})
                working = position
            except LockFailed:
                failing = position + 1
        if working == len(versions):
            break
        lower_bounds[name] = versions[working]
    return lower_bounds, solve(lower_bounds)


def _combined_error(errors: Sequence[NoSolution], plan: Plan) -> LockFailed:
    """Return one error for the failures on each Python that was tried."""
    first = errors[0]
    message = first.message
    reports = [first.report]
    # If the first Python merely lacks wheels, what must be fixed is the conflict on one that has them.
    deeper = next((error for error in errors if not error.report.blames_python), first)
    if deeper is not first:
        message += f"\nAnother Python fails too. {deeper.message}"
        reports.append(deeper.report)
    if any(report.mentions("torch") for report in reports):
        message += f"\nOnly the torch releases that can be used there were offered: {_release_range(plan)}."
    message += _explain_companions(reports, plan)
    message += explain_caps(reports, plan.best.caps)
    return LockFailed(message, first.remedy)


def _release_range(plan: Plan) -> str:
    releases = sorted({build.torch for build in plan.ranked}, key=version_tuple)
    return releases[0] if len(releases) == 1 else f"{releases[0]} to {releases[-1]}"


def _explain_companions(reports: Sequence[SolveReport], plan: Plan) -> str:
    """Return a line for each companion in uv's error that was withheld because it lacks kernels."""
    text = ""
    for name in plan.matrix.companion_names:
        withheld = with_companion_kernels(plan, [name]).rejected[len(plan.rejected) :]
        if withheld and any(report.mentions(name) for report in reports):
            text += f"\ntorch {withheld[0].build.label} {withheld[0].violations[0].text}."
    return text
