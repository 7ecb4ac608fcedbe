"""`install` on machines with AMD's and Intel's GPUs."""

import sys

import pytest

from tests.locking import test_other_gpus as locking
from tests.mending import test_install
from tests.support.boards import ARC_B580, RX_6600, RX_7900
from tests.support.patients import RTX_4090
from tests.support.running import UV, shell
from tests.support.wheels import LINUX, TORCHVISION, torch_files, torch_pair, wheel

amd, env = locking.amd, test_install.env
pytestmark = [
    pytest.mark.usefixtures("amd"),
    pytest.mark.skipif(sys.version_info[:2] < (3, 11), reason="these releases do not come for this Python"),
]


@pytest.fixture
def machine(board, monkeypatch):
    def install(card):
        board(card)
        monkeypatch.setenv("SIMULATED_GPUS", "1")

    return install


@pytest.fixture
def amds_own(amd, tmp_path):
    """AMD's own build for Linux, whose kernels come with an extra."""
    targets = ("gfx1032", "gfx1100")
    needs = ["rocm==7.14.0", *(f'amd-torch-device-{each}; extra == "device-{each}"' for each in targets)]
    extras = "".join(f"Provides-Extra: device-{each}\n" for each in targets)
    wheel(amd.folder, "torch", "2.12.0+rocm7.14.0", needs, LINUX, torch_files("2.12.0", "rocm7.14.0"), metadata=extras)
    files = {"torchvision/__init__.py": TORCHVISION}
    wheel(amd.folder, "torchvision", "0.27.0+rocm7.14.0", ["torch==2.12.0"], LINUX, files, metadata=extras)
    for each in targets:
        wheel(amd.folder, f"amd-torch-device-{each}", "2.12.0+rocm7.14.0", platform=LINUX)
    locking.publish_rocm(amd.folder, tmp_path, "7.14.0")
    return amd.folder


@pytest.mark.parametrize(
    ("card", "build", "runtime"),
    [(RX_7900, "2.15.0+rocm10.0", "rocm_sdk_core"), (ARC_B580, "2.15.0+xpu", "intel_sycl_rt")],
)
def test_a_cpu_torch_becomes_the_cards_and_then_stays(envgen, env, machine, pypi, card, build, runtime):
    machine(card)
    ran = envgen("install", "--json").said()
    assert (env.torch, ran.json["verification"]["status"]) == (build, "passed")
    assert runtime in env.versions and not (env.site / "placeholder.py").exists()
    assert not envgen("install", "--json").said().json["changed"]
    before = env.versions
    wheel(pypi.folder, "tqdm", "1.0")
    envgen("install", "tqdm").said()
    assert env.versions == {**before, "tqdm": "1.0"}


def test_a_cuda_torch_leaves_with_its_libraries(envgen, env, machine, tmp_path):
    torch_pair(tmp_path / "cuda", "2.14.1", "0.29.1", "cu130", requires=["nvidia-cublas"])
    wheel(tmp_path / "cuda", "nvidia-cublas", "13.0")
    env.fill(tmp_path / "cuda", "torch==2.14.1", "torchvision==0.29.1")
    machine(RX_7900)
    envgen("install").said()
    assert env.torch == "2.15.0+rocm10.0" and "nvidia_cublas" not in env.versions


def test_rocm_leaves_with_its_torch(envgen, env, machine, gpu):
    machine(RX_7900)
    envgen("install").said()
    gpu(RTX_4090)
    envgen("install").said()
    assert "+cu" in env.torch and "rocm_sdk_core" not in env.versions


def test_an_unseen_gpu_restores_every_file(envgen, env, board):
    board(RX_7900)
    before = env.versions
    envgen("install").failed(6, "as it was before")
    assert env.versions == before


def test_an_override_is_said(envgen, env, machine):
    machine(RX_6600)
    envgen("install", "--torch", "2.15").said("HSA_OVERRIDE_GFX_VERSION=10.3.0")


