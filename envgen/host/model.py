"""A machine, as far as it decides which build runs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, Struct, UnsetType, to_builtins

from envgen.accelerator import GFX, MAKERS, AcceleratorKind
from envgen.errors import BadInput
from envgen.versions import is_dotted

FORMAT = 1
_SYSTEMS = {"linux": "Linux", "windows": "Windows", "macos": "macOS"}
_OS_ALIASES = {"win": "windows", "win32": "windows", "darwin": "macos", "osx": "macos", "mac": "macos"}
_X86 = ("x86_64", "amd64", "x64", "x86-64", "64")
_ARM = ("aarch64", "arm64")


def _check_version(field: str, value: str | None, example: str, min_parts: int, max_parts: int) -> None:
    if value is not None and not is_dotted(value, min_parts, max_parts):
        raise BadInput(f"{value[:60]!r} is not a {field}.", f"Write it like {example}.")


class Gpu(Struct, frozen=True, forbid_unknown_fields=True):
    """A GPU. It has a name, or what decides its builds, or both."""

    name: str | None = None
    capability: str | None = None
    memory_mib: int | None = None
    #: Whether the card is partitioned, in which case a process sees one partition.
    mig: bool = False
    #: An AMD GPU's target, such as gfx1100, and an Intel GPU's family. The first release refuses a host with either.
    gfx: str | UnsetType = UNSET
    family: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.gfx and not re.fullmatch(GFX, self.gfx):
            raise BadInput(f"{self.gfx[:60]!r} is not a gfx target.", "Write it like gfx1100.")
        if not (self.name or self.chip):
            raise BadInput("A GPU needs a name or a capability.", "`nvidia-smi -L` prints the names.")
        _check_version("compute capability", self.capability, "8.6", 2, 2)

    @property
    def chip(self) -> str | None:
        """Its compute capability, its gfx target or its family."""
        return self.capability or self.gfx or self.family or None

    @property
    def kind(self) -> AcceleratorKind:
        """The kind of build that can use it."""
        if self.gfx:
            return AcceleratorKind.ROCM
        return AcceleratorKind.XPU if self.family else AcceleratorKind.CUDA

    def __str__(self) -> str:
        if not self.name:
            return (
                f"GPU of capability {self.capability}" if self.capability else f"{MAKERS[self.kind]} GPU ({self.chip})"
            )
        name = self.name.removeprefix("NVIDIA ")
        return f"{name} ({self.chip})" if self.chip else name


class Host(Struct, frozen=True, forbid_unknown_fields=True):
    """A machine's system, driver and GPUs.

    A field that is None is unknown, and constrains nothing. A machine without a GPU has `gpus == ()`.
    """

    os: str
    arch: str
    glibc: str | None = None
    wsl: bool = False
    driver: str | None = None
    #: The newest CUDA level that the driver supports; not an installed toolkit.
    cuda: str | None = None
    gpus: tuple[Gpu, ...] | None = None
    macos: str | None = None
    musl: bool = False

    def __post_init__(self) -> None:
        _check_version("glibc version", self.glibc, "2.35", 2, 3)
        _check_version("driver version", self.driver, "580.65.06", 1, 4)
        _check_version("CUDA version", self.cuda, "12.4", 2, 2)
        _check_version("macOS version", self.macos, "14.5", 1, 3)

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.arch}"

    @property
    def driver_os(self) -> str:
        """The system whose driver numbers apply. WSL takes Linux wheels and the Windows driver."""
        return "windows" if self.wsl else self.os

    @property
    def known_gpus(self) -> list[tuple[Gpu, str]]:
        """One GPU of each known capability, with that capability."""
        first: dict[str, Gpu] = {}
        for gpu in self.gpus or ():
            if gpu.capability:
                first.setdefault(gpu.capability, gpu)
        return [(gpu, capability) for capability, gpu in first.items()]

    @property
    def gpu_kind(self) -> AcceleratorKind | None:
        """The kind of build that its GPUs need, or None if it is not known to have any."""
        return self.gpus[0].kind if self.gpus else None

    @property
    def has_amd_or_intel_gpu(self) -> bool:
        return self.gpu_kind in (AcceleratorKind.ROCM, AcceleratorKind.XPU)

    def gpus_for(self, kind: AcceleratorKind) -> list[Gpu]:
        """One GPU of each chip that this kind of build can use."""
        return list({gpu.chip: gpu for gpu in self.gpus or () if gpu.kind is kind}.values())

    def has_hardware_of(self, other: Host) -> bool:
        """Return whether this may be the same machine as `other`, before or after a change of driver or system."""
        if self.platform != other.platform or self._capabilities() != other._capabilities():
            return False
        own_names = self._detected_names()
        other_names = other._detected_names()
        return not own_names or not other_names or own_names == other_names

    def _capabilities(self) -> set[str | None] | None:
        if self.gpus is None:
            return None
        return {gpu.chip for gpu in self.gpus}

    def _detected_names(self) -> set[str | None]:
        """Return the GPUs' names, leaving out typed ones, which may be any part of the real name."""
        return {gpu.name for gpu in self.gpus or () if gpu.memory_mib}

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **to_builtins(self)}

    def __str__(self) -> str:
        return ", ".join([*self._describe_system(), *self._describe_gpus(), *self._describe_driver()])

    def _describe_system(self) -> Iterator[str]:
        name = f"{_SYSTEMS.get(self.os, self.os)} {self.arch}"
        yield f"{name} (WSL)" if self.wsl else name
        if self.musl:
            yield "musl"
        elif self.glibc:
            yield f"glibc {self.glibc}"

    def _describe_gpus(self) -> Iterator[str]:
        if self.gpus is None:
            yield "GPU unknown"
        elif not self.gpus:
            yield "no NVIDIA GPU"
        else:
            for name, count in Counter(map(str, self.gpus)).items():
                yield name if count == 1 else f"{count} x {name}"

    def _describe_driver(self) -> Iterator[str]:
        if self.driver and self.cuda:
            yield f"driver {self.driver} (CUDA {self.cuda})"
        elif self.driver:
            yield f"driver {self.driver}"
        elif self.cuda:
            yield f"a driver for CUDA {self.cuda}"


class Detection(Struct, frozen=True):
    """A host, and the warnings from detecting it."""

    host: Host
    warnings: tuple[str, ...] = ()
    #: The one of `warnings` that says that the driver cannot reach some of its GPUs.
    lost_gpu_warning: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {**self.host.to_json(), "warnings": list(self.warnings)}


def parse_platform(text: str) -> tuple[str, str]:
    """Return (os, arch) for `linux-x86_64`, `win-64`, `Darwin-arm64` and the like."""
    system, _, machine = text.strip().lower().partition("-")
    system = _OS_ALIASES.get(system, system)
    if system not in _SYSTEMS or machine not in _X86 + _ARM:
        raise BadInput(
            f"{text[:60]!r} is not a system and processor that PyTorch comes for.",
            "Use linux-x86_64, linux-aarch64, windows-x86_64, windows-arm64, macos-arm64 or macos-x86_64.",
        )
    if machine in _X86:
        return system, "x86_64"
    arm_name = "aarch64" if system == "linux" else "arm64"
    return system, arm_name
