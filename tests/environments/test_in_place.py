"""An environment is changed by its difference from the lock."""

import shutil
import sys

import pytest

from tests.environments.test_user_files import furnish
from tests.support.binaries import elf
from tests.support.channels import package, python_package
from tests.support.environments import verifying
from tests.support.running import ADA, shell, snapshot
from tests.support.wheels import LINUX, source_project, wheel

SCRIPT = {"tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n"}


def identity(env):
    return (env.site / "torch/__init__.py").stat().st_ino


def checks_run(ran):
    return {check["name"] for check in ran.said().json["verification"]["checks"] if not check["from_earlier_run"]}


def files_of(env):
    return {path: content for path, content in snapshot(env.prefix).items() if "__pycache__" not in path}


def test_only_the_difference_is_touched(envgen, env, pypi):
    wheel(pypi.folder, "tool", "1.0", files={**SCRIPT, "tool/__init__.py": "def main(): print('tool ran')"})
    torch, before, edited = identity(env), files_of(env), env.site / "numpy/__init__.py"
    envgen("add", "tool", "lazy==2.0").said("+ tool 1.0", "~ lazy 1.0 -> 2.0")
    shell(str(env.prefix / "bin/tool")).said("tool ran")
    assert not (env.site / "lazy/late.py").exists()
    after = files_of(env)

    envgen("update", "--undo").said("- tool 1.0")
    assert files_of(env) == before
    envgen("update", "--undo").said("+ tool 1.0")
    assert files_of(env) == after
    assert envgen("check", "--json").findings == {}

    env.append(edited)
    envgen("drop", "tool").said("- tool 1.0")
    assert not list(env.prefix.rglob("tool*"))
    assert "my edit" in edited.read_text() and env.kept == {}
    assert identity(env) == torch


def test_a_lock_that_was_checked_out_is_installed_in_place(envgen, env, repo, tmp_path):
    shutil.copytree(repo / "environments", tmp_path / "earlier")
    torch = identity(env)
    envgen("add", "six").said()
    shutil.copytree(tmp_path / "earlier", repo / "environments", dirs_exist_ok=True)
    envgen("create", "--locked", *ADA).said("- six 1.0")
    assert identity(env) == torch and not (env.site / "six").exists()


def test_another_torch_moves_the_guard_too(envgen, env):
    lazy = (env.site / "lazy/late.py").stat().st_ino
    assert "matmul" in checks_run(envgen("update", "--torch", "2.14", "--json"))
    assert "torch===2.14.1" in (env.prefix / "envgen-constraints.txt").read_text()
    assert (env.site / "lazy/late.py").stat().st_ino == lazy
    assert envgen("check", "--json").findings == {}


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ("six", {"package:six"}),
        ("base==2.0", {"package:base", "package:user"}),
        ("filelock==2.0", None),
        ("numpy<2", None),
        ("hook", None),
    ],
)
def test_only_what_can_be_affected_is_verified(envgen, make, pypi, added, expected):
    wheel(pypi.folder, "base", "1.0")
    wheel(pypi.folder, "user", "1.0", ["base"])
    make("env", "pip", "user", "lazy")
    for name in ("base", "filelock"):
        wheel(pypi.folder, name, "2.0")
    wheel(pypi.folder, "hook", "1.0", files={"hook.pth": "import hook"})
    ran = envgen("add", added, "--json")
    assert checks_run(ran) == expected if expected else {"matmul", "package:lazy"} <= checks_run(ran)
    assert {"matmul", "package:lazy"} <= {check["name"] for check in ran.json["verification"]["checks"]}
    assert ("the change cannot affect" in ran.err) == bool(expected)


def test_a_package_that_does_not_import_is_taken_back(envgen, env, pypi, repo):
    wheel(pypi.folder, "broken", "1.0", files={"broken/__init__.py": "import missing"})
    before = files_of(env), snapshot(repo)
    envgen("add", "broken", "lazy==2.0").failed(6, "broken", "Nothing was changed")
    assert (files_of(env), snapshot(repo)) == before


