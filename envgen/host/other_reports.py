"""Finding AMD's and Intel's GPUs in pasted text: rocminfo, amd-smi, xpu-smi, lspci -nn and collect_env."""

from __future__ import annotations

import re

from envgen.accelerator import GFX
from envgen.host import system
from envgen.host.model import Gpu
from envgen.host.other_gpus import amd_gpu, gpu_named, intel_gpu
from envgen.matrix.other_gpus import cards_with_id
from envgen.matrix.tables import Matrix

_AMD_ID = re.compile(r"^(?:chip id: ?\d+ ?\(0x|device_id: ?0x)([0-9a-f]{4})\b", re.MULTILINE)
_LSPCI_ID = re.compile(rf"\[({system.AMD}|{system.INTEL}):([0-9a-f]{{4}})\]")
#: Where a tool states a device's target. A build's own list of targets stands elsewhere.
_TARGET = re.compile(
    rf"^(?:name: ?|target_graphics_version: ?|gpu models and configuration:.*\(|)({GFX})(?:[:)]\S*)?$", re.MULTILINE
)
_INTEL_NAME = re.compile(r"(?:device name: ?|name='|^\* ?)(intel\(r\) [^'|,\n]*(?:graphics|gpu)[\w ]*)", re.I | re.M)


def other_gpus_in(text: str, matrix: Matrix) -> list[Gpu]:
    """Return the GPUs in the text, whose lines are plain. An id comes first: rocminfo prints an overridden target."""
    lower = text.lower()
    ids = [(system.AMD, device) for device in _AMD_ID.findall(lower)] + _LSPCI_ID.findall(lower)
    gpus = []
    for vendor, device in ids:
        if vendor == system.AMD and (amd := cards_with_id(device, matrix.amd_cards)):
            gpus.append(amd_gpu(amd))
        elif vendor == system.INTEL and (intel := cards_with_id(device, matrix.intel_cards)):
            gpus.append(intel_gpu(intel))
    if gpus:
        return gpus
    # rocm_agent_enumerator calls the processor gfx000.
    gpus = [Gpu(gfx=target) for target in _TARGET.findall(lower) if target != "gfx000"]
    names = dict.fromkeys(name.strip() for name in _INTEL_NAME.findall(text))
    return gpus + [gpu for name in names if (gpu := gpu_named(name, matrix))]
