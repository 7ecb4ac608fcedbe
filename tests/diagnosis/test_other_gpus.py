"""The faults of machines with AMD's or Intel's GPUs."""

import sys

import pytest

from tests.support.boards import ARC_B580, RX_6600, RX_7900
from tests.support.patients import write

pytestmark = pytest.mark.skipif(sys.version_info[:2] > (3, 13), reason="the releases here do not come for this Python")


@pytest.mark.parametrize(
    ("card", "version", "override", "expected"),
    [
        (RX_7900, "2.13.0+rocm7.2", None, []),
        (RX_7900, "2.13.0+cu130", None, ["other-makers-gpu"]),
        (RX_7900, "2.13.0+cpu", None, ["cpu-only-build"]),
        (RX_7900, "2.13.0+rocm7.2", "10.3.0", ["gfx-override-stale"]),
        (RX_6600, "2.13.0+rocm7.2", None, ["gfx-override-missing"]),
        (RX_6600, "2.13.0+rocm7.2", "10.3.0", []),
        (("1002", "7550", 120001), "2.5.1+rocm6.2", None, ["gpu-too-new"]),
        (RX_6600, "2.12.0+rocm7.14.0", None, ["gfx-kernels-missing"]),
    ],
)
def test_the_build_against_a_radeon(env, board, monkeypatch, card, version, override, expected):
    board(card)
    env.torch(version)
    if override:
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", override)
    assert env.faults() == expected


def test_a_chip_on_which_no_build_works(env):
    env.torch("2.13.0+rocm7.2")
    assert env.faults("--gpu", "gfx1033") == ["gpu-unsupported"]


def test_a_program_that_asks_for_xpu(reported):
    assert "xpu-build-missing" in reported("AssertionError: Torch not compiled with XPU enabled").findings


def test_no_kfd(env, board):
    (board(RX_7900) / "dev/kfd").unlink()
    env.torch("2.13.0+rocm7.2")
    assert env.faults() == ["gpu-device-denied"]


def test_intels_user_space_driver(env, board):
    root = board(ARC_B580)
    env.torch("2.13.0+xpu")
    assert env.faults() == ["intel-driver-missing"]
    for name in ("libze_loader.so.1", "libze_intel_gpu.so.1"):
        write(root / "usr/lib/x86_64-linux-gnu" / name)
    assert env.faults() == []
