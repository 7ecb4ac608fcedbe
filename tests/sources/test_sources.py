"""Mirrors and pip's configuration."""

import os
import shutil

import pytest

from tests.support.locks import lock_text, pins
from tests.support.running import ADA, PASCAL, snapshot
from tests.support.wheels import torch_pair, wheel


@pytest.mark.parametrize(
    ("behaviour", "path"),
    [
        ({"unknown": 403}, ""),
        ({"hashes": False, "ranges": False}, "/cu126"),
        ({"flat": True, "hashes": False}, ""),
        ({"flat": True}, "/cu126/"),
        ({"password": "hunter2"}, ""),
        ({"flat": True, "hashes": False, "escapes_plus": True, "unknown": 200}, ""),
        ({"blocked_agents": ("uv", "pip", "python"), "promises_metadata": True}, ""),
    ],
)
def test_any_mirror_gives_the_same_lock_and_is_not_named(envgen, repo, tmp_path, pytorch, serve, behaviour, path):
    envgen("lock", "-n", "env", *PASCAL).said()
    direct = snapshot(repo)
    shutil.rmtree(repo / "environments")
    mirror = serve("pytorch", **behaviour)
    url = mirror.url.replace("//", "//user:hunter2@") if mirror.password else mirror.url
    ran = envgen("create", "-n", "env", *PASCAL, "--mirror", url + path, "--no-pytorch-index")
    assert ran.status == 0, ran.text
    assert snapshot(repo) == direct
    assert "hunter2" not in ran.text
    assert not [name for name, content in snapshot(tmp_path).items() if content and b"hunter2" in content]


def test_a_lock_installs_from_a_folder_or_says_that_no_source_has_it(envgen, pytorch, monkeypatch):
    envgen("lock", "-n", "env", *PASCAL).said()
    envgen("create", *PASCAL, "--no-pytorch-index").failed(5, "has the locked file of torch", "--mirror")
    monkeypatch.setenv("ENVGEN_MIRROR", str(pytorch.folder / "cu126"))
    assert envgen("create", *PASCAL, "--no-pytorch-index", "--json").build == "2.14.1+cu126"


def test_a_mirror_of_pypi_takes_its_place(envgen, pypi, serve):
    assert envgen("create", "-n", "env", *ADA, "--mirror", serve("pypi").url).status == 0
    assert not pypi.requests


@pytest.mark.parametrize("mirror", ["nowhere", "http://user:SEC/RET@host"])
def test_a_mirror_that_is_neither(envgen, mirror):
    assert "SEC" not in envgen("lock", "-n", "env", *ADA, "--mirror", mirror).failed(2, "neither a URL nor").text


def test_a_dead_mirror_is_skipped(envgen, pypi, serve):
    assert envgen("create", "-n", "env", *ADA, "--mirror", serve("dead", status=503).url).status == 0


def test_a_block_page_is_not_a_missing_build(envgen, pytorch):
    pytorch.status = 200
    envgen("lock", "-n", "env", *PASCAL).failed(5, "list no torch at all")


def test_a_stray_cpu_wheel_in_find_links_is_neither_locked_nor_installed(envgen, pypi, tmp_path, monkeypatch):
    torch_pair(tmp_path / "links", "2.16.0", "0.29.2", "cpu")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    assert envgen("create", "-n", "env", *ADA, "--json").json["verification"]["status"] == "gpu-not-checked"


@pytest.mark.parametrize("where", ["UV_INDEX", "UV_EXTRA_INDEX_URL", "named, with a login", "uv.toml"])
def test_the_users_indexes_for_uv_are_honoured(envgen, repo, pypi, serve, monkeypatch, tmp_path, where):
    other = serve("other")
    wheel(other.folder, "six", "0.5")
    if where == "uv.toml":
        (tmp_path / "home/uv").mkdir()
        (tmp_path / "home/uv/uv.toml").write_text(f'[[index]]\nurl = "{other.url}"')
    elif where.startswith("UV_"):
        monkeypatch.setenv(where, other.url)
    else:
        other.password = "s3cret"
        monkeypatch.setenv("UV_INDEX", f"our-lab={other.url}")
        monkeypatch.setenv("UV_INDEX_OUR_LAB_USERNAME", "user")
        monkeypatch.setenv("UV_INDEX_OUR_LAB_PASSWORD", "s3cret")
    ran = envgen("lock", "-n", "env", *ADA, "six").said()
    assert pins(repo)["six"] == "0.5"
    assert "s3cret" not in ran.text + lock_text(repo)


