"""Finding the files of the requested torch extensions, for one build."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from envgen.backends.wheels.prebuilt import Prebuilt, PrebuiltFinder, is_on_prebuilt_index, ordinary_files
from envgen.errors import SourceFailed
from envgen.matrix.builds import Extension
from envgen.matrix.loading import load_matrix
from envgen.resolve.candidate import Candidate, RequestedExtension
from envgen.resolve.extensions import covering_specifier, fill_pattern, has_prebuilt_wheels
from envgen.sources.addresses import strip_credentials
from envgen.sources.build_tags import suits_build
from envgen.sources.http import Forbidden
from envgen.sources.index_selector import IndexSelector
from envgen.sources.pages import Link
from envgen.sources.tags import TargetPython


class ExtensionFiles(Struct):
    """Where each requested extension comes from."""

    #: By project, the only files that may be used.
    files: dict[str, list[Link]] = {}
    #: The projects among them that are on PyTorch's index.
    on_index: list[str] = []
    #: By file name, the URLs of those on their makers' own pages or on Astral's index, to which no index leads.
    urls: dict[str, str] = {}
    #: The extensions that have prebuilt wheels.
    prebuilt: dict[str, Prebuilt] = {}
    constraints: list[str] = []
    compiled: dict[str, Extension] = {}
    #: Why an extension cannot be had with this build.
    missing: dict[str, str] = {}
    #: What the user should know about prebuilt wheels that are not used.
    warnings: list[str] = []


def find_extensions(candidate: Candidate, selector: IndexSelector, date: str | None) -> ExtensionFiles:
    """Return the sources of the candidate's extensions. A wheel is preferred to compiling."""
    finder = _ExtensionFinder(candidate, selector, date)
    for extension in candidate.extensions:
        finder.add(extension)
    return finder.found


