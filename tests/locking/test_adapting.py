"""Somebody else's project: the date of its pins, the pins that `--nearest` moves, and the cures of `create`."""

import shutil

import pytest

from envgen.project.requestfile import load_request
from tests.backends.wheels.test_old_projects import ask  # noqa: F401
from tests.importing.test_command import write
from tests.support.locks import pins
from tests.support.running import ADA, OWN_PYTHON, snapshot
from tests.support.wheels import LINUX, source_project, wheel

CREATE = ("create", "-n", "env", "--backend", "pip", *ADA, *OWN_PYTHON)


@pytest.fixture
def publish(pypi):
    def publish(name, releases, **options):
        """`releases` has, for each version, its year and then its requirements."""
        for version, (year, *needs) in releases.items():
            pypi.uploaded[wheel(pypi.folder, name, version, needs, **options).name] = f"{year}-02-01T10:00:00Z"

    return publish


def saved(repo):
    return load_request(repo / "environments/env/envgen.toml")


def test_the_pins_date_a_project_and_the_gpu_still_gets_its_torch(envgen, repo, publish):
    publish("pinned", {"1.0": [2021, "dep"], "2.0": [2024]})
    publish("dep", {"1.0": [2020], "2.0": [2023]})
    write(repo, {"r.txt": "pinned==1.0"})
    envgen("import", "r.txt", "-n", "env", "--backend", "pip").said()
    ran = envgen("lock", *ADA, "--torch", ">=2.7.1", "--json")
    ran.said("pinned==1.0, came out on 2021-02-01")
    assert (saved(repo).as_of, saved(repo).dated_by, pins(repo)["dep"]) == ("2021-02-01", "pins", "1.0")
    assert ran.target["torch"] == "2.7.1"
    envgen("lock", "--locked", *ADA).said()
    blackwell = ("plan", "--gpu", "RTX 5090", "--driver", "595.45", "--torch", ">=1", "--json")
    assert envgen(*blackwell).said("the first release that suits the GPU").build == "2.8.0+cu128"
    envgen(*blackwell, "--as-of", "2021-02-01").failed(3, "--nearest")


@pytest.mark.parametrize("lines", ["pinned==2.0", "pinned==1.0\nfresh>=1", "six==1.0"])
def test_pins_that_show_no_age_give_no_date(envgen, repo, publish, lines):
    publish("pinned", {"1.0": [2021], "2.0": [2022]})
    publish("six", {"1.0": [2021], "2.0": [2022]})
    publish("fresh", {"1.0": [2999]})
    write(repo, {"r.txt": lines})
    envgen("import", "r.txt", "-n", "env", "--backend", "pip").said()
    envgen("lock", *ADA).said()
    assert (saved(repo).as_of, saved(repo).dated_by) == (None, None)


def test_the_date_gives_way_only_for_the_package_at_fault(envgen, repo, publish, ask):  # noqa: F811
    publish("old", {"1.0": [2020, "torch<2"], "1.1": [2022, "torch<2"], "1.2": [2023, "dep>=2"], "2.0": [2024]})
    publish("dep", {"1.0": [2020], "2.0": [2022], "3.0": [2024]})
    publish("other", {"1.0": [2020], "2.0": [2022]})
    ask('as-of = 2021-01-01\ntorch = "2.14.0"\npackages = ["old", "other"]')
    envgen("lock", *ADA).said("old 1.2")
    assert pins(repo).items() >= {"old": "1.2", "dep": "2.0", "other": "1.0"}.items()


def test_nearest_moves_only_the_pins_that_must_and_each_as_little_as_it_can(envgen, repo, pypi, publish, ask):  # noqa: F811
    publish("gone", {"1.0": [2020], "1.2": [2021], "2.0": [2022]})
    publish("stays", {"1.0": [2020, "clash"], "2.0": [2022]})
    publish("clash", {f"1.{minor}": [2020, "torch<2" if minor < 7 else "torch"] for minor in range(12)})
    wheel(pypi.folder, "native", "1.0", platform=LINUX, python="cp27-cp27mu")
    for version in ("1.1", "1.2"):
        wheel(pypi.folder, "native", version, platform=LINUX)
    ask('packages = ["stays==1.0", "gone==1.1", "clash==1.0", "native==1.0"]')
    before = snapshot(repo)
    envgen("lock", *ADA).failed(5, "gone==1.1 is not on the index", "native==1.0 has no wheel", "gone==1.2 native==1.1")
    assert snapshot(repo) == before
    envgen("lock", *ADA, "--nearest").said("clash==1.0 becomes clash==1.7")
    assert saved(repo).packages == ("stays==1.0", "gone==1.2", "clash==1.7", "native==1.1")


def test_nearest_takes_the_python_that_keeps_the_pins(envgen, repo, pypi, ask):  # noqa: F811
    wheel(pypi.folder, "native", "1.0", platform=LINUX, python="cp312-cp312")
    wheel(pypi.folder, "native", "2.0", platform=LINUX)
    ask('packages = ["native==1.0"]')
    assert envgen("lock", *ADA, "--nearest", "--json").target["python"] == "3.12"
    assert saved(repo).packages == ("native==1.0",)


