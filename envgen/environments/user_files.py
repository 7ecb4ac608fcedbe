"""The user's own files in an environment: carrying them into its successor, or else keeping them aside."""

from __future__ import annotations

import filecmp
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.environments.audit import Audit, audit_files
from envgen.environments.manifest import LARGE_BYTES
from envgen.environments.registry import kept_directory
from envgen.environments.variables import STATE_FILE, copy_variables, is_unreadable, user_variables
from envgen.inventory import CONDA, site_directories
from envgen.package_files import BYTECODE_DIRECTORY, is_bytecode, parents_of, path_key
from envgen.system.files import force_rename
from envgen.text import join_first

# fontconfig fills the second in a conda environment.
_CACHES = (".cache", "var/cache")
_SITE_PACKAGES = re.compile(r"(lib/python[^/]+|Lib)/site-packages/", re.IGNORECASE)
_PYTHON_LIBRARY = re.compile(r"lib/python\d[^/]*/(.+)")


class UserFiles(Struct, frozen=True):
    """Files of the user's, by their paths from the prefix."""

    paths: tuple[str, ...] = ()
    #: For messages: the same, with each fork under one name.
    names: tuple[str, ...] = ()


def user_files_in(prefix: Path) -> UserFiles:
    """Return what would be lost with this environment. Bytecode, caches and hand-installed packages do not count."""
    audit = audit_files(prefix)
    added = [path for path in audit.added if _holds_work(prefix / path)]
    if user_variables(prefix) or is_unreadable(prefix):
        added.append(STATE_FILE)
    return _with_changes(added, audit)


def user_files_among(paths: Collection[str], audit: Audit) -> UserFiles:
    """Return those of the files that the user has added, edited or built. `audit` is from before they were moved."""
    keys = set(map(path_key, paths))
    added = {path_key(path) for path in audit.added}
    candidates = [path for path in paths if not is_bytecode(path)] if added else []
    own = [path for path in candidates if added & {path_key(path), *parents_of([path_key(path)])}]
    edited = tuple(path for path in audit.edited if path_key(path) in keys)
    forks = tuple(replace(fork, files=tuple(sorted(keys.intersection(fork.files)))) for fork in audit.forks)
    return _with_changes(own, replace(audit, edited=edited, forks=tuple(fork for fork in forks if fork.files)))


def carry_over(source: Path, target: Path) -> tuple[list[str], UserFiles]:
    """Move the user's files from one environment into another. Return what moved, and what could not.

    Each move is one rename, so a call that was cut short can be repeated, or reversed by carrying them back.
    """
    audit = audit_files(source)
    # All places are judged first, so that the user's own files do not count as taking them.
    movable, left = {}, []
    for path in audit.added:
        destination = _place_in(target, path)
        if not _is_in_site(path):
            movable[path] = destination
        elif not _is_users_in_site(source / path, audit):
            continue
        elif _fits_in_site(source / path, destination, audit):
            movable[path] = destination
        else:
            left.append(path)

    moved = []
    for path, destination in movable.items():
        stayed = list(_move(source / path, destination, merge=not _is_in_site(path)))
        left += [stay.relative_to(source).as_posix() for stay in stayed]
        if not os.path.lexists(source / path) and _holds_work(destination):
            moved.append(path)
    if not copy_variables(source, target):
        left.append(STATE_FILE)
    return moved, _with_changes([path for path in left if _holds_work(source / path)], audit)


def not_kept_yet(files: UserFiles, source: Path, prefix: Path) -> UserFiles:
    """Leave out what an earlier run has kept aside as it is now."""
    earlier = list(kept_directory(prefix).glob("*"))
    paths = [path for path in files.paths if not any(_are_equal(source / path, kept / path) for kept in earlier)]
    if not paths:
        return UserFiles()
    already_kept = set(files.paths) - set(paths)
    return UserFiles(tuple(paths), tuple(name for name in files.names if name not in already_kept))


def new_kept_path(prefix: Path) -> Path:
    """Return an unused path for what one run keeps aside."""
    return kept_directory(prefix) / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(2).hex()}"


def copy_files(paths: Sequence[str], source: Path, destination: Path) -> None:
    for path in paths:
        original, copy = source / path, destination / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_symlink():
            copy.symlink_to(original.readlink())
        elif original.is_dir():
            shutil.copytree(original, copy, symlinks=True, copy_function=_copy_file)
        else:
            _copy_file(str(original), str(copy))


