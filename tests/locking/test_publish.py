"""In a project, envgen replaces only what it wrote and nobody has changed."""

import os
import shutil
import stat
import subprocess
import sys
import tarfile
import time

import pytest

import envgen as api
from envgen.errors import BadInput
from envgen.matrix.loading import load_matrix
from envgen.progress import Silent
from tests.support.running import ADA, ENVGEN, OWN_PYTHON, snapshot
from tests.support.wheels import source_project, wheel

NAME = "linux-x86_64-torch2.16-cu132"


@pytest.fixture
def project(envgen, repo, pypi):
    envgen("lock", "-n", "env", *ADA, *OWN_PYTHON).said()
    return repo / "environments/env"


def test_a_copy_of_a_lock_directory_is_left_alone(envgen, project):
    copy = shutil.copytree(project / NAME, project / "paper-submission")
    before = snapshot(copy)
    envgen("create", "--build", "paper-submission").said()
    for command in (("lock", "six"), ("update", "--upgrade", "--prune")):
        envgen(*command, *ADA).said()
        assert snapshot(copy) == before
    assert envgen("check", "--json").findings == {}


def test_a_renamed_lock_directory_still_serves_and_stays(envgen, project):
    renamed = (project / NAME).rename(project / "mine")
    before = snapshot(renamed)
    envgen("create", "--locked", *ADA).said()
    envgen("add", "six").said()
    assert snapshot(renamed) == before
    assert "six==" in (project / NAME / "requirements.txt").read_text()


@pytest.mark.parametrize("command", [("lock", "six"), ("lock", "--torch", "2.14"), ("render", "six")])
def test_an_edited_file_is_kept_beside_its_successor(envgen, project, command):
    name = "verify.py"
    with (project / NAME / name).open("a") as stream:
        stream.write("# my note\n")
    envgen(*command, *ADA).said(f"{name}.edited")
    assert "# my note" in (project / NAME / f"{name}.edited").read_text()


def test_files_that_nobody_changed_leave_no_copies(envgen, repo, pypi):
    for command in (("render",), ("render", "six"), ("lock",), ("render", "filelock"), ("lock", "numpy<2")):
        envgen(*command, "-n", "env", *ADA, *OWN_PYTHON).said()
        for file in repo.glob("environments/env/*/requirements.*"):
            file.write_bytes(file.read_text().replace("\n", "\r\n").encode())
    assert list(repo.rglob("*.edited*")) == []


@pytest.mark.parametrize("linked", [NAME, f"{NAME}/requirements.txt"])
def test_nothing_is_written_through_a_symlink_to_another_lock(envgen, project, tmp_path, linked):
    (tmp_path / "shared").mkdir()
    (project / linked).symlink_to((project / linked).rename(tmp_path / "shared/original"))
    before = snapshot(tmp_path / "shared")
    envgen("lock", "six", *ADA).said("is a symlink")
    assert snapshot(tmp_path / "shared") == before
    assert (project / f"{linked}.edited").is_symlink()
    assert "six==" in (project / NAME / "requirements.txt").read_text()


