"""Making the swap, as one patch."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from envgen.backends.protocol import Context
from envgen.backends.wheels.install import WheelInstaller
from envgen.backends.wheels.preload import HOOK_FILES, cxx_runtime, install_hook, installed_hook
from envgen.backends.wheels.tools import wheel_selector
from envgen.environments.baseline import edited_files, is_own_build
from envgen.environments.jobs import refuse_if_in_use
from envgen.environments.manifest import seal
from envgen.environments.patch import Patch, files_under, move_files
from envgen.environments.transaction import Transaction
from envgen.environments.user_files import copy_files, new_kept_path
from envgen.inventory import CONDA, distributions, site_directories
from envgen.matrix.loading import load_matrix
from envgen.mending.site import Site
from envgen.mending.swap import Swap
from envgen.package_files import InstalledPackage, files_of_packages, is_bytecode, path_key, recorded_files
from envgen.progress import Progress
from envgen.project.locks import Lock
from envgen.text import join_first


def apply_swap(changes: Transaction, site: Site, swap: Swap, lock: Lock, context: Context, force: bool) -> Path | None:
    """Download and stage what comes, and swap it for what goes. Return where any files of the user's are kept."""
    changes.make_folder(site.work)
    patch = Patch(site.root, changes.scratch(site.work, "patch"))
    arrived = _stage(patch, site, swap, lock, context)

    installed = site.installed()
    names = {*swap.leaving, *arrived}
    # Conda's record of a package that a wheel replaces stays, as with pip. Otherwise conda would install it again.
    overlaid = [package for package in _conda_owners(site, installed, names) if package.name not in names]
    names.update(package.name for package in overlaid)
    outgoing = files_of_packages(site.root, names, installed) - {package.record for package in overlaid}
    leaving = [package for package in installed if package.name in names]
    if leaving:
        refuse_if_in_use(site.root, force)

    users_files = {key for package in leaving for key in _users_files(site, package)}
    unrecorded, abandoned = _strays(site, names, outgoing)
    kept = site.work / "kept" / new_kept_path(site.root).name
    left = changes.patch(patch, {*outgoing, *unrecorded, *abandoned}, kept)
    # Whatever else was in the way belongs to no package.
    known = (outgoing | abandoned) - users_files
    to_keep = [path for path in left if path_key(path) not in known and not is_bytecode(path)]
    return _keep(changes, patch, to_keep, kept, context.progress)


def _stage(patch: Patch, site: Site, swap: Swap, lock: Lock, context: Context) -> list[str]:
    """Fill the patch with the arriving packages, laid out as the site is. Return their names."""
    patch.new.mkdir(parents=True)
    has_torch = any(entry.name == "torch" for entry in swap.arriving)
    installer = WheelInstaller(lock, wheel_selector(context), context, only={entry.key for entry in swap.arriving})
    installer.stage(site.python, patch.new, lock.metadata.download_bytes if has_torch else 0)
    seal(patch.new)
    names = [distribution.name for distribution in distributions(patch.new)]

    packages = patch.new / site.packages.relative_to(site.root)
    for staged in site_directories(patch.new):
        if staged != packages:
            move_files(files_under(staged), staged, packages)
    if libraries := {**(cxx_runtime(site.root) if has_torch else {}), **lock.metadata.preload}:
        install_hook({**installed_hook(site.packages), **libraries}, [packages])
    return names


def _conda_owners(site: Site, installed: list[InstalledPackage], names: Collection[str]) -> list[InstalledPackage]:
    """Return the conda packages that have installed one of these Python packages."""
    wheels = {package.name for package in installed}
    metadata = [
        found.path.name for found in distributions(site.root) if found.name in names and found.name not in wheels
    ]
    owners = []
    for package in installed if metadata else ():
        if package.name.startswith(CONDA):
            record = (site.root / package.record).read_text("utf-8", "replace")
            if any(f"site-packages/{name}" in record for name in metadata):
                owners.append(package)
    return owners


def _users_files(site: Site, package: InstalledPackage) -> list[str]:
    """Return the package's files that no download would bring back."""
    if is_own_build(site.root, package):
        return list(recorded_files(site.root, package))
    return edited_files(site.root, package)


def _strays(site: Site, names: Collection[str], outgoing: Collection[str]) -> tuple[set[str], set[str]]:
    """Return the unrecorded files in the directories of a torch that goes, and what pip has left of an earlier one."""
    unrecorded: set[str] = set()
    abandoned: set[str] = set()
    for name in set(load_matrix().family).intersection(names):
        for directory in site.directories:
            relative = directory.relative_to(site.root).as_posix()
            if not (directory / name).is_symlink():
                unrecorded.update(map(path_key, files_under(site.root, f"{relative}/{name}/")))
            # pip renames what it is about to remove, and an interrupted run leaves it so.
            for pattern in (f"~{name[1:]}", f"~{name[1:]}-*-info"):
                for path in filter(Path.is_dir, directory.glob(pattern)):
                    abandoned.update(map(path_key, files_under(site.root, f"{relative}/{path.name}/")))
    return unrecorded.difference(outgoing), abandoned


def _keep(changes: Transaction, patch: Patch, paths: list[str], kept: Path, progress: Progress) -> Path | None:
    # Packages share the empty `__init__.py` of a namespace.
    paths = [path for path in paths if (patch.old / path).lstat().st_size and not path.endswith(HOOK_FILES)]
    if not paths:
        return None
    copies = changes.scratch(patch.directory.parent)
    copy_files(paths, patch.old, copies)
    changes.make_folder(kept.parent)
    changes.move(copies, kept)
    progress.warn(f"These may be your own work, and are kept in {kept}: {join_first(paths, 3)}.")
    return kept
