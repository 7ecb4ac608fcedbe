"""`install` and `doctor --fix`, in environments that real pip, uv and conda packages have filled."""

import json
import os
import shutil
import subprocess
import sys
import venv
from itertools import count
from pathlib import Path

import pytest

from tests.support.environments import Installed, verifying
from tests.support.patients import RTX_4090, problem_codes, write
from tests.support.running import ADA, GTX_1080, PASCAL, UV, shell, snapshot
from tests.support.wheels import source_project, torch_pair, wheel

KILL_AT_RENAME = """
import itertools, os, pathlib, sys
from envgen.cli import main
limit, made, rename = int(sys.argv.pop(1)), itertools.count(), pathlib.Path.rename
pathlib.Path.rename = lambda *paths: os._exit(9) if next(made) == limit else rename(*paths)
main()
"""


class Foreign(Installed):
    def fill(self, folder, *requirements):
        command = [UV, "pip", "install", "-q", "-p", self.prefix, "--no-index", "-f", folder, "--link-mode", "copy"]
        subprocess.run([*command, *requirements], check=True)

    def as_conda(self, name, version, distribution=None, depends=()):
        """Record a library, and an installed distribution if one is named, as a conda package."""
        files = [self.key(self.write(f"lib/{name}.so"))]
        if distribution:
            (info,) = self.site.glob(f"{distribution}-*.dist-info")
            (info / "INSTALLER").write_text("conda")
            files += map(self.key, [*info.iterdir(), *(self.site / distribution).glob("*.py")])
        self.write(f"conda-meta/{name}-{version}-0.json", json.dumps({"files": files, "depends": depends}))

    @property
    def versions(self):
        return dict(path.stem.split("-") for path in self.site.glob("*.dist-info"))

    @property
    def torch(self):
        return (self.site / "torch/version.py").read_text().split("'")[1]


@pytest.fixture
def env(pypi, tmp_path, monkeypatch):
    """The active venv, with a CPU torch and older releases of other packages than the index has."""
    venv.create(tmp_path / "project/.venv", symlinks=True)
    env = Foreign(tmp_path / "project/.venv")
    torch_pair(tmp_path / "cpu", "2.14.0", "0.29.0", "cpu")
    env.fill(pypi.folder, "numpy==1.26.4", "six", "filelock")
    env.fill(tmp_path / "cpu", "torch", "torchvision")
    for name in ("six", "filelock"):
        wheel(pypi.folder, name, "2.0")
    monkeypatch.setenv("VIRTUAL_ENV", str(env.prefix))
    monkeypatch.setenv("PIP_INDEX_URL", pypi.url)
    return env


def test_a_cpu_torch_becomes_the_same_release_for_the_gpu(envgen, env, gpu, repo):
    gpu(RTX_4090)
    others, before = {"numpy": "1.26.4", "six": "1.0", "filelock": "1.0"}, snapshot(repo)
    ran = envgen("install", "--json").said()
    assert (env.torch, ran.json["verification"]["status"]) == ("2.14.0+cu130", "passed")
    assert env.versions == {**others, "torch": "2.14.0", "torchvision": "0.29.0"}
    assert snapshot(repo) == before and not (env.prefix / ".envgen").exists()
    assert envgen("install", "--json").json["changed"] is False


def test_the_dry_runs_commands_do_the_same(envgen, env, pypi):
    before = snapshot(env.prefix)
    commands = envgen("install", *ADA, "--dry-run", "--json").json["commands"]
    assert snapshot(env.prefix) == before
    shell(
        "\n".join(commands), env={**os.environ, "UV_DEFAULT_INDEX": pypi.url, "PATH": f"{Path(UV).parent}:/bin"}
    ).said()
    assert env.torch == "2.14.0+cu130"


