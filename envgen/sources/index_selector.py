"""Which sources to ask for a project or a file, and in which order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from urllib.parse import unquote

from envgen.errors import SourceFailed
from envgen.matrix.builds import AMD_INDEX, JETSON_INDEX, Build
from envgen.sources import config
from envgen.sources.addresses import local_path
from envgen.sources.indexes import (
    ANY_LAYOUT,
    FIND_LINKS_LAYOUT,
    INDEX_LAYOUT,
    PYTORCH_LAYOUT,
    RUNTIME,
    Indexes,
    IndexLocation,
)
from envgen.sources.mirrors import Mirror, known_mirrors
from envgen.sources.ownership import links_from_owner
from envgen.sources.pages import Link, NameFilter

__all__ = ["RUNTIME", "IndexLocation", "IndexSelector", "in_variant_first"]

LinkFilter = Callable[[Link], bool]


class IndexSelector(Indexes):
    """The order in which one run asks its sources: for torch, for other projects, and for locked files."""

    def files(self, project: str, wanted: NameFilter | None = None) -> list[Link]:
        """Return the files of anything but torch and its companions, from the one source that owns the name."""
        return links_from_owner(self, project, wanted)

    def copies(self, project: str, variant: str, matches: LinkFilter) -> Iterator[Link | SourceFailed]:
        """Yield each source's copies of a file that is known by its hash, for anything but torch and its companions.

        What a private index has is asked of no other. Pages are read only as far as the caller goes.
        """
        directories = [IndexLocation(url, FIND_LINKS_LAYOUT) for url in self.find_links_pages if local_path(url)]
        yield from self.matching_links(directories, variant, project, matches)

        location, private_links = self._private_copies(project, matches)
        if location is None:
            yield from self.matching_links(map(IndexLocation, self.pypi_mirrors()), variant, project, matches)
            yield from self.matching_links(self._remaining_locations(project), variant, project, matches)
            return

        # One that copies PyPI holds public packages too, which a mirror shows by listing the very hash.
        if self.copies_pypi(location.url):
            mirrors = map(IndexLocation, self.pypi_mirrors())
            yield from self.matching_links(mirrors, variant, project, lambda link: bool(link.sha256) and matches(link))
        yield from private_links

    def _private_copies(self, project: str, matches: LinkFilter) -> tuple[IndexLocation | None, list[Link]]:
        """Return the first private source on a server that has the file, and its links to it."""
        if RUNTIME.fullmatch(project):
            return None, []
        locations = [*map(IndexLocation, self.private_indexes), *self.variant_locations]
        locations += [IndexLocation(url, FIND_LINKS_LAYOUT) for url in self.find_links_pages if not local_path(url)]
        for location in locations:
            if links := list(filter(matches, self.listed_at(location, "", project))):
                return location, links
        return None, []

    def _remaining_locations(self, project: str) -> Iterator[IndexLocation]:
        """Yield where else a public file may be, after the mirrors of PyPI."""
        for mirror in self.sources.mirrors:
            if mirror.wheels and (not mirror.known or RUNTIME.fullmatch(project)):
                yield IndexLocation(mirror.wheels, ANY_LAYOUT, denies_unknown=True)
        for url in self.find_links_pages:
            yield IndexLocation(url, FIND_LINKS_LAYOUT)
        for url in dict.fromkeys([*self.private_indexes, *self.general_indexes]):
            yield IndexLocation(url)

    def matching_links(
        self, locations: Iterable[IndexLocation], variant: str, project: str, matches: LinkFilter
    ) -> Iterator[Link | SourceFailed]:
        """Yield the matching files of each location in turn, or its error if it fails."""
        for location in locations:
            try:
                links = list(filter(matches, self.listed_at(location, variant, project)))
            except SourceFailed as error:
                yield error
            else:
                yield from in_variant_first(links, variant)

    def torch_locations(self) -> Iterator[IndexLocation]:
        """Yield where to look for torch, in order: the user's own sources, the request's, and the public ones."""
        yield from self._mirror_locations(requested=False)
        yield from self._named_locations(requested=False)
        yield from self._mirror_locations(requested=True)
        yield from self._named_locations(requested=True)
        yield from self._public_locations()

    def locations_for(self, build: Build) -> Iterator[IndexLocation]:
        """Yield where to look for one build's files. AMD's or NVIDIA's index takes the place of PyTorch's."""
        for location in self.torch_locations():
            if location.url == self.sources.pytorch_index and build.source in (AMD_INDEX, JETSON_INDEX):
                yield IndexLocation(config.index_of(build), denies_unknown=True)
            else:
                yield location

    def usual_locations(self) -> Iterator[IndexLocation]:
        """Yield the same as `torch_locations`, without the mirrors' own locations."""
        yield from self._named_locations(requested=False)
        yield from self._named_locations(requested=True)
        yield from self._public_locations()

    def locations_of(self, mirror: Mirror) -> Iterator[IndexLocation]:
        """Yield the locations at which a mirror may have torch."""
        label = mirror.label
        if mirror.wheels and not mirror.known and self.copies_pypi(mirror.wheels):
            # Never its own URL as a find-links page: that is the list of all projects.
            for layouts in (INDEX_LAYOUT, PYTORCH_LAYOUT + INDEX_LAYOUT):
                yield IndexLocation(mirror.wheels, layouts, denies_unknown=True, mirror=label)
        elif mirror.wheels:
            yield IndexLocation(mirror.wheels, ANY_LAYOUT, denies_unknown=True, mirror=label)
        if mirror.known and mirror.pypi:
            yield IndexLocation(mirror.pypi, mirror=label)

    def _mirror_locations(self, requested: bool) -> Iterator[IndexLocation]:
        """Yield the locations on the mirrors that only the request names, or on the user's own."""
        for mirror in self.sources.mirrors:
            if self.is_requested(mirror.wheels) == requested:
                yield from self.locations_of(mirror)

    def _named_locations(self, requested: bool) -> Iterator[IndexLocation]:
        """Yield the pages and indexes of the request, or those of pip's configuration."""
        sources = self.sources
        for url in sources.find_links:
            if self.is_requested(url) == requested:
                yield IndexLocation(url, FIND_LINKS_LAYOUT)
        mirror_urls = {mirror.pypi for mirror in sources.mirrors}
        for url in dict.fromkeys(filter(None, (*sources.extra_indexes, sources.index))):
            if self.is_requested(url) == requested and url not in mirror_urls:
                yield IndexLocation(url, denies_unknown=self.copies_pytorch(url))

    def _public_locations(self) -> Iterator[IndexLocation]:
        """Yield PyPI, unless something named has taken its place, and PyTorch's index."""
        sources = self.sources
        mirror_urls = [mirror.pypi for mirror in sources.mirrors]
        named = (*sources.extra_indexes, sources.index, *mirror_urls)
        if self.main_index and self.main_index not in named:
            yield IndexLocation(self.main_index)
        if sources.pytorch_index:
            yield IndexLocation(sources.pytorch_index, PYTORCH_LAYOUT)

    def prebuilt_locations(self, os: str) -> Iterator[IndexLocation]:
        """Yield Astral's index, if it may be contacted and has wheels for this operating system."""
        if self.sources.prebuilt_index and os == "linux":
            yield IndexLocation(self.sources.prebuilt_index, PYTORCH_LAYOUT)

    def is_public(self, location: IndexLocation) -> bool:
        """Return whether it is PyPI, PyTorch's index or a known mirror of either, and so nothing of the user's."""
        urls = [config.PYTORCH_INDEX, *(mirror.wheels for mirror in known_mirrors().values())]
        return self.is_pypi(location) or location.url in urls

    def last_resorts(self) -> Iterator[IndexLocation]:
        """Yield PyPI itself, if a mirror has taken its place. This is only for a locked file."""
        if self.general_indexes and self.general_indexes[0] != self.main_index:
            yield IndexLocation(self.general_indexes[0])

    def name_of(self, location: IndexLocation) -> str:
        """Return the location's name for a message. It names no directory of this machine."""
        usual_names = {
            self.default_index(): "PyPI",
            self.sources.pytorch_index: "PyTorch's index",
            self.sources.prebuilt_index: "Astral's index",
        }
        if location.url in usual_names:
            return usual_names[location.url]
        return "a folder" if local_path(location.url) else str(location)

    def public_name_of(self, location: IndexLocation) -> str:
        """Return the location's name for a file that may be shared. A URL may be private, or hold a token."""
        name = self.name_of(location)
        is_url = name == str(location) and name not in known_mirrors()
        return "another index" if is_url else name


def in_variant_first(links: Sequence[Link], variant: str) -> list[Link]:
    """Sort the links with those in the variant's directory first. Its page also lists the untagged files above it."""
    return sorted(links, key=lambda link: (f"/{variant}/" not in unquote(link.url), link.filename))
