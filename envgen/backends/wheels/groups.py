"""Which of the solved packages only the dependency groups need."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from envgen.dependencies import reachable, reversed_edges
from envgen.lockfiles.requirements import LockedRequirement
from envgen.matrix.loading import load_matrix
from envgen.resolve.candidate import Candidate
from envgen.resolve.packages import parse_package
from envgen.resolve.request import Request
from envgen.resolve.substitutes import substituted
from envgen.sources.addresses import local_path


def dev_only(entries: Sequence[LockedRequirement], request: Request, candidate: Candidate, root: Path) -> set[str]:
    """Return the keys of those entries. One whose cause the solver does not tell counts as needed in production."""
    if not request.groups:
        return set()
    in_production = _requested(entries, request.replaced(request.packages), candidate, root)
    in_groups = _requested(entries, request.effective_packages, candidate, root) - in_production
    dependencies = reversed_edges({entry.key: entry.dependents for entry in entries})
    for_groups = reachable(in_groups, dependencies)
    others = {entry.key for entry in entries} | dependencies.keys()
    roots = {*in_production, *(others - for_groups), *load_matrix().family, "pip"}
    return for_groups - reachable(roots, dependencies)


def _requested(
    entries: Sequence[LockedRequirement], texts: Sequence[str], candidate: Candidate, root: Path
) -> set[str]:
    """Return the keys of the entries that these requirements ask for."""
    packages = substituted([parse_package(text) for text in texts], candidate.substitutes)
    names = {package.name for package in packages}
    paths = {Path(os.path.normpath(root / package.path)) for package in packages if package.path}
    return {entry.key for entry in entries if entry.name in names or local_path(entry.url or "") in paths}
