"""Locking, by real uv against loopback indexes."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from tests.support.locks import WINDOWS_HOST, lock_text, pins
from tests.support.running import ADA, PASCAL, snapshot
from tests.support.wheels import LINUX, source_project, torch_pair, wheel


def folders(repo):
    return sorted(path.parent.name for path in repo.glob("environments/env/*/plan.json"))


def test_the_folder(envgen, repo, pytorch):
    assert envgen("lock", "-n", "env", *PASCAL, "--json").build == "2.14.1+cu126"
    folder = repo / "environments/env/linux-x86_64-torch2.14-cu126"
    assert sorted(snapshot(folder)) == ["plan.json", "requirements.txt", "verify.py"]
    expected = {
        "torch": "2.14.1+cu126",
        "torchvision": "0.29.1+cu126",
        "numpy": "2.0.0",
        "filelock": "1.0",
        "pip": "1.0",
    }
    assert pins(repo) == expected and lock_text(repo).count("--hash=") == 5
    (torch,) = pytorch.folder.glob("cu126/torch-2.14.1*linux*")
    assert hashlib.sha256(torch.read_bytes()).hexdigest() in lock_text(repo)
    for content in snapshot(folder).values():
        assert content.isascii() and b"\r" not in content and str(repo).encode() not in content


def test_plain_pip_installs_the_lock(envgen, repo, pypi, pytorch):
    pytest.importorskip("pip")
    (folder,) = envgen("lock", "-n", "env", *PASCAL, "--python", "{}.{}".format(*sys.version_info), "--json").json[
        "folders"
    ]
    pip = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check", "-i", pypi.url]
    subprocess.run(
        [*pip, "--require-hashes", "-r", "requirements.txt", "--target", repo / "site"], cwd=folder, check=True
    )
    assert "2.14.1+cu126" in (repo / "site/torch/version.py").read_text()


def test_the_same_inputs_give_the_same_bytes_and_a_fitting_lock_stays(envgen, repo, pypi, pytorch):
    envgen("lock", "-n", "env", *PASCAL)
    first = snapshot(repo)
    shutil.rmtree(repo / "environments")
    envgen("lock", "-n", "env", *PASCAL)
    wheel(pypi.folder, "numpy", "3.0.0")
    for command in ("lock", "render"):
        assert envgen(command, *PASCAL).status == 0 and snapshot(repo) == first
    envgen("lock", *PASCAL, "--upgrade")
    assert pins(repo)["numpy"] == "3.0.0"


def test_locking_for_windows_from_here(envgen, repo, pypi, pytorch):
    wheel(pypi.folder, "colorama", "1.0")
    markers = ("colorama; sys_platform == 'win32'", "six; sys_platform == 'linux'")
    assert envgen("lock", "-n", "env", *WINDOWS_HOST, *markers, "--json").build == "2.14.1+cu126"
    (torch,) = pytorch.folder.glob("cu126/torch-2.14.1*win*")
    assert hashlib.sha256(torch.read_bytes()).hexdigest() in lock_text(repo, "windows-*")
    assert "colorama" in pins(repo) and "six" not in pins(repo)


def test_windows_never_gets_pypis_cpu_wheel(envgen, repo, pypi):
    error = (
        envgen("lock", "-n", "env", *WINDOWS_HOST, "--json").failed(5, "only as a CPU build", "--mirror").json["error"]
    )
    assert (error["code"], error["causes"]) == ("source-failed", ["cpu-only-build"])
    assert not (repo / "environments").exists()


def test_stepping_down_when_every_source_lacks_the_build(envgen, pypi):
    ran = envgen("lock", "-n", "env", *PASCAL, "--json")
    assert ran.build == "2.7.1+cu126" and "None of the allowed sources has 2.14.1+cu126" in ran.err


@pytest.mark.parametrize("status", [403, 503])
def test_an_outage_does_not_become_a_commit(envgen, repo, pytorch, status):
    pytorch.status = status
    envgen("lock", "-n", "env", *PASCAL).failed(5, str(status), "--mirror", "--no-pytorch-index", "PyPI's 2.7.1+cu126")
    assert not (repo / "environments").exists()
    pytorch.requests.clear()
    assert envgen("lock", "-n", "env", *PASCAL, "--no-pytorch-index", "--json").build == "2.7.1+cu126"
    assert not pytorch.requests


@pytest.mark.parametrize(("status", "build"), [(None, "2.15.0+cpu"), (503, "2.16.0+cu132")])
def test_without_a_gpu_pypis_wheel_stands_in_for_a_cpu_build_that_cannot_be_had(envgen, pytorch, status, build):
    pytorch.status = status
    assert envgen("lock", "-n", "env", "--json").build == build


def test_a_wheel_is_judged_by_its_content_where_its_name_has_no_tag(envgen, repo, pypi, tmp_path):
    torch_pair(tmp_path / "下载", "2.16.0", "0.29.2", "cpu", tagged=False)
    ran = envgen("lock", "-n", "env", *ADA, "--mirror", tmp_path / "下载")
    assert "only as a CPU build" in ran.out
    (right,) = pypi.folder.glob("torch-2.16.0*linux*")
    assert hashlib.sha256(right.read_bytes()).hexdigest() in lock_text(repo)


def test_an_old_untagged_build_is_locked_by_its_address(envgen, repo, pytorch):
    torch_pair(pytorch.folder / "cu100", "1.1.0", "0.3.0", "cu100", tagged=False, requires=())
    wheel(pytorch.folder.with_name("pypi"), "pillow", "6.0")
    assert (
        envgen("lock", "-n", "env", "--gpu", "T4", "--driver", "440.1", "--torch", "1.1", "--json").build
        == "1.1.0+cu100"
    )
    assert f"torch @ {pytorch.url}/cu100/torch-1.1.0-" in lock_text(repo) and pins(repo)["numpy"] == "1.26.4"


def test_a_triton_that_only_pytorch_has(envgen, repo, pypi, pytorch):
    torch_pair(pytorch.folder / "cu126", "2.14.1", "0.29.1", "cu126", requires=["triton==3.9"])
    wheel(pypi.folder, "triton", "3.8")
    wheel(pytorch.folder / "cu126", "triton", "3.9")
    assert envgen("create", "-n", "env", *PASCAL).status == 0
    assert pins(repo)["triton"] == "3.9" and "/cu126/triton/" in lock_text(repo)


class TestUsersPackages:
    @pytest.fixture(autouse=True)
    def engine(self, pypi, pytorch):
        wheel(pypi.folder, "engine", "0.1", ["torch"])
        wheel(pypi.folder, "engine", "1.0", ["torch==2.7.1"])
        wheel(pypi.folder, "engine", "2.0", ["torch==2.14.0", "torchvision"])

    def test_their_newest_version_picks_torch_and_brings_its_companion(self, envgen, repo):
        ran = envgen("lock", "-n", "env", *PASCAL, "--bare", "engine", "--json")
        assert ran.target["packages"] == ["torch==2.14.0+cu126", "torchvision==0.29.0+cu126"]
        assert pins(repo)["engine"] == "2.0" and "Not 2.14.1: the other packages need" in ran.err

    def test_they_may_pair_torch_with_a_later_companion_that_accepts_it(self, envgen, pypi):
        wheel(pypi.folder, "engine", "3.0", ["torch==2.14.0", "torchvision==0.29.2"])
        wheel(pypi.folder, "torchvision", "0.29.2", ["torch>=2.14.0"], LINUX)
        target = envgen("lock", "-n", "env", *ADA, "engine", "--json").target
        assert target["packages"] == ["torch==2.14.0", "torchvision==0.29.2"]

    def test_the_first_named_gets_its_newest_however_many_conflicts_that_takes(self, envgen, repo, pypi):
        for minor in range(12):
            wheel(pypi.folder, "first", f"1.{minor}", [f"shared=={minor + 1}"] if minor else [])
            wheel(pypi.folder, "second", f"1.{minor}", ["shared>20"] if minor > 2 else [])
            wheel(pypi.folder, "shared", str(minor * 3))
        envgen("lock", "-n", "env", *ADA, "first", "second")
        assert (pins(repo)["first"], pins(repo)["second"]) == ("1.11", "1.2")

    def test_they_choose_again_after_a_step_down(self, envgen, repo):
        ran = envgen("lock", "-n", "env", *PASCAL, "engine", "--no-pytorch-index", "--json")
        assert (ran.build, pins(repo)["engine"]) == ("2.7.1+cu126", "1.0")
        assert "engine is locked at 1.0, not the newest (2.0)" in ran.err and "torch==2.14.0" in ran.err

    def test_a_conflict_names_what_was_offered(self, envgen):
        ran = envgen("lock", "-n", "env", *ADA, "--torch", ">=2.15", "--python", "3.12", "engine>=1")
        ran.failed(5, "cannot be solved", "2.15.0 to 2.16.0")

    def test_an_unknown_name(self, envgen):
        envgen("lock", "-n", "env", *ADA, "no-such-thing").failed(5, "no-such-thing was not found")

    def test_an_unpinned_python_gives_way(self, envgen, pypi):
        wheel(pypi.folder, "picky", "1.0", python="cp312-cp312", platform=LINUX)
        assert (
            envgen("lock", "-n", "env", *ADA, "--platform", "linux-x86_64", "picky", "--json").target["python"]
            == "3.12"
        )

    def test_extras(self, envgen, repo, pypi):
        wheel(pypi.folder, "tool", "1.0", ["six; extra == 'more'"], metadata="Provides-Extra: more\n")
        envgen("lock", "-n", "env", *ADA, "tool[more]")
        assert "six" in pins(repo)

    def test_an_older_wheel_beats_compiling_and_the_lock_records_its_glibc(self, envgen, repo, pypi):
        wheel(pypi.folder, "fast", "1.0", platform="manylinux_2_31_x86_64")
        wheel(pypi.folder, "fast", "2.0", platform="manylinux_2_39_x86_64")
        (pypi.folder / "fast-2.0.tar.gz").write_bytes(b"never opened")
        (repo / "host.json").write_text('{"os": "linux", "arch": "x86_64", "glibc": "2.35"}')
        envgen("lock", "-n", "env", "--host", "host.json", "fast")
        (plan,) = repo.glob("environments/env/*/plan.json")
        assert (pins(repo)["fast"], json.loads(plan.read_text())["needs"]["glibc"]) == ("1.0", "2.31")

    def test_git_folders_files_urls_and_source_archives(self, envgen, repo, pypi, tmp_path):
        git = source_project(tmp_path / "git", "from-git", ["six"])
        for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm a"):
            subprocess.run(["git", *command.split()], cwd=git, check=True)
        source_project(repo / "我的 code", "mine")
        file = wheel(repo / "vendor", "vendored", "1.0")
        remote = wheel(pypi.folder / "elsewhere", "remote", "1.0")
        with tarfile.open(pypi.folder / "plain-1.0.tar.gz", "w:gz") as archive:
            archive.add(source_project(tmp_path / "plain", "plain"), "plain-1.0")
        packages = [
            f"git+{git.as_uri()}",
            "./我的 code",
            file,
            f"remote @ {pypi.url}/elsewhere/{remote.name}",
            "plain",
        ]
        ran = envgen("create", "-n", "env", *ADA, *packages)
        assert ran.status == 0, ran.text
        assert "plain has no wheel" in ran.err
        (unhashed,) = repo.glob("environments/env/*/requirements-unhashed.txt")
        assert re.search(r"^from-git @ git\+\S+@[0-9a-f]{40}$", unhashed.read_text(), re.MULTILINE)
        assert "-e file:../../../%E6%88%91%E7%9A%84%20code\n" in unhashed.read_text()
        assert f"file:../../../vendor/{file.name} \\\n    --hash=" in lock_text(repo)
        assert (
            envgen("run", "--json", "python", "-c", "import from_git, mine, vendored, remote, plain, six").status == 0
        )


class TestSeveralBuilds:
    def test_a_second_machine_keeps_the_release_and_the_pins(self, envgen, repo, pypi, pytorch):
        envgen("lock", "-n", "env", *PASCAL)
        first = snapshot(repo)
        wheel(pypi.folder, "numpy", "3.0.0")
        assert envgen("lock", *ADA, "--json").build == "2.14.1+cu126" and snapshot(repo) == first
        assert envgen("lock", "--gpu", "RTX 5090", "--driver", "595", "--json").build == "2.14.1+cu130"
        assert first.items() <= snapshot(repo).items() and pins(repo, "*cu130")["numpy"] == "2.0.0"

    def test_a_changed_request_relocks_every_build(self, envgen, repo, pytorch):
        envgen("lock", "-n", "env", *PASCAL)
        envgen("lock", *WINDOWS_HOST)
        (repo / "environments/env/linux-x86_64-torch2.14-cu126/notes.md").write_text("mine")
        assert envgen("lock", *PASCAL, "six").status == 0
        assert "six" in pins(repo, "linux*") and "six" in pins(repo, "windows*")
        envgen("lock", *PASCAL, "--torch", "2.7.1").failed(5, "windows-x86_64-torch2.14-cu126 cannot be locked again")
        shutil.rmtree(repo / "environments/env/windows-x86_64-torch2.14-cu126")
        envgen("lock", *PASCAL, "--torch", "2.7.1")
        assert folders(repo) == ["linux-x86_64-torch2.7-cu126"] and len(list(repo.rglob("notes.md"))) == 1

    def test_a_past_runs_accelerator_holds_until_the_request_rules_it_out(self, envgen, pytorch):
        envgen("lock", "-n", "env", *ADA, "--accelerator", "cu126")
        assert envgen("lock", *ADA, "six", "--json").build == "2.14.1+cu126"
        assert envgen("lock", *ADA, "--torch", "2.16", "--json").build == "2.16.0+cu132"

    def test_a_lock_takes_the_place_of_what_was_only_rendered(self, envgen, repo, pypi):
        envgen("render", "-n", "env", *PASCAL)
        assert not pypi.requests and folders(repo) == ["linux-x86_64-torch2.14-cu126"]
        envgen("lock", *PASCAL)
        assert sorted(path.name for path in repo.glob("environments/env/[!.]*")) == ["envgen.toml", *folders(repo)]
        assert folders(repo) == ["linux-x86_64-torch2.7-cu126"]