def test_amds_own_build_comes_with_the_cards_kernels(envgen, env, machine, amds_own):
    machine(RX_6600)
    envgen("install").said()
    assert env.torch == "2.12.0+rocm7.14.0"
    assert [name for name in env.versions if "device" in name] == ["amd_torch_device_gfx1032"]


def test_a_package_leaves_an_older_xpu_torch_its_runtime(envgen, env, machine, pypi, tmp_path):
    torch_pair(tmp_path / "n", "2.13.0", "0.28.0", "xpu", requires=["intel-sycl-rt==2025.3.0"])
    wheel(tmp_path / "n", "intel-sycl-rt", "2025.3.0")
    env.fill(tmp_path / "n", "torch==2.13.0", "torchvision==0.28.0")
    torch_pair(tmp_path / "pytorch/xpu", "2.13.0", "0.28.0", "xpu", requires=["intel-sycl-rt==2025.3.0"])
    wheel(pypi.folder, "intel-sycl-rt", "2025.3.0")
    machine(ARC_B580)
    wheel(pypi.folder, "tqdm", "1.0")
    before = env.versions
    envgen("install", "tqdm").said()
    assert env.versions == {**before, "tqdm": "1.0"}


def test_a_newer_xpu_torch_moves_its_runtime(envgen, env, machine, pypi, tmp_path):
    for folder, version in ((pypi.folder, "2025.3.0"), (pypi.folder, "2026.1.0")):
        wheel(folder, "intel-sycl-rt", version, [f"intel-cmplr-lib-rt=={version}"])
        wheel(folder, "intel-cmplr-lib-rt", version)
    torch_pair(pypi.folder, "2.13.0", "0.28.0", "xpu", requires=["intel-sycl-rt==2025.3.0"])
    env.fill(pypi.folder, "torch==2.13.0", "torchvision==0.28.0")
    machine(ARC_B580)
    envgen("install", "--torch", "2.15").said()
    assert env.versions["intel_cmplr_lib_rt"] == "2026.1.0"


def test_the_accelerator_picks_a_radeon_beside_an_nvidia_card(envgen, env, board, gpu):
    board(RX_6600)
    gpu(RTX_4090)
    envgen("install", "--accelerator", "rocm", "--torch", "2.15").said("HSA_OVERRIDE_GFX_VERSION=10.3.0")


def test_intels_runtime_leaves_with_its_torch(envgen, env, machine, gpu, pypi):
    machine(ARC_B580)
    envgen("install").said()
    wheel(pypi.folder, "mkl", "2025.0")
    env.fill(pypi.folder, "mkl")
    gpu(RTX_4090)
    envgen("install").said()
    assert "+cu" in env.torch and "intel_sycl_rt" not in env.versions and "mkl" in env.versions


@pytest.mark.parametrize("command", [("install",), ("doctor", "--fix")])
def test_amds_own_build_gets_the_kernels_that_it_lacks(envgen, env, machine, amds_own, command):
    machine(RX_6600)
    envgen("install").said()
    shell(f"{UV} pip uninstall -p {env.prefix} amd-torch-device-gfx1032").said()
    envgen(*command, "--prefix", env.prefix).said()
    assert env.torch == "2.12.0+rocm7.14.0" and "amd_torch_device_gfx1032" in env.versions


def test_a_package_leaves_a_nightly_that_no_source_has(envgen, env, machine, pypi, tmp_path):
    torch_pair(tmp_path / "nightly", "2.13.0", "0.28.0", "rocm7.15.0a20260801")
    torch_pair(pypi.folder, "2.13.0", "0.28.0", "cu130", tagged=False)
    env.fill(tmp_path / "nightly", "torch==2.13.0", "torchvision==0.28.0")
    machine(RX_7900)
    wheel(pypi.folder, "tqdm", "1.0")
    before = env.versions
    envgen("install", "tqdm").said()
    assert env.versions == {**before, "tqdm": "1.0"}
