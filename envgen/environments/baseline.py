"""What each file of an environment should hold: by the manifest, or else by its installer's record."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from envgen.environments.manifest import Manifest, ManifestEntry, digest_of, read_manifest
from envgen.environments.registry import EnvironmentRecord
from envgen.inventory import CONDA, read_json_object, site_directories
from envgen.matrix.rows import VARIANT
from envgen.package_files import InstalledPackage, installed_packages, path_key, recorded_files
from envgen.text import read_or_empty

# What uv and envgen write besides packages. Only an environment without a manifest needs this list.
_GENERATED = re.compile(
    r"\.gitignore|CACHEDIR\.TAG|pyvenv\.cfg|lib64|pip\.(conf|ini)|envgen-constraints\.txt|conda-meta/pinned"
    r"|(bin|scripts)/(activate(\.(bat|csh|fish|nu|ps1|xsh)|_this\.py)?|(deactivate|pydoc)\.bat|nvcc)"
    r"|(bin|scripts)/python[\d.w]*(\.exe)?|.*/site-packages/(_virtualenv\.(py|pth)|envgen-toolkit\.pth)"
    r"|cuda/bin/nvcc|toolkit/CACHEDIR\.TAG",
    re.IGNORECASE,
)
_GENERATED_IN = ("*", "bin/*", "Scripts/*", "conda-meta/*", "cuda/*/*", "toolkit/*")
# Activation scripts are finished moments after the guards.
_FINISHING_NS = 10**9


class Fork(Struct, frozen=True):
    """A locked package that the user replaced by their own build of it."""

    name: str
    files: tuple[str, ...]


class Baseline(Struct, frozen=True):
    #: By `path_key`. It also has the files of packages that were installed by hand.
    files: dict[str, ManifestEntry]
    #: The packages that envgen installed and that nobody has replaced or uninstalled.
    locked_packages: frozenset[str]
    forks: tuple[Fork, ...]
    #: False if the install was cut short, so that some packages have no record yet.
    is_complete: bool


def baseline_of(prefix: Path, environment_record: EnvironmentRecord | None) -> Baseline:
    manifest = read_manifest(prefix)
    if manifest:
        return _from_manifest(prefix, manifest)
    return _from_records(prefix, environment_record)


def is_unchanged(path: str | Path, status: os.stat_result, entry: ManifestEntry) -> bool:
    """Compare by size and modification time, and by content only where those have changed."""
    same_size = entry.size in (None, status.st_size)
    # An installer's record has no tail, and tells only when the install ended.
    is_from_record = entry.tail is None
    same_time = status.st_mtime_ns == entry.mtime_ns or (is_from_record and status.st_mtime_ns < entry.mtime_ns)
    if same_size and same_time:
        return True
    with suppress(OSError):
        return digest_of(path) == entry.sha256
    return False


def edited_files(prefix: Path, package: InstalledPackage) -> list[str]:
    """Return the keys of the package's files that differ from its installer's record."""
    edited = []
    for key, entry in _entries_of(prefix, package).items():
        with suppress(OSError):
            if entry.sha256 and not is_unchanged(prefix / key, os.lstat(prefix / key), entry):
                edited.append(key)
    return edited


def is_own_build(prefix: Path, package: InstalledPackage) -> bool:
    """Return whether a wheel was built on this machine, or has a local tag that no index of PyTorch's has."""
    origin = read_json_object((prefix / package.record).with_name("direct_url.json"))
    is_built_here = "dir_info" in origin and "editable" not in origin["dir_info"]
    return not package.name.startswith(CONDA) and (is_built_here or _has_own_tag(package))


def _from_manifest(prefix: Path, manifest: Manifest) -> Baseline:
    files = dict(manifest.files)
    locked_versions = {package.name: package.version for package in manifest.packages}
    sealed = set(manifest.packages)
    locked, forks = set(), []
    for package in installed_packages(prefix):
        if package in sealed and _has_same_record(prefix, package, manifest):
            locked.add(package.name)
            continue
        own_files = _entries_of(prefix, package)
        if package.name in locked_versions and _is_fork(package, locked_versions[package.name], own_files, files):
            forks.append(Fork(package.name, tuple(own_files)))
        files.update(own_files)
    return Baseline(files, frozenset(locked), tuple(forks), is_complete=True)


def _has_same_record(prefix: Path, package: InstalledPackage, manifest: Manifest) -> bool:
    """A record that is gone counts as the same: that is damage, and no other install."""
    record = prefix / package.record
    if package.record not in manifest.files or not record.exists():
        return True
    return is_unchanged(record, record.lstat(), manifest.files[package.record])


