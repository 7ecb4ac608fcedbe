"""Environment markers: joining and negating them, reading conda's selectors as markers, and where they hold."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product

from packaging.markers import Marker

from envgen.importing.model import MAX_LINE, Contents, Line
from envgen.matrix.loading import load_matrix
from envgen.resolve.packages import marker_values

#: The platform that decides about an entry that can have no marker in a request.
USUAL_PLATFORM = "linux-x86_64"
_Atom = Callable[[str, bool], str]
_VALUE = r"""(?:"[^"]*"|'[^']*'|\w+)"""
_COMPARISON = re.compile(rf"({_VALUE}) ([<>=!~]+|not in|in) ({_VALUE})")
_OPPOSITES = {"==": "!=", "===": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_OPPOSITES |= {"in": "not in", "not in": "in"}
_SELECTORS = {
    "linux": 'sys_platform == "linux"',
    "osx": 'sys_platform == "darwin"',
    "win": 'sys_platform == "win32"',
    "win64": 'sys_platform == "win32"',
    "unix": 'sys_platform != "win32"',
    "linux64": 'sys_platform == "linux" and platform_machine == "x86_64"',
    "osx64": 'sys_platform == "darwin" and platform_machine == "x86_64"',
    "x86": 'platform_machine == "x86_64" or platform_machine == "AMD64"',
    "x86_64": 'platform_machine == "x86_64" or platform_machine == "AMD64"',
    "arm64": 'platform_machine == "arm64" or platform_machine == "ARM64"',
    **{name: f'platform_machine == "{name}"' for name in ("aarch64", "ppc64le", "s390x")},
}


def _joined(word: str, parts: Sequence[str]) -> str:
    """Join markers with `and` or `or`, adding the parentheses that are needed."""
    if word == "and" and len(parts) > 1:
        parts = [f"({part})" if " or " in part else part for part in parts]
    return f" {word} ".join(parts)


def _expression(tokens: deque[str], negate: bool, atom: _Atom) -> str:
    """Consume tokens up to a closing parenthesis, and return them as a marker.

    Markers have no `not`, so it is moved down to the comparisons, which `atom` writes.
    """
    alternatives: list[list[str]] = [[]]
    while True:
        alternatives[-1].append(_operand(tokens, negate, atom))
        token = tokens.popleft()
        if token == ")":
            break
        if token == "or":
            alternatives.append([])
        elif token != "and":
            raise LookupError(token)
    inner, outer = ("or", "and") if negate else ("and", "or")
    return _joined(outer, [_joined(inner, operands) for operands in alternatives])


def _operand(tokens: deque[str], negate: bool, atom: _Atom) -> str:
    token = tokens.popleft()
    while token == "not":
        negate = not negate
        token = tokens.popleft()
    if token == "(":
        return _expression(tokens, negate, atom)
    return atom(token, negate)


def _comparison(text: str, negate: bool) -> str:
    if not negate:
        return text
    match = _COMPARISON.fullmatch(text)
    if not match:
        return text
    left, operator, right = match.groups()
    if operator == "~=":
        series = right[1:-1].rpartition(".")[0]
        return f'{left} < {right} or {left} != "{series}.*"'
    return f"{left} {_OPPOSITES[operator]} {right}"


def _rewritten(marker: str, negate: bool) -> str:
    tokens = (match[0] for match in re.finditer(rf"{_COMPARISON.pattern}|[()]|\w+", marker))
    return _expression(deque([*tokens, ")"]), negate, _comparison)


def normalise_marker(line: Line, marker: str, negate: bool = False) -> str:
    """Return the marker in its usual spelling or, with `negate`, its opposite. Raise BadInput if it is invalid."""
    if len(marker) > MAX_LINE:
        raise line.error(f"has markers of more than {MAX_LINE} characters")
    try:
        usual = str(Marker(marker.strip()))
        return str(Marker(_rewritten(usual, negate)))
    except (ValueError, SyntaxError, LookupError, RecursionError) as error:
        raise line.error("has a marker that cannot be read", 'Write it like: sys_platform == "linux"') from error


def all_of(line: Line, *markers: str) -> str:
    """Return the marker that holds where all of these do. An empty marker holds everywhere."""
    parts = list(dict.fromkeys(normalise_marker(line, marker) for marker in markers if marker.strip()))
    if len(parts) > 1:
        return normalise_marker(line, _joined("and", parts))
    return "".join(parts)


def from_selector(selector: str) -> str | None:
    """Return a conda selector as a marker, or None if it is not a selector of platforms."""
    tokens = deque([*re.findall(r"\w+|\S", selector), ")"])
    try:
        marker = _expression(tokens, False, lambda name, negate: _rewritten(_SELECTORS[name], negate))
    except LookupError:
        return None
    return None if tokens else marker


@lru_cache(maxsize=256)
def _parsed(marker: str) -> Marker:
    return Marker(marker)


@lru_cache(maxsize=4096)
def _holds(marker: str, platform: str, python: str) -> bool:
    values = {**marker_values(platform), "python_version": python, "python_full_version": f"{python}.0"}
    return _parsed(marker).evaluate(values)


def holds(line: Line, marker: str, platform: str = USUAL_PLATFORM, python: str | None = None) -> bool:
    """Return whether the marker is true on that platform and Python, by default on the usual ones."""
    try:
        return not marker or _holds(marker, platform, python or load_matrix().default_python)
    except (ValueError, KeyError) as error:
        raise line.error("has a marker that cannot be evaluated", 'Write it like: python_version < "3.11"') from error


def stays_unmarked(contents: Contents, line: Line, marker: str, what: str, python: str | None = None) -> bool:
    """Return whether to keep, for every system, an entry that loses its marker. Either way the user is warned."""
    if holds(line, marker, python=python):
        contents.warn(line, "changed", f"{what} can have no marker, so it is for every system, not only for {marker}")
        return True
    contents.warn(line, "left out", f"{what} can have no marker, and it is only for {marker}; add it where that holds")
    return False


def ever_holds(line: Line, marker: str) -> bool:
    """Return whether the marker can be true anywhere. It can if platform and Python series do not decide it."""
    if re.search(r"full_version|implementation|platform_release|platform_version", marker):
        return True
    matrix = load_matrix()
    pythons = matrix.pythons if "python" in marker else [None]
    return any(holds(line, marker, platform, python) for platform, python in product(matrix.platforms, pythons))
