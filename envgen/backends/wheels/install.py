"""Installing a wheel lock. envgen fetches the files, by hash, and uv installs them from the cache."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urldefrag

from msgspec.structs import replace

from envgen.backends.protocol import BuildFailed, Context
from envgen.backends.wheels.build_indexes import build_indexes
from envgen.backends.wheels.integrity import matches_wheel, suspect_files
from envgen.backends.wheels.local_paths import without_hash_signs
from envgen.backends.wheels.locked_files import WheelFinder
from envgen.backends.wheels.preload import cxx_runtime, install_hook
from envgen.backends.wheels.sdist import SdistBuilds
from envgen.backends.wheels.uv import run_uv, uv_cache, uv_error
from envgen.backends.wheels.uv_output import Outcome, build_announcement
from envgen.environments.patch import files_under
from envgen.errors import InstallFailed
from envgen.inventory import site_directories
from envgen.lockfiles.requirements import LockedRequirement, all_entries
from envgen.project.locks import Lock
from envgen.resolve.packages import normalise
from envgen.sources.index_selector import RUNTIME, IndexSelector
from envgen.system.files import remove_path, scratch_directory
from envgen.system.space import check_space
from envgen.text import join_first, read_or_empty, size_text

# torch 2.16.0's 3.2 GB of wheels unpack to 5.6 GB, and older releases are alike.
_UNPACKED_PER_BYTE = 1.9


class WheelInstaller:
    """Installs the wheels of one lock, or `only` the entries with these keys."""

    def __init__(self, lock: Lock, selector: IndexSelector, context: Context, only: Collection[str] | None) -> None:
        self._selector = selector
        self._cache = selector.downloads.cache
        self._progress = context.progress
        self._finder = WheelFinder(lock, selector)
        prebuilt = context.bundled.prebuilt
        wanted = [entry for entry in all_entries(lock.files) if only is None or entry.key in only]
        entries = [prebuilt.get(entry.requirement, entry) for entry in wanted]
        self._hashed = [entry for entry in entries if entry.hashes]
        self._unhashed = [entry for entry in entries if not entry.hashes]
        self._preload = lock.metadata.preload
        self._builds = SdistBuilds(context.request, selector.downloads.note)

    def install(self, python: Path, prefix: Path, size: int) -> None:
        """Install and check the packages. `size` is the download with an empty cache."""
        self._install(["--python", str(python)], prefix, size)
        if libraries := {**cxx_runtime(prefix), **self._preload}:
            install_hook(libraries, site_directories(prefix))

    def stage(self, python: Path, staging: Path, size: int) -> None:
        """Install and check the packages in a directory of their own. Their scripts start `python`."""
        if not (self._hashed or self._unhashed):
            return
        target_options, scaffold = ["--python", str(python), "--prefix", str(staging)], []
        # The scripts of a relocatable environment find their Python by a relative path, so it must lie beside them.
        if "relocatable = true" in read_or_empty(python.parent.parent / "pyvenv.cfg"):
            arguments = ["venv", "--no-project", "--relocatable", "--python", str(python), str(staging)]
            self._require_success(run_uv(arguments, self._selector.sources.network))
            target_options, scaffold = ["--python", str(staging)], files_under(staging)
        self._install(target_options, staging, size)
        for path in (*scaffold, ".lock"):
            remove_path(staging / path)

    def _install(self, target_options: Sequence[str], prefix: Path, size: int) -> None:
        if self._hashed:
            self._install_hashed(target_options, prefix, size)
        self._install_unhashed(self._unhashed, target_options)
        self._progress.working("Checking the installed files")
        self._repair(target_options, prefix)

    def fetch(self, python: Path, staging: Path, size: int) -> None:
        """Fill the caches, by installing into a directory that is thrown away."""
        with scratch_directory(staging) as target:
            self._install_hashed(["--python", str(python), "--target", str(target)], staging, size)

    def _install_hashed(self, target_options: Sequence[str], destination: Path, size: int) -> None:
        options = [*target_options, "--require-hashes"]
        files, outcome = self._fetch_and_install(options, destination, size)
        if outcome.status and self._cache.discard_damaged(files.values()):
            self._progress.warn("A file in the cache was damaged, and is fetched again.")
            files, outcome = self._fetch_and_install(options, destination, size)
        if not outcome.is_cache_damaged:
            self._require_success(outcome)
        elif self._unpack_again(files, target_options).status:
            self._install_without_cache(files, target_options, destination)

    def _fetch_and_install(
        self,
        options: Sequence[str],
        destination: Path,
        size: int,
    ) -> tuple[dict[LockedRequirement, Path], Outcome]:
        """Make one attempt at the hashed entries. Return the files that uv was given, and how it ended."""
        files = {}
        not_on_disk = []
        for entry in self._hashed:
            if path := self._on_disk(entry):
                files[entry] = path
            else:
                not_on_disk.append(entry)
        if missing := self._install_from_uv_cache(not_on_disk, options):
            due = self._announce_download(missing, files, destination, size)
            files |= self._finder.fetch(missing, due)
        if not files:
            return files, Outcome(0, "", "")
        self._progress.working("Installing wheels")
        return files, self._install_files(files, options)

    def _install_files(self, files: Mapping[LockedRequirement, Path], options: Sequence[str]) -> Outcome:
        lines = [_install_line(entry, path) for entry, path in files.items()]
        # Only an sdist needs the indexes, for what builds it.
        return self._uv(lines, options, online=any(path.suffix != ".whl" for path in files.values()))

    def _install_unhashed(self, entries: Sequence[LockedRequirement], options: Sequence[str]) -> None:
        if entries:
            lines = [_install_line(entry, self._finder.local_package(entry)) for entry in entries]
            self._require_success(self._uv(lines, options, online=True))

    def _on_disk(self, entry: LockedRequirement) -> Path | None:
        return self._finder.local_package(entry) or self._finder.cached(entry)

    def _repair(self, target_options: Sequence[str], prefix: Path) -> None:
        """Install again each package that uv has taken from a damaged copy in its cache."""
        damaged, unhashed = self._discard_damaged(prefix)
        self._install_unhashed(unhashed, [*target_options, "--reinstall", "--no-cache"])
        if damaged:
            self._unpack_again(damaged, target_options)
            damaged, _ = self._discard_damaged(prefix)
        if damaged:
            self._install_without_cache(damaged, target_options, prefix)

    def _discard_damaged(self, prefix: Path) -> tuple[dict[LockedRequirement, Path], list[LockedRequirement]]:
        """Delete the damaged files, and return their packages: those with a locked file, and those without."""
        suspects = suspect_files(prefix, self._cache)
        packages = {package.name: package for package in suspects}
        # A local path does not tell its package's name.
        has_unnamed = bool(packages.keys() - {entry.name for entry in (*self._hashed, *self._unhashed)})

        def is_suspect(entry: LockedRequirement) -> bool:
            return entry.name in packages if entry.name else has_unnamed

        damaged = {}
        for entry, archive in self._archives(list(filter(is_suspect, self._hashed))).items():
            package = packages.get(entry.name)
            is_wheel = archive.suffix == ".whl"
            is_intact = package and is_wheel and matches_wheel(prefix, package, suspects[package], archive)
            if not is_intact:
                damaged[entry] = archive
        damaged_names = {entry.name for entry in damaged}
        for package in suspects:
            if package.name in damaged_names:
                # Installing again would leave in place a file that no RECORD lists.
                for key in set(suspects[package]) - {package.record}:
                    remove_path(prefix / key)
        return damaged, list(filter(is_suspect, self._unhashed))

    def _archives(self, entries: Sequence[LockedRequirement]) -> dict[LockedRequirement, Path]:
        """Return each entry's locked file, fetched again if the cache lacks it or has other bytes."""
        self._cache.discard_damaged(filter(None, map(self._on_disk, entries)))
        paths = {entry: self._on_disk(entry) for entry in entries}
        fetched = self._finder.fetch([entry for entry, path in paths.items() if not path])
        return {entry: path or fetched[entry] for entry, path in paths.items()}

    def _unpack_again(self, files: Mapping[LockedRequirement, Path], target_options: Sequence[str]) -> Outcome:
        """Have uv replace its cached copies, which it does for an archive that is newer than they are."""
        names = join_first([entry.name or path.name for entry, path in files.items()])
        self._progress.step("Repair", f"uv's cache is damaged, so these are unpacked again: {names}")
        for path in filter(self._cache.owns, files.values()):
            with suppress(OSError):
                path.touch()
        return self._install_files(files, [*target_options, "--require-hashes", "--reinstall"])

    def _install_without_cache(
        self, files: Mapping[LockedRequirement, Path], target_options: Sequence[str], destination: Path
    ) -> None:
        # --no-cache would unpack in the temporary directory, which may be too small for torch.
        with scratch_directory(destination) as cache:
            options = [*target_options, "--require-hashes", "--reinstall", "--cache-dir", str(cache)]
            self._require_success(self._install_files(files, options))

    def _install_from_uv_cache(
        self, entries: list[LockedRequirement], options: Sequence[str]
    ) -> list[LockedRequirement]:
        """Install what uv has already, say from another project, and return the other entries."""
        from_index = tuple(entry for entry in entries if not entry.url and not self._finder.is_pytorch_file(entry))
        large = tuple(filter(_is_large, from_index))
        # uv installs all of a group or nothing, so the large ones get a second chance alone.
        for group in dict.fromkeys((from_index, large)):
            lines = [_install_line(entry, None) for entry in group]
            if lines and not self._uv(lines, [*options, "--offline"], online=True).status:
                return [entry for entry in entries if entry not in group]
        return entries

    def _announce_download(
        self,
        missing: Sequence[LockedRequirement],
        files: Mapping[LockedRequirement, Path],
        destination: Path,
        size: int,
    ) -> int:
        """Show and return the size of the download, and check that there is space for it.

        torch and its runtime are nearly all of it, and only their sum is known.
        """
        if not (size and any(map(_is_large, missing))):
            return 0
        due = max(size - sum(path.stat().st_size for path in files.values()), 0)
        begun = self._cache.partial_bytes(entry.name for entry in missing)
        text = f"up to {size_text(due)} of wheels"
        if begun:
            text += f"; {size_text(begun)} are here already"
        self._progress.step("Download", text)
        check_space(due - begun, self._cache.root, size * _UNPACKED_PER_BYTE, uv_cache(), destination)
        return due

    def _require_success(self, outcome: Outcome) -> None:
        if not outcome.status:
            return
        what = "The packages cannot be installed"
        if name := outcome.failed_build:
            remedy = f"Ask for a release of {name} that has a wheel for this Python, or try another --python."
            raise uv_error(outcome, partial(BuildFailed, package=normalise(name)), what, remedy)
        raise uv_error(outcome, InstallFailed, what, "Try again after `envgen cache clean`.")

    def _uv(self, lines: Sequence[str], options: Sequence[str], online: bool) -> Outcome:
        # Every file is held to its hash, so it does not matter which source has it.
        arguments = ["pip", "install", "-r", "-", "--no-deps", "--index-strategy", "unsafe-best-match", *options]
        direct = index_variables(self._selector) if online else {}
        indexes: AbstractContextManager[Mapping[str, str]] = nullcontext(direct)
        # uv's cache is looked up by the indexes' own URLs, and offline nothing is sent to them.
        if online and "--offline" not in options:
            indexes = build_indexes(self._selector, direct)
        lines, directory = without_hash_signs(lines)

        def run(build_options: Sequence[str]) -> Outcome:
            return run_uv(
                [*arguments, *build_options],
                self._selector.sources.network,
                variables,
                stdin="\n".join(lines) + "\n",
                on_message=self._show_build,
                cwd=str(directory) if directory else None,
            )

        with indexes as variables:
            if "UV_DEFAULT_INDEX" not in variables:
                arguments.append("--no-index")
            return self._builds.run(run)

    def _show_build(self, line: str) -> None:
        if announcement := build_announcement(line):
            self._progress.working(announcement)


