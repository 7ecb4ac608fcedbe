"""What a lock has found out is kept, and never hides a change of the index."""

import shutil
import tarfile

import pytest

from tests.support.locks import pins
from tests.support.running import ADA
from tests.support.wheels import source_project, wheel


@pytest.fixture
def lock_anew(envgen, repo):
    def lock(*packages):
        shutil.rmtree(repo / "environments", ignore_errors=True)
        envgen("lock", "-n", "env", *ADA, *packages).said()
        return pins(repo)

    return lock


def test_a_public_page_is_sent_again_only_if_it_has_changed(lock_anew, pypi):
    pypi.cache_control = "max-age=600, public"
    lock_anew("six")
    pypi.pages_sent = 0
    wheel(pypi.folder, "six", "2.0")
    assert lock_anew("six")["six"] == "2.0"
    assert pypi.pages_sent == 1


@pytest.mark.parametrize(("cache_control", "password"), [("private", None), ("public", "s3cret")])
def test_a_private_page_is_never_stored(lock_anew, pypi, tmp_path, monkeypatch, cache_control, password):
    pypi.cache_control, pypi.password = cache_control, password
    monkeypatch.setenv("PIP_INDEX_URL", pypi.url.replace("://", "://user:s3cret@") if password else pypi.url)
    lock_anew()
    assert not list(tmp_path.glob("cache/pages/*"))


def test_metadata_is_read_once_and_an_sdist_is_built_once(lock_anew, pypi, tmp_path):
    project = source_project(tmp_path / "plain", "plain", ["six"])
    counter = tmp_path / "builds"
    with (project / "backend.py").open("a") as backend:
        backend.write(f"open({str(counter)!r}, 'a').write('x')\n")
    (project / "pyproject.toml").write_text((project / "pyproject.toml").read_text().partition("[project]")[0])
    with tarfile.open(pypi.folder / "plain-1.0.tar.gz", "w:gz") as archive:
        archive.add(project, "plain-1.0")
    first, builds = lock_anew("plain"), counter.read_text()
    pypi.sent.clear()
    assert lock_anew("plain") == first and "six" in first
    assert counter.read_text() == builds
    assert not [name for name, size in pypi.sent.items() if size > 1 and "torch" not in name]
