"""The request's pins on an index: which have no file to install, and what day they tell."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.backends.wheels.catalog import Catalog
from envgen.backends.wheels.releases import (
    closest_releases,
    installable,
    is_same_project,
    matching_releases,
    named_release,
    served_releases,
)
from envgen.errors import LockFailed
from envgen.resolve.names import kind_of
from envgen.resolve.packages import UserRequirement, marker_applies, with_specifier
from envgen.sources.index_selector import IndexSelector
from envgen.sources.pages import Link
from envgen.sources.tags import TargetPython
from envgen.sources.upload_times import with_upload_times
from envgen.system.threads import run_concurrently
from envgen.text import shell_quote
from envgen.versions import series


class Unserved(Struct, frozen=True):
    """A package of the request of which the index has no release to install."""

    package: UserRequirement
    #: It continues a sentence that starts with the package.
    why: str
    #: None if the index has no project of that name, or an unrelated one.
    closest: Version | None


def unserved_packages(packages: Sequence[UserRequirement], catalog: Catalog, target: TargetPython) -> list[Unserved]:
    wanted = [package for package in packages if marker_applies(package, target.platform, series(target.python))]
    run_concurrently(lambda package: catalog.files(package.name or "", target=target), wanted, at_once=8)
    unserved = []
    for package in wanted:
        listed = catalog.files(package.name or "", target=target)
        specifier, files = SpecifierSet(package.specifier), installable(listed, target)
        if served_releases(specifier, listed, target):
            continue
        existing = matching_releases(specifier, listed)
        anchor = existing[-1] if existing else named_release(specifier) or Version("0")
        closest = None
        if not listed:
            why = "is not on the index"
        elif not is_same_project(anchor, listed):
            first, last = min(link.version for link in listed), max(link.version for link in listed)
            limit = f"starts at {first}" if anchor < first else f"ends at {last}"
            why = f"is not on the index, whose project of that name {limit}"
        else:
            why = f"has no wheel for Python {series(target.python)}" if existing else "is not on the index"
            closest = next(iter(closest_releases(anchor, files)), None)
        unserved.append(Unserved(package, why, closest))
    return unserved


def with_unserved(error: LockFailed, unserved: Sequence[Unserved]) -> LockFailed:
    """Return the error of a failed solve with every such package before it, and with what to ask for instead."""
    lines = [f"{found.package.text} {found.why}." for found in unserved]
    remedies = []
    pins = [shell_quote(with_specifier(found.package, f"=={found.closest}")) for found in unserved if found.closest]
    if len(pins) < len(unserved):
        remedies.append(
            "Check the names and versions. In a request, conda-packages takes a package from conda-forge, "
            'and NAME = "" under [replace] drops one.'
        )
    if pins:
        remedies.append(f"--nearest takes the closest releases. Or add them to the command:\n  {' '.join(pins)}")
    return error.amended("\n".join([*lines, error.message]), "\n".join(remedies))


def date_of_pins(packages: Iterable[UserRequirement], selector: IndexSelector) -> tuple[str, UserRequirement] | None:
    """Return the day on which the newest pin or lower bound came out, with that package.

    Return None unless a pin shows the list's age, by having a later release.
    """
    limited = [package for package in packages if package.from_index and package.specifier]
    days: dict[str, tuple[str, bool]] = {}

    def look_up(package: UserRequirement) -> None:
        name = package.name or ""
        links = with_upload_times(selector, name, selector.files(name, _one_file_per_release))
        days[package.text] = _day_of(package, links)

    run_concurrently(look_up, limited, at_once=8)
    if not any(day and shows_age for day, shows_age in days.values()):
        return None
    newest = max(limited, key=lambda package: days[package.text][0])
    return days[newest.text][0], newest


def _day_of(package: UserRequirement, links: Sequence[Link]) -> tuple[str, bool]:
    """Return the first day on which the requirement could be met, or "", and whether it shows the list's age."""
    specifier = SpecifierSet(package.specifier)
    is_pin = any(clause.operator == "==" or re.fullmatch(r"~=\d+(\.\d+){2,}", str(clause)) for clause in specifier)
    releases = matching_releases(specifier, links)
    if not releases:
        return "", False
    release = releases[-1] if any(clause.operator == "==" for clause in specifier) else releases[0]
    day = min((link.uploaded for link in links if link.version == release and link.uploaded), default="")
    has_later = any(link.version > releases[-1] and not link.version.is_prerelease for link in links)
    # Current projects pin old releases of these too, to avoid a fault or for no reason at all.
    is_timeless = package.name == "numpy" or kind_of(package.name or "") == "dependency"
    return day, is_pin and has_later and not is_timeless


def _one_file_per_release(filenames: Sequence[str]) -> set[str]:
    """Return the first file of each release. Those for later Pythons may have been added long after."""
    first: dict[str, str] = {}
    for filename in filenames:
        first.setdefault("-".join(filename.split("-")[:2]) if filename.endswith(".whl") else filename, filename)
    return set(first.values())
