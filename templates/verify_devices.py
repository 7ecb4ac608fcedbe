"""Finding the GPUs of NVIDIA, AMD, Intel and Apple."""

import argparse
import os
import re
import subprocess
from typing import Any, List, Optional

from verify_base import BUSY_ERRORS, PLANNED, Mismatch, Reason, Skipped, summarize, torch

VISIBILITY_VARIABLES = {
    "cuda": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
}
DISCRETE_INTEL_GPU = r"\b(A\d\d|B[5-9]\d)|Data Center"


def device_api(device: str) -> Any:
    """Return torch.cuda, torch.xpu or torch.mps. Early releases have no module for the last."""
    return getattr(torch, device.partition(":")[0], None)


def device_index(device: str) -> int:
    return int(device.partition(":")[2])


def describe_device(device: str) -> str:
    if device == "cpu":
        return f"CPU, {torch.get_num_threads()} threads"
    if device == "mps":
        return "Apple GPU, through Metal"
    card = device_api(device).get_device_properties(device_index(device))
    memory = f"{card.total_memory >> 20} MiB"
    if not PLANNED["cuda"]:
        return f"{card.name}, {memory}"
    capability = f"capability {card.major}.{card.minor}"
    return f"{card.name}, {capability}, {memory}, {card.multi_processor_count} multiprocessors"


def driver_gpu_count() -> int:
    """Return how many GPUs a process should see, according to nvidia-smi."""
    try:
        listed = subprocess.check_output(["nvidia-smi", "-L"], stderr=subprocess.STDOUT, timeout=30)
    except (OSError, subprocess.SubprocessError) as error:
        output = (getattr(error, "output", None) or b"").decode("utf-8", "replace")
        # On a login node it fails too, but for lack of a driver or a card, and in other words.
        if "Failed to initialize NVML" in output and "Not Loaded" not in output:
            raise Mismatch("nvidia-smi says: " + output, error_text=output) from None
        return 0
    # A process sees only one partition of a MIG card.
    if re.search(rb"^ +MIG \d", listed, re.MULTILINE):
        return 1
    return len(re.findall(rb"^GPU \d+:", listed, re.MULTILINE))


def cuda_device_count() -> int:
    """Return how many devices CUDA shows.

    torch.cuda.device_count() asks NVML, which counts whole cards under MIG.
    """
    if not torch.cuda.is_available():
        return 0
    count = getattr(getattr(torch, "_C", None), "_cuda_getDeviceCount", torch.cuda.device_count)
    return int(count())


def find_gpus(options: argparse.Namespace) -> List[str]:
    """Return the names of the devices to check. Raise Skipped if there is none."""
    accelerator = PLANNED["accelerator"]
    if accelerator == "cpu":
        apple = getattr(torch.backends, "mps", None)
        if not options.cpu_only and apple and apple.is_available():
            return ["mps"]
        raise Skipped("this is a CPU build")
    if options.cpu_only:
        raise Skipped("only the CPU was to be checked")

    if PLANNED["cuda"]:
        return [f"cuda:{index}" for index in range(count_nvidia_gpus(options))]
    return find_other_gpus(options.driver_gpus or 0)


def find_other_gpus(expected: int) -> List[str]:
    """Return AMD's or Intel's devices, less a built-in one beside a discrete one. Raise Mismatch if any is missing."""
    accelerator = PLANNED["accelerator"]
    # ROCm's devices go by CUDA's name.
    kind = "xpu" if accelerator == "xpu" else "cuda"
    api = getattr(torch, kind)
    indexes = list(range(api.device_count() if api.is_available() else 0))
    discrete = [index for index in indexes if not is_built_in(api.get_device_properties(index))]
    indexes = discrete or indexes

    hiding = [os.environ[name] for name in VISIBILITY_VARIABLES[kind] if name in os.environ]
    if hiding:
        expected = 0 if any(value.strip() in ("", "-1") for value in hiding) else min(expected, 1)
    if len(indexes) < expected:
        message = f"the machine has {expected} GPU(s) for {accelerator}, and torch sees {len(indexes)}"
        raise Mismatch(message, Reason.NO_INTEL_GPU if kind == "xpu" else Reason.NO_AMD_GPU)
    if not indexes:
        raise Skipped(f"torch sees no GPU for {accelerator}; check its driver, and the user's access to it")
    return [f"{kind}:{index}" for index in indexes]


def is_built_in(card: Any) -> bool:
    if PLANNED["accelerator"] == "xpu":
        return not re.search(DISCRETE_INTEL_GPU, card.name)
    target = getattr(card, "gcnArchName", "").partition(":")[0]
    return target in PLANNED["built_in_targets"] or bool(getattr(card, "is_integrated", False))


def count_nvidia_gpus(options: argparse.Namespace) -> int:
    """Return how many GPUs torch can use. Raise Mismatch if the driver shows more."""
    shown = options.driver_gpus
    if shown is None:
        shown = driver_gpu_count()
    seen = cuda_device_count()

    expected = shown
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        if not seen and visible.strip() in ("", "-1", "NoDevFiles"):
            raise Skipped("CUDA_VISIBLE_DEVICES hides every GPU")
        expected = min(shown, 1)
    if seen < expected:
        raise missing_gpus_error(shown, seen, visible)
    if not seen:
        raise Skipped("this machine has no GPU")
    return seen


def missing_gpus_error(shown: int, seen: int, visible: Optional[str]) -> Mismatch:
    """Return the error for GPUs that torch does not see, with what CUDA says when it is started."""
    message = f"the driver shows {shown} GPU(s), and torch sees {seen}"
    if visible is not None:
        message += f" (CUDA_VISIBLE_DEVICES is {visible})"
    try:
        torch.cuda.init()
    except Exception as error:
        return Mismatch(f"{message}: {summarize(error)}", error_text=summarize(error))
    return Mismatch(message)


def out_of_memory_error(device: Optional[str]) -> Optional[Exception]:
    """Try a large allocation, and return its error if the device is busy or full."""
    try:
        torch.zeros(128 << 20, device=device)
    except RuntimeError as error:
        if re.search(BUSY_ERRORS, str(error)):
            return error
    return None
