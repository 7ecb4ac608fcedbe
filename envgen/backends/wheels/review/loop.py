"""Solving, reviewing and curing, until the solution needs no cure."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from envgen.backends.protocol import GpuPackages
from envgen.backends.wheels.metadata import pairings_of, torch_limits
from envgen.backends.wheels.review import extras, gpu_code, libraries
from envgen.backends.wheels.review.overlaps import find_overlaps, shared_library_warnings
from envgen.backends.wheels.review.solution import Cure, Solution
from envgen.backends.wheels.solver import WheelProblem
from envgen.backends.wheels.uv_output import NoSolution
from envgen.lockfiles.requirements import LockedRequirement
from envgen.resolve.frameworks import is_framework
from envgen.resolve.pairings import torch_pairings

Solve = Callable[[WheelProblem], Solution]


class Reviewed(Struct, frozen=True, kw_only=True):
    """A solution that needs no further cure."""

    entries: Sequence[LockedRequirement]
    #: The solved packages that the environment already has.
    relies_on: tuple[str, ...]
    #: The problem with the cures.
    problem: WheelProblem
    #: The packages whose version a cure has limited.
    limited: frozenset[str]
    packages: GpuPackages
    warnings: tuple[str, ...]


def review(problem: WheelProblem, solve: Solve) -> Reviewed:
    """Return the cured solution. Raise NoBuild if a requested package cannot use the GPU, or NeedsLearned."""
    solution = solve(problem)
    applied: list[Cure] = []
    tried = set()
    while cure := next((cure for cure in _cures(solution) if (cure.lines, cure.constraints) not in tried), None):
        tried.add((cure.lines, cure.constraints))
        try:
            solution = solve(_with_cure(solution.problem, cure))
            applied.append(cure)
        except NoSolution as error:
            if cure.refusal:
                raise cure.refusal from error
    return _conclude(solution, applied)


def _cures(solution: Solution) -> Iterator[Cure]:
    """Yield the cures that the solution needs. Those that cost no download come first."""
    yield from extras.missing_extras(solution)
    yield from extras.dependency_frameworks(solution)
    overlaps = find_overlaps(solution)
    fits = gpu_code.fits_of(solution, overlaps)
    gpu_code.reconsider_build(solution, fits, overlaps)
    yield from gpu_code.other_releases(solution, fits)
    yield from libraries.missing_libraries(solution, fits)


def _with_cure(problem: WheelProblem, cure: Cure) -> WheelProblem:
    return replace(problem, lines=[*problem.lines, *cure.lines], constraints=[*problem.constraints, *cure.constraints])


def _conclude(solution: Solution, applied: Sequence[Cure]) -> Reviewed:
    overlaps = find_overlaps(solution)
    dropped = {overlap.dropped: overlap.kept for overlap in overlaps}
    left_on_cpu = extras.left_on_cpu(solution)
    fits = {name: fit for name, fit in gpu_code.fits_of(solution, overlaps).items() if name not in left_on_cpu}
    reasons, warnings = gpu_code.remaining_faults(solution, fits)

    limited = frozenset(cure.package for cure in applied if cure.constraints)
    packages = GpuPackages(
        needs=tuple(solution.needs[name] for name in fits if name in solution.required and solution.needs[name].code),
        preload=libraries.libraries_to_preload(solution, fits),
        on_cpu=_on_cpu(solution, list(left_on_cpu)),
        optional_code=tuple(sorted(filter(solution.has_optional_code, solution.required & solution.compiled.keys()))),
        tied_to_torch=_tied_to_torch(solution, limited),
        left_out=dropped,
        with_extras={cure.package: line for cure in applied for line in cure.lines if "[" in line},
        reasons=(
            *(cure.reason for cure in applied),
            *(overlap.reason for overlap in overlaps),
            *reasons,
            *_undeclared_bounds(solution),
        ),
    )
    return Reviewed(
        entries=[entry for name, entry in solution.entries.items() if name not in dropped],
        relies_on=solution.relies_on,
        problem=solution.problem,
        limited=limited,
        packages=packages,
        warnings=(*left_on_cpu.values(), *warnings, *shared_library_warnings(solution, dropped)),
    )


def _undeclared_bounds(solution: Solution) -> Iterator[str]:
    """Yield a sentence for each upper bound that only the matrix knows of, with the first package that needs it."""
    said = set()
    for name, entry in solution.entries.items():
        for row in pairings_of(name, entry.version) if entry.version else ():
            if re.fullmatch(r"[\w-]+<.*", row.requires) and row.requires not in said:
                said.add(row.requires)
                yield f"{row.requires} is for {name} {entry.version}: {row.why}."


def _tied_to_torch(solution: Solution, limited: frozenset[str]) -> tuple[str, ...]:
    names = set(limited)
    names.update(name for name, needs in solution.needs.items() if needs.torch)
    for name, wheel in solution.wheels.items():
        if name in solution.matrix.family:
            continue
        if torch_pairings(name, solution.matrix) or torch_limits(solution.inspector.catalog.metadata(wheel)):
            names.add(name)
    return tuple(sorted(names))


def _on_cpu(solution: Solution, left_on_cpu: Sequence[str]) -> tuple[str, ...]:
    """Return the packages that could use a GPU, and do not. On a CPU, none has been read, so that is a guess."""
    idle_engines = solution.matrix.engines_of(solution.on_cpu & solution.entries.keys()) - solution.required
    names = {*left_on_cpu, *((solution.on_cpu | idle_engines) & solution.entries.keys())}
    if not solution.candidate.uses_cuda and solution.build.accelerator.is_cuda:
        names.update(solution.gpu_candidates)
        names.update(name for name in solution.entries if is_framework(name, solution.matrix))
        names.update(substitute.requested.name or "" for substitute in solution.candidate.substitutes)
    return tuple(sorted(names))
