"""How to ask a conda channel for exactly one build.

A CUDA selector is not enough: if the CUDA build does not solve, conda silently takes the CPU one.
"""

from __future__ import annotations

from collections.abc import Iterable

from envgen.matrix.builds import Build, Companion, Recipe
from envgen.matrix.tables import Matrix
from envgen.resolve.candidate import Candidate
from envgen.resolve.rules import is_tegra


def _recipe(build: Build, matrix: Matrix) -> Recipe:
    kind = _kind(build, matrix)
    return next(recipe for recipe in matrix.recipes if recipe.kind == kind and recipe.applies_to(build))


def _kind(build: Build, matrix: Matrix) -> str:
    if not build.accelerator.is_cuda:
        return "cpu"
    if all(is_tegra(capability, matrix) for capability in build.sass):
        return "tegra"
    return "cuda"


def channels_for(build: Build, matrix: Matrix, packages: Iterable[str] = ()) -> list[str]:
    """Return the channels that the build and the named companions need, by priority.

    The first has torch itself.
    """
    channels = _recipe(build, matrix).channels.split()
    channels += [companion.channel for companion in companions_with_channel(build, matrix, packages)]
    return list(dict.fromkeys(channels))


def companions_with_channel(build: Build, matrix: Matrix, packages: Iterable[str]) -> list[Companion]:
    """Return those of the named companions that need a channel which torch itself does not."""
    companions = []
    for name in packages:
        companions += matrix.companions(build, name)
    return [companion for companion in companions if companion.channel]


def family_specs(candidate: Candidate, matrix: Matrix) -> list[tuple[str, str, str]]:
    """Return the name, version and build pattern of torch and each companion. `*` means any."""
    build = candidate.build
    recipe = _recipe(build, matrix)
    specs = []
    for pin in candidate.pins:
        if pin.name == "torch":
            pattern = recipe.build
        elif pin.variant_free:
            pattern = ""
        else:
            pattern = recipe.companion_build
        name = matrix.conda_name(pin.name) + recipe.suffix
        specs.append((name, pin.version or "*", _filled(pattern, build) or "*"))
    return specs


def companion_constraints(build: Build, matrix: Matrix) -> list[str]:
    """Return constraints that hold the companions to the build's variant.

    Without them, a companion that another package brings in would come as a CPU build.
    """
    pattern = _filled(_recipe(build, matrix).companion_build, build)
    if not pattern:
        return []
    constraints = []
    for name in matrix.companion_names:
        if not any(companion.variant_free for companion in matrix.companions(build, name)):
            constraints.append(f"{name} * {pattern}")
    return constraints


def torch_specs(candidate: Candidate, matrix: Matrix) -> list[str]:
    """Return the specs for torch, its companions, its CUDA selector and its upper bounds.

    They are spelt in the way that conda, mamba and conda-lock all read.
    """
    build = candidate.build
    family = [" ".join(parts).removesuffix(" *") for parts in family_specs(candidate, matrix)]
    selectors = _filled(_recipe(build, matrix).selector, build).split()
    upper_bounds = [f"{cap.package} {cap.limit}" for cap in candidate.required_caps]
    return [*family, *selectors, *upper_bounds]


def _filled(pattern: str, build: Build) -> str:
    return pattern.format(cuda=build.cuda, flat=build.variant.removeprefix("cu"))
