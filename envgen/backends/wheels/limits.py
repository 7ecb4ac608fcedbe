"""What keeps a locked package from a newer release, as the packages' own metadata tells it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from envgen.backends.wheels.catalog import Catalog, IndexView
from envgen.backends.wheels.exclude_newer import is_for_extra
from envgen.lockfiles.requirements import LockedRequirement
from envgen.resolve.packages import UserRequirement, marker_applies, normalise
from envgen.sources.pages import Link
from envgen.sources.wheels import parse_requirements
from envgen.versions import series


class Limits:
    """Answers for the packages of one solution. Each answer is a clause, to follow a colon."""

    def __init__(
        self,
        entries: Sequence[LockedRequirement],
        catalog: Catalog,
        index: IndexView,
        fixed: Mapping[str, Sequence[Link]],
    ) -> None:
        self._entries = {entry.name: entry for entry in entries if entry.name and entry.release}
        self._catalog, self._index, self._fixed = catalog, index, fixed

    def from_python(self, name: str, version: Version) -> str | None:
        """Say why the target's Python or platform cannot have this release, if it cannot."""
        target = self._index.target
        files = [link for link in self._index.files(name) if link.version == version]
        if files and not any(map(target.allows_python, files)):
            return f"that needs Python{files[0].requires_python}, and this is Python {series(target.python)}"
        if files and all(link.tags and not target.accepts(link) for link in files):
            return f"that has no wheel for Python {series(target.python)} on this {target.platform} system"
        return None

    def from_dependents(self, name: str, version: Version) -> Iterator[str]:
        """Yield each requirement of a locked package that rules out this release."""
        locked = self._version(name)
        for dependent in filter(self._entries.__contains__, self._entries[name].dependents):
            declared = [
                need for need in self._requirements(dependent, self._version(dependent)) if normalise(need.name) == name
            ]
            # Nothing records which extra was asked for, so those count only if nothing else brings the package.
            for need in [need for need in declared if not is_for_extra(need)] or declared:
                if need.specifier.contains(locked, True) and not need.specifier.contains(version, True):
                    yield f"{dependent} {self._entries[dependent].release} needs {name}{need.specifier}"
                    break

    def from_dependencies(self, name: str, version: Version) -> Iterator[str]:
        """Yield each requirement of this release that a locked package does not meet."""
        for need in self._requirements(name, version):
            other = normalise(need.name)
            is_unmet = other in self._entries and not need.specifier.contains(self._version(other), True)
            if is_unmet and not is_for_extra(need):
                yield f"that needs {other}{need.specifier}, and {other} is {self._entries[other].release}"

    def _version(self, name: str) -> Version:
        return Version(self._entries[name].release or "0")

    def _requirements(self, name: str, version: Version) -> list[Requirement]:
        """Return the release's requirements for the target. An sdist tells none."""
        target = self._index.target
        files = [*self._fixed.get(name, ()), *self._index.files(name)]
        wheel = next((link for link in files if link.version == version and target.accepts(link)), None)
        declared = parse_requirements(self._catalog.metadata_to_solve(wheel)) if wheel else []

        def applies(need: Requirement) -> bool:
            package = UserRequirement(str(need), need.name, need)
            return is_for_extra(need) or marker_applies(package, target.platform, series(target.python))

        return list(filter(applies, declared))
