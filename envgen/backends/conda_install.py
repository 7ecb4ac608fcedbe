"""Installing a conda lock by hash, from whichever places serve its channels here."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from envgen.backends.conda_engine import CondaEngine, moved
from envgen.backends.conda_lockfile import CondaLock
from envgen.backends.rattler_process import RattlerFailed, conda_cache
from envgen.backends.space import check_space, says_disk_is_full
from envgen.errors import FULL_DISK_REMEDY, EnvgenError, InstallFailed, SourceFailed
from envgen.sources.http import public
from envgen.text import size_text

# Conda packages are compressed harder than wheels.
_UNPACKED_PER_BYTE = 3


def install_packages(engine: CondaEngine, lock: CondaLock, staging: Path, prefix: Path) -> None:
    """Fill `staging` with an environment that works once it is renamed to `prefix`."""
    from filelock import FileLock

    cache = conda_cache() / "pkgs"
    cache.mkdir(parents=True, exist_ok=True)
    if not all((cache / package.stem).is_dir() for package in lock.packages):
        engine.progress.step("Download", f"up to {size_text(lock.download_bytes)} of conda packages")
        check_space(lock.download_bytes * _UNPACKED_PER_BYTE, cache, staging)
    engine.progress.working("Installing conda packages")
    with FileLock(cache.with_name("pkgs.lock")):
        # Holding the lock, whatever is half unpacked was left by a killed run.
        for leftover in cache.glob(".*-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        _install_with_failover(engine, lock, staging, prefix)
    (staging / "conda-meta" / "history").write_text(_history(lock), encoding="utf-8")


def _install_with_failover(engine: CondaEngine, lock: CondaLock, staging: Path, prefix: Path) -> None:
    owners = {each.name: engine.channels.owning(each.url, lock.channels) for each in lock.packages}
    places = {channel.canonical: list(channel.places) for channel in owners.values()}
    for channel in owners.values():
        if not channel.places:
            raise SourceFailed(
                f"The lock needs the channel {channel.name}, which may not be contacted.",
                "List it under `channels` in .condarc, or name a mirror of it with --mirror.",
            )
    while True:
        moves = {canonical: public(left[0]) for canonical, left in places.items()}
        try:
            engine.rattler.ask(
                "install",
                [left[0] for left in places.values()],
                packages=msgspec.to_builtins([moved(package, moves) for package in lock.packages]),
                staging=str(staging),
                prefix=str(prefix),
                patience=engine.channels.network.timeout,
            )
        except RattlerFailed as error:
            failed = next((p for p in lock.packages if p.name == error.package or p.stem in error.text), None)
            left = places[owners[failed.name].canonical] if failed else []
            if len(left) < 2 or not re.search("fetch|stalled", error.text) or _disk_is_full(error):
                raise _in_words(error) from error
            engine.note(
                f"{public(left.pop(0))} does not deliver {failed.name if failed else ''}; trying the next source."
            )
            shutil.rmtree(staging, ignore_errors=True)
        else:
            return


def _disk_is_full(error: RattlerFailed) -> bool:
    return says_disk_is_full(error.text) or "status -25" in error.text


def _in_words(error: RattlerFailed) -> EnvgenError:
    what = "The conda packages cannot be installed"
    if _disk_is_full(error):
        return InstallFailed(f"{what}: the disk is full.", FULL_DISK_REMEDY)
    if "mismatch" in error.text:
        return InstallFailed(
            f"{what}: a file is not the one that was locked.\n{error.text}", "Try again, or use another --mirror."
        )
    if re.search("fetch|stalled", error.text):
        return SourceFailed(f"{what}: {error.text}", "Try again, check the network and .condarc, or use --mirror.")
    return InstallFailed(f"{what}: {error.text}", "Try again; if it fails alike, `envgen lock --upgrade`.")


def _history(lock: CondaLock) -> str:
    """From this, conda tells what was asked for from what came with it."""
    lines = [f"==> {time.strftime('%Y-%m-%d %H:%M:%S')} <==", "# cmd: envgen create"]
    lines += [f"+{package.url.rpartition('/')[0]}::{package.stem}" for package in lock.packages]
    return "\n".join([*lines, f"# update specs: {list(lock.specs)!r}", ""])


def run_link_scripts(lock: CondaLock, prefix: Path, variables: Mapping[str, str]) -> None:
    """As conda does. They write the prefix into files, so they run only once it is final."""
    windows = sys.platform == "win32"
    for package in lock.packages:
        script = prefix / (f"Scripts/.{package.name}-post-link.bat" if windows else f"bin/.{package.name}-post-link.sh")
        if not script.is_file():
            continue
        shell = [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/c"] if windows else [shutil.which("bash") or "sh"]
        own = {"PREFIX": str(prefix), "PKG_NAME": package.name, "PKG_VERSION": package.version}
        ran = subprocess.run(
            [*shell, str(script)],
            env={**variables, **own, "PKG_BUILDNUM": package.build.rpartition("_")[2]},
            cwd=prefix,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if ran.returncode:
            raise InstallFailed(
                f"The post-link script of {package.name} failed.\n{ran.stdout.decode(errors='replace')[-600:]}",
                f"Pin another version of {package.name} in conda-packages.",
            )
    (prefix / ".messages.txt").unlink(missing_ok=True)
