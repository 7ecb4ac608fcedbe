"""Where a lock differs from its request. uv solves the project again, so it must be told of each difference."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement

from envgen.lockfiles.requirements import LOCK_FILE, all_entries, linked_names
from envgen.matrix.conditions import within
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.candidate import caps_for
from envgen.resolve.extensions import extension_named
from envgen.resolve.frameworks import is_framework
from envgen.resolve.packages import normalise
from envgen.versions import release_of


def locked_names(lock: Lock) -> set[str]:
    return {locked.name for locked in all_entries(lock.files)}


def added_to(lock: Lock) -> list[str]:
    """Return the names, with their extras, of the lock's substitutes and of NVIDIA's wheels that nothing declares."""
    names = locked_names(lock)
    added = []
    for _, substitute in _substitutes(lock):
        if substitute and substitute.name in names:
            extras = ",".join(sorted(substitute.extras))
            added.append(f"{substitute.name}[{extras}]" if extras else substitute.name)

    libraries = {Requirement(row.wheel).name for row in load_matrix().nvidia_libraries}
    for locked in all_entries(lock.files):
        if locked.name in libraries and names.isdisjoint(locked.dependents):
            added.append(locked.name)
    return list(dict.fromkeys(added))


def runtime_of(lock: Lock) -> list[str]:
    """Return AMD's or Intel's packages that lie beside torch. Under their names, PyPI has placeholders or nothing."""
    if not lock.metadata.build.accelerator.is_amd_or_intel:
        return []
    family = load_matrix().family
    return [name for name in linked_names(lock.files[LOCK_FILE]) if name not in family]


def left_out_of(lock: Lock) -> list[str]:
    """Return the packages that the lock does without, or has another in place of."""
    names = locked_names(lock)
    left_out = []
    for name, substitute in _substitutes(lock):
        if name not in names and not (substitute and substitute.name == name):
            left_out.append(name)
    return left_out


def limits_of(lock: Lock) -> list[str]:
    """Return the limits on packages other than torch's own that their metadata does not tell uv."""
    metadata, matrix = lock.metadata, load_matrix()
    versions = {locked.name: locked.version for locked in all_entries(lock.files) if locked.version}
    tied = {*metadata.tied_to_torch, *(needs.name for needs in metadata.package_needs)}
    caps = caps_for(metadata.build, metadata.hosts, matrix)
    limits = [cap.package + cap.limit for cap in caps if cap.package in versions]
    for name, version in versions.items():
        if name in matrix.family:
            continue
        if name in tied or extension_named(name, matrix) or is_framework(name, matrix):
            limits.append(f"{name}=={version}")
        for row in matrix.pairings:
            applies = row.package == name and within(release_of(version), row.versions)
            if applies and Requirement(row.requires).name != "torch":
                limits.append(row.requires)
    return list(dict.fromkeys(limits))


def _substitutes(lock: Lock) -> Iterator[tuple[str, Requirement | None]]:
    for name, text in lock.metadata.target.substitutes.items():
        with suppress(InvalidRequirement):
            yield normalise(Requirement(name).name), Requirement(text) if text else None
