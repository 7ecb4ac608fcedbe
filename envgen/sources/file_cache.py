"""Where downloads lie in the cache: whole files under their hash, and unfinished ones under their name."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from envgen.config import cache_dir
from envgen.errors import InstallFailed
from envgen.package_files import sha256_of
from envgen.system.files import remove_path, replace_file
from envgen.system.paths import write_atomically
from envgen.system.presence import present_in
from envgen.text import read_or_empty

# The cache's directories.
WHEELS = "wheels"
CONDA_ARCHIVES = "conda-archives"
PARTIAL = "partial"
#: The hashes of files whose index lists none.
ADDRESSES = "addresses"
#: The lists of files of wheels, by their hash.
LISTINGS = "listings"
#: The metadata of wheels and of built sdists.
METADATA = "metadata"
#: Public index pages, by the hash of their URL.
PAGES = "pages"
BUNDLES = "unpacking"
#: The runs that are using the cache.
USERS = ".envgen-users"
CONDA_SUFFIXES = (".conda", ".tar.bz2")
#: An absolute path, one with a drive letter, or one with a `..` in it.
_ESCAPING_PATH = re.compile(r"^[/\\]|^\w:|(^|[/\\])\.\.([/\\]|$)")


def using_cache() -> AbstractContextManager[str]:
    """Keep `cache clean` and `cache move` from taking files away during this run."""
    return present_in(cache_dir() / USERS, f"process {os.getpid()}")


def safe_name(filename: str) -> str:
    """Return a file name from a URL with only harmless characters, and not too long."""
    return re.sub(r"[^\w.+!-]", "_", filename[-200:], flags=re.ASCII).strip(".") or "download"


def is_sha256(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{64}", text) is not None


def check_wheel_paths(path: Path) -> None:
    """Raise InstallFailed if a member of a wheel would be unpacked outside its directory.

    uv skips such a member without a word, which leaves a package that is not what it claims to be.
    """
    with suppress(zipfile.BadZipFile, ValueError), zipfile.ZipFile(path) as wheel:
        if path.suffix != ".whl":
            return
        for name in wheel.namelist():
            if _ESCAPING_PATH.search(name):
                raise InstallFailed(
                    f"{path.name} has a path that leaves its directory: {name[:80]!r}.",
                    "Pin another version of it.",
                )


class FileCache:
    """The downloaded files, found by their SHA-256."""

    def __init__(self) -> None:
        self.root = cache_dir()

    def files_with_hash(self, hashes: Iterable[str]) -> Iterator[Path]:
        """Yield the cached files that have one of these hashes."""
        for digest in hashes:
            for directory in (WHEELS, CONDA_ARCHIVES):
                yield from (self.root / directory / digest).glob("[!.]*")

    def path_of(self, digest: str, filename: str) -> Path:
        """Return where the file belongs in the cache, whether it is there or not."""
        directory = CONDA_ARCHIVES if filename.endswith(CONDA_SUFFIXES) else WHEELS
        return self.root / directory / digest / safe_name(filename)

    def prepare_path(self, digest: str, filename: str) -> Path:
        """Return `path_of` the file, and make its directory."""
        path = self.path_of(digest, filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def adopt(self, source: Path, digest: str, filename: str) -> Path:
        """Link or copy a file whose hash has been checked into the cache. The original stays."""
        return link_or_copy(source, self.prepare_path(digest, filename))

    def partials(self, filename: str) -> Path:
        """Return the directory of an unfinished download. It has a file for each size that a server has given."""
        return self.root / PARTIAL / safe_name(filename)

    def partial_bytes(self, names: Iterable[str]) -> int:
        """Return how many bytes of these packages' unfinished downloads have arrived."""
        patterns = [_filename_pattern(name) for name in names]
        total = 0
        for directory in (self.root / PARTIAL).glob("*"):
            if not any(pattern.match(directory.name) for pattern in patterns):
                continue
            # Another download may end meanwhile.
            with suppress(OSError):
                total += max((part.stat().st_size for part in directory.iterdir()), default=0)
        return total

    def owns(self, path: Path) -> bool:
        """Return whether envgen has put the file there. ENVGEN_CACHE_DIR may also hold the user's own files."""
        in_place = path.parent.parent in (self.root / WHEELS, self.root / CONDA_ARCHIVES)
        return in_place and is_sha256(path.parent.name)

    def discard_damaged(self, paths: Iterable[Path]) -> bool:
        """Delete those of the cached files that no longer have their hash. Return whether there were any."""
        damaged = [path for path in paths if self.owns(path) and sha256_of(path) != path.parent.name]
        for path in damaged:
            remove_path(path)
        return bool(damaged)

    def read_record(self, directory: str, digest: str) -> bytes:
        """Return what `write_record` has stored. It is empty if there is nothing."""
        try:
            return (self.root / directory / digest).read_bytes()
        except OSError:
            return b""

    def write_record(self, directory: str, digest: str, content: bytes) -> None:
        """Store something that took a request or a build to find out. A cache that cannot be written is no error."""
        with suppress(OSError):
            write_atomically(self.root / directory / digest, content)

    def _memo(self, identity: str) -> Path:
        return self.root / ADDRESSES / hashlib.sha256(identity.encode()).hexdigest()

    def remember(self, identity: str, digest: str) -> None:
        """Record the hash of something that takes long to hash, such as a URL whose index lists none."""
        with suppress(OSError):
            self._memo(identity).parent.mkdir(parents=True, exist_ok=True)
            self._memo(identity).write_text(digest, encoding="ascii")

    def remembered_digest(self, identity: str) -> str | None:
        """Return the hash that `remember` has recorded, if any."""
        digest = read_or_empty(self._memo(identity))
        return digest if is_sha256(digest) else None

    def recall(self, identity: str) -> Path | None:
        """Return the cached file whose hash `remember` has recorded, if it is still there."""
        digest = self.remembered_digest(identity)
        return next(self.files_with_hash([digest]), None) if digest else None


def _filename_pattern(package: str) -> re.Pattern[str]:
    """Return a pattern for the start of the package's file names, however they spell its separators."""
    name = re.sub(r"[-_.]", "[-_.]", safe_name(package))
    return re.compile(rf"{name}-\d", re.IGNORECASE)


def link_or_copy(source: Path, path: Path) -> Path:
    """Link or copy `source` to `path`, so that `path` is never there in part."""
    unfinished = path.with_name(f".{path.name}.unfinished")
    remove_path(unfinished)
    try:
        try:
            os.link(source.resolve(), unfinished)
        except OSError:
            shutil.copyfile(source, unfinished)
        replace_file(unfinished, path)
    finally:
        remove_path(unfinished)
    return path
