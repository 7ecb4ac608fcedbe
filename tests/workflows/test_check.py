"""`check`, `add` and `drop`, and the guards in an environment."""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import envgen as api
from tests.support.running import A100, ADA, ENVGEN, UV, shell, snapshot
from tests.support.wheels import LINUX, source_project, torch_files, wheel

INSTALL = f"{UV} pip install -q"


def test_each_fault_of_a_repository(envgen, gpu, repo, project, pypi):
    envgen("check").failed(2, "no environment")
    envgen("render", "-n", "env", *ADA)
    assert envgen("check", "--json").findings == {"no-lock": "error", "not-locked": "warning"}
    envgen("lock", *ADA)
    pypi.stop()
    (folder,) = project.folder.glob("linux-*")

    def with_change(path, change):
        before = path.read_bytes()
        path.unlink() if change is None else path.write_bytes(change(before))
        found = envgen("check", "--json").findings
        path.write_bytes(before)
        return found

    lock, request = folder / "requirements.txt", project.folder / "envgen.toml"
    assert with_change(lock, lambda text: text.decode().replace("\n", "\r\n").encode("utf-16")) == {}
    assert with_change(lock, lambda text: text.replace(b"2.0.0", b"1.26.4")) == {"lock-edited": "error"}
    assert with_change(lock, None) == {"lock-edited": "error"}
    assert with_change(folder / "verify.py", lambda _: b"") == {"file-edited": "warning"}
    assert with_change(folder / "plan.json", lambda text: b"<<<<<<< HEAD\n" + text) == {"unreadable": "error"}
    assert with_change(request, lambda text: text + b'torch = "2.7"') == {"request-changed": "error"}
    assert with_change(request, lambda text: text + b'torch = "new"') == {"unreadable": "error"}
    project.host("pc", "RTX 4090", "595.97", "windows")
    project.host("node", "A100", "535.104", glibc="2.17")
    gpu(init="18")
    expected = {"no-lock": "error", "driver-too-old": "error", "glibc-too-old": "error", "driver-broken": "warning"}
    assert envgen("check", "--json").findings == expected

    shutil.copytree(project.folder, project.folder.with_name("second"), ignore=shutil.ignore_patterns("hosts"))
    assert {each.environment for each in api.check(locks_only=True).findings} == {"env"}
    assert api.check(name="second").ok and "env: No lock fits the saved host pc" in envgen("check").failed(1).out


def test_only_a_cpu_lock_beside_a_gpu(envgen, gpu, pytorch):
    envgen("lock", "-n", "env")
    gpu(A100)
    assert envgen("check", "--json").findings == {"cpu-only-build": "error"}


def test_uv_refuses_a_swap_and_check_finds_one_that_got_past(envgen, repo, pypi, tmp_path):
    prefix = repo / "my env"
    created = envgen("create", "-n", "env", "six", *ADA, "--prefix", prefix, "--json").json
    cpu = wheel(tmp_path / "cpu", "torch", "2.16.0+cpu", (), LINUX, torch_files("2.16.0", "cpu"))
    swap = f"{INSTALL} --no-deps {cpu}"
    shell(f"{created['activate']}; {swap}").failed(1, "No solution")
    shell(f"{' '.join(ENVGEN)} run {swap}").failed(1, "No solution")
    script = f"{created['activate']}; {INSTALL} {wheel(tmp_path, 'mine', '1.0')}; deactivate; echo $UV_CONSTRAINT"
    assert shell(script, env={**os.environ, "UV_CONSTRAINT": "theirs"}).said().out == "theirs\n"
    assert envgen("check", "--json").findings == {"package-added": "note"}

    same_name = wheel(tmp_path / "cpu", "torch", "2.16.0", (), LINUX, torch_files("2.16.0", "cpu"))
    shell(f"{INSTALL} --no-deps --reinstall -p '{prefix}' {same_name} {wheel(tmp_path, 'six', '2.0')}").said()
    ran = envgen("check", "--json")
    assert ran.findings == {"torch-swapped": "error", "package-changed": "error", "package-added": "note"}
    assert "a build for the CPU" in ran.out and "six is 2.0, not 1.0" in ran.out
    assert envgen("create", "--json").json["lost"] == ["mine"] and envgen("check", "--json").findings == {}
    envgen("lock", "filelock", *ADA, "--torch", "2.14")
    assert envgen("check", "--json").findings == {"environment-outdated": "error"}


