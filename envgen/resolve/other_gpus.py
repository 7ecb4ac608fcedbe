"""The rules for AMD's and Intel's GPUs. ROCm's code runs on exactly the target that it is compiled for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from envgen.accelerator import AcceleratorKind
from envgen.host.model import Host
from envgen.matrix.builds import AMD_INDEX, Build
from envgen.matrix.conditions import within
from envgen.matrix.other_gpus import GfxGap, GfxOverride
from envgen.matrix.tables import Matrix
from envgen.resolve.violation import GPU_TOO_NEW, GPU_TOO_OLD, GPU_UNSUPPORTED, Violation
from envgen.text import join_words
from envgen.versions import at_least

OVERRIDE_VARIABLE = "HSA_OVERRIDE_GFX_VERSION"


def targets_of(hosts: Sequence[Host]) -> list[str]:
    """Return the targets of the hosts' AMD GPUs."""
    return sorted({gpu.gfx for host in hosts for gpu in host.gpus or () if gpu.gfx})


def usable_targets(build: Build, matrix: Matrix) -> list[str]:
    """Return the targets that torch is compiled for, less those that its libraries lack."""
    return [target for target in build.gfx if not _gap(build, target, matrix)]


def _gap(build: Build, target: str, matrix: Matrix) -> GfxGap | None:
    version = build.accelerator.version or "0"
    return next((gap for gap in matrix.gfx_gaps if target in gap.targets.split() and within(version, gap.rocm)), None)


def needed_override(build: Build, host: Host, matrix: Matrix) -> GfxOverride | None:
    """Return the override with which the host runs a build that lacks a target of its own, if one is known to work."""
    targets = set(targets_of([host])) if build.gfx else set()
    if not targets or host.driver_os != "linux" or build.source == AMD_INDEX:
        return None
    usable = set(usable_targets(build, matrix))
    for row in () if targets <= usable else matrix.gfx_overrides:
        # The variable applies to every GPU.
        suits_all = targets <= {*row.targets.split(), row.runs_as}
        if suits_all and row.runs_as in usable and within(build.accelerator.version or "0", row.rocm):
            return row
    return None


def runtime_variables(build: Build, host: Host, matrix: Matrix) -> dict[str, str]:
    """Return the environment variables without which the build does not use the host's GPUs."""
    if override := needed_override(build, host, matrix):
        return {OVERRIDE_VARIABLE: override.version}
    return {"HSA_ENABLE_DXG_DETECTION": "1"} if host.wsl and build.accelerator.is_rocm else {}


def amd_violations(build: Build, host: Host, matrix: Matrix) -> Iterator[Violation]:
    if not build.gfx or needed_override(build, host, matrix):
        return
    for gpu in host.gpus_for(AcceleratorKind.ROCM):
        target = str(gpu.gfx)
        gap = _gap(build, target, matrix)
        if gap and (target in build.gfx or not gap.rocm):
            yield Violation(gap.cause, f"has no kernels that work on the {gpu}: {gap.why}")
        elif target not in build.gfx:
            usable = usable_targets(build, matrix)
            is_older = all(_age(target) < _age(other) for other in usable)
            text = f"has no kernels for the {gpu}, only for {join_words(usable)}"
            yield Violation(GPU_TOO_OLD if is_older else GPU_TOO_NEW, text)


def _age(target: str) -> int:
    return int(target.removeprefix("gfx"), 16)


def intel_violations(build: Build, host: Host, matrix: Matrix) -> Iterator[Violation]:
    for gpu in host.gpus_for(AcceleratorKind.XPU) if build.accelerator.kind is AcceleratorKind.XPU else ():
        card = next((card for card in matrix.intel_cards if card.chip == gpu.family), None)
        # A family that the matrix lacks is from a later envgen's host.
        if card is None:
            continue
        first = card.first_windows if host.os == "windows" else card.first_linux
        if card.support == "unsupported":
            yield Violation(GPU_TOO_OLD, f"does not support the {gpu}, only Arc and later GPUs")
        elif not first:
            yield Violation(GPU_UNSUPPORTED, f"is not validated for the {gpu} on {host.os.capitalize()}")
        elif not at_least(build.torch, first):
            yield Violation(GPU_TOO_NEW, f"does not support the {gpu}, as torch does from {first} on")
