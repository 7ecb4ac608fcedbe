"""The packages of a lock, whichever backend wrote it."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from envgen.inventory import CONDA
from envgen.lockfiles.requirements import (
    COMPILED_FILE,
    DEV_FILES,
    LockedRequirement,
    all_entries,
    parse_entries,
    path_of,
)
from envgen.project.local_packages import metadata_hash
from envgen.project.locks import Lock, text_hash


def local_packages(lock: Lock) -> list[Path]:
    """Return the files and directories that the lock installs from this machine."""
    urls = [entry.url or "" for entry in _entries(lock)]
    return [path_of(url, lock.path) for url in urls if url.startswith("file:")]


def packages_in(lock: Lock) -> dict[str, str]:
    """Return the versions by name, named as in an inventory.

    A git package has its commit, and a local directory is left out.
    """
    versions = {}
    for entry in _entries(lock):
        if entry.name:
            commit = (entry.url or "").rpartition("@")[2][-40:]
            versions[entry.name] = entry.release or commit
    if lock.metadata.backend != "pip":
        from envgen.lockfiles.conda_lock import locked_packages

        for name, package in locked_packages([lock]).items():
            versions[CONDA + name] = package.version
    return versions


def fingerprints(lock: Lock) -> dict[str, str]:
    """Return for each package a text that changes whenever other files would be installed.

    The keys are names, as in an inventory, or else the `file:` URL of a local package.
    """
    found = {}
    for entry in _entries(lock):
        declared = ""
        if entry.editable:
            declared = metadata_hash(path_of(entry.url or "", lock.path))
        found[entry.key] = text_hash(f"{entry} {declared}")[:16]
    if lock.metadata.backend != "pip":
        from envgen.lockfiles.conda_lock import locked_packages

        for name, package in locked_packages([lock]).items():
            found[CONDA + name] = package.sha256[:16]
    return found


def without_dev(lock: Lock) -> Lock:
    """Return the lock without the packages that only the dependency groups need."""
    metadata = replace(
        lock.metadata,
        locked={name: digest for name, digest in lock.metadata.locked.items() if name not in DEV_FILES},
        direct=tuple(package for package in lock.metadata.direct if not package.dev),
        package_count=lock.metadata.package_count
        - sum(len(parse_entries(lock.files.get(name, ""))) for name in DEV_FILES),
    )
    return Lock(lock.path, metadata, {name: text for name, text in lock.files.items() if name not in DEV_FILES})


def _entries(lock: Lock) -> list[LockedRequirement]:
    return [*all_entries(lock.files), *parse_entries(lock.files.get(COMPILED_FILE, ""))]
