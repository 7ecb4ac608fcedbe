"""Describe the installed torch as a `Build`, so that the resolver's rules can check it."""

from __future__ import annotations

import re
from pathlib import Path

from msgspec.structs import replace

from envgen.binaries import (
    ARCHITECTURE_LIBRARIES,
    map_file,
    read_architectures,
    read_cuda_version,
    read_version_setting,
)
from envgen.diagnosis.case import Package, Torch
from envgen.matrix.builds import AMD_INDEX, CONDA_FORGE, CPU, PYPI, PYTORCH_CHANNEL, PYTORCH_INDEX, Build
from envgen.matrix.tables import Matrix
from envgen.text import read_or_empty
from envgen.versions import release_of


def is_published(version: str) -> bool:
    """Return whether the version is a release, which the matrix describes, not a nightly or local build."""
    return bool(re.fullmatch(r"[\d.]+(\.post\d+)?(\+(cpu|cu\d+|rocm[\d.]+|xpu))?", version))


def variant_of(version: str, cuda: str | None, default: str | None = None) -> str:
    """Return a build's variant, from its CUDA version or else from the local tag of its version."""
    if cuda:
        return f"cu{cuda.replace('.', '')}"
    if tag := re.search(r"\+(rocm[\d.]*\d|xpu)", version):
        return tag[1]
    return default or CPU


def torch_from_matrix(
    version: str,
    variant: str,
    platform: str,
    conda: Package | None,
    wheel: Package | None,
    matrix: Matrix,
) -> Torch | None:
    """Return torch as the matrix describes it, or None if `version` is not a version.

    A build that the matrix does not know gets no limits.
    """
    release = release_of(version)
    if release is None:
        return None
    sources = _possible_sources(conda, wheel)
    if is_published(version):
        for source in sources:
            for build in matrix.builds(platform):
                if (build.torch, build.variant, build.source) == (release, variant, source):
                    return Torch(version, build, evidence=(f"the matrix's row for {build.label}",))
    unknown = Build(release, variant, platform, sources[0], python_min="0", python_max="99")
    # A nightly has the targets of the releases with its ROCm, or more.
    alike = [build for build in matrix.builds(platform) if build.variant == variant and build.gfx]
    return Torch(version, replace(unknown, gfx=alike[-1].gfx) if alike else unknown)


def _possible_sources(conda: Package | None, wheel: Package | None) -> tuple[str, ...]:
    """Return the sources that the installed torch may have come from, the likeliest first."""
    if conda and CONDA_FORGE in conda.channel:
        return (CONDA_FORGE,)
    if conda:
        return (PYTORCH_CHANNEL,)
    if wheel and "+" not in wheel.version:
        return (PYPI, PYTORCH_INDEX)
    return (PYTORCH_INDEX, AMD_INDEX, PYPI)


def read_torch(
    directory: Path, platform: str, conda: Package | None, wheel: Package | None, matrix: Matrix
) -> Torch | None:
    """Return torch as its files describe it, with the matrix filling the gaps.

    The files come first so that nightlies and local builds are checked too.
    """
    version_file = directory / "version.py"
    text = read_or_empty(version_file)
    version = read_version_setting(text, "__version__") or ""
    if text and wheel and not version:
        version = wheel.version
    cuda = read_cuda_version(text)
    variant = variant_of(version, cuda, default=_other_gpu_variant(text))
    known = torch_from_matrix(version, variant, platform, conda, wheel, matrix)
    if known is None:
        return None

    build = known.build
    evidence = [f"{version_file}: {version}, cuda = {cuda}"]
    if build.accelerator.is_cuda:
        build, kernel_evidence = _with_measured_kernels(known, directory.parent)
        evidence += kernel_evidence
    build = _with_wheel_limits(build, directory, None if conda else wheel)
    return Torch(version, build, directory, tuple(evidence))


def _other_gpu_variant(version_file: str) -> str | None:
    """Return the ROCm or XPU variant that the text of torch/version.py names."""
    if hip := re.match(r"\d+\.\d+", read_version_setting(version_file, "hip") or ""):
        return f"rocm{hip[0]}"
    if read_version_setting(version_file, "xpu"):
        return "xpu"
    return None


def _with_measured_kernels(torch: Torch, site: Path) -> tuple[Build, tuple[str, ...]]:
    """Return the build with the architectures that its library lists, if any, and the evidence."""
    for name in ARCHITECTURE_LIBRARIES:
        with map_file(site / name) as library:
            sass, ptx = read_architectures([library])
        if sass:
            measured = replace(torch.build, sass=sass, ptx=ptx, confidence="measured")
            return measured, (f"{name} lists kernels for {' '.join(sass)}",)
    return torch.build, torch.evidence


def _with_wheel_limits(build: Build, directory: Path, wheel: Package | None) -> Build:
    """Return the build with the glibc and Python versions that the wheel's tags require."""
    tags = wheel.read_metadata("WHEEL") if wheel else ""
    if glibc := re.search(r"^Tag: .*-manylinux_(\d)_(\d\d?)_", tags, re.MULTILINE):
        build = replace(build, glibc=f"{glibc[1]}.{glibc[2]}")
    if python_tag := re.search(r"^Tag: cp(\d)(\d\d?)-(?!abi3)", tags, re.MULTILINE):
        python = f"{python_tag[1]}.{python_tag[2]}"
        return replace(build, python_min=python, python_max=python)
    if any(directory.glob("_C.*.so")) or any(directory.glob("_C.*.pyd")):
        # Whoever compiled it chose its Python, whatever was published.
        return replace(build, python_min="0", python_max="99")
    return build
