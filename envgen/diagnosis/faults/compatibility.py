"""Builds that cannot run on the machine, by the resolver's own rules."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec.structs import replace

from envgen.binaries import capabilities
from envgen.diagnosis import remedies
from envgen.diagnosis.blame import gpu_package_with, other_package_with
from envgen.diagnosis.case import Case
from envgen.diagnosis.messages import NO_GLIBC, NO_KERNEL, NO_SUCH_VERSION, REBUILD
from envgen.diagnosis.registry import Evidence, fault
from envgen.host.model import Gpu
from envgen.matrix.builds import Build
from envgen.resolve import rules
from envgen.resolve.advice import driver_advice
from envgen.text import join_words
from envgen.versions import series, version_tuple

#: Risks that are not worth reporting when the build cannot run at all.
_LESSER_FAULTS = ("gpu-newer-than-toolkit", "known-hazard", "half-precision-nan", "triton-needs-newer-driver")
_SUPPORTED_CAPABILITIES = r"supports CUDA capabilities ([\w\s]{1,400})"


def _broken_rule(case: Case, cause: str) -> Iterator[Evidence]:
    """Yield evidence for each violation of the resolver's rule with the code `cause`."""
    torch = case.env.torch
    if torch is None:
        yield from _broken_rule_in_warning(case, cause)
        return
    companions = _published_companions(case, torch.build)
    violations = rules.violations(torch.build, case.host, case.matrix, companions)
    for violation in violations:
        if violation.cause != cause:
            continue
        remedy = remedies.rebuild(case)
        only_the_driver = cause == rules.DRIVER_TOO_OLD and len(violations) == 1
        if only_the_driver and (driver := driver_advice(torch.build, case.host, case.matrix)):
            remedy += f"\nOr keep this environment, and install {driver}."
        facts = (*torch.evidence, f"the machine is {case.host}")
        yield Evidence(facts, f"torch {torch.version} {violation.text}.", remedy)


def _published_companions(case: Case, build: Build) -> list[str]:
    """Return the installed companions that PyTorch published with the build.

    One that was built elsewhere has other kernels.
    """
    names = []
    for name in case.installed_companions:
        companions = case.matrix.companions(build, name)
        published = [f"{companion.version}+{build.variant}" for companion in companions]
        if case.env.packages[name].version in published:
            names.append(name)
    return names


def _broken_rule_in_warning(case: Case, cause: str) -> Iterator[Evidence]:
    """Check a rule against torch's own warning, which names the GPU's capability and the build's."""
    gpu_match = re.search(r"CUDA capability (sm_\d{2,3}) is not compatible", case.messages)
    build_match = re.search(_SUPPORTED_CAPABILITIES, case.messages)
    if not (gpu_match and build_match):
        return
    sass = capabilities(build_match[1], "sm")
    if not sass:
        return
    gpus = tuple(Gpu(capability=capability) for capability in capabilities(gpu_match[1], "sm"))
    host = replace(case.host, gpus=gpus)
    build = Build(torch="0", variant="", platform=host.platform, source="", python_min="0", python_max="0", sass=sass)
    case_with_gpu = replace(case, machine=replace(case.machine, host=host))
    for violation in rules.violations(build, host, case.matrix):
        if violation.cause == cause:
            message = f"That torch {violation.text}."
            yield Evidence(f'the message "{gpu_match[0]}"', message, remedies.rebuild(case_with_gpu))


def _has_kernels(case: Case) -> bool:
    """Return whether torch is known to have kernels for the GPUs, given that no rule is broken."""
    if re.search("current PyTorch install|no longer supports this GPU", case.messages):
        # torch's own warning counts for more than the rules.
        return False
    if gpu_package_with(case, NO_KERNEL):
        return True
    return bool(case.build and case.build.sass and knows_capabilities(case))


def _dropped_gpus(case: Case) -> list[Gpu]:
    """Return the GPUs whose generation the newest CUDA no longer supports."""
    gpus = []
    for gpu, capability in case.host.known_gpus:
        architecture = case.matrix.architectures.get(capability)
        if architecture and architecture.last_driver:
            gpus.append(gpu)
    return gpus


