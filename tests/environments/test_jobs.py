"""Packages are not replaced under a running job."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.support.environments import verifying
from tests.support.running import ADA, ENVGEN

WAIT = "print(flush=True); input()"
# As the loader maps a library of torch's.
LOAD_TORCH = "import mmap, torch; f = open(torch.__file__); m = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ); "


@contextmanager
def job(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout.readline() == b"\n"
        yield child


@pytest.fixture(params=["envgen run", "torch loaded"])
def command(request, env):
    if request.param == "envgen run":
        return [*ENVGEN, "run", "python", "-c", WAIT, "--token=s3cret"]
    return [env.prefix / "bin/python", "-c", LOAD_TORCH + WAIT, "--token=s3cret"]


def test_changes_are_refused_until_the_job_ends(envgen, env, command):
    envgen("add", "six").said()
    with job(*command) as child:
        for change in (("add", "lazy==2.0"), ("drop", "six"), ("update", "--undo"), ("remove",)):
            refusal = envgen(*change).failed(5, f"process {child.pid} ", "(python)", "--force")
            assert "s3cret" not in refusal.text
        assert (env.site / "lazy/late.py").exists()
        envgen("create", *ADA).said("up to date")
    envgen("add", "lazy==2.0").said()


def test_a_new_package_does_not_wait_for_the_job(envgen, env, command):
    with job(*command):
        envgen("add", "six").said("+ six 1.0")


def test_force_goes_ahead(envgen, env, command):
    with job(*command):
        envgen("add", "lazy==2.0", "--force").said()
    assert (env.site / "lazy/late2.py").exists()


def test_a_process_that_a_job_has_left_running_counts(envgen, env):
    launcher = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {WAIT!r}])"
    with job(*ENVGEN, "run", "python", "-c", launcher) as child:
        child.wait()
        envgen("add", "lazy==2.0").failed(5, "in use by process")


def test_a_job_may_change_its_own_environment(env):
    subprocess.run([*ENVGEN, "run", "sh", "-c", '"$@"', "sh", *ENVGEN, "add", "six"], check=True)
    assert (env.site / "six").exists()


def test_recovery_from_a_kill_waits_for_the_job(envgen, env):
    with verifying("add", "six", "numpy<2"):
        pass
    with job(env.prefix / "bin/python", "-c", LOAD_TORCH + WAIT) as child:
        envgen("list").said()
        envgen("lock", "filelock").failed(5, f"process {child.pid} ")
        assert (env.site / "six").exists()
    envgen("list").said("cut short")
    assert not (env.site / "six").exists()
