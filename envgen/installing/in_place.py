"""Changing an environment in place: stage what comes, and swap it for what goes, in one patch."""

from __future__ import annotations

import posixpath
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.backends.protocol import Installer
from envgen.backends.wheels.preload import HOOK_FILES, cxx_runtime, install_hook
from envgen.environments import guards
from envgen.environments.audit import Audit
from envgen.environments.jobs import refuse_if_in_use
from envgen.environments.manifest import Manifest, seal, write_manifest
from envgen.environments.patch import Patch, files_under
from envgen.environments.registry import Environment, EnvironmentRecord, previous_of, work_directory
from envgen.environments.swap import claim_prefix, keep_aside
from envgen.environments.user_files import new_kept_path, user_files_among
from envgen.installing.destination import Destination
from envgen.installing.difference import Difference
from envgen.installing.scope import reaches_everything
from envgen.inventory import CONDA, distributions, inventory, site_directories
from envgen.matrix.loading import load_matrix
from envgen.package_files import (
    RecordedFile,
    files_of_packages,
    installed_packages,
    parents_of,
    path_key,
    recorded_files,
    rival_packages,
)
from envgen.progress import Progress
from envgen.project.locks import Lock

_MODULE_FILE = re.compile(r"(.*?/\w+)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")


class Patched(Struct, frozen=True, kw_only=True):
    environment: Environment
    #: The packages that came, changed or went. It is None if the change can affect any package.
    touched: frozenset[str] | None
    #: The packages that came or changed.
    arrived: frozenset[str]
    #: The hand-installed packages that went, each with the reason.
    conflicts: dict[str, str]
    #: Where the user's files are that could not stay.
    kept: Path | None


def change_in_place(
    destination: Destination,
    lock: Lock,
    record: EnvironmentRecord,
    difference: Difference,
    audit: Audit,
    installer: Installer,
    progress: Progress,
) -> Patched | None:
    """Make the environment match the lock, with this record. Return None, with nothing changed, if that cannot work."""
    prefix, changes, present = destination.prefix, destination.changes, destination.present
    assert present
    claim_prefix(changes, prefix)
    patch = Patch(prefix, changes.scratch(work_directory(prefix), "patch"))
    patch.new.mkdir(parents=True)
    if not installer.stage_changes(lock, difference.keys, patch.new, prefix):
        return None

    arrived = inventory(patch.new)
    conflicts = {**difference.conflicts, **_overwritten(patch, present, {*difference.leaving, *arrived})}
    leaving = {*difference.leaving, *conflicts, *arrived}
    if _has_rival(prefix, prefix, leaving, present):
        return None
    outgoing = _outgoing_files(prefix, leaving, difference.manifest)
    is_wide = reaches_everything(patch, outgoing, difference.keys) or _checks_differ(present.record, record)
    is_wide = is_wide or _has_rival(prefix, patch.new, leaving, present)
    if _disturbs_jobs(prefix, leaving):
        refuse_if_in_use(prefix, destination.policy.force)

    outgoing |= _stage_generated_files(patch, present, record, leaving)
    _stage_manifest(patch, difference.manifest, leaving, outgoing, audit)
    staying = {name: version for name, version in present.record.installed.items() if name not in leaving}
    installed = {name: version for name, version in staying.items() if name not in difference.adopted} | arrived
    record = replace(record, installed=installed)
    Environment(patch.new, record).save()

    outgoing |= _stranded_files(patch, outgoing, difference.manifest, audit)
    left = changes.patch(patch, outgoing, new_kept_path(prefix), keep_at=previous_of(prefix))
    # The new activation scripts were made from the old ones, and so have the user's edits.
    replaced = [path for path in left if path not in present.kind.activation_files()]
    kept = keep_aside(changes, user_files_among(replaced, audit), patch.old, prefix, progress)
    return Patched(
        environment=Environment(prefix, record),
        touched=None if is_wide else frozenset(leaving),
        arrived=frozenset(arrived),
        conflicts=conflicts,
        kept=kept,
    )


def _overwritten(patch: Patch, present: Environment, replaced: Collection[str]) -> dict[str, str]:
    """Return the hand-installed packages that have other content in a file which is about to come."""
    known = {*present.record.installed, *replaced}
    hand_installed = [package for package in installed_packages(patch.prefix) if package.name not in known]
    conflicts = {}
    for package in installed_packages(patch.new) if hand_installed else ():
        coming = recorded_files(patch.new, package)
        for other in hand_installed:
            own = recorded_files(patch.prefix, other)
            shared = [key for key in own.keys() & coming.keys() if own[key] != coming[key]]
            # Careless wheels share a README or a directory of tests.
            if any(key.endswith((".so", ".pyd")) or _is_own_module(key, package.name) for key in shared):
                conflicts[other.name] = f"has the same files as {package.name}"
    return conflicts


