"""`--toolkit`: an nvcc and headers that match torch's CUDA, gathered under one CUDA_HOME."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from envgen.environments import activation
from envgen.environments.cuda_home import cuda_home
from envgen.inventory import site_directories
from envgen.matrix.builds import PYTORCH_CHANNEL, Build
from envgen.matrix.loading import load_matrix
from envgen.resolve.candidate import Candidate
from envgen.resolve.extensions import row_to_compile
from envgen.resolve.request import Request

#: What torch.utils.cpp_extension imports and runs.
BUILD_TOOLS = ("setuptools", "ninja")
#: The lock of the nvcc in a virtual environment.
SIDE_LOCK_FILE = "toolkit-lock.yml"
# Runs at the start of every Python of the environment, so that IDEs and notebooks need no activation.
_PTH = "import os; os.environ['CUDA_HOME'] = {home!a}\n"


def is_requested(request: Request, candidate: Candidate) -> bool:
    """Return whether the request or an extension to compile needs a toolkit, and conda-forge has one for the build."""
    compiles = any(row_to_compile(extension.rows) for extension in candidate.extensions)
    return (request.toolkit or compiles) and load_matrix().has_nvcc(candidate.build.cuda)


def conda_specs(build: Build, with_compiler: bool, with_headers: bool) -> list[str]:
    """Return the conda specs of the build's toolkit.

    A virtual environment goes without conda-forge's C++ compiler, whose output needs conda's libstdc++.
    """
    nvcc = "cuda-nvcc" if with_compiler else "cuda-nvcc-impl"
    specs = [f"{nvcc}={build.cuda}", f"cuda-version={build.cuda}"]
    if with_headers:
        # The nvidia channel's cuDNN is years old, and brings a CUDA of its own.
        cudnn = "conda-forge::cudnn" if build.source == PYTORCH_CHANNEL else "cudnn"
        specs += ["libcublas-dev", "libcusolver-dev", "libcusparse-dev", cudnn]
    return specs


def set_up(prefix: Path, tools: Path) -> None:
    """Give the environment a CUDA_HOME. `tools` is the conda prefix with nvcc: it, or a directory in it."""
    home = cuda_home(prefix, tools)
    sites = site_directories(prefix)
    if sys.platform != "win32":
        _fill_cuda_home(home, tools, wheels=_glob_all(sites, "nvidia/*"))
    for site in sites:
        (site / "envgen-toolkit.pth").write_text(_PTH.format(home=str(home)), encoding="ascii")
    if tools == prefix:
        activation.set_in_conda(prefix, "CUDA_HOME", str(home))
    elif sys.platform != "win32":
        (prefix / "bin" / "nvcc").symlink_to(home / "bin" / "nvcc")
        activation.set_in_venv(prefix, "CUDA_HOME", str(home))


def _fill_cuda_home(home: Path, tools: Path, wheels: list[Path]) -> None:
    """Make links in the layout of NVIDIA's own installer, the only one that build scripts know."""
    for directory in ("bin", "include", "lib64"):
        (home / directory).mkdir(parents=True)
    # nvcc finds its parts from the path that it is called by, so a link will not do.
    nvcc = home / "bin" / "nvcc"
    real_nvcc = shlex.quote(str(tools / "bin" / "nvcc"))
    nvcc.write_text(f'#!/bin/sh\nexec {real_nvcc} "$@"\n', encoding="utf-8")
    nvcc.chmod(0o755)

    def link(directory: str, name: str, target: Path) -> None:
        if not (home / directory / name).is_symlink():
            (home / directory / name).symlink_to(target)

    targets = sorted(tools.glob("targets/*"))
    # nvcc checks the headers against its own version, while the libraries must be the ones that torch loads.
    headers = _glob_all([*targets, *wheels], "include/*")
    for header in (*headers, *tools.glob("include/cudnn*.h")):
        link("include", header.name, header)
    libraries = _glob_all([*wheels, *targets], "lib/lib*")
    for library in (*libraries, *sorted(tools.glob("lib/libcudnn*"))):
        link("lib64", library.name, library)
        if ".so." in library.name:
            link("lib64", library.name.partition(".so.")[0] + ".so", library)


def _glob_all(directories: list[Path], pattern: str) -> list[Path]:
    paths = []
    for directory in directories:
        paths += sorted(directory.glob(pattern))
    return paths
