"""This machine, apart from its driver: system, C library, container and PCI bus."""

from __future__ import annotations

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from envgen.host.model import Host, parse_platform
from envgen.text import read_or_empty
from envgen.versions import is_dotted, series

#: Where /sys, /proc and /dev are.
ROOT = Path("/")
# PCI vendor ids and device classes.
NVIDIA = "10de"
AMD = "1002"
INTEL = "8086"
_DISPLAY_CLASS = "0x03"
_ACCELERATOR_CLASS = "0x12"
_WINDOWS_PCI_KEY = r"SYSTEM\CurrentControlSet\Services\pci\Enum"


def this_system() -> Host:
    """Return this machine as a host, without asking its driver. Its GPUs are unknown."""
    libc = None
    if sys.platform != "win32":
        with suppress(ValueError, OSError):
            libc = os.confstr("CS_GNU_LIBC_VERSION")
    kernel = read_or_empty(ROOT / "proc/sys/kernel/osrelease")
    host = system_from(f"{sys.platform}-{platform.machine()}", libc, kernel)
    if host.os == "macos":
        return replace(host, macos=platform.mac_ver()[0] or None)
    if host.os == "linux" and not host.glibc:
        return replace(host, musl=any((ROOT / "lib").glob("ld-musl-*")))
    return host


def system_from(platform_name: str, libc: str | None, kernel: str) -> Host:
    """Return the host for a platform, a C library such as `glibc 2.35`, and a kernel's release."""
    system, arch = parse_platform(platform_name)
    if system != "linux":
        return Host(system, arch)
    glibc = series((libc or "").rpartition(" ")[2])
    is_wsl = "microsoft" in kernel.lower()
    return Host(system, arch, glibc=glibc if is_dotted(glibc, 2, 2) else None, wsl=is_wsl)


def in_container() -> bool:
    markers = (".dockerenv", "run/.containerenv", ".singularity.d", "run/secrets/kubernetes.io")
    if any((ROOT / marker).exists() for marker in markers) or os.environ.get("KUBERNETES_SERVICE_HOST"):
        return True
    # The root file system of an image build is an overlay, and none of the markers is there yet.
    mounts = (line.split() for line in read_or_empty(ROOT / "proc/mounts").splitlines())
    return any(fields[1:3] == ["/", "overlay"] for fields in mounts)


def has_nvidia_card() -> bool:
    """Return whether the PCI bus has an NVIDIA display controller, with or without a driver."""
    if sys.platform == "win32":
        # A card without a driver has no class yet.
        return any(vendor == NVIDIA for vendor, _ in _pci_ids_in(_windows_pci_list()))
    return bool(pci_devices(NVIDIA))


def amd_and_intel_ids(is_wsl: bool) -> list[tuple[str, str]]:
    """Return the PCI vendor and device ids of AMD's and Intel's GPUs. Windows lists their other devices too."""
    if sys.platform == "win32" or is_wsl:
        listed = _pci_ids_in(_pci_list_from_wsl() if is_wsl else _windows_pci_list())
        return [(vendor, device) for vendor, device in listed if vendor in (AMD, INTEL)]
    # AMD's cards for data centres have no display, and call themselves accelerators.
    kinds = ((AMD, _DISPLAY_CLASS), (AMD, _ACCELERATOR_CLASS), (INTEL, _DISPLAY_CLASS))
    return [
        (vendor, read_or_empty(device / "device").removeprefix("0x"))
        for vendor, kind in kinds
        for device in pci_devices(vendor, kind)
    ]


def pci_devices(vendor: str, kind: str = _DISPLAY_CLASS) -> list[Path]:
    """Return the directories in Linux's /sys of the vendor's PCI devices of one class."""
    devices = []
    for device in sorted((ROOT / "sys/bus/pci/devices").glob("*")):
        if read_or_empty(device / "vendor") == f"0x{vendor}" and read_or_empty(device / "class").startswith(kind):
            devices.append(device)
    return devices


def _pci_ids_in(text: str) -> list[tuple[str, str]]:
    return re.findall(r"ven_([0-9a-f]{4})&dev_([0-9a-f]{4})", text.lower())


def _windows_pci_list() -> str:
    """Return the devices that Windows' PCI driver lists. They are those that are present, unlike the Enum tree's."""
    if sys.platform != "win32":
        return ""
    import winreg

    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _WINDOWS_PCI_KEY) as key:
        return "\n".join(str(winreg.EnumValue(key, index)[1]) for index in range(winreg.QueryInfoKey(key)[1]))
    return ""


def _pci_list_from_wsl() -> str:
    """Return the same list as Windows' own reg.exe prints it. WSL shows no PCI device itself."""
    if not (ROOT / "dev/dxg").exists():
        return ""
    import subprocess

    command = [str(ROOT / "mnt/c/Windows/System32/reg.exe"), "query", f"HKLM\\{_WINDOWS_PCI_KEY}"]
    with suppress(OSError, subprocess.SubprocessError):
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
        return ran.stdout.decode(errors="replace")
    return ""