def test_a_torch_that_runs_stays_when_packages_come(envgen, env, pypi):
    wheel(pypi.folder, "app", "1.0", ["torch>=2", "six"])
    wheel(pypi.folder, "app", "2.0", ["torch>=2.16"])
    envgen("install", "app").said("+ app 1.0")
    assert (env.torch, env.versions["six"]) == ("2.14.0+cpu", "1.0")
    envgen("install", "app>=2").said()
    assert (env.versions["torch"], env.versions["torchvision"]) == ("2.16.0", "0.29.2")


def test_installed_packages_are_constraints_and_move_only_if_they_must(envgen, env, pypi):
    for version, bound in (("1.0", "torch>=2.14"), ("0.9", "torch<2.8")):
        wheel(pypi.folder, "engine", version, [bound])
    wheel(pypi.folder, "old-numpy-user", "1.0", ["numpy<2"])
    wheel(pypi.folder, "app", "1.0")
    wheel(pypi.folder, "app", "2.0", ["numpy>=2"])
    env.fill(pypi.folder, "engine==1.0", "old-numpy-user")
    envgen("install", "app", *PASCAL).said("~ engine 1.0 -> 0.9")
    assert (env.torch, env.versions["app"], env.versions["numpy"]) == ("2.7.1+cu126", "1.0", "1.26.4")


def test_an_editable_package_is_never_replaced(envgen, env, pypi, tmp_path):
    env.fill(pypi.folder, "-e", source_project(tmp_path / "six", "six", ["torch==2.14.0"]))
    wheel(pypi.folder, "app", "1.0", ["six"])
    envgen("install", "app", *PASCAL).said("Your own six asks for torch==2.14.0")
    assert (env.site / "six-1.0.dist-info/direct_url.json").exists()


def test_leftovers_go_and_the_users_work_is_kept(envgen, env, pypi, tmp_path):
    for name in ("nvidia-cublas-cu11", "nvidia-nccl-cu11"):
        wheel(tmp_path / "old", name, "11.0")
    wheel(tmp_path / "old", "other", "1.0", ["nvidia-nccl-cu11"])
    env.fill(tmp_path / "old", "nvidia-cublas-cu11", "other")
    env.write(env.site / "~orch/lib/libtorch.so")
    env.write(env.site / "torch/my_op.py")
    env.append(env.site / "torchvision/__init__.py")
    ran = envgen("install", *ADA, "--json").said("- nvidia-cublas-cu11 11.0")
    assert "nvidia_nccl_cu11" in env.versions and not (env.site / "~orch").exists()
    kept = sorted(path.name for path in env.prefix.glob(".envgen/kept/**/*.py"))
    assert kept == ["__init__.py", "my_op.py"] and ran.json["kept"]


def test_a_failed_check_restores_every_file(envgen, env, gpu, monkeypatch):
    gpu(RTX_4090)
    before = snapshot(env.prefix.parent)
    monkeypatch.setenv("SIMULATED_FAULT", "mm@cuda:0:wrong")
    envgen("install", "six>1").failed(6, "Every file is as it was before")
    assert snapshot(env.prefix.parent) == before


@pytest.mark.slow
def test_after_a_kill_at_any_step_the_next_command_restores_every_file(envgen, env):
    before = snapshot(env.prefix.parent)
    for renames in count():
        ran = subprocess.run([sys.executable, "-c", KILL_AT_RENAME, str(renames), "install", *ADA], capture_output=True)
        if ran.returncode != 9:
            break
        envgen("list").said()
        assert snapshot(env.prefix.parent) == before, renames
    assert ran.returncode == 0 and renames > 20


def test_it_says_when_uv_would_undo_it(envgen, env):
    (env.prefix.parent / "uv.lock").touch()
    envgen("install", *ADA).said("`uv sync` and `uv run` would undo this")


