"""This machine, or the machines that --host, --gpu, --driver and --platform describe."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from msgspec.structs import replace

from envgen.errors import BadInput, DriverBroken
from envgen.host.jetson import cuda_of_jetpack
from envgen.host.model import Detection, Host, parse_platform
from envgen.host.naming import identify, needs_arm, parse_gpu
from envgen.host.system import this_system
from envgen.matrix.loading import load_matrix
from envgen.session.machine_query import MachineQuery, StrPath
from envgen.text import read_stream, read_text


def this_machine() -> Detection:
    """Detect this machine, and fill in the capabilities that its driver does not report."""
    from envgen.host.local import detect_local

    detection = detect_local()
    return replace(detection, host=identify(detection.host, load_matrix()))


def detect_described(query: MachineQuery) -> list[Detection]:
    """Return the machines that the query describes, or else this one."""
    if not query.is_described:
        return [this_machine()]
    if query.hosts:
        bases = [_described(source, query.platform) for source in query.hosts]
    elif query.platform:
        bases = [Detection(Host(*parse_platform(query.platform)))]
    else:
        bases = [Detection(_local_base(query))]

    detections = []
    for base in bases:
        host = identify(apply_overrides(base.host, query), load_matrix())
        detections.append(replace(base, host=host))
    return detections


def _described(source: StrPath | Host, platform: str | None) -> Detection:
    from envgen.host.described import parse_host

    if isinstance(source, Host):
        system, arch = parse_platform(platform or source.platform)
        return Detection(replace(source, os=system, arch=arch))
    text, origin = read_pasted(source, "--host")
    return parse_host(text, origin, load_matrix(), platform, this_system().os)


def read_pasted(source: StrPath, flag: str) -> tuple[str, str]:
    """Return a file's text, or for `-` that of standard input, and its name for messages."""
    if source != "-":
        return read_text(Path(source)), str(source)
    if sys.stdin.isatty():
        raise BadInput(f"{flag} - reads standard input, and nothing is piped in.", "Pipe the text in, or name a file.")
    return read_stream(sys.stdin.buffer, "Standard input"), "Standard input"


def apply_overrides(host: Host, query: MachineQuery) -> Host:
    """Return the host with the GPUs and the driver that the query names."""
    if gpus := query.gpus:
        host = replace(host, gpus=tuple(map(parse_gpu, gpus)))
        if not query.platform:
            host = _on_the_gpus_platform(host)
    if jetpack := re.fullmatch(r"(?i)\s*(?:jetpack|jp)[ -]?(\d{1,2}(?:\.\d{1,2}){0,2})\s*", query.driver or ""):
        host = replace(host, driver=None, cuda=cuda_of_jetpack(jetpack[1], load_matrix()))
    elif driver := query.driver:
        number = _driver_number(driver)
        host = replace(host, driver=number, cuda=None)
        if any(gpu.gfx or gpu.family for gpu in identify(host, load_matrix()).gpus or ()):
            # Only NVIDIA's driver limits the builds.
            host = replace(host, driver=None)
        elif int(number.partition(".")[0]) < 100:
            raise BadInput(
                f"--driver {driver} looks like a CUDA version.",
                'Give the number that nvidia-smi shows as "Driver Version", such as 580.65.',
            )
    if host.os == "macos" and host.gpus:
        raise BadInput(
            "PyTorch uses no NVIDIA GPU on macOS, nor one of AMD's or Intel's.",
            "Name that machine's system with --platform.",
        )
    return host


def _on_the_gpus_platform(host: Host) -> Host:
    """Return the host as Linux on Arm if a GPU comes only with Arm and the host is some other system."""
    is_arm = host.arch != "x86_64" and host.os != "macos"
    if is_arm or not needs_arm(host.gpus or (), load_matrix()):
        return host
    return Host("linux", "aarch64", driver=host.driver, cuda=host.cuda, gpus=host.gpus)


def _driver_number(text: str) -> str:
    """Return NVIDIA's number for a `--driver` value.

    Windows' Device Manager shows 560.94 as 32.0.15.6094: the last five digits are NVIDIA's number.
    """
    if windows := re.fullmatch(r"\d\d?\.\d\d?\.1(\d)\.(\d{1,4})", text.strip(), re.ASCII):
        digits = windows[1] + windows[2].zfill(4)
        return f"{digits[:3]}.{digits[3:]}"
    return text.strip().lstrip("Rr")


def _local_base(query: MachineQuery) -> Host:
    """Return the host that `--gpu` and `--driver` alone apply to.

    That is this system, with its GPUs and driver too if the flags are about them and not another machine's.
    """
    system = this_system()
    if query.gpus and query.driver:
        return system
    try:
        local = this_machine().host
    except DriverBroken:
        return system
    described = identify(apply_overrides(system, query), load_matrix())
    named = {gpu.chip for gpu in described.gpus or ()}
    present = {gpu.chip for gpu in local.gpus or ()}
    if present and named <= present and described.platform == local.platform:
        return local
    return system
