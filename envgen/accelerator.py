"""What a torch build computes on."""

from __future__ import annotations

import re
from enum import Enum
from functools import cache

from msgspec import Struct

#: The name of an AMD GPU's target, such as gfx90a or gfx1100.
GFX = r"gfx[0-9]{1,2}[0-9a-f]{2}"


class AcceleratorKind(Enum):
    CPU = "cpu"
    CUDA = "cuda"
    ROCM = "rocm"
    XPU = "xpu"
    #: A variant that this envgen has never heard of.
    UNKNOWN = "unknown"


#: The makers of the GPUs that each kind of build is for.
MAKERS = {AcceleratorKind.CUDA: "NVIDIA", AcceleratorKind.ROCM: "AMD", AcceleratorKind.XPU: "Intel"}
KIND_NAMES = {AcceleratorKind.CUDA: "CUDA", AcceleratorKind.ROCM: "ROCm", AcceleratorKind.XPU: "XPU"}


class Accelerator(Struct, frozen=True):
    """The kind of hardware that a build is compiled for, and the version of its toolkit."""

    kind: AcceleratorKind
    #: The version of CUDA or ROCm, such as 12.6.
    version: str | None = None

    @property
    def is_cpu(self) -> bool:
        return self.kind is AcceleratorKind.CPU

    @property
    def is_cuda(self) -> bool:
        return self.kind is AcceleratorKind.CUDA

    @property
    def is_rocm(self) -> bool:
        return self.kind is AcceleratorKind.ROCM

    @property
    def is_amd_or_intel(self) -> bool:
        return self.kind in (AcceleratorKind.ROCM, AcceleratorKind.XPU)

    @property
    def cuda_version(self) -> str | None:
        return self.version if self.is_cuda else None


@cache
def parse_accelerator(variant: str) -> Accelerator:
    """Return the accelerator that a variant such as `cpu`, `cu126` or `rocm6.4` stands for."""
    if cuda := re.fullmatch(r"cu(\d+)(\d)", variant):
        return Accelerator(AcceleratorKind.CUDA, f"{cuda[1]}.{cuda[2]}")
    if variant.startswith("rocm"):
        return Accelerator(AcceleratorKind.ROCM, variant.removeprefix("rocm") or None)
    plain_kinds = {"cpu": AcceleratorKind.CPU, "xpu": AcceleratorKind.XPU}
    return Accelerator(plain_kinds.get(variant, AcceleratorKind.UNKNOWN))