def index_variables(selector: IndexSelector) -> dict[str, str]:
    """Return the variables that name this machine's indexes and find-links pages to uv."""
    variables = {
        "UV_INDEX": " ".join(url for url in selector.private_indexes if selector.may_supply(url, "")),
        "UV_DEFAULT_INDEX": selector.main_index or "",
        "UV_FIND_LINKS": ",".join(url.replace(",", "%2C") for url in selector.find_links_pages),
    }
    return {name: value for name, value in variables.items() if value}


def _is_large(entry: LockedRequirement) -> bool:
    return entry.name == "torch" or bool(RUNTIME.fullmatch(entry.name))


def _install_line(entry: LockedRequirement, path: Path | None) -> str:
    """Return the entry as uv must be given it here. `path` is its file or directory, if it is on disk."""
    if path is None:
        if entry.name.startswith("torch") and not entry.url:
            # `==2.13.0` would also match a stray 2.13.0+cpu.
            return str(entry).replace("==", "===", 1)
        return str(entry)
    if entry.name and entry.release and path.suffix == ".whl":
        # By name, or `pip freeze` would show the cache's path in place of the version.
        by_name = replace(entry, url=None, version=entry.release)
        return f"--find-links {path.parent.as_uri()}\n{_install_line(by_name, None)}"
    url = path.as_uri()
    if fragment := urldefrag(entry.url or "").fragment:
        url += f"#{fragment}"
    return str(replace(entry, url=url)).removeprefix(" @ ")
