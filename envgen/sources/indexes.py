"""The role of each configured index, and reading a project's files from one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec import Struct

from envgen.errors import SourceFailed
from envgen.sources import config
from envgen.sources.addresses import local_path, site_of, strip_credentials
from envgen.sources.config import SourceConfig
from envgen.sources.downloads import Downloads
from envgen.sources.http import Forbidden, bad_content
from envgen.sources.mirrors import known_mirrors
from envgen.sources.pages import Link, Pages
from envgen.sources.witnesses import Witnesses

_VARIANT_DIRECTORY = re.compile(r"/(cpu|xpu|cu\d+|rocm[\d.]+)$|/torch_stable\.html$")
_LIKE_PYTORCH = re.compile(r"torch|/whl\b")
#: The parts of ROCm, and AMD's kernels for one target. PyPI has only placeholders of these names.
AMD_RUNTIME = re.compile(r"rocm|rocm-sdk-[\w-]+|amd-torch(vision)?-device-[\w-]+")
#: What torch pins exactly, and only its makers publish. Any source's copy of such a version will do.
RUNTIME = re.compile(
    r"nvidia-(cu(blas|dnn|fft|file|rand|solver|sparse|sparselt)|cuda-(cupti|nvrtc|runtime)|nccl|nv(jitlink|shmem|tx))"
    r"(-cu\d+)?|cuda-(bindings|pathfinder|toolkit)|(pytorch-)?triton(-rocm|-xpu)?|" + AMD_RUNTIME.pattern
)

# Layouts: the pages below a source's URL on which it may list a project.
INDEX_LAYOUT = ("/{project}/",)
FIND_LINKS_LAYOUT = ("",)
PYTORCH_LAYOUT = ("/{variant}/{project}/",)
ANY_LAYOUT = (*PYTORCH_LAYOUT, *INDEX_LAYOUT, "/{variant}/", *FIND_LINKS_LAYOUT)


class IndexLocation(Struct, frozen=True):
    """One source of torch, and the pages on which it may list a project, most specific first."""

    url: str
    #: Patterns with `{variant}` and `{project}`.
    layouts: tuple[str, ...] = INDEX_LAYOUT
    #: Whether this may be a copy of PyTorch's index, where HTTP 403 is the answer to an unknown name.
    denies_unknown: bool = False
    #: The mirror that it is part of, as the user names it.
    mirror: str = ""

    def __str__(self) -> str:
        return self.mirror or str(local_path(self.url) or strip_credentials(self.url))


class Indexes:
    """The sources of one run, by role: the main index, the private ones, and the find-links pages.

    A role may take a request to find out, so each is found only when it is needed.
    """

    def __init__(self, sources: SourceConfig, downloads: Downloads, default_index: Callable[[], str]) -> None:
        self.sources = sources
        self.downloads = downloads
        #: Returns PyPI's URL.
        self.default_index = default_index
        self.pages = Pages(downloads.client)
        self.witnesses = Witnesses(self.pages)

    def is_requested(self, url: str | None) -> bool:
        """Return whether only the request names the URL, and the user's own configuration does not."""
        return url in self.sources.requested

    def may_supply(self, url: str, project: str) -> bool:
        """Return whether the index may be asked for the project. The request can limit it to some."""
        return project in self.sources.index_packages.get(strip_credentials(url), (project,))

    def is_pypi(self, location: IndexLocation) -> bool:
        """Return whether it is PyPI or a known mirror. Any other may have builds of its own under PyPI's file names."""
        mirror_urls = [mirror.pypi for mirror in known_mirrors().values()]
        return location.url in (self.default_index(), *mirror_urls)

    def copies_pypi(self, url: str | None) -> bool:
        """Return whether an index copies PyPI, which it shows by having pip. One that is down does not count."""
        if url is None or local_path(url):
            return False
        try:
            return bool(self.pages.files(f"{url}/pip/", "pip"))
        except SourceFailed:
            return False

    def copies_pytorch(self, url: str) -> bool:
        """Return whether an index is a variant's directory of PyTorch's index, or its root, or a copy of either."""
        if _VARIANT_DIRECTORY.search(url) or url == config.PYTORCH_INDEX:
            return True
        if not _LIKE_PYTORCH.search(strip_credentials(url)):
            return False
        try:
            self.pages.files(f"{url}/pip/", "pip")
        except SourceFailed as error:
            return isinstance(error, Forbidden) and self._lists_cpu_builds(url)
        return False

    def pypi_mirrors(self) -> Iterator[str]:
        """Yield the URL of each mirror's copy of PyPI that answers."""
        for mirror in self.sources.mirrors:
            if not mirror.pypi:
                continue
            if self.copies_pypi(mirror.pypi):
                yield mirror.pypi
            elif mirror.known:
                self.downloads.note(f"{mirror.label}'s copy of PyPI does not answer as one, and is skipped.")

    @cached_property
    def first_pypi_mirror(self) -> str | None:
        return next(self.pypi_mirrors(), None)

    @property
    def _named_indexes(self) -> list[str]:
        return [url for url in (self.sources.index, *self.sources.extra_indexes) if url]

    @cached_property
    def general_indexes(self) -> list[str]:
        """pip's indexes, apart from copies of PyTorch's. Without an index-url among them, PyPI is the first."""
        urls = [url for url in self._named_indexes if not self.copies_pytorch(url)]
        if not self.sources.no_index and self.sources.index not in urls:
            urls.insert(0, self.default_index())
        return list(dict.fromkeys(urls))

    @cached_property
    def main_index(self) -> str | None:
        """PyPI, or what stands in for it, whether pip has that as its index-url or as an extra one."""
        own = [url for url in self.general_indexes if not self.is_requested(url)]
        if self.first_pypi_mirror:
            return self.first_pypi_mirror
        if len(own) < 2:
            return next(iter(own), None)
        if self.default_index() in own:
            return self.default_index()
        return next(filter(self.copies_pypi, own), own[0])

    def public_indexes(self) -> list[str]:
        """Return the indexes that may copy PyPI, and last PyPI itself, unless pip is told to use no index."""
        mirror_urls = [mirror.pypi for mirror in self.sources.mirrors]
        urls = [self.main_index, *mirror_urls, *self.general_indexes]
        if not self.sources.no_index:
            urls.append(self.default_index())
        return list(dict.fromkeys(filter(None, urls)))

    @cached_property
    def private_indexes(self) -> list[str]:
        """The general indexes that are neither the main one nor PyPI."""
        return [url for url in self.general_indexes if url not in (self.main_index, self.default_index())]

    @cached_property
    def find_links_pages(self) -> list[str]:
        """The mirrors that are directories, and the find-links pages, apart from those of one variant."""
        mirror_urls = [mirror.wheels for mirror in self.sources.mirrors if mirror.wheels]
        urls = [*filter(local_path, mirror_urls), *self.sources.find_links]
        return [url for url in urls if not _VARIANT_DIRECTORY.search(url)]

    @cached_property
    def variant_locations(self) -> list[IndexLocation]:
        """The user's own copies of PyTorch's index, or of a part of it, among pip's sources.

        Telling which they are may take a request. PyTorch's own site and the known mirrors are left out.
        """
        locations = []
        for url in filter(self.copies_pytorch, self._named_indexes):
            locations.append(IndexLocation(url, INDEX_LAYOUT, denies_unknown=True))
        for url in filter(_VARIANT_DIRECTORY.search, self.sources.find_links):
            locations.append(IndexLocation(url, FIND_LINKS_LAYOUT, denies_unknown=True))
        if not locations:
            return []
        public_urls = [mirror.wheels for mirror in known_mirrors().values() if mirror.wheels]
        public_sites = set(map(site_of, [config.PYTORCH_INDEX, *public_urls]))
        return [location for location in locations if site_of(location.url) not in public_sites]

    def listed_at(self, location: IndexLocation, variant: str, project: str) -> list[Link]:
        """Return the project's files on the first of the location's pages that has any."""
        if not self.may_supply(location.url, project):
            return []
        refusals = []
        for layout in location.layouts:
            page = location.url + layout.format(variant=variant, project=project)
            try:
                if links := self.pages.files(page, project):
                    return links
            except Forbidden as error:
                refusals.append(error)

        if location.url == self.sources.pytorch_index:
            # The page of CPU builds always exists. If that is empty too, something else is answering for the index.
            if project == "torch" and not self._cpu_builds(location.url):
                raise bad_content(location.url, "its pages list no torch at all")
        elif refusals and self._is_blocking(location, project, len(refusals)):
            raise refusals[0]
        return []

    def _is_blocking(self, location: IndexLocation, project: str, refusal_count: int) -> bool:
        """Return whether the location's HTTP 403 means a block, and not "no such page"."""
        if not location.denies_unknown:
            return True
        # A source that refuses every page for torch itself is blocking us, not lacking it.
        refuses_all_torch = project == "torch" and refusal_count == len(location.layouts)
        return refuses_all_torch and not self._lists_cpu_builds(location.url)

    def _cpu_builds(self, url: str) -> list[Link]:
        return self.pages.files(f"{url}/cpu/torch/", "torch")

    def _lists_cpu_builds(self, url: str) -> bool:
        try:
            return bool(self._cpu_builds(url))
        except SourceFailed:
            return False
