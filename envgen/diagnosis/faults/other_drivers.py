"""What the GPUs of AMD and Intel need of a Linux system, and no wheel brings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from envgen.accelerator import AcceleratorKind
from envgen.diagnosis.case import Case
from envgen.diagnosis.loader import library_path
from envgen.diagnosis.registry import Evidence, fault
from envgen.host import system

_INTEL_LIBRARIES = ("libze_loader.so.1", "libze_intel_gpu.so.1")
_LIBRARY_DIRECTORIES = ("usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib", "usr/local/lib", "usr/local/lib64")


def _may_use(path: Path) -> bool:
    return os.access(path, os.R_OK | os.W_OK)


@fault(
    "gpu-device-denied",
    "The GPU's device files are missing, or you may not read and write them. torch then sees no GPU.",
    "Run `sudo usermod -aG render,video $USER`, and log in again. If /dev/kfd is missing, load the amdgpu driver. "
    "A container needs --device=/dev/kfd --device=/dev/dri.",
    local_only=True,
)
def _device_denied(case: Case) -> Iterator[Evidence]:
    if not case.host.has_amd_or_intel_gpu or case.host.driver_os != "linux":
        return
    facts = []
    kfd = system.ROOT / "dev/kfd"
    if case.host.gpu_kind is AcceleratorKind.ROCM and not _may_use(kfd):
        facts.append("/dev/kfd may not be used" if kfd.exists() else "/dev/kfd is missing")
    if not any(map(_may_use, (system.ROOT / "dev/dri").glob("renderD*"))):
        facts.append("no /dev/dri/renderD* may be used")
    if facts:
        yield Evidence(tuple(facts))


@fault(
    "intel-driver-missing",
    "Intel's user-space driver is not installed, so torch.xpu.is_available() is False.",
    "Install it from your distribution: on Ubuntu, `sudo apt install libze1 libze-intel-gpu1 intel-opencl-icd`.",
    local_only=True,
)
def _intel_driver_missing(case: Case) -> Iterator[Evidence]:
    if case.host.gpu_kind is not AcceleratorKind.XPU or case.host.os != "linux":
        return
    directories = [*library_path(), *(system.ROOT / name for name in _LIBRARY_DIRECTORIES)]
    missing = [name for name in _INTEL_LIBRARIES if not any((directory / name).exists() for directory in directories)]
    if missing:
        yield Evidence(tuple(f"{name} is not found" for name in missing))
