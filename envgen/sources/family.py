"""Finding the files of one torch build and its companions, and making sure that they are that build."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from envgen.errors import SourceFailed
from envgen.matrix.builds import CPU, JETSON_INDEX, PYPI, PYTORCH_INDEX, Build
from envgen.sources.addresses import local_path
from envgen.sources.cuda_linkage import cuda_majors_in
from envgen.sources.http import NoRanges
from envgen.sources.index_selector import IndexLocation, IndexSelector, in_variant_first
from envgen.sources.notes import NoteKind, SourceNote
from envgen.sources.pages import Link
from envgen.sources.tags import TargetPython
from envgen.sources.wheels import built_with_cuda, read_wheel, with_sha256
from envgen.versions import version_tuple


class TorchSearch(Struct):
    """What the sources answered. `files` has every package, or no source has the build."""

    files: dict[str, Link] = {}
    #: Where torch itself is.
    location: IndexLocation | None = None
    #: For each source that was skipped, why.
    notes: dict[str, SourceNote] = {}
    #: The sources that have torch for this Python, and lack a companion.
    incomplete: list[str] = []
    cpu_only: bool = False
    failures: list[SourceFailed] = []


class TorchFinder:
    """A search for one build's wheels.

    `may_download` allows fetching a whole wheel where nothing less tells which build it is.
    """

    def __init__(self, selector: IndexSelector, build: Build, python: TargetPython, may_download: bool = True) -> None:
        self._selector = selector
        self._downloads = selector.downloads
        self._build = build
        self._python = python
        self._may_download = may_download
        self.search = TorchSearch()
        #: Untagged companions that were found, and belong to another variant.
        self._wrong_variants: set[tuple[IndexLocation, str]] = set()

    def find(
        self, versions: Mapping[str, str], variant_free: Sequence[str], locations: Iterable[IndexLocation]
    ) -> TorchSearch:
        """Find a wheel for each of `versions`. A source that fails is skipped, and its error is in the result."""
        search = self.search
        allowed = list(locations)
        if self._build.source == PYPI:
            pytorch_index = self._selector.sources.pytorch_index
            allowed = [location for location in allowed if location.url != pytorch_index]

        for location, torch in self._best_links("torch", versions["torch"], allowed):
            links = {"torch": torch, **self._companions(versions, variant_free, location, allowed)}
            if any(name not in links for name in versions):
                self._note_incomplete(location, versions, links)
                continue
            search.files = links
            search.location = location
            search.notes.pop(str(location), None)
            break
        return search

    def _companions(
        self,
        versions: Mapping[str, str],
        variant_free: Sequence[str],
        torch_location: IndexLocation,
        locations: Sequence[IndexLocation],
    ) -> dict[str, Link]:
        """Return the wheels of those companions that can be found."""
        links = {}
        for name, version in versions.items():
            if name == "torch":
                continue
            # Nothing in an untagged companion's name tells its variant, so it must lie beside torch.
            searched = [torch_location]
            if "+" in version or name in variant_free:
                searched += locations
            found = self._best_links(name, version, searched, identify=name not in variant_free)
            if first := next(found, None):
                _, links[name] = first
        return links

    def _note_incomplete(self, location: IndexLocation, versions: Mapping[str, str], links: Mapping[str, Link]) -> None:
        """Note that the location has torch, but not all of its companions."""
        missing = ", ".join(f"{name} {version}" for name, version in versions.items() if name not in links)
        detail = f"has torch {self._build.label} for Python {self._python.python}, but not {missing}"
        for name, version in versions.items():
            if (location, name) in self._wrong_variants:
                detail += f". The {name} {version} there is not a {self._build.variant} build"
        self.search.notes[str(location)] = SourceNote(NoteKind.MISSING, f"{location} {detail}.", detail)
        self.search.incomplete.append(str(location))

    def _best_links(
        self, name: str, version: str, locations: Sequence[IndexLocation], identify: bool = True
    ) -> Iterator[tuple[IndexLocation, Link]]:
        """Yield each location's best wheel. Without `identify`, a companion's wheel suits every variant."""
        for location in dict.fromkeys(locations):
            try:
                link = self._best_link(name, version, location, identify)
            except SourceFailed as error:
                self.search.failures.append(error)
                self.search.notes[str(location)] = SourceNote(NoteKind.FAILED, error.message, error.detail)
                continue
            if link:
                yield location, link

    def _best_link(self, name: str, version: str, location: IndexLocation, identify: bool) -> Link | None:
        variant = self._build.variant
        listed = self._selector.listed_at(location, variant, name)
        matching = [link for link in listed if link.version == Version(version) and self._python.accepts(link)]
        if name == "torch":
            matching = self._identify_torch(matching, listed, location)
        elif identify and matching:
            matching = [link for link in matching if self._is_own_companion(link)]
            if not matching:
                self._wrong_variants.add((location, name))
        if not matching:
            return None

        best = in_variant_first(matching, variant)[0]
        # Some mirrors list what they then refuse, or only link to.
        if not local_path(best.url) and not self._is_cached(best):
            self._downloads.client.describe(best.url)
        return best

    def _is_own_companion(self, link: Link) -> bool:
        """Return whether a companion's wheel belongs to the build.

        An untagged CUDA wheel of PyTorch's index can have the same name as PyPI's CPU wheel, so its libraries are
        read. Where they do not tell, it must be in the variant's own directory.
        """
        build = self._build
        if link.version.local or build.source != PYTORCH_INDEX or not build.cuda:
            return True
        majors = None
        with suppress(NoRanges):
            majors = read_wheel(link, self._downloads, cuda_majors_in, self._may_download)
        if majors is not None:
            return version_tuple(build.cuda)[0] in majors
        directory = unquote(urlsplit(link.url).path).rpartition("/")[0]
        return directory.endswith(f"/{build.variant}")

    def _is_cached(self, link: Link) -> bool:
        if not self._may_download or not link.sha256:
            return False
        return any(self._downloads.cache.files_with_hash([link.sha256]))

    def _identify_torch(self, matching: list[Link], listed: list[Link], location: IndexLocation) -> list[Link]:
        """Return those of `matching` that are the build. An untagged wheel is read, since its name does not say."""
        build = self._build
        cuda_inside = {}
        if not build.tagged:
            for link in matching:
                # Where that would take a download which is not allowed, the name is believed.
                with suppress(NoRanges):
                    cuda_inside[link] = built_with_cuda(link, self._downloads, self._may_download)
        if build.source == JETSON_INDEX:
            # PyPI has wheels of the same release for other Arm machines. It takes none for plain `linux`.
            matching = [link for link in matching if all(tag.platform.startswith("linux") for tag in link.tags)]
        identified = [link for link in matching if cuda_inside.get(link, build.cuda) == build.cuda]
        if identified:
            return identified

        note = self._why_missing(listed, cuda_inside, location)
        earlier = self.search.notes.get(str(location))
        if note and not (earlier and earlier.kind is NoteKind.CPU_ONLY):
            self.search.notes[str(location)] = note
        return []

    def _why_missing(
        self, listed: list[Link], cuda_inside: Mapping[Link, str | None], location: IndexLocation
    ) -> SourceNote | None:
        """Return a note on what the location has in place of the build, if that is worth saying."""
        build = self._build
        if build.tagged and any(str(link.version) == build.label for link in listed):
            detail = f"has torch {build.label}, but not for Python {self._python.python} on {build.platform}"
            return _skipped(location, NoteKind.NO_WHEEL_FOR_PYTHON, detail)

        if build.accelerator.is_cuda:
            if not listed and location.denies_unknown:
                with suppress(SourceFailed):
                    listed = self._selector.listed_at(location, CPU, "torch")
            if cpu_only := self._describe_cpu_only(listed, cuda_inside):
                self.search.cpu_only = True
                return _skipped(location, NoteKind.CPU_ONLY, cpu_only)
            if cuda_inside:
                return _skipped(location, NoteKind.MISSING, f"has torch {build.torch} for another CUDA")

        if not location.mirror:
            return None
        return _skipped(location, NoteKind.NOT_LISTED, f"does not have torch {build.label}")

    def _describe_cpu_only(self, listed: list[Link], cuda_inside: Mapping[Link, str | None]) -> str | None:
        """Return a phrase that says so, if the wheels of the release, or else all usable wheels, are CPU builds."""
        build = self._build

        def is_cpu(link: Link) -> bool:
            if link.version.local == CPU:
                return True
            if link in cuda_inside:
                return cuda_inside[link] is None
            # PyPI's wheels for Windows are all CPU builds, and so are its mirrors'.
            return not link.version.local and build.os == "windows"

        usable = [link for link in listed if self._python.accepts(link)]
        same_release = [link for link in usable if link.version.public == build.torch]
        if not usable or not all(map(is_cpu, same_release or usable)):
            return None
        if same_release:
            return f"has torch {build.torch} only as a CPU build"
        return f"has torch for {build.platform} only as a CPU build"


def _skipped(location: IndexLocation, kind: NoteKind, detail: str) -> SourceNote:
    return SourceNote(kind, f"{location} {detail}, so it is not used for torch.", detail)


def find_build(
    selector: IndexSelector,
    build: Build,
    versions: Mapping[str, str],
    variant_free: Sequence[str],
    python: TargetPython,
) -> TorchSearch:
    """Search every source for the build. The error of one that fails is raised only if no other has the build."""
    search = TorchFinder(selector, build, python).find(versions, variant_free, selector.locations_for(build))
    if search.failures and not search.files:
        raise search.failures[0]
    return search


def with_hash(selector: IndexSelector, link: Link, variant: str) -> Link:
    """Return the link with its hash.

    A tagged name means the same file everywhere, so another mirror's index page can spare the download.
    """
    if link.sha256 is None and link.version.local and not local_path(link.url):
        pytorch_index = selector.sources.pytorch_index
        locations = [location for location in selector.torch_locations() if location.url != pytorch_index]
        copies = selector.matching_links(
            locations, variant, link.project, lambda other: other.filename == link.filename
        )
        for copy in copies:
            if isinstance(copy, Link) and copy.sha256:
                return replace(link, sha256=copy.sha256)
    return with_sha256(link, selector.downloads)
