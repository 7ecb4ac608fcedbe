"""Finding AMD's and Intel's GPUs in pasted text: rocminfo, amd-smi, xpu-smi, lspci -nn and collect_env."""

from __future__ import annotations

import re

from envgen.accelerator import GFX
from envgen.host import system
from envgen.host.model import Gpu
from envgen.host.other_gpus import amd_gpu, gpu_named, intel_gpu
from envgen.host.reports import driver_fault
from envgen.matrix.other_gpus import cards_with_id
from envgen.matrix.tables import Matrix

#: The line with which rocminfo, amd-smi, xpu-smi or collect_env starts on a device.
_DEVICE_START = re.compile(r"^(?=agent \d+$|gpu: ?\d+$|\| \d+ \||\* \[\d+\] _xpu)", re.I | re.M)
_AMD_ID = re.compile(r"^(?:chip id: ?\d+ ?\(0x|device_id: ?0x)([0-9a-f]{4})\b", re.MULTILINE)
#: A field of its own, the name of a GPU that the driver has no name for, or the end of xpu-smi's UUID.
_INTEL_ID = re.compile(
    r"(?:pci device id: ?0x|_xpudeviceproperties.*device_id=0x|intel\(r\) graphics \[0x)([0-9a-f]{3,4})\b"
    rf"|uuid: ?[0-9a-f-]{{28}}([0-9a-f]{{4}}){system.INTEL}\b"
)
_LSPCI_ID = re.compile(rf"\[({system.AMD}|{system.INTEL}):([0-9a-f]{{4}})\]")
#: A display controller. Its model is in brackets after the chip, if lspci knows it.
_LSPCI_NVIDIA = re.compile(rf"\[03\d\d\]: (?:.*?\[)?([^][\n]+)\]? \[{system.NVIDIA}:[0-9a-f]{{4}}\]")
#: Where a tool states a device's target. A build's own list of targets stands elsewhere.
_TARGET = re.compile(
    rf"^(?:name: ?|target_graphics_version: ?|gpu models and configuration:.*\(|)({GFX})(?:[:)]\S*)?$", re.MULTILINE
)
_INTEL_NAME = re.compile(r"(?:device name: ?|name='|^\* ?)(intel\(r\) [^'|,\n]*(?:graphics|gpu)[\w ]*)", re.I | re.M)


def other_gpus_in(text: str, matrix: Matrix) -> list[Gpu]:
    """Return the GPUs in the text, whose lines are plain. If lspci lists cards of NVIDIA's, they alone count."""
    if nvidia := _LSPCI_NVIDIA.findall(text):
        return [] if driver_fault(text) else [Gpu(name) for name in nvidia]
    before, *devices = _DEVICE_START.split(text)
    # collect_env lists the GPUs on the board, and then those that torch sees.
    return (
        _gpus_with_ids(_LSPCI_ID.findall(text.lower()), matrix)
        or [gpu for device in devices for gpu in _gpus_in_part(device, matrix)]
        or _gpus_in_part(before, matrix)
    )


def _gpus_in_part(text: str, matrix: Matrix) -> list[Gpu]:
    """Return the GPUs in a part of a report. An id comes first: rocminfo prints an overridden target."""
    lower = text.lower()
    ids = [(system.AMD, device) for device in _AMD_ID.findall(lower)]
    intel_ids = dict.fromkeys((field or in_uuid).zfill(4) for field, in_uuid in _INTEL_ID.findall(lower))
    ids += [(system.INTEL, device) for device in intel_ids]
    if gpus := _gpus_with_ids(ids, matrix):
        return gpus
    # rocm_agent_enumerator calls the processor gfx000.
    gpus = [Gpu(gfx=target) for target in _TARGET.findall(lower) if target != "gfx000"]
    names = dict.fromkeys(name.strip() for name in _INTEL_NAME.findall(text))
    return gpus + [gpu for name in names if (gpu := gpu_named(name, matrix))]


def _gpus_with_ids(ids: list[tuple[str, str]], matrix: Matrix) -> list[Gpu]:
    gpus = []
    for vendor, device in ids:
        if vendor == system.AMD and (amd := cards_with_id(device, matrix.amd_cards)):
            gpus.append(amd_gpu(amd))
        elif vendor == system.INTEL and (intel := cards_with_id(device, matrix.intel_cards)):
            gpus.append(intel_gpu(intel))
    return gpus
