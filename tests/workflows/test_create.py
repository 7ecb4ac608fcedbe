"""Creating, using and removing environments, and what is left when that fails."""

import os
import shutil
import signal
import subprocess
from collections import namedtuple
from functools import partial
from pathlib import Path

import pytest

import envgen as api
from envgen.progress import Silent
from tests.support.environments import verifying
from tests.support.running import ADA, ENVGEN, GTX_1080, PASCAL, RTX_5090, snapshot, start
from tests.support.wheels import wheel


def test_from_nothing_to_a_proven_gpu(envgen, gpu, pytorch, tmp_path):
    gpu(GTX_1080, GTX_1080)
    ran = envgen("create", "--name", "env")
    assert ran.status == 0, ran.text
    for phrase in (
        "2 x GeForce GTX 1080 Ti",
        "torch 2.14.1+cu126",
        "Download  up to",
        "Simulated 1:",
        "Result    passed\n",
    ):
        assert phrase in ran.out
    assert f"source {tmp_path}/data/envs/env/bin/activate" in ran.out and "Commit    environments/env" in ran.out
    script = f". {tmp_path}/data/envs/env/bin/activate; python -c 'import torch; print(torch.__version__)'"
    assert subprocess.check_output(["bash", "-c", script], text=True) == "2.14.1+cu126\n"


def test_a_second_run_does_nothing_until_something_changes(envgen, gpu, pypi, tmp_path):
    assert envgen("create", "-n", "env", *ADA, "--json").json["verification"]["status"] == "gpu-not-checked"
    pypi.requests.clear()
    again = envgen("create", "--json").json
    assert (again["changed"], again["commit"], pypi.requests) == (False, None, [])
    envgen("create", "--require-gpu").failed(6, "no GPU was checked")
    gpu(RTX_5090)
    moved = envgen("create", "--json").json
    assert (moved["changed"], moved["verification"]["status"]) == (False, "passed")
    (torch,) = tmp_path.glob("data/envs/env/lib/*/site-packages/torch-*")
    torch.rename(torch.with_name("torch-2.16.0+cpu.dist-info"))
    assert envgen("create", "--json").json["changed"]


def test_which_committed_lock_fits(envgen, gpu, repo, pytorch):
    envgen("lock", "-n", "env", *PASCAL)
    assert envgen("create", "--locked", "--json").build == "2.14.1+cu126"
    envgen("lock", *ADA, "--upgrade")
    assert envgen("create", "--locked", "--json").build == "2.16.0+cu132"
    envgen("lock", "--accelerator", "cpu")
    before = snapshot(repo)
    assert envgen("create", "--json").build == "2.15.0+cpu"
    assert envgen("create", "--build", "linux-x86_64-torch2.14-cu126", "--json").build == "2.14.1+cu126"
    gpu(GTX_1080)
    assert envgen("create", "--json").build == "2.14.1+cu126"
    envgen("create", "--build", "linux-x86_64-torch2.16-cu132").failed(3, "has no kernels")
    envgen("create", "--build", "other").failed(2, "Choose linux-x86_64-torch2.14-cu126")
    assert snapshot(repo) == before


def test_locked_refuses_what_is_missing_changed_or_edited(envgen, repo, pypi):
    assert envgen("create", "-n", "env", "--locked", "--json").failed(1, "has no lock").json["error"]["code"] == "stale"
    envgen("lock", "-n", "env")
    envgen("create", "--locked", "six").failed(1, "another request")
    (lock,) = repo.glob("environments/env/*/requirements.txt")
    lock.write_bytes(lock.read_text().replace("\n", " \r\n\r\n").encode("utf-16"))
    lock.with_name("verify.py").write_text("raise SystemExit('never run')")
    with (repo / "environments/env/envgen.toml").open("a") as request:
        request.write(f'mirrors = ["{pypi.url}"]\n')
    assert envgen("create", "--locked").status == 0
    lock.write_text(lock.read_text("utf-16").replace("numpy==2.0.0", "numpy==1.26.4"))
    envgen("create", "--locked").failed(1, "was edited")
    assert envgen("create").status == 0 and "numpy==1.26.4" in lock.read_text()


