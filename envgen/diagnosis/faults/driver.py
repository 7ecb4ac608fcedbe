"""Faults that keep NVIDIA's driver from showing the GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from envgen.diagnosis.case import Case
from envgen.diagnosis.messages import CUDA_INIT_FAILED, DRIVER_COMBINATION
from envgen.diagnosis.registry import Evidence, fault
from envgen.errors import DriverMissing, DriverNotLoaded, DriverVersionMismatch
from envgen.host import system
from envgen.host.cuda import DRIVER_MISMATCH
from envgen.matrix.gpus import Chips
from envgen.resolve.advice import branch_of, last_driver
from envgen.text import join_words, read_or_empty
from envgen.versions import version_tuple

_SMI_FAILED = "NVIDIA-SMI has failed because it couldn...t communicate with the NVIDIA driver"
_NO_DEVICES = "No devices were found"
_NOT_RUNNING = ("driver-not-loaded", "driver-broken", "driver-shows-no-gpu", "no-nvidia-gpu")
#: Distributions fall back on nouveau where NVIDIA's module does not load.
_NOT_LOADED = (*_NOT_RUNNING, "nouveau-owns-gpu")
#: Where distributions put the kernel module, under /lib/modules/KERNEL.
_MODULE_DIRECTORIES = (
    "updates",
    "updates/dkms",
    "extra",
    "extra/*",
    "extramodules",
    "weak-updates/*",
    "kernel/nvidia*",
    "kernel/drivers/video",
)


def _driver_version_in(text: str) -> str | None:
    match = re.search(r"(?<!\d)(?<!\d\.)\d{3,4}\.\d{1,4}(\.\d{1,4})?\b", text)
    return match[0] if match else None


def loaded_module() -> str:
    """Return the version line of NVIDIA's loaded kernel module. It is empty if none is loaded."""
    return read_or_empty(system.ROOT / "proc/driver/nvidia/version").partition("\n")[0]


def _library_version(case: Case) -> str | None:
    """Return the version of the driver's own libcuda, not of one for forward compatibility."""
    if case.uses_compat:
        return None
    return _driver_version_in(Path(case.libcuda).name)


def _idle_cards(case: Case) -> list[Path]:
    """Return the NVIDIA cards on the PCI bus, if this system should drive them and shows no GPU."""
    if case.host.gpus or case.host.wsl or system.in_container():
        return []
    return system.pci_devices(system.NVIDIA)


def _generations(case: Case) -> Iterator[tuple[str, Chips]]:
    """Yield the generation of each idle card, as a fact and as the matrix's row."""
    for card in _idle_cards(case):
        device = read_or_empty(card / "device").removeprefix("0x")
        if chips := case.matrix.chips(device):
            yield f"the card's PCI id, {device}, belongs to the {chips.generation} generation", chips


def _installed_modules() -> dict[str, Path]:
    """Return the files of NVIDIA's kernel module, by the kernel release that each was built for."""
    root = system.ROOT / "lib/modules"
    modules = {}
    for directory in _MODULE_DIRECTORIES:
        for name in ("nvidia", "nvidia-current"):
            for path in root.glob(f"*/{directory}/{name}.ko*"):
                kernel = path.relative_to(root).parts[0]
                modules[kernel] = path
    return modules


def _running_kernel() -> str:
    return read_or_empty(system.ROOT / "proc/sys/kernel/osrelease")


def _last_supported_series(case: Case) -> Iterator[tuple[str, str]]:
    """Yield the last driver series of cards that NVIDIA has dropped, each with a fact that names the card.

    The oldest detected card comes first. On this machine, the cards on the PCI bus follow.
    """
    if dropped := last_driver(case.host, case.matrix):
        yield dropped[0], f"the card is the {dropped[1]}"
    if not case.machine.is_local:
        return
    for fact, chips in _generations(case):
        if last_series := case.matrix.architectures[chips.capability].last_driver:
            yield last_series, fact


@fault(
    "driver-too-new",
    "The installed driver no longer supports this card.",
    "Install the last series that does; `envgen plan --gpu NAME` names it.",
    patterns=("NVRM: No NVIDIA GPU found", "supported through the NVIDIA ... Legacy drivers"),
    explains=(*_NOT_LOADED, "secure-boot-blocks-module", "closed-modules-needed"),
)
def _driver_too_new(case: Case) -> Iterator[Evidence]:
    driver = case.host.driver
    if not driver and case.machine.is_local:
        driver = _driver_version_in(loaded_module()) or _library_version(case)
    if not driver:
        return
    for last_series, fact in _last_supported_series(case):
        installed_series = branch_of(driver, last_series, case.host)
        if version_tuple(installed_series) > version_tuple(last_series):
            remedy = f"Install a driver of the {last_series} series, the last for this card, and pin it."
            yield Evidence((fact, f"the driver is {driver}"), remedy=remedy)


@fault(
    "open-modules-needed",
    "This card works only with NVIDIA's open kernel modules, and the closed ones are loaded.",
    "Install the driver's -open package in place of this one, and reboot.",
    patterns=("requires use of the NVIDIA open kernel modules", _NO_DEVICES),
    explains=_NOT_RUNNING,
    local_only=True,
)
def _open_modules_needed(case: Case) -> Iterator[Evidence]:
    module = loaded_module()
    for fact, chips in _generations(case):
        if chips.open_modules == "yes" and module and "Open" not in module:
            yield Evidence((fact, module))


@fault(
    "closed-modules-needed",
    "NVIDIA's open kernel modules are loaded, and this card is too old for them.",
    "Install the driver's package without -open in place of this one, and reboot.",
    patterns=("is not supported by open...nvidia.ko",),
    explains=_NOT_RUNNING,
    local_only=True,
)
def _closed_modules_needed(case: Case) -> Iterator[Evidence]:
    module = loaded_module()
    for fact, chips in _generations(case):
        if chips.open_modules == "no" and "Open" in module:
            yield Evidence((fact, module))


