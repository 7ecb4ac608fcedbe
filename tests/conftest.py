"""Every test runs in an empty repository, shut off from this machine's configuration, caches and GPU."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from envgen.cli import invoke
from envgen.host import system
from envgen.matrix.loading import refresh_matrix
from envgen.sources import config
from tests.support.boards import board  # noqa: F401 (a fixture)
from tests.support.index import Index
from tests.support.wheels import LINUX, NUMPY, WINDOWS, copy_pip, torch_pair, wheel

# `-m gpu` runs on offline machines, with few packages. So hypothesis, trustme and uv are imported where they are used.
GPU_SUITE = Path(__file__).parent / "gpu"


def only_gpu_suite(config):
    return config.getoption("markexpr").strip() == "gpu"


def pytest_configure(config):
    if only_gpu_suite(config):
        return
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    if only_gpu_suite(config) and not collection_path.is_relative_to(GPU_SUITE):
        return True
    return None


def pytest_itemcollected(item):
    if item.path.is_relative_to(GPU_SUITE):
        item.add_marker("gpu")


def pytest_xdist_auto_num_workers(config):
    """One more than there are cores, since many tests wait for a slow server. The GPU's tests cannot share it."""
    if only_gpu_suite(config):
        return 0
    return (os.cpu_count() or 1) + 1


def pytest_collection_modifyitems(items):
    """Give the long tests more time than pyproject.toml gives the others."""
    for item in items:
        for marker, seconds in (("real", 1800), ("slow", 900), ("gpu", 300)):
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.timeout(seconds))


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    if not shutil.which("cc") or system.this_system().os != "linux":
        return None
    folder = tmp_path_factory.mktemp("nvml")
    source = Path(__file__).parent / "support" / "nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libnvidia-ml.so.1"], check=True)
    shutil.copy(folder / "libnvidia-ml.so.1", folder / "libcuda.so.1")
    return folder


@pytest.fixture(autouse=True)
def repo(request, tmp_path, tmp_path_factory, monkeypatch, nvml_library):
    real = request.node.get_closest_marker("real")
    for name in list(os.environ):
        if name.startswith(("PIP_", "ENVGEN_", "CUDA_", "CONDA", "MAMBA", "JUPYTER", "SLURM_", "VIRTUAL_ENV")) or (
            name.startswith("UV_") and not real
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("ENVGEN_NO_PYTORCH_INDEX", "1")
    monkeypatch.setenv("ENVGEN_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("ENVGEN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    # Or each child process would compile envgen anew, where the machine forbids writing bytecode.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    if real:
        # Shared, so that each large file is fetched once.
        monkeypatch.setenv("ENVGEN_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "downloads"))
    if real and "UV_CACHE_DIR" not in os.environ:
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))
    for name in ("HOME", "USERPROFILE", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    if sys.platform != "linux":
        # These systems find the user's folders by other means than the variables above.
        monkeypatch.setenv("ENVGEN_CONFIG", str(tmp_path / "home" / "envgen" / "config.toml"))
        monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "home" / "jupyter"))
    monkeypatch.setattr("envgen.host.conda.find_conda", lambda: None)
    monkeypatch.setattr("envgen.sources.condarc.SYSTEM_DIRECTORIES", [])
    if not real:
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setattr("envgen.backends.conda.rattler.Rattler.default_alias", lambda _: tmp_path.as_uri())
    if nvml_library:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_library))
    monkeypatch.setattr(system, "ROOT", tmp_path / "root")
    (tmp_path / "repo" / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repo")
    refresh_matrix()
    return tmp_path / "repo"


@pytest.fixture(autouse=True)
def only_loopback(request, monkeypatch):
    """A test that forgets a stand-in fails, before anything is sent to the real host."""
    if request.node.get_closest_marker("real"):
        return
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "127.0.0.2", "localhost", None):
            pytest.fail(f"{host} is not a server of the tests")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    # Through a proxy of this machine's, the host would never be looked up here.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def gpu(monkeypatch, nvml_library):
    """Put GPUs, each as `name|capability|MiB`, behind the stand-in driver and the simulated torch."""
    if nvml_library is None:
        pytest.skip("the NVML stand-in needs Linux and a C compiler")

    def install(*cards, driver="580.65.06", cuda="13000", init="0"):
        values = {"GPUS": ";".join(cards), "DRIVER": driver, "CUDA": cuda, "INIT": init}
        for name, value in values.items():
            monkeypatch.setenv(f"NVML_{name}", value)
        monkeypatch.setenv("SIMULATED_GPUS", str(len(cards)))

    return install


