"""A ranked plan for machines that share a build, and ways to constrain it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.errors import NoBuild
from envgen.host.model import Host
from envgen.matrix.builds import PYPI, Build
from envgen.matrix.tables import Matrix
from envgen.resolve import known_needs
from envgen.resolve.candidate import Candidate, make_candidate
from envgen.resolve.constraints import Constraints
from envgen.resolve.evaluation import Evaluation, allowed_builds, evaluate, is_for_cpu
from envgen.resolve.known_needs import KnownPackage
from envgen.resolve.other_gpus import needed_override
from envgen.resolve.ranking import Preferences, rank
from envgen.resolve.refusal import refuse
from envgen.resolve.rules import Violation, companion_violations, hazards_on_any

NOT_ACCEPTED = "the other packages need another torch."


class Plan(Struct, frozen=True):
    """The builds that a request allows on some hosts: those that run, and those that do not."""

    hosts: tuple[Host, ...]
    constraints: Constraints
    preferences: Preferences
    #: The builds that run on every host, best first.
    ranked: tuple[Build, ...]
    rejected: tuple[Evaluation, ...]
    matrix: Matrix
    #: Releases that run but were ruled out while locking, each with the reason.
    excluded_releases: dict[str, str] = {}

    def candidate(self, build: Build) -> Candidate:
        return make_candidate(build, self.hosts, self.constraints, self.preferences, self.matrix)

    @property
    def best(self) -> Candidate:
        return self.candidate(self.ranked[0])

    @property
    def is_for_cpu(self) -> bool:
        """Whether the environment is for the CPU, either as requested or for lack of a GPU."""
        return is_for_cpu(self.hosts[0], self.constraints, self.matrix)

    def hazards(self, build: Build) -> list[str]:
        """Return the reasons why the build is likely to break on any of the hosts."""
        return hazards_on_any(build, self.hosts, self.matrix)

    def needs_override(self, build: Build) -> bool:
        """Return whether an AMD GPU of the hosts runs the build only by taking another target's code."""
        return any(needed_override(build, host, self.matrix) for host in self.hosts)

    def why_unsuitable(self, build: Build, chosen: Build) -> str | None:
        """Return why a build that runs suits one of the known packages less well than the chosen build."""
        hosts, matrix = self.hosts, self.matrix
        for package in self.constraints.known:
            own, best = (known_needs.suitability([package], other, hosts, matrix) for other in (build, chosen))
            if own >= best:
                continue
            needs, fit = known_needs.best_release(package, build, hosts, matrix)
            if fit.violations:
                return f"{needs.name} {needs.version} {fit.violations[0].text}."
            return f"{needs.name} needs the libraries of CUDA {fit.libraries[0].row.major}, and one CUDA is best."
        return None


def resolve(hosts: Sequence[Host], constraints: Constraints, preferences: Preferences, matrix: Matrix) -> Plan:
    """Rank the builds that run on all the hosts, which share a platform.

    Raise NoBuild if none does.
    """
    builds = allowed_builds(hosts, constraints, matrix)
    evaluations = [evaluate(build, hosts, constraints, matrix) for build in builds]
    running = [evaluation.build for evaluation in evaluations if not evaluation.violations]
    if not running:
        raise refuse(hosts, constraints, evaluations, matrix)
    running.sort(
        key=lambda build: rank(build, hosts, matrix, preferences.release, constraints.preferred_variant),
        reverse=True,
    )
    rejected = tuple(evaluation for evaluation in evaluations if evaluation.violations)
    return _suiting_packages(Plan(tuple(hosts), constraints, preferences, tuple(running), rejected, matrix))


def with_known_packages(plan: Plan, learned: Sequence[KnownPackage]) -> Plan:
    """Return a new plan for the same request, which also knows the needs of these packages."""
    constraints = replace(plan.constraints, known=known_needs.merged(plan.constraints.known, learned))
    return resolve(plan.hosts, constraints, plan.preferences, plan.matrix)


