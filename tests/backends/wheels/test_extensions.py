"""Packages that are tied to torch: they narrow the choice, come from their own pages, or are compiled."""

import json
import tarfile

import pytest
from msgspec.structs import replace

from envgen.matrix.loading import load_matrix
from tests.support.locks import lock_text, pins
from tests.support.running import ADA, PASCAL
from tests.support.wheels import LINUX, source_project, wheel

ON_LINUX = ("--platform", "linux-x86_64", "--backend", "pip")


@pytest.mark.parametrize(
    ("package", "gpu", "driver", "build"),
    [
        ("vllm<0.20", "H100", "595", "2.14.1+cu126"),
        ("vllm", "V100", "580", "2.14.1+cu126"),
        ("onnxruntime-gpu==1.18.0", "A100", "595", "2.3.1+cu118"),
        ("dgl", "A100", "595", "2.4.1+cu121"),
        ("mmcv>=2,<2.2", "A100", "595", "2.4.1+cu121"),
        ("mmcv>=2", "A100", "595", "2.12.1+cu130"),
        ("flash-attn; sys_platform == 'win32'", "T4", "595", "2.16.0+cu132"),
    ],
)
def test_they_narrow_the_choice_offline(envgen, package, gpu, driver, build):
    assert envgen("plan", package, "--gpu", gpu, "--driver", driver, *ON_LINUX, "--json").build == build


@pytest.mark.linux
@pytest.mark.parametrize(
    ("package", "machine", "why"),
    [
        ("vllm", PASCAL, "2.14.1+cu126, cannot have vllm, which needs capability 7.0 or newer"),
        ("vllm>=0.20", ("--gpu", "H100", "--driver", "570"), "needs CUDA>=13"),
        ("flash-attn", ("--gpu", "T4", "--driver", "580"), "capability 8.0 or newer"),
        ("mamba-ssm", (*ADA, "--platform", "windows-x86_64"), "does not come for windows"),
        ("dgl", ("--gpu", "5090", "--driver", "580"), "dgl, which needs torch"),
    ],
)
def test_or_are_refused_before_any_download(envgen, package, machine, why):
    ran = (
        envgen("create", "-n", "env", package, *ON_LINUX, *machine)
        if "--platform" not in machine
        else envgen("plan", package, *machine)
    )
    ran.failed(3, why)


def test_vllm_is_held_to_the_cuda_that_its_wheel_links(envgen, repo, pytorch, pypi):
    wheel(pypi.folder, "vllm", "0.35.0", ["torch==2.14.0"])
    wheel(pypi.folder, "vllm", "0.19.1", ["torch==2.14.1"])
    assert envgen("lock", "-n", "new", "vllm", "--gpu", "H100", "--driver", "595", "--json").build == "2.14.0+cu130"
    ran = envgen("lock", "-n", "env", "vllm", "--gpu", "H100", "--driver", "570", "--json")
    assert (ran.build, pins(repo)["vllm"]) == ("2.14.1+cu126", "0.19.1") and "link to the CUDA 13" in ran.err


def test_cupy_and_onnxruntime_follow_the_build(envgen, repo, pytorch, pypi):
    for name, version in (("cupy-cuda12x", "14.0"), ("onnxruntime-gpu", "1.26.0"), ("onnxruntime-gpu", "1.27.0")):
        wheel(pypi.folder, name, version)
    envgen("lock", "-n", "env", *PASCAL, "cupy-cuda11x", "onnxruntime-gpu").said("only >=1.19,<1.27 works")
    assert pins(repo).items() >= {"cupy-cuda12x": "14.0", "onnxruntime-gpu": "1.26.0"}.items()


