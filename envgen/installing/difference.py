"""How an environment differs from a lock, and whether it can be changed in place."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import Struct

from envgen.backends.toolkit import SIDE_LOCK_FILE
from envgen.environments.audit import Audit
from envgen.environments.drift import Drift
from envgen.environments.manifest import Manifest, read_manifest
from envgen.environments.registry import Environment
from envgen.installing.hand_installed import conflicting_packages, still_needed
from envgen.inventory import CONDA, distributions, inventory, read_json_object
from envgen.lockfiles.packages import fingerprints, packages_in
from envgen.lockfiles.requirements import COMPILED_FILE, parse_entries, path_of
from envgen.package_files import parents_of, path_key
from envgen.project.locks import Lock
from envgen.sources.addresses import local_path
from envgen.sources.indexes import RUNTIME

_TORCH = ("torch", f"{CONDA}pytorch", f"{CONDA}pytorch-cpu")


class Difference(Struct, frozen=True, kw_only=True):
    """What must change for an environment to match a lock."""

    #: The `fingerprints` keys of the packages that come, change or go.
    keys: frozenset[str]
    #: The installed packages that go or are replaced, named as in an inventory.
    leaving: frozenset[str]
    #: The hand-installed packages among them, each with its conflict.
    conflicts: Mapping[str, str]
    #: The packages that the lock no longer has, and that stay because a hand-installed one needs them.
    adopted: frozenset[str]
    manifest: Manifest


def difference_from(present: Environment, lock: Lock, drift: Drift, audit: Audit) -> Difference | None:
    """Return what to change in place, or None if only a new environment will do."""
    before, after = present.record.fingerprints, fingerprints(lock)
    manifest = read_manifest(present.prefix)
    if manifest is None or not before or drift.swapped or not _has_same_base(present, lock):
        return None
    damaged = _damaged_packages(present, audit, manifest)
    if damaged is None:
        return None

    names = _installed_names(present.prefix, lock, {*before, *after})
    keys = {key for key in {*before, *after} if before.get(key) != after.get(key) or names[key] in damaged}
    if damaged - set(names.values()) or not _can_change(keys, lock):
        return None

    gone = {names[key] for key in keys if key not in after}
    hand_installed = drift.added.keys() - {names[key] for key in after}
    new_versions = {name: version for name, version in packages_in(lock).items() if name in keys}
    python, changes_torch = lock.metadata.target.python, not keys.isdisjoint(_TORCH)
    conflicts = conflicting_packages(present.prefix, hand_installed, new_versions, python, changes_torch)
    adopted = gone & still_needed(present.prefix, hand_installed - conflicts.keys())
    leaving = ({names[key] for key in keys} - adopted) | conflicts.keys()
    if _lies_behind_symlink(leaving, manifest, audit):
        return None
    return Difference(
        keys=frozenset(keys),
        leaving=frozenset(leaving),
        conflicts=conflicts,
        adopted=frozenset(adopted),
        manifest=manifest,
    )


def _has_same_base(present: Environment, lock: Lock) -> bool:
    """Return whether the environment has the lock's Python, nvcc and compiled packages."""
    old, new = present.record.lock, lock.metadata
    if (old.backend, old.target.python, old.toolkit) != (new.backend, new.target.python, new.toolkit):
        return False
    has_same_files = all(old.locked.get(name) == new.locked.get(name) for name in (SIDE_LOCK_FILE, COMPILED_FILE))
    return has_same_files and present.python.exists()


def _can_change(keys: Collection[str], lock: Lock) -> bool:
    """Return whether nothing that stays was made for one of these packages."""
    if f"{CONDA}python" in keys:
        return False
    compiled = [entry.key for entry in parse_entries(lock.files.get(COMPILED_FILE, ""))]
    if compiled and any(key in _TORCH or key in compiled for key in keys):
        return False
    # CUDA_HOME is made of links into NVIDIA's packages.
    return not (lock.metadata.toolkit and any(key.startswith(CONDA) or RUNTIME.fullmatch(key) for key in keys))


def _damaged_packages(present: Environment, audit: Audit, manifest: Manifest) -> set[str] | None:
    """Return the locked wheels that are not as they were installed, or None if anything else is not."""
    installed = inventory(present.prefix)
    names = {name for name, version in present.record.installed.items() if installed.get(name) != version}
    names.update(fork.name for fork in audit.forks)
    for path in (*audit.missing, *audit.truncated):
        entry = manifest.files.get(path_key(path))
        names.add(entry.package if entry else "")
    return None if any(not name or name.startswith(CONDA) for name in names) else names


def _installed_names(prefix: Path, lock: Lock, keys: Collection[str]) -> dict[str, str]:
    """Return the name under which each key is installed. That of a local package is known by where it came from."""
    names = {key: key for key in keys}
    paths = {path_of(key, lock.path).resolve(): key for key in keys if key.startswith("file:")}
    for distribution in distributions(prefix) if paths else ():
        origin = local_path(str(read_json_object(distribution.path / "direct_url.json").get("url", "")))
        if origin and origin.resolve() in paths:
            names[paths[origin.resolve()]] = distribution.name
    return names


def _lies_behind_symlink(names: Collection[str], manifest: Manifest, audit: Audit) -> bool:
    """Return whether the user has moved a directory of these packages to another disk, and left a symlink."""
    if not audit.added:
        return False
    directories = parents_of(key for key, entry in manifest.files.items() if entry.package in names)
    return any(path_key(path) in directories for path in audit.added)
