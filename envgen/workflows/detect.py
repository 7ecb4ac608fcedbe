"""`detect`: this machine, or the ones that the options describe."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envgen.errors import BadInput, DriverBroken
from envgen.host.model import Host, Reading, parse_platform
from envgen.host.naming import identify, parse_gpu, unidentified
from envgen.host.system import this_system
from envgen.matrix.tables import load_matrix
from envgen.progress import Progress
from envgen.text import read_stream, read_text
from envgen.workflows.options import MachineOptions, StrPath, begin

if TYPE_CHECKING:
    from typing_extensions import Unpack


def detect(**options: Unpack[MachineOptions]) -> Reading:
    """Read this machine, or the one host that is described. Raises DriverBroken rather than report no GPU."""
    begin(options, MachineOptions)
    if len(options.get("hosts", ())) > 1:
        raise BadInput("detect reads one machine at a time.", "Give --host once.")
    reading = _readings(options)[0]
    doubt = unidentified(reading.host, load_matrix())
    return replace(reading, warnings=(*reading.warnings, f"{doubt.message} {doubt.remedy}")) if doubt else reading


def is_described(options: MachineOptions) -> bool:
    return any(options.get(key) for key in ("hosts", "gpus", "driver", "platform"))


def machines(options: MachineOptions, progress: Progress, gpu_matters: bool = True) -> list[Host]:
    """The hosts to plan for, each with every GPU's capability known."""
    try:
        readings = _readings(options)
    except DriverBroken as error:
        if gpu_matters or is_described(options):
            raise
        readings = [Reading(this_system(), (error.message,))]
    for host, warnings in ((reading.host, reading.warnings) for reading in readings):
        if gpu_matters and (doubt := unidentified(host, load_matrix())):
            raise doubt
        progress.step("Machine", str(host))
        for text in warnings:
            progress.warn(text)
    return list(dict.fromkeys(reading.host for reading in readings))


def this_machine() -> Reading:
    from envgen.host.local import detect_local

    reading = detect_local()
    return replace(reading, host=identify(reading.host, load_matrix()))


def _readings(options: MachineOptions) -> list[Reading]:
    if not is_described(options):
        return [this_machine()]
    matrix = load_matrix()
    platform = options.get("platform")
    readings = [_described(each, platform) for each in options.get("hosts", ())]
    readings = readings or [Reading(Host(*parse_platform(platform)) if platform else _here_in_part(options))]
    return [replace(reading, host=identify(_overridden(reading.host, options), matrix)) for reading in readings]


def _described(source: StrPath | Host, platform: str | None) -> Reading:
    from envgen.host.described import parse_host

    if isinstance(source, Host):
        system, arch = parse_platform(platform or source.platform)
        return Reading(replace(source, os=system, arch=arch))
    if source == "-" and sys.stdin.isatty():
        raise BadInput(
            "--host - reads standard input, and nothing is piped in.", "Try: nvidia-smi | envgen plan --host -"
        )
    origin = "Standard input" if source == "-" else str(source)
    text = read_stream(sys.stdin.buffer, origin) if source == "-" else read_text(Path(source))
    return parse_host(text, origin, load_matrix(), platform, this_system().os)


def _overridden(host: Host, options: MachineOptions) -> Host:
    if gpus := options.get("gpus"):
        host = replace(host, gpus=tuple(map(parse_gpu, gpus)))
    if driver := options.get("driver"):
        host = replace(host, driver=driver.strip().lstrip("Rr"), cuda=None)
        if int(driver.strip().lstrip("Rr").partition(".")[0]) < 100:
            raise BadInput(
                f"--driver {driver} looks like a CUDA version.",
                'Give the number that nvidia-smi shows as "Driver Version", such as 580.65.',
            )
    if host.os == "macos" and host.gpus:
        raise BadInput("PyTorch uses no NVIDIA GPU on macOS.", "Name that machine's system with --platform.")
    return host


def _here_in_part(options: MachineOptions) -> Host:
    """This system, and its GPUs and driver too if the flags are about them and not another machine's."""
    system, matrix = this_system(), load_matrix()
    if not (options.get("gpus") and options.get("driver")):
        with suppress(DriverBroken):
            here = this_machine().host
            named = identify(_overridden(system, options), matrix).gpus or ()
            if here.gpus and {gpu.capability for gpu in named} <= {gpu.capability for gpu in here.gpus}:
                return here
    return system