def test_a_kill_is_undone_and_the_work_after_it_is_kept(envgen, env, tmp_path):
    is_furnished = furnish(env)
    with verifying("add", "six", "numpy<2"):
        pass
    env.install_by_hand(wheel(tmp_path, "alpha", "1.0"))
    patched = env.append(env.site / "six/__init__.py")
    envgen("list").said("cut short", "six/__init__.py")
    assert is_furnished() and list(env.kept) == [env.key(patched)]
    assert envgen("check", "--json").findings == {"package-added": "note"}


class TestHandInstalledPackages:
    def test_they_stay_with_what_they_need(self, envgen, env, tmp_path):
        env.install_by_hand(wheel(tmp_path, "alpha", "1.0", ["lazy"]))
        assert envgen("add", "six", "--json").json["lost"] == []
        envgen("drop", "lazy").said("lazy stays in the environment")
        envgen("run", "--json", "python", "-c", "import alpha, lazy").said()
        assert envgen("check", "--json").findings == {"package-added": "note"}

    def test_one_that_conflicts_goes_with_its_dependents_and_returns_on_undo(self, envgen, env, tmp_path):
        for name, requires in {"alpha": ["lazy<2"], "beta": ["alpha"], "gamma": ["lazy"]}.items():
            env.install_by_hand(wheel(tmp_path, name, "1.0", requires))
        ran = envgen("add", "lazy==2.0", "--json").said("alpha 1.0 needs lazy<2", "beta 1.0 needs alpha")
        assert ran.json["lost"] == ["alpha", "beta"]
        assert [(env.site / name).exists() for name in ("alpha", "beta", "gamma")] == [False, False, True]
        envgen("update", "--undo").said()
        envgen("run", "--json", "python", "-c", "import alpha, beta, gamma").said()

    def test_one_that_was_compiled_against_torch_goes_with_it(self, envgen, env, tmp_path):
        files = {"fast/_C.so": elf(links=["libtorch_cpu.so"], torch_symbols=["_ZN3c105ErrorC2Ev"])}
        env.install_by_hand(wheel(tmp_path, "fast", "1.0", platform=LINUX, files=files))
        assert envgen("add", "six", "--json").json["lost"] == []
        assert envgen("update", "--torch", "2.14", "--json").json["lost"] == ["fast"]

    def test_one_that_enters_the_lock_is_replaced(self, envgen, env, tmp_path):
        env.install_by_hand(wheel(tmp_path, "six", "0.5", files={"six/old.py": ""}))
        envgen("add", "six").said()
        assert not (env.site / "six/old.py").exists()
        assert envgen("check", "--json").findings == {}

    def test_a_locked_package_is_repaired_around_them(self, envgen, env, tmp_path):
        env.install_by_hand(wheel(tmp_path, "alpha", "1.0"))
        shutil.rmtree(env.site / "lazy-1.0.dist-info")
        (env.site / "numpy/__init__.py").unlink()
        envgen("create", *ADA).said("lazy 1.0 is missing")
        assert envgen("check", "--json").findings == {"package-added": "note"}
        assert env.kept == {}


def test_a_module_of_the_users_never_hides_one_that_comes(envgen, env, pypi):
    wheel(pypi.folder, "solo", "1.0", files={"solomod.py": "locked = True"})
    shadow, other = (env.write(env.site / path, "") for path in ("solomod/__init__.py", "mine.py"))
    envgen("add", "solo").said("cannot be carried over")
    assert list(env.kept) == [env.key(shadow)] and other.exists()


def test_an_edit_of_a_replaced_package_is_kept_aside(envgen, env):
    edited = env.append(env.site / "lazy/late.py")
    envgen("add", "lazy==2.0").said("cannot be carried over")
    envgen("add", "six").said()
    assert "my edit" in env.kept[env.key(edited)]


