"""Judging the GPU code that has been installed.

Locking cannot read what is built from source, and does not download a wheel that shows no sign of GPU code.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from envgen.host.model import Host
from envgen.inventory import CONDA, site_directories
from envgen.matrix.symbols import needs_with_torch
from envgen.matrix.tables import Matrix
from envgen.native.model import Needs
from envgen.package_files import installed_packages, recorded_files
from envgen.project.locks import LockMetadata
from envgen.resolve.known_needs import is_judged
from envgen.resolve.package_refusal import refuse_release
from envgen.resolve.package_rules import Fit, judge
from envgen.session.session import Session
from envgen.text import join_words


def check_gpu_code(
    session: Session,
    lock: LockMetadata,
    prefix: Path,
    hosts: Sequence[Host],
    keep: bool,
    only: Collection[str] | None = None,
) -> None:
    """Raise NoBuild if a requested package, or one of `only`, cannot use the hosts' GPUs. With `keep`, only warn."""
    build, matrix = lock.build, session.matrix
    hosts = [host for host in hosts if host.gpus]
    if not (is_judged(build) and hosts) or session.constraints(hosts[0]).is_for_cpu:
        return
    for needs in _requested_needs(lock, prefix, matrix, only):
        fit = judge(needs, build, hosts, matrix)
        if fit.violations:
            error = refuse_release(needs, build, hosts, matrix)
            # A lock of the first release does not tell whose GPU code is optional.
            if lock.uses_cuda and not keep:
                raise error
            session.progress.warn(f"{error.message} `envgen update` looks for a release that fits.")
        elif missing := _missing_wheels(fit, prefix):
            session.progress.warn(
                f"{needs.name} {needs.version} needs NVIDIA libraries that are not installed. "
                f"Unless the system has them, add {join_words(missing)} with `envgen add`."
            )


def _requested_needs(lock: LockMetadata, prefix: Path, matrix: Matrix, only: Collection[str] | None) -> Iterator[Needs]:
    from envgen.native.installed import read_installed

    names = {package.name for package in lock.direct}
    names |= matrix.engines_of(names)
    for package in installed_packages(prefix):
        if only is not None and package.name not in only:
            continue
        is_requested = package.name in names or (package.is_direct and package.name not in matrix.family)
        if not is_requested or package.name.startswith(CONDA) or package.name in (*lock.on_cpu, *lock.optional_code):
            continue
        site = (prefix / package.record).parent.parent
        paths = [Path(os.path.relpath(prefix / key, site)).as_posix() for key in recorded_files(prefix, package)]
        contents = read_installed(site, paths)
        yield needs_with_torch(package.name, package.version, contents, lock.build.platform, matrix)


def _missing_wheels(fit: Fit, prefix: Path) -> list[str]:
    """Return the requirements that would install the libraries which the environment lacks."""
    directories = ("nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/*", "torch/lib")
    wheels = []
    for library in fit.libraries:
        patterns = [f"{directory}/{library.file}" for directory in directories]
        if not any(any(site.glob(pattern)) for site in site_directories(prefix) for pattern in patterns):
            wheels.append(library.row.wheel)
    return wheels
