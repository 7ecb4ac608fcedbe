"""The build for a GPU of AMD's or Intel's, and for a Jetson."""

import pytest

LINUX, WINDOWS = ("--platform", "linux-x86_64"), ("--platform", "windows-x86_64")
ORIN = ("--gpu", "Jetson AGX Orin", "--platform", "linux-aarch64", "--driver", "JetPack 6.2")


@pytest.fixture(autouse=True)
def makers_indexes(monkeypatch):
    """`plan` asks no index, so they can be on."""
    monkeypatch.delenv("ENVGEN_NO_PYTORCH_INDEX")


@pytest.mark.parametrize(
    ("machine", "build", "reason"),
    [
        (("--gpu", "RX 7900 XTX", *LINUX), "2.15.0+rocm10.0", "gfx1100"),
        (("--gpu", "gfx1100", *LINUX, "--accelerator", "rocm"), "2.15.0+rocm10.0", "gfx1100"),
        (("--gpu", "RX 6600", *LINUX), "2.12.0+rocm7.14.0", "last resort"),
        (("--gpu", "RX 6600", *LINUX, "--torch", "2.15"), "2.15.0+rocm10.0", "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        (("--gpu", "Radeon VII", *LINUX), "2.9.1+rocm6.3", "rocBLAS"),
        (("--gpu", "RX 9070 XT", *WINDOWS), "2.15.0+rocm10.2.0", "gfx1201"),
        (("--gpu", "Arc B580", *LINUX), "2.15.0+xpu", "Battlemage"),
        (("--gpu", "Arc B580", *WINDOWS), "2.15.0+xpu", "Battlemage"),
        (ORIN, "2.5.0+cu126", "JetPack"),
    ],
)
def test_a_card_gets_a_build_that_runs_and_the_reason(envgen, machine, build, reason):
    ran = envgen("plan", *machine, "--json")
    assert ran.build == build and reason in " ".join(ran.target["reasons"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--gpu", "RX 580"), "gpu-too-old"),
        (("--gpu", "gfx900", "--torch", "2.12.0", "--accelerator", "rocm7.2"), "gpu-too-old"),
        (("--gpu", "gfx1151", "--torch", "2.11.0", "--accelerator", "rocm7.1"), "gpu-too-new"),
        (("--gpu", "gfx1033"), "gpu-unsupported"),
        (("--gpu", "Iris Xe Graphics", "--accelerator", "xpu"), "gpu-too-old"),
    ],
)
def test_a_refusal_names_the_true_cause(envgen, flags, cause):
    ran = envgen("plan", *LINUX, *flags, "--json").failed(3)
    assert cause in ran.json["error"]["causes"] and "nvidia" not in ran.text.lower()


def test_a_jetson_is_advised_a_jetpack_and_never_a_driver(envgen):
    remedy = envgen("plan", *ORIN, "--torch", "2.12", "--json").failed(3).json["error"]["remedy"]
    assert "JetPack 7.2" in remedy and "driver" not in remedy


def test_jax_for_cuda_12_has_no_kernels_for_an_orin(envgen):
    envgen("plan", *ORIN, "jax[cuda12]==0.11.1").failed(3, "no kernels that work on the Jetson AGX Orin")


def test_the_conda_backend_has_no_rocm(envgen):
    envgen("plan", "--gpu", "gfx1100", *LINUX, "--backend", "conda").failed(3, "No ROCm build", "--backend conda-pip")
