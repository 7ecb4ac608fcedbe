"""One small function for each reason why a build cannot run on a machine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum

from msgspec.structs import replace

from envgen.host.model import Host
from envgen.matrix.builds import JETSON_INDEX, Build
from envgen.matrix.conditions import within as within
from envgen.matrix.tables import DriverNeeds, Matrix
from envgen.resolve.other_gpus import amd_violations, intel_violations
from envgen.resolve.violation import GPU_TOO_NEW as GPU_TOO_NEW
from envgen.resolve.violation import GPU_TOO_OLD as GPU_TOO_OLD
from envgen.resolve.violation import Violation as Violation
from envgen.text import join_words
from envgen.versions import at_least, version_tuple

DRIVER_TOO_OLD = "driver-too-old"
CPU_ONLY = "cpu-only-build"
GLIBC_TOO_OLD = "glibc-too-old"
PYTHON_UNSUPPORTED = "python-unsupported"
MACOS_TOO_OLD = "macos-too-old"
NO_COMPANION = "companion-missing"


class Support(IntEnum):
    """How far a driver supports a CUDA level."""

    NONE = 0
    MINOR_VERSION = 1
    FULL = 2


def has_kernels(build: Build, capability: str, matrix: Matrix) -> bool:
    """Return whether the build has compiled code that runs on a GPU of this capability.

    Code runs on its own major version, from its own minor version on. Jetson boards are the exception.
    """
    if capability in build.sass:
        return True
    if _needs_exact_kernels(build, capability, matrix):
        return False
    major, minor = version_tuple(capability)
    for compiled_for in build.sass:
        parts = version_tuple(compiled_for)
        if parts[0] == major and parts[1] <= minor and not is_tegra(compiled_for, matrix):
            return True
    return False


def _needs_exact_kernels(build: Build, capability: str, matrix: Matrix) -> bool:
    architecture = matrix.architectures.get(capability)
    if architecture is None or not architecture.tegra:
        return False
    generic_from = architecture.generic_from_cuda
    return not (generic_from and at_least(build.cuda or "0", generic_from))


def is_tegra(capability: str, matrix: Matrix) -> bool:
    """Return whether the capability is that of a Jetson board."""
    return capability in matrix.architectures and matrix.architectures[capability].tegra


def has_jetson(host: Host, matrix: Matrix) -> bool:
    return any(is_tegra(capability, matrix) for _, capability in host.known_gpus)


def used_capabilities(build: Build, hosts: Sequence[Host]) -> list[str]:
    """Return the capabilities of the hosts' GPUs, or none if the build does not use those GPUs."""
    capabilities = []
    if build.accelerator.is_cuda:
        for host in hosts:
            capabilities += [capability for _, capability in host.known_gpus]
    return capabilities


def driver_support(build: Build, host: Host, matrix: Matrix) -> Support:
    """Return how far the host's driver supports the build. An unknown driver is no constraint."""
    cuda = build.cuda
    if cuda is None:
        return Support.FULL
    needs = matrix.driver_needs(cuda, host.driver_os)
    # A Jetson's driver number follows its own scheme, so its CUDA level says more.
    prefers_level = host.cuda and has_jetson(host, matrix)
    if not host.driver or needs is None or prefers_level:
        return _support_by_cuda_level(cuda, needs, host, matrix)
    if at_least(host.driver, needs.full):
        return Support.FULL
    if at_least(host.driver, needs.floor):
        return Support.MINOR_VERSION
    return Support.NONE


def _support_by_cuda_level(cuda: str, needs: DriverNeeds | None, host: Host, matrix: Matrix) -> Support:
    level = host.cuda
    if not level and host.driver:
        if needs is None and matrix.is_newer_driver(host.driver, host.driver_os):
            # Both are newer than the matrix, and the driver has not told its own level.
            return Support.FULL
        level = matrix.cuda_level(host.driver, host.driver_os)
    if not level or at_least(level, cuda):
        return Support.FULL

    allows_older_minor = needs is None or needs.floor != needs.full
    is_same_major = version_tuple(level)[0] == version_tuple(cuda)[0]
    if allows_older_minor and is_same_major:
        return Support.MINOR_VERSION
    return Support.NONE


def has_full_driver_support(build: Build, hosts: Sequence[Host], matrix: Matrix) -> bool:
    return all(driver_support(build, host, matrix) is Support.FULL for host in hosts)


def _kernels(build: Build, host: Host, matrix: Matrix) -> Iterator[Violation]:
    if not build.sass:
        return
    for gpu, capability in host.known_gpus:
        if has_kernels(build, capability, matrix):
            continue
        oldest = min(build.sass, key=version_tuple)
        if version_tuple(capability) < version_tuple(oldest):
            yield Violation(GPU_TOO_OLD, f"has no kernels for the {gpu}, only for capability {oldest} and newer")
        else:
            yield Violation(GPU_TOO_NEW, f"has no kernels for the {gpu}, only for {join_words(build.sass)}")