def test_a_request_stays_a_symlink_with_its_permissions(envgen, project, tmp_path):
    request = project / "envgen.toml"
    target = request.rename(tmp_path / "shared.toml")
    target.chmod(0o600)
    request.symlink_to(target)
    envgen("create", *ADA).said()
    for command, has_six in ((("add", "six"), True), (("update", "--undo"), False)):
        envgen(*command).said()
        assert request.is_symlink()
        assert ("six" in target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (has_six, 0o600)


@pytest.fixture
def flash_attn(pypi, tmp_path, monkeypatch):
    """An sdist for NVIDIA GPUs on Linux only. The toolkit that would compile it is left out."""
    monkeypatch.setattr(type(load_matrix()), "has_nvcc", lambda *_: False)
    for name in ("setuptools", "ninja", "packaging", "wheel", "einops", "psutil"):
        wheel(pypi.folder, name, "1.0")
    with tarfile.open(pypi.folder / "flash_attn-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(source_project(tmp_path / "source", "flash-attn"), "flash_attn-1.0")


def test_a_laptop_locks_a_package_that_only_the_gpu_node_can_have(envgen, project, flash_attn):
    envgen("lock", "flash-attn").said()
    assert "flash-attn" in (project / NAME / "requirements-compiled.txt").read_text()


def test_a_package_that_another_platform_cannot_have_needs_a_marker(envgen, project, flash_attn, pytorch):
    envgen("lock", "--platform", "windows-x86_64", "--gpu", "RTX 4090", "--driver", "595.45").said()
    before = snapshot(project)
    envgen("lock", "flash-attn").failed(3, "sys_platform == 'linux'")
    assert snapshot(project) == before
    envgen("lock", "flash-attn; sys_platform == 'linux'").said()


def test_a_failure_after_the_solve_writes_nothing(envgen, project, monkeypatch):
    def fail(*_):
        raise BadInput("It failed.", "")

    for command in ("lock", "render"):
        monkeypatch.setattr(f"envgen.workflows.{command}.explain_holding_back", fail)
    before = snapshot(project)
    for command in ("lock", "render"):
        envgen(command, "six", *ADA).failed(2)
        assert snapshot(project) == before


def test_a_request_that_changes_before_the_run_gets_its_turn(project):
    """The machine is reported after the request is read, and before the project is locked."""

    class OtherRun(Silent):
        def step(self, label, text):
            if label == "Machine":
                api.lock(packages=["six"], gpus=["RTX 4090"], driver="595.45")

    with pytest.raises(api.EnvgenError, match="has just changed"):
        api.lock(packages=["numpy<2"], progress=OtherRun())
    assert "six==" in (project / NAME / "requirements.txt").read_text()


def test_a_merge_conflict_is_named_with_its_cure(envgen, project):
    plan = project / NAME / "plan.json"
    plan.write_text(plan.read_text().replace('  "request_hash"', '<<<<<<< HEAD\n  "request_hash"'))
    envgen("create", *ADA).failed(2, "merge conflict", "`envgen lock`")
    envgen("lock").failed(2, "do not pair up", "git checkout --merge")


def test_a_prefix_that_cannot_be_replaced_is_refused_before_locking(envgen, repo, pypi):
    envgen("create", "-n", "env", "--prefix", "environments/env").failed(2, "The project lies inside")
    envgen("create", "-n", "env", "--prefix", "/dev").failed(2, "mount point", "--prefix /dev/env")
    assert pypi.requests == []


def test_ctrl_c_during_start_up_prints_no_traceback(tmp_path):
    (tmp_path / "click.py").write_text("raise KeyboardInterrupt")
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])}
    ran = subprocess.run([*ENVGEN, "plan"], env=variables, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (130, "")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot lock a directory")
def test_a_killed_runs_temporary_files_are_cleared_away(envgen, project, tmp_path, monkeypatch):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)
    code = "from envgen.system.files import scratch_directory\n"
    code += "with scratch_directory() as path: print(path, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        scratch = child.stdout.readline().strip()
        os.utime(scratch, (time.time() - 3600,) * 2)
        envgen("lock", "six", *ADA).said()
        assert os.listdir(temporary) == [os.path.basename(scratch)]  # noqa: PTH119, PTH208
        child.kill()
    envgen("lock", "filelock", *ADA).said()
    assert list(temporary.iterdir()) == []


def test_a_bundle_that_fails_writes_no_lock(envgen, project, pypi):
    before = snapshot(project)
    wheel(pypi.folder, "gone", "1.0")

    class Withdrawing(Silent):
        def step(self, label, text):
            if label == "Download":
                pypi.file_status = 404

    with pytest.raises(api.EnvgenError, match="cannot be fetched"):
        api.bundle(packages=["gone"], gpus=["RTX 4090"], driver="595.45", progress=Withdrawing())
    assert snapshot(project) == before


def test_a_rollback_restores_a_symlinked_lock_directory(envgen, project, tmp_path, monkeypatch):
    def fail(*_):
        raise BadInput("It failed.", "")

    (project / NAME).symlink_to((project / NAME).rename(tmp_path / "shared"))
    for command in ("lock", "render"):
        monkeypatch.setattr(f"envgen.workflows.{command}.explain_holding_back", fail)
    envgen("lock", "six", *ADA).failed(2)
    assert (project / NAME).is_symlink()
    assert list(project.glob("*.edited")) == []
