"""`why`, and the sentence about a package that is held back."""

import pytest

from tests.support.running import ADA
from tests.support.wheels import wheel


@pytest.fixture(autouse=True)
def packages(pypi):
    wheel(pypi.folder, "app", "1.0", ["middle"])
    wheel(pypi.folder, "middle", "1.0", ["leaf<2"])
    wheel(pypi.folder, "leaf", "1.0")
    wheel(pypi.folder, "leaf", "2.0")


def test_it_names_the_chain_and_the_limit(envgen):
    envgen("lock", "-n", "env", *ADA, "app", "numpy<2").said()
    envgen("why", "LEAF").said("leaf 1.0", "app -> middle -> leaf", "middle 1.0 needs leaf<2")
    explained = envgen("why", "numpy", "--json").json
    assert (explained["requested"], explained["chains"]) == (["numpy<2"], [["torchvision", "numpy"]])
    assert (explained["newest"], explained["limits"]) == ("2.0.0", ["the request asks for numpy<2"])
    envgen("why", "app").said("this is the newest release")
    envgen("why", "torch").said("has kernels for the RTX 4090")
    envgen("why", "absent").failed(2, "no package named 'absent'")


def test_a_kept_version_is_not_blamed_on_anything(envgen, pypi):
    envgen("lock", "-n", "env", *ADA, "six").said()
    wheel(pypi.folder, "six", "2.0")
    envgen("why", "six").said("envgen update --upgrade-package six")
    pypi.stop()
    envgen("why", "filelock").said("torch -> filelock", "is not known")


def test_a_requested_package_that_is_held_back_gets_one_sentence(envgen):
    ran = envgen("lock", "-n", "env", *ADA, "app", "leaf").said()
    assert "leaf is locked at 1.0, not the newest (2.0): middle 1.0 needs leaf<2.\n" in ran.err
    assert "not the newest" not in envgen("lock", *ADA, "six").said().text


def test_the_python_is_blamed_only_if_the_user_did_not_choose_it(envgen, pypi):
    wheel(pypi.folder, "six", "2.0", python="cp399-cp399", platform="manylinux_2_17_x86_64")
    envgen("lock", "-n", "free", *ADA, "six").said("six is locked at 1.0", "no wheel for Python", "--python")
    assert "not the newest" not in envgen("lock", "-n", "pinned", *ADA, "six", "--python", "3.12").said().text
