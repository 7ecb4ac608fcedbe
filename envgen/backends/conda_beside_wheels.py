"""The conda side of the conda-pip backend: solving conda packages that must get along with wheels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.backends import toolkit
from envgen.backends.conda.rattler_errors import Unsolvable
from envgen.backends.conda.request import channel_names, preferred_files, with_condarc_channels
from envgen.backends.conda.solver import CondaEngine, Problem, virtual_packages
from envgen.backends.protocol import Context
from envgen.backends.wheels.tools import Wheels
from envgen.lockfiles.conda_lock import CondaPackage
from envgen.lockfiles.requirements import LockedRequirement
from envgen.matrix.builds import CONDA_FORGE
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.conda_specs import TORCH_PARTS, as_conda_spec, merge_specs, spec_name
from envgen.resolve.packages import UserRequirement, marker_applies, parse_package
from envgen.resolve.plan import NOT_ACCEPTED, Plan, restrict_plan, without_builds
from envgen.resolve.request import Request
from envgen.sources.channels import Channel
from envgen.versions import series


class Accepted(Struct, frozen=True):
    """A plan that the conda packages accept, and their solution for its best build."""

    plan: Plan
    problem: Problem
    packages: list[CondaPackage]


def conda_specs(request: Request, candidate: Candidate) -> list[str]:
    """Return what is asked of conda: Python, pip, `conda-packages` and any toolkit."""
    specs = [f"python={candidate.python}"]
    for version in load_matrix().avoided_pythons:
        if series(version) == candidate.python:
            specs.append(f"python !={version}")
    specs += ["pip", *request.effective_conda_packages]
    build = candidate.build
    if toolkit.is_requested(request, candidate):
        # Only the Linux wheels bring CUDA's headers.
        specs += toolkit.conda_specs(build, with_compiler=True, with_headers=build.os != "linux")
    return merge_specs(specs)


def specs_for_wheels(request: Request, wheels: Sequence[LockedRequirement]) -> list[str]:
    """Return the conda specs of the libraries that the wheels expect of the system, less those that `replace` drops."""
    releases = {wheel.name: wheel.release for wheel in wheels}
    specs = []
    for row in load_matrix().conda_needs:
        release = releases.get(row.package)
        is_dropped = request.named_replacements.get(spec_name(row.conda)) == ""
        if release and not is_dropped and SpecifierSet(row.versions).contains(release, prereleases=True):
            specs.append(row.conda)
    return specs


class CondaSide:
    """States and solves the conda problem, in which the wheels stand in for conda's torch."""

    def __init__(self, context: Context, engine: CondaEngine, wheels: Wheels) -> None:
        self._context = context
        self._request = context.request
        self._engine = engine
        self._wheels = wheels
        self._matrix = load_matrix()

    def problem(
        self,
        candidate: Candidate,
        earlier: Sequence[Lock],
        torch_dependencies: Sequence[UserRequirement] = (),
    ) -> Problem:
        """Return the problem for the build. What the wheels and the user require constrains it."""
        request = self._request
        build = candidate.build
        stand_ins = self._stand_ins(candidate)
        wheel_specs = self._wheel_specs(candidate, torch_dependencies, stand_ins)
        channels = [self._engine.require(name) for name in channel_names(request, [CONDA_FORGE])]

        constraints = self._of_python_packages(wheel_specs, channels, build.platform)
        constraints += [f"{cap.package} {cap.limit}" for cap in candidate.caps]
        constraints += [f"{name} <0a0" for name in TORCH_PARTS if name not in stand_ins]
        constraints += [f"{name} * *_wheel" for name in stand_ins]
        return Problem(
            channels=with_condarc_channels(self._engine, channels, build.platform, request.effective_conda_packages),
            platform=build.platform,
            specs=tuple(conda_specs(request, candidate)),
            virtual={**virtual_packages(candidate.hosts, build), **stand_ins},
            constraints=tuple(constraints),
            preferred=preferred_files(self._context, earlier),
            # Python itself is of the date by its series.
            as_of=request.date if request.effective_conda_packages else None,
        )

    def accept(self, plan: Plan, earlier: Sequence[Lock]) -> Accepted:
        """Return the plan from the first release, and for the first Python, that conda can solve."""
        errors: list[tuple[str, Unsolvable]] = []
        releases = [build.torch for build in plan.ranked]
        for release in dict.fromkeys(releases):
            rest = without_builds(plan, plan.ranked[: releases.index(release)], NOT_ACCEPTED)
            best = rest.best
            for python in (best.python, *best.other_pythons):
                problem = self.problem(replace(best, python=python), earlier)
                try:
                    packages = self._engine.solve(problem)
                except Unsolvable as error:
                    errors.append((python, error))
                    continue
                if python != best.python:
                    rest = restrict_plan(rest, python=series(python))
                return Accepted(rest, problem, packages)
            if not any(error.conflict.involves_torch for _, error in errors):
                break
        raise self._most_helpful(errors)

    def _stand_ins(self, candidate: Candidate) -> dict[str, str]:
        """Return the virtual packages, as `VERSION BUILD` by name, that stand for torch's wheels."""
        build = candidate.build
        versions = {}
        for name in self._matrix.companion_names:
            if companions := self._matrix.companions(build, name):
                versions[name] = companions[0].version
        for pin in candidate.pins:
            versions[self._matrix.conda_name(pin.name)] = pin.version.partition("+")[0]
        kind = build.variant.replace(".", "")
        if build.accelerator.is_cuda:
            kind = "cuda" + build.variant.removeprefix("cu")
        return {name: f"{version} {kind}_wheel" for name, version in versions.items()}

    def _wheel_specs(
        self,
        candidate: Candidate,
        torch_dependencies: Sequence[UserRequirement],
        stand_ins: Mapping[str, str],
    ) -> list[str]:
        """Return the version specifiers that the wheels must meet, as conda specs."""
        packages = [*torch_dependencies, *map(parse_package, self._request.effective_packages)]
        if self._request.effective_conda_packages:
            packages += self._wheels.locker.dependencies_of_pins(candidate)
        specs = []
        for package in packages:
            has_specifier = package.from_index and package.requirement and package.requirement.specifier
            if not has_specifier or not marker_applies(package, candidate.build.platform, series(candidate.python)):
                continue
            spec = as_conda_spec(package, self._matrix)
            if spec_name(spec) not in stand_ins and "+" not in spec:
                specs.append(spec)
        return specs

    def _of_python_packages(self, specs: Sequence[str], channels: Sequence[Channel], platform: str) -> list[str]:
        """Return the specs that name Python packages. A C library, such as zstd, may have a PyPI name."""
        namesakes = self._engine.find(channels, platform, [spec_name(spec) for spec in specs])
        python_packages = {package.name for package in namesakes if package.needs_python}
        return [spec for spec in specs if spec_name(spec) in python_packages]

    def _most_helpful(self, errors: Sequence[tuple[str, Unsolvable]]) -> Unsolvable:
        """Return the error, of those by Python, that says what to fix.

        A pin may have no file for the first Python, and clash with a wheel on the next.
        """
        first = errors[0][1]
        if first.conflict.involves_libtorch:
            remedy = "It is built against conda's own torch. Move it to `packages`, or use --backend conda."
            return first.amended(remedy=remedy)
        asked = {spec_name(spec): spec for spec in self._request.effective_conda_packages}
        for python, error in errors:
            for name, specifier in error.conflict.broken_constraints:
                is_pinned = name in asked and asked[name] != name
                if is_pinned and name not in TORCH_PARTS:
                    return error.amended(
                        f"On Python {series(python)} the wheels need {name}{specifier}, and conda-packages has "
                        f"{asked[name]}.\n{error.message}",
                        f'Loosen one of them, or end envgen.toml with [replace] and {name} = "{name}{specifier}".',
                    )
        return first
