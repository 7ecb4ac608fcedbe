"""Telling the user why a package that they asked for is not locked at its newest version."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace
from packaging.version import Version

from envgen.backends.wheels.constrain import allowed_releases
from envgen.backends.wheels.limits import Limits
from envgen.backends.wheels.solver import Solver, WheelProblem
from envgen.backends.wheels.uv_output import NoSolution
from envgen.errors import LockFailed
from envgen.lockfiles.requirements import LockedRequirement
from envgen.resolve.candidate import Candidate
from envgen.resolve.extensions import covering_specifier
from envgen.resolve.frameworks import extras_of
from envgen.resolve.packages import UserRequirement
from envgen.resolve.request import STARTER_PACKAGES
from envgen.resolve.rules import within
from envgen.sources.indexes import RUNTIME
from envgen.text import join_first, join_words


def held_back_warnings(
    packages: Sequence[UserRequirement],
    entries: Sequence[LockedRequirement],
    candidate: Candidate,
    problem: WheelProblem,
    solver: Solver,
    is_python_pinned: bool,
) -> list[str]:
    """Return a warning for each package that is behind, unless the user has chosen its version or what limits it."""
    solved = {entry.name: entry.version for entry in entries}
    limits = Limits(entries, solver.catalog, problem.index, problem.fixed)
    warnings = []
    for package in packages:
        name = package.name or ""
        version = solved.get(name)
        if not version or package.text in STARTER_PACKAGES or problem.preferred.get(name) == version:
            continue
        files = problem.index.files(name)
        newest = max(allowed_releases(package, files), default=Version(version))
        usable = max(allowed_releases(package, files, problem.index.target), default=Version(version))
        if usable > Version(version):
            newest = usable
            reason = (
                _reason_from_matrix(name, newest, candidate, problem)
                or next(limits.from_dependents(name, newest), None)
                or next(limits.from_dependencies(name, newest), None)
                or _reason_from_solver(package, newest, entries, problem, solver)
            )
        elif newest > Version(version) and not is_python_pinned:
            reason = f"{limits.from_python(name, newest)}; --python chooses another"
        else:
            continue
        reason = reason[:1].lower() + reason[1:]
        warnings.append(f"{name} is locked at {version}, not the newest ({newest}): {reason}.")
    return warnings


def _reason_from_matrix(name: str, newest: Version, candidate: Candidate, problem: WheelProblem) -> str | None:
    for cap in candidate.caps:
        if cap.package == name and not within(str(newest), cap.limit):
            return cap.why
    rows = next((extension.rows for extension in candidate.extensions if extension.name == name), None)
    if not rows:
        return None
    if not within(str(newest), covering_specifier(rows)):
        return f"with this CUDA and these GPUs, only {covering_specifier(rows)} works"
    dependencies = {row.brings for row in rows if row.brings}
    if dependencies and dependencies.isdisjoint([*problem.fixed, *problem.provided]):
        return f"that needs {rows[-1].brings} from PyTorch's index, which none of the allowed sources has"
    return None


def _reason_from_solver(
    package: UserRequirement,
    newest: Version,
    entries: Sequence[LockedRequirement],
    problem: WheelProblem,
    solver: Solver,
) -> str:
    # Without the extras, the solver would account for every release that has them.
    extras = ",".join(sorted(extras_of(package)))
    pin = f"{package.name}[{extras}]=={newest}" if extras else f"{package.name}=={newest}"
    lines = [pin, *problem.lines]
    try:
        solver.solve(replace(problem, lines=lines, constraints=(), preferred={}))
    except NoSolution as error:
        runtime = [entry for entry in entries if "torch" in entry.via and RUNTIME.fullmatch(entry.name)]
        if pins := [entry.requirement for entry in runtime if error.report.blames(entry.name, f"=={entry.version}")]:
            return f"this torch pins {join_words(pins)}, and later releases need another"
        others = [entry.name for entry in entries if entry.name != package.name and error.report.names(entry.name)]
        return f"that cannot be solved together with {join_first(others, 3) or 'the other packages'}"
    except LockFailed:
        return "that one does not build"
    return "another package's newest version needs that"