def test_xformers_gets_a_real_mslk_or_an_older_release(envgen, repo, pytorch, pypi):
    wheel(pypi.folder, "xformers", "0.0.36", ["torch>=2.10", "mslk"])
    wheel(pypi.folder, "xformers", "0.0.35", ["torch>=2.10"])
    wheel(pypi.folder, "mslk", "0.0.0")
    assert envgen("lock", "-n", "env", *ADA, "xformers", "--json").said("needs mslk").build == "2.14.1+cu126"
    assert pins(repo)["xformers"] == "0.0.35"
    wheel(pytorch.folder / "cu132", "mslk", "1.0+cu132", platform=LINUX)
    assert envgen("lock", *ADA, "--upgrade", "--prune", "--json").build == "2.16.0+cu132"
    assert pins(repo)["mslk"] == "1.0+cu132" and "/cu132/mslk/" in lock_text(repo)


@pytest.fixture
def pyg(serve, monkeypatch):
    site, matrix = serve("pyg", flat=True, hashes=False, unknown=403), load_matrix()
    rows = [replace(row, page=row.page and site.url + "/torch-{torch}+{variant}/") for row in matrix.extensions]
    monkeypatch.setattr(matrix, "extensions", rows)
    wheel(site.folder / "torch-2.14.0+cu126", "torch-scatter", "2.1.2+pt214cu126", platform=LINUX)
    return site


def test_a_page_of_wheels_sets_the_torch(envgen, repo, pytorch, pyg):
    envgen("lock", "-n", "env", *ADA, "torch-scatter", "--no-pytorch-index").failed(5, "unless --mirror names it")
    assert not pyg.requests
    assert envgen("create", "-n", "env", *ADA, "torch_scatter==2.1.2+pt113cu116", "--json").build == "2.14.0+cu126"
    assert f"torch-scatter @ {pyg.url}/torch-2.14.0" in lock_text(repo)
    folder = pyg.folder / "torch-2.14.0+cu126"
    pyg.status = 503
    flags = ("--mirror", folder, "--mirror", pytorch.url, "--no-pytorch-index")
    assert (
        envgen("lock", "-n", "offline", *ADA, "torch-scatter", "--torch", "2.14.0", *flags, "--json").build
        == "2.14.0+cu126"
    )


def test_what_must_be_compiled_is_announced_and_built_last_for_the_target(envgen, repo, pypi, tmp_path, monkeypatch):
    """The toolkit is left out, and the system's nvcc is a script."""
    monkeypatch.setattr(type(load_matrix()), "has_nvcc", lambda *_: False)
    for name in ("setuptools", "ninja", "packaging", "wheel", "einops", "psutil"):
        wheel(pypi.folder, name, "1.0")
    spy = f"import json, os, torch\nopen({str(tmp_path / 'seen')!r}, 'a').write(json.dumps(dict(os.environ)) + '\\n')\n"
    for folder in (source_project(tmp_path / "flash_attn-1.0", "flash-attn"), source_project(repo / "ops", "ops")):
        (folder / "backend.py").write_text(spy + (folder / "backend.py").read_text())
        (folder / "setup.py").write_text("from torch.utils.cpp_extension import CUDAExtension")
    with tarfile.open(pypi.folder / "flash_attn-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(tmp_path / "flash_attn-1.0", "flash_attn-1.0")
    envgen("lock", "-n", "env", *ADA, "flash-attn", "./ops").said("must be compiled", "will be compiled against")
    assert not (tmp_path / "seen").exists() and "einops" in pins(repo)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    envgen("create", *ADA).failed(5, "no nvcc for CUDA 13.2")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").write_text("#!/bin/sh\necho release 13.0,")
    (tmp_path / "bin/nvcc").chmod(0o755)
    (tmp_path / "include/crt").mkdir(parents=True)
    (tmp_path / "include/crt/host_config.h").write_text("#if __GNUC__ > 4")
    envgen("create", *ADA).failed(5, "needs g++ 4 or older")
    (tmp_path / "include/crt/host_config.h").unlink()
    envgen("create", *ADA).said("Compiled  flash-attn", "Compiled  ops")
    seen = json.loads((tmp_path / "seen").read_text().splitlines()[0])
    assert (seen["TORCH_CUDA_ARCH_LIST"], seen["FLASH_ATTENTION_FORCE_BUILD"]) == ("8.6", "TRUE")
    assert envgen("check", "--json").findings == {}
    envgen("bundle", *ADA).failed(2, "cannot hold")