def _has_rival(prefix: Path, root: Path, changing: Collection[str], present: Environment) -> bool:
    """Return whether a changing package under `root` and a locked one that stays differ in a module that both own.

    The file then has the content of only one of them.
    """
    files: dict[str, RecordedFile] = {}
    for package in installed_packages(root):
        if package.name in changing:
            files |= recorded_files(root, package)
    return not rival_packages(prefix, files, ignored=changing).isdisjoint(present.record.installed)


def _is_own_module(key: str, name: str) -> bool:
    return key.lower().endswith(f"-packages/{name.replace('-', '_')}/__init__.py")


def _outgoing_files(prefix: Path, names: Collection[str], manifest: Manifest) -> set[str]:
    keys = files_of_packages(prefix, names)
    # A package whose record is gone is known only to the manifest.
    without_record = {package.name for package in manifest.packages if not (prefix / package.record).exists()}
    without_record -= inventory(prefix).keys()
    return keys | {key for key, entry in manifest.files.items() if entry.package in without_record.intersection(names)}


def _checks_differ(before: EnvironmentRecord, after: EnvironmentRecord) -> bool:
    old, new = before.lock, after.lock
    has_same_packages = (old.preload, old.on_cpu, old.uses_cuda) == (new.preload, new.on_cpu, new.uses_cuda)
    return not has_same_packages or before.variables != after.variables


def _disturbs_jobs(prefix: Path, leaving: Collection[str]) -> bool:
    """Return whether an installed package is replaced or removed. A running job does not notice a new one."""
    return any(name in leaving for name in inventory(prefix))


def _stage_generated_files(
    patch: Patch, present: Environment, record: EnvironmentRecord, leaving: Collection[str]
) -> set[str]:
    """Stage the guard, the import hook and the activation files, where they change. Return the keys of those to go."""
    prefix, before = patch.prefix, present.record
    if any(name.removeprefix(CONDA) in (*load_matrix().family, "pytorch") for name in leaving):
        coming = distributions(patch.new)
        replaced = {*leaving, *(distribution.name for distribution in coming)}
        staying = [distribution for distribution in distributions(prefix) if distribution.name not in replaced]
        guards.write_constraints(patch.new, [*staying, *coming])

    if record.variables != before.variables:
        for path in present.kind.activation_files():
            (patch.new / path).parent.mkdir(exist_ok=True)
            shutil.copy(prefix / path, patch.new / path)
        present.kind.change_variables(patch.new, before.variables, record.variables)

    if record.lock.preload == before.lock.preload:
        return set()
    sites = [site.relative_to(prefix) for site in site_directories(prefix)]
    if libraries := {**cxx_runtime(prefix), **record.lock.preload}:
        install_hook(libraries, [patch.new / site for site in sites])
    return {path_key(f"{site.as_posix()}/{name}") for site in sites for name in HOOK_FILES}


def _stage_manifest(
    patch: Patch, before: Manifest, leaving: Collection[str], outgoing: Collection[str], audit: Audit
) -> None:
    staged = seal(patch.new)
    files = {key: entry for key, entry in before.files.items() if key not in outgoing and entry.package not in leaving}
    edited = set(map(path_key, audit.edited))
    for key, entry in staged.files.items():
        # An activation script that the user has edited must go on counting as theirs.
        is_carried_edit = key in edited and key in files and "activate" in key
        if not is_carried_edit:
            files[key] = entry
    packages = [package for package in before.packages if package.name not in leaving]
    write_manifest(patch.new, Manifest(packages=[*packages, *staged.packages], files=files))


def _stranded_files(patch: Patch, outgoing: Collection[str], manifest: Manifest, audit: Audit) -> set[str]:
    """Return the user's files that would hide a module that comes, or keep one that goes importable."""
    in_site = [path for path in audit.added if "-packages/" in path]
    if not in_site:
        return set()
    incoming = list(map(path_key, files_under(patch.new)))
    staying = [key for key in manifest.files if key not in outgoing]
    vacated = parents_of(outgoing) - parents_of([*staying, *incoming])
    modules = set(filter(None, map(_module_of, incoming)))
    stranded: set[str] = set()
    for path in in_site:
        is_directory = (patch.prefix / path).is_dir() and not (patch.prefix / path).is_symlink()
        keys = list(map(path_key, files_under(patch.prefix, f"{path}/") if is_directory else [path]))
        if path_key(posixpath.dirname(path)) in vacated or modules.intersection(map(_module_of, keys)):
            stranded.update(keys)
    return stranded


def _module_of(key: str) -> str | None:
    """Return the path of the module that the file makes importable, whichever of its forms that is."""
    module = _MODULE_FILE.fullmatch(key)
    return module[1] if module else None
