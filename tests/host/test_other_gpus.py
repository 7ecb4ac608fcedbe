"""Finding the GPUs of AMD and Intel, and a Jetson's, without any tool of their makers."""

import json

import pytest

from envgen.host import system
from envgen.host.model import Host
from tests.support.boards import ARC_B580, IRIS_XE, RX_6600, RX_7900, RYZEN_IGPU
from tests.support.patients import RTX_4090, write

ROCMINFO = """\
ROCk module is loaded
*******
Agent 1
*******
  Name:                    AMD Ryzen 9 7950X 16-Core Processor
  Chip ID:                 0(0x0)
*******
Agent 2
*******
  Name:                    gfx1030
  Marketing Name:          AMD Radeon RX 6600
  Chip ID:                 29695(0x73ff)
"""
LSPCI = "03:00.0 VGA compatible controller [0300]: Intel Corporation Battlemage G21 [Arc B580] [8086:e20b]\n"


def chips(ran):
    return [gpu.get("gfx") or gpu.get("family") or gpu["capability"] for gpu in ran.said().json["gpus"]]


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([RX_7900], ["gfx1100"]),
        ([RYZEN_IGPU, RX_6600], ["gfx1032"]),
        ([IRIS_XE, RX_7900, RX_7900], ["gfx1100", "gfx1100"]),
        ([RYZEN_IGPU, ARC_B580], ["Battlemage"]),
        # A card that the tables lack, and a kernel that does not tell the target.
        ([("1002", "ffff", 120001)], ["gfx1201"]),
        ([("1002", "744c", None)], ["gfx1100"]),
    ],
)
def test_the_discrete_cards_decide(envgen, board, cards, expected):
    board(*cards)
    assert chips(envgen("detect", "--json")) == expected


def test_an_ordinary_intel_igpu_means_the_cpu_and_no_message(envgen, board):
    board(IRIS_XE)
    assert envgen("detect", "--json").json["warnings"] == []
    ran = envgen("plan", "--json")
    assert ran.target["accelerator"] == "cpu" and "Intel" not in ran.text


def test_a_host_with_an_nvidia_gpu_has_none_of_the_new_fields(envgen, board, gpu):
    board(RYZEN_IGPU)
    gpu(RTX_4090)
    found = envgen("detect", "--json").json
    assert found["warnings"] == [] and [card.keys() & {"gfx", "family"} for card in found["gpus"]] == [set()]


def test_a_jetson_is_known_by_its_own_files(envgen, board, monkeypatch):
    monkeypatch.setattr(system, "this_system", lambda: Host(os="linux", arch="aarch64", glibc="2.35"))
    root = board()
    write(root / "proc/device-tree/compatible", "nvidia,p3737-0000+p3701-0005\0nvidia,tegra234\0")
    write(root / "proc/device-tree/model", "NVIDIA Jetson AGX Orin Developer Kit\0")
    write(root / "etc/nv_tegra_release", "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic\n")
    ran = envgen("detect", "--json")
    assert chips(ran) == ["8.7"] and ran.json["cuda"] == "12.6"


@pytest.mark.parametrize(("text", "chip"), [(ROCMINFO, "gfx1032"), (LSPCI, "Battlemage")])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_pasted_report_goes_by_the_pci_id_and_not_by_an_override(envgen, repo, text, chip, encoding):
    report = write(repo / "report.txt", text.replace("\n", "\r\n").encode(encoding))
    assert chip in envgen("plan", "--host", report, "--platform", "linux-x86_64", "--json").target["reasons"][0]


def test_what_detect_prints_describes_the_same_machine(envgen, board, repo):
    board(RX_7900)
    build = envgen("plan", "--json").build
    write(repo / "host.json", json.dumps(envgen("detect", "--json").json))
    assert "rocm" in build and envgen("plan", "--host", "host.json", "--json").build == build


def test_a_name_that_fits_several_targets_is_not_guessed(envgen):
    envgen("plan", "--gpu", "Radeon RX", "--platform", "linux-x86_64").failed(2, "Give the whole model")
