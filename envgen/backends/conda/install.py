"""Installing a conda lock by hash, from whichever URLs serve its channels here."""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec

from envgen.backends.conda.rattler import RattlerFailed, conda_cache
from envgen.backends.conda.rattler_errors import install_error, may_be_damaged_cache
from envgen.backends.conda.solver import CondaEngine, relocated
from envgen.environments.conda import through_cmd
from envgen.environments.patch import existing_files, move_files
from envgen.errors import InstallFailed, SourceFailed
from envgen.inventory import CONDA
from envgen.lockfiles.conda_lock import CondaLock, CondaPackage
from envgen.package_files import files_of_packages
from envgen.sources.addresses import local_path
from envgen.sources.channels import Channel
from envgen.sources.downloads import LockedFile
from envgen.sources.pages import as_published
from envgen.sources.transfer import DownloadCandidate
from envgen.system.files import scratch_directory
from envgen.system.space import check_space
from envgen.text import size_text

# Conda packages are compressed harder than wheels.
_UNPACKED_PER_BYTE = 3


def install_packages(engine: CondaEngine, lock: CondaLock, staging: Path, prefix: Path) -> None:
    """Fill `staging` with an environment that works once it is renamed to `prefix`."""
    _unpacked_cache().mkdir(parents=True, exist_ok=True)
    _announce_download(engine, lock, staging)
    cache = engine.downloads.cache
    archives = {package: cache.path_of(package.sha256, package.filename) for package in lock.packages}
    for is_last_try in (False, True):
        # An unpacked package needs no archive, unless it turns out to be damaged.
        to_unpack = [package for package in lock.packages if is_last_try or not _is_unpacked(package)]
        fetch_packages(engine, lock, to_unpack)
        try:
            _link(engine, archives, to_unpack, staging, prefix)
            break
        except RattlerFailed as error:
            if is_last_try or not may_be_damaged_cache(error):
                raise install_error(error) from error
            present = [path for path in archives.values() if path.exists()]
            if not cache.discard_damaged(present) and len(present) == len(archives):
                raise install_error(error) from error
            shutil.rmtree(staging, ignore_errors=True)
    _record_channel_urls(archives, staging)
    (staging / "conda-meta" / "history").write_text(_history(lock), encoding="utf-8")


def stage_packages(engine: CondaEngine, lock: CondaLock, names: Collection[str], staging: Path, prefix: Path) -> bool:
    """Add some of the lock's packages to `staging`. Return False if one has a script, which cannot be undone."""
    (staging / "conda-meta").mkdir()
    (staging / "conda-meta" / "history").write_text(_history(lock), encoding="utf-8")
    if not any(package.name in names for package in lock.packages):
        return True
    # rattler lays out a noarch package for the Python that it is installed with.
    packages = tuple(package for package in lock.packages if package.name in (*names, "python"))
    part = msgspec.structs.replace(lock, packages=packages, download_bytes=0)
    with scratch_directory(staging.parent) as scratch:
        linked = scratch / "linked"
        install_packages(engine, part, linked, prefix)
        if any(_post_link_command(package, linked) for package in packages if package.name in names):
            return False
        keys = files_of_packages(linked, {CONDA + name for name in names})
        move_files(existing_files(linked, keys), linked, staging)
    return True


def fetch_packages(engine: CondaEngine, lock: CondaLock, packages: Sequence[CondaPackage]) -> None:
    """Download some of the lock's packages into the cache, from whichever URLs serve their channels."""
    missing = []
    for package in packages:
        if engine.downloads.cache.path_of(package.sha256, package.filename).exists():
            continue
        channel = engine.channels.channel_of_file(package.url, lock.channels)
        candidates = partial(_download_candidates, engine, package, channel)
        missing.append(LockedFile(f"{package.name} {package.version}", (package.sha256,), candidates))
    # Only the size of the whole lock is known.
    size = lock.download_bytes if len(missing) == len(lock.packages) else 0
    engine.downloads.fetch_all(missing, size)