@fault(
    "driver-library-mismatch",
    "The driver's libraries and its loaded kernel module are different versions, as they are after an update.",
    "Reboot. If they still differ, the driver's packages are half upgraded: install them again. torch is not at fault.",
    patterns=("Driver/library version mismatch", DRIVER_COMBINATION),
    explains=("driver-broken", *CUDA_INIT_FAILED),
    local_only=True,
)
def _driver_library_mismatch(case: Case) -> Iterator[Evidence]:
    module = _driver_version_in(loaded_module())
    library = _library_version(case)
    if module and library and module != library and case.cuda_status != 0:
        yield Evidence((f"the kernel module is {module}", f"the library is {case.libcuda}"))
    elif isinstance(case.machine.driver_error, DriverVersionMismatch):
        yield Evidence("NVML reports a version mismatch")
    elif case.cuda_status == DRIVER_MISMATCH and not case.uses_compat:
        yield Evidence(f"cuInit returns {DRIVER_MISMATCH}")


@fault(
    "nouveau-owns-gpu",
    "The card is driven by nouveau, which has no CUDA.",
    "Install NVIDIA's driver from the distribution's packages, and reboot. If nouveau stays, blacklist it in "
    "/etc/modprobe.d and rebuild the initramfs.",
    patterns=(_SMI_FAILED,),
    explains=(*_NOT_RUNNING, "driver-missing"),
    local_only=True,
)
def _nouveau(case: Case) -> Iterator[Evidence]:
    for card in _idle_cards(case):
        if (card / "driver").resolve().name == "nouveau":
            yield Evidence(f"the driver of PCI device {card.name} is nouveau")


@fault(
    "secure-boot-blocks-module",
    "The driver's kernel module is installed and not loaded, and Secure Boot is on, which refuses unsigned modules.",
    "Install the distribution's signed driver, or enrol the module's key with `mokutil --import`, and reboot.",
    patterns=(_SMI_FAILED, "Key was rejected by service"),
    explains=_NOT_LOADED,
    local_only=True,
)
def _secure_boot(case: Case) -> Iterator[Evidence]:
    if not _idle_cards(case) or loaded_module():
        return
    module = _installed_modules().get(_running_kernel())
    if module is None:
        return
    for variable in (system.ROOT / "sys/firmware/efi/efivars").glob("SecureBoot-*"):
        # Four bytes of attributes, then the value.
        if read_or_empty(variable).endswith("\x01"):
            yield Evidence((f"{module} is not loaded", "the firmware's SecureBoot variable is 1"))


@fault(
    "kernel-module-missing",
    "The kernel was updated, and the driver's module was not built for the new one.",
    "Install the running kernel's headers, run `sudo dkms autoinstall`, and reboot.",
    patterns=(_SMI_FAILED, "Module nvidia not found in directory"),
    explains=_NOT_LOADED,
    local_only=True,
)
def _kernel_module_missing(case: Case) -> Iterator[Evidence]:
    if not _idle_cards(case) or loaded_module():
        return
    modules = _installed_modules()
    kernel = _running_kernel()
    if modules and kernel not in modules:
        built_for = join_words(sorted(modules))
        yield Evidence((f"the kernel is {kernel}", f"the module is installed only for {built_for}"))


@fault(
    "driver-missing",
    "No NVIDIA driver is installed.",
    "Install one and reboot; no CUDA toolkit is needed. `envgen plan --gpu NAME` names those that suit the card. "
    "An AMD or Intel card needs the ROCm build or the XPU build of torch instead, which `envgen install` chooses.",
    patterns=("Found no NVIDIA driver on your system",),
    only_without_gpu=True,
    explains=("driver-broken",),
    local_only=True,
)
def _driver_missing(case: Case) -> Iterator[Evidence]:
    if isinstance(case.machine.driver_error, DriverMissing):
        yield Evidence(("the PCI bus has an NVIDIA card", "neither NVML nor nvidia-smi is installed"))


@fault(
    "driver-not-loaded",
    "NVIDIA's driver is installed, and is not running.",
    "Reboot. On Linux, `sudo modprobe nvidia` and `sudo dmesg` then show why it does not load.",
    patterns=(_SMI_FAILED,),
    explains=("driver-broken",),
    local_only=True,
)
def _not_loaded(case: Case) -> Iterator[Evidence]:
    if isinstance(case.machine.driver_error, DriverNotLoaded):
        yield Evidence("NVML reports that the driver is not loaded")


@fault(
    "driver-broken",
    "NVIDIA's driver answers with an error.",
    "Make `nvidia-smi` work first: reboot, or get access to /dev/nvidia*. torch is not at fault.",
    patterns=("Failed to initialize NVML: Unknown Error", "Failed to initialize NVML: Insufficient Permissions"),
    local_only=True,
)
def _driver_broken(case: Case) -> Iterator[Evidence]:
    if error := case.machine.driver_error:
        yield Evidence(error.message)


@fault(
    "driver-shows-no-gpu",
    "The machine has an NVIDIA card, and the driver shows none.",
    "In a cluster's job, ask for a GPU (--gres=gpu:1). Otherwise `sudo dmesg` shows why; Above 4G Decoding in the "
    "firmware's settings is a common fix.",
    patterns=(_NO_DEVICES,),
    explains=("no-nvidia-gpu",),
    local_only=True,
)
def _driver_shows_no_gpu(case: Case) -> Iterator[Evidence]:
    if case.host.gpus != ():
        return
    if cards := _idle_cards(case):
        yield Evidence(f"PCI device {cards[0].name} is an NVIDIA card")
