"""Local packages under a directory with `#` in its name, and a cache with `:` in its path."""

import pytest

import envgen as api
from tests.support.running import ADA, OWN_PYTHON, shell
from tests.support.wheels import source_project, wheel

REQUEST = 'packages = ["./my code", "./local-1.0-py3-none-any.whl", "numpy"]\n[replace]\nsix = "six==1.0"\n'


@pytest.fixture
def enter(pypi, tmp_path, monkeypatch):
    def new_project(name):
        root = tmp_path / name / "project"
        source_project(root / "my code", "mine", ["six"])
        wheel(root, "local", "1.0")
        (root / "environments/env").mkdir(parents=True)
        (root / "environments/env/envgen.toml").write_text(REQUEST)
        monkeypatch.chdir(root)
        return root

    return new_project


def test_a_lock_under_a_hash_sign_is_like_any_other(envgen, enter):
    locks = []
    for name in ("plain", "C# and more"):
        root = enter(name)
        envgen("lock", *ADA, *OWN_PYTHON).said()
        locks.append([path.read_text() for path in sorted(root.glob("environments/env/*/requirements*"))])
    assert locks[0] == locks[1] and len(locks[0]) == 2


def test_local_packages_install_and_bundle_under_a_hash_sign(envgen, enter):
    enter("C# and more")
    envgen("create", *OWN_PYTHON).said()
    envgen("bundle", *OWN_PYTHON, "-o", "out").said()
    assert api.run(["python", "-c", "import mine, local"]) == 0


@pytest.mark.linux
def test_a_local_package_is_built_with_a_colon_in_the_caches_path(envgen, enter, tmp_path, monkeypatch):
    enter("plain")
    monkeypatch.delenv("UV_CACHE_DIR")
    for variable in ("ENVGEN_CACHE_DIR", "ENVGEN_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "a:b" / variable))
    prefix = api.create(python=OWN_PYTHON[1]).prefix
    envgen("bundle", *OWN_PYTHON, "-o", "out").said()
    shell(f"{prefix}/bin/python -c 'import mine, local'").said()
