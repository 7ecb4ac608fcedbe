"""Locks and environments for AMD and Intel, from indexes that are laid out as their makers' are."""

import json
import shutil
import subprocess
import sys
import tarfile

import pytest

from envgen.sources import config
from tests.support.boards import ARC_B580, RX_6600, RX_7900
from tests.support.running import OWN_PYTHON, shell
from tests.support.wheels import LINUX, TORCHVISION, WINDOWS, source_project, torch_files, torch_pair, wheel

RADEON = ("--gpu", "RX 7900 XTX", "--platform", "linux-x86_64")
pytestmark = pytest.mark.skipif(sys.version_info[:2] < (3, 11), reason="these releases do not come for this Python")


def publish_rocm(folder, tmp_path, version):
    """`rocm` is a source archive. It pins the wheels that hold the runtime."""
    needs = [f"rocm-sdk-core=={version}"]
    source = source_project(tmp_path / "sdists" / folder.name / f"rocm-{version}", "rocm", needs, version)
    wheel(folder, "rocm-sdk-core", version)
    with tarfile.open(folder / f"rocm-{version}.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)


@pytest.fixture
def amd(pypi, pytorch, serve, monkeypatch, tmp_path):
    """Adds ROCm and XPU to PyTorch's index and the placeholders to PyPI. Returns AMD's own index."""
    for name in ("rocm", "rocm-sdk-core"):
        wheel(pypi.folder, name, "10.0.0", files={"placeholder.py": ""})
    torch_pair(pytorch.folder / "rocm10.0", "2.15.0", "0.29.2", "rocm10.0", requires=["filelock", "rocm==10.0.0"])
    publish_rocm(pytorch.folder / "rocm10.0", tmp_path, "10.0.0")
    needs = ["filelock", "triton-xpu==3.8.0", "intel-sycl-rt==2026.1.0"]
    torch_pair(pytorch.folder / "xpu", "2.15.0", "0.29.2", "xpu", requires=needs)
    wheel(pytorch.folder / "xpu", "triton-xpu", "3.8.0")
    wheel(pypi.folder, "intel-sycl-rt", "2026.1.0")

    index = serve("amd", unknown=403)
    monkeypatch.setattr(config, "AMD_INDEXES", (index.url, index.url))
    targets = ("gfx1100", "gfx1201")
    needs = ["rocm==10.2.0", *(f'amd-torch-device-{each}; extra == "device-{each}"' for each in targets)]
    extras = "".join(f"Provides-Extra: device-{each}\n" for each in targets)
    files = torch_files("2.15.0", "rocm10.2.0")
    wheel(index.folder, "torch", "2.15.0+rocm10.2.0", needs, WINDOWS, files, metadata=extras)
    files = {"torchvision/__init__.py": TORCHVISION}
    wheel(index.folder, "torchvision", "0.29.2+rocm10.2.0", ["torch==2.15.0"], WINDOWS, files, metadata=extras)
    for each in targets:
        wheel(index.folder, f"amd-torch-device-{each}", "2.15.0+rocm10.2.0", platform=WINDOWS)
    publish_rocm(index.folder, tmp_path, "10.2.0")
    return index


def python(envgen, code):
    return envgen("run", "--json", "-n", "env", "--", "python", "-c", code).said()


def test_a_radeon_gets_rocm_from_beside_torch_and_is_verified(envgen, amd, board, monkeypatch, project):
    board(RX_7900)
    monkeypatch.setenv("SIMULATED_GPUS", "1")
    ran = envgen("create", "-n", "env", *OWN_PYTHON, "--json")
    assert ran.build == "2.15.0+rocm10.0" and ran.json["verification"]["status"] == "passed"
    assert "built from source" not in ran.text and project.versions("rocm") == ["10.0.0"]
    python(envgen, "import rocm_sdk_core, importlib.util as u; assert not u.find_spec('placeholder')")
    envgen("check").said()
    assert '"rocm; sys_platform' in envgen("export", "uv").said().out


def test_the_files_install_with_plain_pip(envgen, amd, pypi, project):
    envgen("lock", "-n", "env", *RADEON, *OWN_PYTHON).said()
    (lock,) = project.folder.glob("*/requirements.txt")
    install = ["install", "-q", "--target", "site", "--index-url", pypi.url, "--requirement", lock]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shell(f"cd site; test ! -e placeholder.py; {sys.executable} -c 'import torch, rocm, rocm_sdk_core'").said()


@pytest.mark.parametrize(("card", "advice"), [(RX_7900, "/dev/kfd"), (ARC_B580, "Level Zero")])
def test_a_gpu_that_torch_does_not_see_fails(envgen, amd, board, card, advice):
    board(card)
    ran = envgen("create", "-n", "env", *OWN_PYTHON, "--json")
    assert ran.status and ran.json["error"]["code"] == "verification-failed"
    assert "torch sees 0" in ran.out and advice in ran.out


def test_an_override_is_set_in_the_environment(envgen, amd, board, monkeypatch):
    board(RX_6600)
    monkeypatch.setenv("SIMULATED_GPUS", "1")
    envgen("create", "-n", "env", "--torch", "2.15", *OWN_PYTHON).said("HSA_OVERRIDE_GFX_VERSION=10.3.0")
    python(envgen, "import os; assert os.environ['HSA_OVERRIDE_GFX_VERSION'] == '10.3.0'")
    assert "gfx-override-missing" not in envgen("doctor", "-n", "env", "--json").findings


def test_an_arc_gets_intels_runtime_and_triton(envgen, amd, board, monkeypatch, project):
    board(ARC_B580)
    monkeypatch.setenv("SIMULATED_GPUS", "1")
    ran = envgen("create", "-n", "env", *OWN_PYTHON, "--json")
    assert ran.build == "2.15.0+xpu" and ran.json["verification"]["status"] == "passed"
    python(envgen, "import triton_xpu, intel_sycl_rt")


def test_amds_own_index_gives_the_kernels_of_this_card_only(envgen, amd, project):
    flags = ("--gpu", "RX 9070 XT", "--platform", "windows-x86_64", *OWN_PYTHON)
    assert envgen("lock", "-n", "env", *flags, "--json").build == "2.15.0+rocm10.2.0"
    assert project.versions("amd-torch-device-gfx1201") == ["2.15.0+rocm10.2.0"]
    assert project.versions("amd-torch-device-gfx1100") == [None]


def test_the_makers_indexes_can_be_off_and_a_mirror_stands_in(envgen, amd, pytorch, serve, project):
    flags = ("lock", "-n", "env", *RADEON, *OWN_PYTHON, "--no-pytorch-index")
    assert envgen(*flags).status and not project.builds
    mirror = serve("mirror")
    shutil.copytree(pytorch.folder / "rocm10.0", mirror.folder / "rocm10.0")
    assert envgen(*flags, "--mirror", mirror.url, "--json").build == "2.15.0+rocm10.0"
    assert amd.requests == pytorch.requests == []


def test_a_team_of_three_makers_shares_one_release(envgen, amd, pypi, project):
    torch_pair(pypi.folder, "2.15.0", "0.29.2", "cpu", "macosx_14_0_arm64", tagged=False)
    torch_pair(pypi.folder, "2.15.0", "0.29.2", "cu132", LINUX, tagged=False)
    project.host("ada", "RTX 4090", "595.45")
    project.host("radeon", "RX 7900 XTX", None)
    (project.folder / "hosts" / "mac.json").write_text(json.dumps({"os": "macos", "arch": "arm64", "gpus": []}))
    targets = envgen("lock", "-n", "env", *OWN_PYTHON, "--json").said().json["targets"]
    assert {target["torch"] for target in targets} == {"2.15.0"}
    assert len({target["accelerator"] for target in targets}) == 3
    assert project.versions("numpy") == ["2.0.0"] * 3
    envgen("check").said()
    envgen("update").said()


def test_a_package_for_cuda_alone_is_left_out_with_the_reason(envgen, amd, project):
    envgen("lock", "-n", "env", "flash-attn", *RADEON, *OWN_PYTHON).said("flash-attn is left out", "for CUDA")
    assert project.versions("flash-attn") == [None]


def test_a_bundle_holds_rocm(envgen, amd, repo):
    envgen("bundle", "-n", "env", *RADEON, *OWN_PYTHON, "--output", "out").said()
    assert {path.name.split("-")[0] for path in (repo / "out").rglob("rocm*")} >= {"rocm", "rocm_sdk_core"}


def test_a_new_release_is_used_and_a_teammate_needs_no_overlay(envgen, pytorch, board, monkeypatch, tmp_path):
    board()
    torch_pair(pytorch.folder / "cpu", "2.16.0", "0.29.2", "cpu", python="cp{0}{1}-cp{0}{1}".format(*sys.version_info))
    assert envgen("lock", "-n", "env", *OWN_PYTHON, "--json").build == "2.16.0+cpu"
    monkeypatch.setenv("ENVGEN_DATA_DIR", str(tmp_path / "teammate"))
    monkeypatch.setenv("ENVGEN_CACHE_DIR", str(tmp_path / "teammate-cache"))
    envgen("check").said()
    assert envgen("create", "--locked", "--json").build == "2.16.0+cpu"


def test_matrix_update_reads_gfx_targets(envgen, pytorch):
    own = "cp{0}{1}-cp{0}{1}".format(*sys.version_info)
    files = {**torch_files("3.0.0", "rocm11.0"), "torch/lib/libtorch_python.so": "\0gfx1100 gfx1300\0"}
    wheel(pytorch.folder / "rocm11.0", "torch", "3.0.0+rocm11.0", [], LINUX, files, own)
    wheel(pytorch.folder / "rocm11.0", "torchvision", "0.40.0+rocm11.0", ["torch==3.0.0"], LINUX, python=own)
    pytorch.front_page = '<a href="rocm11.0/">rocm11.0</a>'
    envgen("matrix", "update").said()
    assert envgen("plan", "--gpu", "gfx1300", "--platform", "linux-x86_64", "--json").build == "3.0.0+rocm11.0"
