"""Locking wheels into a requirements.txt with a hash on every package."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.backends.protocol import Constrained, Context, Fit, LockedFiles
from envgen.backends.wheels.catalog import Catalog, IndexView, LateTorch
from envgen.backends.wheels.compiled_entries import compiled_entries
from envgen.backends.wheels.constrain import UserPackages, constrain_plan, explain_caps, whole_problem
from envgen.backends.wheels.extensions import ExtensionFiles
from envgen.backends.wheels.find import WheelSearch, unconditional_dependencies
from envgen.backends.wheels.groups import dev_only
from envgen.backends.wheels.held_back import held_back_warnings
from envgen.backends.wheels.lock_text import LockWriter, WheelSolution
from envgen.backends.wheels.loosening import Loosening
from envgen.backends.wheels.pins import Unserved, unserved_packages, with_unserved
from envgen.backends.wheels.prebuilt import preferring_prebuilt
from envgen.backends.wheels.request import WheelRequest, pins_on_pytorch_index
from envgen.backends.wheels.review.inspector import Inspector
from envgen.backends.wheels.review.loop import Reviewed, review
from envgen.backends.wheels.review.solution import Solution
from envgen.backends.wheels.runtime import MakersRuntime
from envgen.backends.wheels.solver import FindPython, Solver, WheelProblem
from envgen.backends.wheels.target import target_python
from envgen.backends.wheels.uv_output import NoSolution, SolveFailed
from envgen.errors import LockFailed
from envgen.lockfiles.requirements import COMPILED_FILE, HASHED_FILES, LockedRequirement, versions_in
from envgen.matrix.tables import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.names import is_paired
from envgen.resolve.packages import UserRequirement, marker_applies, parse_package, with_specifier
from envgen.resolve.plan import Plan, restrict_plan
from envgen.resolve.ranking import Candidate
from envgen.resolve.request import STARTER_PACKAGES
from envgen.resolve.substitutes import substituted
from envgen.sources.index_selector import IndexSelector
from envgen.sources.pages import Link
from envgen.sources.wheels import TargetPython, with_sha256
from envgen.text import join_words
from envgen.versions import series, version_tuple

FilesByName = Mapping[str, Sequence[Link]]
#: Until about then nearly every environment had pkg_resources, and packages imported it without declaring so.
_LAST_DAY_OF_PKG_RESOURCES = "2026-02-01"


class WheelLocker:
    """The part of locking that concerns wheels, for the pip and conda-pip backends."""

    def __init__(self, context: Context, selector: IndexSelector, find_python: FindPython) -> None:
        self._context = context
        self._selector = selector
        self._request = WheelRequest(context)
        self._catalog = Catalog(selector, context.request)
        self._solver = Solver(self._catalog, context.request, find_python)
        self._inspector = Inspector(self._catalog)
        self.search = WheelSearch(selector, context.request.date)

    def close(self) -> None:
        self._solver.close()

    def dependencies_of_pins(self, candidate: Candidate) -> list[UserRequirement]:
        """Return the dependencies of the wheels that the request pins, less those in `replace`."""
        target = _target_of(candidate)
        declared = []
        for package in self._request.constraining:
            if package.from_index and marker_applies(package, target.platform, series(target.python)):
                declared += self._catalog.dependencies_of_pin(package, target)
        replaced = self._context.request.named_replacements
        return [package for package in unconditional_dependencies(declared) if package.name not in replaced]

    def constrain(self, plan: Plan, earlier: Sequence[Lock], provided: Mapping[str, str]) -> Constrained:
        """As `Locker.constrain`. `provided` are the versions that the environment already has."""
        if not plan.constraints.needs_solver:
            return Constrained(plan)
        packages = self._user_packages(plan, earlier, provided)
        try:
            return constrain_plan(plan, packages, self._solver)
        except LockFailed as error:
            on_python, unserved = self._on_best_python(plan, (plan.best.python, *plan.best.other_pythons), provided)
            if not self._relax_date(whole_problem(on_python, packages, self._solver)):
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
            late_torch=self._late_torch(plan.best),
            lines=self._request.lines_for(constraining),
            wanted_newest=wanted_newest,
            provided=provided,
            preferred=self._kept_versions(earlier),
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
                results.append((on_python, unserved_packages(packages, self._catalog, _target_of(on_python.best))))
                if not any(found.closest for found in results[-1][1]):
                    break
        return min(results, key=lambda result: len(result[1]))

    def _relax_date(self, problem: WheelProblem) -> bool:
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

    def lock(
        self,
        candidate: Candidate,
        chosen: Mapping[str, str],
        earlier: Sequence[Lock],
        like: Sequence[Lock],
        provided: Mapping[str, str],
    ) -> LockedFiles:
        """As `Locker.lock`. The `provided` versions take part in the solve, and are left out of the lock."""
        tritons = self.search.triton_files(candidate, _target_of(candidate))
        extensions = self.search.extensions(candidate)
        problem = self._problem(candidate, tritons, extensions, provided)

        kept = self._kept_versions(earlier)
        borrowed = {name: version for name, version in _locked_versions(like).items() if name not in kept}
        preferred = preferring_prebuilt({**kept, **chosen, **borrowed}, extensions.prebuilt)
        try:
            reviewed = self._review(candidate, replace(problem, preferred=preferred))
        except SolveFailed:
            if not self._relax_date(replace(problem, preferred=preferred)):
                raise
            problem = self._problem(candidate, tritons, extensions, provided)
            reviewed = self._review(candidate, replace(problem, preferred=preferred))
        entries = reviewed.entries
        self.search.note_prebuilt(entries, extensions)

        problem = self._with_hashed_family(reviewed.problem, candidate)
        files = {entry.name: self._files_to_lock(entry, problem) for entry in entries if entry.version}
        entries = [_with_page_url(entry, files, extensions) for entry in entries]
        warnings = held_back_warnings(
            [package for package in self._packages(candidate) if package.name not in reviewed.limited],
            entries,
            candidate,
            replace(problem, preferred=preferring_prebuilt({**kept, **borrowed}, extensions.prebuilt)),
            self._solver,
            is_python_pinned=bool(re.fullmatch(r"(==)?[\d.*]+", self._context.request.python or "")),
        )
        runtime = self._runtime(candidate)
        beside_torch = {name: runtime.own_files(name) for name in files} if runtime else {}
        solution = WheelSolution(
            entries=[*entries, *self._request.project_entries(entries)],
            files=files,
            on_pytorch_index=_on_pytorch_index(candidate, files, {**beside_torch, **tritons}, extensions),
            preload=reviewed.packages.preload,
            dev_only=dev_only(entries, self._context.request, candidate, self._context.directory.root),
        )

        writer = LockWriter(self._context.directory, candidate, self._selector.downloads)
        locked = writer.write(solution, problem.index.target, [*warnings, *extensions.warnings, *reviewed.warnings])
        to_compile = compiled_entries(self._context, candidate, extensions, problem.index, kept)
        locked = writer.with_compiled(locked, to_compile)
        return replace(locked, relies_on=reviewed.relies_on, gpu_packages=reviewed.packages)

    def _packages(self, candidate: Candidate) -> list[UserRequirement]:
        return substituted(self._request.others, candidate.substitutes)

    def _review(self, candidate: Candidate, problem: WheelProblem) -> Reviewed:
        """Solve the problem, and cure what the packages' own files show to be wrong with the solution."""
        packages, on_cpu = self._packages(candidate), self._context.request.names_on_cpu

        def solve(problem: WheelProblem) -> Solution:
            solution = Solution(self._solve(candidate, problem), problem, candidate, packages, on_cpu, self._inspector)
            _require_planned(list(solution.entries.values()), candidate)
            return solution

        return review(problem, solve)

    def _late_torch(self, candidate: Candidate) -> LateTorch | None:
        date = self._context.request.date
        # A release of unknown date is later than any date.
        released = load_matrix().release_dates.get(candidate.build.torch, "9")
        if not date or released <= date:
            return None
        dependencies = self.search.dependencies_of_torch(candidate)
        requirements = [package.requirement for package in dependencies if package.requirement]
        # The releases of these go with those of torch.
        names = {package.name for package in self._request.constraining if package.name and not package.specifier}
        requirements += [Requirement(name) for name in sorted(names) if is_paired(name)]
        return LateTorch(tuple(requirements), released, _target_of(candidate))

    def _kept_versions(self, earlier: Sequence[Lock]) -> dict[str, str]:
        """Return the versions of earlier locks, of `prefer` and of the run, less those that are being upgraded."""
        versions = {**self._context.preferred, **self._context.request.preferred, **_locked_versions(earlier)}
        return {name: version for name, version in versions.items() if name not in self._context.unpinned}

    def _problem(
        self,
        candidate: Candidate,
        tritons: FilesByName,
        extensions: ExtensionFiles,
        provided: Mapping[str, str],
    ) -> WheelProblem:
        """Return the whole request for this build, as yet without preferences."""
        index = self._catalog.view(_target_of(candidate), self._late_torch(candidate))
        if runtime := self._runtime(candidate):
            index = replace(index, files_of_any_date=runtime.files)
        lines = self._request.lines(candidate, None, extensions.compiled)
        # Without a pip of its own, `pip install` in the activated environment would be another one's.
        if "pip" not in provided and index.files("pip"):
            lines.append("pip")
        date = self._context.request.date
        if date and date < _LAST_DAY_OF_PKG_RESOURCES and "setuptools" not in provided and index.files("setuptools"):
            lines.append("setuptools")
        fixed = {**self._torch_files(candidate, tritons, index, provided), **extensions.files}
        bounds = [cap.package + cap.limit for cap in candidate.caps]
        bounds += [substitute.constraint for substitute in candidate.substitutes if substitute.constraint]
        return WheelProblem(
            lines, index, fixed, provided, [*bounds, *extensions.constraints, *self._context.request.constraints]
        )

    def _runtime(self, candidate: Candidate) -> MakersRuntime | None:
        location = self.search.find(candidate).location
        if not (location and candidate.build.accelerator.is_amd_or_intel):
            return None
        usual_files = partial(self._catalog.files, target=_target_of(candidate))
        return MakersRuntime(candidate.build, location, self._selector, usual_files)

    def _torch_files(
        self,
        candidate: Candidate,
        tritons: FilesByName,
        index: IndexView,
        provided: Mapping[str, str],
    ) -> dict[str, list[Link]]:
        """Return the files of torch, its companions and Triton, unless the environment has them."""
        files = {}
        for name, link in self.search.find(candidate).files.items():
            if name not in provided:
                files[name] = [link]
        for name, links in tritons.items():
            if name not in provided:
                by_filename = {link.filename: link for link in (*index.files(name), *links)}
                files[name] = list(by_filename.values())
        return files

    def _solve(self, candidate: Candidate, problem: WheelProblem) -> list[LockedRequirement]:
        try:
            return self._solver.solve(problem)
        except NoSolution as error:
            raise error.amended(error.message + explain_caps([error.report], candidate.caps)) from error

    def _with_hashed_family(self, problem: WheelProblem, candidate: Candidate) -> WheelProblem:
        family = {name: [link] for name, link in self.search.family_files(candidate).items()}
        return replace(problem, fixed={**problem.fixed, **family})

    def _files_to_lock(self, entry: LockedRequirement, problem: WheelProblem) -> list[Link]:
        """Return all wheels for the platform, or else the sdist. The file to install comes first."""
        target = problem.index.target

        def preference(wheel: Link) -> tuple[object, ...]:
            return target.accepts(wheel), version_tuple(target.system_needed(wheel) or "0"), wheel.filename

        listed = problem.fixed.get(entry.name) or problem.index.files(entry.name)
        version = Version(entry.version or "0")
        of_version = [link for link in listed if link.version == version]
        links = sorted(filter(target.system_needed, of_version), key=preference)[::-1]
        if not (links and target.accepts(links[0])):
            links = [link for link in of_version if not link.tags]
        if not links:
            raise LockFailed(f"{entry.name} {entry.version} has no file for {target.platform}.", "Pin another.")
        return [with_sha256(link, self._selector.downloads) for link in links]


