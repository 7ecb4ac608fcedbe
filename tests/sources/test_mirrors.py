"""Mirrors by name, folders of files, and the `mirrors` table."""

import hashlib
import os
import socket
import subprocess

import pytest

import envgen as api
from envgen.matrix.loading import load_matrix
from envgen.matrix.tables import Matrix
from envgen.sources.addresses import site_of
from envgen.sources.mirrors import known_mirrors
from envgen.sources.pages import parse_link
from envgen.sources.wheels import built_with_cuda
from tests.support.locks import WINDOWS_HOST, lock_text
from tests.support.running import ADA, ENVGEN, PASCAL, snapshot
from tests.support.wheels import LINUX, WINDOWS, torch_files, torch_pair, wheel


@pytest.fixture
def known(monkeypatch):
    """Takes the place of the shipped list, which no test may reach."""
    rows = []
    monkeypatch.setattr(Matrix, "mirrors", rows)
    return lambda name, **parts: rows.append(
        {"name": name, **dict.fromkeys(("pypi", "wheels", "conda", "nvidia"), ""), **parts}
    )


def test_the_shipped_mirrors():
    mirrors = known_mirrors()
    assert {name for name, mirror in mirrors.items() if mirror.wheels} >= {"aliyun", "sjtu", "nju"} and not mirrors[
        "tuna"
    ].wheels
    urls = [
        url for mirror in mirrors.values() for url in (mirror.pypi, mirror.wheels, mirror.conda, mirror.nvidia) if url
    ]
    assert all(url.startswith("https://") and not url.endswith("/") for url in urls)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_the_config_file_corrects_and_extends_them(config_file, encoding):
    text = '# 镜像\r\n[mirror.TUNA]\r\nconda = ""\r\n[mirror.my_lab]\r\nWheels = "https://lab.example.org/whl/"\r\n'
    config_file.write_bytes(text.encode(encoding))
    mirrors = known_mirrors()
    assert (
        mirrors["tuna"].pypi and not mirrors["tuna"].conda and mirrors["my-lab"].wheels == "https://lab.example.org/whl"
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("mirror = 1", "mirrors (a list)"),
        ("[mirror.a]\npypi = 'u:s3cret@x'", "`pypi` of the mirror a"),
        ("format = 2", "Upgrade"),
    ],
)
def test_a_config_file_that_cannot_be_used(envgen, config_file, text, complaint):
    config_file.write_text(text)
    assert "s3cret" not in envgen("lock", "-n", "env", *ADA, "--mirror", "a").failed(2, complaint).text


def test_a_windows_gpu_behind_a_mirror_that_has_only_the_cpu_wheel(envgen, repo, pypi, pytorch, serve, known):
    first, second, unnamed = serve("pypi"), serve("pytorch", flat=True, hashes=False), serve("pytorch")
    known("first", pypi=first.url)
    known("second", wheels=second.url)
    known("unnamed", wheels=unnamed.url)
    flags = ("lock", "-n", "env", *WINDOWS_HOST, "--no-pytorch-index", "--mirror", "First")
    error = envgen(*flags, "--json").failed(5, "first has torch 2.14.1 only as a CPU build").json["error"]
    assert error["causes"] == ["cpu-only-build"] and error["message"].count("CPU build") == 1
    assert not (repo / "environments").exists()
    envgen(*flags, "--mirror", "second").said("first has torch 2.14.1 only as a CPU build, so it is not used for torch")
    (torch,) = pytorch.folder.glob("cu126/torch-2.14.1*win*")
    assert hashlib.sha256(torch.read_bytes()).hexdigest() in lock_text(repo) and "/numpy/" in first.requests
    assert not (pypi.requests or pytorch.requests or unnamed.requests)
    assert not any(
        mirror.url.encode() in content for content in snapshot(repo).values() if content for mirror in (first, second)
    )
    envgen("lock", *WINDOWS_HOST, "--mirror", "frist").failed(2, "first, second or unnamed")


@pytest.mark.parametrize("where", ["cpu", "."])
def test_a_mirror_with_nothing_but_tagged_cpu_wheels(envgen, pypi, serve, monkeypatch, where):
    for path in pypi.folder.glob("torch*"):
        path.unlink()
    mirror = serve("mirror", unknown=403)
    torch_pair(mirror.folder / where, "2.16.0", "0.29.2", "cpu", WINDOWS)
    ran = envgen("lock", "-n", "env", *WINDOWS_HOST, "--mirror", mirror.url, "--json").failed(5, "only as a CPU build")
    assert ran.json["error"]["causes"] == ["cpu-only-build"]


def test_sources_that_list_the_build_and_do_not_deliver_it(envgen, pytorch, serve, config_file):
    refusing, abroad, good = serve("pytorch", file_status=403), serve("pytorch", files_at=pytorch.url), serve("pytorch")
    config_file.write_text(f'mirrors = ["{good.url}"]')
    flags = ("--mirror", refusing.url, "--mirror", abroad.url, "--no-pytorch-index")
    envgen("create", "-n", "env", *PASCAL, *flags).said("HTTP 403", "PyTorch's index is switched off", "2.14.1+cu126")
    assert not pytorch.requests


@pytest.mark.parametrize(
    ("version", "complaint"),
    [
        ("2.14.1+cu126", "for Python 3.10, but not torchvision 0.29.1+cu126"),
        ("9.0.0+cu140", "does not list its GPU architectures"),
    ],
)
def test_a_folder_that_nearly_has_the_build(envgen, pypi, tmp_path, version, complaint):
    wheel(tmp_path / "got", "torch", version, (), "win_amd64", torch_files(*version.split("+")), "cp310-cp310")
    flags = ("--platform", "windows-x86_64", "--mirror", str(tmp_path / "got"))
    assert complaint in envgen("lock", "-n", "env", *PASCAL, *flags).failed(5).text


