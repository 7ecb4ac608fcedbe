"""Dependency groups are solved with the rest, and can be left out."""

import pytest

from tests.support.environments import Installed
from tests.support.running import ADA, OWN_PYTHON, shell
from tests.support.wheels import wheel


@pytest.fixture
def env(envgen, pypi, tmp_path):
    wheel(pypi.folder, "tester", "1.0", ["plugin", "shared<2"])
    wheel(pypi.folder, "app", "1.0", ["shared"])
    for name, version in (("plugin", "1.0"), ("shared", "1.0"), ("shared", "2.0")):
        wheel(pypi.folder, name, version)
    envgen("create", "-n", "env", *ADA, *OWN_PYTHON, "app").said()
    envgen("add", "--dev", "tester").said("+ tester 1.0", "~ shared 2.0 -> 1.0")
    return Installed(tmp_path / "data/envs/env")


def installed(env):
    return {name for name in ("app", "shared", "tester", "plugin") if (env.site / name).exists()}


def test_production_has_the_same_versions_without_the_groups(envgen, env, project):
    assert '[groups]\ndev = ["tester"]' in (project.folder / "envgen.toml").read_text()
    assert (project.versions("shared"), project.versions("tester")) == (["1.0"], [None])
    envgen("create", "--locked", "--no-dev", *ADA).said("- tester 1.0")
    assert installed(env) == {"app", "shared"}
    assert envgen("check", "--json").findings == {}
    envgen("verify").said()
    (script,) = project.folder.glob("*/verify.py")
    shell(f"{env.prefix}/bin/python {script} --cpu-only").said("imported app")

    envgen("add", "six").said()
    assert installed(env) == {"app", "shared"}
    envgen("create", *ADA).said("+ tester 1.0")
    envgen("drop", "tester").said("- plugin 1.0")
    assert not list(project.folder.glob("*/requirements-dev.txt"))


def test_exports_and_bundles(envgen, env, tmp_path):
    assert "-r requirements.txt -r requirements-dev.txt" in envgen("export", "dockerfile").said().out
    assert "requirements-dev" not in envgen("export", "dockerfile", "--no-dev").said().out
    assert "tester" not in envgen("export", "pylock", "--no-dev").said().out
    envgen("bundle", "--no-dev", "-o", tmp_path / "bundle", *ADA).said()
    assert not list(tmp_path.glob("bundle/wheels/tester*"))
    envgen("create", "--from", tmp_path / "bundle", "--prefix", tmp_path / "offline").said()
    assert installed(Installed(tmp_path / "offline")) == {"app", "shared"}


def test_a_package_that_production_asks_for_too_stays(envgen, env):
    envgen("add", "plugin").said()
    envgen("create", "--no-dev", *ADA).said()
    assert installed(env) == {"app", "shared", "plugin"}
