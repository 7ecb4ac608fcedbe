"""The conda-pip backend: Python and `conda-packages` from conda, torch and the rest from wheels."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from envgen.backends.conda.base import CondaBackendBase
from envgen.backends.conda.lock_text import conda_lock, environment_files, used_channel_names
from envgen.backends.conda.pins import closest_specs
from envgen.backends.conda.rattler_errors import Unsolvable
from envgen.backends.conda.request import channel_names, solve_like
from envgen.backends.conda.solver import Problem
from envgen.backends.conda_beside_wheels import CondaSide, conda_specs, specs_for_wheels
from envgen.backends.protocol import Constrained, Context, Fit, LockedFiles, Unavailable
from envgen.backends.wheels.request import WheelRequest
from envgen.backends.wheels.tools import Wheels, has_wheels
from envgen.backends.wheels.uv_output import SolveFailed
from envgen.environments import conda
from envgen.errors import LockFailed
from envgen.inventory import CONDA
from envgen.lockfiles.conda_lock import CondaPackage, preload, read_lock
from envgen.lockfiles.requirements import (
    DEV_FILE,
    LOCK_FILE,
    REQUEST_FILE,
    UNHASHED_FILES,
    all_entries,
)
from envgen.matrix.builds import CONDA_FORGE
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.conda_specs import TORCH_PARTS, as_conda_spec, merge_specs, spec_name
from envgen.resolve.packages import parse_package
from envgen.resolve.plan import Plan, restrict_plan
from envgen.sources.index_selector import IndexSelector
from envgen.text import join_words

#: Conda's pip, and what it depends on.
_COMES_WITH_PYTHON = ("pip", "packaging", "setuptools", "wheel")


class CondaPipBackend(CondaBackendBase):
    """Implements `Backend` by solving conda's packages first, and then the wheels on top of them."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._wheels = Wheels(context, lambda: self._engine)
        self._torch_family = {*TORCH_PARTS, *self._matrix.companion_names}

    @cached_property
    def _conda_side(self) -> CondaSide:
        return CondaSide(self._context, self._engine, self._wheels)

    def render(self, candidate: Candidate) -> dict[str, str]:
        request = self._context.request
        files = environment_files(
            self._context.directory.name,
            candidate,
            channels=channel_names(request, [CONDA_FORGE]),
            specs=conda_specs(request, candidate),
            pip_file=REQUEST_FILE,
        )
        return {**files, **WheelRequest(self._context).render(candidate)}

    def wheel_sources(self) -> IndexSelector:
        return self._wheels.selector

    def why_unavailable(self, candidate: Candidate) -> Unavailable | None:
        preload()
        return self._wheels.locker.search.why_unavailable(candidate)

    def settle(self, candidate: Candidate) -> Candidate:
        return self._wheels.locker.search.settle(candidate)

    def fit_pins(self, plan: Plan, pythons: Sequence[str]) -> Fit:
        """Conda's pins come first. If one of them moves, the wheels are left for the next call."""
        request, provided = self._context.request, {}
        if request.effective_conda_packages:
            try:
                accepted = self._conda_side.accept(plan, ())
            except Unsolvable:
                problem = self._conda_side.problem(plan.best, ())
                return Fit(moved=closest_specs(self._engine, problem, request.effective_conda_packages))
            provided = self._engine.distributions(accepted.problem.channels, accepted.packages)
            provided = self._without_replaceable(provided, accepted.packages)
            plan, pythons = accepted.plan, [accepted.plan.best.python]

        fit, unknown = self._wheels.locker.fitter.fit_pins(plan, pythons, provided)
        to_conda = {}
        for found in unknown:
            spec = as_conda_spec(found.package, self._matrix)
            if self._engine.find([self._engine.require(CONDA_FORGE)], plan.best.build.platform, [spec]):
                to_conda[found.package.text] = spec
        return replace(fit, to_conda=to_conda)

    def constrain(self, plan: Plan, earlier: Sequence[Lock]) -> Constrained:
        if not self._context.request.effective_conda_packages:
            return self._wheels.locker.fitter.constrain(plan, earlier, provided={})
        accepted = self._conda_side.accept(plan, earlier)
        provided = self._engine.distributions(accepted.problem.channels, accepted.packages)
        provided = self._without_replaceable(provided, accepted.packages)
        plan = self._with_needed_companions(accepted.plan, accepted.packages)
        return self._wheels.locker.fitter.constrain(plan, earlier, provided)

    def lock(
        self,
        candidate: Candidate,
        chosen: Mapping[str, str],
        earlier: Sequence[Lock],
        like: Sequence[Lock],
    ) -> LockedFiles:
        locker = self._wheels.locker
        problem = self._conda_side.problem(candidate, earlier, locker.search.dependencies_of_torch(candidate))
        solve = partial(self._lock_both, candidate, chosen, earlier, like)
        try:
            locked = solve(problem)
        except Unsolvable:
            # Conda may lack the pinned release of pip or of what comes with it. A wheel then takes its place.
            constraints = tuple(spec for spec in problem.constraints if spec_name(spec) not in _COMES_WITH_PYTHON)
            if constraints == problem.constraints:
                raise
            problem = replace(problem, constraints=constraints)
            locked = solve(problem)

        # Only now is it known which wheels there are, and in which versions.
        specs = specs_for_wheels(self._context.request, all_entries(locked.files))
        if not specs:
            return locked
        try:
            return solve(replace(problem, specs=tuple(merge_specs([*problem.specs, *specs]))))
        except Unsolvable:
            warning = (
                f"The wheels need {join_words(specs)}, which conda cannot solve with the rest. The system must have it."
            )
            return replace(locked, warnings=(*locked.warnings, warning))

    def stage(self, lock: Lock, staging: Path, prefix: Path) -> None:
        self._wheels.fetch_to_compile(lock)
        super().stage(lock, staging, prefix)
        # Only to fill uv's cache: the scripts that it writes would name the staging directory.
        size = lock.metadata.download_bytes - read_lock(lock).download_bytes
        self._wheels.installer(lock).fetch(conda.python(staging), staging, size)

    def finalize(self, lock: Lock, prefix: Path) -> None:
        super().finalize(lock, prefix)
        self._wheels.compile(lock, conda.python(prefix), lambda: conda.environ(prefix))

    def stage_changes(self, lock: Lock, keys: Collection[str], staging: Path, prefix: Path) -> bool:
        # A wheel of one of these takes the place of conda's package, which only a new environment has again.
        if any(key.removeprefix(CONDA) in _COMES_WITH_PYTHON for key in keys):
            return False
        size = lock.metadata.download_bytes - read_lock(lock).download_bytes if "torch" in keys else 0
        # The wheels come first: with conda's records beside them, they would be checked as part of those.
        self._wheels.installer(lock, keys).stage(conda.python(prefix), staging, size)
        return super().stage_changes(lock, keys, staging, prefix)

    def is_complete(self, lock: Lock, prefix: Path) -> bool:
        return super().is_complete(lock, prefix) and has_wheels(lock, prefix)

    def close(self) -> None:
        self._wheels.close()
        super().close()

    def _lock_both(
        self,
        candidate: Candidate,
        chosen: Mapping[str, str],
        earlier: Sequence[Lock],
        like: Sequence[Lock],
        problem: Problem,
    ) -> LockedFiles:
        """Solve the conda problem, and then the wheels on top of its packages."""
        locker = self._wheels.locker
        packages = solve_like(self._engine, self._context, problem, earlier, like)
        self._refuse_second_torch(packages)

        provided = self._engine.distributions(problem.channels, packages)
        try:
            wheels = locker.lock(candidate, chosen, earlier, like, provided)
        except SolveFailed as error:
            required = self._without_replaceable(provided, packages)
            if not any(error.report.mentions(name) for name in provided.keys() - required.keys()):
                raise
            wheels = locker.lock(candidate, chosen, earlier, like, required)
        return wheels.joined(self._conda_files(candidate, problem, packages, wheels))

    def _install_wheels(self, lock: Lock, prefix: Path) -> None:
        self._wheels.installer(lock).install(conda.python(prefix), prefix, size=0)

    def _pins(self, lock: Lock) -> list[str]:
        # A record that passes the wheel off as conda's torch would let `conda install timm` work,
        # but it breaks `conda create --clone` and `conda env export`.
        return ["pytorch <0a0", "libtorch <0a0"]

    def _with_needed_companions(self, plan: Plan, packages: Sequence[CondaPackage]) -> Plan:
        """Return the plan with the companions of torch that the conda packages depend on."""
        needed = _dependency_names(packages) - set(plan.constraints.companions)
        return restrict_plan(plan, {name: "" for name in self._matrix.companion_names if name in needed})

    def _without_replaceable(self, provided: Mapping[str, str], packages: Sequence[CondaPackage]) -> dict[str, str]:
        """Return `provided` without what only came with conda's pip, which a wheel may replace."""
        others = [package for package in packages if package.name not in _COMES_WITH_PYTHON]
        asked = set(map(spec_name, self._context.request.effective_conda_packages))
        # Conda's Python depends on pip only by convention. It stays conda's unless the request pins another.
        pins = map(parse_package, self._context.request.effective_packages)
        needed = _dependency_names(others) | {"pip"}
        needed -= {package.name for package in pins if package.name == "pip" and package.specifier}
        replaceable = set(_COMES_WITH_PYTHON) - needed - asked
        return {name: version for name, version in provided.items() if name not in replaceable}

    def _refuse_second_torch(self, packages: Sequence[CondaPackage]) -> None:
        for package in packages:
            if package.name in self._torch_family:
                message = f"A conda package brings {package.filename} beside the wheel."
                raise LockFailed(message, "Move it to `packages`.")

    def _conda_files(
        self,
        candidate: Candidate,
        problem: Problem,
        packages: Sequence[CondaPackage],
        wheels: LockedFiles,
    ) -> LockedFiles:
        """Return the conda lock and the environment.yml that go with the locked wheels."""
        # A plain solve of environment.yml must give the wheels what they were locked against.
        by_name = {package.name: package for package in packages}
        specs = list(problem.specs)
        for name in wheels.relies_on:
            if package := by_name.get(self._matrix.conda_name(name)):
                specs.append(f"{package.name} =={package.version}")
        problem = replace(problem, specs=tuple(merge_specs(specs)))

        locked = conda_lock(candidate, problem, packages, wheels=True)
        needs_torch = [package.name for package in packages if _dependency_names([package]) & self._torch_family]
        files = environment_files(
            self._context.directory.name,
            candidate,
            channels=used_channel_names(problem, packages),
            specs=problem.specs,
            pip_file=LOCK_FILE,
            further_files=[name for name in (*UNHASHED_FILES, DEV_FILE) if name in wheels.files],
            needs_torch=needs_torch,
            preload=bool(wheels.gpu_packages.preload),
            left_out=list(wheels.gpu_packages.left_out),
        )
        return replace(locked, files={**files, **locked.files})


def _dependency_names(packages: Iterable[CondaPackage]) -> set[str]:
    names: set[str] = set()
    for package in packages:
        names.update(map(spec_name, package.depends))
    return names