def test_files_that_were_downloaded_by_hand(envgen, pypi, tmp_path):
    """Under a browser's names, for a Python that is not the default, and with a Chinese path on a GBK console."""
    folder, python = tmp_path / "下载 目录", "cp310-cp310"
    torch = wheel(folder, "torch", "2.14.1+cu126", (), LINUX, torch_files("2.14.1", "cu126"), python)
    torch.rename(folder / torch.name.replace("+", "%2B").replace(".whl", " (1).whl"))
    (folder / torch.name).touch()
    variables = {**os.environ, "PYTHONIOENCODING": "gbk", "PIP_INDEX_URL": pypi.url}
    command = [
        *ENVGEN,
        "lock",
        "-n",
        "环境",
        "--bare",
        "--backend",
        "pip",
        *PASCAL,
        "--platform",
        "linux-x86_64",
        "--mirror",
        folder,
    ]
    output = subprocess.check_output(command, env=variables).decode("gbk")
    assert "torch 2.14.1+cu126, Python 3.10" in output and "environments/环境/" in output
    assert api.bundle(output=tmp_path / "包", mirrors=[str(folder)], build="linux-x86_64-torch2.14-cu126").file_count
    assert (tmp_path / "包" / "wheels" / torch.name).stat().st_size


def test_pytorchs_own_file_of_a_build_that_pypi_has_too(envgen, repo, pypi, tmp_path):
    torch_pair(tmp_path / "hand", "2.7.1", "0.22.1", "cu126")
    flags = ("-n", "env", *ADA, "--mirror", next((tmp_path / "hand").glob("torch-*")))
    assert envgen("mirrors", *flags, "--json").json["sources"][1]["instead"] == "2.7.1+cu126"
    assert envgen("mirrors", *flags, "--torch", "2.7.1", "--json").json["best"] == str(tmp_path / "hand")
    envgen("create", *flags, "--torch", "2.7.1", "six").said(f"torch 2.7.1+cu126 is on {tmp_path}/hand")
    assert "torch==2.7.1+cu126" in lock_text(repo) and max(pypi.sent[p.name] for p in pypi.folder.glob("torchv*")) < 9


def test_pypis_wheels_are_known_by_their_hash_whatever_their_name():
    rows = {(row["torch"], row["platform"]): row["sha256"][:16] for row in load_matrix()._tables["pypi-wheels"]}
    file = parse_link("torch-9.0-cp312-cp312-win_amd64.whl", "nowhere")
    for platform, cuda in (("windows-x86_64", None), ("linux-x86_64", "13.2")):
        known = type(file)(
            file.filename, file.url, "torch", file.version, file.tags, rows["2.16.0", platform].ljust(64, "0")
        )
        assert built_with_cuda(known, None) == cuda


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("mirror.a.edu.cn", "s3.cloud.a.edu.cn", True),
        ("mirror.a.edu.cn", "mirror.b.edu.cn", False),
        ("a.example.org", "b.example.org", True),
    ],
)
def test_whose_server_it_is(one, other, same):
    assert (site_of(f"https://{one}/x") == site_of(f"https://u:p@{other}/y")) == same


def test_the_table(envgen, pypi, pytorch, serve, known, monkeypatch):
    monkeypatch.setattr("envgen.workflows.mirrors.SECONDS", 3)
    (torch,) = pytorch.folder.glob("cu126/torch-2.14.1*win*")
    sites = {
        "fast": serve("pytorch", flat=True, escapes_plus=True),
        "slow": serve("pytorch", faults={torch.name: ["crawl", None]}),
        "away": serve("pytorch", files_at=serve("pytorch").url),
        "blocks": serve("pytorch", status=403),
        "files-blocked": serve("pytorch", file_status=403),
        "welcome": serve("empty", unknown=200),
        "down": serve("pytorch", status=503),
    }
    pytorch.faults = {torch.name: ["crawl", None]}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name, site in sites.items():
            known(name, wheels=site.url)
        known("silent", wheels=f"http://127.0.0.1:{silent.getsockname()[1]}")
        known("packages", pypi=serve("pypi").url)
        report = envgen("mirrors", *WINDOWS_HOST, "--json").said().json
    assert {row["name"]: row["status"] for row in report["sources"]} == {
        **dict.fromkeys(("fast", "slow", "PyTorch's index"), "has-build"),
        **dict.fromkeys(("packages", "PyPI"), "cpu-only"),
        **dict.fromkeys(("blocks", "files-blocked"), "blocked"),
        **dict.fromkeys(("down", "silent"), "unreachable"),
        "away": "redirects",
        "welcome": "not-mirrored",
    }
    assert (report["best"], report["flags"]) == ("fast", "--mirror fast --mirror packages")
    sites["fast"].requests.clear()
    ran = envgen("mirrors", *WINDOWS_HOST, "--no-pytorch-index", "--mirror", "away", "--mirror", "packages").said()
    assert (
        "redirects elsewhere" in ran.out
        and "CPU only" in ran.out
        and ran.out.splitlines()[-1].startswith("Best      away")
    )
    envgen("mirrors", *WINDOWS_HOST, "--no-pytorch-index").said("none has this build")
    assert not sites["fast"].requests
