"""The manifest: every file that an environment had when envgen finished installing it."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from envgen.package_files import (
    BYTECODE_DIRECTORY,
    InstalledPackage,
    RecordedFile,
    installed_packages,
    path_key,
    recorded_files,
    sha256_of,
)
from envgen.system.paths import write_atomically

FORMAT = 1
MANIFEST_FILE = "envgen-files.json"
#: A library of this size stays linked to the cache. Such libraries are nine tenths of a CUDA environment.
LARGE_BYTES = 2**20
_TAIL_BYTES = 32
# How ELF, PE, static and Mach-O binaries begin.
_LIBRARY_MAGIC = (b"\x7fELF", b"MZ", b"!<arch>", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class ManifestEntry(Struct, frozen=True, array_like=True):
    #: The package that owns the file. It is empty for a generated file, such as an activation script.
    package: str
    size: int | None
    #: A file with this modification time is taken to be unchanged.
    mtime_ns: int
    #: Of the content, or of a symlink's target.
    sha256: str
    #: A checksum of the last bytes. An edit that shortens a file keeps them, and truncation does not.
    tail: int | None = None


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    packages: list[InstalledPackage]
    #: By `path_key`.
    files: dict[str, ManifestEntry]


def read_manifest(prefix: Path) -> Manifest | None:
    """Return None if the environment has no usable manifest. The installers' own records then serve."""
    with suppress(OSError, msgspec.DecodeError):
        manifest = msgspec.json.decode((prefix / MANIFEST_FILE).read_bytes(), type=Manifest)
        if manifest.format == FORMAT:
            return manifest
    return None


def write_manifest(prefix: Path, manifest: Manifest) -> None:
    write_atomically(prefix / MANIFEST_FILE, msgspec.json.encode(manifest))


def seal(prefix: Path, carried: Collection[str] = ()) -> Manifest:
    """Give a new environment its own copy of every file but the large libraries, and return its manifest.

    uv and rattler hard-link from their caches. An edit through such a link would reach every other environment.
    `carried` names the top-level directories that are the user's.
    """
    packages = installed_packages(prefix)
    owners = {}
    for package in packages:
        owners[package.record] = package.name, RecordedFile(None, "")
        for key, recorded in recorded_files(prefix, package).items():
            owners[key] = package.name, recorded
    files = {}
    users_directories = set(map(path_key, carried))
    for key, path in _walk(str(prefix), ""):
        if key.partition("/")[0] in users_directories:
            continue
        owner, recorded = owners.get(key, ("", RecordedFile(None, "")))
        files[key] = _seal_file(path, owner, recorded)
    return Manifest(packages=packages, files=files)


def digest_of(path: str | Path) -> str:
    """Return the hash that a manifest holds for this file or symlink."""
    if os.path.islink(path):  # noqa: PTH114
        return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()  # noqa: PTH115
    return sha256_of(path)


def tail_of(path: str | Path) -> int:
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        stream.seek(max(os.fstat(stream.fileno()).st_size - _TAIL_BYTES, 0))
        return zlib.crc32(stream.read(_TAIL_BYTES))


def _walk(directory: str, relative: str) -> Iterator[tuple[str, str]]:
    """Yield the key and path of each file and symlink. Plain strings save a third of a second on torch."""
    with os.scandir(directory) as scanned:
        entries = list(scanned)
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield path_key(relative + entry.name), entry.path
        elif entry.name != BYTECODE_DIRECTORY:
            yield from _walk(entry.path, f"{relative}{entry.name}/")


def _seal_file(path: str, owner: str, recorded: RecordedFile) -> ManifestEntry:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        digest = digest_of(path) if stat.S_ISLNK(status.st_mode) else ""
        return ManifestEntry(owner, status.st_size, status.st_mtime_ns, digest)
    if status.st_nlink > 1 and not _share_read_only(path, status):
        _unshare(path, status)
        status = os.lstat(path)
    # The installers have just checked these hashes. A file that was rewritten since has another size.
    digest = recorded.sha256 if recorded.size == status.st_size else ""
    return ManifestEntry(owner, status.st_size, status.st_mtime_ns, digest or sha256_of(path), tail_of(path))


def _share_read_only(path: str, status: os.stat_result) -> bool:
    """Make a large library read-only. Return False if the file must not stay shared."""
    if status.st_size < LARGE_BYTES:
        return False
    with Path(path).open("rb") as stream:
        if not stream.read(8).startswith(_LIBRARY_MAGIC):
            return False
    try:
        if status.st_mode & _WRITE_PERMISSIONS:
            Path(path).chmod(stat.S_IMODE(status.st_mode) & ~_WRITE_PERMISSIONS)
    except PermissionError:
        return False
    return True


def _unshare(path: str, status: os.stat_result) -> None:
    """Replace a hard link by a copy. The modification time stays, since bytecode is checked against it."""
    copy = f"{path}.envgen-copy"
    shutil.copyfile(path, copy)
    os.chmod(copy, stat.S_IMODE(status.st_mode))  # noqa: PTH101
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace(copy, path)  # noqa: PTH105