def _is_fork(
    package: InstalledPackage,
    locked_version: str,
    own_files: Mapping[str, ManifestEntry],
    locked_files: Mapping[str, ManifestEntry],
) -> bool:
    """Another published version is no fork, and neither is the same wheel installed again."""
    if package.is_direct:
        return True
    if package.version != locked_version:
        return _has_own_tag(package)
    metadata = posixpath.dirname(package.record)
    for key, entry in own_files.items():
        # Each installer writes its own metadata and scripts.
        is_content = "site-packages/" in key and not key.startswith(metadata)
        if is_content and entry.sha256 and (key not in locked_files or locked_files[key].sha256 != entry.sha256):
            return True
    return False


def _has_own_tag(package: InstalledPackage) -> bool:
    """Whether the version has a local tag, as in 1.0+mine, that is not one of PyTorch's variants."""
    _, _, tag = package.version.partition("+")
    return bool(tag) and not re.fullmatch(VARIANT, tag)


def _entries_of(prefix: Path, package: InstalledPackage) -> dict[str, ManifestEntry]:
    try:
        installed_at = (prefix / package.record).stat().st_mtime_ns
    except OSError:
        return {}
    entries = {package.record: ManifestEntry(package.name, None, installed_at, "")}
    for key, recorded in recorded_files(prefix, package).items():
        # A symlink's record describes the file that it points to.
        size = None if (prefix / key).is_symlink() else recorded.size
        entries[key] = ManifestEntry(package.name, size, installed_at, recorded.sha256)
    return entries


def _from_records(prefix: Path, environment_record: EnvironmentRecord | None) -> Baseline:
    installed = environment_record.installed if environment_record else {}
    finished_at = _finishing_time(prefix)
    files = {key: ManifestEntry("", None, finished_at, "") for key in _generated_files(prefix)}
    locked, forks = set(), []
    for package in installed_packages(prefix):
        own_files = _entries_of(prefix, package)
        was_locked = package.name in installed
        if environment_record and was_locked and _was_forked(prefix, package, environment_record, finished_at):
            forks.append(Fork(package.name, tuple(own_files)))
        elif installed.get(package.name) == package.version and not _gave_way(prefix, own_files):
            locked.add(package.name)
        for key, entry in own_files.items():
            if key in files and files[key].package:
                # Of two packages that own one file, either may have written it last.
                entry = ManifestEntry(entry.package, None, max(entry.mtime_ns, finished_at), entry.sha256)
            files[key] = entry
    return Baseline(files, frozenset(locked), tuple(forks), is_complete=bool(installed))


def _finishing_time(prefix: Path) -> int:
    guards = [prefix / name for name in ("envgen-constraints.txt", "pip.conf", "pip.ini")]
    times = [guard.stat().st_mtime_ns for guard in guards if guard.exists()]
    if not times:
        return 2**63
    return min(times) + _FINISHING_NS


def _generated_files(prefix: Path) -> list[str]:
    candidates = [path for pattern in _GENERATED_IN for path in prefix.glob(pattern)]
    candidates += [path for site in site_directories(prefix) for path in site.iterdir()]
    generated = []
    for path in candidates:
        key = path_key(os.path.relpath(path, prefix))
        is_toolkit_link = key.startswith("cuda/") and path.is_symlink()
        if is_toolkit_link or _GENERATED.fullmatch(key):
            generated.append(key)
    return generated


def _was_forked(
    prefix: Path, package: InstalledPackage, environment_record: EnvironmentRecord, finished_at: int
) -> bool:
    record = prefix / package.record
    if not record.exists() or record.stat().st_mtime_ns <= finished_at:
        return False
    # envgen compiles these from their sdists last of all.
    has_compiled = "requirements-compiled.txt" in environment_record.lock.locked
    if has_compiled and read_or_empty(record.with_name("INSTALLER")) == "uv":
        return False
    return package.is_direct or package.version == environment_record.installed[package.name] or _has_own_tag(package)


def _gave_way(prefix: Path, files: Mapping[str, ManifestEntry]) -> bool:
    """Whether a locked wheel took the place of this conda package, whose record stays behind."""
    is_conda = any(key.startswith("conda-meta/") for key in files)
    metadata = [key for key in files if key.endswith((".dist-info/METADATA", ".dist-info/metadata"))]
    return is_conda and not all((prefix / key).exists() for key in metadata)
