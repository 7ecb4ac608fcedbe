"""What a user puts into an environment outlives every rebuild, undo and kill."""

import json
import os
import shlex
import shutil
import stat
import sys

import pytest

from tests.support.environments import Installed, verifying
from tests.support.running import ADA, ENVGEN, OWN_PYTHON, shell, snapshot, start
from tests.support.wheels import source_project, wheel

REBUILD = ("create", "--force", *ADA)


def furnish(env):
    """Put the usual things in, and return a check that they are all still there."""
    texts = {
        "checkpoints/run 1/best.pt": "weights",
        "src/fork/.git/HEAD": "ref: refs/heads/unpushed",
        "bin/my-tool": "#!/bin/sh",
        "inner/pyvenv.cfg": "home = /usr/bin",
        env.key(env.site / "mine.pth"): "/nowhere",
        env.key(env.site / "lazy/downloaded.bin"): "model",
    }
    for path, text in texts.items():
        env.write(path, text)
    (env.prefix / "empty").mkdir()
    (env.prefix / "data").symlink_to("/nowhere")

    def is_furnished():
        assert {path: (env.prefix / path).read_text() for path in texts} == texts
        assert (env.prefix / "empty").is_dir()
        return (env.prefix / "data").is_symlink()

    return is_furnished


def test_files_stay_in_place_through_rebuilds_and_undo(envgen, env):
    is_furnished = furnish(env)
    envgen(*REBUILD, "six").said("your own files stay in place", "checkpoints")
    assert is_furnished()
    envgen("add", "filelock<2", "numpy<2").said()
    assert is_furnished()
    later = env.write("checkpoints/later.pt")
    for _ in range(2):
        envgen("update", "--undo").said()
        assert is_furnished()
        assert later.exists()
    assert env.kept == {}
    assert envgen("check", "--json").findings == {}


@pytest.mark.parametrize("command", [(*REBUILD, "six"), ("add", "numpy<2", "lazy==2.0", "six")])
def test_a_failed_change_hands_them_back(envgen, env, monkeypatch, command):
    furnish(env)
    env.append("bin/activate")
    before = snapshot(env.prefix.parent)
    monkeypatch.setenv("SIMULATED_FAULT", "mm@cpu:wrong")
    envgen(*command).failed(6)
    assert snapshot(env.prefix.parent) == before


def test_the_checks_see_them(envgen, env):
    file = env.write("checkpoints/best.pt")
    envgen("add", "six", "--smoke", f"test -f '{file}'").said()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the newest torch needs 3.11")
