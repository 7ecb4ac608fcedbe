"""Detecting a machine, and telling "no GPU" from "a GPU that cannot be read"."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from envgen.accelerator import AcceleratorKind
from envgen.errors import DriverMissing, DriverNotLoaded
from envgen.host import system
from envgen.host.driver import ask_driver
from envgen.host.jetson import detect_board, read_board_files
from envgen.host.model import Detection, Host
from envgen.host.other_gpus import BusFacts, detect_cards, detect_other_gpus, read_bus
from envgen.host.reports import MachineReport
from envgen.matrix.loading import load_matrix


class Surroundings(Struct, frozen=True):
    """What explains why a driver shows no GPU."""

    card: bool = False
    container: bool = False


def detect_local() -> Detection:
    """Detect this machine. Raises DriverBroken if it has an NVIDIA card that cannot be read."""
    host = system.this_system()
    return detect_machine(
        host, read_board_files(), lambda: read_machine(host, ask_driver, _local_surroundings), lambda: read_bus(host)
    )


def detect_local_cards(kind: AcceleratorKind) -> Detection | None:
    """Detect this machine with the discrete cards of AMD or Intel alone. None if it has no usable one."""
    host = system.this_system()
    return detect_cards(host, read_bus(host), load_matrix(), kind)


def detect_machine(
    host: Host, board_files: Sequence[str], read_nvidia: Callable[[], Detection], get_bus: Callable[[], BusFacts]
) -> Detection:
    """Return the host with the GPUs that decide its build: a Jetson's, NVIDIA's, or else AMD's or Intel's."""
    board = detect_board(host, board_files, load_matrix()) if host.arch == "aarch64" else None
    # Boards before JetPack 6 have no NVML.
    if board and board.cuda:
        return Detection(board)
    try:
        detection = read_nvidia()
    except DriverMissing as error:
        # The card may only drive a screen, or belong to a virtual machine.
        cards = detect_cards(host, get_bus(), load_matrix())
        if cards is None:
            raise
        return replace(cards, warnings=(error.message, *cards.warnings))
    if detection.host.gpus or host.os == "macos":
        return detection
    if board:
        return Detection(board)

    other = detect_other_gpus(detection.host, get_bus(), load_matrix())
    # WSL cannot tell whether there is an NVIDIA card, so its warning is only a guess.
    if host.wsl and other.host.gpus:
        return other
    return replace(detection, host=other.host, warnings=(*detection.warnings, *other.warnings))


def _local_surroundings() -> Surroundings:
    return Surroundings(card=system.has_nvidia_card(), container=system.in_container())


def read_machine(
    host: Host, get_report: Callable[[], MachineReport | None], get_surroundings: Callable[[], Surroundings]
) -> Detection:
    """Return `host` with the GPUs that its driver reports, or with the reason why there are none."""
    without_gpu = replace(host, gpus=())
    if host.os == "macos":
        return Detection(without_gpu)
    try:
        report = get_report()
    except DriverNotLoaded:
        # Login nodes often have the driver's tools and no card.
        surroundings = get_surroundings()
        if surroundings.card and not surroundings.container:
            raise
        report = None

    if report and report.gpus:
        with_gpus = replace(host, driver=report.driver, cuda=report.cuda, gpus=report.gpus)
        return Detection(with_gpus, report.warnings, report.lost_gpu_warning)
    if report and report.warnings:
        # The driver itself said why it shows none.
        return Detection(without_gpu, report.warnings)
    # A working driver that shows no GPU is a scheduler or a container withholding them.
    warnings = _explain_missing_gpu(host, get_surroundings(), driver_answers=report is not None)
    return Detection(without_gpu, warnings)


def _explain_missing_gpu(host: Host, surroundings: Surroundings, driver_answers: bool) -> tuple[str, ...]:
    """Return the warnings for a machine that shows no GPU. Raises DriverBroken if it ought to show one."""
    if host.wsl:
        return ("WSL gets its GPU from the Windows driver, and only in WSL 2. Install no Linux driver in it.",)
    if not surroundings.card:
        return ()
    if surroundings.container:
        return ("The computer has an NVIDIA card, but this container was given none (docker run --gpus all).",)
    if driver_answers:
        return (
            "The computer has an NVIDIA card, but the driver shows none: either this job was given no GPU, "
            "or the driver does not support the card.",
        )
    raise DriverMissing(
        "This machine has an NVIDIA card, but no NVIDIA driver.",
        "Install the driver and reboot; no CUDA toolkit is needed. `envgen plan --gpu NAME` tells which drivers "
        "suit the card. For a CPU build instead, pass --accelerator cpu.",
    )
