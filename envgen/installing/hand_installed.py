"""The packages that the user has installed by hand. They stay through a change in place, unless they conflict."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envgen.dependencies import dependency_names, reachable, requirements_of, reversed_edges
from envgen.inventory import Distribution, distributions
from envgen.package_files import InstalledPackage, installed_packages, recorded_files


def conflicting_packages(
    prefix: Path, names: Collection[str], new_versions: Mapping[str, str], python: str, changes_torch: bool
) -> dict[str, str]:
    """Return those of the named packages that would not work with the new versions, each with the reason."""
    if not names:
        return {}
    packages = {package.name: package for package in installed_packages(prefix)}
    own = [distribution for distribution in distributions(prefix) if distribution.name in names]
    conflicts = {}
    for distribution in own:
        name = distribution.name
        if unmet := _unmet_requirement(distribution, new_versions, python):
            conflicts[name] = f"needs {unmet}"
        elif changes_torch and name in packages and is_compiled_against_torch(prefix, packages[name]):
            conflicts[name] = "was compiled against the earlier torch"

    dependents = reversed_edges({distribution.name: dependency_names(distribution) for distribution in own})
    for name in list(conflicts):
        for dependent in sorted(reachable([name], dependents)):
            conflicts.setdefault(dependent, f"needs {name}")
    return conflicts


def still_needed(prefix: Path, names: Collection[str]) -> set[str]:
    """Return the installed packages that the named ones depend on, at any depth."""
    if not names:
        return set()
    edges = {distribution.name: dependency_names(distribution) for distribution in distributions(prefix)}
    return reachable(names, edges)


def is_compiled_against_torch(prefix: Path, package: InstalledPackage) -> bool:
    from envgen.native.installed import read_installed

    site = (prefix / package.record).parent.parent
    paths = [Path(os.path.relpath(prefix / key, site)).as_posix() for key in recorded_files(prefix, package)]
    return any(binary.torch_symbols for binary in read_installed(site, paths).binaries)


def _unmet_requirement(distribution: Distribution, versions: Mapping[str, str], python: str) -> str | None:
    for requirement in requirements_of(distribution, python):
        try:
            version = Version(versions.get(canonicalize_name(requirement.name), ""))
        except InvalidVersion:
            continue
        if not requirement.specifier.contains(version, prereleases=True):
            return f"{requirement.name}{requirement.specifier}"
    return None
