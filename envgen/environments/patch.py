"""Changing an environment in place, by moving files out of it and into it.

A patch works in a directory on the environment's file system. The files to come are staged in `new`, and those that
leave go to `old`. Each file moves by one rename, so a patch that was cut short can be reverted from what lies where.
Directories are never renamed: in a container, that fails for those of the image.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from envgen.package_files import (
    BYTECODE_DIRECTORY,
    files_of_packages,
    installed_packages,
    is_bytecode,
    parents_of,
    path_key,
)
from envgen.system.files import rename
from envgen.system.paths import write_atomically

#: Marks an earlier state that holds only the files which a patch has replaced.
PARTIAL_FILE = ".envgen-partial"
#: envgen rewrites its record after the patch, and that is no edit of the user's.
_OWN_FILES = ("envgen.json",)
#: The directories that stay when they are empty.
_SKELETON = re.compile(r"(?i)bin|scripts|include|conda-meta|.*/(site|dist)-packages")


class Patch(Struct, frozen=True):
    prefix: Path
    directory: Path

    @property
    def new(self) -> Path:
        return self.directory / "new"

    @property
    def old(self) -> Path:
        return self.directory / "old"

    @property
    def incoming_file(self) -> Path:
        """Lists the staged files. It exists from before the first move, until they have been taken back."""
        return self.directory / "incoming.json"


def apply_patch(patch: Patch, outgoing: Collection[str]) -> list[str]:
    """Move out the files of these `path_key`s, and move in the staged ones. Return every path that has left.

    That includes their bytecode, and whatever was in the way of a staged file.
    """
    incoming = [path for path in files_under(patch.new) if path != PARTIAL_FILE]
    keys = {*outgoing, *map(path_key, _in_the_way(patch.prefix, incoming))}
    leaving = existing_files(patch.prefix, keys)
    write_atomically(patch.incoming_file, msgspec.json.encode([os.fsencode(path) for path in incoming]))
    patch.old.mkdir()
    (patch.old / PARTIAL_FILE).touch()
    move_files(leaving, patch.prefix, patch.old)
    _remove_emptied(patch.prefix, leaving)
    move_files(incoming, patch.new, patch.prefix)
    return leaving


def revert_patch(patch: Patch, kept: Path) -> list[str]:
    """Put every file back. It is safe to repeat, should it be cut short itself.

    After a kill, the user may have gone on working. What they wrote in the way goes to `kept`, and is returned.
    """
    users_files = _withdraw_later_installs(patch, kept)
    if patch.incoming_file.exists():
        users_files += _withdraw(patch, kept)
        patch.incoming_file.unlink()
    returning = [path for path in files_under(patch.old) if path != PARTIAL_FILE]
    in_the_way = list(_in_the_way(patch.prefix, returning))
    for path in filter(is_bytecode, in_the_way):
        (patch.prefix / path).unlink()
    in_the_way = [path for path in in_the_way if not is_bytecode(path)]
    move_files(in_the_way, patch.prefix, kept)
    _remove_emptied(patch.prefix, in_the_way)
    move_files(returning, patch.old, patch.prefix)
    return [*users_files, *in_the_way]


def _withdraw_later_installs(patch: Patch, kept: Path) -> list[str]:
    """Move aside, whole, each package of the patch that the user has installed again since. Return their records.

    Its files would otherwise mix with those of the release that returns.
    """
    if not patch.incoming_file.exists():
        return []
    started = patch.incoming_file.stat().st_mtime_ns
    returning = {package.name for package in installed_packages(patch.old)}
    records = []
    for package in installed_packages(patch.prefix):
        record = patch.prefix / package.record
        if package.name in returning and record.exists() and record.stat().st_mtime_ns > started:
            paths = existing_files(patch.prefix, files_of_packages(patch.prefix, [package.name], among=[package]))
            # The record goes last, so that this can be repeated.
            move_files(sorted(paths, key=lambda path: ".dist-info/" in path), patch.prefix, kept)
            _remove_emptied(patch.prefix, paths)
            records.append(posixpath.dirname(package.record))
    return records


def _withdraw(patch: Patch, kept: Path) -> list[str]:
    """Take the staged files out of the environment again. Return those that were edited there, which are kept."""
    started = patch.incoming_file.stat().st_mtime_ns
    incoming = list(map(os.fsdecode, msgspec.json.decode(patch.incoming_file.read_bytes(), type=list[bytes])))
    arrived = {path_key(path) for path in incoming if not os.path.lexists(patch.new / path)}
    paths = existing_files(patch.prefix, arrived)
    edited = []
    for path in paths:
        if not is_bytecode(path) and path not in _OWN_FILES and (patch.prefix / path).lstat().st_mtime_ns > started:
            edited.append(path)
    move_files(edited, patch.prefix, kept)
    move_files(set(paths) - set(edited), patch.prefix, patch.new)
    _remove_emptied(patch.prefix, incoming)
    return edited


def is_partial(directory: Path) -> bool:
    """Return whether an earlier state holds only what a patch has replaced."""
    return (directory / PARTIAL_FILE).exists()


def files_under(directory: Path, relative: str = "") -> list[str]:
    """Return the path of each file and symlink below a directory, from that directory."""
    paths = []
    for entry in _entries(directory / relative):
        if entry.is_dir(follow_symlinks=False):
            paths += files_under(directory, f"{relative}{entry.name}/")
        else:
            paths.append(relative + entry.name)
    return paths


def existing_files(prefix: Path, keys: Collection[str]) -> list[str]:
    """Return the files of these `path_key`s as they are spelt on disk, and their bytecode. No symlink is followed."""
    directories = parents_of(keys)

    def visit(relative: str) -> Iterator[str]:
        for entry in _entries(prefix / relative):
            path = relative + entry.name
            key = path_key(path)
            if not entry.is_dir(follow_symlinks=False):
                if key in keys:
                    yield path
            elif entry.name == BYTECODE_DIRECTORY:
                yield from filter(is_obsolete, files_under(prefix, f"{path}/"))
            elif key in directories:
                yield from visit(f"{path}/")

    def is_obsolete(bytecode: str) -> bool:
        directory, _, name = bytecode.partition(f"{BYTECODE_DIRECTORY}/")
        return path_key(f"{directory}{name.partition('.')[0]}.py") in keys or path_key(bytecode) in keys

    return list(visit(""))


def move_files(paths: Iterable[str], source: Path, target: Path) -> None:
    made = set()
    for path in paths:
        directory = posixpath.dirname(path)
        if directory not in made:
            (target / directory).mkdir(parents=True, exist_ok=True)
            made.add(directory)
        rename(source / path, target / path)


def _in_the_way(prefix: Path, paths: Collection[str]) -> Iterator[str]:
    """Yield the files that take the place of these paths, or of a directory that they need."""
    for directory in parents_of(paths):
        if os.path.lexists(prefix / directory) and not (prefix / directory).is_dir():
            yield directory
    for path in paths:
        if not os.path.lexists(prefix / path):
            continue
        if (prefix / path).is_dir() and not (prefix / path).is_symlink():
            yield from files_under(prefix, f"{path}/")
        else:
            yield path


def _remove_emptied(prefix: Path, paths: Iterable[str]) -> None:
    """Remove the directories that these files have left empty. Python would import one as an empty package."""
    for directory in sorted(parents_of(paths), reverse=True):
        if not _SKELETON.fullmatch(directory):
            with suppress(OSError):
                (prefix / directory / BYTECODE_DIRECTORY).rmdir()
            with suppress(OSError):
                (prefix / directory).rmdir()


def _entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as scanned:
            return list(scanned)
    except FileNotFoundError:
        return []
