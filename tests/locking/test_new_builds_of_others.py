"""ROCm and XPU builds that the matrix lacks, and a lock for the second maker's card of a machine."""

import sys

import pytest

from tests.locking import test_other_gpus as locking
from tests.support.boards import RX_6600
from tests.support.patients import RTX_4090
from tests.support.running import OWN_PYTHON
from tests.support.wheels import LINUX, TORCHVISION, WINDOWS, torch_files, torch_pair, wheel

amd, pytestmark = locking.amd, locking.pytestmark
OWN = "cp{0}{1}-cp{0}{1}".format(*sys.version_info)


def test_a_new_xpu_release(envgen, amd, pytorch):
    torch_pair(pytorch.folder / "xpu", "2.16.0", "0.29.2", "xpu", python=OWN)
    assert envgen("lock", "-n", "env", "--gpu", "Arc B580", *OWN_PYTHON, "--json").build == "2.16.0+xpu"


@pytest.mark.parametrize(("card", "build"), [("gfx1100", "2.16.0+rocm10.0"), ("gfx1201", "2.15.0+rocm10.0")])
def test_a_new_rocm_release_is_for_the_targets_that_it_lists(envgen, amd, pytorch, card, build):
    files = {**torch_files("2.16.0", "rocm10.0"), "torch/lib/libtorch_python.so": "\0gfx942 gfx1100\0"}
    wheel(pytorch.folder / "rocm10.0", "torch", "2.16.0+rocm10.0", ["rocm==10.0.0"], LINUX, files, OWN)
    wheel(pytorch.folder / "rocm10.0", "torchvision", "0.29.2+rocm10.0", [], LINUX, python=OWN)
    assert envgen("lock", "-n", "env", "--gpu", card, *OWN_PYTHON, "--json").build == build


def test_a_new_build_of_amds_own_on_a_mirror_comes_with_its_kernels(envgen, amd, project, tmp_path):
    folder, tag = tmp_path / "wheels", "rocm10.1.0"
    targets = ("gfx1032", "gfx1100")
    needs = [f'amd-torch-device-{each}; extra == "device-{each}"' for each in targets]
    extras = "".join(f"Provides-Extra: device-{each}\n" for each in targets)
    wheel(folder, "torch", f"2.16.0+{tag}", needs, "linux_x86_64", torch_files("2.16.0", tag), OWN, extras)
    files = {"torchvision/__init__.py": TORCHVISION}
    wheel(folder, "torchvision", f"0.29.2+{tag}", ["torch==2.16.0"], "linux_x86_64", files, OWN, extras)
    for each in targets:
        wheel(folder, f"amd-torch-device-{each}", f"2.16.0+{tag}", platform="linux_x86_64")
    ran = envgen("lock", "-n", "env", *locking.RADEON, *OWN_PYTHON, "--mirror", folder, "--json")
    assert ran.build == f"2.16.0+{tag}"
    assert project.versions("amd-torch-device-gfx1100") == [f"2.16.0+{tag}"]


def test_a_new_release_on_amds_index_for_windows(envgen, amd, project):
    version, extras = "2.16.0+rocm10.3.0", "Provides-Extra: device-gfx1201\n"
    needs = ['amd-torch-device-gfx1201; extra == "device-gfx1201"']
    wheel(amd.folder, "torch", version, needs, WINDOWS, torch_files("2.16.0", "rocm10.3.0"), OWN, extras)
    wheel(amd.folder, "torchvision", "0.29.2+rocm10.3.0", ["torch==2.16.0"], WINDOWS, None, OWN, extras)
    wheel(amd.folder, "amd-torch-device-gfx1201", version, platform=WINDOWS)
    ran = envgen("lock", "-n", "env", "--gpu", "RX 9070 XT", "--platform", "windows-x86_64", *OWN_PYTHON, "--json")
    assert ran.build == version and project.versions("amd-torch-device-gfx1201") == [version]


def test_an_environment_for_the_radeon_beside_an_nvidia_card(envgen, amd, board, gpu):
    board(RX_6600)
    gpu(RTX_4090)
    ran = envgen("create", "-n", "env", "--accelerator", "rocm", "--torch", "2.15", *OWN_PYTHON, "--json")
    assert ran.build == "2.15.0+rocm10.0" and ran.json["verification"]["status"] == "passed"
    locking.python(envgen, "import os; assert os.environ['HSA_OVERRIDE_GFX_VERSION'] == '10.3.0'")
    envgen("verify").said("passed")
