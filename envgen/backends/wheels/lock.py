"""Locking wheels into a requirements.txt with a hash on every package."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace
from packaging.version import Version

from envgen.backends.protocol import Context, LockedFiles
from envgen.backends.wheels.catalog import Catalog, IndexView
from envgen.backends.wheels.compiled_entries import compiled_entries
from envgen.backends.wheels.constrain import explain_caps
from envgen.backends.wheels.extensions import ExtensionFiles
from envgen.backends.wheels.find import WheelSearch, unconditional_dependencies
from envgen.backends.wheels.fitting import RequestFitter, locked_versions
from envgen.backends.wheels.groups import dev_only
from envgen.backends.wheels.held_back import held_back_warnings
from envgen.backends.wheels.lock_text import LockWriter, WheelSolution
from envgen.backends.wheels.prebuilt import preferring_prebuilt
from envgen.backends.wheels.request import WheelRequest, pins_on_pytorch_index
from envgen.backends.wheels.review.inspector import Inspector
from envgen.backends.wheels.review.loop import Reviewed, review
from envgen.backends.wheels.review.solution import Solution
from envgen.backends.wheels.runtime import MakersRuntime
from envgen.backends.wheels.solver import FindPython, Solver, WheelProblem
from envgen.backends.wheels.target import target_of
from envgen.backends.wheels.uv_output import NoSolution, SolveFailed
from envgen.errors import LockFailed
from envgen.lockfiles.requirements import LockedRequirement
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.packages import UserRequirement, marker_applies
from envgen.resolve.substitutes import substituted
from envgen.sources.index_selector import IndexSelector
from envgen.sources.pages import Link
from envgen.sources.wheels import with_sha256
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
        self.fitter = RequestFitter(context, self._solver, self.search)

    def close(self) -> None:
        self._solver.close()

    def dependencies_of_pins(self, candidate: Candidate) -> list[UserRequirement]:
        """Return the dependencies of the wheels that the request pins, less those in `replace`."""
        target = target_of(candidate)
        declared = []
        for package in self._request.constraining:
            if package.from_index and marker_applies(package, target.platform, series(target.python)):
                declared += self._catalog.dependencies_of_pin(package, target)
        replaced = self._context.request.named_replacements
        return [package for package in unconditional_dependencies(declared) if package.name not in replaced]

    def lock(
        self,
        candidate: Candidate,
        chosen: Mapping[str, str],
        earlier: Sequence[Lock],
        like: Sequence[Lock],
        provided: Mapping[str, str],
    ) -> LockedFiles:
        """As `Locker.lock`. The `provided` versions take part in the solve, and are left out of the lock."""
        tritons = self.search.triton_files(candidate, target_of(candidate))
        extensions = self.search.extensions(candidate)
        problem = self._problem(candidate, tritons, extensions, provided)

        kept = self.fitter.kept_versions(earlier)
        borrowed = {name: version for name, version in locked_versions(like).items() if name not in kept}
        preferred = preferring_prebuilt({**kept, **chosen, **borrowed}, extensions.prebuilt)
        try:
            reviewed = self._review(candidate, replace(problem, preferred=preferred))
        except SolveFailed:
            if not self.fitter.relax_date(replace(problem, preferred=preferred)):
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

    def _problem(
        self,
        candidate: Candidate,
        tritons: FilesByName,
        extensions: ExtensionFiles,
        provided: Mapping[str, str],
    ) -> WheelProblem:
        """Return the whole request for this build, as yet without preferences."""
        index = self._catalog.view(target_of(candidate), self.fitter.late_torch(candidate))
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
        usual_files = partial(self._catalog.files, target=target_of(candidate))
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
