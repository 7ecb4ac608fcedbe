"""Downloads that are cut, stall, crawl or bring other bytes; and the cache that they lie in."""

import os
import random
import shutil
import signal
import zipfile

import pytest

import envgen as api
from envgen.sources import page_cache, transfer
from tests.support.running import ADA, PASCAL, start, wait_until
from tests.support.wheels import wheel

BIG = "big-1.0-py3-none-any.whl"


@pytest.fixture
def size(pypi):
    return wheel(pypi.folder, "big", "1.0", files={"big/data": random.Random(0).randbytes(3_000_000)}).stat().st_size


@pytest.fixture
def mirrors(envgen, pypi, serve, size, monkeypatch):
    """Two copies of PyPI, and a lock that was made without them."""
    envgen("lock", "-n", "env", *ADA, "big").said()
    pair = serve("pypi"), serve("pypi")
    pypi.status = 503
    monkeypatch.setenv("ENVGEN_MIRROR", " ".join(mirror.url for mirror in pair))
    monkeypatch.setenv("PIP_INDEX_URL", pair[0].url)
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    return pair


def test_cut_five_times_killed_and_moved_it_is_sent_once(envgen, mirrors, size, tmp_path, monkeypatch):
    first, second = mirrors
    first.faults = {BIG: ["stall", *["cut"] * 5]}
    with start("create", env={**os.environ, "PIP_TIMEOUT": "60"}) as killed:
        wait_until(lambda: sum(p.stat().st_size for p in tmp_path.glob(f"cache/partial/{BIG}/*")) > 5 * (size // 8))
        os.killpg(killed.pid, signal.SIGKILL)
    (unfinished,) = [file for file in api.show_cache().files if file.kind == "unfinished"]
    assert (unfinished.name, unfinished.total_bytes) == (BIG, size)
    envgen("create", "--mirror", second.url).said()
    assert first.sent[BIG] + second.sent[BIG] == size and second.sent[BIG] < size / 2


@pytest.mark.parametrize(
    ("fault", "why"), [("stall", "in time"), ("crawl", "is slow"), (403, "HTTP 403"), ("wrong", "not the one")]
)
def test_the_next_source_takes_over(envgen, mirrors, size, fault, why):
    first, second = mirrors
    first.faults = {BIG: [fault] * 20}
    envgen("create").said(why, f"Going on from {second.url[7:]}")
    assert second.sent[BIG] == size if fault in (403, "wrong") else 0 < second.sent[BIG] <= size - 100


@pytest.mark.slow
def test_the_only_source_may_be_slow_and_a_slower_one_is_left_again(envgen, mirrors, monkeypatch):
    monkeypatch.setattr(transfer, "SLOW_SPEED", 10**8)
    first, second = mirrors
    first.faults, second.faults = {BIG: ["drip"] * 5}, {BIG: ["crawl"] * 5}
    envgen("create").said(f"Going on from {second.url[7:]}", f"Going on from {first.url[7:]}")
    assert second.sent[BIG] < 1000


@pytest.mark.slow
def test_a_failure_keeps_what_has_arrived_even_from_a_server_without_ranges(envgen, mirrors, size, tmp_path):
    first, second = mirrors
    first.faults, second.status = {BIG: [404, "cut", "cut"]}, 503
    envgen("create").failed(5, "big 1.0 cannot be fetched", "go on from the 0.8 MB")
    first.faults, first.ranges = {BIG: [404, "cut"]}, False
    envgen("create").failed(5, "go on from the 0.8 MB")
    (part,) = tmp_path.glob(f"cache/partial/{BIG}/*")
    part.write_bytes(b"x" * 1000)
    first.ranges = True
    envgen("create").said()


@pytest.mark.parametrize("behaviour", [{"hashes": False}, {"ranges": False}, {"hashes": False, "ranges": False}])
def test_what_locking_had_to_fetch_is_not_fetched_again(envgen, pypi, size, behaviour):
    vars(pypi).update(behaviour)
    envgen("create", "-n", "env", *ADA, "big").said()
    envgen("add", "six").said()
    # Without ranges, the test's server counts a whole file for each question about its size.
    fetched = [file for file in api.show_cache().files if file.name == BIG]
    assert len(fetched) == 1 and (pypi.sent[BIG] < 1.1 * size or not pypi.ranges)
    before = fetched[0].path.stat().st_ino
    envgen("update", "--upgrade").said()
    assert fetched[0].path.stat().st_ino == before


@pytest.mark.parametrize("behaviour", [{"ranges": 416}, {"lengths": False}, {"lengths": False, "hashes": False}])
def test_a_cut_at_a_server_that_refuses_ranges_or_tells_no_sizes(envgen, mirrors, size, behaviour):
    first, second = mirrors
    vars(first).update(behaviour, faults={BIG: ["cut", "cut"]})
    second.status = 503
    envgen("create").said()
    assert first.requests.count(f"/{BIG}") < 6 and first.sent[BIG] < 1.3 * size


def test_a_private_index_that_is_named_like_a_variant(envgen, pypi, serve, monkeypatch):
    private = serve("private", unknown=403)
    wheel(private.folder / "cu126", "internal", "1.0")
    shutil.copy(next(pypi.folder.glob("numpy-1.26.4*")), private.folder / "cu126")
    wheel(pypi.folder, "internal", "9.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{private.url}/cu126")
    (folder,) = api.lock(name="env", packages=["internal"]).folders
    text = (folder / "requirements.txt").read_text()
    assert "internal==1.0" in text and "numpy==2.0.0" in text and envgen("create").status == 0


def test_a_download_for_its_hash_goes_on_from_a_mirror_that_lists_one(envgen, pypi, serve, size):
    hashless = serve("pypi", hashes=False, ranges=False)
    hashless.faults = {BIG: [404, "cut", None, None]}
    envgen("create", "-n", "env", *ADA, "big", "--mirror", hashless.url).failed(5, "big")
    assert [file.bytes for file in api.show_cache().files if file.kind == "unfinished"] == [size // 8]
    envgen("create", "-n", "env", *ADA, "big").said()
    assert pypi.sent[BIG] < size


def test_a_warm_cache_needs_no_source_and_a_damaged_file_is_fetched_again(envgen, pytorch, pypi, tmp_path):
    envgen("create", "-n", "env", *PASCAL).said()
    envgen("remove").said()
    pypi.status = pytorch.status = 503
    envgen("create").said()
    envgen("remove").said()
    pypi.status = pytorch.status = None
    next(tmp_path.glob("cache/wheels/*/torch-*")).write_bytes(b"damaged")
    shutil.rmtree(tmp_path / "uv")
    envgen("create").said("was damaged")


def test_a_private_package_is_not_taken_from_a_mirror(envgen, pypi, serve, monkeypatch):
    private, mirror = serve("private"), serve("pypi", hashes=False)
    name = wheel(private.folder, "internal", "1.0", files={"internal/ours.py": ""}).name
    wheel(pypi.folder, "internal", "1.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.url)
    envgen("lock", "-n", "env", *ADA, "internal", "--mirror", mirror.url).said()
    private.file_status = 403
    envgen("create", "--mirror", mirror.url).failed(5, "internal 1.0 cannot be fetched")
    assert not mirror.sent[name]


def test_credentials_do_not_follow_a_redirect(envgen, pypi, serve, tmp_path):
    elsewhere = serve("pypi")
    mirror = serve("pypi", password="hunter2", files_at=elsewhere.url)
    ran = envgen("create", "-n", "env", *ADA, "--mirror", mirror.url.replace("//", "//user:hunter2@")).said()
    assert elsewhere.sent and not any(elsewhere.authorisations) and "hunter2" not in ran.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_pages_and_files_past_their_limits(envgen, pypi, size, monkeypatch):
    envgen("lock", "-n", "env", *ADA, "big").said()
    monkeypatch.setattr(transfer, "MAX_FILE_BYTES", size - 1)
    envgen("create").failed(5, "is larger than")
    monkeypatch.setattr(page_cache, "MAX_PAGE_BYTES", 100)
    envgen("lock", *ADA, "--upgrade").failed(5, "its page is larger than")


def test_a_wheel_with_a_path_that_leaves_its_folder(envgen, pypi, tmp_path):
    with zipfile.ZipFile(wheel(pypi.folder, "evil", "1.0"), "a") as archive:
        archive.writestr("../../../../../escaped", "")
    envgen("create", "-n", "env", *ADA, "evil").failed(5, "evil", "leaves its directory")
    assert not list(tmp_path.parent.rglob("escaped"))


class TestCache:
    def test_it_can_be_seen_moved_and_cleaned(self, envgen, pypi, size, tmp_path, config_file, monkeypatch):
        envgen("cache", "move", tmp_path / "new").failed(2, "ENVGEN_CACHE_DIR")
        for name in ("ENVGEN_CACHE_DIR", "UV_CACHE_DIR"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "usual"))
        config_file.write_text("# mine\n")
        envgen("cache").said("no downloads")
        envgen("create", "-n", "env", *ADA, "big").said()
        envgen("cache").said(f"3.0 MB  {BIG}")
        envgen("cache", "move", tmp_path / "pypi").failed(2, "is not empty")
        moved = envgen("cache", "move", tmp_path / "缓存", "--json").json
        assert moved["path"] == str(tmp_path / "缓存") and len(moved["files"]) == 6
        assert config_file.read_text().startswith("# mine\n") and not list(tmp_path.glob("usual/envgen/wheels/*"))
        envgen("remove").said()
        pypi.status = 503
        envgen("create").said()
        envgen("cache", "clean", "nothing").failed(2, "no download of nothing")
        assert envgen("cache", "clean", "Big", "--json").json["removed_bytes"] == size
        assert envgen("cache", "clean", "--json").json["files"] == [] and api.run(["python", "-c", "import big"]) == 0

    def test_cleaning_spares_what_is_not_envgens(self, envgen, pypi, tmp_path):
        mine = wheel(tmp_path / "cache" / "wheels" / "project", "mine", "1.0")
        others = [wheel(tmp_path / "cache" / folder, "mine", "1.0") for folder in ("conda/pkgs", "partial/run")]
        others += [others[0].with_name("urls.txt"), others[1].with_name("1")]
        for path in others:
            path.touch()
        # This fills uv's cache. The install that fails may not: uv stops at the bad hash, whatever it has unpacked.
        envgen("create", "-n", "other", *ADA).said()
        envgen("lock", "-n", "env", *ADA, mine).said()
        wheel(mine.parent, "mine", "1.0", files={"mine/new.py": ""})
        envgen("create", "-n", "env").failed(5, "not the one that was locked")
        assert api.clean_cache().removed_bytes
        assert all(path.exists() for path in (mine, *others))
        assert list(tmp_path.glob("uv/archive*/*"))
        api.clean_cache(uv=True)
        assert not list(tmp_path.glob("uv/archive*/*"))
