"""A chosen build as the user sees it: its packages, the reasons for it, and the warnings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from envgen.accelerator import MAKERS
from envgen.host.model import Host
from envgen.matrix.builds import CONDA_SOURCES, DEFAULTS, Build
from envgen.matrix.tables import Matrix
from envgen.resolve import rules
from envgen.resolve.advice import branch_of, driver_advice, first_driver, jetpack_advice, last_driver
from envgen.resolve.candidate import Candidate
from envgen.resolve.evaluation import is_for_cpu
from envgen.resolve.nearest import nearest
from envgen.resolve.nearest_search import fully_supports
from envgen.resolve.other_gpus import usable_targets
from envgen.resolve.plan import Plan
from envgen.resolve.reasons import reasons_for
from envgen.resolve.recipes import channels_for, companions_with_channel, torch_specs
from envgen.resolve.target import Target
from envgen.text import join_words
from envgen.versions import at_least, version_tuple

NO_GPU = (
    "No NVIDIA GPU was found, so this environment is planned for the CPU. To prepare it for another "
    'machine\'s GPU, pass --gpu "NAME" --driver VERSION, or --host FILE with its nvidia-smi output.'
)


def explain(plan: Plan, candidate: Candidate) -> Target:
    """Return the candidate as a target, with its reasons and warnings."""
    build = candidate.build
    if build.source in CONDA_SOURCES:
        packages = torch_specs(candidate, plan.matrix)
    else:
        packages = [str(pin) for pin in candidate.pins]
        packages += [cap.package + cap.limit for cap in candidate.required_caps]
    return Target(
        platform=build.platform,
        python=candidate.python,
        torch=build.torch,
        accelerator=build.variant,
        source=build.source,
        packages=tuple(packages),
        reasons=reasons_for(plan, candidate),
        warnings=warnings_for(plan, build),
        substitutes={
            substitute.requested.name or "": substitute.text
            for substitute in candidate.substitutes
            if substitute.reason
        },
    )


def warnings_for(plan: Plan, build: Build) -> tuple[str, ...]:
    """Return the warnings about a build. One that holds for only some of the hosts names them."""
    all_hosts = list(dict.fromkeys(plan.hosts))
    hosts_by_warning: dict[str, list[Host]] = {}
    for host in all_hosts:
        for warning in dict.fromkeys(_warnings(plan, host, build)):
            hosts_by_warning.setdefault(warning, []).append(host)

    warnings = []
    for warning, hosts in hosts_by_warning.items():
        if hosts == all_hosts:
            warnings.append(warning)
        else:
            names = "; ".join(map(str, hosts))
            warnings.append(f"For {names}: {warning}")
    return tuple(warnings)


def _warnings(plan: Plan, host: Host, build: Build) -> Iterator[str]:
    yield from _system_warnings(plan, host, build)
    yield from _channel_warnings(plan, build)
    yield from _toolkit_warnings(plan, build)
    if is_for_cpu(host, plan.constraints, plan.matrix):
        yield from _cpu_warnings(plan, host, build)
    elif host.gpu_kind and host.gpu_kind is not build.accelerator.kind:
        yield f"The {build.variant} build cannot use this machine's {MAKERS[host.gpu_kind]} GPU."
    elif build.accelerator.is_cuda:
        yield from _gpu_warnings(plan, host, build)
        yield from _driver_support_warnings(build, host, plan.matrix)
        yield from (warning.text for warning in driver_warnings(host, plan.matrix))
        yield from _suggest_full_support(plan, host, build)
    elif not host.gpus:
        targets = f"; this build has kernels for {join_words(usable_targets(build, plan.matrix))}" if build.gfx else ""
        yield f"Whether the GPU fits the {build.variant} build is not checked{targets}. --gpu checks a card."


def _system_warnings(plan: Plan, host: Host, build: Build) -> Iterator[str]:
    for why in rules.hazards(build, host, plan.matrix):
        yield f"{build.label} is a poor fit for this machine: {why}."
    if build.glibc and not host.glibc and any(other.glibc != build.glibc for other in plan.ranked):
        yield f"The machine's glibc is unknown; this build needs {build.glibc} or newer (see `ldd --version`)."
    if build.macos and not host.macos:
        yield f"The macOS version is unknown; this build needs {build.macos} or newer."


def _channel_warnings(plan: Plan, build: Build) -> Iterator[str]:
    if build.source in CONDA_SOURCES and DEFAULTS in channels_for(build, plan.matrix):
        yield (
            f"Only Anaconda's `defaults` channel has CUDA {build.cuda}, and it has terms of service. "
            "envgen uses it only if your .condarc lists it."
        )
    for companion in companions_with_channel(build, plan.matrix, plan.constraints.companions):
        needs = f"{companion.package} {companion.version} needs {companion.dependency}"
        warning = f"{needs}, which only the `{companion.channel}` channel has."
        if companion.channel == DEFAULTS:
            warning += " That has Anaconda's terms of service, so envgen uses it only if your .condarc lists it."
        yield warning


def _toolkit_warnings(plan: Plan, build: Build) -> Iterator[str]:
    if not plan.constraints.toolkit or plan.matrix.has_nvcc(build.cuda):
        return
    warning = f"No nvcc is added: none can be installed for {build.label}."
    if build.accelerator.is_cuda:
        warning += (
            f" To compile extensions, install NVIDIA's CUDA Toolkit {build.cuda} on the system, and set CUDA_HOME."
        )
    yield warning


def _cpu_warnings(plan: Plan, host: Host, build: Build) -> Iterator[str]:
    if host.gpus:
        yield "As asked, this environment is planned for the CPU, although the machine has a GPU."
    elif not plan.constraints.variant and build.platform != "macos-arm64":
        yield NO_GPU


def _gpu_warnings(plan: Plan, host: Host, build: Build) -> Iterator[str]:
    if not host.gpus:
        state = "The GPU is unknown" if host.gpus is None else "The machine has no GPU"
        capabilities = join_words(_supported_capabilities(plan, host, build))
        yield f"{state}; this build has kernels for capability {capabilities}. --gpu checks a card."
    for gpu in rules.predated_gpus(build, host, plan.matrix):
        yield f"CUDA {build.cuda} is older than the {gpu}: operations that are compiled at run time may fail."


def _supported_capabilities(plan: Plan, host: Host, build: Build) -> list[str]:
    """Return the capabilities that torch and the requested companions all have kernels for."""
    if not plan.constraints.companions:
        return list(build.sass)
    return [
        capability for capability in build.sass if rules.companions_have_kernels(build, capability, host, plan.matrix)
    ]


def _driver_support_warnings(build: Build, host: Host, matrix: Matrix) -> Iterator[str]:
    if rules.has_jetson(host, matrix) and not host.cuda:
        needed = jetpack_advice(build, host, matrix) or "one with its CUDA"
        yield f'The board\'s JetPack is unknown, and this build needs {needed}. Name it, as in --driver "JetPack 6.2".'
    elif not (host.driver or host.cuda):
        if driver := driver_advice(build, host, matrix):
            yield f"The driver is unknown; for this build, install {driver}."
        else:
            yield "The driver is unknown."
    elif not host.cuda and build.cuda and not matrix.driver_needs(build.cuda, host.driver_os):
        yield f"Which drivers run CUDA {build.cuda} is not known. nvidia-smi there must show it, or a later one."


def _suggest_full_support(plan: Plan, host: Host, build: Build) -> Iterator[str]:
    if fully_supports(build, [host], plan.matrix):
        return
    move = nearest(plan.hosts, plan.constraints, plan.matrix, in_full=True)
    if move and move.torch and not move.left_out:
        yield f"The nearest that fully supports the GPU is {move}. --nearest takes that."


class DriverWarning(Struct, frozen=True):
    """Something to know about a machine's driver, whatever the build."""

    #: `note` where the driver works today.
    severity: Literal["warning", "note"]
    text: str


def driver_warnings(host: Host, matrix: Matrix) -> Iterator[DriverWarning]:
    """Yield what the user should know about the driver and the card, whatever the build."""
    driver = host.driver
    if not driver:
        return
    if first := first_driver(host, matrix):
        branch, card = first
        if not at_least(driver, branch):
            text = f"Driver {driver} is older than the {card}, and may not know it. The {branch} series does."
            yield DriverWarning("warning", text)
    if last := last_driver(host, matrix):
        branch, card = last
        own_branch = branch_of(driver, branch, host)
        if version_tuple(own_branch) > version_tuple(branch):
            text = f"Driver {driver} no longer supports the {card}. Install one of the {branch} series."
            yield DriverWarning("warning", text)
        elif own_branch == branch:
            text = f"Keep the driver on the {branch} series: later ones do not support the {card}."
            yield DriverWarning("note", text)
