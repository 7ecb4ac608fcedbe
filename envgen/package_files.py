"""The files of each installed package, as its installer recorded them in RECORD or in conda-meta."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
import posixpath
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from envgen.inventory import CONDA, Distribution, distributions
from envgen.text import read_or_empty

BYTECODE_DIRECTORY = "__pycache__"
#: Finds in a file's key its first part below site-packages, or else its first two parts.
_TOP_LEVEL = re.compile(r"^(?:.*?-packages/)?((?<=/)[^/]+|[^/]+(?:/[^/]+)?).*")


class RecordedFile(NamedTuple):
    #: None, or an empty hash, where the record gives none.
    size: int | None
    sha256: str


class InstalledPackage(Struct, frozen=True):
    #: As in an inventory.
    name: str
    version: str
    #: The file that lists the package's files. Like theirs, its path is a `path_key`.
    record: str
    #: Whether it came from a directory, a URL or a repository, and not from an index.
    is_direct: bool = False


class _CondaFile(Struct):
    path: str = msgspec.field(name="_path")
    size_in_bytes: int | None = None
    sha256: str | None = None
    sha256_in_prefix: str | None = None


class _CondaPaths(Struct):
    paths: list[_CondaFile] = []


class _CondaRecord(Struct):
    files: list[str] = []
    paths_data: _CondaPaths = msgspec.field(default_factory=_CondaPaths)


def path_key(relative_path: str) -> str:
    """Return the one spelling of a path from the prefix. Windows' records disagree on case and separators."""
    if sys.platform == "win32":
        relative_path = relative_path.replace("\\", "/").lower()
    return posixpath.normpath(relative_path)


def name_key(name: str) -> str:
    """Return a file name as a `path_key` spells it."""
    return name.lower() if sys.platform == "win32" else name


def is_bytecode(key: str) -> bool:
    return f"/{BYTECODE_DIRECTORY}/" in f"/{key}/"


def parents_of(keys: Iterable[str]) -> set[str]:
    """Return every directory that holds one of the files, at any depth."""
    parents: set[str] = set()
    for key in keys:
        parent = key.rpartition("/")[0]
        while parent and parent not in parents:
            parents.add(parent)
            parent = posixpath.dirname(parent)
    return parents


def sha256_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        while chunk := stream.read(2**18):
            digest.update(chunk)
    return digest.hexdigest()


def installed_packages(prefix: Path) -> list[InstalledPackage]:
    """List the conda packages, then the wheels. What a conda package brought counts once, as that package."""
    packages = []
    # A virtual environment keeps its nvcc in a conda prefix of its own.
    for record in [*prefix.glob("conda-meta/*-*-*.json"), *prefix.glob("toolkit/conda-meta/*-*-*.json")]:
        name, version, _ = record.stem.rsplit("-", 2)
        packages.append(InstalledPackage(CONDA + name, version, _key_in(prefix, record)))
    is_conda = (prefix / "conda-meta").is_dir()
    for distribution in distributions(prefix):
        installed_by_conda = is_conda and read_or_empty(distribution.path / "INSTALLER") in ("", "conda")
        if not installed_by_conda:
            packages.append(_wheel_package(prefix, distribution))
    return packages


def _wheel_package(prefix: Path, distribution: Distribution) -> InstalledPackage:
    record_name = "RECORD" if distribution.path.suffix == ".dist-info" else "installed-files.txt"
    record = _key_in(prefix, distribution.path / record_name)
    is_direct = (distribution.path / "direct_url.json").exists()
    return InstalledPackage(distribution.name, distribution.version, record, is_direct)


def recorded_files(prefix: Path, package: InstalledPackage) -> dict[str, RecordedFile]:
    """Return the package's files by `path_key`, without bytecode. An unreadable record lists nothing."""
    read = _conda_files if package.name.startswith(CONDA) else _wheel_files
    files = {}
    with suppress(OSError, ValueError, csv.Error):
        for path, file in read(prefix, package.record):
            key = path_key(path)
            if not is_bytecode(key) and not key.startswith(("../", "/")):
                files[key] = file
    return files


