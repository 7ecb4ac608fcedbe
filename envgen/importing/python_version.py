"""The imported request's `python`, and the markers that depend on it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.errors import BadInput
from envgen.importing.draft import Draft, DraftRequirement
from envgen.importing.markers import stays_unmarked
from envgen.importing.ranges import short_form
from envgen.matrix.loading import load_matrix
from envgen.resolve.constraints import parse_request
from envgen.resolve.names import in_family
from envgen.resolve.packages import marker_applies, parse_package
from envgen.resolve.request import Request
from envgen.versions import is_dotted, series


class _PythonRange(Struct, frozen=True):
    """Consecutive Pythons on which some markers have the same values."""

    versions: list[str]
    #: For each marker, whether it holds on each platform.
    values: list[list[bool]]

    @property
    def specifier(self) -> str:
        if len(self.versions) == 1:
            return self.versions[0]
        last_minor = int(self.versions[-1][2:])
        return f">={self.versions[0]},<3.{last_minor + 1}"


def choose_python(draft: Draft, given: str | None) -> str | None:
    """Return the request's `python`: that of --python, or else the file's."""
    contents = draft.contents
    if contents.python is None:
        return given
    line, text = contents.python
    if given:
        contents.note(line, "changed", f"--python {given} takes its place")
        return given

    if is_dotted(text, 2, 2):
        text = f"=={text}.*"
    try:
        python = short_form(SpecifierSet(text))
    except ValueError as error:
        raise line.error("is not a version of Python") from error
    patch_release = None
    if python and is_dotted(python, 3, 3):
        patch_release = python
        python = series(python)
    try:
        _allowed_pythons(python)
    except BadInput:
        contents.warn(line, "dropped", "envgen makes no environments for that Python; choose one with --python")
        return None

    if patch_release:
        draft.prefer["python"] = patch_release
        reason = f"Python {python} is required, and {patch_release} is used where it is available"
        contents.note(line, "preferred", reason)
    elif python:
        contents.note(line, "moved", f'to python = "{python}"')
    return python


def resolve_torch_markers(draft: Draft, python: str | None) -> str | None:
    """Return `python`, narrowed so that the markers of torch and its companions no longer depend on it.

    The Python follows from torch, so torch cannot depend on it. A marker that then always holds is removed, and
    so is a requirement whose marker never does.
    """
    marked = [item for item in draft.requirements.values() if item.marker and in_family(item.name)]
    if not marked:
        return python
    ranges = _python_ranges(marked, _allowed_pythons(python))
    if not ranges:
        return python

    best = max(reversed(ranges), key=_rank)
    if len(ranges) > 1:
        python = best.specifier
        draft.contents.note(marked[0].line, "changed", f'its marker depends on the Python, hence python = "{python}"')
    for requirement, holds_on in zip(marked, best.values, strict=True):
        if all(holds_on):
            del draft.requirements[requirement.key]
            draft.add(replace(requirement, marker=""))
        elif not any(holds_on):
            del draft.requirements[requirement.key]
            reason = "its marker holds for no system and Python of this request"
            draft.contents.note(requirement.line, "dropped", reason)
    return python


def unmark_nameless(draft: Draft, python: str | None) -> None:
    """Remove the marker from each path or URL that has no name, which a request cannot give one, or drop the entry."""
    allowed = _allowed_pythons(python)
    version = load_matrix().default_python
    if allowed and version not in allowed:
        version = allowed[-1]
    nameless = [item for item in draft.requirements.values() if item.marker and not item.name]
    for requirement in nameless:
        del draft.requirements[requirement.key]
        what = "a path or a URL without a name"
        if stays_unmarked(draft.contents, requirement.line, requirement.marker, what, version):
            draft.add(replace(requirement, marker=""))


def _allowed_pythons(python: str | None) -> Sequence[str]:
    matrix = load_matrix()
    allowed = parse_request(Request("pip", python), matrix.platforms[0], matrix).pythons
    return matrix.pythons if allowed is None else allowed


def _python_ranges(requirements: Sequence[DraftRequirement], pythons: Sequence[str]) -> list[_PythonRange]:
    platforms = load_matrix().platforms

    def marker_values(python: str) -> list[list[bool]]:
        values = []
        for requirement in requirements:
            parsed = parse_package(requirement.text)
            values.append([marker_applies(parsed, platform, python) for platform in platforms])
        return values

    return [_PythonRange(list(versions), values) for values, versions in groupby(pythons, marker_values)]


def _rank(pythons: _PythonRange) -> tuple[bool, bool]:
    """Prefer a range in which some marker holds, and then the one with the default Python."""
    return any(map(any, pythons.values)), load_matrix().default_python in pythons.versions
