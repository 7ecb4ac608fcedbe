"""What the tools of AMD and Intel print, and lspci, given to `--host`. The layouts are the tools' own."""

import json

import pytest

from envgen.session.described_machines import detect_described
from envgen.session.machine_query import MachineQuery
from tests.support.patients import write


def amd_smi(*cards):
    """`amd-smi static`. Each card is a name, a PCI id and a target, which release 6.1.1 does not print."""
    text = ""
    for index, (name, device, target) in enumerate(cards):
        text += f"GPU: {index}\n    ASIC:\n        MARKET_NAME: {name}\n        VENDOR_ID: 0x1002\n"
        text += f"        DEVICE_ID: 0x{device}\n        SUBSYSTEM_ID: 0x744c\n"
        text += f"        TARGET_GRAPHICS_VERSION: {target}\n" if target else ""
        text += (
            f"    DRIVER:\n        NAME: amdgpu\n        VERSION: 6.12.12\n    BOARD:\n        PRODUCT_NAME: {name}\n\n"
        )
    return text


def rocminfo(*cards):
    text = "ROCk module is loaded\n*******\nAgent 1\n*******\n  Name:    AMD Ryzen 9 7950X\n  Chip ID:    0(0x0)\n"
    for index, (name, device, target) in enumerate(cards, 2):
        text += f"*******\nAgent {index}\n*******\n  Name:    {target}\n  Marketing Name:    {name}\n"
        text += f"  Device Type:    GPU\n  Chip ID:    {int(device, 16)}(0x{device})\n"
        text += f"  ISA Info:\n    ISA 1\n      Name:    amdgcn-amd-amdhsa--{target}\n"
    return text


def xpu_smi(*devices):
    """`xpu-smi discovery`. Each device is the lines of its cell."""
    rule = f"+{'-' * 11}+{'-' * 86}+\n"
    text = f"{rule}| Device ID | {'Device Information':85}|\n{rule}"
    for index, lines in enumerate(devices):
        for number, line in enumerate(lines):
            text += f"| {'' if number else index:<10}| {line:85}|\n"
        text += rule
    return text


def intel(name, device, *more):
    uuid = f"SOC UUID: 00000000-0000-0003-0000-0000{device}8086"
    return [f"Device Name: Intel(R) {name}", *more, "Vendor Name: Intel(R) Corporation", uuid]


def collect_env(onboard, *detected):
    lines = ["PyTorch version: 2.13.0+xpu", "OS: Ubuntu 24.04.2 LTS (x86_64)", "Nvidia driver version: No CUDA"]
    lines += ["Intel GPU driver version:", "* libze1:\t1.24.0.0-1146~24.04", "Intel GPU models onboard:", onboard]
    lines.append("Intel GPU models detected:")
    for index, (name, more) in enumerate(detected):
        lines.append(f"* [{index}] _XpuDeviceProperties(name='Intel(R) {name}', type='gpu', {more}has_fp64=1)")
    return "\n".join(lines)


RADEON, BUILT_IN = ("Radeon RX 7900 XTX", "744c", "gfx1100"), ("AMD Radeon Graphics", "164e", "gfx1036")
UNLISTED = ("AMD Radeon Graphics", "75ff", "gfx1201")
B580 = intel("Arc(TM) B580 Graphics", "e20b")
VGA = "0{}:00.0 VGA compatible controller [0300]: {} (rev a1)\n"
PCI_IRIS = VGA.format(0, "Intel Corporation Raptor Lake-P [Iris Xe Graphics] [8086:a7a0]")
PCI_RAPHAEL = VGA.format(5, "Advanced Micro Devices, Inc. [AMD/ATI] Raphael [1002:164e]")
PCI_4090 = VGA.format(1, "NVIDIA Corporation AD102 [GeForce RTX 4090] [10de:2684]")
PCI_AUDIO = "01:00.1 Audio device [0403]: NVIDIA Corporation AD102 High Definition Audio Controller [10de:22ba]\n"

