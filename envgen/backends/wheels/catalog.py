"""The files that the solver may choose from, for a target and a date."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.version import Version

from envgen.backends.wheels.exclude_newer import BUILD_TOOL_DATES, ExcludeNewer, ListFiles
from envgen.backends.wheels.metadata import with_undeclared
from envgen.errors import SourceFailed
from envgen.resolve.packages import UserRequirement, parse_package
from envgen.resolve.request import Request
from envgen.sources.downloads import Downloads
from envgen.sources.index_selector import IndexSelector
from envgen.sources.pages import Link
from envgen.sources.tags import TAGS_OF_SYSTEM, TargetPython
from envgen.sources.wheels import fetch_file, metadata_of, parse_requirements
from envgen.system.threads import run_concurrently

Content = TypeVar("Content")


class LateTorch(Struct, frozen=True):
    """A torch that was released after the request's date."""

    requirements: tuple[Requirement, ...]
    released: str
    target: TargetPython


class IndexView(Struct, frozen=True):
    """The indexes as one target sees them on the request's date."""

    target: TargetPython
    dates: ExcludeNewer
    files_of_any_date: ListFiles

    def files(self, project: str) -> list[Link]:
        return self.dates.visible(project, self.files_of_any_date(project), self.target)

    def prefetch(self, projects: Iterable[str]) -> None:
        """Read the projects' pages side by side. A failure is left for whoever then needs that page."""

        def read(project: str) -> None:
            with suppress(SourceFailed):
                self.files_of_any_date(project)

        run_concurrently(read, list(projects), at_once=8)


class Catalog:
    """Lists and reads the files of the indexes. Each answer depends only on the arguments, and on `admit`."""

    def __init__(self, selector: IndexSelector, request: Request) -> None:
        self.selector = selector
        self._dates = ExcludeNewer(request.date, selector, BUILD_TOOL_DATES)
        bounds = (*request.constraints, *filter(None, request.named_replacements.values()))
        self._requested = [
            package.requirement or Requirement(package.text)
            for package in map(parse_package, (*request.effective_packages, *bounds))
            if package.from_index
        ]
        self.files = cache(self._list_files)
        self.metadata = cache(partial(self.read, read=metadata_of))
        self._views = cache(self._make_view)

    def view(self, target: TargetPython, late_torch: LateTorch | None) -> IndexView:
        """Return the target's view, in which later pins and a later torch have their dependencies."""
        return self._views(target, late_torch)

    def admit(self, name: str, version: Version) -> None:
        """Let later views have this release and its dependencies, although they are later than the date."""
        self._requested.append(Requirement(f"{name}=={version}"))
        self._views.cache_clear()

    def metadata_to_solve(self, link: Link) -> bytes:
        """Return the wheel's metadata, with the requirements that it does not declare."""
        return with_undeclared(link, self.metadata(link))

    def download(self, link: Link) -> Path:
        return self.read(link, fetch_file)

    def dependencies(self, link: Link) -> list[Requirement]:
        return parse_requirements(self.metadata(link))

    def dependencies_of_pin(self, package: UserRequirement, target: TargetPython) -> list[Requirement]:
        """Return a package's dependencies, if its specifier leaves one release and that has a wheel."""
        if not (package.requirement and package.requirement.specifier):
            return []
        specifier = package.requirement.specifier
        listed = self.files(package.name or "", target=target)
        matching = [link for link in listed if specifier.contains(link.version)]
        wheel = next(filter(target.accepts, matching), None)
        if wheel is None or any(link.version != wheel.version for link in matching):
            return []
        return parse_requirements(self.metadata_to_solve(wheel))

    def _make_view(self, target: TargetPython, late_torch: LateTorch | None) -> IndexView:
        list_files = partial(self.files, target=target)
        dates = self._dates.allowing_pins(self._requested, list_files, self.dependencies, target)
        if late_torch:
            dates = dates.allowing_torch(
                late_torch.requirements,
                late_torch.released,
                list_files=partial(self.files, target=late_torch.target),
                dependencies_of=self.dependencies,
                target=late_torch.target,
            )
        return IndexView(target, dates, list_files)

    def _list_files(self, project: str, target: TargetPython) -> list[Link]:
        """Return the project's files, less the sdists of compiled releases if any release has a wheel.

        Otherwise an old glibc or Python would get the newest NumPy, and a compiler error. Releases
        from before the project had wheels for this system, such as PyYAML 5.1 on Linux, were always
        built from source, and stay.
        """
        # On a past date, a release may have had only its sdist.
        links = self.selector.files(project, partial(target.select_files, all_sdists=bool(self._dates.date)))
        if not any(target.accepts(link) and not link.yanked for link in links):
            return links
        own_tags = TAGS_OF_SYSTEM[target.platform.partition("-")[0]]
        compiled = set()
        compiled_for_system = set()
        for link in links:
            for tag in link.tags:
                if tag.platform != "any":
                    compiled.add(link.version)
                if tag.platform.startswith(own_tags):
                    compiled_for_system.add(link.version)
        if compiled_for_system:
            first = min(compiled_for_system)
            compiled = {version for version in compiled if version >= first}
        return [link for link in links if link.tags or link.version not in compiled]

    def read(self, link: Link, read: Callable[[Link, Downloads], Content]) -> Content:
        """Read the file, or a copy with its hash: a mirror may list files that it then refuses."""
        downloads = self.selector.downloads
        try:
            return read(link, downloads)
        except SourceFailed:
            if not link.sha256:
                raise
            for copy in self.selector.copies(link.project, "", lambda other: other.sha256 == link.sha256):
                if isinstance(copy, Link) and copy.url != link.url:
                    with suppress(SourceFailed):
                        return read(copy, downloads)
            raise
