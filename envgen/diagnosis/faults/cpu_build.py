"""A CPU build on a machine with a GPU, and the ways in which it gets there."""

from __future__ import annotations

import re
from collections.abc import Iterator

from envgen.diagnosis import remedies
from envgen.diagnosis.case import Case
from envgen.diagnosis.cures import extended
from envgen.diagnosis.messages import NO_CUDA, REBUILD, XFORMERS_ON_CPU
from envgen.diagnosis.registry import Evidence, fault
from envgen.matrix.builds import CPU
from envgen.resolve import rules
from envgen.resolve.evaluation import wants_gpu
from envgen.sources.addresses import strip_credentials


def _cuda_build_would_not_help(case: Case) -> bool:
    return case.host.gpus == () or case.cuda_build is not None


def has_unwanted_cpu_build(case: Case) -> bool:
    """Return whether torch is a CPU build that nobody asked for, on a machine with a usable GPU."""
    if not (case.build and case.build.accelerator.is_cpu):
        return False
    if case.host.gpus is None and case.env.imports is None and not case.env.prefix:
        # A log that names no card may come from a machine without one.
        return False
    record = case.env.record
    if record and record.lock.build.accelerator.is_cpu and (record.accelerator == CPU or record.made_for):
        return False
    return wants_gpu(case.host, case.matrix)


@fault(
    rules.CPU_ONLY,
    "This torch is a CPU build, which cannot use a GPU.",
    REBUILD,
    patterns=(NO_CUDA, XFORMERS_ON_CPU),
    unless=_cuda_build_would_not_help,
)
def _cpu_only(case: Case) -> Iterator[Evidence]:
    torch = case.env.torch
    if torch is None:
        return
    if has_unwanted_cpu_build(case):
        message = f"torch {torch.version} is a CPU build, which cannot use a GPU."
        remedy = extended(remedies.rebuild(case), remedies.replace_in_place(case))
        yield Evidence((*torch.evidence, f"the machine is {case.host}"), message, remedy)
    elif torch.build.accelerator.is_cpu and case.host.gpus:
        message = "This is a CPU build, as requested."
        remedy = "To use the GPU, run `envgen update --accelerator auto`."
        yield Evidence(torch.evidence, message, remedy, severity="note")


@fault(
    "conda-cpuonly",
    "A package in the environment restricts conda to CPU builds.",
    "Remove it, and ask for torch by a build string such as pytorch=*=*cuda*, so that conda fails if it cannot comply.",
    patterns=(NO_CUDA,),
    unless=_cuda_build_would_not_help,
    severity="note",
)
def _conda_cpuonly(case: Case) -> Iterator[Evidence]:
    if not has_unwanted_cpu_build(case):
        return
    for name in ("cpuonly", "pytorch-cpu", "pytorch-mutex"):
        package = case.env.conda.get(name)
        if package and "cpu" in name + package.build:
            yield Evidence(f"{name} {package.version} {package.build} is installed")
            return


@fault(
    "conda-channel-lacks-cuda",
    "conda took torch from a mirror or from Anaconda's defaults, where the CUDA build's packages are often absent.",
    "Install torch as a wheel, as envgen's conda-pip backend does. `envgen mirrors` shows which mirrors have it.",
    patterns=(NO_CUDA,),
    unless=_cuda_build_would_not_help,
    severity="note",
)
def _conda_channel(case: Case) -> Iterator[Evidence]:
    if not has_unwanted_cpu_build(case) or case.env.installer != "conda":
        return
    channel = case.env.conda["pytorch"].channel
    mirrors = tuple(row["conda"] for row in case.matrix.mirrors if row["conda"])
    if channel.startswith(mirrors) or re.search(r"pkgs/main|^defaults$", channel):
        yield Evidence(f"pytorch came from {strip_credentials(channel)}")


@fault(
    "default-wheel-is-cpu",
    "For this system, a plain `pip install torch` gives a CPU build, from PyPI and from its mirrors.",
    "Name PyTorch's CUDA index whenever torch is installed or upgraded, or let envgen do it.",
    patterns=(NO_CUDA,),
    unless=_cuda_build_would_not_help,
    severity="note",
)
def _default_wheel(case: Case) -> Iterator[Evidence]:
    if not has_unwanted_cpu_build(case) or case.env.installer == "conda" or case.host.has_amd_or_intel_gpu:
        return
    if case.build and case.matrix.is_on_pypi(case.build):
        yield Evidence(f"PyPI's torch {case.build.torch} for {case.host.platform} has no CUDA")


@fault(
    "pip-kept-cpu-build",
    "pip keeps an installed CPU build when asked for torch from a CUDA index, since any variant satisfies the name.",
    "Uninstall torch first, or give the version with its +cu tag.",
    patterns=(NO_CUDA,),
    unless=_cuda_build_would_not_help,
    severity="note",
)
def _pip_kept_cpu_build(case: Case) -> Iterator[Evidence]:
    # pip prints that line for a working torch too, so the index and the version must both be there.
    index = re.search(r"Looking in indexes: .{0,300}?/(cu\d{2,3})\b", case.messages)
    already_satisfied = re.compile(r"Requirement already satisfied: torch(?![\w-]).{0,400}\(([\d.]{1,12}\+cpu)\)")
    if index and (kept := already_satisfied.search(case.messages, index.end())):
        fact = f"pip was given the {index[1]} index, and kept torch {kept[1]}"
        yield Evidence(fact, severity="error")
        return
    if not has_unwanted_cpu_build(case):
        return
    for name in case.installed_companions:
        version = case.env.packages[name].version
        if "+cu" in version:
            yield Evidence(f"{name} {version} came from a CUDA index, and torch did not")
            return
