"""Nodes with AMD's and Intel's GPUs, and a Jetson. The real probe runs, and reads a made-up /sys."""

import sys

import pytest

import envgen as api
from envgen.host import system
from tests.locking import test_other_gpus as locking
from tests.nodes import test_via
from tests.support.boards import ARC_B580, RX_7900, RYZEN_IGPU
from tests.support.patients import write
from tests.support.running import OWN_PYTHON

amd, ssh = locking.amd, test_via.ssh
MI300X = ("1002", "74a1", 90402)


@pytest.fixture
def node(ssh, board, tmp_path, monkeypatch):
    """Gives the node its cards and returns its root directory. This machine, the login node, has none."""

    def install(*cards, seen_by_torch=0, processor="x86_64"):
        root = board(*cards)
        monkeypatch.setattr(system, "ROOT", tmp_path / "login")
        edits = rf's#"/(sys/|proc/device-tree/|etc/nv_)#"{root}/\1#g; s#platform.machine\(\)#"{processor}"#'
        ssh(f"export SIMULATED_GPUS={seen_by_torch}", through=f"sed -E '{edits}'", card="")
        return root

    return install


def withhold(root, number):
    """Make a GPU's node unreadable, as it is for a job that was not given that GPU."""
    (root / f"sys/class/kfd/kfd/topology/nodes/{number}/properties").unlink()


def chips():
    return [gpu.chip for gpu in api.detect(via=["ssh:a"]).host.gpus]


@pytest.mark.parametrize(
    ("cards", "expected"),
    [([MI300X, MI300X], ["gfx942"] * 2), ([RYZEN_IGPU, RX_7900], ["gfx1100"]), ([ARC_B580], ["Battlemage"])],
)
def test_a_nodes_cards(node, cards, expected):
    node(*cards)
    assert chips() == expected


def test_a_job_has_only_the_cards_that_it_was_given(node):
    root = node(MI300X, MI300X)
    withhold(root, 1)
    assert chips() == ["gfx942"]
    withhold(root, 2)
    assert chips() == []


def test_a_jetson_without_nvml(node):
    root = node(processor="aarch64")
    write(root / "proc/device-tree/compatible", "nvidia,p2972-0000\0nvidia,tegra194\0")
    write(root / "etc/nv_tegra_release", "# R35 (release), REVISION: 4.1, GCID: 33958178, BOARD: t186ref\n")
    host = api.detect(via=["ssh:a"]).host
    assert ([gpu.chip for gpu in host.gpus], host.cuda) == (["7.2"], "11.4")


@pytest.mark.skipif(sys.version_info[:2] < (3, 11), reason="these releases do not come for this Python")
@pytest.mark.parametrize("card", [MI300X, ARC_B580])
def test_verification_expects_the_nodes_cards(envgen, amd, node, card):
    node(card, card, seen_by_torch=2)
    ran = envgen("create", "-n", "env", *OWN_PYTHON, "--via", "ssh:a", "--json").said()
    assert ran.json["verification"]["status"] == "passed"
    root = node(card, card, seen_by_torch=1)
    ran = envgen("verify", "--via", "ssh:a", "--json")
    assert ran.status == 6 and "torch sees 1" in ran.out
    if card is MI300X:
        withhold(root, 2)
        envgen("verify", "--via", "ssh:a").said()
