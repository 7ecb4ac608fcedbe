"""`install` in real environments that other tools have made."""

import shutil
import subprocess

from tests.real.test_real_conda import run, tools  # noqa: F401
from tests.real.test_real_doctor import NMS, env  # noqa: F401
from tests.real.test_real_pip import pytestmark  # noqa: F401
from tests.support.running import ADA, UV

BLACKWELL = ("--gpu", "RTX 5090", "--driver", "595.45")


def test_a_venv_whose_torch_predates_the_card(envgen, env):  # noqa: F811
    env.install("torch==2.2.2", "torchvision", "numpy<2", "timm==0.9.16")
    assert env.faults(*BLACKWELL) == ["gpu-too-new"]
    ran = envgen("doctor", "--fix", "--json", "--prefix", env.prefix, *BLACKWELL).said()
    assert ran.json["verification"]["status"] == "gpu-not-checked"
    assert env.error(f"{NMS}; import timm; assert timm.__version__ == '0.9.16'") == ""
    assert env.error("import numpy, torch; assert numpy.__version__ < '2' and torch.version.cuda >= '12.8'") == ""
    run(UV, "pip", "check", "--python", env.python)


def test_a_conda_environment_with_a_cpu_torch(envgen, tools, tmp_path):  # noqa: F811
    prefix = tmp_path / "env"
    specs = ("python=3.12", "pytorch=2.10=cpu*", "torchvision", "scipy")
    run(tools / "micromamba", "create", "--yes", "--prefix", prefix, *specs)
    try:
        changes = envgen("install", "--json", "--prefix", prefix, *ADA).said().json["changes"]
        assert not {"scipy", "numpy", "python"} & {change["what"] for change in changes}
        code = f"{NMS}; import scipy.linalg; print(torch.__version__)"
        assert subprocess.check_output([prefix / "bin/python", "-c", code], text=True) == "2.10.0+cu128\n"
        assert "libtorch" not in run(tools / "conda", "list", "--prefix", prefix)
    finally:
        shutil.rmtree(prefix)


def test_a_conda_environment_whose_torch_predates_the_card(envgen, tools, tmp_path, monkeypatch):  # noqa: F811
    prefix = tmp_path / "env"
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "11.8")
    run(tools / "micromamba", "create", "--yes", "--prefix", prefix, "pytorch=2.5.1=cuda118*", "torchvision", "pandas")
    try:
        assert envgen("doctor", "--json", "--prefix", prefix, *BLACKWELL).findings["gpu-too-new"] == "error"
        changes = envgen("install", "--json", "--prefix", prefix, *BLACKWELL).said().json["changes"]
        assert {change["what"] for change in changes if change["before"] and change["after"]} == {
            "torch",
            "torchvision",
        }
        code = f"{NMS}; import pandas; print(torch._C._cuda_getArchFlags())"
        assert "sm_120" in run(prefix / "bin/python", "-c", code)
        assert "cudatoolkit" not in run(tools / "conda", "list", "--prefix", prefix)
    finally:
        shutil.rmtree(prefix)
        shutil.rmtree(tools.parent / "pkgs", ignore_errors=True)
