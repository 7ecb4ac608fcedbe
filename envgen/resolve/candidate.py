"""A build that runs, completed with its Python, its companions and its upper bounds."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.host.model import Host
from envgen.matrix.builds import (
    CONDA_FORGE,
    PYPI,
    PYTORCH_INDEX,
    Build,
    Cap,
    Companion,
    Extension,
)
from envgen.matrix.tables import Matrix
from envgen.resolve import extensions, pythons, rules
from envgen.resolve.constraints import Constraints
from envgen.resolve.known_needs import KnownPackage
from envgen.resolve.ranking import Preferences
from envgen.resolve.substitutes import Substitute, gpu_substitutes
from envgen.versions import series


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


def make_candidate(
    build: Build,
    hosts: Sequence[Host],
    constraints: Constraints,
    preferences: Preferences,
    matrix: Matrix,
) -> Candidate:
    """Return the candidate for a build in which `evaluate` found no violation."""
    companions = pinned_companions(build, constraints, matrix)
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
        if is_left_to_solver(build, specifier):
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


def pinned_companions(build: Build, constraints: Constraints, matrix: Matrix) -> list[Companion]:
    """Return the best release of each requested companion that envgen pins itself."""
    companions = []
    for name in matrix.companion_names:
        specifier = constraints.companions.get(name)
        if specifier is not None and not is_left_to_solver(build, specifier):
            companions += allowed_companions(build, name, constraints, matrix)[:1]
    return companions


def is_left_to_solver(build: Build, specifier: SpecifierSet) -> bool:
    """Return whether the solver picks the companion's version.

    conda-forge rebuilds its companions for several torch releases, so no table pairs them.
    """
    return build.source == CONDA_FORGE and not specifier
