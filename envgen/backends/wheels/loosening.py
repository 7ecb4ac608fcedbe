"""Making a problem solvable by moving as few packages as little as possible, past the date or past their pins.

Each package has a window of further releases, the closest first. It starts empty. The windows of the packages that the
solver blames are widened until there is a solution, and then each is narrowed again as far as it can be.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.backends.wheels.releases import (
    closest_releases,
    installable,
    is_same_project,
    matching_releases,
    named_release,
    served_releases,
)
from envgen.backends.wheels.solver import Solver, WheelProblem
from envgen.backends.wheels.uv_output import SolveFailed, SolveReport
from envgen.resolve.packages import UserRequirement, normalise, with_specifier
from envgen.sources.indexes import RUNTIME
from envgen.sources.pages import Link

_MAX_ROUNDS = 40
_GROWTH = 4


class _Window(Struct):
    """The releases that one package may have."""

    files: Sequence[Link]
    #: Those that it can have without a move, oldest first.
    own: list[Version]
    further: list[Version]
    #: How many of the further ones are open.
    size: int = 0
    #: Whether its sdists have failed to build.
    needs_wheel: bool = False

    @property
    def releases(self) -> list[Version]:
        return [*self.own, *self.further[: self.size]]

    def widen(self) -> bool:
        before = self.size
        self.size = min(max(1, self.size * _GROWTH), len(self.further))
        return self.size > before


class Loosening:
    """One search. `packages` are the request's own, which leave their specifiers only with `moves_pins`."""

    def __init__(
        self, problem: WheelProblem, solver: Solver, packages: Sequence[UserRequirement], moves_pins: bool
    ) -> None:
        self._problem, self._solver = problem, solver
        self._pins = {package.text: package for package in packages if package.from_index and package.specifier}
        self._moves_pins = moves_pins
        self._windows: dict[str, _Window] = {}

    def moves(self) -> dict[str, Version]:
        """Return the release of each package that must move. Without any solution, only of those that have no file."""
        if self._moves_pins:
            for package in self._pins.values():
                window = self._window(package.name or "")
                window.size = 0 if window.own else min(1, len(window.further))
        without_files = {name: window.further[0] for name, window in self._windows.items() if window.size}

        solved = self._widen(settled=())
        if solved is None:
            return without_files
        # The pins come first among the windows, so a date gives way before a pin does.
        settled = {package.name or "" for package in self._pins.values() if self._moves_pins}
        narrowed: set[str] = set()
        while name := next((name for name in self._windows if name not in narrowed), None):
            narrowed.add(name)
            solved = self._narrow(name, solved, settled | narrowed)
        return {name: solved[name] for name, window in self._windows.items() if window.size and name in solved}

    def _widen(self, settled: Collection[str]) -> dict[str, Version] | None:
        """Return a solution for which the windows have been widened, except the settled ones. None if there is none."""
        for _ in range(_MAX_ROUNDS):
            try:
                return self._solve()
            except SolveFailed as error:
                # Every blamed window is widened, so this must not stop at the first.
                widened = [
                    self._give_way(name, error.report) for name in self._blamed(error.report) if name not in settled
                ]
                if not any(widened):
                    break
        return None

    def _blamed(self, report: SolveReport) -> list[str]:
        problem = self._problem
        names = {normalise(report.failed_build)} if report.failed_build else report.words & self._solver.listed
        return sorted(name for name in names - {*problem.fixed, *problem.provided} if not RUNTIME.fullmatch(name))

    def _give_way(self, name: str, report: SolveReport) -> bool:
        window = self._window(name)
        if report.failed_build and window.further:
            window.needs_wheel = any(link.tags for link in window.files)
        return window.widen()

    def _narrow(self, name: str, solved: dict[str, Version], settled: Collection[str]) -> dict[str, Version]:
        """Make the package's window as small as leaves a solution, and return that solution."""
        window = self._windows[name]
        failing = -1 if window.own else 0
        while True:
            version = solved.get(name)
            working = window.further.index(version) + 1 if version in window.further else 0
            if working <= failing + 1:
                window.size = working
                return solved
            # Most of the blamed packages need not move at all.
            window.size = 0 if failing < 0 else (failing + working) // 2
            # An earlier release may work once its dependencies are admitted too.
            if narrower := self._widen(settled):
                solved = narrower
            else:
                failing = window.size

    def _window(self, name: str) -> _Window:
        if name not in self._windows:
            self._windows[name] = self._new_window(name)
        return self._windows[name]

    def _new_window(self, name: str) -> _Window:
        index = self._problem.index
        specifier = SpecifierSet()
        for package in self._pins.values():
            if package.name == name:
                specifier &= package.specifier
        listed = index.files_of_any_date(name)
        files = installable(listed, index.target)
        existing = matching_releases(specifier, index.files(name))
        served = served_releases(specifier, listed, index.target) if self._moves_pins else existing
        own = [version for version in existing if version in served]
        anchor = max(own or existing, default=named_release(specifier) or Version("0"))

        closest = [version for version in closest_releases(anchor, files) if version not in own]
        further = [version for version in closest if specifier.contains(version)]
        if self._moves_pins and (own or further or is_same_project(anchor, listed)):
            further += [version for version in closest if not specifier.contains(version)]
        return _Window(list(dict.fromkeys([*files, *index.files(name)])), own, further)

    def _solve(self) -> dict[str, Version]:
        problem = self._problem
        opened = {name: window for name, window in self._windows.items() if window.size}
        loosened = replace(
            problem,
            lines=[self._loosened(line, opened) for line in problem.lines],
            constraints=[self._loosened(line, opened) for line in problem.constraints],
            preferred={**problem.preferred, **{name: str(_closest(window)) for name, window in opened.items()}},
            offered={name: self._offered(name, window) for name, window in opened.items()},
        )
        return {entry.name: Version(entry.version) for entry in self._solver.solve(loosened) if entry.version}

    def _loosened(self, line: str, opened: Mapping[str, _Window]) -> str:
        package = self._pins.get(line)
        if not (self._moves_pins and package and package.name in opened):
            return line
        releases = opened[package.name or ""].releases
        return with_specifier(package, f">={min(releases).public},<={max(releases).public}")

    def _offered(self, name: str, window: _Window) -> list[Link]:
        """Return the window's files, and those outside its range, which builds may need."""
        releases = set(window.releases)
        lowest, highest = min(releases), max(releases)
        outside = [link for link in self._problem.index.files(name) if not lowest <= link.version <= highest]
        links = [*outside, *(link for link in window.files if link.version in releases)]
        return [link for link in links if link.tags or not window.needs_wheel]


def _closest(window: _Window) -> Version:
    return window.own[-1] if window.own else window.further[0]
