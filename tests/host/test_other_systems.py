"""AMD's and Intel's GPUs on Windows and WSL, and beside another maker's card."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from envgen.host import local, system
from envgen.host.model import Host
from tests.support.boards import ARC_B580, IRIS_XE, RX_6600, RX_7900, RYZEN_IGPU
from tests.support.patients import RTX_4090, write

RX_580 = ("1002", "67df", 80003)
METEOR_LAKE = ("8086", "7d55", None)
GEFORCE = ("10de", "2684", None)
#: A Radeon's bridge and its audio, and Intel's network card. Windows lists them like the GPUs.
NO_GPUS = [("1002", "1478", None), ("1002", "ab30", None), ("8086", "125c", None)]
ON_WINDOWS = [
    ([RYZEN_IGPU, RX_7900], ["gfx1100"]),
    ([IRIS_XE, ARC_B580], ["Battlemage"]),
    ([METEOR_LAKE], ["Meteor Lake"]),
    ([IRIS_XE], []),
]


def registry_values(cards):
    """The values of a service's `Enum` key: two counts, and each device's instance path under its number."""
    paths = [
        rf"PCI\VEN_{vendor.upper()}&DEV_{device.upper()}&SUBSYS_0E3B1002&REV_C8\6&2a1b3c4d&0&0000000{number}"
        for number, (vendor, device, _) in enumerate([*NO_GPUS, *cards])
    ]
    return [("Count", len(paths)), ("NextInstance", len(paths)), *((str(n), path) for n, path in enumerate(paths))]


def chips(ran):
    return [gpu.get("gfx") or gpu.get("family") or gpu["capability"] for gpu in ran.said().json["gpus"]]


@pytest.fixture
def wsl(board):
    """Makes this machine WSL 2, with a script for the reg.exe of the Windows around it."""

    def install(*cards):
        root = board()
        write(root / "proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n")
        write(root / "dev/dxg")
        lines = ["", r"HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet\Services\pci\Enum"]
        for name, value in registry_values(cards):
            lines.append(
                f"    {name}    " + (f"REG_DWORD    {value:#x}" if isinstance(value, int) else f"REG_SZ    {value}")
            )
        listing = write(root / "listing", "\r\n".join(lines).encode())
        program = write(root / "mnt/c/Windows/System32/reg.exe", f'#!/bin/sh\n[ "$1" = query ] && cat "{listing}"\n')
        program.chmod(0o755)
        return program

    return install


@pytest.mark.parametrize(("cards", "expected"), ON_WINDOWS)
def test_windows_lists_its_cards_in_the_registry(monkeypatch, cards, expected):
    values = registry_values(cards)
    winreg = SimpleNamespace(
        HKEY_LOCAL_MACHINE=0,
        OpenKey=lambda *_: nullcontext(),
        QueryInfoKey=lambda _: (0, len(values), 0),
        EnumValue=lambda _, index: (*values[index], 1),
    )
    monkeypatch.setitem(sys.modules, "winreg", winreg)
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(system, "this_system", lambda: Host("windows", "x86_64"))
    monkeypatch.setattr(local, "ask_driver", lambda: None)
    assert [gpu.chip for gpu in local.detect_local().host.gpus] == expected


@pytest.mark.parametrize(("cards", "expected"), ON_WINDOWS)
def test_wsl_asks_windows(envgen, wsl, cards, expected):
    wsl(*cards)
    ran = envgen("detect", "--json")
    assert ran.json["wsl"] and chips(ran) == expected
    assert ("librocdxg" in ran.out) == (RX_7900 in cards)
    assert not expected or "Install no Linux driver" not in ran.out


def test_wsl_that_cannot_run_windows_programs(envgen, wsl):
    wsl(RX_7900).write_bytes(b"MZ")
    assert chips(envgen("detect", "--json").said("WSL gets its GPU")) == []


@pytest.mark.parametrize(
    ("cards", "expected"),
    [([ARC_B580, RX_7900], ["gfx1100"]), ([RX_580, ARC_B580], ["Battlemage"]), ([RX_580, RX_7900], ["gfx1100"])],
)
def test_of_two_cards_one_with_a_build_decides(envgen, board, cards, expected):
    board(*cards)
    ran = envgen("detect", "--json")
    assert chips(ran) == expected and "built-in" not in ran.out


def test_an_nvidia_card_that_is_withheld_is_named_beside_a_built_in_gpu(envgen, board):
    board(METEOR_LAKE, GEFORCE)
    assert chips(envgen("detect", "--json").said("has an NVIDIA card")) == ["Meteor Lake"]


def test_an_nvidia_card_without_a_driver_leaves_a_radeon_usable(envgen, board, monkeypatch):
    monkeypatch.setattr(local, "ask_driver", lambda: None)
    board(METEOR_LAKE, GEFORCE)
    envgen("detect").failed(4, "no NVIDIA driver")
    board(RX_7900, GEFORCE)
    assert chips(envgen("detect", "--json").said("no NVIDIA driver")) == ["gfx1100"]


def test_the_accelerator_picks_the_card_beside_nvidias(envgen, board, gpu, monkeypatch):
    monkeypatch.delenv("ENVGEN_NO_PYTORCH_INDEX")
    board(RX_6600, GEFORCE)
    gpu(RTX_4090)
    assert "+cu" in envgen("plan", "--json").build
    assert envgen("plan", "--accelerator", "rocm", "--json").build == "2.12.0+rocm7.14.0"


def test_the_accelerator_picks_an_arc_beside_a_radeon(envgen, board):
    board(RX_7900, ARC_B580)
    assert "Battlemage" in envgen("plan", "--accelerator", "xpu", "--json").target["reasons"][0]
