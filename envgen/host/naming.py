"""From a GPU's name to its compute capability, without guessing."""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec.structs import replace

from envgen.accelerator import GFX, AcceleratorKind
from envgen.errors import BadInput
from envgen.host.jetson import cuda_of_driver
from envgen.host.model import Gpu, Host
from envgen.host.other_gpus import deciding_gpus, gpu_named
from envgen.matrix.gpus import is_cut_off
from envgen.matrix.tables import Matrix
from envgen.text import join_words

_HOW_TO_NAME = (
    "On that machine, `nvidia-smi -L` prints the full name and `envgen detect --json` everything. "
    "Pass the name or the compute capability, as in --gpu 8.6."
)
_OTHER_MAKERS = re.compile(r"(?i)\b(amd|radeon|instinct|rx ?\d|intel|arc|iris)")


def parse_gpu(text: str) -> Gpu:
    """Parse a `--gpu` value: a name, a capability as `8.6` or `sm_86`, or a target as `gfx1100`."""
    text = text.strip()
    match = re.fullmatch(r"(\d\d?)\.(\d)", text) or re.fullmatch(r"sm_?(\d\d?)(\d)", text.lower())
    if match:
        return Gpu(capability=f"{int(match[1])}.{match[2]}")
    if target := re.fullmatch(rf"({GFX})(:[\w:+-]*)?", text.lower()):
        return Gpu(gfx=target[1])
    return Gpu(name=text)


def needs_arm(gpus: Iterable[Gpu], matrix: Matrix) -> bool:
    """Return whether one of the GPUs is sold only with an Arm processor."""
    for gpu in gpus:
        if gpu.gfx or gpu.family or _OTHER_MAKERS.search(gpu.name or ""):
            continue
        if gpu.name:
            models = matrix.catalogue.matches(gpu.name)
        else:
            models = matrix.catalogue.with_capability(gpu.capability or "")
        if models and all(model.arch == "aarch64" for model in models):
            return True
    return False


def identify(host: Host, matrix: Matrix) -> Host:
    """Return the host with each missing capability filled in, if all the models that the name could mean agree."""
    if not host.gpus:
        return host
    gpus = [_identify_gpu(gpu, matrix) for gpu in host.gpus]
    if any(gpu.gfx or gpu.family for gpu in gpus) and len({gpu.chip for gpu in gpus}) > 1:
        nvidia = [gpu for gpu in gpus if gpu.kind is AcceleratorKind.CUDA]
        gpus = nvidia or list(deciding_gpus(gpus, host, matrix)) or gpus[:1]
    host = replace(host, gpus=tuple(gpus))
    is_jetson = any(
        matrix.architectures[gpu.capability].tegra for gpu in gpus if gpu.capability in matrix.architectures
    )
    if is_jetson and host.driver and not host.cuda:
        return replace(host, cuda=cuda_of_driver(host.driver, matrix))
    return host


def _identify_gpu(gpu: Gpu, matrix: Matrix) -> Gpu:
    if gpu.chip:
        return gpu
    name = gpu.name or ""
    is_of_other_maker = _OTHER_MAKERS.search(name) is not None
    capabilities = () if is_of_other_maker else matrix.catalogue.capabilities(name)
    if not capabilities:
        return gpu_named(name, matrix) or gpu
    if len(capabilities) != 1:
        return gpu
    return replace(gpu, capability=capabilities[0])


def unknown_gpu_error(host: Host, matrix: Matrix) -> BadInput | None:
    """Return the error that explains why a GPU of this host has no capability, or None if all have one."""
    name = next((gpu.name for gpu in host.gpus or () if not gpu.chip), None)
    if name is None:
        return None
    if _OTHER_MAKERS.search(name):
        return BadInput(
            f"No one AMD or Intel GPU is named {name[:80]!r}.",
            'Give the whole model, as in --gpu "RX 7900 XTX" or "Arc B580", or the target, as in --gpu gfx1100. '
            "On that machine, `envgen detect --json` prints everything.",
        )
    if is_cut_off(name):
        return BadInput(f"The GPU's name is cut off ({name!r}), and the rest decides the build.", _HOW_TO_NAME)
    models = matrix.catalogue.matches(name)
    if models:
        examples = {model.capabilities: model.name for model in reversed(models)}
        options = [f"{model} ({join_words(numbers, 'or')})" for numbers, model in examples.items()]
        return BadInput(
            f"The GPU name {name!r} is ambiguous: it could be {join_words(options[:4], 'or')}.", _HOW_TO_NAME
        )
    similar = matrix.catalogue.similar(name)
    hint = f" Similar names: {join_words(similar, 'or')}." if similar else ""
    return BadInput(f"No NVIDIA GPU named {name[:80]!r} is known.{hint}", _HOW_TO_NAME)
