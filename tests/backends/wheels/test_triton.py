"""On Windows, triton is the triton-windows that goes with the locked torch."""

import json

import pytest

from envgen.matrix.conditions import within
from envgen.matrix.loading import load_matrix
from envgen.resolve.packages import parse_package
from envgen.resolve.triton import with_windows_triton
from tests.support.locks import pins
from tests.support.running import ADA
from tests.support.wheels import LINUX, WINDOWS, torch_pair, wheel

ON_WINDOWS = ("--backend", "pip", "--platform", "windows-x86_64", "--gpu", "RTX 4070", "--driver", "595.79")


@pytest.fixture
def tritons(pypi, pytorch):
    torch_pair(pytorch.folder / "cu126", "2.7.1", "0.22.1", "cu126", WINDOWS)
    for version in ("3.3.1.post19", "3.3.1.post21", "3.7.1.post27", "3.8.0.post29"):
        wheel(pypi.folder, "triton-windows", version, platform=WINDOWS)
    wheel(pypi.folder, "triton", "3.9.0", platform=LINUX)


@pytest.mark.parametrize(
    ("written", "on_windows"),
    [
        ("triton", "triton-windows"),
        ("Triton>=3.1", "triton-windows>=3.1"),
        ("triton==3.2", "triton-windows==3.2.0.*"),
        ("triton==3.2.*", "triton-windows==3.2.*"),
        ("triton<=3.3.1,!=3.3.0", "triton-windows!=3.3.0.*,<3.3.2"),
        ("triton; os_name == 'nt'", 'triton-windows; os_name == "nt"'),
        ("triton @ https://example.org/triton.whl", "triton @ https://example.org/triton.whl"),
        ("tritonclient", "tritonclient"),
    ],
)
def test_a_requirement_is_translated_only_for_windows(written, on_windows):
    assert with_windows_triton(parse_package(written), "windows-x86_64").text == on_windows
    assert with_windows_triton(parse_package(written), "linux-x86_64").text == written


@pytest.mark.parametrize(("torch", "versions"), [("2.3.1", None), ("2.5.1", ">=3.1,<3.2"), ("2.11.0", ">=3.6,<3.7")])
def test_the_matrix_has_the_pairing(torch, versions):
    rows = [row for row in load_matrix().extensions if row.package == "triton-windows"]
    assert next((row.versions for row in rows if within(torch, row.torch)), None) == versions


@pytest.mark.parametrize(
    ("package", "torch", "named"),
    [("triton", "2.14.1", ">=3.8,<3.9"), ("triton==3.2.0", "2.6.0", ">=3.2,<3.3"), ("triton-windows<3.5", "2.8.0", "")],
)
def test_the_plan_takes_a_torch_that_has_one(envgen, package, torch, named):
    ran = envgen("plan", *ON_WINDOWS, package, "--json")
    assert ran.build.startswith(torch) and f"triton-windows{named}" in ran.out


def test_a_torch_without_one_is_refused(envgen):
    envgen("plan", *ON_WINDOWS, "triton", "--torch", "2.3").failed(3, "triton-windows, which needs torch>=2.4,<2.15")


@pytest.mark.parametrize(
    ("packages", "build", "version"),
    [
        (["triton"], "2.14.1+cu126", "3.8.0.post29"),
        (["triton==3.3.1"], "2.7.1+cu126", "3.3.1.post21"),
        (["triton-windows", "old-torch"], "2.7.1+cu126", "3.3.1.post21"),
        (["triton", "old-torch"], "2.7.1+cu126", "3.3.1.post21"),
        (["any-triton"], "2.14.1+cu126", "3.8.0.post29"),
        (["any-triton", "--torch", "2.7"], "2.7.1+cu126", "3.3.1.post21"),
        (["old-triton"], "2.7.1+cu126", "3.3.1.post21"),
        (["triton; sys_platform == 'linux'"], "2.15.0+cu132", None),
    ],
)
def test_it_is_locked_whoever_asks_for_it(envgen, repo, pypi, tritons, packages, build, version):
    for name, needed in (("any-triton", "triton>=2"), ("old-triton", "triton==3.3.1"), ("old-torch", "torch<2.8")):
        wheel(pypi.folder, name, "1.0", [needed])
    assert envgen("lock", "-n", "env", *ON_WINDOWS, *packages, "--json").build == build
    assert pins(repo).get("triton-windows") == version and "triton" not in pins(repo)


def test_verification_looks_for_the_distribution_that_is_installed(envgen, repo, tritons):
    envgen("lock", "-n", "env", "--bare", *ON_WINDOWS, "triton").said()
    envgen("lock", *ADA).said()
    for system, name in (("windows", "triton-windows"), ("linux", "triton")):
        (plan,) = repo.glob(f"environments/env/{system}*/plan.json")
        assert json.loads(plan.read_text())["direct"] == [{"name": name}]
        assert name in pins(repo, f"{system}*")


def test_a_real_triton_for_windows_is_taken_by_a_package_that_needs_it(envgen, repo, pypi, tritons):
    wheel(pypi.folder, "triton", "3.1.0", platform=WINDOWS)
    wheel(pypi.folder, "any-triton", "1.0", ["triton"])
    envgen("lock", "-n", "env", *ON_WINDOWS, "any-triton").said()
    assert pins(repo)["triton"] == "3.1.0" and "triton-windows" not in pins(repo)
