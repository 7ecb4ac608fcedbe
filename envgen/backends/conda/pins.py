"""Moving the conda specs that cannot be had with the planned Python, each to the closest version that can."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from envgen.backends.conda.rattler_errors import Unsolvable
from envgen.backends.conda.solver import CondaEngine, Problem
from envgen.resolve.conda_specs import spec_name
from envgen.versions import is_dotted, version_tuple

_PIN = re.compile(r"(?P<head>.*?[\w.])\s*==?\s*(?P<version>\d+(\.\d+)*)(\.?\*)?")
_MAX_TRIES = 40


def fewest_moves(engine: CondaEngine, problems: Iterable[Problem], pins: Sequence[str]) -> dict[str, str]:
    """Return the `closest_specs` of the first problem that keeps the most pins. It must be solvable without them."""
    results = []
    for problem in problems:
        if _is_solvable(engine, replace(problem, as_of=None), _unpinned(problem, pins)):
            results.append(closest_specs(engine, problem, pins))
            if not results[-1]:
                break
    return min(results, key=len, default={})


def closest_specs(engine: CondaEngine, problem: Problem, pins: Sequence[str]) -> dict[str, str]:
    """Return the new spec for each of the pins that cannot be solved together with Python and the pins before it."""
    problem = replace(problem, as_of=None)
    if _is_solvable(engine, problem, problem.specs):
        return {}
    matches = [match for match in map(_PIN.fullmatch, pins) if match]
    settled = _unpinned(problem, pins)
    moved = {}
    for match in matches:
        specs = [match[0], *(f"{match['head']}={version}" for version in _closest(engine, problem, match))]
        if spec := next((spec for spec in specs if _is_solvable(engine, problem, [*settled, spec])), None):
            settled.append(spec)
            if spec != match[0]:
                moved[match[0]] = spec
    return moved


def _unpinned(problem: Problem, pins: Sequence[str]) -> list[str]:
    """Return the problem's specs for the packages that are not pinned."""
    names = {spec_name(pin) for pin in pins if _PIN.fullmatch(pin)}
    return [spec for spec in problem.specs if spec_name(spec) not in names]


def _closest(engine: CondaEngine, problem: Problem, pin: re.Match[str]) -> list[str]:
    """Return the package's versions: the later ones from the pin upwards, and then the earlier ones downwards."""
    found = engine.find(problem.channels, problem.platform, [spec_name(pin[0])])
    versions = sorted({package.version for package in found if is_dotted(package.version)}, key=version_tuple)
    later = [version for version in versions if version_tuple(version) > version_tuple(pin["version"])]
    return [*later, *reversed(versions[: len(versions) - len(later)])][:_MAX_TRIES]


def _is_solvable(engine: CondaEngine, problem: Problem, specs: Sequence[str]) -> bool:
    try:
        engine.solve(replace(problem, specs=tuple(specs)))
    except Unsolvable:
        return False
    return True
