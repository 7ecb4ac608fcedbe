"""One solution under review, and what a review can ask for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from urllib.parse import unquote, urldefrag, urlsplit

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from envgen.backends.wheels.review.inspector import Inspector, is_cuda_toolkit
from envgen.backends.wheels.solver import WheelProblem
from envgen.errors import EnvgenError
from envgen.lockfiles.requirements import LockedRequirement
from envgen.matrix.loading import load_matrix
from envgen.native.model import Needs
from envgen.resolve.candidate import Candidate
from envgen.resolve.frameworks import gpu_extras
from envgen.resolve.package_rules import Fit, judge
from envgen.resolve.packages import UserRequirement, marker_applies
from envgen.sources.file_cache import is_sha256
from envgen.sources.pages import Link, parse_link
from envgen.sources.wheels import parse_requirements
from envgen.system.threads import run_concurrently
from envgen.text import join_first
from envgen.versions import series, version_tuple


class Cure(Struct, frozen=True, kw_only=True):
    """A change of the problem, after which it is solved again."""

    #: The package that it is for.
    package: str
    lines: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    #: What the user is told once it has worked.
    reason: str
    #: What is raised if the problem then has no solution. Without it, the cure is given up.
    refusal: EnvgenError | None = None


class Solution:
    """The solved packages of one build, with their wheels."""

    def __init__(
        self,
        entries: Sequence[LockedRequirement],
        problem: WheelProblem,
        candidate: Candidate,
        packages: Sequence[UserRequirement],
        on_cpu: set[str],
        inspector: Inspector,
    ) -> None:
        #: The packages to lock. Those that the environment already has are only relied on.
        self.entries = {entry.name or entry.url or "": entry for entry in entries if entry.name not in problem.provided}
        self.relies_on = tuple(entry.name for entry in entries if entry.name in problem.provided)
        self.problem, self.candidate, self.inspector = problem, candidate, inspector
        self.build = candidate.build
        self.matrix = load_matrix()
        #: The names that the request leaves on the CPU.
        self.on_cpu = on_cpu
        #: The request's packages for this build.
        self.packages = [
            package for package in packages if marker_applies(package, self.build.platform, series(candidate.python))
        ]

    @cached_property
    def wheels(self) -> dict[str, Link]:
        """The wheel that each package is installed from, where it has one."""
        wheels = {name: self._wheel_of(entry) for name, entry in self.entries.items()}
        return {name: wheel for name, wheel in wheels.items() if wheel}

    @cached_property
    def compiled(self) -> dict[str, Link]:
        """The wheels that are for one platform, other than torch's own and NVIDIA's. Their files have been listed."""
        compiled = {
            name: wheel
            for name, wheel in self.wheels.items()
            if not _is_pure(wheel) and name not in self.torch_parts and not is_cuda_toolkit(name)
        }
        run_concurrently(self.inspector.listing, list(compiled.values()), at_once=8)
        return compiled

    @cached_property
    def torch_parts(self) -> set[str]:
        """The names of torch's companions, and of torch with all that it depends on."""
        parts = {"torch"}
        while more := {name for name, entry in self.entries.items() if parts.intersection(entry.via)} - parts:
            parts |= more
        return parts | set(self.matrix.family)

    @cached_property
    def requested(self) -> set[str]:
        """The names that the request has, also those that it gives only by a path or a URL."""
        by_location = {name for name, entry in self.entries.items() if entry.url and not entry.dependents}
        return by_location | {package.name for package in self.packages if package.name}

    @cached_property
    def required(self) -> set[str]:
        """The packages whose GPU code must run: the requested ones, their engines, and what their GPU extras bring."""
        requested = self.requested - self.on_cpu
        required = requested | self.matrix.engines_of(requested)
        for package in self.packages:
            if package.name in requested and gpu_extras(package, self.matrix):
                required |= self._brought_by_extras(package.name or "")
        return required - self.on_cpu

    @cached_property
    def gpu_candidates(self) -> list[str]:
        """The packages that may have GPU code, as far as that shows without a download."""
        return [name for name in self.compiled if name not in self.on_cpu and self._may_have_gpu_code(name)]

    @cached_property
    def needs(self) -> dict[str, Needs]:
        """The needs of the packages that use CUDA or torch's libraries. Reading them may download them."""
        if not self.candidate.uses_cuda:
            return {}
        all_needs = {name: self.inspector.needs(self.wheels[name], self.build.platform) for name in self.gpu_candidates}
        return {name: needs for name, needs in all_needs.items() if needs.code or needs.torch or needs.unreadable}

    def fit_of(self, needs: Needs) -> Fit:
        """Return how a release fits this build on its machines."""
        return judge(needs, self.build, self.candidate.hosts, self.matrix)

    def releases(self, name: str) -> list[Link]:
        """Return a wheel of each release of the package that the target can install, newest first."""
        if self.entries[name].url:
            return [self.wheels[name]]
        by_version: dict[Version, list[Link]] = {}
        for link in self._files(name):
            if not (link.yanked or link.version.is_prerelease) or link == self.wheels.get(name):
                by_version.setdefault(link.version, []).append(link)
        wheels = [self._best_wheel(by_version[version]) for version in sorted(by_version, reverse=True)]
        return [wheel for wheel in wheels if wheel]

    def has_optional_code(self, name: str) -> bool:
        """Return whether the release also comes as pure Python, and so works without its compiled code."""
        links = [] if self.entries[name].url else self._files(name)
        return any(_is_pure(link) for link in links if link.tags and link.version == self.wheels[name].version)

    def is_allowed(self, link: Link) -> bool:
        """Return whether the request's own requirements admit the release."""
        requirements = [package.requirement for package in self.packages if package.name == link.project]
        return all(requirement.specifier.contains(link.version, True) for requirement in filter(None, requirements))

    def describe(self, name: str) -> str:
        """Return the package's name and version, and for a dependency what needs it."""
        entry = self.entries[name]
        label = f"{name} {entry.release}"
        if name in self.requested or not entry.dependents:
            return label
        return f"{label} (for {join_first(entry.dependents)})"

    def holding_requested(self) -> tuple[str, ...]:
        """Return constraints that keep the requested packages where they are."""
        entries = [self.entries[name] for name in sorted(self.requested & self.entries.keys())]
        return tuple(entry.requirement for entry in entries if not entry.url)

    def _files(self, name: str) -> Sequence[Link]:
        return self.problem.fixed.get(name) or self.problem.index.files(name)

    def _wheel_of(self, entry: LockedRequirement) -> Link | None:
        if entry.version:
            version = Version(entry.version)
            return self._best_wheel([link for link in self._files(entry.name) if link.version == version])
        url, fragment = urldefrag(entry.url or "")
        link = parse_link(unquote(urlsplit(url).path.rpartition("/")[2]), url)
        if link is None or not link.tags:
            return None
        digest = fragment.removeprefix("sha256=")
        return replace(link, sha256=digest if is_sha256(digest) else None)

    def _best_wheel(self, links: Sequence[Link]) -> Link | None:
        target = self.problem.index.target

        def preference(wheel: Link) -> tuple[object, ...]:
            return not _is_pure(wheel), version_tuple(target.system_needed(wheel) or "0"), wheel.filename

        return max(filter(target.accepts, links), key=preference, default=None)

    def _may_have_gpu_code(self, name: str) -> bool:
        wheel = self.wheels[name]
        if self.has_optional_code(name):
            return False
        if self.inspector.measured(wheel, self.build.platform):
            return True
        return self.inspector.may_have_gpu_code(wheel, is_requested=name in self.requested)

    def _brought_by_extras(self, name: str) -> set[str]:
        """Return the packages that `name` depends on only through an extra, and their own dependencies."""
        if name not in self.wheels:
            return set()
        declared = parse_requirements(self.inspector.catalog.metadata(self.wheels[name]))
        always = {requirement.name.lower() for requirement in declared if "extra" not in str(requirement.marker)}
        brought = {other for other, entry in self.entries.items() if name in entry.via} - always - {"torch"}
        return brought | {other for other, entry in self.entries.items() if brought.intersection(entry.via)}


def _is_pure(wheel: Link) -> bool:
    return all(tag.platform == "any" for tag in wheel.tags)