def test_a_relocatable_venv_gets_scripts_that_run(envgen, pypi, tmp_path):
    files = {"tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n"}
    wheel(pypi.folder, "tool", "1.0", files={**files, "tool/__init__.py": "def main(): print('tool ran')"})
    for name, flag in (("plain", ""), ("relocatable", "--relocatable")):
        shell(f"{UV} venv {flag} -p {sys.executable} {tmp_path / name}").said()
        envgen("install", "tool", "--prefix", tmp_path / name / "bin/python", *ADA).said("+ torch 2.16.0")
        shell(str(tmp_path / name / "bin/tool")).said("tool ran")


def test_an_environment_of_envgens_is_refused(envgen, pypi):
    prefix = envgen("create", "-n", "env", *ADA, "--json").json["prefix"]
    envgen("install", "--prefix", prefix).failed(2, "made by envgen", "`envgen add`")


@pytest.fixture
def system_python(tmp_path):
    """A Python that is no virtual environment: a copy of the program, beside links to its standard library."""
    base, root = sys.base_prefix, tmp_path / "system"
    library = root / "lib" / f"python{sys.version_info[0]}.{sys.version_info[1]}"
    (library / "site-packages").mkdir(parents=True)
    (root / "bin").mkdir()
    shutil.copy(os.path.realpath(sys._base_executable), root / "bin/python")
    for entry in Path(os.__file__).parent.iterdir():
        if entry.name not in ("site-packages", "EXTERNALLY-MANAGED"):
            (library / entry.name).symlink_to(entry)
    asked = subprocess.run([root / "bin/python", "-c", "import sys; print(sys.prefix)"], capture_output=True, text=True)
    if asked.stdout.strip() != str(root) or base == "/usr":
        pytest.skip("this Python cannot be copied")
    return Foreign(root)


def test_an_externally_managed_python_needs_consent(envgen, pypi, system_python):
    write(system_python.site.with_name("EXTERNALLY-MANAGED"), "[externally-managed]")
    command = ("install", "--prefix", system_python.prefix / "bin/python", *ADA)
    envgen(*command).failed(2, "EXTERNALLY-MANAGED", "--break-system-packages")
    envgen(*command, "--break-system-packages").said()
    assert system_python.torch == "2.16.0+cu132"


def test_condas_own_requirements_count_and_not_the_indexs(envgen, env, pypi, tmp_path):
    """conda-forge's sympy accepts a newer mpmath than PyPI's wheel of the same release does."""
    for version in ("1.3", "1.4"):
        wheel(pypi.folder, "mpmath", version)
    wheel(pypi.folder, "sympy", "1.14", ["mpmath<1.4"])
    wheel(pypi.folder, "app", "1.0", ["sympy"])
    wheel(tmp_path / "patched", "sympy", "1.14", ["mpmath<1.5"])
    env.fill(pypi.folder, "mpmath")
    env.fill(tmp_path / "patched", "sympy")
    env.as_conda("sympy", "1.14", "sympy")
    envgen("install", "app", *ADA).said("+ app 1.0")
    assert env.versions["mpmath"] == "1.4"


def test_condas_torch_goes_with_its_cuda(envgen, env, gpu):
    env.as_conda("pytorch", "2.14.0", "torch", ["cudnn", "mkl", "filelock"])
    env.as_conda("torchvision", "0.29.0", "torchvision", ["pytorch"])
    env.as_conda("six", "1.0", "six", ["pytorch"])
    env.as_conda("filelock", "1.0", "filelock")
    for name in ("cudnn", "mkl"):
        env.as_conda(name, "1.0")
    gpu(GTX_1080)
    envgen("install", "--dry-run").said(" remove --force")
    envgen("install", "filelock>1").said("Conda's six")
    assert env.torch == "2.7.1+cu126"
    assert sorted(path.name.split("-")[0] for path in env.prefix.glob("conda-meta/*")) == ["filelock", "mkl", "six"]
    assert sorted(path.stem for path in env.prefix.glob("lib/*.so")) == ["mkl", "six"]
    assert (env.versions["filelock"], len(list(env.site.glob("filelock-*")))) == ("2.0", 1)
    assert not (env.prefix / ".envgen").exists()


