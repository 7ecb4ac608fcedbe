"""Searching for the closest build that runs, by relaxing a request step by step."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.accelerator import parse_accelerator
from envgen.host.model import Host
from envgen.matrix.builds import ANY_ROCM, Build
from envgen.matrix.tables import Matrix
from envgen.resolve import pythons, rules
from envgen.resolve.candidate import make_candidate
from envgen.resolve.constraints import Constraints
from envgen.resolve.evaluation import allowed_releases, evaluate, running_builds
from envgen.resolve.ranking import Preferences, rank
from envgen.text import join_words


class Move(Struct, frozen=True):
    """A build that runs, and what must change in the request to get it."""

    build: Build
    #: The new values. Each is None, or empty, where the request's can stay.
    torch: str | None
    accelerator: str | None
    python: str | None
    unpinned: tuple[str, ...]
    left_out: tuple[str, ...]
    #: Whether the request allows no release but the build's.
    same_release: bool

    def __str__(self) -> str:
        values = {"--torch": self.torch, "--accelerator": self.accelerator, "--python": self.python}
        flags = " ".join(f"{flag} {value}" for flag, value in values.items() if value)
        changes = [f"pass {flags}"] if flags else []
        changes += [f"unpin {name}" for name in self.unpinned]
        changes += [f"leave out {name}" for name in self.left_out]
        return f"{self.build.label}: {join_words(changes)}"


def fully_supports(build: Build, hosts: Sequence[Host], matrix: Matrix) -> bool:
    """Return whether the build's CUDA knows every GPU, and no hazard applies."""
    if any(rules.predated_gpus(build, host, matrix) for host in hosts):
        return False
    return not rules.hazards_on_any(build, hosts, matrix)


def closest_move(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix, in_full: bool) -> Move | None:
    """Return the smallest change that gives a build which runs.

    With `in_full`, the build must also support the GPUs fully.
    """
    relaxations = _relaxations(constraints)
    if in_full:
        # --nearest never leaves a package out, so another release is tried before that.
        relaxations.sort(key=lambda relaxed: (-len(relaxed.extensions), -len(relaxed.companions)))
    for relaxed in relaxations:
        builds = running_builds(hosts, relaxed, matrix)
        if in_full:
            builds = [build for build in builds if fully_supports(build, hosts, matrix)]
        if builds:
            build = _closest_build(builds, hosts, constraints, matrix)
            return _move_to(build, hosts, constraints, relaxed, matrix)
    return None


def _relaxations(constraints: Constraints) -> list[Constraints]:
    """Return looser constraints, smallest change first.

    The Python is freed first, then the pins, the variant and the release. Extensions go last.
    """
    any_version = SpecifierSet()
    # A variant is freed within its kind: nobody who asks for ROCm can use CUDA.
    accelerator = parse_accelerator(constraints.variant or "")
    variant = ANY_ROCM if accelerator.is_rocm else None if accelerator.is_cuda else constraints.variant

    any_python = replace(constraints, pythons=None, python_patch=None)
    unpinned = replace(
        any_python,
        companions=dict.fromkeys(constraints.companions, any_version),
        extensions=dict.fromkeys(constraints.extensions, any_version),
        paired=dict.fromkeys(constraints.paired, any_version),
    )
    no_companions = replace(unpinned, companions={})
    same_release = [
        unpinned,
        replace(unpinned, variant=variant),
        no_companions,
        replace(no_companions, variant=variant),
    ]
    # Keeping a pinned Python or companion is not worth a more distant release.
    any_release = [replace(step, torch=any_version, as_of=None) for step in same_release]

    steps = [any_python, *same_release, *any_release]
    if constraints.extensions:
        steps += [replace(step, extensions={}) for step in steps]
    return steps


def _closest_build(builds: Sequence[Build], hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> Build:
    """Return the build whose release is nearest to a requested one, avoiding hazards."""
    position = matrix.releases.index
    requested = [position(release) for release in allowed_releases(constraints, matrix)]

    def nearness(build: Build) -> tuple[object, ...]:
        own = position(build.torch)
        distance = min(abs(own - other) for other in requested)
        ranking = rank(build, hosts, matrix)
        return ranking.has_no_hazard, -distance, ranking

    return max(builds, key=nearness)


def _move_to(
    build: Build,
    hosts: Sequence[Host],
    constraints: Constraints,
    relaxed: Constraints,
    matrix: Matrix,
) -> Move:
    """Describe what must change in `constraints` for a build that was found under `relaxed`."""
    releases = allowed_releases(constraints, matrix)
    conflicting = _conflicting_packages(build, hosts, constraints, relaxed, matrix)
    kept = {*relaxed.companions, *relaxed.extensions, *relaxed.paired}
    python = _new_python(build, hosts, constraints, relaxed, matrix)
    return Move(
        build=build,
        torch=None if build.torch in releases else build.torch,
        accelerator=None if build.is_variant(constraints.variant or build.variant) else build.variant,
        python=python,
        unpinned=tuple(name for name in conflicting if name in kept),
        left_out=tuple(name for name in conflicting if name not in kept),
        same_release=releases == [build.torch],
    )


def _conflicting_packages(
    build: Build,
    hosts: Sequence[Host],
    constraints: Constraints,
    relaxed: Constraints,
    matrix: Matrix,
) -> list[str]:
    """Return the companions, extensions and paired packages that the build cannot have as they were requested."""
    bare = replace(relaxed, companions={}, extensions={}, paired={})
    trials = []
    for name, specifier in constraints.companions.items():
        trials.append((name, replace(bare, companions={name: specifier})))
    for name, specifier in constraints.extensions.items():
        trials.append((name, replace(bare, extensions={name: specifier})))
    for name, specifier in constraints.paired.items():
        trials.append((name, replace(bare, paired={name: specifier})))
    return [name for name, trial in trials if evaluate(build, hosts, trial, matrix).violations]


def _new_python(
    build: Build,
    hosts: Sequence[Host],
    constraints: Constraints,
    relaxed: Constraints,
    matrix: Matrix,
) -> str | None:
    """Return the Python to change to, or None if the requested one can stay."""
    with_requested_python = replace(relaxed, pythons=constraints.pythons)
    if not evaluate(build, hosts, with_requested_python, matrix).violations:
        return None
    pinned = constraints.pythons[-1] if constraints.pythons else None
    candidate = make_candidate(build, hosts, relaxed, Preferences(python=pinned), matrix)
    # The project's other pins are likeliest to have wheels for a Python close to the pinned one.
    reference = pinned or candidate.python
    options = (candidate.python, *candidate.other_pythons)
    return min(options, key=lambda python: pythons.distance(python, reference))
