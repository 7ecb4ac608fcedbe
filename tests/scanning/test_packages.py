"""Refreshing the needs of GPU packages from a loopback index."""

import shutil

import pytest

from envgen.matrix.loading import load_matrix, read_matrix, refresh_matrix
from envgen.matrix.overlay import overlay_file
from envgen.native.model import GpuCode
from envgen.scanning import packages
from envgen.system.paths import shipped
from tests.support.binaries import dll, elf
from tests.support.wheels import LINUX, WINDOWS, wheel

KERNELS = {"sass": ["8.0", "9.0a"], "ptx": ["9.0"], "cuda": "13.0"}
CODE = GpuCode(sass=("8.0", "9.0a"), ptx=("9.0",), cuda="13.0", links=("libcudart.so.13",))


@pytest.fixture(autouse=True)
def listed_torch(pypi, pytorch):
    """A torch for a certain Python, since an update needs a source that lists one."""
    wheel(pypi.folder, "torch", "2.7.1", platform=LINUX, python="cp311-cp311")


def publish(index, name, version, library=None, padding=0):
    files = {"lib/_C.so": library or elf(**KERNELS, links=["libcudart.so.13"]), "padding": bytes(padding)}
    return wheel(index.folder, name, version, platform=LINUX, files=files)


def known(name, platform="linux-x86_64"):
    refresh_matrix()
    return {needs.version: needs for needs in load_matrix().package_needs(name, platform)}


def test_an_update_reads_the_newest_release_of_a_measured_package_once(envgen, pypi):
    shipped_releases = list(known("ctranslate2"))
    passed_over = [publish(pypi, "ctranslate2", version) for version in ("99.0", "100.0rc1")]
    passed_over.append(publish(pypi, "unmeasured", "1.0"))
    publish(pypi, "ctranslate2", "99.1")
    assert envgen("matrix", "update", "--json").json["packages"] == ["ctranslate2 99.1 for linux-x86_64"]
    assert list(known("ctranslate2")) == ["99.1", *shipped_releases]
    assert known("ctranslate2")["99.1"].code == (CODE,)
    assert not any(pypi.sent[path.name] for path in passed_over)

    assert envgen("matrix", "update", "--json").json["packages"] == []
    assert "99.1" in known("ctranslate2")


def test_a_large_release_is_read_only_by_name(envgen, pypi, monkeypatch):
    monkeypatch.setattr(packages, "MAX_UNASKED_BYTES", 50_000)
    publish(pypi, "ctranslate2", "99.0")
    large = publish(pypi, "xgboost", "99.0", padding=60_000)
    envgen("matrix", "update").said("ctranslate2 99.0", "Skipped", "xgboost 99.0 (", "--package NAME")
    assert "99.0" not in known("xgboost") and pypi.sent[large.name] < 1000
    envgen("matrix", "update", "--package", "XGBoost").said("xgboost 99.0")
    assert known("xgboost")["99.0"].code == (CODE,)


def test_an_update_of_some_torch_releases_reads_no_package(envgen, pypi):
    publish(pypi, "ctranslate2", "99.0")
    assert envgen("matrix", "update", "--torch", "2.16", "--json").json["packages"] == []


def test_any_release_for_any_platform_can_be_named(envgen, pypi):
    age = envgen("matrix", "show", "--json").json["age_days"]
    for version in ("1.0", "1.1", "2.0"):
        wheel(pypi.folder, "fast", version, platform=WINDOWS, files={"fast/_C.pyd": dll(**KERNELS)})
    envgen("matrix", "update", "--package", "fast<2", "--platform", "windows-x86_64").said("fast 1.1 for windows")
    assert known("fast", "windows-x86_64")["1.1"].code[0].sass == ("8.0", "9.0a")
    assert not known("fast")
    # No torch was looked for, so the matrix is as old as it was.
    assert envgen("matrix", "show", "--json").json["age_days"] == age


def test_the_rows_are_carried_to_another_machine(envgen, pypi, tmp_path):
    publish(pypi, "fast", "1.0")
    envgen("matrix", "update", "--package", "fast").said()
    envgen("matrix", "export", tmp_path / "m.json").said()
    overlay_file().unlink()
    assert not known("fast")
    envgen("matrix", "import", tmp_path / "m.json").said()
    assert known("fast")["1.0"].code == (CODE,)


def test_releases_with_the_same_needs_share_a_row_in_a_checkout(envgen, pypi, tmp_path):
    tables = shutil.copytree(shipped("matrices"), tmp_path / "matrices")
    before = (tables / "package-needs.csv").read_text().splitlines()
    for version in ("1.9", "1.10"):
        publish(pypi, "fast", version)
    envgen("matrix", "update", "--into", tables, "--package", "fast==1.10", "--package", "fast==1.9").said()
    after = (tables / "package-needs.csv").read_text().splitlines()
    assert [line for line in after if not line.startswith("fast,linux-x86_64,1.9 1.10,")] == before
    assert len(read_matrix(tables).package_needs("fast", "linux-x86_64")) == 2
    assert not overlay_file().exists()


def test_a_damaged_release_gets_no_row(envgen, pypi):
    publish(pypi, "ctranslate2", "99.0", library=elf(**KERNELS)[:200])
    found = envgen("matrix", "update", "--json").json
    assert found["packages"] == [] and "ctranslate2 99.0 was not read: lib/_C.so is damaged." in found["unread"]
    assert "99.0" not in known("ctranslate2")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--package", "a b"], 2, "does not name a package"),
        (["--package", "fast[gpu]"], 2, "does not name a package"),
        (["--package", "fast", "--torch", "2.16"], 2, "only the wheels of other packages"),
        (["--package", "fast", "--backend", "conda"], 2, "only the wheels of other packages"),
        (["--package", "fast"], 5, "No source has a wheel of fast for linux-x86_64"),
    ],
)
def test_a_package_that_cannot_be_read(envgen, pypi, flags, status, message):
    envgen("matrix", "update", *flags).failed(status, message)
    assert not overlay_file().exists()