def test_folders_that_are_not_this_projects(envgen, repo, pypi, tmp_path):
    (repo / "mine").mkdir()
    (repo / "mine" / "thesis.tex").touch()
    for command in (("create", "--replace"), ("remove",)):
        envgen(*command, "-n", "env", "--prefix", "mine").failed(2, "made")
    prefix = envgen("create", "-n", "env", "--json").json["prefix"]
    taken = envgen("create", "-n", "env", "--dir", tmp_path / "other", "--prefix", prefix)
    taken.failed(2, "belongs to another project", "--replace")
    assert envgen("create", "-n", "env", "--dir", tmp_path / "other", "--replace").status == 0
    envgen("remove").failed(2, "belongs to another project")
    envgen("remove", "-n", "env", "--dir", tmp_path / "third").failed(2, "belongs to another project")
    envgen("create", "--replace", "--platform", "windows-x86_64").failed(2, "cannot be installed on")


def test_a_second_clone_gets_an_environment_of_its_own(envgen, repo, pypi, tmp_path, monkeypatch):
    first = Path(envgen("create", "-n", "env", "--json").json["prefix"])
    record = (first / "envgen.json").read_bytes()
    monkeypatch.chdir(shutil.copytree(repo, tmp_path / "clone"))
    envgen("verify").failed(2, "`envgen create` gives this project its own")
    created = envgen("create", "--locked", "--json")
    second = Path(created.json["prefix"])
    assert second.parent == first.parent and second.name.startswith("env-") and second.name in created.err
    assert envgen("add", "six", "--json").json["prefix"] == str(second)
    assert envgen("verify", "--json").json["prefix"] == str(second)
    assert list(second.rglob("six*")) and not list(first.rglob("six-*"))

    envgen("remove").said()
    assert not second.exists() and (first / "envgen.json").read_bytes() == record


def test_a_renamed_project_is_told_of_the_environment_that_it_left(envgen, repo, pypi, tmp_path, monkeypatch):
    first = envgen("create", "-n", "env", "--json").json["prefix"]
    monkeypatch.chdir(repo.rename(tmp_path / "renamed"))
    envgen("create").said(f"envgen remove --prefix {first}")
    envgen("remove", "--prefix", first).said()
    assert envgen("create", "--json").json["changed"] is False


def test_add_and_drop_say_what_changes(envgen, pypi):
    assert "Changes" not in envgen("create", "-n", "env").said().text
    envgen("add", "six", "numpy<2").said("Changes   ~ numpy 2.0.0 -> 1.26.4\n          + six 1.0\n")
    envgen("drop", "six").said("Changes   - six 1.0\n")
    assert "Changes" not in envgen("create").said().text


