"""Writing conda specs as environment.yml, and solved packages as a conda lock."""

from __future__ import annotations

from collections.abc import Sequence

from envgen.backends.conda.solver import Problem, subdir_of, virtual_packages
from envgen.backends.protocol import LockedFiles
from envgen.errors import LockFailed, holds_secret
from envgen.lockfiles.conda_lock import (
    ENVIRONMENT_FILE,
    LOCK_FILE,
    VIRTUAL_FILE,
    CondaLock,
    CondaPackage,
    system_needed,
    write_lock,
)
from envgen.resolve.candidate import Candidate
from envgen.sources.channels import Channel
from envgen.templating import render_template


def environment_files(
    name: str,
    candidate: Candidate,
    channels: Sequence[str],
    specs: Sequence[str],
    pip_file: str | None = None,
    further_files: Sequence[str] = (),
    needs_torch: Sequence[str] = (),
    preload: bool = False,
    left_out: Sequence[str] = (),
) -> dict[str, str]:
    """Return environment.yml and virtual-packages.yml, by name.

    The optional ones are for conda-pip: the requirements file to include, whether some requirements have no hash,
    the conda packages that depend on torch, whether there is a preload.py, and the wheels that are left out.
    """
    build = candidate.build
    shared = {"build": build, "python": candidate.python, "subdir": subdir_of(build.platform)}
    environment = render_template(
        "environment.yml.j2",
        **shared,
        name=name,
        channels=channels,
        specs=specs,
        pip_file=pip_file,
        further_files=further_files,
        needs_torch=needs_torch,
        preload=preload,
        left_out=left_out,
    )
    virtual = virtual_packages(candidate.hosts, build)
    return {
        ENVIRONMENT_FILE: environment,
        VIRTUAL_FILE: render_template("virtual-packages.yml.j2", **shared, virtual=virtual),
    }


def used_channel_names(problem: Problem, packages: Sequence[CondaPackage]) -> list[str]:
    """Return the names of the channels that the packages come from, by priority."""
    return [channel.name for channel in _used_channels(problem, packages)]


def conda_lock(
    candidate: Candidate,
    problem: Problem,
    packages: Sequence[CondaPackage],
    file: str = LOCK_FILE,
    wheels: bool = False,
) -> LockedFiles:
    """Return the lock of a solved problem, named `file`. `wheels` says that a wheel lock goes with it."""
    for package in packages:
        _require_hashes(package)
    channels = used_channel_names(problem, packages)
    size = sum(package.size for package in packages)
    lock = CondaLock(tuple(packages), tuple(channels), problem.specs, size)
    sources = environment_files("lock", candidate, channels, problem.specs)
    text = write_lock(lock, subdir_of(problem.platform), sources)
    header = render_template(
        "conda-lock.yml.j2",
        build=candidate.build,
        python=candidate.python,
        file=file,
        wheels=wheels,
    )
    warnings = tuple(
        f"The lock names the channel {channel.canonical} without the token in its URL. "
        "Whoever installs it must list the whole URL in .condarc."
        for channel in _used_channels(problem, packages)
        if holds_secret(channel.urls[0]) and "://" in channel.name
    )
    return LockedFiles({file: header + text}, system_needed(packages), len(packages), size, warnings)


def _used_channels(problem: Problem, packages: Sequence[CondaPackage]) -> list[Channel]:
    used_urls = {package.url.rsplit("/", 2)[0] for package in packages}
    return [channel for channel in problem.channels if channel.canonical in used_urls]


def _require_hashes(package: CondaPackage) -> None:
    """Raise LockFailed unless it has both hashes: envgen checks the sha256, and conda-lock needs the md5."""
    for algorithm, digest in (("sha256", package.sha256), ("md5", package.md5)):
        if not digest:
            raise LockFailed(
                f"The channel of {package.filename} lists no {algorithm} for it, so it cannot be locked.",
                "Index that channel again with a current tool, or use another source.",
            )
