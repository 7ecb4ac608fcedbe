"""Finding wheels of a torch extension that someone has already compiled against the build."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.backends.wheels.target import target_of
from envgen.errors import SourceFailed
from envgen.resolve.candidate import Candidate
from envgen.sources import config
from envgen.sources.addresses import site_of
from envgen.sources.build_tags import names_a_build, parse_build_tag, suits_build
from envgen.sources.index_selector import IndexLocation, IndexSelector
from envgen.sources.pages import Link
from envgen.sources.upload_times import with_upload_times
from envgen.versions import version_tuple


class Prebuilt(Struct, frozen=True):
    """What the sources have of one extension, for one build."""

    #: One wheel for each version, all from one source.
    wheels: tuple[Link, ...] = ()
    #: The name of that source.
    source: str = ""
    #: The error of a source that might have had a wheel. It is only set if no other source has one.
    failure: SourceFailed | None = None


class PrebuiltFinder:
    """Asks the user's own sources, and then Astral's index, only ever for the page of one extension."""

    def __init__(self, candidate: Candidate, selector: IndexSelector, date: str | None) -> None:
        self._build = candidate.build
        self._target = target_of(candidate)
        self._selector = selector
        self._date = date

    def find(self, name: str, specifier: SpecifierSet) -> Prebuilt:
        """Return the wheels of the first source that has any for this torch, accelerator, Python and system."""
        failures = []
        for location in self._locations():
            try:
                listed = self._installable(location, name, specifier)
            except SourceFailed as error:
                failures.append(error)
                continue
            suitable = [link for link in listed if self._is_for_build(link, location)]
            if wheels := self._one_for_each_version(self._as_of_date(name, specifier, suitable)):
                return Prebuilt(wheels, self._selector.name_of(location))
        return Prebuilt(failure=next(iter(failures), None))

    def other_torch_series(self, name: str, specifier: SpecifierSet) -> str | None:
        """Return the newest torch series for which a source has a wheel that suits in every other way."""
        found = []
        for location in self._locations():
            for link in self._installable(location, name, specifier):
                tag = parse_build_tag(link.version)
                if not (tag and tag.torch_series and tag.is_for_accelerator_of(self._build)):
                    continue
                if not self._build.torch.startswith(f"{tag.torch_series}."):
                    found.append(tag.torch_series)
        return max(found, key=version_tuple, default=None)

    def _locations(self) -> Iterator[IndexLocation]:
        selector = self._selector
        for location in selector.torch_locations():
            if not selector.is_public(location):
                yield location
        yield from selector.prebuilt_locations(self._build.os)

    def _installable(self, location: IndexLocation, name: str, specifier: SpecifierSet) -> list[Link]:
        listed = self._selector.listed_at(location, self._build.variant, name)
        wheels = [link for link in listed if self._target.accepts(link) and not link.yanked]
        return [link for link in wheels if specifier.contains(link.version, prereleases=True)]

    def _is_for_build(self, link: Link, location: IndexLocation) -> bool:
        """Return whether the wheel was compiled against the build.

        Without a tag, it is taken to be so only in the user's own collection, where `pip wheel` may have put it.
        """
        if not suits_build(link.version, self._build):
            return False
        tag = parse_build_tag(link.version)
        if tag and tag.torch_series:
            return True
        return not is_on_prebuilt_index(link.url) and not self._selector.copies_pypi(location.url)

    def _as_of_date(self, name: str, specifier: SpecifierSet, wheels: Sequence[Link]) -> list[Link]:
        """Return the wheels of the releases that were out on the date. They may have been compiled years later."""
        if not (self._date and wheels):
            return list(wheels)
        released: dict[str, str] = {}
        for link in with_upload_times(self._selector, name, ordinary_files(self._selector, name)):
            if link.uploaded and specifier.contains(link.version, prereleases=True):
                release = link.version.public
                released[release] = min(link.uploaded, released.get(release, link.uploaded))
        if not released:
            return list(wheels)
        # As for any package, the date moves on to the first release that the request allows.
        cutoff = max(self._date, min(released.values()))
        dated = [replace(link, uploaded=released.get(link.version.public, link.uploaded)) for link in wheels]
        return [link for link in dated if (link.uploaded or "") <= cutoff]

    def _one_for_each_version(self, wheels: Iterable[Link]) -> tuple[Link, ...]:
        """Return each version's wheel for the oldest system, since a lock that names a URL names one file."""

        def system_needed(link: Link) -> tuple[int, ...]:
            return version_tuple(self._target.system_needed(link) or "0")

        by_version: dict[Version, Link] = {}
        for link in sorted(wheels, key=system_needed):
            by_version.setdefault(link.version, link)
        return tuple(by_version.values())


def is_on_prebuilt_index(url: str) -> bool:
    return site_of(url) == site_of(config.PREBUILT_INDEX)


def ordinary_files(selector: IndexSelector, name: str) -> list[Link]:
    """Return an extension's files that are for no build in particular, such as its sdists.

    A source that has only wheels for certain builds does not hide those of the public index.
    """
    links = [link for link in selector.files(name) if not names_a_build(link.version)]
    if links or not selector.main_index:
        return links
    listed = selector.pages.files(f"{selector.main_index}/{name}/", name)
    return [link for link in listed if not names_a_build(link.version)]


def preferring_prebuilt(preferred: Mapping[str, str], prebuilt: Mapping[str, Prebuilt]) -> dict[str, str]:
    """Return the preferred versions, with a prebuilt wheel's version for each extension that has any.

    That is the wheel of the release that is already preferred, or else the newest.
    A preferred release that came from PyPI, and has no such wheel, stays.
    """
    versions = dict(preferred)
    for name, found in prebuilt.items():
        available = [link.version for link in found.wheels]
        release, _, local = preferred.get(name, "").partition("+")
        of_release = [version for version in available if version.public == release]
        if of_release or local or not release:
            final = [version for version in available if not version.is_prerelease]
            versions[name] = str(max(of_release or final or available))
    return versions