def _suiting_packages(plan: Plan) -> Plan:
    """Return the plan without the builds that a known package does not fit, and with those that suit all in front.

    A package that fits no build rules none out, since a release that has not been read yet may fit.
    """
    known, hosts, matrix = plan.constraints.known, plan.hosts, plan.matrix
    if not known:
        return plan

    def judges(package: KnownPackage, build: Build) -> bool:
        # A lock may have another release of the package than the matrix has measured, and then must keep its torch.
        return not (package.is_sample and build.torch == plan.preferences.release)

    def violations(package: KnownPackage, build: Build) -> tuple[Violation, ...]:
        return tuple(known_needs.violations(package, build, hosts, matrix)) if judges(package, build) else ()

    for package in known:
        evaluations = [Evaluation(build, violations(package, build)) for build in plan.ranked]
        if fitting := tuple(evaluation.build for evaluation in evaluations if not evaluation.violations):
            unfit = [evaluation for evaluation in evaluations if evaluation.violations]
            plan = replace(plan, ranked=fitting, rejected=(*plan.rejected, *unfit))

    def preference(build: Build) -> tuple[bool, ...]:
        # A further library costs less than moving the release that is already locked.
        judging = [package for package in known if judges(package, build)]
        dependencies_load = known_needs.suitability(judging, build, hosts, matrix).dependencies_load
        has_one_cuda = known_needs.suitability(known, build, hosts, matrix).has_one_cuda
        return not plan.hazards(build), dependencies_load, build.torch == plan.preferences.release, has_one_cuda

    return replace(plan, ranked=tuple(sorted(plan.ranked, key=preference, reverse=True)))


def with_stand_ins(plan: Plan) -> Plan:
    """Return a CPU plan with PyPI's CUDA wheels, which run on a CPU too, after its best release."""
    if PYPI not in plan.constraints.sources:
        return plan
    best_release = plan.ranked[0].torch
    any_gpu_hosts = [replace(host, gpus=None, driver=None, cuda=None) for host in plan.hosts]
    from_pypi = replace(plan.constraints, variant=None, sources=(PYPI,))
    try:
        pypi_plan = resolve(any_gpu_hosts, from_pypi, plan.preferences, plan.matrix)
    except NoBuild:
        return plan

    first = [build for build in plan.ranked if build.torch == best_release]
    rest = [build for build in pypi_plan.ranked if build.accelerator.is_cuda]
    rest += [build for build in plan.ranked if build.torch != best_release]
    rest.sort(
        key=lambda build: rank(build, any_gpu_hosts, plan.matrix, plan.preferences.release),
        reverse=True,
    )
    return replace(plan, ranked=(*first, *rest))


def without_builds(plan: Plan, dropped: Collection[Build], why: str) -> Plan:
    """Return the plan without some builds, which may leave it empty.

    `why` becomes the reason for each release that has no build left, unless a package suits it less well anyway.
    """
    kept = tuple(build for build in plan.ranked if build not in dropped)
    kept_releases = {build.torch for build in kept}
    reasons = dict(plan.excluded_releases)
    for build in dropped:
        if build.torch not in kept_releases and build.torch not in reasons:
            reasons[build.torch] = (plan.why_unsuitable(build, kept[0]) if kept else None) or why
    return replace(plan, ranked=kept, excluded_releases=reasons)


def replace_build(plan: Plan, build: Build, narrower: Build) -> Plan:
    """Return the plan with a build replaced by what a source really has of it."""
    ranked = tuple(narrower if other == build else other for other in plan.ranked)
    return replace(plan, ranked=ranked)


def restrict_plan(
    plan: Plan,
    companions: Mapping[str, str] | None = None,
    python: str | None = None,
    solved: Mapping[str, str] | None = None,
) -> Plan:
    """Return the plan without the builds that conflict with what the solver has found.

    `companions` are those that other packages depend on, each with its version or "" for any.
    `python` is the only Python that the packages accept. Both join the plan's constraints.
    `solved` has the solver's versions by name. Builds must suit the extensions among them.
    """
    added_companions = {}
    for name, version in (companions or {}).items():
        added_companions[name] = SpecifierSet(f"=={version}" if version else "")
    constraints = replace(plan.constraints, companions=plan.constraints.companions | added_companions)
    if python:
        constraints = replace(constraints, pythons=(python,))

    extensions = dict(constraints.extensions)
    for name, version in (solved or {}).items():
        if name in extensions:
            public_version = version.partition("+")[0]
            extensions[name] = SpecifierSet(f"=={public_version}")
    as_solved = replace(constraints, extensions=extensions)

    plan = with_companion_kernels(plan, added_companions)
    conflicting = [build for build in plan.ranked if evaluate(build, plan.hosts, as_solved, plan.matrix).violations]
    return without_builds(replace(plan, constraints=constraints), conflicting, NOT_ACCEPTED)


def with_companion_kernels(plan: Plan, companions: Collection[str]) -> Plan:
    """Return the plan with each build rejected whose named companions lack kernels for a GPU.

    The result may be empty.
    """
    ranked = []
    rejected = list(plan.rejected)
    for build in plan.ranked:
        violations: list[Violation] = []
        for host in plan.hosts:
            for name in companions:
                violations += companion_violations(build, name, host, plan.matrix)
        if violations:
            rejected.append(Evaluation(build, tuple(violations)))
        else:
            ranked.append(build)
    return replace(plan, ranked=tuple(ranked), rejected=tuple(rejected))
