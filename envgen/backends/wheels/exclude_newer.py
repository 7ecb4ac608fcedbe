"""`as-of` for wheels: hiding from the solver the files that were uploaded after the date."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.errors import SourceFailed
from envgen.resolve.packages import normalise
from envgen.sources.index_selector import RUNTIME, IndexSelector
from envgen.sources.pages import Link
from envgen.sources.tags import TargetPython
from envgen.sources.upload_times import with_upload_times

#: These also run on envgen's own Python, to build sdists, and older ones do not work there.
BUILD_TOOL_DATES = dict.fromkeys(("pip", "setuptools", "wheel", "ninja"), "2024-01-01")
ListFiles = Callable[[str], Sequence[Link]]
ReadDependencies = Callable[[Link], list[Requirement]]


def is_for_extra(requirement: Requirement) -> bool:
    """Return whether a dependency applies only when an extra is asked for."""
    return "extra" in str(requirement.marker)


class ExcludeNewer(Struct, frozen=True):
    """The date up to which files count. Without a date, they all do."""

    date: str | None
    selector: IndexSelector
    #: By project, a later date that holds for it.
    later_dates: Mapping[str, str]

    def allowing_torch(
        self,
        requirements: Iterable[Requirement],
        released: str,
        list_files: ListFiles,
        dependencies_of: ReadDependencies,
        target: TargetPython,
    ) -> ExcludeNewer:
        """Return a copy that admits a later torch's transitive dependencies, as of its release."""
        dates = self
        waiting = list(requirements)
        seen: set[str] = set()
        while waiting:
            requirement = waiting.pop()
            name = normalise(requirement.name)
            if name in seen or is_for_extra(requirement) or RUNTIME.fullmatch(name):
                continue
            seen.add(name)
            dates = dates._allowing(name, released)
            wheels = filter(target.accepts, dates.visible(name, list_files(name), target))
            matching = [link for link in wheels if requirement.specifier.contains(link.version, False)]
            if matching:
                waiting += dependencies_of(max(matching, key=lambda link: link.version))
        return dates

    def allowing_pins(
        self,
        requirements: Iterable[Requirement],
        list_files: ListFiles,
        dependencies_of: ReadDependencies,
        target: TargetPython,
    ) -> ExcludeNewer:
        """Return a copy that admits the first match of each later pin, and its dependencies in turn."""
        if not self.date:
            return self
        dates = self
        waiting = list(requirements)
        seen: set[Link] = set()
        while waiting:
            requirement = waiting.pop()
            name = normalise(requirement.name)
            if name == "torch" or RUNTIME.fullmatch(name):
                continue
            links = with_upload_times(self.selector, name, list_files(name))
            first = self._first_usable(links, requirement.specifier, target)
            if first is None or first in seen or _uploaded(first) <= self.date:
                continue
            seen.add(first)
            dates = dates._allowing(name, _uploaded(first))
            if first.tags:
                waiting += [needed for needed in dependencies_of(first) if not is_for_extra(needed)]
        return dates

    def visible(
        self,
        project: str,
        links: Sequence[Link],
        target: TargetPython,
        by_release: bool = False,
    ) -> list[Link]:
        """Return the files that existed on the date, and those whose upload time no source tells.

        Where no file of the date fits the Python, the date moves on to the first that does.
        """
        if self.date is None or RUNTIME.fullmatch(project):
            return list(links)
        links = with_upload_times(self.selector, project, links, by_release)
        cutoff = max(self.date, self.later_dates.get(project, ""))
        if first := self._first_usable(links, SpecifierSet(), target):
            cutoff = max(cutoff, _uploaded(first))
        return [link for link in links if _uploaded(link) <= cutoff]

    def check_version(self, project: str, version: Version, matching: Sequence[Link]) -> None:
        """Refuse a version of unknown date if the visible files that match the request have an older one.

        The oldest version that matches is right whatever its date is, since the date would move on to it.
        """
        if self.date is None or RUNTIME.fullmatch(project):
            return
        is_dated = any(link.uploaded for link in matching if link.version == version)
        has_older = any(link.version < version and not link.yanked for link in matching)
        if has_older and not is_dated:
            raise SourceFailed(
                f"`as-of` cannot be applied to {project}: its source lists no upload time for {version}, "
                "and neither does PyPI or a mirror that can be reached.",
                f'Name its version of {self.date} in envgen.toml, as in prefer = ["{project}==VERSION"]. '
                "Or name an index that lists upload times with --mirror, or remove `as-of`.",
            )

    def _allowing(self, project: str, date: str) -> ExcludeNewer:
        latest = max(date, self.later_dates.get(project, date))
        return replace(self, later_dates={**self.later_dates, project: latest})

    def _first_usable(self, links: Sequence[Link], specifier: SpecifierSet, target: TargetPython) -> Link | None:
        """Return the earliest upload that matches the specifier and that the target can use.

        That is not an ancient sdist where the releases of the date have wheels, but for other Pythons.
        """
        matching = [link for link in links if specifier.contains(link.version, bool(specifier))]
        usable = [link for link in matching if not link.tags or target.accepts(link)]
        newest = self._newest_on_date(matching)
        if newest and self._newest_on_date(usable) != newest:
            without_old_sdists = [link for link in usable if link.tags or link.version >= newest]
            usable = without_old_sdists or usable
        return min(usable, key=lambda link: (_uploaded(link), not link.tags), default=None)

    def _newest_on_date(self, links: Sequence[Link]) -> Version | None:
        date = self.date or ""
        return max((link.version for link in links if _uploaded(link) <= date), default=None)


def _uploaded(link: Link) -> str:
    """Return the upload date. An unknown one is empty, and so comes before every date."""
    return link.uploaded or ""