def _download_candidates(engine: CondaEngine, package: CondaPackage, channel: Channel) -> Iterator[DownloadCandidate]:
    """Yield the package's copies in local directories, and then at each URL of its channel."""
    for directory in engine.channels.local_mirrors:
        for file in directory.iterdir():
            if as_published(file.name) == package.filename:
                yield DownloadCandidate(file.as_uri(), package.filename)
    for channel_url in channel.urls:
        url = relocated(package, {channel.canonical: channel_url}).url
        path = local_path(url)
        if path is None or path.exists():
            yield DownloadCandidate(url, package.filename, package.size or None)
    if not channel.urls:
        raise SourceFailed(
            f"The lock needs the channel {channel.name}, which may not be contacted.",
            "List it under `channels` in .condarc, or name a mirror of it with --mirror.",
        )


def _unpacked_cache() -> Path:
    return conda_cache() / "pkgs"


def _is_unpacked(package: CondaPackage) -> bool:
    return (_unpacked_cache() / package.stem).is_dir()


def _announce_download(engine: CondaEngine, lock: CondaLock, staging: Path) -> None:
    """Show the size of the download, and check that there is space, unless the cache has everything."""
    cache = engine.downloads.cache
    if all(any(cache.files_with_hash([package.sha256])) or _is_unpacked(package) for package in lock.packages):
        return
    size = lock.download_bytes
    if not size:
        return
    engine.progress.step("Download", f"up to {size_text(size)} of conda packages")
    check_space(size, cache.root, size * _UNPACKED_PER_BYTE, _unpacked_cache(), staging)


def _link(
    engine: CondaEngine,
    archives: Mapping[CondaPackage, Path],
    to_unpack: Sequence[CondaPackage],
    staging: Path,
    prefix: Path,
) -> None:
    """Have rattler unpack the archives into its cache, and link their files into `staging`."""
    from filelock import FileLock

    packages = []
    for package, path in archives.items():
        unchecked = str(path) if package in to_unpack else None
        packages.append({**msgspec.to_builtins(package), "archive": path.as_uri(), "unchecked": unchecked})
    engine.progress.working("Installing conda packages")
    with FileLock(_unpacked_cache().with_name("pkgs.lock")):
        # Holding the lock, whatever is half unpacked was left by a killed run.
        for leftover in _unpacked_cache().glob(".*-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        engine.rattler.ask("install", packages=packages, staging=str(staging), prefix=str(prefix))


def _record_channel_urls(archives: Mapping[CondaPackage, Path], staging: Path) -> None:
    """Make conda's records name each package's URL, in place of its archive in the cache."""
    for package, path in archives.items():
        record = staging / "conda-meta" / f"{package.stem}.json"
        cached_url = f'"{path.as_uri()}"'.encode()
        record.write_bytes(record.read_bytes().replace(cached_url, msgspec.json.encode(package.url), 1))


def _history(lock: CondaLock) -> str:
    """Return the history file, by which conda tells what was asked for from its dependencies."""
    lines = [f"==> {time.strftime('%Y-%m-%d %H:%M:%S')} <==", "# cmd: envgen create"]
    lines += [f"+{package.url.rpartition('/')[0]}::{package.stem}" for package in lock.packages]
    return "\n".join([*lines, f"# update specs: {list(lock.specs)!r}", ""])


def run_link_scripts(lock: CondaLock, prefix: Path, variables: Mapping[str, str]) -> None:
    """Run the post-link scripts. They write the prefix into files, so they run only once it is final."""
    for package in lock.packages:
        command = _post_link_command(package, prefix)
        if command is None:
            continue
        own_variables = {
            "PREFIX": str(prefix),
            "PKG_NAME": package.name,
            "PKG_VERSION": package.version,
            "PKG_BUILDNUM": package.build.rpartition("_")[2],
        }
        result = subprocess.run(
            command,
            env={**variables, **own_variables},
            cwd=prefix,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if result.returncode:
            output = result.stdout.decode(errors="replace")[-600:]
            raise InstallFailed(
                f"The post-link script of {package.name} failed.\n{output}",
                f"Pin another version of {package.name} in conda-packages.",
            )
    (prefix / ".messages.txt").unlink(missing_ok=True)


def _post_link_command(package: CondaPackage, prefix: Path) -> str | Sequence[str] | None:
    if sys.platform == "win32":
        script = prefix / "Scripts" / f".{package.name}-post-link.bat"
        return through_cmd(f'"{script}"') if script.is_file() else None
    script = prefix / "bin" / f".{package.name}-post-link.sh"
    return [shutil.which("bash") or "sh", str(script)] if script.is_file() else None