class _ExtensionFinder:
    def __init__(self, candidate: Candidate, selector: IndexSelector, date: str | None) -> None:
        self._build = candidate.build
        self._target = TargetPython(candidate.build.platform, candidate.python)
        self._selector = selector
        self._prebuilt = PrebuiltFinder(candidate, selector, date)
        self.found = ExtensionFiles()

    def add(self, extension: RequestedExtension) -> None:
        # The errors of sources that might have had a prebuilt wheel.
        failures: list[SourceFailed] = []
        with_wheels = [row for row in extension.rows if self._add_wheels(row, extension, failures)]
        to_compile = [row for row in extension.rows if row.compile]
        if failures:
            self._report_outage(extension, failures[0], has_alternative=bool(with_wheels))
        self._settle_ordinary_files(extension, with_wheels)
        if with_wheels:
            project = fill_pattern(with_wheels[0].project or extension.name, self._build)
            self.found.constraints.append(project + covering_specifier(with_wheels))
        elif to_compile:
            self.found.compiled[extension.name] = to_compile[0]
            self._suggest_other_torch(extension)
        else:
            self.found.missing[extension.name] = self._why_missing(extension)

    def _add_wheels(self, row: Extension, extension: RequestedExtension, failures: list[SourceFailed]) -> bool:
        """Record the wheels that the row needs from outside PyPI, and return whether it can be had."""
        if row.compile:
            return False
        if row.brings:
            return self._add_from_pytorch_index(row.brings)
        specifier = extension.specifier & SpecifierSet(row.versions)
        if row.page or row.prebuilt:
            if extension.name in self.found.files:
                return True
            if row.page:
                return self._add_from_page(row, extension.name, specifier)
            return self._add_prebuilt(extension.name, specifier, failures)
        if any(other.prebuilt for other in extension.rows):
            return bool(self._usable_ordinary_files(extension.name, specifier))
        return True

    def _add_prebuilt(self, name: str, specifier: SpecifierSet, failures: list[SourceFailed]) -> bool:
        prebuilt = self._prebuilt.find(name, specifier)
        if prebuilt.failure:
            failures.append(prebuilt.failure)
        if not prebuilt.wheels:
            return False
        self.found.prebuilt[name] = prebuilt
        self.found.files[name] = list(prebuilt.wheels)
        self._record_urls(link for link in prebuilt.wheels if is_on_prebuilt_index(link.url))
        return True

    def _record_urls(self, links: Iterable[Link]) -> None:
        self.found.urls.update({link.filename: strip_credentials(link.url) for link in links})

    def _usable_ordinary_files(self, name: str, specifier: SpecifierSet) -> list[Link]:
        listed = ordinary_files(self._selector, name)
        usable = [link for link in listed if not link.tags or self._target.accepts(link)]
        return [link for link in usable if specifier.contains(link.version, prereleases=True)]

    def _settle_ordinary_files(self, extension: RequestedExtension, rows: Sequence[Extension]) -> None:
        """Offer the solver the releases that need no prebuilt wheel too, and hide other builds' wheels from it."""
        name = extension.name
        if not has_prebuilt_wheels(name, load_matrix()) or all(row.is_per_build for row in rows):
            return
        if name in self.found.files:
            self.found.files[name] += ordinary_files(self._selector, name)
            return
        listed = self._selector.files(name)
        suitable = [link for link in listed if suits_build(link.version, self._build)]
        if suitable != listed:
            self.found.files[name] = suitable or ordinary_files(self._selector, name)

    def _report_outage(self, extension: RequestedExtension, error: SourceFailed, has_alternative: bool) -> None:
        """Raise SourceFailed if the outage would have the extension compiled, or another torch chosen."""
        message = f"A prebuilt {extension.name} cannot be looked up. {error.message}"
        if has_alternative:
            self.found.warnings.append(f"{message} It is taken from the usual index.")
            return
        remedy = "Try again, or name a mirror or a directory that has the wheel with --mirror."
        if is_on_prebuilt_index(error.url) and any(row.compile for row in extension.rows):
            remedy += " With --no-pytorch-index, it is compiled instead, which can take an hour."
        raise SourceFailed(message, remedy) from error

    def _suggest_other_torch(self, extension: RequestedExtension) -> None:
        if not any(row.prebuilt for row in extension.rows):
            return
        if torch := self._prebuilt.other_torch_series(extension.name, extension.specifier):
            self.found.warnings.append(
                f"{extension.name} has no prebuilt wheel for torch {self._build.label}. "
                f"It has one for --torch {torch} --accelerator {self._build.variant}, which saves compiling it."
            )

    def _add_from_pytorch_index(self, project: str) -> bool:
        """Record the real wheels of a dependency whose namesake on PyPI is empty."""
        variant = self._build.variant

        def is_usable(link: Link) -> bool:
            return link.version.local == variant and self._target.accepts(link)

        answers = list(self._selector.matching_links(self._selector.torch_locations(), variant, project, is_usable))
        links = [answer for answer in answers if isinstance(answer, Link)]
        if links:
            self.found.files[project] = links
            self.found.on_index.append(project)
        elif answers and isinstance(answers[0], SourceFailed):
            raise answers[0]
        return bool(links)

    def _add_from_page(self, row: Extension, name: str, specifier: SpecifierSet) -> bool:
        for page, is_makers_page in self._pages(row):
            wheels = filter(self._target.accepts, self._selector.pages.files(page, name))
            links = [link for link in wheels if specifier.contains(link.version)]
            if not is_makers_page:
                links = [link for link in links if suits_build(link.version, self._build)]
            if links:
                self.found.files[name] = links
                if is_makers_page:
                    self._record_urls(links)
                return True
        return False

    def _pages(self, row: Extension) -> Iterator[tuple[str, bool]]:
        """Yield the user's find-links pages, then the makers' own, each with whether it is the makers'."""
        selector = self._selector
        sources = selector.sources
        mirrors = [mirror.wheels for mirror in sources.mirrors if mirror.wheels and not mirror.known]
        makers_pages = dict.fromkeys(fill_pattern(page, self._build) for page in row.page.split())
        for url in (*mirrors, *sources.find_links):
            if url in makers_pages or not selector.copies_pypi(url):
                with suppress(SourceFailed):
                    selector.pages.files(url, row.package)
                    yield url, url in makers_pages
        if not sources.pytorch_index:
            return
        for url in makers_pages:
            # Such sites answer HTTP 403 for a page that they do not have.
            with suppress(Forbidden):
                selector.pages.files(url, row.package)
                yield url, True

    def _why_missing(self, extension: RequestedExtension) -> str:
        name = extension.name
        row = next((row for row in extension.rows if row.page), extension.rows[0])
        if row.brings:
            label = self._build.label
            return f"{name} needs {row.brings} for torch {label}, which only PyTorch's index and its mirrors have."
        if not row.page:
            wanted = f"{name}{extension.specifier} for torch {self._build.label} and Python {self._target.python}"
            if self._selector.sources.prebuilt_index:
                return f"No source has {wanted}."
            return f"No allowed source has {wanted}. Astral's index, which may have it, is off with --no-pytorch-index."
        page = strip_credentials(fill_pattern(row.page.split()[0], self._build))
        if self._selector.sources.pytorch_index:
            wanted = f"{name}{extension.specifier}"
            return f"{page} has no {wanted} for Python {self._target.python}; --toolkit may compile one."
        return f"{name} comes from {page}, which is not contacted with --no-pytorch-index unless --mirror names it."
