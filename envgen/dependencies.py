"""What installed packages depend on, from their metadata and without running their Python."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envgen.inventory import Distribution
from envgen.text import read_or_empty

_REQUIRES = re.compile(r"^Requires-Dist: *([\w.-]+)(.*)", re.MULTILINE)
_EXTRA = re.compile(r"extra *== *.([\w.-]+)")
#: The extras that are for a package's own developers, and that its code does not import.
_DEVELOPMENT_EXTRA = re.compile(r"(.*[-_])?(tests?|testing|dev|docs?|lint|quality)([-_].*)?")


def requirements_of(distribution: Distribution, python: str, extra: str = "") -> list[Requirement]:
    """Return the requirements that hold on this system with this Python: the usual ones, or those of one extra."""
    values = {"extra": extra, "python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    requirements = []
    for name, rest in _declared(distribution):
        with suppress(InvalidRequirement, ValueError, KeyError):
            requirement = Requirement(name + rest) if bool(_EXTRA.search(rest)) == bool(extra) else None
            if requirement and (requirement.marker is None or requirement.marker.evaluate(values)):
                requirements.append(requirement)
    return requirements


def requirements_by_name(installed: Iterable[Distribution], python: str) -> dict[str, list[Requirement]]:
    """Return each package's requirements, with those of the extras that the others ask of it."""
    by_name = {distribution.name: distribution for distribution in installed}
    requirements = {name: requirements_of(distribution, python) for name, distribution in by_name.items()}
    waiting = [need for needs in requirements.values() for need in needs]
    seen = set()
    while waiting:
        need = waiting.pop()
        name = canonicalize_name(need.name)
        for extra in need.extras:
            if name in by_name and (name, extra) not in seen:
                seen.add((name, extra))
                added = requirements_of(by_name[name], python, extra)
                requirements[name] += added
                waiting += added
    return requirements


def dependency_names(distribution: Distribution, with_extras: bool = False) -> set[str]:
    """Return the names that it may depend on, whatever their markers say. This is quicker than `requirements_of`."""
    names: set[str] = set()
    for name, rest in _declared(distribution):
        extra = _EXTRA.search(rest)
        if extra is None or (with_extras and not _DEVELOPMENT_EXTRA.fullmatch(extra[1])):
            names.add(canonicalize_name(name))
    return names


def reachable(starts: Iterable[str], edges: Mapping[str, Collection[str]]) -> set[str]:
    """Return the names that the edges lead to from `starts`, and those themselves."""
    reached: set[str] = set()
    waiting = list(starts)
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += edges.get(name, ())
    return reached


def reversed_edges(edges: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
    reverse: dict[str, list[str]] = {}
    for name, targets in edges.items():
        for target in targets:
            reverse.setdefault(target, []).append(name)
    return reverse


def _declared(distribution: Distribution) -> list[tuple[str, str]]:
    headers = read_or_empty(distribution.path / "METADATA").partition("\n\n")[0]
    return _REQUIRES.findall(headers)
