"""What every check uses: the plan, torch, and the errors by which a check reports its result."""

import importlib
import json
import re
import sys
from pathlib import Path
from typing import Any, Dict, Optional

# fmt: off
PLANNED: Dict[str, Any] = json.loads(r'''{{ planned }}''')
# fmt: on
# One check's entry in the report.
Result = Dict[str, Any]
# Set by check_import, and only in a worker process.
torch: Any = None

BUSY_ERRORS = (
    r"out of memory|busy or unavailable|ALLOC_FAILED|cudaErrorMemoryAllocation|OUT_OF_MEMORY|RESOURCE_EXHAUSTED"
)
# cuBLAS and cuDNN say no more than this when they cannot get memory.
VAGUE_ERRORS = (
    r"STATUS_(NOT_INITIALIZED|INTERNAL_ERROR|EXECUTION_FAILED)"
    r"|Unable to find a valid cuDNN algorithm|unable to find an engine"
)


def load_plan() -> None:
    """Complete PLANNED with what changes with the packages: from this script, or else from plan.json beside it."""
    file = Path(sys.argv[0]).with_name("plan.json")
    if PLANNED["plan"] is None and file.is_file():
        PLANNED["plan"] = json.loads(file.read_bytes())
    plan = PLANNED["plan"] or {}
    pinned = [re.split(r"-cpu|[^\w-]", pin.split("::")[-1])[0] for pin in plan.get("target", {}).get("packages", ())]
    PLANNED["companions"] = [name for name in PLANNED["known_companions"] if name in pinned]
    PLANNED["packages"] = plan.get("direct", [])
    PLANNED["imports"] = plan.get("imports", [])
    PLANNED["toolkit"] = plan.get("toolkit", False)
    PLANNED["on_cpu"] = plan.get("on_cpu", [])
    PLANNED["wheels_use_cuda"] = plan.get("uses_cuda", False)


class Reason:
    """The codes in a result's `reason`. Decisions read these, and never the `detail`."""

    BUSY = "busy"
    NO_AMD_GPU = "no-amd-gpu"
    NO_INTEL_GPU = "no-intel-gpu"
    ALL_BUSY = "all-busy"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    NO_CUDNN = "no-cudnn"
    NOT_INSTALLED = "not-installed"
    NO_ATTENTION_KERNELS = "no-attention-kernels"
    CPU_FALLBACK = "cpu-fallback"
    NEEDS_LIBRARY_PATH = "needs-library-path"
    TORCH_DISABLED = "torch-disabled"
    NO_FFMPEG = "no-ffmpeg"
    NO_COMPILER = "no-compiler"


class CheckError(Exception):
    """A check's own account of why it did not pass.

    `error_text` is the part of the message that torch or another program wrote. Only that part is
    searched for known causes.
    """

    status = "failed"

    def __init__(self, message: str, reason: Optional[str] = None, error_text: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.error_text = error_text


class Mismatch(CheckError):
    """The check ran, and its result is wrong."""


class CpuFallback(Mismatch):
    """A package that was to use a GPU would compute on the CPU."""

    def __init__(self, cause: str, error_text: str = "") -> None:
        message = f"{cause}, and falls back to the CPU"
        super().__init__(f"{message}: {error_text}" if error_text else message, Reason.CPU_FALLBACK, error_text)


class Skipped(CheckError):
    """The check cannot run here, which says nothing about the build."""

    status = "skipped"


class Inconclusive(CheckError):
    """Something went wrong that need not be the environment's fault."""

    status = "warning"


def shorten(text: str, kept: int = 300) -> str:
    """Return both ends of a long text: a compiler gives the cause before or after the source."""
    text = " ".join(text.split())
    if len(text) <= 2 * kept:
        return text
    return text[:kept] + " [...] " + text[-kept:]


def summarize(error: BaseException) -> str:
    """Return the error as one line of limited length."""
    if isinstance(error, CheckError):
        # It can quote the summary of another error, which must stay whole.
        return shorten(str(error), 500)
    return f"{type(error).__name__}: {shorten(str(error))}"


def describe_exit(status: int) -> str:
    """Return how a process ended. Windows' codes are known in hexadecimal, such as 0xC0000005."""
    if status < 0:
        return f"signal {-status}"
    if status >= 2**31:
        return f"exit status 0x{status:08X}"
    return f"exit status {status}"


def check_import(device: str) -> str:
    """Import torch, for every later check."""
    global torch
    torch = importlib.import_module("torch")
    return f"torch {torch.__version__} on Python {sys.version.split()[0]}"