class TestDoctorFix:
    def test_it_replaces_a_cpu_build(self, envgen, env, gpu):
        gpu(RTX_4090)
        assert envgen("doctor", "--json").failed(1).json["findings"][0]["cure"]["torch"]
        ran = envgen("doctor", "--fix", "--json")
        assert (problem_codes(ran), ran.json["fixed"]["changed"], env.torch) == ([], True, "2.14.0+cu130")

    def test_it_brings_a_companion_back_to_its_torch(self, envgen, env, gpu, pypi):
        gpu(RTX_4090)
        envgen("install").said()
        env.fill(pypi.folder, "--no-deps", "torchvision==0.22.1")
        torch = (env.site / "torch/version.py").stat().st_ino
        envgen("doctor", "--fix").said("~ torchvision 0.22.1 -> 0.29.0")
        assert (env.site / "torch/version.py").stat().st_ino == torch

    def test_a_fault_outside_the_environment_changes_nothing(self, envgen, env, gpu):
        gpu(RTX_4090)
        envgen("install").said()
        before = snapshot(env.prefix)
        gpu(RTX_4090, init="18")
        envgen("doctor", "--fix").failed(1, "no cure lies within it")
        assert snapshot(env.prefix) == before


def test_what_no_index_can_replace_stays(envgen, env, pypi, tmp_path):
    wheel(tmp_path / "own", "filelock", "1.5")
    wheel(tmp_path / "own", "triton", "1.0")
    env.fill(tmp_path / "own", "filelock==1.5", "triton")
    env.fill(tmp_path / "own", "-e", source_project(tmp_path / "mine", "mine"))
    wheel(pypi.folder, "mine", "0.1")
    envgen("install", "mine", *ADA).said()
    assert env.versions.items() >= {"filelock": "1.5", "triton": "1.0", "mine": "1.0"}.items()


def test_a_bound_that_comes_through_an_extra_holds(envgen, env, pypi):
    wheel(pypi.folder, "lib", "1.0", ['six<2; extra == "x"'], metadata="Provides-Extra: x\n")
    wheel(pypi.folder, "top", "1.0", ["lib[x]"])
    env.fill(pypi.folder, "top")
    wheel(pypi.folder, "app", "1.0", ["six"])
    wheel(pypi.folder, "app", "2.0", ["six>=2"])
    envgen("install", "app", *ADA).said()
    assert (env.versions["app"], env.versions["six"]) == ("1.0", "1.0")


def test_a_cuda_torch_stays_on_a_machine_without_a_gpu(envgen, env, pypi):
    env.fill(pypi.folder, "torch==2.16.0", "torchvision==0.29.2")
    envgen("install", "six>1").said()
    assert (env.torch, env.versions["six"]) == ("2.16.0+cu132", "2.0")


def test_in_a_project_no_python_is_taken_from_the_path(envgen, env, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV")
    envgen("render", "-n", "env", *ADA).said()
    envgen("install", "six", *ADA).failed(2, "`envgen add`")


def test_a_torch_that_was_installed_after_a_kill_is_not_mixed_with_the_old_one(envgen, env, pypi):
    with verifying("install", *ADA):
        pass
    env.fill(pypi.folder, "torch==2.16.0", "torchvision==0.29.2")
    envgen("install", *ADA, "--dry-run").said("torch-2.16.0.dist-info")
    assert [path.name for path in env.site.glob("torch-*")] == ["torch-2.14.0+cpu.dist-info"]


def test_advice_names_only_commands_that_work_there(envgen, env):
    ran = envgen("doctor", *ADA)
    assert ran.status == 1 and f"--fix --prefix {env.prefix} --gpu 'RTX 4090'" in ran.text
    envgen("install", *ADA).said("Run `envgen doctor --deep`")
    assert "envgen.toml" not in envgen("install", "six>1", "six<1", *ADA).failed(5).text