def test_condas_variables_and_activation_scripts(envgen, make, channels):
    env = make("env", "conda-pip")
    env.write("etc/conda/activate.d/lab.sh", "export HF_HOME=/scratch/models")
    state = json.loads((env.prefix / "conda-meta/state").read_text())
    state["env_vars"]["WANDB_PROJECT"] = "paper"
    env.write("conda-meta/state", json.dumps(state))
    for command in (("add", "six"), ("add", "numpy<2"), ("update", "--undo")):
        envgen(*command).said()
        envgen("run", "--json", "sh", "-c", "echo $HF_HOME $WANDB_PROJECT").said("/scratch/models paper")
    envgen("remove").failed(2, "conda-meta/state", "etc")

    envgen("create", "--backend", "pip", "--prefix", env.prefix, *ADA).said("conda-meta/state")
    assert "WANDB_PROJECT" in env.kept["conda-meta/state"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the newest torch needs 3.11")
class TestInACondaEnvironment:
    @pytest.fixture
    def env(self, make, channels):
        return make("env", "conda-pip")

    def test_a_checkout_inside_it_can_be_locked(self, envgen, env):
        checkout = source_project(env.prefix / "src/mine", "mine")
        for package in (checkout, "six"):
            envgen("add", package).said()
        assert (env.site / "mine").is_dir()
        envgen("remove").failed(2, "files of yours: src.")

    def test_variables_that_cannot_be_read_are_refused_and_kept(self, envgen, env):
        env.write("conda-meta/state", '{"env_vars": {"A": "1",}}')
        envgen("run", "true").failed(2, "not valid JSON")
        envgen(*REBUILD, "six").said()
        assert env.kept == {"conda-meta/state": '{"env_vars": {"A": "1",}}'}

    def test_a_wheel_is_named_though_conda_has_a_namesake(self, envgen, env, tmp_path):
        env.install_by_hand(wheel(tmp_path, "python", "1.0"))
        assert envgen(*REBUILD, "six", "--json").json["lost"] == ["python"]


def test_edits_are_kept_aside_for_good(envgen, env):
    edited = [env.key(env.append(path)) for path in ("bin/activate", env.site / "lazy/late.py")]
    created = envgen(*REBUILD, "six", "--json").said("cannot be carried over", *edited).json
    assert "my edit" not in (env.site / "lazy/late.py").read_text()
    assert created["kept"].startswith(str(env.prefix.parent / ".envgen/env/kept"))
    envgen("update", "--undo").said()
    assert "my edit" in (env.site / "lazy/late.py").read_text()
    for packages in (["six"], ["numpy<2"], ["numpy"]):
        envgen(*REBUILD, *packages).said()
    assert {path: "my edit" in text for path, text in env.kept.items()} == dict.fromkeys(edited, True)
    assert len(list(env.prefix.parent.glob(".envgen/env/kept/*"))) == 1


def test_a_file_whose_place_is_taken_or_gone_is_kept_aside(envgen, env):
    vendored = env.write(env.site / "six/__init__.py", "vendored = True")
    weights = env.write(env.site / "lazy/weights.bin", "model")
    envgen("add", "six").said("cannot be carried over")
    envgen("drop", "lazy").said("cannot be carried over")
    assert env.kept == {env.key(vendored): "vendored = True", env.key(weights): "model"}
    assert "vendored" not in vendored.read_text()
    assert not weights.parent.exists()


def test_a_fork_of_a_locked_package_is_reported_and_kept_aside(envgen, env, tmp_path):
    env.install_by_hand(wheel(tmp_path / "fork", "lazy", "1.0", files={"lazy/late.py": "forked = True"}))
    assert envgen("check", "--json").findings == {"package-changed": "error"}
    envgen("verify").failed(1, "lazy is not the locked build")
    envgen("remove").failed(2, "your own build of lazy")
    envgen("create", *ADA).said("your own build of lazy")
    assert env.kept[env.key(env.site / "lazy/late.py")] == "forked = True"
    assert envgen("check", "--json").findings == {}


def test_a_fork_with_a_local_version_is_kept_aside(envgen, env, tmp_path):
    wheel(tmp_path / "dist", "lazy", "1.0+mine")
    shell(f"{ENVGEN[0]} -m uv pip install -p {env.prefix} --no-index -f {tmp_path / 'dist'} lazy==1.0+mine").said()
    envgen("add", "six").said("your own build of lazy")
    assert "1.0+mine" in env.kept[env.key(env.site / "lazy/__init__.py")]


def test_a_carried_module_never_shadows_a_locked_one(envgen, env, pypi):
    wheel(pypi.folder, "solo", "1.0", files={"solomod.py": "locked = True"})
    shadows = [env.write(env.site / path) for path in ("solomod/__init__.py", "lazy/late/__init__.py")]
    own_pair = [env.write(env.site / path) for path in ("mine.py", "mine.abi3.so")]
    envgen(*REBUILD, "solo").said("cannot be carried over")
    assert sorted(env.kept) == sorted(map(env.key, shadows))
    assert [path.exists() for path in (*shadows, *own_pair)] == [False, False, True, True]


def test_a_read_only_directory_is_carried_and_removed(env):
    # root may write anywhere, unless it gives up that capability.
    unprivileged = "setpriv --bounding-set=-dac_override " if os.geteuid() == 0 else ""
    file = env.write("dataset/train.csv")
    file.parent.chmod(0o555)
    shell(f"{unprivileged}{shlex.join([*ENVGEN, *REBUILD])} six").said()
    assert (file.read_text(), stat.S_IMODE(file.parent.stat().st_mode)) == ("mine", 0o555)
    shell(f"{unprivileged}{shlex.join(ENVGEN)} remove --force").said()
    assert list(env.prefix.parent.iterdir()) == []


def test_an_upgrade_by_hand_is_named(envgen, env, pypi):
    shell(f"{ENVGEN[0]} -m uv pip install -p {env.prefix} --index-url {pypi.url} lazy==2.0").said()
    envgen("add", "six").said("lazy is 2.0, not 1.0")
    assert env.kept == {}


def test_work_after_a_kill_survives_the_recovery(envgen, env, tmp_path):
    is_furnished = furnish(env)
    with verifying(*REBUILD, "six"):
        pass
    env.install_by_hand(wheel(tmp_path, "alpha", "1.0"))
    notes = env.write("notes.txt", "after the kill")
    patched = env.append(env.site / "six/__init__.py")
    envgen("list").said("cut short", "alpha 1.0", "six/__init__.py")
    assert is_furnished()
    assert notes.read_text() == "after the kill"
    assert list(env.kept) == [env.key(patched)]
    assert not patched.parent.exists()


def test_a_first_environment_that_was_used_after_a_kill_stays(envgen, lazy, tmp_path):
    env = Installed(tmp_path / "data/envs/env")
    command = ("create", "-n", "env", "--backend", "pip", *ADA, *OWN_PYTHON, "six")
    with verifying(*command):
        pass
    notes = env.write("notes.txt")
    envgen("list").said("holds files of yours")
    assert envgen(*command, "--json").said().json["changed"]
    assert notes.read_text() == "mine"


def test_another_data_directory_waits_for_the_prefix(envgen, env, tmp_path, monkeypatch):
    with verifying("add", "six", "numpy<2"):
        monkeypatch.setenv("ENVGEN_DATA_DIR", str(tmp_path / "other"))
        envgen("add", "numpy<2", "--prefix", env.prefix).failed(5, f"ENVGEN_DATA_DIR={tmp_path / 'data'}")
        envgen("remove", "--prefix", env.prefix).failed(5, "Another envgen")


class TestRemove:
    def test_it_names_the_users_files_until_it_is_forced(self, envgen, env):
        env.append("bin/activate")
        envgen(*REBUILD).said()
        is_furnished = furnish(env)
        envgen("remove").failed(2, "checkpoints", "mine.pth", "src", "inner", "kept aside in", "--force")
        assert is_furnished()
        envgen("remove", "--force").said()
        assert list(env.prefix.parent.iterdir()) == []

    def test_bytecode_caches_and_hand_installed_packages_do_not_count(self, envgen, env, tmp_path):
        env.install_by_hand(wheel(tmp_path, "alpha", "1.0", files={"alpha-1.0.data/scripts/alpha": "#!python\n"}))
        envgen("run", "--json", "python", "-c", "import alpha, lazy.late").said()
        assert list(env.site.glob("lazy/__pycache__/*.pyc"))
        env.write(".cache/huggingface/model")
        env.write(".ruff_cache/CACHEDIR.TAG")
        envgen("remove").said()
        assert not env.prefix.exists()

    def test_an_edit_of_a_hand_installed_package_counts(self, envgen, env, tmp_path):
        env.install_by_hand(wheel(tmp_path, "alpha", "1.0"))
        env.append(env.site / "alpha/__init__.py")
        envgen("remove").failed(2, "alpha/__init__.py")

    def test_it_works_on_a_full_disk(self, envgen, env):
        import resource

        child = start("remove", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)))
        assert child.communicate()[1] == ""
        assert not env.prefix.exists()
        assert envgen("list", "--json").json["environments"] == []


def test_an_environment_that_was_copied_has_nothing_of_the_users(envgen, env, tmp_path):
    """Copying changes every modification time."""
    shutil.copytree(env.prefix, tmp_path / "copy", symlinks=True, copy_function=shutil.copy)
    envgen("remove", "--prefix", tmp_path / "copy").said()
