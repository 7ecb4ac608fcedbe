"""Detecting this machine, and telling "no GPU" from "a GPU that cannot be read"."""

from __future__ import annotations

from msgspec.structs import replace

from envgen.errors import DriverBroken, DriverNotLoaded
from envgen.host import system
from envgen.host.driver import ask_driver
from envgen.host.model import Host, Reading


def detect_local() -> Reading:
    host = system.this_system()
    if host.os == "macos":
        return Reading(replace(host, gpus=()))
    try:
        report = ask_driver()
    except DriverNotLoaded:
        # Login nodes often have the driver's tools and no card.
        if system.has_nvidia_card() and not system.in_container():
            raise
        report = None
    if report and report.gpus:
        return Reading(replace(host, driver=report.driver, cuda=report.cuda, gpus=report.gpus), report.warnings)
    # A working driver that shows no GPU is a scheduler or a container withholding them.
    return Reading(replace(host, gpus=()), _without_gpu(host, driver_answers=report is not None))


def _without_gpu(host: Host, driver_answers: bool) -> tuple[str, ...]:
    if system.is_jetson():
        raise DriverBroken(
            "This is a Jetson board, and its driver cannot be read through NVML or nvidia-smi.",
            'Name the board, as in --gpu "Jetson AGX Orin", or pass --accelerator cpu.',
        )
    if host.wsl:
        return ("WSL gets its GPU from the Windows driver, and only in WSL 2. Install no Linux driver in it.",)
    if not system.has_nvidia_card():
        return ()
    if system.in_container():
        return ("The computer has an NVIDIA card, but this container was given none (docker run --gpus all).",)
    if driver_answers:
        return (
            "The computer has an NVIDIA card, but the driver shows none: either this job was given no GPU, "
            "or the driver does not support the card.",
        )
    raise DriverBroken(
        "This machine has an NVIDIA card, but no NVIDIA driver.",
        "Install the driver and reboot; no CUDA toolkit is needed. `envgen plan --gpu NAME` tells which drivers "
        "suit the card. For a CPU build instead, pass --accelerator cpu.",
    )
