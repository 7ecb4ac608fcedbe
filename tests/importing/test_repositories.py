"""What repositories really have: other formats, locks, install lines, and the code's own imports."""

import json

import pytest

from envgen import import_file
from envgen.errors import BadInput
from envgen.importing.other_locks import locked_versions
from tests.importing.test_command import write

SETUP_PY = """
from setuptools import setup
CORE = ["torch>=2.1,<2.5"]
raise SystemExit
setup(name="demo", python_requires=">=3.9", install_requires=CORE + ["einops"], extras_require={"log": "rich"})
"""
SETUP_CFG = """[metadata]
name = demo
[options]
python_requires = >=3.9
install_requires =
    torch>=2.1,<2.5
    einops  # for the model
[options.extras_require]
log = rich
"""
PIPFILE = """[packages]
torch = ">=2.1,<2.5"
einops = {version = "*"}
[log]
rich = "*"
[requires]
python_version = 3.10
"""
PIXI = """[workspace]
name = "demo"
[dependencies]
python = "3.10.*"
pytorch = ">=2.1,<2.5"
[pypi-dependencies]
einops = "*"
[feature.log.pypi-dependencies]
rich = "*"
"""
FILES = {"setup.py": SETUP_PY, "setup.cfg": SETUP_CFG, "Pipfile": PIPFILE, "pixi.toml": PIXI}
PYPROJECT = '[project]\nname = "demo"\ndependencies = ["torch", "einops"]\n'
PACKAGES = {"torch": "2.4.1", "einops": "0.7.0", "nvidia-cudnn-cu12": "9.1"}


def request_from(repo, files, path=".", **options):
    write(repo, files)
    return import_file(path, name="x", **options).request


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_format_is_found_and_read(repo, name, encoding):
    (repo / name).write_text(FILES[name], encoding, newline="\r\n")
    request = request_from(repo, {"pyproject.toml": "[tool.ruff]"})
    assert (request.torch, request.packages) == (">=2.1,<2.5", ("einops",))
    assert request.python == (">=3.9" if name.startswith("setup") else "3.10")
    assert import_file(name, name="x", extras=["log"]).request.packages == ("einops", "rich")


def test_a_setup_py_that_reads_its_requirements(repo):
    setup = "import setuptools\nsetuptools.setup(install_requires=open('deps/requirements.txt').readlines())"
    assert request_from(repo, {"setup.py": setup, "deps/requirements.txt": "six"}).packages == ("six",)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", "version = 1"),
        ("README.md", "Demo"),
        ("Cargo.toml", "[package]\nname = 'a'"),
        ("pyproject.toml", "[project]\nname = 'a'\ndynamic = ['dependencies']"),
        ("setup.cfg", "[flake8]\nignore = E1"),
        ("setup.cfg", "[options]\ninstall_requires"),
        ("setup.py", "import setuptools\nprint 'old'"),
        ("setup.py", "import setuptools\nA = ['six']\nA.append(b)\nsetuptools.setup(install_requires=A)"),
        ("Pipfile", "packages = 1\n[dev-packages]"),
        ("pixi.toml", "target = 1\n[dependencies]"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(repo, name, text):
    with pytest.raises(BadInput, match=name):
        request_from(repo, {name: text}, name)
    assert not (repo / "environments").exists()


def toml_lock(rest):
    return "".join(f'[[package]]\nname = "{name}"\nversion = "{pin}"\n{rest}\n' for name, pin in PACKAGES.items())


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PYPROJECT, "uv.lock": toml_lock('source = { registry = "https://index.example" }')},
        {"pyproject.toml": PYPROJECT, "poetry.lock": toml_lock('description = ""')},
        {
            "Pipfile": '[packages]\ntorch = "*"\neinops = "*"',
            "Pipfile.lock": json.dumps(
                {"default": {name: {"hashes": [], "version": f"=={pin}"} for name, pin in PACKAGES.items()}}
            ),
        },
    ],
)
def test_another_tools_lock_gives_the_preferred_versions(repo, envgen, files):
    assert request_from(repo, files).prefer == ("torch==2.4.1", "einops==0.7.0")
    assert envgen("plan", "--gpu", "A100", "--driver", "580", "--json").target["torch"] == "2.4.1"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("README.md", "Run `pip install torch==2.2.2 torchvision==0.17.2`.", ("2.2.2", ["torchvision==0.17.2"], None)),
        ("README.md", "conda install pytorch=1.12 \\\n cudatoolkit=11.3 -c pytorch", ("1.12", [], "cu113")),
        ("README.md", "pip install torch==1.7.1+cpu\npip install torch==1.7.1+cu110", ("1.7.1", [], "cu110")),
        ("README.md", "pip install torch-scatter==2.0.9 pytorch-lightning", (None, [], None)),
        ("Dockerfile", "FROM pytorch/pytorch:2.1.0-cuda12.1-cudnn8-runtime", ("2.1.0", [], "cu121")),
    ],
)
def test_torch_is_taken_from_an_install_line(repo, name, text, expected):
    request = request_from(repo, {"requirements.txt": "six", "README": "", name: text})
    assert (request.torch, list(request.packages[1:]), request.prefer_accelerator) == expected
    assert request_from(repo, {"requirements.txt": "six\ntorch"}).torch is None


def test_the_names_of_modules_and_of_condas_packages_are_mapped(repo):
    request = request_from(repo, {"requirements.txt": "cv2\nYAML\nskimage>=0.19\nsklearn==0.0\nPIL\nos\nlogging"})
    assert request.packages == ("opencv-python", "pyyaml", "scikit-image>=0.19", "scikit-learn", "pillow")
    export = "dependencies:\n- python=3.11.5=h9_0\n- boost=1.82.0=py311h0_2\n- tensorflow-base=2.12.0=mkl_py311h_0"
    assert request_from(repo, {"environment.yml": export}).packages == ("tensorflow==2.12.0",)


def test_the_codes_imports_add_packages_bounds_and_checks(repo):
    files = {
        "README.md": "",
        "requirements.txt": "torch\nopencv-python-headless\nnumpy>=1.17",
        "train.py": "import os, cv2, torchvision, mystery\nfrom datasets import load\nfrom lib import net",
        "datasets/__init__.py": "try:\n    import wandb\nexcept ImportError:\n    pass",
        "lib/net.py": "import numpy as np\nfrom . import log\ndef f():\n    return np.float(1)",
        "lib/log.py": "from torch.utils.tensorboard import SummaryWriter",
        "lib/unused.py": "import pandas",
        "tests/__init__.py": "import scipy",
        "old.py": "print 'Python 2'",
    }
    request = request_from(repo, files)
    assert request.packages == ("opencv-python-headless", "numpy>=1.17,<1.24", "torchvision", "tensorboard")
    assert request.imports == ("mystery", "torch.utils.tensorboard.SummaryWriter")


def test_a_directory_that_is_no_project_is_not_scanned(repo):
    files = {"downloads/requirements.txt": "six", "downloads/other.py": "import pandas"}
    assert request_from(repo, files, "downloads").packages == ("six",)


def test_a_lock_with_stray_spaces(repo):
    (repo / "uv.lock").write_text('[[package]] \n  name = "einops" \n  version = "0.8.0" \n')
    assert locked_versions(repo / "uv.lock") == {"einops": "0.8.0"}
