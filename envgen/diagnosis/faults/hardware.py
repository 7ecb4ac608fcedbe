"""Faults of the card itself, or of its absence."""

from __future__ import annotations

from collections.abc import Iterator

from envgen.diagnosis.case import Case
from envgen.diagnosis.messages import NO_CUDA
from envgen.diagnosis.registry import Evidence, fault
from envgen.errors import GpuLost


@fault(
    "no-nvidia-gpu",
    "The machine shows no NVIDIA GPU, so torch.cuda.is_available() is False and torch runs on the CPU.",
    "If that is expected, nothing is wrong. A container needs `--gpus all`, a cluster's job must ask for a "
    "GPU, and WSL needs version 2 and the Windows driver.",
    patterns=("Found no NVIDIA driver on your system",),
    only_without_gpu=True,
    severity="note",
)
def _no_gpu(case: Case) -> Iterator[Evidence]:
    # torch.cuda also serves ROCm.
    if case.host.gpus != () or case.has_amd_or_intel_build:
        return
    remedy = ""
    if case.host.os == "macos":
        remedy = 'On a Mac, torch uses the GPU as the device "mps".'
    # Without an NVIDIA card, the program is at fault for asking for CUDA.
    asked_for_cuda = filter(None, [case.log.find(NO_CUDA)])
    yield Evidence((f"the machine is {case.host}", *case.machine.warnings, *asked_for_cuda), remedy=remedy)


@fault(
    "gpu-lost",
    "The driver lists a GPU that it can no longer reach.",
    "Switch the machine off and on. If it happens again, look for Xid lines in `dmesg`, and check the card's power "
    "and cooling.",
    patterns=("has fallen off the bus", "Unable to determine the device handle for GPU"),
    explains=("driver-broken", "cuda-init-failed"),
)
def _gpu_lost(case: Case) -> Iterator[Evidence]:
    if warning := case.machine.lost_gpu_warning:
        yield Evidence(warning)
    error = case.machine.driver_error
    if isinstance(error, GpuLost):
        yield Evidence(error.message)


@fault(
    "half-precision-nan",
    "With the cuDNN of this build, half precision may give NaN on this card: black images, or NaN losses.",
    "Work in float32, or move to a newer build.",
    severity="warning",
)
def _half_precision(case: Case) -> Iterator[Evidence]:
    quirk = case.quirk("half-precision-nan")
    if case.build and quirk:
        yield Evidence(f"a {quirk.gpu} series card, and CUDA {case.build.cuda}")
