"""From an entry of a wheel lock to its files: in the cache, or in whichever sources this machine has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlsplit

from msgspec.structs import replace
from packaging.version import Version

from envgen.backends.wheels.prebuilt import is_on_prebuilt_index
from envgen.errors import InstallFailed, SourceFailed
from envgen.lockfiles.requirements import LOCK_FILE, LockedRequirement, linked_names, path_of
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.extensions import has_prebuilt_wheels
from envgen.sources.build_tags import names_a_build
from envgen.sources.downloads import LockedFile, download_error
from envgen.sources.index_selector import IndexSelector
from envgen.sources.pages import Link, parse_link
from envgen.sources.tags import TargetPython
from envgen.sources.transfer import DownloadCandidate, wrong_bytes
from envgen.sources.wheels import with_sha256


class WheelFinder:
    """Finds the files of one lock's entries."""

    def __init__(self, lock: Lock, selector: IndexSelector) -> None:
        self._lock = lock
        self._selector = selector
        build = lock.metadata.build
        # The oldest system that the lock supports, which need not be this machine's.
        self._target = TargetPython(build.platform, lock.metadata.target.python, build.glibc or build.macos)
        self._linked = linked_names(lock.files[LOCK_FILE])
        self.family = set(load_matrix().family)

    def is_pytorch_file(self, entry: LockedRequirement) -> bool:
        """Return whether the locked file is PyTorch's own, so that PyPI's page does not lead to it."""
        return entry.name in self._linked or bool(entry.url and entry.name in self.family)

    def local_package(self, entry: LockedRequirement) -> Path | None:
        """Return the path of an entry that is a local file or directory."""
        if not (entry.url and entry.url.startswith("file:")):
            return None
        path = path_of(entry.url, self._lock.path)
        if not path.exists():
            raise InstallFailed(f"The local package {path} is missing.", "Restore it, or edit the request.")
        return path

    def cached(self, entry: LockedRequirement) -> Path | None:
        """Return the entry's file if the cache has it."""
        for path in self._selector.downloads.cache.files_with_hash(entry.hashes):
            if self._is_installable(path.name, entry):
                return path
        return None

    def fetch(self, entries: Sequence[LockedRequirement], size: int = 0) -> dict[LockedRequirement, Path]:
        """Download the entries into the cache, and return their paths. `size` is for the progress shown."""
        locked_files = [self._locked_file(entry) for entry in entries]
        paths = self._selector.downloads.fetch_all(locked_files, size)
        return dict(zip(entries, paths, strict=True))

    def current_link(self, entry: LockedRequirement) -> Link:
        """Return the link at which the locked file is to be had now, with its hash."""
        failures = []
        for copy in self._copies(entry):
            if not isinstance(copy, Link):
                failures.append(copy)
                continue
            if copy.version.local and len(entry.hashes) == 1:
                return replace(copy, sha256=entry.hashes[0])
            digest = with_sha256(copy, self._selector.downloads).sha256
            if digest in entry.hashes:
                return replace(copy, sha256=digest)
        raise download_error(self._locked_file(entry), failures)

    def _locked_file(self, entry: LockedRequirement) -> LockedFile:
        def download_candidates() -> Iterator[DownloadCandidate | SourceFailed]:
            url = "" if self.is_pytorch_file(entry) else urldefrag(entry.url or "").url
            # A mirror of Astral's index, or a directory with the file, comes before the index itself.
            if not url or is_on_prebuilt_index(url):
                for copy in self._copies(entry):
                    if isinstance(copy, Link):
                        yield DownloadCandidate(copy.url, copy.filename, copy.size)
                    else:
                        yield copy
            if url:
                yield DownloadCandidate(url, unquote(urlsplit(url).path.rpartition("/")[2]))

        label = f"{entry.name} {entry.release or ''}".strip()
        return LockedFile(label, entry.hashes, download_candidates)

    def _is_installable(self, filename: str, entry: LockedRequirement) -> bool:
        """Return whether the file suits the target. Of several locked wheels, some need a newer glibc."""
        link = parse_link(filename, "")
        if len(entry.hashes) == 1 or link is None or not link.tags:
            return True
        return self._target.accepts(link)

    def _copies(self, entry: LockedRequirement) -> Iterator[Link | SourceFailed]:
        """Yield each source's copy of the locked file, or its failure, the most likely first."""
        version = Version(entry.release or "0")
        with_other_hash: list[Link] = []

        def is_locked_file(link: Link) -> bool:
            is_for_platform = not link.tags or self._target.system_needed(link) is not None
            has_right_name = link.version == version and is_for_platform
            if not link.sha256:
                # A source that lists no hashes is believed by the name, until the file is here.
                return has_right_name and self._is_installable(link.filename, entry)
            if link.sha256 in entry.hashes:
                return self._is_installable(link.filename, entry)
            if has_right_name and link.tags:
                with_other_hash.append(link)
            return False

        # An sdist without a listed hash is rarely the locked file, so it comes last.
        doubtful = []
        for copy in self._search(entry, is_locked_file):
            if isinstance(copy, Link) and not (copy.tags or copy.sha256):
                doubtful.append(copy)
            else:
                yield copy
        yield from doubtful
        for link in with_other_hash:
            yield wrong_bytes(DownloadCandidate(link.url, link.filename))

    def _search(self, entry: LockedRequirement, accepts: Callable[[Link], bool]) -> Iterable[Link | SourceFailed]:
        selector = self._selector
        variant = self._lock.metadata.build.variant
        if self.is_pytorch_file(entry) or entry.name in self.family:
            locations = chain(selector.locations_for(self._lock.metadata.build), selector.last_resorts())
            return selector.matching_links(locations, variant, entry.name, accepts)
        copies = selector.copies(entry.name, variant, accepts)
        is_prebuilt = has_prebuilt_wheels(entry.name, load_matrix()) and names_a_build(Version(entry.release or "0"))
        if entry.url or not is_prebuilt:
            return copies
        # It was locked from a mirror or a directory, which this machine may not have.
        prebuilt_locations = selector.prebuilt_locations(self._lock.metadata.build.os)
        return chain(copies, selector.matching_links(prebuilt_locations, variant, entry.name, accepts))