def _target_of(candidate: Candidate) -> TargetPython:
    return target_python(candidate.build, candidate.python, candidate.hosts)


def _locked_versions(locks: Sequence[Lock]) -> dict[str, str]:
    texts = []
    for lock in locks:
        texts += [lock.files.get(name, "") for name in (*HASHED_FILES, COMPILED_FILE)]
    return versions_in(texts)


def _require_planned(entries: Sequence[LockedRequirement], candidate: Candidate) -> None:
    """Raise LockFailed unless torch and its companions are solved as they were planned."""
    family = load_matrix().family
    planned = candidate.versions
    solved = {entry.name: entry.url or entry.version for entry in entries if entry.name in family}
    for name in {**planned, **solved}:
        if planned.get(name) != solved.get(name):
            raise LockFailed(
                f"The solver chose {name} {solved.get(name)}, which is not the planned build's ({planned.get(name)}).",
                f"Add {name} to the request's packages, and remove any package that names it by URL.",
            )


def _with_page_url(entry: LockedRequirement, files: FilesByName, extensions: ExtensionFiles) -> LockedRequirement:
    """Return the entry with its URL, if no index that pip asks leads to it."""
    if entry.name not in files:
        return entry
    # The URL as it is listed, since a file that was fetched to hash it has the cache's.
    return replace(entry, url=extensions.urls.get(files[entry.name][0].filename))


def _on_pytorch_index(
    candidate: Candidate,
    files: FilesByName,
    beside_torch: FilesByName,
    extensions: ExtensionFiles,
) -> list[str]:
    """Return the names of the locked packages that come from torch's own index."""
    names = pins_on_pytorch_index(candidate)
    for name, links in beside_torch.items():
        locked_filenames = {link.filename for link in files.get(name, ())}
        if any(link.filename in locked_filenames for link in links):
            names.append(name)
    return names + [name for name in extensions.on_index if name in files]