@pytest.fixture
def envgen(capfd):
    from tests.support.running import Ran

    runs = []

    def run(*arguments):
        capfd.readouterr()
        status = invoke([str(argument) for argument in arguments])
        runs.append((arguments, Ran(status, *capfd.readouterr())))
        return runs[-1][1]

    yield run
    for arguments, ran in runs:
        assert not ran.is_unnoticed_failure, f"envgen {arguments} failed, and the test did not look:\n{ran.text}"


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(name, tls=None, **behaviour):
        (tmp_path / name).mkdir(exist_ok=True)
        servers.append(Index(tmp_path / name, tls))
        vars(servers[-1]).update(behaviour)
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def pypi(serve, monkeypatch):
    """Like PyPI: one CUDA build of each release for Linux, a CPU build for Windows, and no local tags."""
    if system.this_system().platform != "linux-x86_64":
        pytest.skip("the small wheels are for linux-x86_64")
    index = serve("pypi", as_json=True)
    releases = {"2.16.0": "0.29.2 cu132", "2.14.1": "0.29.1 cu130", "2.14.0": "0.29.0 cu130", "2.7.1": "0.22.1 cu126"}
    for release, rest in releases.items():
        vision, variant = rest.split()
        torch_pair(index.folder, release, vision, variant, LINUX, tagged=False)
        torch_pair(index.folder, release, vision, "cpu", WINDOWS, tagged=False)
    for version in ("1.26.4", "2.0.0"):
        wheel(index.folder, "numpy", version, files={"numpy/__init__.py": NUMPY})
    for name in ("filelock", "pip", "six"):
        wheel(index.folder, name, "1.0")
    monkeypatch.delenv("PIP_NO_INDEX", raising=False)
    monkeypatch.setattr("envgen.backends.wheels.uv.default_index", lambda: index.url)
    return index


@pytest.fixture
def astral(serve, monkeypatch):
    """Stands in for Astral's index of prebuilt extensions. It is empty, until `tests.support.astral` adds wheels."""
    index = serve("astral", as_json=True)
    monkeypatch.setattr(config, "PREBUILT_INDEX", f"{index.url}/simple")
    return index


@pytest.fixture
def pytorch(pypi, astral, serve, monkeypatch):
    """Stands in for PyTorch's index, with its stale copies of other packages and its 403 for unknown names."""
    index = serve("pytorch", unknown=403)
    for platform in (LINUX, WINDOWS):
        torch_pair(index.folder / "cu126", "2.14.1", "0.29.1", "cu126", platform)
        torch_pair(index.folder / "cu126", "2.14.0", "0.29.0", "cu126", platform)
        torch_pair(index.folder / "cu132", "2.15.0", "0.29.2", "cu132", platform)
        torch_pair(index.folder / "cpu", "2.15.0", "0.29.2", "cpu", platform)
    torch_pair(index.folder / "cu118", "2.7.1", "0.22.1", "cu118", LINUX)
    wheel(index.folder / "cu126", "numpy", "1.0.0")
    monkeypatch.setattr(config, "PYTORCH_INDEX", index.url)
    monkeypatch.delenv("ENVGEN_NO_PYTORCH_INDEX", raising=False)
    return index


@pytest.fixture
def config_file(tmp_path):
    path = tmp_path / "home" / "envgen" / "config.toml"
    path.parent.mkdir()
    return path


@pytest.fixture
def real_pip(pypi):
    """The pip that Python carries, in place of the index's empty one."""
    copy_pip(pypi.folder)


@pytest.fixture
def company_tls(tmp_path, monkeypatch):
    """A server's TLS context, and the file of the authority that nothing trusts yet."""
    import trustme

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    return tls, tmp_path / "ca.pem"


@pytest.fixture
def project(repo):
    class Project:
        folder = repo / "environments" / "env"

        def host(self, name, gpu, driver, system="linux", glibc="2.35"):
            host = {"os": system, "arch": "x86_64", "driver": driver, "gpus": [{"name": gpu}]}
            (self.folder / "hosts").mkdir(parents=True, exist_ok=True)
            text = json.dumps({**host, "glibc": glibc if system == "linux" else None})
            (self.folder / "hosts" / f"{name}.json").write_text(text)

        @property
        def builds(self):
            return sorted(path.parent.name.replace("-x86_64-torch", " ") for path in self.folder.glob("*/plan.json"))

        def versions(self, name):
            locks = sorted(self.folder.glob("*/requirements.txt"))
            return [match and match[1] for match in (re.search(rf"(?m)^{name}==(\S+)", p.read_text()) for p in locks)]

    return Project()
