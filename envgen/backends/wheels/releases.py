"""Which releases of a project a target can install, and which of them lie closest to a pin."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envgen.sources.pages import Link
from envgen.sources.tags import TAGS_OF_SYSTEM, TargetPython

#: Each sdist must be built to be tried.
_MAX_SDISTS = 5


def installable(links: Sequence[Link], target: TargetPython) -> list[Link]:
    """Return the files that the target can use, less the sdists that would have to be compiled.

    Those are the sdists of the releases that lie between two with compiled wheels.
    """
    wheels = [link for link in links if target.accepts(link) and target.allows_python(link)]
    on_platform = [link.version for link in links if _is_for_system(link, target)]
    last = max((link.version for link in wheels if _is_compiled(link)), default=None)
    sdists = [link for link in links if not link.tags and target.allows_python(link)]
    if last:
        first = min(on_platform, default=last)
        sdists = [link for link in sdists if not first <= link.version < last]
    return [*wheels, *sdists]


def matching_releases(specifier: SpecifierSet, links: Iterable[Link]) -> list[Version]:
    """Return the releases that the specifier allows, oldest first. Only an exact pin allows one that is yanked."""
    is_exact = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in specifier)
    return sorted(specifier.filter({link.version for link in links if is_exact or not link.yanked}))


def served_releases(specifier: SpecifierSet, links: Sequence[Link], target: TargetPython) -> list[Version]:
    """Return the allowed releases that the target can install. An ancient sdist does not make up for later wheels."""
    files = installable(links, target)
    with_wheels = matching_releases(specifier, (link for link in files if link.tags))
    is_compiled = bool(matching_releases(specifier, (link for link in links if _is_for_system(link, target))))
    return with_wheels if is_compiled else matching_releases(specifier, files)


def closest_releases(anchor: Version, links: Sequence[Link]) -> list[Version]:
    """Return the releases with a wheel, the closest first: the later ones, and then the earlier ones."""
    final = [link for link in links if not (link.yanked or link.version.is_prerelease) and link.version != anchor]
    with_wheels = {link.version for link in final if link.tags}
    versions = with_wheels or {link.version for link in final}
    later = sorted(version for version in versions if version > anchor)
    ordered = [*later, *sorted(versions.difference(later), reverse=True)]
    return ordered if with_wheels else ordered[:_MAX_SDISTS]


def named_release(specifier: SpecifierSet) -> Version | None:
    """Return the highest version that the specifier names."""
    try:
        return max((Version(clause.version.removesuffix(".*")) for clause in specifier), default=None)
    except InvalidVersion:
        return None


def is_same_project(version: Version, links: Iterable[Link]) -> bool:
    """Return whether a project with these files can have had the release. Conda's `boost` 1.82 is not PyPI's."""
    versions = {link.version for link in links}
    is_between = bool(versions) and min(versions) <= version <= max(versions)
    return is_between or any(other.release[:2] == version.release[:2] or _is_next(other, version) for other in versions)


def _is_next(one: Version, other: Version) -> bool:
    return one.major == other.major and abs(one.minor - other.minor) == 1


def _is_for_system(link: Link, target: TargetPython) -> bool:
    own_tags = TAGS_OF_SYSTEM[target.platform.partition("-")[0]]
    return any(tag.platform.startswith(own_tags) for tag in link.tags)


def _is_compiled(link: Link) -> bool:
    return any(tag.platform != "any" for tag in link.tags)
