"""Fitting a request to what the indexes have: its release of torch, its pins and its date."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envgen.backends.protocol import Constrained, Context, Fit
from envgen.backends.wheels.catalog import LateTorch
from envgen.backends.wheels.constrain import UserPackages, constrain_plan, whole_problem
from envgen.backends.wheels.find import WheelSearch
from envgen.backends.wheels.loosening import Loosening
from envgen.backends.wheels.pins import Unserved, unserved_packages, with_unserved
from envgen.backends.wheels.request import WheelRequest
from envgen.backends.wheels.solver import Solver, WheelProblem
from envgen.backends.wheels.target import target_of
from envgen.errors import LockFailed
from envgen.lockfiles.requirements import COMPILED_FILE, HASHED_FILES, versions_in
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.names import is_paired
from envgen.resolve.packages import UserRequirement, marker_applies, parse_package, with_specifier
from envgen.resolve.plan import Plan, restrict_plan
from envgen.resolve.request import STARTER_PACKAGES
from envgen.resolve.substitutes import substituted
from envgen.sources.tags import TargetPython
from envgen.text import join_words
from envgen.versions import series


class RequestFitter:
    """Solves the user's packages before a build is chosen, and finds what must give way if they do not fit."""

    def __init__(self, context: Context, solver: Solver, search: WheelSearch) -> None:
        self._context = context
        self._request = WheelRequest(context)
        self._catalog = solver.catalog
        self._solver = solver
        self._search = search

    def constrain(self, plan: Plan, earlier: Sequence[Lock], provided: Mapping[str, str]) -> Constrained:
        """As `Locker.constrain`. `provided` are the versions that the environment already has."""
        if not plan.constraints.needs_solver:
            return Constrained(plan)
        packages = self._user_packages(plan, earlier, provided)
        try:
            return constrain_plan(plan, packages, self._solver)
        except LockFailed as error:
            on_python, unserved = self._on_best_python(plan, (plan.best.python, *plan.best.other_pythons), provided)
            if not self.relax_date(whole_problem(on_python, packages, self._solver)):
                raise with_unserved(error, unserved) if unserved else error from None
        return constrain_plan(on_python, packages, self._solver)

    def fit_pins(self, plan: Plan, pythons: Sequence[str], provided: Mapping[str, str]) -> tuple[Fit, list[Unserved]]:
        """As `Locker.fit_pins`. Also return the packages of which the index has no related release."""
        on_python, unserved = self._on_best_python(plan, pythons, provided)
        problem = whole_problem(on_python, self._user_packages(on_python, (), provided), self._solver)
        pins = [package for package in self._bounded(problem.index.target) if package.name not in provided]
        moves = Loosening(problem, self._solver, pins, moves_pins=True).moves() if pins else {}
        moved = {
            package.text: with_specifier(package, f"=={moves[package.name]}")
            for package in pins
            if package.name in moves and not SpecifierSet(package.specifier).contains(moves[package.name], True)
        }
        python = None if on_python.best.python == plan.best.python else on_python.best.python
        return Fit(python, moved), [found for found in unserved if found.closest is None]

    def _user_packages(self, plan: Plan, earlier: Sequence[Lock], provided: Mapping[str, str]) -> UserPackages:
        constraining = substituted(self._request.constraining, plan.constraints.cpu_substitutes)
        wanted_newest = [
            package for package in constraining if package.text not in STARTER_PACKAGES and package.name not in provided
        ]
        return UserPackages(
            late_torch=self.late_torch(plan.best),
            lines=self._request.lines_for(constraining),
            wanted_newest=wanted_newest,
            provided=provided,
            preferred=self.kept_versions(earlier),
            constraints=self._context.request.constraints,
        )

    def _bounded(self, target: TargetPython) -> list[UserRequirement]:
        """Return the request's packages and constraints that limit a version on the target."""
        packages = [*self._request.constraining, *map(parse_package, self._context.request.constraints)]
        limited = [package for package in packages if package.from_index and package.specifier]
        return [package for package in limited if marker_applies(package, target.platform, series(target.python))]

    def _on_best_python(
        self, plan: Plan, pythons: Sequence[str], provided: Mapping[str, str]
    ) -> tuple[Plan, list[Unserved]]:
        """Return the plan on the first of the Pythons for which the fewest packages lack a file, and those packages."""
        packages = [package for package in self._request.constraining if package.from_index]
        packages = [package for package in packages if package.name not in provided]
        results = []
        for python in pythons:
            on_python = plan if python == plan.best.python else restrict_plan(plan, python=python)
            if on_python.ranked:
                results.append((on_python, unserved_packages(packages, self._catalog, target_of(on_python.best))))
                if not any(found.closest for found in results[-1][1]):
                    break
        return min(results, key=lambda result: len(result[1]))

    def relax_date(self, problem: WheelProblem) -> bool:
        """Admit the first later release of each package that keeps a dated problem from being solved, if any does."""
        date = self._context.request.date
        if not date:
            return False
        moves = Loosening(problem, self._solver, self._bounded(problem.index.target), moves_pins=False).moves()
        for name, version in moves.items():
            self._catalog.admit(name, version)
        if moves:
            later = join_words(f"{name} {version}" for name, version in moves.items())
            self._context.progress.step("Later", f"{later}: nothing of {date} fits or builds")
        return bool(moves)

    def late_torch(self, candidate: Candidate) -> LateTorch | None:
        date = self._context.request.date
        # A release of unknown date is later than any date.
        released = load_matrix().release_dates.get(candidate.build.torch, "9")
        if not date or released <= date:
            return None
        dependencies = self._search.dependencies_of_torch(candidate)
        requirements = [package.requirement for package in dependencies if package.requirement]
        # The releases of these go with those of torch.
        names = {package.name for package in self._request.constraining if package.name and not package.specifier}
        requirements += [Requirement(name) for name in sorted(names) if is_paired(name)]
        return LateTorch(tuple(requirements), released, target_of(candidate))

    def kept_versions(self, earlier: Sequence[Lock]) -> dict[str, str]:
        """Return the versions of earlier locks, of `prefer` and of the run, less those that are being upgraded."""
        versions = {**self._context.preferred, **self._context.request.preferred, **locked_versions(earlier)}
        return {name: version for name, version in versions.items() if name not in self._context.unpinned}


def locked_versions(locks: Sequence[Lock]) -> dict[str, str]:
    texts = []
    for lock in locks:
        texts += [lock.files.get(name, "") for name in (*HASHED_FILES, COMPILED_FILE)]
    return versions_in(texts)
