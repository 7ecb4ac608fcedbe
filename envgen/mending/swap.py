"""Which packages come and go, for an environment to have what a lock has."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from envgen.backends.wheels.runtime import INTEL_RUNTIME
from envgen.dependencies import dependency_names, reachable
from envgen.diagnosis.case import Case
from envgen.diagnosis.cures import Cure
from envgen.inventory import CONDA, Distribution, read_json_object
from envgen.lockfiles.requirements import LockedRequirement, all_entries
from envgen.mending.solving import Solved, cuda_users
from envgen.resolve.conda_specs import TORCH_PARTS, spec_name
from envgen.resolve.names import kind_of
from envgen.sources.indexes import RUNTIME

_CUDA_SUFFIX = re.compile(r"-cu\d+$")


class Swap(Struct, frozen=True, kw_only=True):
    arriving: tuple[LockedRequirement, ...] = ()
    #: The Python packages that go without a successor of the same name.
    removed: tuple[str, ...] = ()
    #: The conda packages that go, with their records.
    conda_removed: tuple[str, ...] = ()
    #: The conda packages that stay, and that depend on one of those.
    conda_dependents: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.arriving or self.removed or self.conda_removed)

    @property
    def leaving(self) -> set[str]:
        """The installed packages that go or are replaced, named as in an inventory."""
        conda = {CONDA + name for name in self.conda_removed}
        return {*conda, *self.removed, *(entry.name for entry in self.arriving if entry.name)}


def plan_swap(case: Case, solved: Solved, cure: Cure, requested: Collection[str]) -> Swap:
    """Return the least that must change. `requested` are the names that the user has given."""
    installed, family = case.env.packages, case.matrix.family
    entries = [entry for entry in all_entries(solved.selection.lock.files) if entry.name != "pip" or "pip" in requested]
    locked = {entry.name for entry in entries}
    removed = {name for name in cure.remove if name in installed and name not in locked}
    removed |= installed.keys() & _overwritten(solved, locked)
    if solved.keeps_torch:
        entries = [entry for entry in entries if not _is_part_of_torch(entry, case)]
    else:
        removed |= _leftovers(case, locked)

    twins = {_CUDA_SUFFIX.sub("", name) for name in removed if RUNTIME.fullmatch(name)}
    again = {*solved.unfit, *cure.remove, *(() if solved.keeps_torch else family)}
    # Two builds of one library share their files, so the one that stays may have lost its own.
    again.update(name for name in locked if _CUDA_SUFFIX.sub("", name) in twins)
    again.update(solved.selection.target.substitutes.get(name, "") for name in removed)
    arriving = [entry for entry in entries if entry.name in again or not _is_installed(entry, case)]

    conda_removed = set() if solved.keeps_torch else _conda_torch(case)
    needs = _conda_dependencies(case) if conda_removed else {}
    dependents = [name for name, names in needs.items() if name not in conda_removed and names & conda_removed]
    return Swap(
        arriving=tuple(arriving),
        removed=tuple(sorted(removed)),
        conda_removed=tuple(sorted(conda_removed)),
        conda_dependents=tuple(sorted(dependents)),
    )


def _overwritten(solved: Solved, locked: Collection[str]) -> set[str]:
    """Return the wheels that the lock leaves out, since another build of the same module takes their place."""
    return {
        name for name, other in solved.selection.target.substitutes.items() if other in locked and name not in locked
    }


def _is_part_of_torch(entry: LockedRequirement, case: Case) -> bool:
    """Return whether the installed torch has this already, or has its own in place of it."""
    if entry.name in case.matrix.family:
        return entry.name == "torch" or _is_installed(entry, case)
    is_runtime = RUNTIME.fullmatch(entry.name) is not None
    return (
        is_runtime
        and bool(entry.dependents)
        and all(name == "torch" or RUNTIME.fullmatch(name) for name in entry.dependents)
    )


def _is_installed(entry: LockedRequirement, case: Case) -> bool:
    package = case.env.packages.get(entry.name)
    if package is None or entry.release is None:
        return False
    try:
        return Version(package.version).public == Version(entry.release).public
    except InvalidVersion:
        return False


def _leftovers(case: Case, locked: Collection[str]) -> set[str]:
    """Return the parts of an earlier torch's runtime that the new one does not have, and that nothing else uses."""
    installed = case.env.packages
    candidates = {name for name in installed if name not in locked and RUNTIME.fullmatch(name)}
    # These would be overwritten, whoever else uses them.
    libraries = {_CUDA_SUFFIX.sub("", name) for name in locked if _CUDA_SUFFIX.search(name)}
    overwritten = {name for name in candidates if _CUDA_SUFFIX.sub("", name) in libraries}
    if cuda_users(case):
        return overwritten
    edges = {
        name: dependency_names(Distribution(name, package.version, package.metadata_path))
        for name, package in installed.items()
        if package.metadata_path and name not in locked
    }
    torch = installed.get("torch")
    of_torch = set()
    if torch and torch.metadata_path:
        own_needs = dependency_names(Distribution(torch.name, torch.version, torch.metadata_path))
        of_torch = reachable(own_needs, edges)
    # Packages of these names have uses of their own, so only those count that torch has brought.
    candidates.update(filter(INTEL_RUNTIME.fullmatch, of_torch & edges.keys()))
    # An installer leaves this file in a package that it was asked for by name.
    tools = {name for name in candidates - of_torch if not _CUDA_SUFFIX.search(name)}
    asked_for = {name for name in tools if _has_file(installed[name].metadata_path, "REQUESTED")}
    return overwritten | (candidates - reachable((edges.keys() - candidates) | asked_for, edges))


def _has_file(directory: Path | None, name: str) -> bool:
    return directory is not None and (directory / name).exists()


def _conda_torch(case: Case) -> set[str]:
    """Return conda's torch with its companions, and the CUDA libraries that only they need."""
    family = {*TORCH_PARTS, *case.matrix.companion_names, *(f"{name}-cpu" for name in case.matrix.companion_names)}
    torch = family & case.env.conda.keys()
    if not torch or cuda_users(case):
        return torch
    needs = _conda_dependencies(case)
    orphans = {name for name in reachable(torch, needs) & needs.keys() if kind_of(name) == "cuda"} | torch
    others = {name: names - torch for name, names in needs.items()}
    return orphans - reachable(needs.keys() - orphans, others)


def _conda_dependencies(case: Case) -> dict[str, set[str]]:
    return {name: set(_depends(package.metadata_path)) for name, package in case.env.conda.items()}


def _depends(record: Path | None) -> Iterator[str]:
    for spec in read_json_object(record).get("depends", ()) if record else ():
        yield spec_name(str(spec))
