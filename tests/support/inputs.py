"""Each kind of input: samples of it, and a function that reads one and uses what it says. None needs a network."""

import json
import os
from pathlib import Path
from unittest.mock import patch

import envgen
from envgen.bundles.manifest import read_manifest
from envgen.config import cache_dir
from envgen.errors import NoBuild, redact
from envgen.host.described import parse_host
from envgen.host.naming import identify, unknown_gpu_error
from envgen.importing.conversion import convert
from envgen.importing.reading import read_file
from envgen.lockfiles.conda_lock import read_lock, system_needed
from envgen.lockfiles.requirements import linked_names, parse_entries
from envgen.locking.select import select_lock
from envgen.matrix.loading import load_matrix
from envgen.nodes.ssh import expand_hosts
from envgen.project.hosts import host_json
from envgen.project.layout import EnvironmentDir
from envgen.project.locks import Lock, load_locks, request_hash
from envgen.project.requestfile import load_request, updated_request_file
from envgen.resolve.constraints import parse_request
from envgen.resolve.request import Request
from envgen.session.request import merge_packages
from envgen.sources.addresses import site_of, strip_credentials
from envgen.sources.condarc import load_condarc
from envgen.sources.config import load_sources
from envgen.sources.mirrors import known_mirrors, named_mirrors
from envgen.sources.pages import parse_page

EXAMPLE = next((Path(__file__).parents[2] / "examples/environments/pytorch_gpu").glob("linux-*"))
SHA, LINUX = "ab" * 32, "linux-x86_64"
TABLE_HEAD = "| NVIDIA-SMI 550.54.14   Driver Version: 550.54.14   CUDA Version: 12.4 |\n"
TABLE_ROW = (
    "|   {}  NVIDIA A100-SXM4-40GB   On | 00000000:07:00.0 Off |   0 |\n| N/A 31C | 0MiB / 40960MiB | 0% Default |\n"
)
REPORTS = [
    TABLE_HEAD + TABLE_ROW.format(0),
    "name, compute_cap, driver_version, memory.total [MiB]\nNVIDIA GeForce RTX 4090, 8.9, 580.65.06, 24564 MiB\n",
    "OS: Ubuntu 22.04 (x86_64)\nLibc version: glibc-2.35\nPython platform: Linux-5.15-x86_64\n"
    "GPU models and configuration: GPU 0: Tesla T4 (UUID: GPU-1)\nNvidia driver version: 535.104.05\n",
    "Driver Version : 551.23\nCUDA Version : 12.4\nProduct Name : NVIDIA GeForce RTX 3090\nWDDM\n",
]
HOST = """{"format": 1, "os": "linux", "arch": "x86_64", "glibc": "2.35", "wsl": false, "driver": "580.65.06",
"cuda": "13.0", "gpus": [{"name": "GTX 1080 Ti", "capability": "6.1", "memory_mib": 11264}]}"""
REQUEST = """format = 1
backend = "conda-pip"
python = "3.12"
torch = ">=2.4,<3"
accelerator = "auto"
as-of = "2026-06-01"
packages = ["torchvision>=0.19", "pandas[excel]>=2; os_name == 'posix'", "./a[b]", "c @ https://h.example/c.zip"]
conda-packages = ["ffmpeg>=7", "bioconda::samtools"]
prefer = ["numpy==2.0.0"]
prefer-accelerator = "cu126"
mirrors = ["https://h.example/simple"]
indexes = ["https://i.example/simple"]
build-constraints = ["setuptools<70"]
replace = {six = "six>=1", "./a" = ""}
[build-dependencies]
old = ["cython"]
"""
CONFIG = """format = 1
mirrors = ["lab", "https://u:p@h.example/simple", "."]
cache-dir = "~/cache"
[mirror.lab]
pypi = "https://lab.example/simple"
wheels = "file:///wheels"
"""
CONDA_URL = "https://h.example/chan/linux-64/{}-3.12.1-h1_0.conda"
PACKAGE = {"name": "python", "version": "3.12.1", "build": "h1_0", "url": CONDA_URL.format("python"), "sha256": SHA}
MANIFEST = {
    **{"format": 1, "name": "env", "build": EXAMPLE.name, "platform": LINUX, "python": "3.12"},
    "files": {"wheels/a-1-py3-none-any.whl": SHA},
    "prebuilt": {"file:a": "wheels/a-1-py3-none-any.whl"},
    "python_packages": [{**PACKAGE, "md5": "", "depends": ["zlib >=1"]}],
}
CONDA_LOCK_HEAD = """metadata:
  channels:
  - url: chan
  custom_metadata: {specs: python 3.12.*; pip, download_bytes: '12'}
package:
"""
CONDA_LOCK_ROW = f"""- name: NAME
  version: 3.12.1
  url: {CONDA_URL.format("NAME")}
  hash: {{sha256: {SHA}}}
  dependencies: {{__glibc: '>=2.17,<3'}}
"""
LOCK = f"""--find-links https://h.example/whl/cu126/torch/
torch==2.14.1+cu126 \\
    --hash=sha256:{SHA}  # via a, b
a @ https://h.example/a-1-py3-none-any.whl
-e file:../b
"""
CONDARC = """channels: [a, https://h.example/t/ab-12345678/b]
channel_alias: https://h.example
custom_channels: {a: https://h.example}
custom_multichannels:
  m: &m [a, $HOME]
default_channels: *m
ssl_verify: true
remote_read_timeout_secs: 60.0
"""
PIP_CONF = """[global]
index-url = https://u:p@h.example/simple
timeout = 60
proxy = h.example:3128
[install]
extra-index-url =
    https://i.example/simple # ours
find-links = .
"""
LINK = f'<a href="../{{}}-1.0-py3-none-any.whl#sha256={SHA}" data-requires-python="&gt;=3.9">a</a><br>\n'
LISTED = {"filename": "a-1.0-cp39-abi3-win32.whl", "url": "https://h.example/a#b", "hashes": {"sha256": SHA}, "size": 1}


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(errors="replace"))
    return path