def companions_have_kernels(build: Build, capability: str, host: Host, matrix: Matrix) -> bool:
    """Return whether the build's companions can run on a GPU. Unknown kernels are assumed to.

    Unlike torch's, their few kernels are quickly compiled from PTX.
    That takes a driver that knows the build's CUDA.
    """
    kernels = matrix.companion_kernels(build)
    if kernels is None or has_kernels(replace(build, sass=kernels.sass), capability, matrix):
        return True
    has_ptx = any(version_tuple(code) <= version_tuple(capability) for code in kernels.ptx)
    return has_ptx and driver_support(build, host, matrix) is Support.FULL


def companion_violations(build: Build, name: str, host: Host, matrix: Matrix) -> Iterator[Violation]:
    """Yield a violation for each GPU that torch has kernels for and the companion `name` has not."""
    kernels = matrix.companion_kernels(build)
    if kernels is None:
        return
    oldest = min(map(version_tuple, kernels.sass))
    for gpu, capability in host.known_gpus:
        if not has_kernels(build, capability, matrix):
            continue
        if companions_have_kernels(build, capability, host, matrix):
            continue
        cause = GPU_TOO_OLD if version_tuple(capability) < oldest else GPU_TOO_NEW
        text = f"comes with a {name} that has no kernels for the {gpu}, only for {join_words(kernels.sass)}"
        yield Violation(cause, text, name)


def driver_violations(build: Build, host: Host, matrix: Matrix) -> Iterator[Violation]:
    if not build.cuda:
        return
    support = driver_support(build, host, matrix)
    if has_jetson(host, matrix) and host.cuda:
        # NVIDIA's own wheels use the system's CUDA, where the others bring theirs.
        uses_other_cuda = build.source == JETSON_INDEX and host.cuda != build.cuda
        if support is Support.NONE or uses_other_cuda:
            yield Violation(DRIVER_TOO_OLD, f"is for CUDA {build.cuda}, and the board's JetPack has CUDA {host.cuda}")
    elif support is Support.NONE:
        needs = matrix.driver_needs(build.cuda, host.driver_os)
        need = f"driver {needs.floor} or newer" if needs else "a newer driver"
        have = host.driver or f"one for CUDA {host.cuda}"
        yield Violation(DRIVER_TOO_OLD, f"needs {need} for CUDA {build.cuda}, and the machine has {have}")


def _glibc(build: Build, host: Host, matrix: Matrix) -> Iterator[Violation]:
    if build.glibc and host.musl:
        yield Violation(GLIBC_TOO_OLD, "needs glibc, and the machine has musl")
    elif build.glibc and host.glibc and not at_least(host.glibc, build.glibc):
        yield Violation(GLIBC_TOO_OLD, f"needs glibc {build.glibc}, and the machine has {host.glibc}")


def _macos(build: Build, host: Host, matrix: Matrix) -> Iterator[Violation]:
    if build.macos and host.macos and not at_least(host.macos, build.macos):
        yield Violation(MACOS_TOO_OLD, f"needs macOS {build.macos}, and the machine has {host.macos}")


_Rule = Callable[[Build, Host, Matrix], Iterator[Violation]]
_RULES: tuple[_Rule, ...] = (_kernels, amd_violations, intel_violations, driver_violations, _glibc, _macos)


def violations(build: Build, host: Host, matrix: Matrix, companions: Collection[str] = ()) -> list[Violation]:
    """Return why `build`, with the named companions, cannot run on `host`, a machine of its platform."""
    found: list[Violation] = []
    for rule in _RULES:
        found.extend(rule(build, host, matrix))
    for name in companions:
        found.extend(companion_violations(build, name, host, matrix))
    return found


def hazards(build: Build, host: Host, matrix: Matrix) -> list[str]:
    """Return the reasons why a build that passes the rules is still likely to break on the host."""
    capabilities = used_capabilities(build, [host])
    return [
        hazard.why for hazard in matrix.hazards if hazard.applies_on(build, capabilities=capabilities, glibc=host.glibc)
    ]


def hazards_on_any(build: Build, hosts: Sequence[Host], matrix: Matrix) -> list[str]:
    """Return the build's hazards on all the hosts together."""
    reasons = []
    for host in hosts:
        reasons += hazards(build, host, matrix)
    return reasons


def predated_gpus(build: Build, host: Host, matrix: Matrix) -> list[str]:
    """Return the names of the GPUs that are newer than the build's CUDA.

    The build's own kernels run on them, but those that are compiled at run time may not.
    """
    cuda = build.cuda
    if cuda is None:
        return []
    names = []
    for gpu, capability in host.known_gpus:
        architecture = matrix.architectures.get(capability)
        if architecture and not at_least(cuda, architecture.first_cuda):
            names.append(str(gpu))
    return names
