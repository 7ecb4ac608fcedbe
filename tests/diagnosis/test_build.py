"""The build against the machine, and the packages that must go with it."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.patients import MODERN, RTX_4090, library, problem_codes, write
from tests.support.running import GTX_1080, RTX_5090

WINDOWS = ("--platform", "windows-x86_64", "--gpu", "RTX 3060", "--driver", "581.15")
pytestmark = pytest.mark.skipif(sys.version_info[:2] > (3, 12), reason="the releases here do not come for this Python")


def remedy(ran):
    return ran.json["findings"][0]["remedy"]


@pytest.mark.parametrize(
    ("version", "kernels", "card", "driver", "expected"),
    [
        ("2.14.1+cu130", MODERN, RTX_4090, "580.65.06", []),
        ("2.14.1+cu130", MODERN, GTX_1080, "580.65.06", ["gpu-too-old"]),
        ("2.14.1+cu130", MODERN, RTX_4090, "550.54.14", ["driver-too-old"]),
        ("2.5.1+cu121", "sm_50 sm_90 compute_90", RTX_5090, "580.65.06", ["gpu-too-new"]),
        # Without the string, the matrix's row stands in.
        ("2.5.1+cu121", "", RTX_5090, "580.65.06", ["gpu-too-new"]),
        ("2.99.0.dev20270101+cu139", "sm_90a sm_120f", RTX_5090, "580.65.06", []),
        ("2.99.0.dev20270101+cu139", "sm_90 sm_120", RTX_4090, "580.65.06", ["gpu-too-old"]),
        ("2.3.0+cu117", "sm_80 sm_86", RTX_4090, "580.65.06", ["gpu-newer-than-toolkit"]),
        ("2.4.0+cu118", "sm_37 sm_50", "Tesla K80|3.7|11441", "470.57.02", ["known-hazard"]),
        ("2.14.1+cpu", "", RTX_4090, "580.65.06", ["cpu-only-build"]),
        ("2.9.1+rocm6.4", "", RTX_4090, "580.65.06", ["other-makers-gpu"]),
    ],
)
def test_the_resolvers_rules_judge_the_files(env, gpu, version, kernels, card, driver, expected):
    env.torch(version, kernels)
    gpu(card, driver=driver, cuda="13000" if driver > "58" else "12040")
    assert env.faults() == expected


def test_a_home_made_build_goes_by_its_own_kernels(env, gpu):
    env.torch("2.14.1a0+git1234abc", "sm_61", cuda="12.6")
    gpu(GTX_1080)
    assert env.faults() == []
    env.torch("2.14.1a0+git1234abc", "", cuda="12.6")
    assert env.doctor().findings == {"kernels-not-checked": "note"}


def test_the_wheels_own_tags(env, repo):
    write(env.torch() / "WHEEL", "Tag: cp39-cp39-manylinux_2_28_x86_64\n")
    host = write(repo / "h.json", json.dumps({"os": "linux", "arch": "x86_64", "glibc": "2.17", "gpus": []}))
    assert env.faults("--host", host) == ["glibc-too-old", "python-unsupported"]


def test_an_old_macos(env, repo):
    env.torch("2.14.1")
    host = write(repo / "h.json", json.dumps({"os": "macos", "arch": "arm64", "macos": "10.15", "gpus": []}))
    assert env.faults("--host", host) == ["macos-too-old"]


def test_the_printed_rebuild_keeps_the_other_packages_and_fixes_the_fault(env, gpu, pypi, envgen):
    env.torch("2.14.1+cpu")
    env.package("six", "1.0")
    gpu(RTX_4090)
    lines = [shlex.split(line) for line in remedy(env.doctor()).splitlines() if line.startswith("  envgen")]
    assert [envgen(*line[1:]).status for line in lines[1:]] == [0, 0]
    name = lines[-1][-1]
    assert '"six==1.0"' in Path("environments", name, "envgen.toml").read_text()
    assert problem_codes(envgen("doctor", "--json", "-n", name, "--deep")) == []
    envgen(*lines[0][1:]).said("Fixing")
    assert env.faults("--deep") == []


@pytest.mark.linux
def test_why_it_is_a_cpu_build_on_windows(env):
    env.torch("2.14.1+cpu")
    env.companion("torchaudio", "2.11.0+cu130")
    ran = env.doctor(*WINDOWS)
    assert next(iter(ran.json["findings"]))["code"] == "cpu-only-build"
    assert ran.findings["default-wheel-is-cpu"] == ran.findings["pip-kept-cpu-build"] == "note"
    assert f'"{env.python}" -m pip uninstall -y torch torchaudio' in remedy(ran)
    assert "torch==2.14.1+cu130" in remedy(ran) and "/whl/cu130" in remedy(ran)


@pytest.mark.linux
def test_why_it_is_a_cpu_build_in_conda(env, gpu):
    env.torch("2.2.2", installer="conda")
    gpu(RTX_4090)
    env.conda("cpuonly", "2.0")
    env.conda("pytorch", "2.2.2", "py3.11_cpu_0", "https://me:secret@mirrors.tuna.tsinghua.edu.cn/anaconda/pkgs/main")
    ran = env.doctor()
    assert ran.findings == {"cpu-only-build": "error", "conda-cpuonly": "note", "conda-channel-lacks-cuda": "note"}
    assert "secret" not in ran.text and "pip install" not in remedy(ran)


def test_an_index_that_does_not_exist(env, gpu, monkeypatch):
    env.torch()
    gpu(RTX_4090)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://mirror.example/whl/cu114")
    assert env.faults() == ["index-lacks-build"]


@pytest.mark.linux
@pytest.mark.parametrize(("flag", "expected"), [("execstack", ["executable-stack"]), ("noexecstack", [])])
def test_an_executable_stack(env, repo, flag, expected):
    env.torch()
    library(env.site / "torch/lib/libtorch_cpu.so", "", f"-Wl,-z,{flag}")
    for glibc, faults in (("2.41", expected), ("2.39", [])):
        host = write(repo / "h.json", json.dumps({"os": "linux", "arch": "x86_64", "glibc": glibc, "gpus": []}))
        assert env.faults("--host", host) == faults


def test_a_uv_lock_that_would_undo_the_install(env, gpu, tmp_path):
    env.torch()
    gpu(RTX_4090)
    env.prefix = env.prefix.rename(tmp_path / ".venv")
    for version, expected in (("2.14.1", ["lockfile-reverts-build"]), ("2.14.1+cu130", [])):
        write(tmp_path / "uv.lock", f'[[package]]\nname = "torch"\nversion = "{version}"\n')
        assert env.faults() == expected


def test_a_uv_lock_that_holds_the_cpu_build(env, gpu, tmp_path):
    env.torch("2.14.1+cpu")
    gpu(RTX_4090)
    env.prefix = env.prefix.rename(tmp_path / ".venv")
    write(tmp_path / "uv.lock", '[[package]]\nname = "torch"\nversion = "2.14.1+cpu"\n')
    assert env.doctor().findings == {"cpu-only-build": "error", "lockfile-reverts-build": "note"}


@pytest.mark.parametrize(
    ("companion", "expected"),
    [
        (("torchvision", "0.20.1+cu124", "torch (==2.5.1)"), []),
        (("torchvision", "0.20.1+cu121", "torch==2.5.1+cu121"), []),
        (("torchvision", "0.21.0+cu124", "torch==2.6.0"), ["companion-mismatch"]),
        (("torchvision", "0.21.0+cu124", "torch"), ["companion-mismatch"]),
        (("torchvision", "0.20.1+cu118", "torch==2.5.1"), ["companion-mismatch"]),
        (("torchaudio", "2.5.1+cu121", "torch==2.5.1"), ["companion-mismatch"]),
        (("torchvision", "0.20.1+cpu", "torch==2.5.1"), ["torchvision-cpu-only"]),
    ],
)
def test_companions(env, gpu, companion, expected):
    env.torch("2.5.1+cu124", installer="uv")
    gpu(RTX_4090)
    env.companion(*companion)
    assert env.faults() == expected
    assert not expected or f"uv pip install --python '{env.python}' {companion[0]}==" in remedy(env.doctor())


def test_the_package_that_replaced_torch_is_the_cause(env, gpu):
    env.torch("2.6.0+cu124")
    gpu(RTX_4090)
    env.companion("torchvision", "0.20.1+cu124", "torch==2.5.1")
    env.package("xformers", "0.0.29.post3", ["torch==2.6.0"])
    assert env.faults() == ["dependency-replaced-torch"]


def test_packages_that_have_outgrown_torch(env, gpu):
    env.torch("2.2.2", cuda="12.1", installer="conda")
    gpu(RTX_4090)
    env.conda("pytorch", "2.2.2", "cuda12.1_0")
    env.package("numpy", "1.26.4")
    env.conda("mkl", "2024.0.0")
    assert env.faults() == []
    (env.prefix / "conda-meta/mkl-2024.0.0-0.json").unlink()
    env.conda("mkl", "2025.0.0")
    assert env.faults() == ["mkl-too-new"]
    assert " install --prefix" in remedy(env.doctor()) and "'mkl<2024.1'" in remedy(env.doctor())
    env.package("numpy", "2.0.0")
    assert env.faults() == ["numpy-too-new", "mkl-too-new"]


def test_pillow_under_an_old_torchvision(env, gpu):
    env.torch("1.3.1+cpu")
    gpu()
    env.companion("torchvision", "0.4.2+cpu")
    env.package("pillow", "9.5.0")
    assert "dependency-too-new" in env.faults()


@pytest.mark.parametrize(
    ("name", "version", "requires", "files", "broken"),
    [
        ("xformers", "0.0.28", ["torch==2.4.1"], {}, True),
        ("xformers", "0.0.28", ["torch"], {"xformers/cpp_lib.json": '{"version": {"torch": "2.4.1+cu121"}}'}, True),
        ("xformers", "0.0.35", ["torch>=2.4"], {"xformers/cpp_lib.json": '{"version": {"torch": "2.4.1"}}'}, False),
        ("torch-scatter", "2.1.2+pt24cu124", [], {}, True),
        ("torch-scatter", "2.1.2+pt25cu124", [], {}, False),
        ("flash-attn", "2.7.4+cu12torch2.5cxx11abiFALSE", ["torch"], {}, False),
        ("other", "1.0", ["torch==2.4.1; extra == 'old'"], {}, False),
    ],
)
def test_an_extension_for_another_torch(env, gpu, name, version, requires, files, broken):
    env.torch("2.5.1+cu124")
    gpu(RTX_4090)
    env.package(name, version, requires, {f"{name}/_C.so": "", **files})
    assert env.faults() == ["extension-for-other-torch"] * broken


def test_an_extension_for_another_cuda(env, gpu, tmp_path):
    env.torch("2.14.1+cu126")
    gpu(RTX_4090)
    built = library(tmp_path / "_C.so", "", library(tmp_path / "libcudart.so.99"))
    env.package("vllm", "0.30.0", ["torch==2.14.1"], {"vllm/_C.so": built.read_bytes()})
    assert "libcudart.so.99: cannot open" in env.run(f"import ctypes; ctypes.CDLL('{env.site}/vllm/_C.so')").stderr
    assert env.faults() == ["extension-for-other-cuda"]


def test_a_package_with_a_library_for_each_cuda(env, gpu, tmp_path):
    env.torch("2.14.1+cu126")
    gpu(RTX_4090)
    built = library(tmp_path / "_C.so", "", library(tmp_path / "libcudart.so.99"))
    env.package("bitsandbytes", "0.48.0", ["torch"], {"bitsandbytes/libbitsandbytes_cuda990.so": built.read_bytes()})
    assert env.faults() == []


def test_a_conda_package_that_pip_replaced_is_fixed_by_pip(env, gpu):
    env.torch("2.2.2+cu121")
    gpu(RTX_4090)
    env.conda("numpy", "1.26.4")
    env.package("numpy", "2.0.0")
    assert "-m pip install 'numpy<2'" in remedy(env.doctor())


def test_tritons_compiler_against_the_driver(env, gpu):
    env.torch("2.2.0+cu118", "sm_80")
    env.package(
        "triton", "2.2.0", files={"triton/third_party/cuda/bin/ptxas": "\0Cuda compilation tools, release 12.3,"}
    )
    for driver, cuda, expected in (("470.57.02", "11040", ["triton-needs-newer-driver"]), ("525.60.13", "12000", [])):
        gpu("A100|8.0|40960", driver=driver, cuda=cuda)
        assert env.faults() == expected