def _kernels_missing_from_unknown_build(case: Case, cause: str) -> Iterator[Evidence]:
    """Yield evidence from the card's age alone, for a log that does not say which build lacks kernels for it."""
    match = case.log.find(NO_KERNEL)
    if not match or case.build or case.log.search(_SUPPORTED_CAPABILITIES):
        return
    if _has_kernels(case) or not knows_capabilities(case):
        return
    dropped = _dropped_gpus(case)
    if bool(dropped) != (cause == rules.GPU_TOO_OLD):
        return
    gpus = join_words(map(str, dropped or case.host.gpus or ()))
    reason = "which recent builds have dropped" if dropped else "which is newer than it"
    message = f"Likely: The build has no kernels for the {gpus}, {reason}."
    yield Evidence((match, f"the machine is {case.host}"), message, remedies.rebuild(case))


def knows_capabilities(case: Case) -> bool:
    """Return whether the machine has GPUs, and the compute capability of each is known."""
    gpus = case.host.gpus
    return bool(gpus and all(gpu.capability for gpu in gpus))


@fault(
    rules.GPU_TOO_NEW,
    "The build has no kernels for this GPU, which is newer than it.",
    REBUILD,
    patterns=(
        NO_KERNEL,
        "is not compatible with the current PyTorch installation",
        "HIP error: invalid device function",
    ),
    unless=_has_kernels,
    explains=_LESSER_FAULTS,
)
def _gpu_too_new(case: Case) -> Iterator[Evidence]:
    yield from _broken_rule(case, rules.GPU_TOO_NEW)
    yield from _kernels_missing_from_unknown_build(case, rules.GPU_TOO_NEW)


@fault(
    rules.GPU_TOO_OLD,
    "The build has no kernels for this GPU, which it has dropped.",
    REBUILD,
    patterns=(NO_KERNEL, "is not compatible with the current PyTorch installation", "no longer supports this GPU"),
    unless=_has_kernels,
    explains=_LESSER_FAULTS,
)
def _gpu_too_old(case: Case) -> Iterator[Evidence]:
    yield from _broken_rule(case, rules.GPU_TOO_OLD)
    yield from _kernels_missing_from_unknown_build(case, rules.GPU_TOO_OLD)


@fault(
    rules.DRIVER_TOO_OLD,
    "The build's CUDA is too new for the driver.",
    f"{REBUILD} Or upgrade the driver.",
    patterns=("The NVIDIA driver on your system is too old", "CUDA driver version is insufficient"),
    explains=_LESSER_FAULTS,
)
def _driver_too_old(case: Case) -> Iterator[Evidence]:
    # A report names the host's driver, even in a container that runs on forward compatibility.
    if not case.env.sees_gpu:
        yield from _broken_rule(case, rules.DRIVER_TOO_OLD)


@fault(
    rules.GLIBC_TOO_OLD,
    "The build needs a newer glibc.",
    REBUILD,
    patterns=(NO_GLIBC,),
    unless=lambda case: other_package_with(case, NO_GLIBC),
)
def _glibc_too_old(case: Case) -> Iterator[Evidence]:
    if not case.env.imports:
        yield from _broken_rule(case, rules.GLIBC_TOO_OLD)


@fault(rules.MACOS_TOO_OLD, "The build needs a newer macOS.", REBUILD)
def _macos(case: Case) -> Iterator[Evidence]:
    return _broken_rule(case, rules.MACOS_TOO_OLD)


@fault(
    rules.PYTHON_UNSUPPORTED,
    "That torch release is not available for this Python.",
    "`envgen create --torch VERSION` picks a Python that it supports.",
    patterns=(NO_SUCH_VERSION, "torch-...is not a supported wheel on this platform"),
)
def _python_unsupported(case: Case) -> Iterator[Evidence]:
    build = case.build
    python = case.env.python.version
    if case.env.imports or not (build and python):
        return
    installed = version_tuple(series(python))
    if not version_tuple(build.python_min) <= installed <= version_tuple(build.python_max):
        supported = join_words([build.python_min, build.python_max], "to")
        message = f"This torch {build.torch} is for Python {supported}."
        yield Evidence(f"Python is {python}", message, remedies.rebuild(case))
