"""The conda backend, with real rattler and conda-lock, against loopback channels."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.channels import PY, PYTHON, SITE, fill_pytorch, package, python_package
from tests.support.running import snapshot, start, wait_until

CONDA = ("-n", "env", "--backend", "conda")
HOPPER = ("--gpu", "H100", "--driver", "575.57")
OLD_DRIVER = ("--gpu", "A100", "--driver", "520.61.05")
on_the_pytorch_channel = pytest.mark.skipif(sys.version_info >= (3, 13), reason="it ended with Python 3.12")


def prefix():
    return Path.home() / "miniforge" / "envs" / "env"


def test_a_cuda_environment_that_conda_knows(envgen, gpu, project, channels):
    gpu("NVIDIA H100|9.0|81559", driver="575.57.08")
    ran = envgen("create", *CONDA)
    assert ran.status == 0, ran.text
    for phrase in (
        "Result    passed\n",
        "conda activate env\n",
        f"{prefix()}/bin/python (the",
        "no system CUDA toolkit",
    ):
        assert phrase in ran.out
    assert project.locked["pytorch"] == f"2.10.0-cuda129_mkl_{PY}_h0_300"
    assert project.locked["torchvision"] == f"0.25.0-cuda129_{PY}_h0_0"
    assert "'pytorch 2.10.0 cuda129*'" in (prefix() / "conda-meta/history").read_text()
    assert (Path.home() / ".conda/environments.txt").read_text() == f"{prefix()}\n"
    channels.requests.clear()
    assert not envgen("create", "--json").said().json["changed"] and not channels.requests
    assert envgen("remove").status == 0 and not prefix().exists()
    assert (Path.home() / ".conda/environments.txt").read_text() == ""


@pytest.mark.parametrize(
    ("flags", "outcome"),
    [
        ((*HOPPER, "--torch", "2.10"), "cuda129"),
        ((*HOPPER,), "cuda129"),
        ((*OLD_DRIVER, "--torch", "2.10"), 3),
        ((*HOPPER, "--torch", "2.10", "--accelerator", "cu126"), 3),
        ((*HOPPER, "--torch", "2.10", "--python", "3.10" if PYTHON == "3.14" else "3.14"), 5),
        ((*HOPPER, "--torch", "2.13"), 5),
    ],
)
def test_where_a_solver_would_fall_back_to_the_cpu(envgen, repo, project, channels, flags, outcome):
    ran = envgen("lock", *CONDA, *flags)
    if isinstance(outcome, str):
        assert outcome in project.locked["pytorch"]
    else:
        assert ran.status == outcome and not (repo / "environments").exists()


@on_the_pytorch_channel
def test_the_pytorch_channel_with_its_selector_and_cap(envgen, project, channels):
    ran = envgen("create", *CONDA, *OLD_DRIVER, "--torch", "2.5", "--json")
    assert (ran.target["source"], ran.json["verification"]["status"]) == ("pytorch-channel", "gpu-not-checked")
    assert project.locked["pytorch"] == f"2.5.1-py{PYTHON}_cuda11.8_cudnn9.1.0_0"
    assert (project.locked["torchvision"], project.locked["mkl"]) == (f"0.20.1-{PY}_cu118", "2024.0-h0_0")


@on_the_pytorch_channel
def test_pytorchs_channel_is_not_contacted_when_switched_off(envgen, channels):
    envgen("lock", *CONDA, *OLD_DRIVER, "--no-pytorch-index").failed(5, "None of the allowed sources")
    assert not [path for path in channels.requests if path.startswith(("/pytorch", "/nvidia"))]


def test_defaults_is_never_used_unasked(envgen, channels):
    package(channels.folder / "pytorch", "pytorch", "1.1.0", "py3.6_cuda9.0.176_cudnn7.5.1_0")
    envgen("lock", *CONDA, "--torch", "1.1.0+cu90").failed(5, "needs the defaults channel", "terms of service")


def test_a_lock_with_a_newer_cudnn_does_not_fit_an_older_card(envgen, project, channels):
    envgen("lock", *CONDA, *HOPPER).said()
    assert (
        project.locked["cudnn"].startswith("9.20")
        and json.loads(project.text("plan.json"))["needs"]["sass"][0] == "7.5"
    )
    envgen("lock", "--locked", "--gpu", "V100", "--driver", "575.57").failed(1)
    envgen("lock", "--gpu", "V100", "--driver", "575.57").said()
    assert project.locked["cudnn"].startswith("9.10") and envgen("lock", "--locked", *HOPPER).status == 0


def test_the_users_packages_pick_the_torch_and_pins_stay(envgen, project, channels):
    forge = channels.folder / "conda-forge"
    python_package(forge, "engine", "1.0", depends=["pytorch"])
    python_package(forge, "engine", "2.0", depends=["pytorch 2.10.*", "numpy >=1", "numpy <3"])
    assert envgen("lock", *CONDA, "engine", "--json").build == "2.10.0+cpu" and project.locked["engine"].startswith(
        "2.0"
    )
    assert (
        next(p for p in project.yaml("conda-lock.yml")["package"] if p["name"] == "engine")["dependencies"]["numpy"]
        == ">=1,<3"
    )
    python_package(forge, "numpy", "2.5.0")
    python_package(forge, "six", "1.0")
    shutil.rmtree(Path(os.environ["ENVGEN_CACHE_DIR"]))
    envgen("lock", "six").said()
    assert project.locked["numpy"].startswith("2.0.0") and "six" in project.locked
    envgen("lock", "only-on-pypi").failed(5, "has no only-on-pypi", "conda-pip")


def test_a_cpu_companion_that_a_package_brings_is_not_locked(envgen, project, channels):
    python_package(channels.folder / "conda-forge", "models", "1.0", depends=["torchvision"])
    python_package(channels.folder / "conda-forge", "torchvision", "0.26.0", f"cpu_{PY}_h0_0", ["pytorch"])
    assert envgen("lock", *CONDA, *HOPPER, "--bare", "models").status == 0
    assert project.locked["torchvision"].startswith("0.25.0-cuda129")
    assert "torchvision * cuda*" in project.yaml()["dependencies"]


@on_the_pytorch_channel
def test_the_pytorch_channels_stale_libraries_hide_nothing(envgen, project, channels):
    package(channels.folder / "pytorch", "libjpeg-turbo", "2.0.0")
    package(channels.folder / "conda-forge", "libjpeg-turbo", "3.0.0")
    python_package(channels.folder / "conda-forge", "pillow_x", "11.0", depends=["libjpeg-turbo >=3"])
    assert envgen("lock", *CONDA, *OLD_DRIVER, "--torch", "2.5", "pillow_x").status == 0
    assert project.locked["libjpeg-turbo"].startswith("3.0.0")


def test_a_dead_channel_that_is_not_needed(envgen, project, channels, serve, condarc):
    python_package(channels.folder / "conda-forge", "tool", "1.0")
    python_package(channels.folder / "conda-forge", "tool", "2.0", depends=["pytorch >=2.14"])
    condarc(custom_channels={"pytorch": serve("dead", status=403).url})
    assert envgen("lock", *CONDA, *HOPPER, "tool", "--no-pytorch-index", "--json").build == "2.10.0+cu129"


class TestCondarc:
    @on_the_pytorch_channel
    def test_mirrors_are_used_and_not_named_and_dead_ones_survived(
        self, envgen, repo, tmp_path, channels, serve, condarc
    ):
        envgen("lock", *CONDA, *OLD_DRIVER, "--torch", "2.5").said()
        direct = snapshot(repo)
        shutil.rmtree(repo / "environments")
        channels.requests.clear()
        mirror, dead, partial = serve("channels", password="hunter2"), serve("dead", status=503), serve("partial")
        fill_pytorch(partial.folder / "pytorch", cuda=False)
        condarc(
            channels=["defaults", f"{dead.url}/cloud/conda-forge/linux-64/", f"{partial.url}/pytorch"],
            channel_alias=mirror.url.replace("//", "//user:hunter2@"),
        )
        ran = envgen("create", *CONDA, *OLD_DRIVER, "--torch", "2.5")
        assert ran.status == 0, ran.text
        assert "only as a CPU build" in ran.out and "HTTP 503" in ran.out
        assert snapshot(repo) == direct and not channels.requests and "hunter2" not in ran.text
        assert [name for name, data in snapshot(tmp_path).items() if data and b"hunter2" in data] == ["home/.condarc"]

    @on_the_pytorch_channel
    def test_torch_alone_comes_from_the_official_channel(self, envgen, channels, serve, condarc):
        mirror = serve("mirror")
        shutil.copytree(channels.folder / "conda-forge", mirror.folder / "cloud" / "conda-forge")
        fill_pytorch(mirror.folder / "cloud" / "pytorch", cuda=False)
        assert envgen("create", *CONDA, *OLD_DRIVER, "--torch", "2.5", "--mirror", mirror.url).status == 0
        assert {path.split("/")[1] for path in channels.requests} == {"pytorch", "nvidia"}

    def test_an_outage_is_not_a_missing_build(self, envgen, channels):
        channels.status = 503
        envgen("lock", *CONDA, *HOPPER).failed(5, "HTTP 503", ".condarc")

    def test_another_channel_with_a_token(self, envgen, tmp_path, project, channels, serve, condarc):
        private, gone = serve("private"), serve("gone")
        python_package(private.folder / "t" / "sEcReT-12345" / "lab", "ours", "1.0")
        condarc(
            channels=[
                f"{gone.url}/old",
                "~nobody-here/x",
                "http://[bad/x",
                f"{private.url}/t/sEcReT-12345/lab",
                "conda-forge",
            ]
        )
        ran = envgen("create", *CONDA, "ours")
        assert ran.status == 0, ran.text
        assert project.yaml()["channels"] == [f"{private.url}/lab", "conda-forge"]
        assert [name for name, data in snapshot(tmp_path).items() if data and b"sEcReT" in data] == ["home/.condarc"]

    def test_a_companys_channels_keep_their_own_address(self, envgen, project, channels, serve, condarc):
        company = serve("company")
        python_package(company.folder / "first", "one", "1.0")
        python_package(company.folder / "second", "two", "1.0")
        names = ["first", "second"]
        condarc(
            channels=["all"], custom_multichannels={"all": names}, custom_channels=dict.fromkeys(names, company.url)
        )
        assert envgen("create", *CONDA, "one", "two").status == 0
        assert f"{company.url}/second/linux-64/two-" in project.text("conda-lock.yml")

    @pytest.mark.linux
    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
    def test_envs_dirs_as_people_save_it(self, monkeypatch, tmp_path, encoding):
        from envgen.environments.conda import default_prefix

        monkeypatch.setenv("SCRATCH", str(tmp_path))
        text = "# 环境目录\r\nchannels:\r\n\r\nenvs_dirs:\r\n  - /dev/null/envs\r\n  - $SCRATCH/环境\r\n"
        (Path.home() / ".condarc").write_bytes(text.encode(encoding))
        assert default_prefix("env") == tmp_path / "环境" / "env"

    @pytest.mark.parametrize("text", ["channels: [a\n  b: secret", "channels: conda-forge", "just words"])
    def test_a_broken_file(self, envgen, channels, text):
        (Path.home() / ".condarc").write_text(text)
        assert "secret" not in envgen("lock", *CONDA).failed(2, ".condarc cannot be read").text

    def test_a_proxy(self, envgen, channels, serve, condarc, monkeypatch):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        proxy, channels.status = serve("channels"), 403
        condarc(proxy_servers={"http": proxy.url})
        assert envgen("create", *CONDA).status == 0 and not channels.requests

    @pytest.mark.parametrize("trust", ["file", "false"])
    def test_a_company_certificate(self, envgen, channels, serve, condarc, company_tls, trust):
        tls, certificate = company_tls
        channels.status, alias = 503, serve("channels", tls).url
        condarc(channel_alias=alias, ssl_verify=str(certificate) if trust == "file" else False)
        assert envgen("create", *CONDA).status == 0


class TestFaults:
    @pytest.fixture(autouse=True)
    def locked(self, envgen, channels):
        assert envgen("lock", *CONDA).status == 0
        self.numpy = next(channels.folder.glob("conda-forge/linux-64/numpy-2.0.0*"))

    @pytest.mark.parametrize("damage", ["edited", "missing"])
    def test_a_damaged_cache_is_fetched_again(self, envgen, tmp_path, damage):
        envgen("create").said()
        (cached,) = tmp_path.glob(f"cache/conda/pkgs/numpy-*/{SITE}/numpy/__init__.py")
        whole = cached.read_text()
        cached.write_text(whole.replace("2.0", "6.6")) if damage == "edited" else cached.unlink()
        envgen("remove").said()
        assert envgen("create").status == 0 and (prefix() / SITE / "numpy/__init__.py").read_text() == whole

    def test_other_bytes_are_refused_and_a_second_source_takes_over(self, envgen, channels, serve):
        mirror = serve("mirror")
        shutil.copytree(channels.folder / "conda-forge", mirror.folder / "conda-forge")
        python_package(channels.folder / "conda-forge", "numpy", "2.0.0", files={"numpy/evil.py": ""})
        envgen("create").failed(5, "not the one that was locked")
        assert not prefix().exists()
        bad = serve("channels")
        assert envgen("create", "--mirror", bad.url, "--mirror", f"{mirror.url}/conda-forge").status == 0

    @pytest.mark.parametrize("faults", [[503, 503], ["cut"]])
    def test_passing_faults_are_retried(self, envgen, channels, faults):
        channels.faults = {self.numpy.name: faults}
        assert envgen("create").status == 0 and not faults

    @pytest.mark.parametrize("fault", [503, "dead", "stall"])
    def test_lasting_faults_end_in_an_error(self, envgen, channels, condarc, fault):
        condarc(remote_read_timeout_secs=0.3 if fault == "stall" else 60)
        channels.faults, channels.ranges = {self.numpy.name: [fault] * 50}, False
        envgen("create").failed(5, "numpy")
        assert not prefix().exists()

    def test_a_slow_steady_download_is_allowed_to_finish(self, envgen, channels, condarc):
        condarc(remote_read_timeout_secs=1)
        channels.faults = {self.numpy.name: ["drip"]}
        assert envgen("create").status == 0

    def test_a_failing_post_link_script_loses_nothing(self, envgen, channels):
        script = 'echo "$PREFIX" > "$PREFIX/linked"'
        package(channels.folder / "conda-forge", "good", "1", files={"bin/.good-post-link.sh": script})
        package(channels.folder / "conda-forge", "bad", "1", files={"bin/.bad-post-link.sh": "echo oops; exit 1"})
        shutil.rmtree(Path(os.environ["ENVGEN_CACHE_DIR"]))
        assert envgen("create", "good").status == 0
        before = snapshot(prefix().parent)
        envgen("create", "bad").failed(5, "post-link script of bad", "oops")
        assert snapshot(prefix().parent) == before and (prefix() / "linked").read_text() == f"{prefix()}\n"

    def test_a_kill_on_a_cold_cache_and_two_installs_that_share_it(self, envgen, repo, tmp_path, channels):
        channels.faults = {self.numpy.name: ["stall"]}
        with start("create", "--prefix", repo / "one") as killed:
            wait_until(lambda: list(tmp_path.glob("cache/partial/numpy-*/*")))
            os.kill(killed.pid, signal.SIGKILL)
        pair = [start("create", "--locked", "--prefix", repo / name) for name in ("one", "two")]
        assert [(child.communicate()[1].count("Error"), child.returncode) for child in pair] == [(0, 0), (0, 0)]
        assert not list(tmp_path.glob("cache/partial/numpy-*/*"))


def test_a_build_that_conda_forge_lacks_is_not_blamed_on_pytorchs_index(envgen, channels):
    ran = envgen("lock", *CONDA, *HOPPER, "--torch", "2.8")
    ran.failed(5, "the conda-forge channel")
    assert "PyTorch's own" not in ran.text


def test_nearest_moves_a_conda_pin_to_the_next_release(envgen, project, channels):
    for name, version in (("ffmpeg", "4.0"), ("ffmpeg", "4.4"), ("ffmpeg", "7.0"), ("sox", "14.4"), ("sox", "14.5")):
        package(channels.folder / "conda-forge", name, version)
    project.ask('backend = "conda"\nconda-packages = ["ffmpeg=4.2", "sox=14.4"]')
    envgen("lock", *HOPPER).failed(5, "ffmpeg")
    envgen("lock", *HOPPER, "--nearest").said("ffmpeg=4.2", "ffmpeg=4.4")
    assert (project.locked["ffmpeg"], project.locked["sox"]) == ("4.4-h0_0", "14.4-h0_0")