def test_a_directory_on_another_disk_leads_to_a_rebuild(envgen, env, tmp_path):
    (env.site / "lazy").rename(tmp_path / "elsewhere")
    (env.site / "lazy").symlink_to(tmp_path / "elsewhere")
    envgen("add", "lazy==2.0").said()
    assert (env.site / "lazy/late2.py").exists() and (tmp_path / "elsewhere/late.py").exists()
    assert not (tmp_path / "elsewhere/late2.py").exists()


def test_a_local_packages_new_dependency_makes_the_lock_stale(envgen, env, repo):
    project = source_project(repo / "mine", "mine")
    envgen("add", "./mine").said()
    file = project / "pyproject.toml"
    file.write_text(file.read_text().replace("dependencies = []", 'dependencies = ["six"]'))
    assert envgen("check", "--json").findings == {"request-changed": "error"}
    envgen("create", "--locked", *ADA).failed(1, "The dependencies of ./mine have changed")
    envgen("create", *ADA).said("+ six 1.0")
    envgen("drop", "./mine").said("- six 1.0")
    assert not list(env.site.glob("mine*"))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the newest torch needs 3.11")
class TestCondaPackages:
    def test_they_change_in_place_too(self, envgen, make, channels):
        for version in ("1.0", "2.0"):
            package(channels.folder / "conda-forge", "tool", version, files={f"bin/tool{version}": ""})
        python_package(channels.folder / "conda-forge", "helper", "1.0")
        env = make("env", "conda-pip")
        torch = identity(env)
        envgen("add", "--conda", "tool=1.0", "helper").said("+ tool 1.0")
        before = files_of(env)
        envgen("add", "--conda", "tool=2.0").said("~ tool 1.0 -> 2.0")
        assert [path.name for path in env.prefix.glob("bin/tool*")] == ["tool2.0"]
        assert "tool=2.0" in (env.prefix / "conda-meta/history").read_text()
        envgen("update", "--undo").said()
        assert files_of(env) == before
        envgen("drop", "tool", "helper").said()
        assert not [*env.prefix.glob("*/tool*"), *env.site.glob("helper*")]
        assert identity(env) == torch
        assert envgen("check", "--json").findings == {}

    def test_one_with_a_script_needs_a_new_environment(self, envgen, make, channels):
        script = {"bin/.tool-post-link.sh": 'touch "$PREFIX/linked"'}
        package(channels.folder / "conda-forge", "tool", "1.0", files=script)
        env = make("env", "conda-pip")
        envgen("add", "--conda", "tool").said()
        assert (env.prefix / "linked").exists()


def test_a_package_that_is_reached_through_an_extra_is_checked(envgen, make, pypi):
    wheel(pypi.folder, "base", "1.0", files={"base/old.py": ""})
    code = {"user/__init__.py": "import base.old"}
    wheel(pypi.folder, "user", "1.0", ['base; extra == "all"'], metadata="Provides-Extra: all\n", files=code)
    make("env", "pip", "user[all]")
    wheel(pypi.folder, "base", "2.0")
    envgen("add", "base==2.0").failed(6, "package:user")


def test_a_module_that_two_packages_share_is_whole_when_one_goes(envgen, make, pypi):
    for name in ("first", "second"):
        wheel(pypi.folder, name, "1.0", files={"shared/__init__.py": f"owner = {name!r}"})
    env = make("env", "pip", "first")
    envgen("add", "second").said()
    envgen("drop", "second").said()
    assert (env.site / "shared/__init__.py").read_text() == "owner = 'first'"


def test_going_back_names_the_hand_installed_packages_that_it_breaks(envgen, env, tmp_path):
    envgen("add", "six").said()
    env.install_by_hand(wheel(tmp_path / "own", "mine", "1.0", ["six"]))
    envgen("update", "--undo").said("mine was installed by hand, and needs six")


def test_check_says_that_it_cannot_check_an_environment_without_its_record(envgen, env):
    (env.prefix / "envgen.json").unlink()
    assert envgen("check", "--json").findings == {"record-lost": "warning"}
