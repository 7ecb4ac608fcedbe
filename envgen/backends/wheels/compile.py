"""Compiling packages against the torch of an environment, once that and its nvcc are in place."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from envgen.backends.wheels.locked_files import WheelFinder
from envgen.backends.wheels.uv import run_uv, uv_error
from envgen.errors import InstallFailed
from envgen.lockfiles.requirements import COMPILED_FILE, parse_entries
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock, LockMetadata
from envgen.resolve.extensions import fill_pattern
from envgen.sources.index_selector import IndexSelector
from envgen.versions import version_tuple

# One nvcc on flash-attn's kernels takes several GB, and ninja would start one for each core.
_BYTES_PER_JOB = 8 * 2**30


def sources_to_compile(lock: Lock, selector: IndexSelector) -> dict[str, Path]:
    """Fetch the sources to compile, and return their paths by name. Raise if no nvcc will be there."""
    entries = parse_entries(lock.files.get(COMPILED_FILE, ""))
    if entries:
        _require_nvcc(lock.metadata)
    finder = WheelFinder(lock, selector)
    paths = {entry: finder.local_package(entry) or finder.cached(entry) for entry in entries}
    paths |= finder.fetch([entry for entry, path in paths.items() if path is None])
    return {entry.name or path.name: path for entry, path in paths.items() if path}


def compile_packages(lock: Lock, selector: IndexSelector, python: Path, activated: Mapping[str, str]) -> None:
    """Compile and install each package. `activated` are the variables of the activated environment."""
    build = lock.metadata.build
    progress = selector.downloads.progress
    # uv's cache would give back a wheel that was compiled against another torch.
    options = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache"]
    arguments = ["pip", "install", *options, "--python", str(python), "-r", "-"]
    for name, source in sources_to_compile(lock, selector).items():
        variables = {**activated, **_build_variables(name, lock.metadata)}
        if build.accelerator.is_cuda and sys.platform == "linux":
            variables |= _compiler_variables(variables)
        variables = {key: value for key, value in variables.items() if not key.startswith("UV_")}
        progress.working(f"Compiling {name}, which can take an hour")
        outcome = run_uv(arguments, selector.sources.network, variables, f"{source.as_uri()}\n")
        if outcome.status:
            remedy = "Pin a version of it that knows this torch, or an older --torch. MAX_JOBS=1 saves memory."
            raise uv_error(outcome, InstallFailed, f"{name} cannot be compiled", remedy)
        progress.step("Compiled", f"{name}, against torch {build.label}")


def _require_nvcc(metadata: LockMetadata) -> None:
    """Raise InstallFailed if a CUDA build has no toolkit in its lock, and none on the system."""
    build = metadata.build
    if not build.cuda or metadata.toolkit:
        return
    if _system_cuda_major() != build.cuda.partition(".")[0]:
        raise InstallFailed(
            f"Packages must be compiled for torch {build.label}, and no nvcc for CUDA {build.cuda} can be installed.",
            "Install that CUDA Toolkit and set CUDA_HOME, or pass a --torch that has CUDA 12 or newer.",
        )


def _architectures(metadata: LockMetadata) -> list[str]:
    """Return the architectures of the lock's hosts. A card newer than the build gets what torch runs on it."""
    sass = metadata.build.sass
    architectures = set()
    for host in metadata.hosts:
        for _, capability in host.known_gpus:
            not_newer = [code for code in sass if version_tuple(code) <= version_tuple(capability)]
            if not_newer:
                architectures.add(max(not_newer, key=version_tuple))
    return sorted(architectures or sass, key=version_tuple)


def _build_variables(name: str, metadata: LockMetadata) -> dict[str, str]:
    """Return the variables with which the package is compiled. The user's own values win."""
    architectures = _architectures(metadata)
    variables = {}
    if metadata.build.accelerator.is_cuda:
        variables = {"TORCH_CUDA_ARCH_LIST": ";".join(architectures), "FORCE_CUDA": "1"}
    # An extension's setup.py knows only the first capability of each generation.
    generations = ";".join(dict.fromkeys(f"{version_tuple(code)[0]}0" for code in architectures))
    for row in load_matrix().extensions:
        if row.package == name and row.compile:
            for assignment in fill_pattern(row.variables, metadata.build, archs=generations).split():
                key, _, value = assignment.partition("=")
                variables[key] = value
    with suppress(ValueError, OSError):
        jobs = min(os.cpu_count() or 1, _memory_bytes() // _BYTES_PER_JOB)
        variables["MAX_JOBS"] = str(max(1, jobs))
    if "VSCMD_ARG_TGT_ARCH" in os.environ:
        # In Visual Studio's own prompt, torch refuses to compile without it.
        variables["DISTUTILS_USE_SDK"] = "1"
    return {key: os.environ.get(key, value) for key, value in variables.items()}


def _memory_bytes() -> int:
    if sys.platform == "win32":
        import ctypes

        kib = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kib))
        return kib.value * 1024
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _output(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=60).stdout
    return ""


def _system_cuda_major() -> str | None:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = str(Path(home, "bin", "nvcc")) if home else "nvcc"
    release = re.search(r"release (\d+)\.", _output(nvcc, "--version"))
    return release[1] if release else None


def _compiler_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return CXX and CC for a g++ that this nvcc accepts. A conda environment has set its own already."""
    newest = _newest_accepted_gcc(variables.get("CUDA_HOME", ""))
    if newest is None or variables.get("CXX"):
        return {}
    search_path = variables.get("PATH")
    for name in ("g++", *(f"g++-{major}" for major in range(newest, 6, -1))):
        path = shutil.which(name, path=search_path)
        if not path:
            continue
        major = _output(path, "-dumpversion").strip().partition(".")[0]
        if major.isdecimal() and int(major) <= newest:
            # torch hands CC to nvcc as its host compiler.
            gcc = shutil.which(name.replace("g++", "gcc"), path=search_path)
            return {"CXX": path, "CC": gcc or path}
    raise InstallFailed(
        f"This nvcc needs g++ {newest} or older, and the machine has none.",
        f"Install g++-{newest}, or use --backend conda-pip, which brings its own.",
    )


def _newest_accepted_gcc(cuda_home: str) -> int | None:
    header = Path(cuda_home, "include", "crt", "host_config.h")
    if not header.is_file():
        return None
    check = re.search(r"#if __GNUC__ > (\d+)", header.read_text("utf-8", "replace"))
    return int(check[1]) if check else None
