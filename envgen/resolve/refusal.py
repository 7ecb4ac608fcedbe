"""Saying why nothing runs, and what the nearest thing is that would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.accelerator import KIND_NAMES
from envgen.errors import BadInput, EnvgenError, NoBuild
from envgen.host.model import Host
from envgen.matrix.builds import CONDA_SOURCES, CPU, Build
from envgen.matrix.tables import Matrix
from envgen.resolve import rules
from envgen.resolve.advice import driver_advice
from envgen.resolve.constraints import Constraints
from envgen.resolve.evaluation import Evaluation, allowed_releases, running_builds, wanted_kind
from envgen.resolve.nearest import suggest_nearest
from envgen.resolve.package_refusal import refuse_framework
from envgen.resolve.ranking import rank
from envgen.resolve.request import BACKEND_SOURCES
from envgen.text import join_words
from envgen.versions import version_tuple

# How hard each cause is to fix: another Python is free, another card is not.
_COST = {
    rules.PYTHON_UNSUPPORTED: 1,
    rules.NO_COMPANION: 2,
    rules.DRIVER_TOO_OLD: 4,
    rules.GLIBC_TOO_OLD: 8,
}
_HIGHEST_COST = 16
_OLD_MACHINE = {rules.GPU_TOO_OLD, rules.DRIVER_TOO_OLD, rules.GLIBC_TOO_OLD}


def closest_rejected(evaluations: Sequence[Evaluation]) -> Evaluation:
    """Return the rejected build that comes closest to running."""
    return min(evaluations, key=_distance)


def _distance(evaluation: Evaluation) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    own = [violation for violation in evaluation.violations if not violation.companion]
    cost = sum(_COST.get(violation.cause, _HIGHEST_COST) for violation in own)
    if len(own) < len(evaluation.violations):
        # A companion without kernels can be left out, like one that is missing.
        cost += _COST[rules.NO_COMPANION]

    release = version_tuple(evaluation.build.torch)
    cuda = version_tuple(evaluation.build.cuda or "0")
    # Old builds are the closer ones for an old machine, new builds for a new card.
    if _OLD_MACHINE.intersection(evaluation.causes):
        return cost, release, cuda
    return cost, _descending(release), _descending(cuda)


def _descending(version: tuple[int, ...]) -> tuple[int, ...]:
    """Return a sort key that reverses the order of versions."""
    return tuple(-part for part in version)


def refuse(
    hosts: Sequence[Host],
    constraints: Constraints,
    evaluations: Sequence[Evaluation],
    matrix: Matrix,
) -> EnvgenError:
    """Return the error for a request of which no build runs on the hosts."""
    releases = allowed_releases(constraints, matrix)
    if not releases:
        return _no_such_release(constraints, matrix)
    if error := _impossible_framework(hosts, constraints, matrix):
        return error
    if evaluations:
        example = _best_example(hosts, constraints, evaluations, matrix)
        problems = "; it also ".join(violation.text for violation in example.violations)
        message = f"No build of {_describe(constraints)} runs there. "
        message += f"The closest, {example.build.label}, {problems}."
        causes = [violation.cause for violation in example.violations]
    else:
        message, causes = _none_exists(hosts[0], constraints, releases, matrix)
    return NoBuild(message, _remedy(hosts, constraints, evaluations, causes, matrix), causes)


def _impossible_framework(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> NoBuild | None:
    """Return the error for a framework that can use the GPUs beside no build at all, where torch alone can."""
    unpinned = replace(
        constraints, torch=SpecifierSet(), variant=None, as_of=None, pythons=None, companions={}, extensions={}
    )
    bare = replace(unpinned, frameworks=(), paired={})
    for package in constraints.frameworks:
        if running_builds(hosts, replace(bare, frameworks=(package,)), matrix):
            continue
        if builds := running_builds(hosts, bare, matrix):
            best = max(builds, key=lambda build: rank(build, hosts, matrix))
            return refuse_framework(package, best, hosts, matrix)
    return None


def _best_example(
    hosts: Sequence[Host],
    constraints: Constraints,
    evaluations: Sequence[Evaluation],
    matrix: Matrix,
) -> Evaluation:
    """Return the rejected build that best shows what is wrong."""
    if constraints.extensions or constraints.frameworks or constraints.paired:
        # If only another package is in the way, that is the build which would otherwise be chosen.
        builds = running_builds(hosts, replace(constraints, extensions={}, frameworks=(), paired={}), matrix)
        best = max(builds, key=lambda build: rank(build, hosts, matrix), default=None)
        for evaluation in evaluations:
            if evaluation.build == best:
                return evaluation
    return closest_rejected(evaluations)


def _remedy(
    hosts: Sequence[Host],
    constraints: Constraints,
    evaluations: Sequence[Evaluation],
    causes: Sequence[str],
    matrix: Matrix,
) -> str:
    remedies = list(suggest_nearest(hosts, constraints, matrix))
    machine_change = _suggest_driver(hosts, evaluations, matrix)
    if machine_change is None:
        machine_change = _suggest_one_gpu(hosts[0], evaluations, matrix)
    if machine_change:
        remedies.append(machine_change)

    remedies += _suggest_other_sources(hosts, constraints, matrix)
    if not remedies and len(constraints.frameworks) > 1:
        remedies.append("Leave out the extras that name a CUDA version, so that envgen picks one for all the packages.")
    if not remedies and running_builds(hosts, replace(constraints, variant=CPU), matrix):
        remedies.append("No PyTorch build can use this machine's GPU. To work without it, pass --accelerator cpu.")
    if rules.GPU_TOO_NEW in causes and _has_unknown_architecture(hosts, matrix):
        remedies.insert(
            0,
            "This GPU is newer than envgen's matrix; `envgen matrix update` looks for builds that have it.",
        )
    if not remedies:
        return "Use a newer system or a container based on one. `envgen plan --all` shows what each build needs."
    return " ".join(remedies)


def _suggest_other_sources(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> Iterator[str]:
    """Yield where else there is a build for a Jetson, or for a GPU of AMD's or Intel's."""
    is_jetson = rules.has_jetson(hosts[0], matrix)
    if is_jetson or hosts[0].has_amd_or_intel_gpu:
        backend = "conda-pip" if constraints.sources == CONDA_SOURCES else "conda"
        if builds := running_builds(hosts, replace(constraints, sources=BACKEND_SOURCES[backend]), matrix):
            yield f"--backend {backend} has {max(builds, key=lambda build: rank(build, hosts, matrix)).label}."
    if is_jetson:
        yield "NVIDIA has wheels for each JetPack, to install by hand into the board's own Python."


def _has_unknown_architecture(hosts: Sequence[Host], matrix: Matrix) -> bool:
    capabilities: set[str] = set()
    for host in hosts:
        capabilities.update(capability for _, capability in host.known_gpus)
    return not capabilities.issubset(matrix.architectures)


def _describe(constraints: Constraints) -> str:
    text = f"torch{constraints.torch}"
    if constraints.variant:
        text += f" for {constraints.variant}"
    if constraints.as_of:
        text += f" as of {constraints.as_of}"
    return text


def _no_such_release(constraints: Constraints, matrix: Matrix) -> EnvgenError:
    specifier = constraints.torch
    newest = matrix.releases[-1]
    earlier_releases = _releases_up_to_lower_bound(specifier, matrix)
    if newest in earlier_releases:
        return NoBuild(
            f"torch{specifier} is newer than {newest}, the last release that envgen has facts about. "
            "If it exists, envgen's matrix is out of date.",
            f"Run `envgen matrix update`, or pass --torch {newest}.",
        )
    every_clause_matches = all(any(map(clause.contains, matrix.releases)) for clause in specifier)
    if len(specifier) > 1 and every_clause_matches:
        return BadInput(
            f"The limits on torch contradict each other: {specifier}.",
            "Keep only one of them.",
        )
    nearest = earlier_releases[-1] if earlier_releases else matrix.releases[0]
    return BadInput(
        f"There is no release of torch that matches {specifier}.",
        f"The nearest is {nearest}. `envgen plan --all` lists them all.",
    )


def _releases_up_to_lower_bound(specifier: SpecifierSet, matrix: Matrix) -> list[str]:
    """Return the releases that are no newer than one of the lower bounds, oldest first."""
    releases: set[str] = set()
    for clause in specifier:
        if clause.operator in ("==", ">=", ">", "~="):
            lower_bound = clause.version.removesuffix(".*")
            releases.update(SpecifierSet(f"<={lower_bound}").filter(matrix.releases))
    return sorted(releases, key=version_tuple)


def _none_exists(host: Host, constraints: Constraints, releases: list[str], matrix: Matrix) -> tuple[str, list[str]]:
    """Return the message and the causes for a request that matches no build on the platform."""
    variants = [
        build.variant
        for build in matrix.builds(host.platform)
        if build.torch in releases and build.source in constraints.sources
    ]
    if set(variants) == {CPU}:
        message = f"For {host.platform}, torch{constraints.torch} is known only as a CPU build."
        return message, [rules.CPU_ONLY]
    kind = f"{KIND_NAMES[wanted_kind(host, matrix)]} " if host.has_amd_or_intel_gpu and not constraints.variant else ""
    message = f"No {kind}build of {_describe(constraints)} is known for {host.platform}."
    if variants:
        message += f" It comes for {join_words(variants[-8:])}."
    return message, []


def _suggest_driver(hosts: Sequence[Host], evaluations: Sequence[Evaluation], matrix: Matrix) -> str | None:
    """Return advice to upgrade the driver, if that alone makes some build run."""

    def preference(build: Build) -> tuple[object, ...]:
        has_no_hazard = not rules.hazards_on_any(build, hosts, matrix)
        oldest_cuda_first = _descending(version_tuple(build.cuda or "0"))
        return has_no_hazard, version_tuple(build.torch), oldest_cuda_first

    only_the_driver = (rules.DRIVER_TOO_OLD,)
    builds = [evaluation.build for evaluation in evaluations if evaluation.causes == only_the_driver]
    for build in sorted(builds, key=preference, reverse=True):
        if driver := driver_advice(build, hosts[0], matrix):
            return f"To run {build.label}, install {driver}."
    return None


def _suggest_one_gpu(host: Host, evaluations: Sequence[Evaluation], matrix: Matrix) -> str | None:
    """Return advice to use only the newest usable GPU, if no build has kernels for them all."""
    if len(host.known_gpus) < 2 or not all(map(_torch_lacks_kernels, evaluations)):
        return None
    newest_first = sorted(host.known_gpus, key=lambda known: version_tuple(known[1]), reverse=True)
    builds = [evaluation.build for evaluation in evaluations]
    for gpu, capability in newest_first:
        if any(rules.has_kernels(build, capability, matrix) for build in builds):
            return (
                f"No one build serves all these GPUs. To use only the {gpu}, "
                f"pass --gpu {capability} and hide the others with CUDA_VISIBLE_DEVICES."
            )
    return None


def _torch_lacks_kernels(evaluation: Evaluation) -> bool:
    causes = {violation.cause for violation in evaluation.violations if not violation.companion}
    return bool(causes & {rules.GPU_TOO_OLD, rules.GPU_TOO_NEW})
