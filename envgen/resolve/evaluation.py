"""Which builds a request allows, and why one of them cannot be used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from envgen.accelerator import AcceleratorKind
from envgen.host.model import Host
from envgen.matrix.builds import (
    CPU,
    JETSON_INDEX,
    Build,
)
from envgen.matrix.tables import Matrix
from envgen.resolve import extensions, frameworks, pairings, pythons, rules
from envgen.resolve.candidate import allowed_companions, is_left_to_solver, pinned_companions
from envgen.resolve.constraints import Constraints
from envgen.resolve.rules import Violation
from envgen.versions import version_tuple


class Evaluation(Struct, frozen=True):
    """A build, and every reason why it cannot be used. It runs if there is none."""

    build: Build
    violations: tuple[Violation, ...]

    @property
    def causes(self) -> tuple[str, ...]:
        """The distinct codes of the violations, in order."""
        return tuple(dict.fromkeys(violation.cause for violation in self.violations))


def wanted_kind(host: Host, matrix: Matrix) -> AcceleratorKind:
    """Return the kind of build that the host should get.

    A host whose GPU is unknown is assumed to have one of NVIDIA's, if its platform has CUDA builds at all.
    """
    if host.gpus is None and any(build.accelerator.is_cuda for build in matrix.builds(host.platform)):
        return AcceleratorKind.CUDA
    return host.gpu_kind or AcceleratorKind.CPU


def wants_gpu(host: Host, matrix: Matrix) -> bool:
    return wanted_kind(host, matrix) is not AcceleratorKind.CPU


def is_for_cpu(host: Host, constraints: Constraints, matrix: Matrix) -> bool:
    """Return whether the environment is for the CPU, either as requested or for lack of a GPU."""
    if constraints.variant:
        return constraints.variant == CPU
    return not wants_gpu(host, matrix)


def is_released_by(release: str, date: str, matrix: Matrix) -> bool:
    """Return whether the release is known to have been out on that date."""
    released = matrix.release_dates.get(release)
    return released is not None and released <= date


def allowed_releases(constraints: Constraints, matrix: Matrix) -> list[str]:
    """Return the torch releases that the request allows, oldest first.

    If the pin allows only releases after the request's date, the first of them is allowed.
    """
    releases = [release for release in matrix.releases if constraints.torch.contains(release)]
    date = constraints.as_of
    if date is None:
        return releases
    newest = version_tuple(constraints.late_release or "0")
    released = [
        release for release in releases if is_released_by(release, date, matrix) or version_tuple(release) <= newest
    ]
    return released or releases[:1]


def allowed_builds(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> list[Build]:
    """Return the builds of the right platform, sources, releases and kind of accelerator."""
    releases = set(allowed_releases(constraints, matrix))
    builds = [
        build
        for build in matrix.builds(hosts[0].platform)
        if build.torch in releases and build.source in constraints.sources
    ]
    if not rules.has_jetson(hosts[0], matrix):
        builds = [build for build in builds if build.source != JETSON_INDEX]
    if constraints.variant:
        return [build for build in builds if build.is_variant(constraints.variant)]
    kind = wanted_kind(hosts[0], matrix)
    return [build for build in builds if build.accelerator.kind is kind]


def running_builds(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> list[Build]:
    """Return the allowed builds that run on all the hosts, unranked."""
    builds = allowed_builds(hosts, constraints, matrix)
    return [build for build in builds if not evaluate(build, hosts, constraints, matrix).violations]


def evaluate(build: Build, hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> Evaluation:
    """Check a build against the hosts, and the requested companions, extensions and Python."""
    violations: list[Violation] = []
    for host in hosts:
        violations += rules.violations(build, host, matrix, constraints.companions)
    violations += _pairing_violations(build, constraints, matrix)
    for name, specifier in constraints.extensions.items():
        violations += extensions.violations(name, specifier, build, hosts, constraints.toolkit, matrix)
    for package in constraints.frameworks:
        violations += frameworks.violations(package, build, hosts, matrix)
    for name, specifier in constraints.paired.items():
        violations += pairings.violations(name, specifier, build, matrix)
    violations += _python_violations(build, constraints, matrix)
    return Evaluation(build, tuple(dict.fromkeys(violations)))


def _pairing_violations(build: Build, constraints: Constraints, matrix: Matrix) -> Iterator[Violation]:
    """Yield a violation for each companion that the build lacks in a requested version."""
    for name, specifier in constraints.companions.items():
        if is_left_to_solver(build, specifier):
            continue
        paired = matrix.companions(build, name)
        if not paired or pythons.is_missing(build, paired[0]):
            yield Violation(rules.NO_COMPANION, f"has no {name} for {build.platform}")
        elif specifier and not allowed_companions(build, name, constraints, matrix):
            text = f"goes with {name} {paired[0].version}, not {specifier}"
            yield Violation(rules.NO_COMPANION, text)


def _python_violations(build: Build, constraints: Constraints, matrix: Matrix) -> Iterator[Violation]:
    companions = pinned_companions(build, constraints, matrix)
    possible = pythons.possible_pythons(build, companions, matrix)
    if not possible:
        yield Violation(rules.PYTHON_UNSUPPORTED, "has no usable Python")
    elif not pythons.allowed_pythons(possible, constraints):
        text = f"comes only for Python {possible[0]} to {possible[-1]}"
        yield Violation(rules.PYTHON_UNSUPPORTED, text)