def test_a_pin_never_becomes_an_unrelated_project(envgen, pypi, ask):  # noqa: F811
    wheel(pypi.folder, "namesake", "0.1")
    ask('packages = ["namesake==1.82.0"]')
    envgen("lock", *ADA, "--nearest").failed(5, "whose project of that name ends at 0.1")


def test_nearest_leaves_a_followed_file_as_it_is(envgen, repo, publish):
    publish("gone", {"1.0": [2020], "1.2": [2021]})
    write(repo, {"requirements.txt": "gone==1.1\n"})
    envgen("lock", "--follow", "requirements.txt", "-n", "env", "--nearest", *ADA).said()
    assert (saved(repo).replace, (repo / "requirements.txt").read_text()) == ({"gone": "gone==1.2"}, "gone==1.1\n")


def test_known_rot_is_cured_before_the_download(envgen, repo, pypi, ask):  # noqa: F811
    for name, version in (("setuptools", "80.0"), ("setuptools", "84.0"), ("protobuf", "3.20"), ("protobuf", "7.0")):
        wheel(pypi.folder, name, version)
    wheel(pypi.folder, "tensorboardx", "2.1", ["protobuf"])
    wheel(pypi.folder, "pytorch-lightning", "1.8.6", ["tensorboardx"])
    ask('packages = ["pytorch-lightning"]')
    envgen("lock", *ADA).said("setuptools<81 is for pytorch-lightning 1.8.6")
    assert pins(repo).items() >= {"setuptools": "80.0", "protobuf": "3.20"}.items()


@pytest.fixture
def rotten(pypi):
    """A package with two faults, of which the first hides the second."""
    wheel(pypi.folder, "setuptools", "80.0", files={"pkg_resources/__init__.py": ""})
    wheel(pypi.folder, "setuptools", "84.0")
    wheel(pypi.folder, "protobuf", "3.20")
    wheel(
        pypi.folder,
        "protobuf",
        "7.0",
        files={"protobuf/__init__.py": "raise TypeError('Descriptors cannot be created directly.')"},
    )
    wheel(pypi.folder, "rotten", "1.0", ["protobuf"], files={"rotten/__init__.py": "import pkg_resources, protobuf"})


def test_create_applies_each_known_cure_and_saves_it(envgen, repo, rotten):
    envgen("lock", *CREATE[1:], "--bare", "rotten").said()
    before = snapshot(repo)
    envgen(*CREATE, "--locked").failed(6, "pkg_resources")
    assert snapshot(repo) == before
    envgen(*CREATE).said("so the request gets setuptools<82", "so the request gets protobuf<3.21")
    assert (saved(repo).packages, saved(repo).constraints) == (("rotten", "setuptools<82"), ("protobuf<3.21",))


def test_a_cure_that_a_pin_rules_out_needs_nearest(envgen, repo, rotten):
    envgen(*CREATE, "rotten", "protobuf==7.0").failed(6, "Descriptors", "Its cure cannot be locked")
    assert not (repo / "environments/env/envgen.toml").exists()
    envgen(*CREATE, "rotten", "protobuf==7.0", "--nearest").said()
    assert pins(repo)["protobuf"] == "3.20"


def test_a_pin_that_does_not_build_moves_to_the_first_wheel_under_nearest(envgen, repo, pypi, tmp_path):
    source = source_project(tmp_path / "stale-1.0", "stale")
    (source / "PKG-INFO").write_text("Metadata-Version: 2.2\nName: stale\nVersion: 1.0\n")
    (source / "backend.py").write_text("def build_wheel(*_, **__): raise SystemExit('longintrepr.h is missing')")
    shutil.make_archive(pypi.folder / source.name, "gztar", tmp_path, source.name)
    for version in ("1.1", "2.0"):
        wheel(pypi.folder, "stale", version)
    envgen(*CREATE, "stale==1.0").failed(5, "longintrepr.h", "Ask for a release of stale")
    envgen(*CREATE, "stale==1.0", "--nearest").said("stale does not build")
    assert pins(repo)["stale"] == "1.1" and "stale==1.1" in saved(repo).packages


def test_opencv_without_a_display_library_becomes_headless(envgen, repo, pypi):
    error = "raise ImportError('libGL.so.1: cannot open shared object file')"
    wheel(pypi.folder, "opencv-python", "4.5", files={"cv2/__init__.py": error}, own_module=False)
    wheel(pypi.folder, "opencv-python-headless", "4.5", files={"cv2/__init__.py": ""}, own_module=False)
    envgen(*CREATE, "opencv-python").said("opencv-python-headless==4.5 in place of opencv-python")
    assert "opencv-python" not in pins(repo)


def test_verification_imports_what_the_project_does(envgen, repo, pypi):
    wheel(pypi.folder, "lib", "1.0", files={"lib/fine.py": "", "lib/broken.py": "import lib.absent"})
    write(repo, {"README.md": "", "requirements.txt": "lib", "main.py": "from lib import fine, broken\nimport mystery"})
    envgen(*CREATE, "--file", ".").failed(6, "imports:lib", "lib.absent", "`imports` in envgen.toml")
    write(repo, {"main.py": "from lib import fine\nimport mystery"})
    envgen(*CREATE, "--file", ".").said("the project imports mystery, and no installed package has it")