def test_a_projects_uv_settings_count_only_if_the_request_follows_it(envgen, repo, pypi, serve):
    other = serve("other")
    (repo / "uv.toml").write_text(f'index-url = "{other.url}"')
    assert envgen("create", "-n", "env", *ADA).status == 0 and not other.requests


class TestPrivateIndex:
    @pytest.fixture
    def private(self, pypi, serve, tmp_path, monkeypatch):
        index = serve("private", password="hunter2")
        wheel(index.folder, "internal", "1.0")
        wheel(pypi.folder, "internal", "99.0")
        text = f"[global]\r\nextra_index_url =\r\n    {index.url.replace('//', '//user:hunter2@')}\r\n"
        (tmp_path / "pip.ini").write_bytes(text.encode("utf-16"))
        monkeypatch.setattr("envgen.sources.pipconfig._files", lambda: [tmp_path / "pip.ini"])
        return index

    def test_it_owns_its_names(self, envgen, repo, private):
        ran = envgen("create", "-n", "env", *ADA, "internal")
        assert ran.status == 0, ran.text
        assert pins(repo)["internal"] == "1.0" and private.url not in lock_text(repo)
        envgen("lock", *ADA, "--python", "3.12", "internal>=2").failed(5, "internal")

    @pytest.mark.parametrize("public", ["pypi", "a copy"])
    def test_it_owns_them_as_the_index_url_too(self, envgen, repo, pypi, private, serve, monkeypatch, public):
        private.password = None
        monkeypatch.setenv("PIP_INDEX_URL", private.url)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", pypi.url if public == "pypi" else serve("pypi").url)
        assert envgen("lock", "-n", "env", *ADA, "internal").status == 0 and pins(repo)["internal"] == "1.0"

    def test_two_full_indexes_that_disagree(self, envgen, pypi, private, serve, monkeypatch):
        shutil.copy(next(pypi.folder.glob("pip-*")), private.folder)
        monkeypatch.setenv("PIP_INDEX_URL", serve("pypi").url)
        envgen("lock", "-n", "env", *ADA, "internal").failed(5, "not clear which is the private one")

    def test_its_errors_do_not_fall_through(self, envgen, private):
        private.password = "changed"
        assert "hunter2" not in envgen("lock", "-n", "env", *ADA, "internal").failed(5, "HTTP 401").text

    def test_its_old_copy_of_a_public_package_hides_nothing(self, envgen, repo, pypi, private):
        shutil.copy(next(pypi.folder.glob("numpy-1.26.4*")), private.folder)
        assert envgen("create", "-n", "env", *ADA).status == 0 and pins(repo)["numpy"] == "2.0.0"


def test_pips_files_and_variables_rank_as_in_pip(tmp_path, monkeypatch):
    from envgen.sources.pipconfig import pip_settings

    (tmp_path / "pip.conf").write_text("[install]\ntimeout = 2\n[global]\ntimeout = 1\nindex-url = a\nproxy = b\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_PROXY", "c")
    assert [pip_settings()[key] for key in ("timeout", "index-url", "proxy")] == ["2", "a", "c"]


def test_a_misspelt_private_index_is_not_skipped(envgen, pypi, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", '"https://private.example.org/simple"')
    envgen("lock", "-n", "env", *ADA).failed(2, "extra-index-url is not a plain URL")


def test_no_index_with_a_wheelhouse(envgen, pypi, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "yes")
    monkeypatch.setenv("PIP_FIND_LINKS", str(pypi.folder))
    assert envgen("create", "-n", "env", *ADA, "six").status == 0 and not pypi.requests


@pytest.mark.parametrize("setting", ["PIP_CERT", "PIP_TRUSTED_HOST"])
def test_a_company_certificate(envgen, pypi, serve, company_tls, monkeypatch, setting):
    tls, certificate = company_tls
    monkeypatch.setenv("PIP_INDEX_URL", serve("pypi", tls).url)
    envgen("create", "-n", "env", *ADA).failed(5, "certificate is not trusted")
    monkeypatch.setenv(setting, str(certificate) if setting == "PIP_CERT" else "127.0.0.1")
    assert envgen("create", "-n", "env", *ADA).status == 0


def test_a_proxy(envgen, pypi, serve, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    proxy = serve("pypi")
    pypi.status = 403
    monkeypatch.setenv("PIP_INDEX_URL", pypi.url.replace("127.0.0.1", "localhost"))
    monkeypatch.setenv("PIP_PROXY", proxy.url)
    assert envgen("create", "-n", "env", *ADA).status == 0
    assert not pypi.requests and any(".whl" in request for request in proxy.requests)
