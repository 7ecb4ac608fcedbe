"""The conda backend: torch, and everything else, from conda channels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from envgen.backends import toolkit
from envgen.backends.conda.base import CondaBackendBase
from envgen.backends.conda.find import CondaSearch, core_specs
from envgen.backends.conda.lock_text import conda_lock, environment_files, used_channel_names
from envgen.backends.conda.pins import fewest_moves
from envgen.backends.conda.rattler_errors import Unsolvable
from envgen.backends.conda.request import channel_names, preferred_files, solve_like, with_condarc_channels
from envgen.backends.conda.solver import Problem, virtual_packages
from envgen.backends.protocol import Constrained, Fit, LockedFiles, Unavailable
from envgen.errors import LockFailed, SourceFailed
from envgen.lockfiles.conda_lock import CondaPackage, preload, read_lock
from envgen.matrix.builds import Build, for_python
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.conda_specs import TORCH_PARTS, as_conda_spec, merge_specs, spec_name
from envgen.resolve.packages import marker_applies, parse_package, with_specifier
from envgen.resolve.plan import NOT_ACCEPTED, Plan, replace_build, without_builds
from envgen.resolve.recipes import channels_for, companion_constraints, family_specs
from envgen.resolve.request import STARTER_PACKAGES
from envgen.resolve.rules import within
from envgen.text import join_words
from envgen.versions import series


class CondaBackend(CondaBackendBase):
    """Implements `Backend` with conda packages alone."""

    @cached_property
    def _search(self) -> CondaSearch:
        return CondaSearch(self._engine, self._matrix)

    def render(self, candidate: Candidate) -> dict[str, str]:
        needed = channels_for(candidate.build, self._matrix, candidate.versions)
        channels = channel_names(self._context.request, needed)
        return environment_files(self._context.directory.name, candidate, channels, self._specs(candidate))

    def wheel_sources(self) -> None:
        return None

    def why_unavailable(self, candidate: Candidate) -> Unavailable | None:
        preload()
        return self._search.why_unavailable(candidate)

    def settle(self, candidate: Candidate) -> Candidate:
        return candidate

    def fit_pins(self, plan: Plan, pythons: Sequence[str]) -> Fit:
        request = self._context.request
        entries = {spec: spec for spec in request.effective_conda_packages}
        for package in map(parse_package, request.effective_packages):
            if package.name not in self._matrix.family and not (package.requirement and package.requirement.marker):
                entries[as_conda_spec(package, self._matrix)] = package.text
        candidates = map(plan.candidate, plan.ranked)
        candidate = next((each for each in candidates if self._is_available(each, ignore_outage=False)), None)
        if candidate is None:
            return Fit()
        problems = (self._problem(candidate, python, ()) for python in (candidate.python, *candidate.other_pythons))
        moved = {}
        for old, new in fewest_moves(self._engine, problems, list(entries)).items():
            entry = entries[old]
            is_conda_spec = entry in request.effective_conda_packages
            moved[entry] = new if is_conda_spec else with_specifier(parse_package(entry), f"=={new.rpartition('=')[2]}")
        return Fit(moved=moved)

    def constrain(self, plan: Plan, earlier: Sequence[Lock]) -> Constrained:
        """Return the plan from the best build that takes the newest packages, or else that takes any."""
        if not (plan.constraints.needs_solver or self._context.request.toolkit):
            return Constrained(plan)
        if lower_bounds := self._newest_versions(plan.best, earlier):
            with_newest, _ = self._first_solvable(plan, earlier, lower_bounds)
            if with_newest:
                return with_newest
        constrained, errors = self._first_solvable(plan, earlier, lower_bounds=())
        if constrained is None:
            raise errors[0]
        return constrained

    def lock(
        self,
        candidate: Candidate,
        chosen: Mapping[str, str],
        earlier: Sequence[Lock],
        like: Sequence[Lock],
    ) -> LockedFiles:
        problem = self._problem(candidate, candidate.python, earlier)
        problem = replace(problem, preferred={**problem.preferred, **chosen})
        packages = solve_like(self._engine, self._context, problem, earlier, like)
        self._require_planned(packages, candidate)

        problem = self._with_constraints_as_specs(problem, packages, candidate)
        locked = conda_lock(candidate, problem, packages)
        channels = used_channel_names(problem, packages)
        files = environment_files(self._context.directory.name, candidate, channels, problem.specs)
        sass = self._supported_architectures(candidate.build, packages)
        return replace(locked, files={**files, **locked.files}, sass=sass)

    def _install_wheels(self, lock: Lock, prefix: Path) -> None:
        """Do nothing: this backend has none."""

    def _pins(self, lock: Lock) -> list[str]:
        family = (*TORCH_PARTS, *self._matrix.companion_names)
        pins = []
        for package in read_lock(lock).packages:
            if package.name.removesuffix("-cpu") in family:
                pins.append(f"{package.name} {package.version} {package.build}")
        return pins

    def _specs(self, candidate: Candidate) -> list[str]:
        specs = [*core_specs(candidate, self._matrix), *self._users_specs(candidate), "pip"]
        if toolkit.is_requested(self._context.request, candidate):
            specs += toolkit.conda_specs(candidate.build, with_compiler=True, with_headers=True)
            specs += toolkit.BUILD_TOOLS
        return merge_specs(specs)

    def _users_specs(self, candidate: Candidate) -> list[str]:
        """Return the specs of the request's packages, other than torch and its companions."""
        request = self._context.request
        specs = []
        for package in map(parse_package, request.effective_packages):
            if package.name in self._matrix.family:
                continue
            if marker_applies(package, candidate.build.platform, series(candidate.python)):
                specs.append(as_conda_spec(package, self._matrix))
        return [*specs, *request.effective_conda_packages]

    def _specs_beyond_starters(self, candidate: Candidate) -> list[str]:
        return [spec for spec in self._users_specs(candidate) if spec not in STARTER_PACKAGES]

    def _problem(self, candidate: Candidate, python: str, earlier: Sequence[Lock]) -> Problem:
        """Return the whole request for the build, on this Python."""
        build = candidate.build
        needed = self._search.channels_of(candidate)
        names = channel_names(self._context.request, [channel.name for channel in needed])
        channels = [*needed, *map(self._engine.require, names[len(needed) :])]
        candidate = replace(candidate, python=python)
        asked = self._specs_beyond_starters(candidate)
        upper_bounds = [f"{cap.package} {cap.limit}" for cap in candidate.caps]
        return Problem(
            channels=with_condarc_channels(self._engine, channels, build.platform, asked),
            platform=build.platform,
            specs=tuple(self._specs(candidate)),
            virtual=virtual_packages(candidate.hosts, build),
            constraints=(*upper_bounds, *companion_constraints(build, self._matrix)),
            preferred=preferred_files(self._context, earlier),
            as_of=self._context.request.date,
        )

    def _newest_versions(self, candidate: Candidate, earlier: Sequence[Lock]) -> tuple[str, ...]:
        """Return a lower bound at the newest version of each package that is not locked already.

        There are none under `as-of`, or if they conflict whatever the build is.
        """
        problem = self._problem(candidate, candidate.python, earlier)
        specs = self._specs_beyond_starters(candidate)
        lower_bounds = []
        for spec in specs:
            newest = self._newest_match(spec, problem)
            name = spec_name(spec)
            if name not in problem.preferred:
                lower_bounds.append(f"{name} >={newest.version}")
        if problem.as_of or not lower_bounds:
            return ()
        try:
            self._engine.solve(replace(problem, specs=tuple(specs), constraints=tuple(lower_bounds)))
        except Unsolvable:
            return ()
        return tuple(lower_bounds)

    def _newest_match(self, spec: str, problem: Problem) -> CondaPackage:
        without_channel = spec.rpartition("::")[2]
        matches = self._engine.find(problem.channels, problem.platform, [without_channel])
        if not matches:
            names = join_words(channel.name for channel in problem.channels)
            raise LockFailed(
                f"{names} has no {spec} for {problem.platform}.",
                "Check its version and name (conda tells _ from -). For PyPI's, pass --backend conda-pip.",
            )
        return matches[0]

    def _first_solvable(
        self,
        plan: Plan,
        earlier: Sequence[Lock],
        lower_bounds: tuple[str, ...],
    ) -> tuple[Constrained | None, list[Unsolvable]]:
        """Return the plan from the first build and Python that solve, if any, and the errors before it."""
        errors: list[Unsolvable] = []
        for position, build in enumerate(plan.ranked):
            candidate = plan.candidate(build)
            # Looking for a newer version is no reason to fail over a channel that is not needed.
            if not self._is_available(candidate, ignore_outage=bool(lower_bounds)):
                continue
            for python in (candidate.python, *candidate.other_pythons):
                problem = self._problem(candidate, python, earlier)
                try:
                    solved = self._engine.solve(replace(problem, constraints=problem.constraints + lower_bounds))
                except Unsolvable as error:
                    errors.append(error)
                    continue
                rest = without_builds(plan, plan.ranked[:position], NOT_ACCEPTED)
                if python != rest.best.python:
                    rest = replace_build(rest, build, for_python(build, python))
                return Constrained(rest, {package.name: package.filename for package in solved}), errors
        return None, errors

    def _is_available(self, candidate: Candidate, ignore_outage: bool) -> bool:
        """Return whether the channels have the build for any Python."""
        try:
            unavailable = self.why_unavailable(candidate)
        except SourceFailed:
            if ignore_outage:
                return False
            raise
        return unavailable is None or unavailable.instead is not None

    def _require_planned(self, packages: Sequence[CondaPackage], candidate: Candidate) -> None:
        """Raise LockFailed unless torch and its companions are the planned builds, from their channel."""
        channel = self._search.channels_of(candidate)[0]
        solved = {package.name: package for package in packages}
        for name, version, build_pattern in family_specs(candidate, self._matrix):
            package = solved.get(name)
            is_planned = (
                package is not None
                and fnmatchcase(package.version, version)
                and fnmatchcase(package.build, build_pattern)
                and package.url.startswith(f"{channel.canonical}/")
            )
            if not is_planned:
                actual = package.url if package else f"no {name}"
                raise LockFailed(
                    f"The solver chose {actual}, not the planned {candidate.build.label}.",
                    f"Put {channel.name} before the other channel that has {name}, in .condarc.",
                )

    def _with_constraints_as_specs(
        self,
        problem: Problem,
        packages: Sequence[CondaPackage],
        candidate: Candidate,
    ) -> Problem:
        """Return the problem with the constraints that matter among its specs.

        environment.yml has no constraints, so a plain solve of it would otherwise ignore them.
        """
        family = {name for name, *_ in family_specs(candidate, self._matrix)}
        others = {package.name for package in packages} - family
        constraints = [spec for spec in problem.constraints if spec_name(spec) in others]
        return replace(problem, specs=tuple(merge_specs([*problem.specs, *constraints])))

    def _supported_architectures(self, build: Build, packages: Sequence[CondaPackage]) -> tuple[str, ...]:
        """Return the build's GPU architectures, less those that a library in the lock has dropped."""
        solved = {package.name: series(package.version) for package in packages}
        dropped = []
        for cap in self._matrix.caps:
            for name in (cap.package, f"lib{cap.package}"):
                if cap.capability and name in solved and not within(solved[name], cap.limit):
                    dropped.append(cap.capability)
        return tuple(code for code in build.sass if not any(within(code, specifier) for specifier in dropped))
