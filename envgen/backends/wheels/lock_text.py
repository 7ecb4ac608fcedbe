"""Writing solved wheels as the requirements files of a lock."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from urllib.parse import quote, unquote, urldefrag, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from envgen.backends.protocol import LockedFiles
from envgen.backends.wheels.preload import render_hook
from envgen.backends.wheels.request import header_values, named_by_url
from envgen.errors import LockFailed
from envgen.lockfiles.requirements import (
    COMPILED_FILE,
    DEV_FILES,
    HASHED_FILES,
    LOCK_FILE,
    PRELOAD_FILE,
    UNHASHED_FILE,
    UNHASHED_FILES,
    LockedRequirement,
    path_of,
    relative_url,
)
from envgen.package_files import sha256_of
from envgen.project.layout import EnvironmentDir
from envgen.resolve.candidate import Candidate
from envgen.resolve.packages import has_credentials
from envgen.sources import config
from envgen.sources.addresses import local_path
from envgen.sources.downloads import Downloads
from envgen.sources.indexes import AMD_RUNTIME
from envgen.sources.pages import Link
from envgen.sources.tags import TargetPython
from envgen.sources.wheels import size_of
from envgen.system.threads import run_concurrently
from envgen.templating import render_template
from envgen.text import join_words
from envgen.versions import version_tuple


class WheelSolution(Struct, frozen=True):
    """The packages to lock, and their files."""

    entries: Sequence[LockedRequirement]
    #: The hashed files of each package from an index or a page. The one to install comes first.
    files: Mapping[str, Sequence[Link]]
    on_pytorch_index: Sequence[str]
    #: By module, the libraries that must be loaded for it.
    preload: Mapping[str, Sequence[str]]
    #: The keys of the entries that only the dependency groups need.
    dev_only: Collection[str]


class LockWriter:
    """Renders the requirements files of one build's lock."""

    def __init__(self, directory: EnvironmentDir, candidate: Candidate, downloads: Downloads) -> None:
        self._root = directory.root
        self._lock_directory = directory.path / candidate.lock_name
        self._candidate = candidate
        self._downloads = downloads

    def write(self, solution: WheelSolution, target: TargetPython, warnings: Sequence[str]) -> LockedFiles:
        """Return the files of the lock. Its own warnings come after `warnings`."""
        by_url = named_by_url(self._candidate, solution.on_pytorch_index)
        entries = {entry.key: self._pinned(entry, solution, by_url) for entry in solution.entries}
        by_file: dict[str, list[LockedRequirement]] = {LOCK_FILE: []}
        for key, entry in sorted(entries.items(), key=lambda item: (item[1].name, item[1].url or "")):
            names = HASHED_FILES if entry.hashes else UNHASHED_FILES
            by_file.setdefault(names[key in solution.dev_only], []).append(entry)

        linked = [name for name in solution.on_pytorch_index if name not in by_url]
        header = header_values(self._candidate, linked)
        further_files = [name for name in (UNHASHED_FILE, *DEV_FILES) if name in by_file]
        texts = {
            LOCK_FILE: render_template(
                "requirements.txt.j2",
                **header,
                entries=by_file[LOCK_FILE],
                further_files=further_files,
                preload=solution.preload,
            )
        }
        for name in further_files:
            values = {"name": name, "is_dev": name in DEV_FILES, "is_hashed": name in HASHED_FILES}
            texts[name] = render_template("requirements-further.txt.j2", **header, **values, entries=by_file[name])
        if solution.preload:
            texts[PRELOAD_FILE] = render_hook(solution.preload)
        return LockedFiles(
            texts,
            system=_system_needed(solution, target),
            package_count=len(entries),
            download_bytes=self._download_bytes(solution),
            warnings=(*warnings, *_sdist_warnings(solution)),
        )

    def with_compiled(self, locked: LockedFiles, entries: Sequence[LockedRequirement]) -> LockedFiles:
        """Return the lock with the file of the packages to compile, if there are any."""
        if not entries:
            return locked
        names = join_words(map(self._label, entries))
        warning = f"{names} will be compiled against this torch, after it is installed. That can take an hour."
        text = render_template("requirements-compiled.txt.j2", entries=entries)
        files = {**locked.files, COMPILED_FILE: text}
        return replace(locked, files=files, warnings=(*locked.warnings, warning))

    def _pinned(self, entry: LockedRequirement, solution: WheelSolution, by_url: Sequence[str]) -> LockedRequirement:
        if entry.name not in solution.files:
            return self._pinned_direct(entry)
        links = solution.files[entry.name]
        entry = replace(entry, hashes=tuple(sorted({link.sha256 or "" for link in links})))
        if entry.name in by_url:
            variant = self._candidate.build.variant
            return replace(entry, url=f"{config.PYTORCH_INDEX}/{variant}/{quote(links[0].filename)}")
        return entry

    def _pinned_direct(self, entry: LockedRequirement) -> LockedRequirement:
        """Return a git, URL or path requirement, pinned as tightly as its kind allows."""
        url, fragment = urldefrag(entry.url or "")
        if has_credentials(url):
            raise LockFailed(f"A package depends on {url}, which holds credentials.", "Move them to ~/.netrc.")
        if url.startswith("git+"):
            return entry
        if path := local_path(url):
            hashes = () if path.is_dir() else (sha256_of(path),)
            url = relative_url(path, self._lock_directory)
            return replace(entry, url=url, editable=path.is_dir(), hashes=hashes)
        digest = fragment.partition("sha256=")[2][:64]
        if not digest:
            filename = unquote(urlsplit(url).path.rpartition("/")[2])
            # The cache keeps each file in a directory that is named for its hash.
            digest = self._downloads.fetch_unlisted(url, filename).parent.name
        return replace(entry, hashes=(digest,))

    def _download_bytes(self, solution: WheelSolution) -> int:
        to_install = [links[0] for links in solution.files.values()]
        sizes = run_concurrently(lambda link: size_of(link, self._downloads), to_install, at_once=8)
        return sum(sizes.values())

    def _label(self, entry: LockedRequirement) -> str:
        """Return the entry's name, or else its path from the project's root."""
        if entry.name:
            return entry.name
        return os.path.relpath(path_of(entry.url or "", self._lock_directory), self._root)


def _sdist_warnings(solution: WheelSolution) -> list[str]:
    return [
        f"{name} has no wheel for this platform, so it is built from source when installed."
        for name, links in solution.files.items()
        # ROCm's own sdist only lists its parts.
        if not links[0].tags and not AMD_RUNTIME.fullmatch(name)
    ]


def _system_needed(solution: WheelSolution, target: TargetPython) -> str | None:
    """Return the oldest glibc or macOS for which every package has a file, if they need any."""
    oldest_by_package = []
    for links in solution.files.values():
        levels = [target.system_needed(link) or "0" for link in links]
        oldest_by_package.append(min(levels, key=version_tuple))
    system = max(oldest_by_package, key=version_tuple)
    return None if system == "0" else system
