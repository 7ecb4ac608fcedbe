"""Driver upgrades and new cards: what `check` says, what `update` does, and the way back."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

import envgen as api
from envgen.host import system
from envgen.workflows import create  # noqa: F401  Imported before `this_system` is patched.
from tests.support.running import A100, ADA, GTX_1080, OWN_PYTHON, RTX_5090, UV, snapshot
from tests.support.wheels import wheel


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "data/envs/env"


def torch_in(prefix):
    return subprocess.check_output([prefix / "bin/python", "-Bc", "import torch; print(torch.__version__)"], text=True)


def by_hand(prefix, path):
    subprocess.run([UV, "pip", "install", "-q", "--no-deps", "-p", prefix, path], check=True)


def test_an_a100_from_470_to_580_and_back(envgen, gpu, project, pytorch, pypi, prefix, tmp_path):
    gpu(A100, driver="470.82.01", cuda="11040")
    assert envgen("create", "-n", "env", "six", "--json").build == "2.7.1+cu118"
    assert envgen("check", "--json").findings == {}
    envgen("update", "--undo").failed(2, "no earlier state")
    wheel(pypi.folder, "six", "2.0")
    by_hand(prefix, wheel(tmp_path, "mine", "1.0", ["torch<2.8"]))
    gpu(A100)
    assert envgen("check", "--json").findings == {"newer-build": "note", "package-added": "note"}

    before = snapshot(project.folder), snapshot(prefix.parent)
    dry = envgen("update", "--dry-run")
    dry.said("driver 470.82.01 -> 580.65.06", "torch 2.7.1 -> 2.16.0", "CUDA 11.8 -> 13.2", "mine 1.0", "MB")
    assert (snapshot(project.folder), snapshot(prefix.parent)) == before

    ran = envgen("update", "--json")
    assert (ran.build, ran.json["verification"]["status"], ran.json["lost"]) == ("2.16.0+cu132", "passed", ["mine"])
    assert "mine 1.0 needs torch<2.8" in ran.err
    assert project.builds == ["linux 2.16-cu132", "linux 2.7-cu118"] and project.versions("six") == ["1.0", "1.0"]
    after = snapshot(project.folder)

    envgen("update", "--undo", "--prune").failed(2, "no flags")
    assert envgen("update", "--undo", "--json").build == "2.7.1+cu118"
    assert snapshot(project.folder) == before[0] and torch_in(prefix) == "2.7.1+cu118\n"
    assert api.undo().changed and snapshot(project.folder) == after and torch_in(prefix) == "2.16.0+cu132\n"

    assert not envgen("update", "--prune", "--json").json["changed"] and project.builds == ["linux 2.16-cu132"]
    assert not api.undo().changed and snapshot(project.folder) == after
    envgen("remove")
    assert not list(prefix.parent.iterdir())


def test_a_1080_ti_stays_on_cuda_12_and_a_5090_does_not_run_on_it(envgen, gpu, project, pytorch):
    gpu(GTX_1080, driver="535.104.05", cuda="12020")
    envgen("create", "-n", "env")
    envgen("detect", "--save", "old")
    (project.folder / "hosts/old.json").rename("old.json")
    gpu(GTX_1080)
    before = snapshot(project.folder)
    assert envgen("check", "--json").findings == {"driver-series": "note"}
    ran = envgen("update", "--json")
    ran.said("driver 535.104.05 -> 580.65.06", "The new driver allows nothing better", "no kernels for the GeForce GTX")
    assert "Keep the driver on the 580 series" in ran.err and "minor-version" not in ran.err
    assert (ran.build, ran.json["changed"], snapshot(project.folder)) == ("2.14.1+cu126", False, before)

    gpu(RTX_5090)
    assert envgen("check", "--json").findings == {"gpu-too-new": "error"}
    assert envgen("check", "--locks-only", "--json").findings == {}
    envgen("detect", "--host", "old.json", "--save", "old")
    ran = envgen("update", "--prune").said("-> GeForce RTX 5090", "the saved host old needs it", "old holds the others")
    assert project.builds == ["linux 2.14-cu126", "linux 2.14-cu130"] and envgen("check").status == 0


def test_pins_move_only_when_asked_to_and_in_every_build(envgen, project, pytorch, pypi):
    wheel(pypi.folder, "attrs", "1.0")
    envgen("create", "-n", "env", "six", "attrs", *ADA)
    envgen("lock", "--accelerator", "cpu")
    for name in ("six", "attrs"):
        wheel(pypi.folder, name, "2.0")
    assert envgen("update", "--json").said("As before").build == "2.16.0+cu132"
    envgen("update", "--upgrade-package", "sax").failed(2, "No lock has a package named 'sax'")
    envgen("update", "--upgrade-package", "Six").said("six 1.0 -> 2.0")
    assert (project.versions("six"), project.versions("attrs")) == (["2.0", "2.0"], ["1.0", "1.0"])
    envgen("update", "--upgrade", "--prune")
    assert project.versions("attrs") == ["2.0", "2.0"]
    (lock, _) = project.folder.glob("*/requirements.txt")
    lock.write_text("six==9")
    envgen("update", "--undo").failed(2, "would lose the change")


@pytest.mark.slow
def test_an_edited_request_and_a_cpu_environment_beside_a_gpu(envgen, gpu, project, pytorch):
    gpu(A100)
    envgen("create", "-n", "env", "--accelerator", "cpu")
    assert envgen("check", "--json").findings == {}
    file = project.folder / "envgen.toml"
    file.write_text(file.read_text().replace('"numpy"', '"numpy<2"'))
    assert envgen("check", "--json").findings == {"request-changed": "error"}
    assert envgen("update", "--json").said("numpy 2.0.0 -> 1.26.4").build == "2.15.0+cpu"
    envgen("update", "--undo").said("changed by other means")
    assert "numpy<2" in file.read_text() and project.versions("numpy") == ["2.0.0"]


@pytest.mark.slow
def test_the_accelerator_is_the_environments_and_not_its_locks(envgen, gpu, project, pytorch):
    gpu(A100)
    envgen("lock", "-n", "env")
    envgen("lock", "--accelerator", "cpu", "--no-pytorch-index")
    envgen("create")
    assert envgen("add", "six", "--json").build == "2.16.0+cu132"
    envgen("detect", "--save", "a100")
    envgen("lock", "--upgrade", "--accelerator", "cpu", "--prune")
    assert envgen("update", "--accelerator", "cpu", "--prune", "--json").build == "2.15.0+cpu"
    assert envgen("check", "--json").findings == {} and project.builds == ["linux 2.15-cpu", "linux 2.16-cu132"]
    assert envgen("drop", "six", "--json").build == "2.15.0+cpu"
    assert envgen("update", "--accelerator", "auto", "--json").build == "2.16.0+cu132"
    assert envgen("update", "--upgrade", "--json").json["environment"]["commit"] is None
    assert envgen("update", "--undo", "--json").build == "2.15.0+cpu"


def test_a_login_node_keeps_a_gpu_environment_whose_lock_also_serves_cpus(envgen, pytorch):
    envgen("lock", "-n", "env", "--no-pytorch-index")
    envgen("create", *ADA)
    ran = envgen("update", "--json")
    assert (ran.build, ran.json["changes"]) == ("2.16.0+cu132", [])


@pytest.mark.slow
def test_an_old_flag_or_an_old_driver_does_not_stand_in_the_way(envgen, gpu, project, pytorch):
    gpu(GTX_1080)
    envgen("create", "-n", "env", "--accelerator", "cu126")
    gpu(RTX_5090)
    assert envgen("update", "--json").said("cu126, which no longer fits").build == "2.16.0+cu132"
    assert envgen("update", "--json").json["changes"] == []
    envgen("update", "--torch", "2.16").failed(3, "--prune")
    envgen("update", "--torch", "2.16", "--prune").said("Prune     linux-x86_64-torch2.14-cu126")


@pytest.mark.slow
def test_a_saved_host_that_may_be_this_machine(envgen, gpu, pytorch):
    gpu(A100, driver="470.82.01", cuda="11040")
    envgen("detect", "--save", "a100", "-n", "env")
    envgen("create", "-n", "env", *OWN_PYTHON)
    gpu(A100)
    assert envgen("update", "--json").said("a100 holds the others back", "detect --save a100").build == "2.7.1+cu118"
    envgen("detect", "--save", "a100")
    assert envgen("update", "--dry-run", "--json").build == "2.16.0+cu132"


class TestNothingIsLost:
    @pytest.fixture(autouse=True)
    def untouched(self, envgen, gpu, repo, pypi, prefix, monkeypatch):
        monkeypatch.setenv("PIP_INDEX_URL", pypi.url)
        gpu(A100, driver="560.35.03", cuda="12060")
        assert envgen("create", "-n", "env", "--json").build == "2.7.1+cu126"
        gpu(A100)
        self.state = lambda: (snapshot(repo), snapshot(prefix.parent))

    def test_a_failed_verification(self, envgen, prefix, monkeypatch):
        before = self.state()
        monkeypatch.setenv("SIMULATED_FAULT", "mm@cuda:0:wrong")
        envgen("update", "--prune").failed(6, "matmul on cuda:0", "Nothing was changed")
        assert self.state() == before and torch_in(prefix) == "2.7.1+cu126\n"

    @pytest.mark.slow
    @pytest.mark.parametrize("flag", ["--prune", "--undo"])
    def test_a_kill_after_each_rename(self, envgen, prefix, flag):
        """Every step, and every entry in the journal, is a rename. The last one commits."""
        if flag == "--undo":
            envgen("update", "--prune")
        before, version, count = self.state(), torch_in(prefix), 0
        while True:
            count += 1
            assert subprocess.run([sys.executable, "-c", KILLER, str(count), "update", flag]).returncode == -9
            committed = list(prefix.parents[1].glob("journals/*.committed"))
            assert envgen("list").status == 0
            if committed:
                break
            assert self.state() == before and torch_in(prefix) == version, count
        assert count > 20 and torch_in(prefix) != version and envgen("check").status == 0


KILLER = """
import os, pathlib, sys
from envgen.cli import invoke
left = int(sys.argv[1])
def dying(rename):
    def counted(*arguments):
        global left
        result, left = rename(*arguments), left - 1
        return result if left else os.kill(os.getpid(), 9)
    return counted
pathlib.Path.rename, pathlib.Path.replace = dying(pathlib.Path.rename), dying(pathlib.Path.replace)
invoke(sys.argv[2:])
"""


def test_a_change_of_machine_is_reported_even_after_a_verify(envgen, gpu, pytorch, prefix, monkeypatch):
    earlier = replace(system.this_system(), glibc="2.31")
    with monkeypatch.context() as patch:
        patch.setattr(system, "this_system", lambda: earlier)
        envgen("create", "-n", "env")
    envgen("verify")
    changes = envgen("update", "--dry-run", "--json").json["changes"]
    assert [(change["kind"], change["what"]) for change in changes] == [("machine", "glibc")]


@pytest.mark.parametrize("command", ["create", "update"])
def test_a_mistyped_mirror_is_refused_before_the_machine_is_read(envgen, gpu, pytorch, command):
    envgen("lock", "-n", "env")
    gpu(init="18")
    envgen(command, "--mirror", "tsinghau").failed(2, "tsinghau")
