"""Which source answers for which project."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec import Struct

from envgen.errors import SourceFailed
from envgen.sources.config import Sources
from envgen.sources.http import local_path, public
from envgen.sources.pages import File, Forbidden, Pages
from envgen.sources.wheels import known_hash

_VARIANT_FOLDER = re.compile(r"/(cpu|xpu|cu\d+|rocm[\d.]+)$|/torch_stable\.html$")
#: What torch pins exactly, and only its makers publish. Any source's copy of such a version will do.
RUNTIME = re.compile(r"nvidia-.*|cuda-.*|(pytorch-)?triton(-rocm|-xpu)?")


class Place(Struct, frozen=True):
    """One source of torch, and the pages on which it may list a project, most specific first."""

    url: str
    #: Patterns with `{variant}` and `{project}`.
    layouts: tuple[str, ...]
    #: Whether this is PyTorch's index or a copy, where HTTP 403 is the answer to an unknown name.
    denies_unknown: bool = False

    def __str__(self) -> str:
        return str(local_path(self.url) or public(self.url))


_INDEX = ("/{project}/",)
_FLAT = ("",)
_ANY_LAYOUT = ("/{variant}/{project}/", "/{project}/", "/{variant}/", "")


class Router:
    def __init__(self, sources: Sources, pages: Pages, default_index: Callable[[], str]) -> None:
        self.sources, self.pages, self._default_index = sources, pages, default_index

    @cached_property
    def _pypi_mirror(self) -> str | None:
        """The first named mirror that copies PyPI, which it shows by having pip."""
        for url in self.sources.mirrors:
            try:
                if not local_path(url) and self.pages.files(f"{url}/pip/", "pip"):
                    return url
            except Forbidden:
                continue
        return None

    @cached_property
    def main_index(self) -> str | None:
        """PyPI, or what stands in for it."""
        index = self.sources.index
        usable = None if index and _VARIANT_FOLDER.search(index) else index
        return self._pypi_mirror or usable or (None if self.sources.no_index else self._default_index())

    @cached_property
    def private_indexes(self) -> list[str]:
        configured = [*self.sources.extra_indexes, *filter(None, [self.sources.index])]
        return [url for url in configured if url != self.main_index and not _VARIANT_FOLDER.search(url)]

    @cached_property
    def flat_pages(self) -> list[str]:
        folders = [url for url in self.sources.mirrors if local_path(url)]
        return [url for url in (*folders, *self.sources.find_links) if not _VARIANT_FOLDER.search(url)]

    def files(self, project: str) -> list[File]:
        """The files of anything but torch and its companions, from the one source that owns the name.

        A private source that lists the name owns it, and its errors do not fall through. The exception
        is a source whose every file is PyPI's own: that is a partial copy, and hides nothing newer.
        """
        pages = [f"{url}/{project}/" for url in self.private_indexes] + self.flat_pages
        own = [files for page in pages if (files := self.pages.files(page, project))]
        main = self.pages.files(f"{self.main_index}/{project}/", project) if self.main_index else []
        if self.main_index and not RUNTIME.fullmatch(project):
            known = {file.sha256 for file in main if file.sha256}
            for files in own:
                if not all(known_hash(file) in known for file in files):
                    return files
        listed = {file.filename: file for files in (*reversed(own), main) for file in files}
        return list(listed.values())

    def torch_places(self) -> Iterator[Place]:
        """Where to look for torch, in order: mirrors, pip's sources, PyTorch's index."""
        sources = self.sources
        for url in sources.mirrors:
            yield Place(url, _INDEX if url == self._pypi_mirror else _ANY_LAYOUT, denies_unknown=True)
        for url in sources.find_links:
            yield Place(url, _FLAT)
        for url in dict.fromkeys(filter(None, (*sources.extra_indexes, sources.index, self.main_index))):
            if url not in sources.mirrors:
                yield Place(url, _INDEX, denies_unknown=bool(_VARIANT_FOLDER.search(url)))
        if sources.pytorch_index:
            yield Place(sources.pytorch_index, _ANY_LAYOUT[:1], denies_unknown=True)

    def listed_at(self, place: Place, variant: str, project: str) -> list[File]:
        """The project's files on the first of the place's pages that has any."""
        refusals: list[SourceFailed] = []
        for layout in place.layouts:
            try:
                if files := self.pages.files(place.url + layout.format(variant=variant, project=project), project):
                    return files
            except Forbidden as error:
                refusals.append(error)
        # A source that refuses every page for torch itself is blocking us, not lacking it.
        if refusals and (not place.denies_unknown or (project == "torch" and len(refusals) == len(place.layouts))):
            raise refusals[0]
        return []
