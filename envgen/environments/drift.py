"""How an environment's packages have changed since envgen installed it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from msgspec import Struct

from envgen.binaries import read_cuda_version
from envgen.environments.registry import Environment, EnvironmentRecord
from envgen.inventory import CONDA, inventory, torch_version_file
from envgen.matrix.loading import load_matrix


class Drift(Struct, frozen=True):
    """The differences between the installed packages and those that envgen installed."""

    #: A description of each change to torch or a companion.
    swapped: tuple[str, ...]
    #: A description of each change to another locked package.
    changed: tuple[str, ...]
    #: The packages that were installed by hand: versions by name.
    added: dict[str, str]


def drift_of(environment: Environment, ignored: Collection[str] = ()) -> Drift:
    """Compare the installed versions with those at the end of the install, apart from the `ignored` packages."""
    now = inventory(environment.prefix)
    then = environment.record.installed or _expected_from_lock(environment.record, now)
    # Loading the matrix would take a tenth of the time of `run`.
    counterparts = {} if now == then else _family_counterparts()

    swapped, changed, added = [], [], {}
    for name, version in then.items():
        if now.get(name) == version or name.removeprefix(CONDA) in ignored:
            continue
        description = _describe_change(name, version, now.get(name))
        if name in counterparts:
            swapped.append(description)
        else:
            changed.append(description)

    for name, version in now.items():
        if name in then:
            continue
        # A wheel over conda's torch is a swap, and so is the reverse. A new companion is only an addition.
        if counterparts.get(name) in then:
            swapped.append(f"{name.removeprefix(CONDA)} {version} is installed over the locked one")
        else:
            added[name] = version

    if other_build := _describe_other_build(environment):
        swapped.append(other_build)
    return Drift(tuple(swapped), tuple(changed), added)


def _expected_from_lock(record: EnvironmentRecord, installed: Mapping[str, str]) -> dict[str, str]:
    """Return the lock's versions, for an install that was cut short. A wheel's metadata may differ in its local tag."""
    expected = {}
    for name, version in record.locked.items():
        found = installed.get(name, "")
        is_same_release = found.partition("+")[0] == version.partition("+")[0]
        expected[name] = found if is_same_release else version
    return expected


def _family_counterparts() -> dict[str, str]:
    """Return the conda package of each wheel of torch's family, and the wheel of each such conda package."""
    matrix = load_matrix()
    counterparts = {}
    for wheel in matrix.family:
        conda_package = CONDA + matrix.conda_name(wheel)
        counterparts[wheel] = conda_package
        counterparts[conda_package] = wheel
    return counterparts


def _describe_change(name: str, before: str, now: str | None) -> str:
    name = name.removeprefix(CONDA)
    if now is None:
        return f"{name} {before} is missing"
    return f"{name} is {now}, not {before}"


def _describe_other_build(environment: Environment) -> str | None:
    """Say which build torch is, if its version is right and its CUDA is not."""
    version_file = torch_version_file(environment.prefix)
    locked = environment.record.lock.build
    if not version_file or read_cuda_version(version_file) == locked.cuda:
        return None
    cuda = read_cuda_version(version_file)
    accelerator = f"CUDA {cuda}" if cuda else "the CPU"
    return f"torch is a build for {accelerator}, not {locked.label}"
