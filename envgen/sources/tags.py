"""Which wheels a Python on some platform can install, by their tags."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags

from envgen.sources.pages import Link, parse_tags
from envgen.versions import at_least, series, version_tuple

_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17", "linux": "0"}
TAGS_OF_SYSTEM = {"linux": ("manylinux", "linux"), "windows": ("win",), "macos": ("macosx",)}
_WINDOWS_TAGS = {"x86_64": "win_amd64", "arm64": "win_arm64"}
_MAC_ARCHES = {"arm64": "arm64|universal2", "x86_64": "x86_64|intel|universal2?"}


class TargetPython(Struct, frozen=True):
    """A Python on a platform, which decides what can be installed."""

    platform: str
    python: str
    #: The version of glibc or macOS; None accepts wheels for any.
    system: str | None = None

    def system_needed(self, link: Link) -> str | None:
        """Return the oldest glibc or macOS that the wheel runs on ("0" for any), or None if it does not run here."""
        return _system_needed(link.tags, self.platform, self.python)

    def select_files(self, filenames: Sequence[str], all_sdists: bool) -> set[str]:
        """Return the files of a page that matter to this target: for each release, the wheels for its platform.

        A release with none to install keeps its sdist, and one wheel for each way of not fitting, to explain a failure.
        """
        selected, installable = set(), set()
        others: dict[tuple[str, object], str] = {}
        for filename in filenames:
            release, *tags = filename.rsplit("-", 3)
            if len(tags) < 3 or not filename.endswith(".whl"):
                others[filename.removesuffix(".tar.gz"), filename] = filename
                continue
            fit = _fit(self, *tags)
            if fit.is_for_platform:
                selected.add(filename)
            else:
                others[release, fit] = filename
            if fit.is_installable:
                installable.add(release)
        for (release, _), filename in others.items():
            if release not in installable or (all_sdists and not filename.endswith(".whl")):
                selected.add(filename)
        return selected

    def allows_python(self, link: Link) -> bool:
        """Return whether the file's `requires-python` admits this Python."""
        return _allows_python(link.requires_python or "", self.python)

    def accepts(self, link: Link) -> bool:
        """Return whether the wheel can be installed."""
        needed = self.system_needed(link)
        if needed is None:
            return False
        return self.system is None or at_least(self.system, needed)


@lru_cache(maxsize=4096)
def _system_needed(tags: frozenset[Tag], platform: str, python: str) -> str | None:
    abis = _abis(series(python))
    needed = [system_needed_by(tag.platform, platform) for tag in tags if (tag.interpreter, tag.abi) in abis]
    return min(filter(None, needed), key=version_tuple, default=None)


class _Fit(NamedTuple):
    """How a wheel's tags fit a target."""

    is_installable: bool = False
    #: Whether it would be with a newer glibc or macOS.
    is_for_platform: bool = False
    has_python: bool = False
    has_system: bool = False
    has_processor: bool = False


@lru_cache(maxsize=4096)
def _fit(target: TargetPython, interpreter: str, abi: str, ending: str) -> _Fit:
    try:
        tags = parse_tags(interpreter, abi, ending.removesuffix(".whl"))
    except ValueError:
        return _Fit()
    needed = _system_needed(tags, target.platform, target.python)
    own_tags = TAGS_OF_SYSTEM[target.platform.partition("-")[0]]
    return _Fit(
        is_installable=needed is not None and (target.system is None or at_least(target.system, needed)),
        is_for_platform=needed is not None,
        has_python=any((tag.interpreter, tag.abi) in _abis(series(target.python)) for tag in tags),
        has_system=any(tag.platform.startswith(own_tags) for tag in tags),
        has_processor=any(system_needed_by(tag.platform, target.platform) for tag in tags),
    )


@lru_cache(maxsize=4096)
def _allows_python(requires_python: str, python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python if python.count(".") == 2 else f"{python}.99")
    except InvalidSpecifier:
        return True


@cache
def _abis(python: str) -> frozenset[tuple[str, str]]:
    """Return the pairs of interpreter tag and ABI tag that this CPython accepts."""
    version = version_tuple(python)
    name = "cp" + python.replace(".", "")
    tags: list[Tag] = list(cpython_tags(version, [name, f"{name}m"], ["any"]))
    tags += compatible_tags(version, name, ["any"])
    return frozenset((tag.interpreter, tag.abi) for tag in tags)


@cache
def system_needed_by(tag: str, platform: str) -> str | None:
    """Return the oldest glibc or macOS that a platform tag allows ("0" for any), or None for another platform's."""
    if tag == "any":
        return "0"
    system, _, arch = platform.partition("-")
    if system == "windows" and tag == _WINDOWS_TAGS[arch]:
        return "0"
    if system == "linux" and tag.endswith(f"_{arch}"):
        if glibc := re.match(r"manylinux_(\d+)_(\d+)_", tag):
            return f"{glibc[1]}.{glibc[2]}"
        return _OLD_MANYLINUX.get(tag.removesuffix(f"_{arch}"))
    if system == "macos":
        macos = re.fullmatch(rf"macosx_(\d+)_(\d+)_(?:{_MAC_ARCHES[arch]})", tag)
        if macos:
            return f"{macos[1]}.{macos[2]}"
    return None
