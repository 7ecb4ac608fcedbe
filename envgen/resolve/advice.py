"""Advice on what to upgrade. It never names a driver that drops the card."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from envgen.host.model import Gpu, Host
from envgen.matrix.builds import Build
from envgen.matrix.tables import Matrix
from envgen.resolve.rules import driver_violations, has_jetson
from envgen.versions import at_least, is_dotted, version_tuple


def last_driver(host: Host, matrix: Matrix) -> tuple[str, Gpu] | None:
    """Return the last driver branch that supports every GPU, and the GPU that sets it."""
    ends = []
    for gpu, capability in host.known_gpus:
        architecture = matrix.architectures.get(capability)
        if architecture and architecture.last_driver:
            ends.append((architecture.last_driver, gpu))
    return min(ends, key=lambda end: version_tuple(end[0]), default=None)


def branch_of(driver: str, last: str, host: Host) -> str:
    """Return the branch that a driver belongs to, given the `last` branch for the card.

    On Windows, that last branch counts on through its decade: 581.15 is of the 580 series.
    """
    major = version_tuple(driver)[0]
    if host.driver_os == "windows" and 0 <= major - int(last) < 10:
        return last
    return str(major)


def first_driver(host: Host, matrix: Matrix) -> tuple[str, Gpu] | None:
    """Return the first driver branch that knows every GPU, and the GPU that sets it."""
    starts = []
    for gpu, capability in host.known_gpus:
        architecture = matrix.architectures.get(capability)
        if architecture is None or architecture.tegra:
            continue
        if needs := matrix.driver_needs(architecture.first_cuda, host.driver_os):
            branch = needs.full.partition(".")[0]
            starts.append((branch, gpu))
    return max(starts, key=lambda start: version_tuple(start[0]), default=None)


def jetpack_advice(build: Build, host: Host, matrix: Matrix) -> str | None:
    """Name the first JetPack that runs the build on the board, if any. Its driver cannot be upgraded alone."""
    capabilities = {capability for _, capability in host.known_gpus}
    for row in matrix.jetpacks:
        upgraded = replace(host, driver=None, cuda=row.cuda)
        if capabilities <= set(row.capabilities.split()) and not any(driver_violations(build, upgraded, matrix)):
            return f"JetPack {row.jetpack}"
    return None


def driver_advice(build: Build, host: Host, matrix: Matrix) -> str | None:
    """Describe the driver to install for the build, or return None if none runs it on these GPUs."""
    if has_jetson(host, matrix):
        return jetpack_advice(build, host, matrix)
    needs = matrix.driver_needs(build.cuda or "", host.driver_os)
    if needs is None:
        return None
    first = first_driver(host, matrix)
    first_branch = first[0] if first else "0"
    last = last_driver(host, matrix)
    kind = "the Windows driver" if host.wsl else "driver"

    for minimum in (needs.full, needs.floor):
        driver = max(minimum, first_branch, key=version_tuple)
        advice = f"{kind} {driver} or newer"
        if last is None:
            return advice
        last_branch, gpu = last
        if at_least(last_branch, driver):
            return f"{advice}, up to the {last_branch} series (the last for the {gpu})"
    return None


def newer_than_matrix(chosen: Build, offered: Iterable[str], matrix: Matrix) -> str | None:
    """Return a note if a source offers a release that is too new to be in the matrix."""
    known = max(matrix.releases[-1], chosen.torch, key=version_tuple)
    releases = [version for version in offered if is_dotted(version, 3, 3)]
    newest = max(releases, key=version_tuple, default=known)
    if version_tuple(newest) <= version_tuple(known):
        return None
    return f"torch {newest} is out, and envgen's matrix ends at {known}. `envgen matrix update` reads it."