def read_host(text, directory):
    matrix = load_matrix()
    host = identify(parse_host(text, "host", matrix, None, "linux").host, matrix)
    return str(host), host_json(host).encode(), unknown_gpu_error(host, matrix)


def read_request(text, directory):
    request = load_request(written(directory / "envgen.toml", text))
    merge_packages(request.packages, ["more"], directory)
    return request_hash(request), request.preferred, parse_request(request, LINUX, load_matrix())


def save_request(text, directory):
    return updated_request_file(written(directory / "envgen.toml", text), Request("pip", packages=("a",)))


def read_flags(text, directory):
    """One value on each line."""
    names = ("torch", "python", "accelerator", "as_of", "driver", "platform", "name", "gpus", "packages")
    flags = dict(zip(names, [*text.split("\n", len(names) - 1), *[""] * len(names)], strict=False))
    lists = {"gpus": [flags["gpus"]], "packages": flags["packages"].split("\n")}
    options = flags | lists | {"platform": flags["platform"] or LINUX}
    try:
        return envgen.plan(**options, backend="pip", dir=directory / "none")
    except NoBuild as refusal:
        return refusal


def read_plan(text, directory):
    written(directory / "env" / "build" / "plan.json", text)
    locks = load_locks(EnvironmentDir(directory / "env"))
    for lock in locks:
        build = lock.metadata.build
        assert lock.plan_text and build.label and build.os and all(map(str, lock.metadata.hosts))
    host = parse_host(HOST.replace("6.1", "8.9"), "host", load_matrix(), None, "linux").host
    return select_lock(locks, host, parse_request(Request("pip"), LINUX, load_matrix()), load_matrix())


def read_wheel_lock(text, directory):
    return [(str(entry), entry.release) for entry in parse_entries(text)], linked_names(text)


def read_conda_lock(text, directory):
    return system_needed(read_lock(Lock(directory, None, {"conda-lock.yml": text})).packages)


def read_config(text, directory):
    with patch.dict(os.environ, ENVGEN_CONFIG=str(written(directory / "config.toml", text)), ENVGEN_CACHE_DIR=""):
        return cache_dir(), known_mirrors(), load_sources(named_mirrors([], [], directory), False)


def read_bundle(text, directory):
    return read_manifest(written(directory / "bundle.json", text).parent, directory)


def read_condarc(text, directory):
    with patch.dict(os.environ, CONDARC=str(written(directory / "condarc", text))):
        return load_condarc()


def read_pip_conf(text, directory):
    with patch.dict(os.environ, PIP_CONFIG_FILE=str(written(directory / "pip.conf", text)), PIP_NO_INDEX=""):
        return load_sources([], False)


def read_imported(text, directory):
    request = convert(read_file(written(directory / "file", text)), Request("conda-pip"), directory)
    return parse_request(request, LINUX, load_matrix())


def read_page(text, directory):
    files = parse_page(text.encode(errors="replace"), "https://h.example/simple/a/", "https://u:p@h.example/simple/a/")
    return [(site_of(file.url), strip_credentials(file.url)) for file in files]


KINDS = {
    "report": (read_host, REPORTS),
    "host JSON": (read_host, [HOST]),
    "envgen.toml": (read_request, [REQUEST]),
    "envgen.toml, saved": (save_request, [REQUEST]),
    "flags": (read_flags, ["2.5.1+cu121\n3.12\nauto\n2026-06-01\n580.65\nlinux-x86_64\nenv\nsm_89\ntorchvision>0.1"]),
    "plan.json": (read_plan, [json.dumps(json.loads((EXAMPLE / "plan.json").read_text()))]),
    "requirements.txt": (read_wheel_lock, [LOCK]),
    "conda-lock.yml": (read_conda_lock, [CONDA_LOCK_HEAD + CONDA_LOCK_ROW]),
    "config.toml": (read_config, [CONFIG]),
    "bundle.json": (read_bundle, [json.dumps(MANIFEST)]),
    ".condarc": (read_condarc, [CONDARC]),
    "pip.conf": (read_pip_conf, [PIP_CONF]),
    "index page": (read_page, [f"<html><!-- a -->{LINK.format('a')}</html>", json.dumps({"files": [LISTED]})]),
    "ssh hosts": (lambda text, _: expand_hosts(text), ["me@gpu[01-04,9]x[1-2]:22, big"]),
    "message": (lambda text, _: redact(text), ["at https://u:p@h.example/t/ab-12345678/a?b=c&d=e 'x'"]),
}
