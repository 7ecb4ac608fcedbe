"""Whether the sources have a build's wheels, and those of its torch extensions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from envgen.backends.protocol import Unavailable
from envgen.backends.wheels.exclude_newer import is_for_extra
from envgen.backends.wheels.extensions import ExtensionFiles, find_extensions
from envgen.errors import SourceFailed
from envgen.lockfiles.requirements import LockedRequirement
from envgen.matrix.builds import AMD_INDEX, PYTORCH_INDEX, Build, for_python
from envgen.matrix.loading import load_matrix
from envgen.matrix.rows import MEASURED
from envgen.resolve.candidate import Candidate, as_index_candidate
from envgen.resolve.packages import UserRequirement, normalise
from envgen.sources.family import TorchFinder, TorchSearch, find_build, with_hash
from envgen.sources.http import NoRanges
from envgen.sources.index_selector import IndexSelector
from envgen.sources.notes import NoteKind, SourceNote
from envgen.sources.pages import Link
from envgen.sources.tags import TargetPython
from envgen.sources.wheels import kernels_in, read_wheel, requirements_in
from envgen.text import join_words

_TRITONS = ("triton", "pytorch-triton-rocm", "triton-rocm", "pytorch-triton-xpu", "triton-xpu")


class WheelSearch:
    """Looks for a build's wheels in the sources, and remembers each answer."""

    def __init__(self, selector: IndexSelector, date: str | None) -> None:
        self._selector = selector
        self._date = date
        self._downloads = selector.downloads
        self._searches: dict[tuple[object, ...], TorchSearch] = {}
        self._kernels = cache(self._read_kernels)

    def why_unavailable(self, candidate: Candidate) -> Unavailable | None:
        """As `Locker.why_unavailable`."""
        search = self.find(candidate)
        is_on_mirror = bool(search.location and search.location.mirror)
        if not is_on_mirror and (twin := self._twin_on_a_mirror(candidate)):
            return Unavailable(instead=twin)
        if not search.files:
            return self._without_torch(candidate, search)
        if corrected := self._as_measured(candidate.build, search.files["torch"]):
            return Unavailable(instead=corrected)
        if missing := self.extensions(candidate).missing:
            return self._without_extensions(candidate, missing)

        for note in search.notes.values():
            self._downloads.note(note.text)
        if is_on_mirror:
            self._downloads.note(f"torch {candidate.build.label} is on {search.location}.")
        return None

    def find(self, candidate: Candidate) -> TorchSearch:
        """Return the result of looking for the wheels of torch and its companions."""
        build = candidate.build
        key = (build, candidate.python, candidate.pins)
        if key not in self._searches:
            target = TargetPython(build.platform, candidate.python)
            self._searches[key] = find_build(self._selector, build, candidate.versions, candidate.variant_free, target)
        return self._searches[key]

    def extensions(self, candidate: Candidate) -> ExtensionFiles:
        return find_extensions(candidate, self._selector, self._date)

    def settle(self, candidate: Candidate) -> Candidate:
        """As `Locker.settle`."""
        found = self.extensions(candidate)
        extensions = []
        for extension in candidate.extensions:
            if extension.name in found.prebuilt:
                extension = replace(extension, rows=tuple(row for row in extension.rows if not row.compile))
            extensions.append(extension)
        return replace(candidate, extensions=tuple(extensions))

    def note_prebuilt(self, entries: Iterable[LockedRequirement], found: ExtensionFiles) -> None:
        """Say which of the locked packages are prebuilt wheels, and if that has cost a newer release."""
        for entry in entries:
            prebuilt = found.prebuilt.get(entry.name)
            if not prebuilt or all(str(link.version) != entry.version for link in prebuilt.wheels):
                continue
            note = f"{entry.name} {entry.version} is prebuilt, from {prebuilt.source}."
            releases = []
            with suppress(SourceFailed):
                releases = [link.version for link in self._on_pypi(entry.name) if not link.yanked]
            newest = max((release for release in releases if not release.is_prerelease), default=None)
            if newest and newest > Version(entry.version or "0"):
                note += f" The newest release is {newest}."
            self._downloads.note(note)

    def family_files(self, candidate: Candidate) -> dict[str, Link]:
        """Return the wheels of torch and its companions with hashes, which can cost their download."""
        files = self.find(candidate).files
        variant = candidate.build.variant
        return {name: with_hash(self._selector, link, variant) for name, link in files.items()}

    def dependencies_of_torch(self, candidate: Candidate) -> list[UserRequirement]:
        wheel = self.find(candidate).files["torch"]
        return unconditional_dependencies(requirements_in(wheel, self._downloads))

    def triton_files(self, candidate: Candidate, target: TargetPython) -> dict[str, list[Link]]:
        """Return the versions of Triton that only PyTorch publishes. Other runtime packages are PyPI's."""
        build = candidate.build
        location = self.find(candidate).location
        files = {}
        for name in _triton_names(build):
            assert location
            pypi_versions = {link.version for link in self._on_pypi(name) if target.accepts(link)}
            listed = self._selector.listed_at(location, build.variant, name)
            files[name] = [link for link in listed if link.version not in pypi_versions]
        return files

    def _on_pypi(self, name: str) -> list[Link]:
        """Return the main index's files, without those of a mirror that someone else may not have."""
        main_index = self._selector.main_index
        if not main_index:
            return []
        return self._selector.pages.files(f"{main_index}/{name}/", name)

    def _without_torch(self, candidate: Candidate, search: TorchSearch) -> Unavailable:
        """Offer another Python if a source has the build for it, as with a wheel downloaded by hand."""
        notes = dict(search.notes)
        if any(note.kind is NoteKind.NO_WHEEL_FOR_PYTHON for note in notes.values()):
            for python in candidate.other_pythons:
                other = self.find(replace(candidate, python=python))
                if other.files:
                    return Unavailable(instead=for_python(candidate.build, python))
                for source in other.incomplete:
                    notes[source] = other.notes[source]
        return Unavailable(notes, search.cpu_only)

    def _without_extensions(self, candidate: Candidate, missing: Mapping[str, str]) -> Unavailable:
        """Offer another Python if both the extensions and torch can be had for it."""
        for python in candidate.other_pythons:
            other = replace(candidate, python=python)
            if not self.extensions(other).missing and self.find(other).files:
                return Unavailable(instead=for_python(candidate.build, python))
        return Unavailable({name: SourceNote(NoteKind.MISSING, text) for name, text in missing.items()})

    def _as_measured(self, build: Build, wheel: Link) -> Build | None:
        """Return the build with its wheel's own kernels, if the matrix's unmeasured row differs."""
        if not build.accelerator.is_cuda or build.confidence == MEASURED:
            return None
        sass, ptx = self._kernels(wheel, build.label)
        if not sass or sass == build.sass:
            return None
        self._downloads.note(
            f"The wheel of torch {build.label} has kernels for {join_words(sass)}, unlike its row in the matrix."
        )
        return replace(build, sass=sass, ptx=ptx)

    def _read_kernels(self, wheel: Link, label: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the wheel's SASS and PTX architectures, or none if that would take its download."""
        self._downloads.progress.working(f"Reading the GPU architectures of torch {label}")
        try:
            return read_wheel(wheel, self._downloads, kernels_in, may_download=False)
        except (NoRanges, SourceFailed):
            self._downloads.note(f"torch {label} cannot be read before its download, so the matrix is trusted.")
            return (), ()

    def _twin_on_a_mirror(self, candidate: Candidate) -> Build | None:
        """Return PyTorch's own build of one that PyPI has too, if a mirror has it.

        That is the one that people download by hand.
        """
        mirrors = self._selector.sources.mirrors
        twin = as_index_candidate(candidate, load_matrix())
        if twin is None or not mirrors:
            return None
        locations = [location for mirror in mirrors for location in self._selector.locations_of(mirror)]
        finder = TorchFinder(self._selector, twin.build, TargetPython(twin.build.platform, twin.python))
        search = finder.find(twin.versions, twin.variant_free, locations)
        return twin.build if search.files else None


def unconditional_dependencies(declared: Iterable[Requirement]) -> list[UserRequirement]:
    """Return those of a wheel's dependencies that belong to no extra."""
    return [
        UserRequirement(str(requirement), normalise(requirement.name), requirement)
        for requirement in declared
        if not is_for_extra(requirement)
    ]


def _triton_names(build: Build) -> tuple[str, ...]:
    """Return the names under which PyTorch's index may have the build's Triton."""
    if build.source not in (PYTORCH_INDEX, AMD_INDEX) or build.accelerator.is_cpu:
        return ()
    if not build.accelerator.is_cuda:
        return _TRITONS
    # CUDA builds use Triton only on Linux. XPU builds use it on Windows too.
    return ("triton",) if build.os == "linux" else ()