REPORTS = {
    "amd-smi": (amd_smi(RADEON, RADEON), ["gfx1100"] * 2),
    "amd-smi without targets": (amd_smi(("Navi 31", "744c", None)), ["gfx1100"]),
    "amd-smi with a built-in GPU": (amd_smi(BUILT_IN, RADEON), ["gfx1100"]),
    "amd-smi with an unlisted card": (amd_smi(UNLISTED, BUILT_IN), ["gfx1201"]),
    "rocminfo with an unlisted card": (rocminfo(BUILT_IN, UNLISTED), ["gfx1201"]),
    "rocminfo with an override": (rocminfo(("RX 6600", "73ff", "gfx1030"), BUILT_IN), ["gfx1032"]),
    "xpu-smi": (xpu_smi(B580, B580), ["Battlemage"] * 2),
    "xpu-smi with a built-in GPU": (xpu_smi(intel("UHD Graphics 770", "a780"), B580), ["Battlemage"]),
    "xpu-smi with an id for a name": (xpu_smi(["Device Name: Intel(R) Graphics [0xe20b]"]), ["Battlemage"]),
    "xpu-smi with a shared name": (xpu_smi(intel("Arc(TM) Graphics", "64a0")), ["Lunar Lake"]),
    "xpu-smi with a name alone": (xpu_smi(["Device Name: Intel(R) Data Center GPU Max 1550"]), ["Ponte Vecchio"]),
    "xpu-smi -d 0": (
        xpu_smi(intel("Arc(TM) Graphics", "7d55", "PCI Device ID: 0x7d55", "Driver Version: 32.0.101.6881")),
        ["Meteor Lake"],
    ),
    "collect_env with ids": (collect_env("N/A", ("Graphics [0xb080]", "device_id=0xB080, ")), ["Panther Lake"]),
    "collect_env with a short id": (collect_env("N/A", ("Graphics", "device_id=0xBDA, ")), ["Ponte Vecchio"]),
    "collect_env with names": (
        collect_env("* Intel(R) Arc(TM) A770 Graphics", ("Arc(TM) A770 Graphics", "")),
        ["Alchemist"],
    ),
    "lspci of a laptop": (PCI_IRIS + PCI_4090 + PCI_AUDIO, ["8.9"]),
    "lspci of a Ryzen": (PCI_4090 + PCI_AUDIO + PCI_RAPHAEL, ["8.9"]),
    "lspci without a card": (PCI_IRIS, []),
}


@pytest.fixture
def described(repo):
    """Returns the host that `plan` reads in a text."""

    def read(text):
        return detect_described(MachineQuery(hosts=(write(repo / "report.txt", text),)))[0].host

    return read


@pytest.mark.parametrize(("text", "chips"), REPORTS.values(), ids=REPORTS)
def test_the_gpus_in_a_report(described, text, chips):
    host = described(text)
    assert [gpu.chip for gpu in host.gpus] == chips
    assert host.driver is None


def test_an_nvidia_card_that_lspci_cannot_name_is_not_passed_over(envgen, repo):
    text = PCI_IRIS + VGA.format(1, "NVIDIA Corporation Device [10de:2fff]")
    envgen("plan", "--host", write(repo / "report.txt", text)).failed(2, "nvidia-smi -L")


def test_a_tools_json_is_refused_with_what_to_run(envgen, repo):
    text = json.dumps({"gpu_data": [{"gpu": 0, "asic": {"target_graphics_version": "gfx1100"}}]})
    envgen("plan", "--host", write(repo / "report.txt", text)).failed(2, "envgen detect --json")


def test_a_jetsons_release_file_alone_names_its_platform(envgen, tmp_path):
    (tmp_path / "release").write_text("# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64\n")
    ran = envgen("plan", "--host", tmp_path / "release", "--gpu", "Jetson AGX Orin", "--json").said()
    assert ran.target["platform"] == "linux-aarch64" and "is assumed" not in ran.text