@pytest.mark.slow
def test_pip_refuses_a_swap_without_activation(envgen, repo, real_pip, pypi, tmp_path, monkeypatch):
    python = envgen("create", "-n", "env", *ADA, "--prefix", "my env", "--json").json["python"]
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "none"))
    cpu = wheel(tmp_path / "cpu", "torch", "2.16.0+cpu", (), LINUX, torch_files("2.16.0", "cpu"))
    pip = f"'{python}' -m pip install --no-index --no-deps"
    shell(f"{pip} {wheel(tmp_path, 'mine', '1.0')}; {pip} {cpu}").failed(1, "conflicting dependencies")
    assert envgen("check", "--json").findings == {"package-added": "note"}


@pytest.mark.skipif(not shutil.which("fish"), reason="needs fish")
def test_fish_sets_and_restores_the_guard(envgen, pypi):
    prefix = envgen("create", "-n", "env", "--json").json["prefix"]
    script = f"source {prefix}/bin/activate.fish; echo $UV_CONSTRAINT; deactivate; set -q UV_CONSTRAINT; or echo unset"
    assert shell(f"fish -c '{script}'").out.split() == [f"file://{prefix}/envgen-constraints.txt", "unset"]


def test_add_and_drop(envgen, repo, project, pytorch, pypi):
    envgen("add", "six").failed(2, "envgen create")
    envgen("create", "-n", "env", *ADA)
    envgen("lock", "--accelerator", "cpu")
    file = project.folder / "envgen.toml"
    file.write_text('backend = "pip"\npackages = [\n  "torchvision",  # for nms\n  # arrays\n  "numpy",\n]\n')
    source_project(repo / "mine", "mine")
    wheel(pypi.folder, "numpy", "3.0.0")
    assert envgen("add", "six", "./mine", "--json").build == "2.16.0+cu132"
    assert (project.versions("six"), project.versions("numpy")) == (["1.0", "1.0"], ["2.0.0", "2.0.0"])
    assert api.run(["python", "-c", "import six, mine"]) == 0 and envgen("check", "--json").findings == {}
    before = snapshot(project.folder)
    envgen("add", "no-such-package").failed(5)
    envgen("add", "--conda", "ffmpeg").failed(2, "cannot install conda-packages")
    envgen("drop", "six", "torch").failed(2, "does not ask for 'torch'")
    envgen("drop").failed(2, "No package")
    assert snapshot(project.folder) == before
    envgen("drop", "SIX", "numpy", "./mine/").said("numpy stays in the environment")
    assert file.read_text() == 'backend = "pip"\npackages = [\n  "torchvision",  # for nms\n  # arrays\n]\n'
    assert project.versions("six") == [None, None]
    assert api.undo().changed and snapshot(project.folder) == before


def test_files_without_the_optional_fields(envgen, project, pypi, tmp_path):
    """In format 1, a draft has no hashes of its rendered files, and an unverified environment no installed versions."""
    prefix = Path(envgen("create", "-n", "env", "six", *ADA, "--json").json["prefix"])
    (plan,) = project.folder.glob("*/plan.json")
    record, marker = json.loads(plan.read_text()), json.loads((prefix / "envgen.json").read_text())
    del record["rendered_hashes"], marker["record"]["rendered_hashes"], marker["installed"]
    plan.write_text(json.dumps(record))
    (prefix / "envgen.json").write_text(json.dumps(marker))
    assert envgen("check", "--json").findings == {} and not envgen("create", "--json").json["changed"]
    shell(f"{INSTALL} -p {prefix} {wheel(tmp_path, 'six', '2.0')} {wheel(tmp_path, 'mine', '1.0')}").said()
    assert envgen("check", "--json").findings == {"package-changed": "error", "package-added": "note"}


@pytest.mark.slow
def test_every_folder_can_leave_the_home(envgen, pypi, tmp_path, monkeypatch):
    """/dev/shm is another file system, into which nothing can be linked or renamed."""
    monkeypatch.delenv("UV_CACHE_DIR")
    with TemporaryDirectory(dir="/dev/shm") as shared:
        envgen("create", "-n", "env", "--prefix", f"{shared}/env").said()
        envgen("add", "six").said()
        envgen("update", "--undo").said()
    assert not list((tmp_path / "home").iterdir()) and (tmp_path / "cache" / "envgen-uv").is_dir()
