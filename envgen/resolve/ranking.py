"""Evaluating every build that a request allows, and putting those that run in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.accelerator import AcceleratorKind
from envgen.host.model import Host
from envgen.matrix.builds import (
    AMD_INDEX,
    CONDA_FORGE,
    CPU,
    JETSON_INDEX,
    PYPI,
    PYTORCH_INDEX,
    WHEEL_SOURCES,
    Build,
    Cap,
    Companion,
    Extension,
)
from envgen.matrix.tables import Matrix
from envgen.resolve import extensions, frameworks, pairings, pythons, rules
from envgen.resolve.constraints import Constraints
from envgen.resolve.known_needs import KnownPackage
from envgen.resolve.other_gpus import needed_override
from envgen.resolve.rules import Violation
from envgen.resolve.substitutes import Substitute, gpu_substitutes
from envgen.versions import series, version_tuple


class Preferences(Struct, frozen=True):
    """Facts from the disk that influence the choice, and rule nothing out."""

    #: The torch release and the Python of the locks that are already committed.
    release: str | None = None
    python: str | None = None
    #: Python series that need no download.
    installed: tuple[str, ...] = ()
    #: Why no other release is taken. It ends a sentence.
    why_release: str = "the environment's other builds or machines set the release."


class Pin(Struct, frozen=True):
    """torch or a companion, exactly as it must be locked."""

    name: str
    #: With the local tag, where the file has one. Empty where the solver is to pair it.
    version: str
    #: Whether one file serves all variants, so that any source's copy is right.
    variant_free: bool = False

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


class RequestedExtension(Struct, frozen=True):
    """A requested torch extension, and the ways in which it works with one build."""

    name: str
    specifier: SpecifierSet
    rows: tuple[Extension, ...]


class Candidate(Struct, frozen=True):
    """A build that runs, with the Python, pins and upper bounds that go with it."""

    build: Build
    python: str
    pins: tuple[Pin, ...]
    caps: tuple[Cap, ...]
    hosts: tuple[Host, ...]
    #: The other Pythons that the request and the build allow, the nearest to `python` first.
    other_pythons: tuple[str, ...] = ()
    extensions: tuple[RequestedExtension, ...] = ()
    substitutes: tuple[Substitute, ...] = ()
    #: The packages whose needs were known when the build was chosen.
    known: tuple[KnownPackage, ...] = ()
    #: False for a CUDA build that only stands in for a CPU build.
    uses_cuda: bool = False

    @property
    def versions(self) -> dict[str, str]:
        """The pinned versions, by package name."""
        return {pin.name: pin.version for pin in self.pins}

    @property
    def variant_free(self) -> list[str]:
        """The names of the pinned packages that have one file for all variants."""
        return [pin.name for pin in self.pins if pin.variant_free]

    @property
    def required_caps(self) -> list[Cap]:
        """The upper bounds on dependencies of the pinned packages, which are always installed."""
        names = {pin.name for pin in self.pins}
        return [cap for cap in self.caps if cap.needed_by in names]

    @property
    def lock_name(self) -> str:
        """The name of its lock's directory."""
        return f"{self.build.platform}-torch{series(self.build.torch)}-{self.build.variant}"


class Evaluation(Struct, frozen=True):
    """A build, and every reason why it cannot be used. It runs if there is none."""

    build: Build
    violations: tuple[Violation, ...]

    @property
    def causes(self) -> tuple[str, ...]:
        """The distinct codes of the violations, in order."""
        return tuple(dict.fromkeys(violation.cause for violation in self.violations))


class Rank(NamedTuple):
    """A build's sort key. Higher is better, and earlier fields count for more."""

    has_no_hazard: bool
    needs_no_override: bool
    is_preferred_release: bool
    release: tuple[int, ...]
    cuda_knows_gpus: bool
    is_preferred_variant: bool
    has_full_driver_support: bool
    is_usual_variant: bool
    toolkit: tuple[int, ...]
    is_default_source: bool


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
        if _is_left_to_solver(build, specifier):
            continue
        paired = matrix.companions(build, name)
        if not paired or pythons.is_missing(build, paired[0]):
            yield Violation(rules.NO_COMPANION, f"has no {name} for {build.platform}")
        elif specifier and not allowed_companions(build, name, constraints, matrix):
            text = f"goes with {name} {paired[0].version}, not {specifier}"
            yield Violation(rules.NO_COMPANION, text)


def _python_violations(build: Build, constraints: Constraints, matrix: Matrix) -> Iterator[Violation]:
    companions = _pinned_companions(build, constraints, matrix)
    possible = pythons.possible_pythons(build, companions, matrix)
    if not possible:
        yield Violation(rules.PYTHON_UNSUPPORTED, "has no usable Python")
    elif not pythons.allowed_pythons(possible, constraints):
        text = f"comes only for Python {possible[0]} to {possible[-1]}"
        yield Violation(rules.PYTHON_UNSUPPORTED, text)