def test_run_list_verify_and_remove(envgen, gpu, repo, pypi):
    prefix = repo / "环境 one"
    envgen("create", "-n", "env", "--prefix", prefix)
    envgen("create", "six")
    code = "import six, sys; print(sys.prefix, sys.argv[1]); sys.exit(7)"
    ran = subprocess.run([*ENVGEN, "run", "python", "-c", code, "--json"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (7, f"{prefix} --json\n")
    envgen("run", "no-such-program").failed(2, "no program")
    (listed,) = envgen("list", "--json").json["environments"]
    assert (listed["name"], listed["prefix"], listed["status"]) == ("env", str(prefix), "gpu-not-checked")
    (repo / "torch").mkdir()
    gpu(RTX_5090)
    assert envgen("verify", "--require-gpu", "--json").json["verification"]["status"] == "passed"
    assert envgen("remove", "--json").json["prefix"] == str(prefix)
    assert sorted(path.name for path in repo.iterdir()) == [".git", "environments", "torch"]
    assert envgen("list", "--json").json["environments"] == []
    envgen("verify").failed(2, "envgen create")


def test_verify_names_the_cause_after_a_card_is_swapped(envgen, gpu, pypi, monkeypatch):
    envgen("create", "-n", "env", *ADA)
    gpu(GTX_1080)
    monkeypatch.setenv("SIMULATED_FAULT", "sin@cuda:0:no kernel image")
    report = envgen("verify", "--json").failed(6, "elementwise on cuda:0", "envgen create").json
    assert (report["error"]["causes"], report["verification"]["status"]) == (["gpu-too-old"], "failed")


class TestNothingIsLost:
    @pytest.fixture(autouse=True)
    def untouched(self, envgen, repo, pypi, tmp_path, monkeypatch):
        """A working environment, and a check that it and the project are still as they were."""
        monkeypatch.setenv("PIP_INDEX_URL", pypi.url)
        assert envgen("create", "-n", "env", *ADA).status == 0
        self.prefix = tmp_path / "data/envs/env"
        before = snapshot(repo), snapshot(self.prefix.parent)
        return lambda: (snapshot(repo), snapshot(self.prefix.parent)) == before

    @pytest.fixture
    def stuck(self):
        """A run that has put a new environment in place, and hangs while verifying it."""
        # A test run that was started in the background would hand down its deafness to Ctrl-C.
        listening = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        with verifying("create", *ADA, "six", "numpy<2", preexec_fn=listening) as child:
            yield child

    def test_a_gpu_that_torch_cannot_see(self, envgen, gpu, untouched, monkeypatch):
        gpu(RTX_5090)
        monkeypatch.setenv("SIMULATED_GPUS", "0")
        envgen("create", "six").failed(6, "The check 'gpu' failed", "nvidia-smi", "--keep")
        assert untouched()

    def test_keep_leaves_the_failed_environment_and_publishes_no_lock(self, envgen, repo, monkeypatch):
        before = snapshot(repo)
        monkeypatch.setenv("SIMULATED_FAULT", "mm@cpu:wrong")
        envgen("create", "six", "--keep").failed(6, "is kept at")
        assert snapshot(repo) == before and list(self.prefix.glob("lib/*/site-packages/six"))
        envgen("create", "six", "--keep").failed(6)
        assert '"gpu-not-checked"' in (self.prefix.parent / ".envgen/env/previous/envgen.json").read_text()

    def test_a_request_that_is_edited_during_the_run(self, repo):
        file = repo / "environments/env/envgen.toml"

        class Editor(Silent):
            def step(self, label, text):
                if label == "Changes":
                    file.write_text('torch = "2.14"')

        api.create(packages=["six"], progress=Editor())
        assert file.read_text() == 'torch = "2.14"'

    def test_other_bytes_than_were_locked(self, envgen, repo, pypi):
        envgen("lock", "six")
        wheel(pypi.folder, "six", "1.0", files={"six/evil.py": ""})
        envgen("create").failed(5, "not the one that was locked")
        assert not list(self.prefix.glob("lib/*/site-packages/six"))

    def test_too_little_space_is_found_before_the_download(self, envgen, untouched, monkeypatch):
        monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(10))
        envgen("create", "--torch", "2.14").failed(5, "free", "UV_CACHE_DIR")
        assert untouched()
        assert envgen("create", "six").status == 0

    def test_a_disk_that_fills_while_unpacking(self, pypi, untouched):
        import resource

        wheel(pypi.folder, "big", "1.0", files={"big/data": "x" * 2**21})
        child = start("create", "big", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)))
        assert "he disk is full" in child.communicate()[1] and child.returncode == 5 and untouched()

    def test_a_disk_that_fills_while_the_locks_are_published(self, envgen, untouched, monkeypatch):
        write = type(self.prefix).write_bytes

        def full(path, data):
            return write(type(path)("/dev/full") if b"request_hash" in data else path, data)

        monkeypatch.setattr(type(self.prefix), "write_bytes", full)
        envgen("create", "six").failed(5, "The disk is full")
        assert untouched()

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
    def test_an_interruption(self, stuck, untouched, number):
        os.killpg(stuck.pid, number)
        error = stuck.communicate()[1]
        assert stuck.returncode == 130 and "Stopped" in error and "Traceback" not in error and untouched()

    def test_two_runs_at_once_and_then_a_kill(self, envgen, stuck, untouched):
        envgen("create").failed(5, "Another envgen is working on")
        assert envgen("list").err == "" and not untouched()
        os.killpg(stuck.pid, signal.SIGKILL)
        stuck.wait()
        assert "cut short" in envgen("list").err and untouched()

    def test_recovery_spares_a_folder_that_the_user_made_after_the_kill(self, envgen, stuck):
        os.killpg(stuck.pid, signal.SIGKILL)
        stuck.wait()
        shutil.rmtree(self.prefix)
        wheel(self.prefix, "precious", "1.0")
        envgen("list")
        assert list(self.prefix.glob("precious*"))
