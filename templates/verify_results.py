"""Deciding the status of one check, and of the whole report."""

import re
from typing import Any, Dict, List, Optional

from verify_base import BUSY_ERRORS, PLANNED, CheckError, Reason, Result, summarize
from verify_hints import hint_for

# Importing a package, or a backward pass on the CPU, can start CUDA too. There, the error must
# name CUDA.
CUDA_BUSY_ERRORS = r"CUDA (error: )?out of memory|busy or unavailable|cudaErrorMemoryAllocation"
# Apple's and Intel's devices still lack some of torch's operations.
NOT_IMPLEMENTED_ERRORS = r"NotImplementedError|not currently (implemented|supported)"


def make_result(
    name: str,
    device: Optional[str],
    status: str,
    detail: str,
    reason: Optional[str] = None,
    error_text: str = "",
) -> Result:
    """Return a check's result. A failure that is not the build's fault is skipped, or a warning."""
    hint = ""
    if status == "failed":
        if is_gpu_busy(name, device, error_text):
            status = "skipped"
            reason = Reason.BUSY
            detail = "the GPU is busy or full: " + detail
        elif is_optional_feature(name, device, reason, error_text):
            status = "warning"
        else:
            hint = hint_for(name, reason, error_text)
    return dict(
        name=name,
        device=device,
        status=status,
        detail=detail,
        hint=hint,
        reason=reason,
        error_text=error_text,
    )


def result_of_error(name: str, device: Optional[str], error: Exception) -> Result:
    """Return the result of a check that raised `error`."""
    detail = summarize(error)
    if isinstance(error, CheckError):
        return make_result(name, device, error.status, detail, error.reason, error.error_text)
    return make_result(name, device, "failed", detail, error_text=detail)


def is_gpu_busy(name: str, device: Optional[str], error_text: str) -> bool:
    if device == "cpu" or name.startswith(("package:", "imports:")):
        return bool(re.search(CUDA_BUSY_ERRORS, error_text))
    return bool(device and re.search(BUSY_ERRORS, error_text))


def is_optional_feature(name: str, device: Optional[str], reason: Optional[str], error_text: str) -> bool:
    """Return whether what failed is something that a healthy device may lack."""
    if name == "half" and reason != Reason.TIMEOUT:
        return True
    is_apple_or_intel = (device or "").startswith(("mps", "xpu"))
    return is_apple_or_intel and bool(re.search(NOT_IMPLEMENTED_ERRORS, error_text))


def make_report(results: List[Result]) -> Dict[str, Any]:
    """Return the report that --json prints. A GPU that was busy for any check is not checked."""
    gpus = {result["device"] for result in results} - {None, "cpu"}
    busy = {result["device"] for result in results if result["reason"] == Reason.BUSY}
    gpu_checked = bool(gpus - busy)

    checks = []
    for result in results:
        check = dict(result)
        # It only served the decisions, and the detail quotes it.
        check.pop("error_text", None)
        if check["name"] == "gpu" and gpus and not gpu_checked:
            check.update(status="skipped", detail="every GPU is busy or full", reason=Reason.ALL_BUSY)
        checks.append(check)

    if any(check["status"] == "failed" for check in checks):
        status = "failed"
    elif gpu_checked or PLANNED["accelerator"] == "cpu":
        status = "passed"
    else:
        status = "gpu-not-checked"
    return dict(status=status, checks=checks, gpu_checked=gpu_checked)