def rank(
    build: Build,
    hosts: Sequence[Host],
    matrix: Matrix,
    release: str | None = None,
    variant: str | None = None,
) -> Rank:
    """Return the build's sort key on these hosts, given a preferred release and variant."""
    has_full_support = rules.has_full_driver_support(build, hosts, matrix)
    # The index's copy of PyPI's build comes right after PyPI's own. Short of full support, PyPI's
    # variant is preferred on Windows too: a newer CUDA would only be further from the driver.
    is_on_pypi = matrix.is_on_pypi(build, anywhere=not has_full_support)
    return Rank(
        has_no_hazard=not rules.hazards_on_any(build, hosts, matrix),
        needs_no_override=not any(needed_override(build, host, matrix) for host in hosts),
        is_preferred_release=build.torch == release,
        release=version_tuple(build.torch),
        cuda_knows_gpus=not any(rules.predated_gpus(build, host, matrix) for host in hosts),
        is_preferred_variant=build.variant == variant,
        has_full_driver_support=has_full_support,
        is_usual_variant=build.source != AMD_INDEX if build.gfx else build.source in WHEEL_SOURCES and is_on_pypi,
        toolkit=version_tuple(build.accelerator.version or "0"),
        is_default_source=build.source in (PYPI, CONDA_FORGE),
    )


def make_candidate(
    build: Build,
    hosts: Sequence[Host],
    constraints: Constraints,
    preferences: Preferences,
    matrix: Matrix,
) -> Candidate:
    """Return the candidate for a build in which `evaluate` found no violation."""
    companions = _pinned_companions(build, constraints, matrix)
    possible = pythons.possible_pythons(build, companions, matrix)
    allowed = pythons.allowed_pythons(possible, constraints)

    python = series(preferences.python or "")
    if python not in allowed:
        python = pythons.best_python(
            pythons.without_likely_gaps(allowed, build, companions),
            usual=matrix.usual_python(constraints.as_of),
            installed=() if constraints.as_of else preferences.installed,
        )

    requested_extensions = []
    for name, specifier in constraints.extensions.items():
        rows = extensions.usable_rows(name, specifier, build, hosts, constraints.toolkit, matrix)
        if rows:
            requested_extensions.append(RequestedExtension(name, specifier, tuple(rows)))

    uses_cuda = build.accelerator.is_cuda and not constraints.is_for_cpu
    substitutes = constraints.cpu_substitutes
    if uses_cuda:
        substitutes = tuple(gpu_substitutes(constraints.frameworks, build, hosts, matrix))

    return Candidate(
        build=build,
        python=constraints.python_patch or python,
        pins=_pins(build, companions, constraints),
        caps=tuple(caps_for(build, hosts, matrix)),
        hosts=tuple(hosts),
        other_pythons=pythons.alternatives(python, allowed),
        extensions=tuple(requested_extensions),
        substitutes=substitutes,
        known=constraints.known,
        uses_cuda=uses_cuda,
    )


def _pins(build: Build, companions: Sequence[Companion], constraints: Constraints) -> tuple[Pin, ...]:
    local_tag = f"+{build.variant}" if build.tagged else ""
    pins = [Pin("torch", build.torch + local_tag)]
    for companion in companions:
        version = companion.version
        if not (companion.variant_free or companion.untagged):
            version += local_tag
        pins.append(Pin(companion.package, version, companion.variant_free))
    for name, specifier in constraints.companions.items():
        if _is_left_to_solver(build, specifier):
            pins.append(Pin(name, version=""))
    return tuple(pins)


def caps_for(build: Build, hosts: Sequence[Host], matrix: Matrix) -> list[Cap]:
    """Return the upper bounds that the build needs on these hosts."""
    capabilities = rules.used_capabilities(build, hosts)
    return [cap for cap in matrix.caps if cap.applies_on(build, capabilities=capabilities)]


def as_index_candidate(candidate: Candidate, matrix: Matrix) -> Candidate | None:
    """Return the same candidate as PyTorch's index names it, if it is a CUDA build of PyPI's."""
    own = candidate.build
    if own.source != PYPI or not own.accelerator.is_cuda:
        return None
    for build in matrix.builds(own.platform):
        if build.source != PYTORCH_INDEX or not build.tagged:
            continue
        is_same_binary = (build.label, build.glibc, build.sass) == (own.label, own.glibc, own.sass)
        if is_same_binary and pythons.comes_for(build, series(candidate.python)):
            pins = tuple(_with_local_tag(pin, own.variant) for pin in candidate.pins)
            return replace(candidate, build=build, pins=pins)
    return None


def _with_local_tag(pin: Pin, variant: str) -> Pin:
    if pin.variant_free:
        return pin
    return replace(pin, version=f"{pin.version}+{variant}")


def allowed_companions(build: Build, name: str, constraints: Constraints, matrix: Matrix) -> list[Companion]:
    """Return the companion's releases that go with the build and that the request allows."""
    paired = matrix.companions(build, name)
    specifier = constraints.companions.get(name)
    if not specifier:
        return paired
    return [companion for companion in paired if specifier.contains(companion.version)]


def _pinned_companions(build: Build, constraints: Constraints, matrix: Matrix) -> list[Companion]:
    """Return the best release of each requested companion that envgen pins itself."""
    companions = []
    for name in matrix.companion_names:
        specifier = constraints.companions.get(name)
        if specifier is not None and not _is_left_to_solver(build, specifier):
            companions += allowed_companions(build, name, constraints, matrix)[:1]
    return companions


def _is_left_to_solver(build: Build, specifier: SpecifierSet) -> bool:
    """Return whether the solver picks the companion's version.

    conda-forge rebuilds its companions for several torch releases, so no table pairs them.
    """
    return build.source == CONDA_FORGE and not specifier