def files_of_packages(
    prefix: Path, names: Collection[str], among: Iterable[InstalledPackage] | None = None
) -> set[str]:
    """Return the `path_key`s of the files that only these packages own, with their records."""
    packages = installed_packages(prefix) if among is None else list(among)
    keys: set[str] = set()
    for package in packages:
        if package.name in names:
            keys |= _all_files(prefix, package)
    for _, shared in _shared_files(prefix, keys, [package for package in packages if package.name not in names]):
        keys -= shared.keys()
    return keys


def rival_packages(prefix: Path, files: Mapping[str, RecordedFile], ignored: Collection[str]) -> set[str]:
    """Return the installed packages that have other content in one of these files, if that is a module."""
    modules = {key for key in files if key.endswith((".py", ".so", ".pyd"))}
    others = [package for package in installed_packages(prefix) if package.name not in ignored]
    return {
        package.name
        for package, shared in _shared_files(prefix, modules, others)
        if any(file != files[key] for key, file in shared.items())
    }


def _shared_files(
    prefix: Path, keys: Collection[str], packages: Iterable[InstalledPackage]
) -> list[tuple[InstalledPackage, dict[str, RecordedFile]]]:
    """Return the packages that may own some of the files, each with those that it does."""
    # Only a record that names one of the same top-level directories can share a file. Parsing the others is slow.
    tops = {_TOP_LEVEL.sub(r"\1", key).encode(errors="replace").lower() for key in keys}
    return [
        (package, {key: file for key, file in recorded_files(prefix, package).items() if key in keys})
        for package in packages
        if tops and _may_list(prefix / package.record, tops)
    ]


def _all_files(prefix: Path, package: InstalledPackage) -> set[str]:
    keys = {package.record, *recorded_files(prefix, package)}
    if not package.name.startswith(CONDA):
        # Installers add files of their own to the metadata, and do not always list them.
        keys.update(_key_in(prefix, path) for path in (prefix / package.record).parent.rglob("*") if path.is_file())
    return keys


def _may_list(record: Path, names: Collection[bytes]) -> bool:
    try:
        content = record.read_bytes().lower()
    except OSError:
        return False
    return any(name in content for name in names)


def _key_in(prefix: Path, path: Path) -> str:
    return path_key(os.path.relpath(path, prefix))


def _conda_files(prefix: Path, record: str) -> Iterator[tuple[str, RecordedFile]]:
    root = posixpath.dirname(posixpath.dirname(record))
    data = msgspec.json.decode((prefix / record).read_bytes(), type=_CondaRecord)
    details = {file.path: file for file in data.paths_data.paths}
    for path in data.files:
        file = details.get(path) or _CondaFile(path)
        yield posixpath.join(root, path), RecordedFile(file.size_in_bytes, file.sha256_in_prefix or file.sha256 or "")


def _wheel_files(prefix: Path, record: str) -> Iterator[tuple[str, RecordedFile]]:
    lines = (prefix / record).read_text("utf-8", "surrogateescape").splitlines()
    directory = posixpath.dirname(record)
    rows: Iterable[list[str]]
    if record.endswith(".txt"):
        rows = ([line] for line in lines)
    else:
        rows = csv.reader(lines)
        directory = posixpath.dirname(directory)
    for row in filter(None, rows):
        path, digest, size = [*row, "", ""][:3]
        file = RecordedFile(int(size) if size.isdecimal() else None, _hex_digest(digest))
        yield posixpath.join(directory, path), file


def _hex_digest(digest: str) -> str:
    algorithm, _, encoded = digest.partition("=")
    if algorithm != "sha256":
        return ""
    try:
        return base64.urlsafe_b64decode(encoded + "==").hex()
    except ValueError:
        return ""
