"""Builds that do not suit a GPU of AMD's or Intel's."""

from __future__ import annotations

import os
from collections.abc import Iterator

from envgen.accelerator import MAKERS
from envgen.diagnosis import remedies
from envgen.diagnosis.case import Case
from envgen.diagnosis.messages import REBUILD
from envgen.diagnosis.registry import Evidence, Severity, fault, message_fault
from envgen.matrix.builds import AMD_INDEX
from envgen.resolve import rules
from envgen.resolve.other_gpus import OVERRIDE_VARIABLE, needed_override, targets_of, usable_targets
from envgen.resolve.violation import GPU_UNSUPPORTED


@fault(
    "other-makers-gpu",
    "This build is for another maker's GPU than the machine has.",
    REBUILD,
    explains=("no-nvidia-gpu",),
)
def _other_maker(case: Case) -> Iterator[Evidence]:
    build, kind = case.build, case.host.gpu_kind
    if build is None or build.accelerator.kind not in MAKERS:
        return
    facts = (f"torch is {build.label}", f"the machine is {case.host}")
    maker = MAKERS[build.accelerator.kind]
    if kind and kind is not build.accelerator.kind:
        message = f"This build is for an {maker} GPU, and cannot use the machine's {MAKERS[kind]} card."
        # Beside an NVIDIA card, which decides, the machine may well have the other maker's too.
        severity: Severity | None = None if case.host.has_amd_or_intel_gpu else "warning"
        yield Evidence(facts, message, remedies.rebuild(case), severity)
    elif kind is None and build.accelerator.is_amd_or_intel:
        message = f"This build is for an {maker} GPU, and none was found. Whether it fits one is not checked."
        yield Evidence(facts, message, "`envgen doctor --deep` runs kernels on any that torch sees.", "note")


@fault(GPU_UNSUPPORTED, "No build of torch works on this GPU.", "Use the CPU build: pass --accelerator cpu.")
def _unsupported(case: Case) -> Iterator[Evidence]:
    for violation in rules.violations(case.build, case.host, case.matrix) if case.build else ():
        if violation.cause == GPU_UNSUPPORTED:
            yield Evidence(f"the machine is {case.host}", f"This torch {violation.text}.")


message_fault(
    __name__,
    "xpu-build-missing",
    "The program asks for an Intel GPU, and this torch is not the xpu build.",
    "`envgen install --accelerator xpu` puts that build into the environment.",
    "Torch not compiled with XPU enabled",
)


def _override(case: Case) -> str | None:
    """Return the override that the environment's programs get."""
    own = case.env.record.variables.get(OVERRIDE_VARIABLE) if case.env.record else None
    return own or (os.environ.get(OVERRIDE_VARIABLE) if case.machine.is_local else None)


@fault(
    "gfx-override-missing",
    "This ROCm build has no kernels for the card's own target. It runs there only with HSA_OVERRIDE_GFX_VERSION.",
    REBUILD,
)
def _override_missing(case: Case) -> Iterator[Evidence]:
    needed = needed_override(case.build, case.host, case.matrix) if case.build else None
    if needed and _override(case) != needed.version:
        remedy = f"Set {OVERRIDE_VARIABLE}={needed.version}, with which the card runs as {needed.runs_as}."
        # A report does not show the variable.
        is_certain = case.machine.is_local or bool(case.log.find("invalid device function"))
        yield Evidence(f"the machine is {case.host}", remedy=remedy, severity=None if is_certain else "note")


@fault(
    "gfx-override-stale",
    "HSA_OVERRIDE_GFX_VERSION makes the card take another target's code, although this build has its own.",
    "Unset it, and remove it from your shell's profile.",
    local_only=True,
)
def _override_stale(case: Case) -> Iterator[Evidence]:
    value, targets = _override(case), targets_of([case.host])
    if not (value and targets and case.build and set(targets) <= set(usable_targets(case.build, case.matrix))):
        return
    major, *rest = (int(part) if part.isdecimal() else 0 for part in value[:20].split("."))
    named = f"gfx{major}{''.join(f'{part:x}' for part in rest)}"
    if targets != [named]:
        # With kernels for that target too, it may well run.
        is_usable = named in usable_targets(case.build, case.matrix) and case.build.source != AMD_INDEX
        is_harmless = is_usable and any(
            row.runs_as == named and set(targets) <= set(row.targets.split()) for row in case.matrix.gfx_overrides
        )
        facts = (f"{OVERRIDE_VARIABLE} is {value[:20]}", f"the machine is {case.host}")
        remedy = f"Run {remedies.unset(case, OVERRIDE_VARIABLE)}, and remove it from your shell's profile."
        yield Evidence(facts, remedy=remedy, severity="warning" if is_harmless else None)


@fault(
    "gfx-kernels-missing",
    "AMD's own build of torch has its kernels in a package for each target, and this card's is not installed.",
    "Ask for torch with the card's extra, as in torch[device-gfx1100].",
    patterns=("hipErrorInvalidImage",),
)
def _device_package_missing(case: Case) -> Iterator[Evidence]:
    if case.env.prefix and (missing := case.missing_device_packages):
        yield Evidence(tuple(f"{name} is not installed" for name in missing), remedy=remedies.rebuild(case))
