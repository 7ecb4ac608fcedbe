"""Locks for JetPack 6. NVIDIA's index is a devpi: its files lie under their hashes, and have no local tag."""

import hashlib
import subprocess
import sys

import pytest

from envgen.sources import config
from tests.support.running import PASCAL
from tests.support.wheels import torch_pair

ORIN = ("--gpu", "Jetson AGX Orin", "--driver", "JetPack 6.2")
CP310 = "cp310-cp310"
VISION = {"2.5.0": "0.20.0", "2.8.0": "0.23.0"}


@pytest.fixture
def jetson(pypi, pytorch, serve, monkeypatch):
    """Returns a function that publishes releases. PyPI has the same ones for Arm, as CPU builds."""
    for release, vision in VISION.items():
        torch_pair(pypi.folder, release, vision, "cpu", "manylinux2014_aarch64", tagged=False, python=CP310)
    index = serve("jetson")
    root = index.folder / "jp6/cu126"
    index.listed = lambda page: sorted(root.glob(f"+f/*/*/{page.name}-*")) if page.parent.name == "+simple" else []
    monkeypatch.setattr(config, "JETSON_INDEX", f"{index.url}/jp6/cu126/+simple")

    def publish(*releases):
        for release in releases:
            torch_pair(root, release, VISION[release], "cu126", "linux_aarch64", tagged=False, python=CP310)
        for file in list(root.glob("*.whl")):
            digest = sha256(file)
            folder = root / "+f" / digest[:3] / digest[3:16]
            folder.mkdir(parents=True)
            file.rename(folder / file.name)
        return index

    return publish


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def hashes_in(folder):
    return {sha256(file) for file in folder.rglob("torch*.whl")}


def test_plain_pip_takes_nvidias_files_and_not_pypis(envgen, jetson, pypi, project, repo):
    index = jetson("2.5.0")
    assert envgen("lock", "-n", "env", *ORIN, "--json").build == "2.5.0+cu126"
    envgen("check").said()
    (lock,) = project.folder.glob("*/requirements.txt")
    board = ["--python-version", "3.10", "--platform", "linux_aarch64", "--platform", "manylinux2014_aarch64"]
    download = ["download", "-q", "--no-deps", *board, "--index-url", pypi.url, "--dest", "got", "-r", lock]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    assert hashes_in(repo / "got") == hashes_in(index.folder)


def test_a_release_that_the_index_has_dropped_gives_way_to_the_next(envgen, jetson):
    jetson("2.8.0")
    assert envgen("lock", "-n", "env", *ORIN, "--json").said("libcudss").build == "2.8.0+cu126"


def test_pypis_cpu_build_never_stands_in(envgen, jetson, project):
    jetson()
    ran = envgen("lock", "-n", "env", *ORIN)
    assert ran.status and not project.builds


def test_the_index_can_be_off_and_a_mirror_stands_in(envgen, jetson, project, tmp_path):
    index = jetson("2.5.0")
    flags = ("lock", "-n", "env", *ORIN, "--no-pytorch-index")
    ran = envgen(*flags)
    assert ran.status and not project.builds
    (tmp_path / "wheels").mkdir()
    for file in index.folder.rglob("*.whl"):
        (tmp_path / "wheels" / file.name).write_bytes(file.read_bytes())
    assert envgen(*flags, "--mirror", tmp_path / "wheels", "--json").build == "2.5.0+cu126"
    assert index.requests == []


def test_a_bundle_holds_nvidias_files(envgen, jetson, repo):
    index = jetson("2.5.0")
    envgen("bundle", "-n", "env", *ORIN, "--output", "out").said()
    assert hashes_in(repo / "out") == hashes_in(index.folder)


def test_numpy_stays_at_the_release_that_nvidia_compiled_against(envgen, jetson, project):
    jetson("2.8.0")
    envgen("lock", "-n", "env", *ORIN).said()
    assert project.versions("numpy") == ["1.26.4"]


def test_the_export_for_uv_keeps_two_indexes_of_one_variant_apart(envgen, jetson, pytorch):
    jetson("2.8.0")
    torch_pair(pytorch.folder / "cu126", "2.8.0", VISION["2.8.0"], "cu126")
    flags = ("lock", "-n", "env", "--torch", "2.8.0", "--python", "3.10")
    envgen(*flags, *ORIN).said()
    assert envgen(*flags, *PASCAL, "--json").build == "2.8.0+cu126"
    envgen("export", "uv").said(config.JETSON_INDEX, f"{pytorch.url}/cu126")
