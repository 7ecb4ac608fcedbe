"""Listing, cleaning and moving the cache of downloads."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct
from packaging.utils import canonicalize_name

from envgen.errors import BadInput, InstallFailed
from envgen.native.cache import CONTENTS
from envgen.progress import Progress
from envgen.sources.file_cache import (
    ADDRESSES,
    BUNDLES,
    CONDA_ARCHIVES,
    CONDA_SUFFIXES,
    LISTINGS,
    METADATA,
    PAGES,
    PARTIAL,
    USERS,
    WHEELS,
    is_sha256,
    link_or_copy,
)
from envgen.system.files import remove_path
from envgen.system.presence import users_of
from envgen.system.space import check_space
from envgen.text import join_words

#: Marks a directory as a cache, for backup tools too.
_TAG = "CACHEDIR.TAG"
_SIGNATURE = "Signature: 8a477f597d28d172789f06886806bc55\n# envgen\n"
_SUFFIXES = (".whl", ".tar.gz", ".zip", *CONDA_SUFFIXES)
_KINDS = {WHEELS: "wheel", CONDA_ARCHIVES: "conda", PARTIAL: "unfinished"}


class CachedFile(Struct, frozen=True):
    """A download in the cache."""

    name: str
    #: `wheel`, `conda` or `unfinished`.
    kind: str
    path: Path
    bytes: int
    #: For an unfinished one, the size that it will have, if known.
    total_bytes: int | None = None


def cached_files(root: Path) -> list[CachedFile]:
    """Return the whole and the unfinished downloads."""
    files = []
    for directory in _KINDS:
        for path in (root / directory).glob("*/[!.]*"):
            # Another run may move or delete it meanwhile.
            with suppress(OSError):
                if file := _cached_file(path, directory):
                    files.append(file)
    return files


def _cached_file(path: Path, directory: str) -> CachedFile | None:
    """Return the download at `path`, or None if envgen would not have given it that name."""
    kind = _KINDS[directory]
    if directory == PARTIAL:
        filename = path.parent.name
        if path.name.isdecimal() and filename.endswith(_SUFFIXES):
            total_bytes = int(path.name) or None
            return CachedFile(filename, kind, path, path.stat().st_size, total_bytes)
    elif is_sha256(path.parent.name):
        return CachedFile(path.name, kind, path, path.stat().st_size)
    return None


def size_on_disk(path: Path) -> int:
    """Return the size of a file, or of all files below a directory."""
    total = 0
    for entry in (path, *path.rglob("*")):
        with suppress(OSError):
            if entry.is_file():
                total += entry.lstat().st_size
    return total


def check_is_cached(root: Path, packages: Collection[str]) -> None:
    """Raise BadInput if the cache has no download of one of the packages."""
    present = {_package_of(file) for file in cached_files(root)}
    if unknown := [name for name in packages if name not in present]:
        raise BadInput(f"The cache has no download of {join_words(unknown)}.", "`envgen cache` lists what it has.")


def delete_downloads(root: Path, packages: Collection[str] = ()) -> int:
    """Delete the downloads of the packages, or all that envgen has put there. Return the bytes freed."""
    if packages:
        paths = [file.path.parent for file in cached_files(root) if _package_of(file) in packages]
    else:
        paths = list(_own_paths(root))
    freed = sum(map(size_on_disk, paths))
    for path in paths:
        remove_path(path)
    return freed


def _package_of(file: CachedFile) -> str:
    return canonicalize_name(re.split(r"-\d", file.name)[0])


def _own_paths(root: Path) -> Iterator[Path]:
    """Yield what envgen has made, known by the form of its name. ENVGEN_CACHE_DIR may also hold the user's files."""
    yield from dict.fromkeys(file.path.parent for file in cached_files(root))
    yield from _records(root)
    yield from (root / BUNDLES).glob("envgen-*")

    conda = root / "conda"
    # conda and mamba mark their own directory of packages with a file `urls`.
    if (conda / "pkgs.lock").exists() and not any(conda.glob("pkgs/urls*")):
        yield from filter(_is_made_by_rattler, conda.glob("pkgs/*"))
    if {path.name for path in conda.glob("*")} <= {"pkgs", "pkgs.lock", "repodata"}:
        yield conda / "repodata"


def _records(root: Path) -> list[Path]:
    """Return the files that record pages, metadata, the hashes of downloads, and what their binaries need."""
    paths = [
        path for directory in (ADDRESSES, CONTENTS, LISTINGS, METADATA, PAGES) for path in (root / directory).glob("*")
    ]
    return [path for path in paths if is_sha256(path.name)]


def _is_made_by_rattler(path: Path) -> bool:
    """Return whether it is an unpacked package, or the lock file that rattler keeps beside each."""
    return path.suffix == ".lock" or path.with_name(f"{path.name}.lock").exists()


def check_destination(old: Path, new: Path) -> None:
    """Raise BadInput unless the cache can move from `old` to `new`."""
    if new == old:
        return
    if new.is_relative_to(old) or old.is_relative_to(new):
        raise BadInput(f"One of {old} and {new} lies inside the other.", "Choose a directory outside the cache.")
    has_files = any(path.is_file() for path in new.rglob("*") if path.suffix != ".lock")
    if has_files and not _is_tagged(new):
        raise BadInput(f"{new} is not empty.", f"Give it a directory of its own: {new / 'envgen'}")


def _is_tagged(directory: Path) -> bool:
    """Return whether an earlier move has made the directory a cache."""
    tag = directory / _TAG
    return tag.is_file() and b"envgen" in tag.read_bytes()


def create_cache(directory: Path) -> None:
    """Make the directory, and mark it as envgen's cache."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _TAG).write_text(_SIGNATURE, encoding="ascii")


def copy_downloads(old: Path, new: Path, progress: Progress) -> None:
    """Link or copy the downloads into another cache. What is unpacked is left: it is made again from the archives."""
    files = cached_files(old)
    if old.exists() and old.stat().st_dev != new.stat().st_dev:
        check_space(sum(file.bytes for file in files), new)
    paths = [file.path for file in files]
    paths += _records(old)
    for path in paths:
        progress.working(f"Moving {path.name}")
        destination = new / path.relative_to(old)
        destination.parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(path, destination)


@contextmanager
def exclusive_use(root: Path) -> Iterator[None]:
    """Hold the cache's file locks. Raise InstallFailed if another run is fetching or linking its files."""
    from filelock import FileLock, Timeout

    if users := users_of(root / USERS):
        raise InstallFailed(f"Another envgen is using the cache: {join_words(users.values())}.", "Wait for it to end.")
    lock_files = [Path(f"{path}.lock") for path in (root / PARTIAL).glob("*") if path.is_dir()]
    lock_files += (root / "conda").glob("pkgs.lock")
    with ExitStack() as held:
        for path in lock_files:
            try:
                held.enter_context(FileLock(path).acquire(timeout=0.5))
            except Timeout:
                raise InstallFailed("Another envgen is using the cache.", "Wait for it to end.") from None
        yield
