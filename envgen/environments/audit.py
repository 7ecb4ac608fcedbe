"""Comparing an environment's files with what was installed."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from envgen.environments.baseline import Baseline, Fork, baseline_of, is_unchanged
from envgen.environments.manifest import ManifestEntry, tail_of
from envgen.environments.registry import environment_at
from envgen.errors import BadInput
from envgen.package_files import BYTECODE_DIRECTORY, name_key, parents_of, path_key

# envgen and the installers rewrite these as they go. The variables in conda-meta/state are carried apart.
_BOOKKEEPING = re.compile(
    r"envgen(-files)?\.json|\.envgen(-files)?\.json\.\d+\.partial|\.envgen-jobs|\.lock|\.messages\.txt"
    r"|.*\.envgen-copy"
    r"|(toolkit/)?conda-meta/(history|state|created_at|.*\.lock)"
)
# The generated files that an environment does not work without.
_ESSENTIAL = re.compile(r"pyvenv\.cfg|envgen-constraints\.txt|(bin|scripts)/.*")


class Audit(Struct, frozen=True):
    """How the files differ. Paths are relative to the prefix."""

    #: What no installer put there. A directory stands for all that it holds.
    added: tuple[str, ...]
    #: Generated or installed files that have other content, truncated ones included.
    edited: tuple[str, ...]
    #: Those of the edited files that belong to a locked package and are whole.
    patched: tuple[str, ...]
    missing: tuple[str, ...]
    truncated: tuple[str, ...]
    forks: tuple[Fork, ...]
    #: False if the install was cut short, so that `added` may hold parts of packages.
    is_complete: bool

    @property
    def is_damaged(self) -> bool:
        return bool(self.missing or self.truncated)


def audit_files(prefix: Path) -> Audit:
    """Look at every file's size and modification time, and read only those that differ."""
    record = None
    with suppress(BadInput):
        environment = environment_at(prefix)
        record = environment.record if environment else None
    baseline = baseline_of(prefix, record)
    scan = _Scan(baseline)
    scan.visit(str(prefix), "")

    absent = [key for key in baseline.files if key not in scan.seen and _is_required(key, baseline)]
    # The user may have moved a directory to another disk, and left a symlink.
    missing = [key for key in absent if not os.path.lexists(prefix / key)]
    linked = set(absent) - set(missing)
    # These are no part of `edited`: they lie outside the environment, and stay there.
    edited_elsewhere = [
        key for key in linked if not is_unchanged(prefix / key, os.lstat(prefix / key), baseline.files[key])
    ]
    required = [path for path in (*scan.edited, *edited_elsewhere) if _is_required(path_key(path), baseline)]
    truncated = [path for path in required if _is_truncated(prefix / path, baseline.files[path_key(path)])]
    whole = set(required) - set(truncated)
    return Audit(
        added=tuple(sorted(scan.added)),
        edited=tuple(sorted(scan.edited)),
        patched=tuple(sorted(path for path in whole if baseline.files[path_key(path)].package)),
        missing=tuple(sorted(missing)),
        truncated=tuple(sorted(truncated)),
        forks=baseline.forks,
        is_complete=baseline.is_complete,
    )


class _Scan:
    """One walk through the directories that hold installed files."""

    def __init__(self, baseline: Baseline) -> None:
        self._files = baseline.files
        self._directories = parents_of(baseline.files) | {"conda-meta"}
        self.seen: set[str] = set()
        self.added: list[str] = []
        self.edited: list[str] = []

    def visit(self, directory: str, relative: str) -> None:
        with os.scandir(directory) as scanned:
            entries = list(scanned)
        directory_key = name_key(relative)
        for entry in entries:
            path = relative + entry.name
            key = directory_key + name_key(entry.name)
            is_directory = entry.is_dir(follow_symlinks=False)
            if not is_directory and key in self._files:
                self.seen.add(key)
                is_edited = not is_unchanged(entry.path, entry.stat(follow_symlinks=False), self._files[key])
                if is_edited and not _BOOKKEEPING.fullmatch(key):
                    self.edited.append(path)
            elif entry.name == BYTECODE_DIRECTORY or _BOOKKEEPING.fullmatch(key):
                continue
            elif is_directory and key in self._directories:
                self.visit(entry.path, f"{path}/")
            elif not relative.endswith((".dist-info/", ".egg-info/")):
                self.added.append(path)


def _is_required(key: str, baseline: Baseline) -> bool:
    package = baseline.files[key].package
    if package:
        return package in baseline.locked_packages
    return _ESSENTIAL.fullmatch(key) is not None


def _is_truncated(path: Path, entry: ManifestEntry) -> bool:
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode) or entry.size is None or status.st_size >= entry.size:
        return False
    return tail_of(path) != entry.tail
