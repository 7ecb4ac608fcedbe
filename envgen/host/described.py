"""Machines that are described rather than detected: host JSON and pasted reports."""

from __future__ import annotations

import json
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.host.jetson import cuda_of_release
from envgen.host.model import FORMAT, Detection, Gpu, Host, parse_platform
from envgen.host.naming import needs_arm
from envgen.host.other_gpus import deciding_gpus
from envgen.host.other_reports import other_gpus_in
from envgen.host.reports import MachineReport, driver_fault, parse_report, plain_lines
from envgen.matrix.tables import Matrix
from envgen.stored import check_format

MAX_GPUS = 1024
_HOW_TO_DESCRIBE = "On that machine run `envgen detect --json`, or `nvidia-smi`, and save all that it prints."


def parse_host(
    text: str,
    origin: str,
    matrix: Matrix,
    platform: str | None,
    own_os: str,
    platform_advice: str = "--platform changes that",
) -> Detection:
    """Parse host JSON, or the output of nvidia-smi or collect_env. Errors name `origin`.

    `platform` overrides what the text says. If neither names a system, `own_os` is assumed, and a warning ends
    with `platform_advice`.
    """
    text = re.sub(r"(?m)^```\w*$", "", text)
    if text.lstrip().startswith(("{", "[{")):
        host = _from_json(text, origin, platform)
        _check_gpu_count(host.gpus, origin)
        return Detection(host)

    report = parse_report(text)
    if cuda_of_jetson := cuda_of_release(text, matrix):
        report, platform = replace(report, cuda=cuda_of_jetson), platform or "linux-aarch64"
    others = [] if report.gpus else other_gpus_in("\n".join(plain_lines(text)), matrix)
    _check_gpu_count(report.gpus or tuple(others), origin)
    if not (report.driver or report.cuda or report.gpus or others):
        _check_report_without_gpu(report, text, origin)
    warnings = list(report.warnings)
    if platform is None:
        platform = _likely_platform(report, matrix, own_os)
        if report.os is None:
            warnings.append(f"{origin} names no system, so {platform} is assumed. {platform_advice}.")
    host = _from_report(report, platform)
    if others:
        host = replace(host, gpus=deciding_gpus(others, host, matrix))
    if host.has_amd_or_intel_gpu:
        # xpu-smi has a "Driver Version" too. Only NVIDIA's limits the builds.
        host = replace(host, driver=None, cuda=None)
    return Detection(host, tuple(warnings))


def _check_gpu_count(gpus: tuple[Gpu, ...] | None, origin: str) -> None:
    if len(gpus or ()) > MAX_GPUS:
        remedy = f"It must describe one machine. {_HOW_TO_DESCRIBE}"
        raise BadInput(f"{origin} lists more than {MAX_GPUS} GPUs.", remedy)


def _check_report_without_gpu(report: MachineReport, text: str, origin: str) -> None:
    """Raise an error if the text is a complaint of nvidia-smi's, or is no report at all."""
    if fault := driver_fault(text):
        raise fault.with_context(f"{origin}:")
    if "is not a valid field to query" in text:
        raise BadInput(
            f"{origin} holds only the complaint of an older nvidia-smi about the query; the GPU is fine.",
            "Run plain `nvidia-smi` instead.",
        )
    if report.os is None:
        raise BadInput(
            f"{origin} is not host JSON, nor output of nvidia-smi, rocminfo or collect_env.", _HOW_TO_DESCRIBE
        )


def _likely_platform(report: MachineReport, matrix: Matrix, own_os: str) -> str:
    """Return the report's platform, filling in what it does not state.

    The default is `own_os` on x86_64. It is Linux on a Mac, and Linux on Arm for a GPU that comes only with Arm.
    """
    if needs_arm(report.gpus or (), matrix):
        return f"{report.os or 'linux'}-{report.arch or 'aarch64'}"
    # Whoever runs nvidia-smi is not on a Mac.
    usual_os = "linux" if own_os == "macos" else own_os
    return f"{report.os or usual_os}-{report.arch or 'x86_64'}"


def _from_report(report: MachineReport, platform: str) -> Host:
    system, arch = parse_platform(platform)
    is_linux = system == "linux"
    return Host(
        os=system,
        arch=arch,
        glibc=report.glibc if is_linux else None,
        wsl=report.wsl and is_linux,
        driver=report.driver,
        cuda=report.cuda,
        gpus=report.gpus,
        macos=report.macos,
    )


def _from_json(text: str, origin: str, platform: str | None) -> Host:
    try:
        # Numbers stay text, or a glibc of 2.30 would become 2.3.
        data = _normalised(json.loads(text, parse_float=str, parse_int=str, parse_constant=str))
        if isinstance(data, dict):
            check_format(data.pop("format", FORMAT), FORMAT, origin)
        return _to_host(data, origin, platform)
    except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(f"{origin} is not valid host JSON: {error}.", _HOW_TO_DESCRIBE) from error


def _to_host(data: Any, origin: str, platform: str | None) -> Host:
    try:
        if isinstance(data, dict):
            data.pop("warnings", None)
            if platform or ("os" in data and "arch" in data):
                data["os"], data["arch"] = parse_platform(platform or f"{data['os']}-{data['arch']}")
        return msgspec.convert(data, Host, strict=False)
    except BadInput as error:
        raise error.with_context(f"{origin}:") from error


def _normalised(value: Any) -> Any:
    """Return JSON data with lower-case keys and trimmed text. A null or empty field is dropped."""
    if isinstance(value, dict):
        return {key.strip().lower(): _normalised(item) for key, item in value.items() if item not in (None, "")}
    if isinstance(value, list):
        return [_normalised(item) for item in value]
    if isinstance(value, str):
        return value.strip()
    return value
