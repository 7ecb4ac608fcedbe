"""Whether the channels have a build, at which URLs, and for which Python."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from envgen.backends.conda.rattler_errors import Unsolvable
from envgen.backends.conda.solver import CondaEngine, Problem, virtual_packages
from envgen.backends.protocol import Unavailable
from envgen.errors import SourceFailed
from envgen.lockfiles.conda_lock import CondaPackage
from envgen.matrix.builds import CONDA_FORGE, DEFAULTS, Build, for_python
from envgen.matrix.tables import Matrix
from envgen.resolve.advice import newer_than_matrix
from envgen.resolve.candidate import Candidate
from envgen.resolve.recipes import channels_for, companions_with_channel, family_specs, torch_specs
from envgen.sources.addresses import strip_credentials
from envgen.sources.channels import Channel
from envgen.sources.notes import NoteKind, SourceNote


class _Location(Struct, frozen=True):
    """The channels to solve a build from, each at the URL that has it. torch's comes first."""

    channels: tuple[Channel, ...]
    #: Why the URLs before those were skipped.
    notes: dict[str, SourceNote]


def core_specs(candidate: Candidate, matrix: Matrix) -> list[str]:
    """Return the specs of Python, torch and its companions."""
    return [f"python={candidate.python}", *torch_specs(candidate, matrix)]


class CondaSearch:
    """Looks for a build in the channels, and remembers each answer, since one can cost a solve."""

    def __init__(self, engine: CondaEngine, matrix: Matrix) -> None:
        self._engine = engine
        self._matrix = matrix
        self._locations = cache(self._locate)
        self._answers = cache(self._look_up)

    def why_unavailable(self, candidate: Candidate) -> Unavailable | None:
        """As `Locker.why_unavailable`."""
        return self._answers(candidate)

    def channels_of(self, candidate: Candidate) -> tuple[Channel, ...]:
        """Return the channels that the build needs, torch's first. Raise SourceFailed if one is missing."""
        location = self._locations(candidate)
        if isinstance(location, Unavailable):
            reasons = " ".join(note.text for note in location.notes.values())
            raise SourceFailed(reasons, "Name a mirror that has it with --mirror.")
        return location.channels

    def _look_up(self, candidate: Candidate) -> Unavailable | None:
        location = self._locations(candidate)
        if isinstance(location, Unavailable):
            return location
        build = candidate.build
        virtual = virtual_packages(candidate.hosts, build)
        errors = []
        for python in (candidate.python, *candidate.other_pythons):
            specs = core_specs(replace(candidate, python=python), self._matrix)
            try:
                self._engine.solve(Problem(location.channels, build.platform, tuple(specs), virtual))
            except Unsolvable as error:
                errors.append(error)
                continue
            self._show_notes(build, location)
            return None if python == candidate.python else Unavailable(instead=for_python(build, python))
        name = location.channels[0].name
        text = f"{name} has {build.label}, but it does not solve: {errors[0].conflict.summary}."
        return Unavailable({name: SourceNote(NoteKind.MISSING, text)})

    def _show_notes(self, build: Build, location: _Location) -> None:
        """Tell which URLs were skipped, and of a release that is newer than the matrix."""
        spec = f"pytorch >{self._matrix.releases[-1]}"
        later = self._engine.find(location.channels[:1], build.platform, [spec])
        for note in location.notes.values():
            self._engine.note(note.text)
        if newer := newer_than_matrix(build, (package.version for package in later), self._matrix):
            self._engine.note(newer)

    def _locate(self, candidate: Candidate) -> _Location | Unavailable:
        torch_channel, *other_names = channels_for(candidate.build, self._matrix, candidate.versions)
        location = self._locate_torch(torch_channel, candidate)
        if isinstance(location, Unavailable):
            return location
        others = [self._engine.reach(name) for name in other_names]
        for channel in others:
            if not channel.urls:
                text = self._absent_channel_note(channel.name, candidate)
                return Unavailable({channel.name: SourceNote(NoteKind.MISSING, text)})
        return replace(location, channels=(*location.channels, *others))

    def _locate_torch(self, name: str, candidate: Candidate) -> _Location | Unavailable:
        """Return the channel at the first of its URLs that has the build."""
        build = candidate.build
        package, version, build_pattern = family_specs(candidate, self._matrix)[0]
        channel = self._engine.channels.channel(name)
        notes: dict[str, SourceNote] = {}
        failures: Sequence[SourceFailed] = ()
        has_answer = False
        for url in channel.urls:
            # A mirror of conda-forge takes its place. Mirrors of PyTorch's channel are too often partial.
            if has_answer and name == CONDA_FORGE and url == channel.canonical:
                failures = ()
                break
            copy, failures = self._engine.channels.first_reachable(replace(channel, urls=(url,)))
            for failure in failures:
                notes[strip_credentials(url)] = SourceNote(NoteKind.FAILED, f"{failure.message} It is skipped.")
            if not copy.urls:
                continue
            has_answer = True
            found = self._engine.find([copy], build.platform, [f"{package} {version}"])
            if any(fnmatchcase(torch.build, build_pattern) for torch in found):
                return _Location((copy,), notes)
            if build.accelerator.is_cuda and _are_cpu_builds(found):
                source = name if url == channel.canonical else strip_credentials(url)
                text = f"{source} has torch {version} only as a CPU build, so it is not used for torch."
                notes[source] = SourceNote(NoteKind.CPU_ONLY, text)
        # A dead mirror is no outage if the last resort has answered.
        if failures:
            raise failures[0]
        return _unavailable(name, build, notes)

    def _absent_channel_note(self, channel: str, candidate: Candidate) -> str:
        """Say that the build needs a channel that cannot be used, and what to do about it."""
        note = f"{candidate.build.label} also needs the {channel} channel"
        if channel == DEFAULTS:
            note += "; it has terms of service, so add it to .condarc's channels if you accept them."
        else:
            note += ", which none of the allowed sources has."
        for companion in companions_with_channel(candidate.build, self._matrix, candidate.versions):
            if companion.channel == channel:
                note += f" Only it has the {companion.dependency} that {companion.package} {companion.version} needs."
                note += " Or pass --backend conda-pip, whose wheels do not need it."
        return note


def _are_cpu_builds(packages: Sequence[CondaPackage]) -> bool:
    return bool(packages) and all("cpu" in package.build for package in packages)


def _unavailable(channel: str, build: Build, notes: dict[str, SourceNote]) -> Unavailable:
    if not notes:
        text = f"No allowed copy of the {channel} channel has {build.label}."
        return Unavailable({channel: SourceNote(NoteKind.MISSING, text)})
    return Unavailable(notes, cpu_only=any(note.kind is NoteKind.CPU_ONLY for note in notes.values()))