def move_files(paths: Sequence[str], source: Path, destination: Path) -> None:
    for path in paths:
        if os.path.lexists(source / path):
            (destination / path).parent.mkdir(parents=True, exist_ok=True)
            force_rename(source / path, destination / path)


def kept_message(files: UserFiles, directory: Path) -> str:
    return f"These cannot be carried over, and are kept in {directory}: {join_first(files.names)}."


def _with_changes(paths: Sequence[str], audit: Audit) -> UserFiles:
    forked = [path for fork in audit.forks for path in fork.files]
    fork_names = [f"your own build of {fork.name.removeprefix(CONDA)}" for fork in audit.forks]
    in_forks = set(forked)
    edits = [path for path in audit.edited if path not in in_forks]
    return UserFiles((*paths, *edits, *forked), (*paths, *edits, *fork_names))


def _is_users_in_site(path: Path, audit: Audit) -> bool:
    """Uninstalling leaves directories of bytecode. An install that was cut short leaves links into the cache."""
    files = _files_under(path, with_caches=True)
    if audit.is_complete:
        return any(files)
    return any(file.lstat().st_nlink == 1 for file in files)


def _is_in_site(path: str) -> bool:
    return _SITE_PACKAGES.match(path) is not None


def _place_in(target: Path, path: str) -> Path:
    """Return where a path belongs in the target environment, which may have another Python."""
    in_library, sites = _PYTHON_LIBRARY.fullmatch(path), site_directories(target)
    if in_library and sites:
        return sites[0].parent / in_library[1]
    return target / path


def _fits_in_site(source: Path, destination: Path, audit: Audit) -> bool:
    """Return whether the file or directory can go there without changing what the locked packages import."""
    # A file inside a package that is gone would make an empty package of that name importable.
    if not destination.parent.is_dir():
        return False
    if not audit.is_complete:
        return destination.suffix == ".pth"
    module = _module_name(source)
    if module is None or os.path.lexists(destination):
        return True
    return not any(_module_name(path) == module for path in destination.parent.glob(f"{module}*"))


def _module_name(path: Path) -> str | None:
    """Return the name under which Python imports the file or directory, if it does."""
    name = path.name.partition(".")[0]
    is_module = path.suffix in (".py", ".so", ".pyd") or os.path.exists(path / "__init__.py")  # noqa: PTH110
    return name if is_module and name.isidentifier() else None


def _move(source: Path, destination: Path, merge: bool) -> Iterator[Path]:
    """Move a file or directory, and yield the paths that stay because their place is taken."""
    if not os.path.lexists(destination):
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            yield source
        else:
            force_rename(source, destination)
    elif merge and _is_directory(source) and _is_directory(destination):
        for child in sorted(source.iterdir()):
            yield from _move(child, destination / child.name, merge)
    elif not _are_equal(source, destination):
        yield source


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _are_equal(first: Path, second: Path) -> bool:
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    if first.is_dir():
        return second.is_dir() and all(_are_equal(child, second / child.name) for child in first.iterdir())
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _holds_work(path: Path) -> bool:
    return any(_files_under(path, with_caches=False))


def _files_under(path: Path, with_caches: bool) -> Iterator[Path]:
    if not _is_directory(path):
        yield path
    elif path.name != BYTECODE_DIRECTORY and (with_caches or not _is_cache(path)):
        try:
            children = list(path.iterdir())
        except PermissionError:
            yield path
        else:
            for child in children:
                yield from _files_under(child, with_caches)


def _is_cache(directory: Path) -> bool:
    # uv and rattler tag whole environments as caches.
    is_environment = os.path.exists(directory / "pyvenv.cfg") or os.path.exists(directory / "conda-meta")  # noqa: PTH110
    is_tagged = os.path.exists(directory / "CACHEDIR.TAG")  # noqa: PTH110
    return any(map(directory.match, _CACHES)) or (is_tagged and not is_environment)


def _copy_file(source: str, destination: str) -> None:
    """Link a large file where that is possible. A socket or a pipe has no content to keep."""
    if not Path(source).is_file():
        return
    if Path(source).stat().st_size >= LARGE_BYTES:
        with suppress(OSError):
            os.link(source, destination)
            return
    shutil.copy2(source, destination)
