"""Which checks a change in place can affect."""

from __future__ import annotations

import re
from collections.abc import Collection

from msgspec.structs import replace

from envgen.dependencies import dependency_names, reachable, reversed_edges
from envgen.environments.patch import Patch, files_under
from envgen.environments.registry import Environment
from envgen.inventory import CONDA, distributions
from envgen.matrix.loading import load_matrix
from envgen.verification.report import Verification

#: Python runs these at every start. The files of an editable install only extend the search path.
_STARTUP_FILE = re.compile(r".*-packages/((?!_*editable|_[\w-]+\.pth)[^/]+\.pth|(site|user)customize\.py)")
#: torch imports it without declaring so.
_UNDECLARED = "numpy"


def reaches_everything(patch: Patch, outgoing: Collection[str], keys: Collection[str]) -> bool:
    """Return whether the change can affect packages that do not depend on what it changes."""
    # Conda's libraries are shared by all packages.
    if any(key.startswith(CONDA) for key in keys):
        return True
    return any(map(_STARTUP_FILE.fullmatch, (*outgoing, *files_under(patch.new))))


def affected_packages(environment: Environment, touched: Collection[str]) -> set[str] | None:
    """Return the touched packages and those that may import one, or None if torch or a companion is among them."""
    family = load_matrix().family
    installed = distributions(environment.prefix)
    # torch imports what its own extras name, if it is installed. Its dependencies' extras are of no concern to it.
    torch_needs = {found.name: dependency_names(found, with_extras=found.name in family) for found in installed}
    of_torch = reachable([*family, _UNDECLARED], torch_needs)
    if not of_torch.isdisjoint(touched):
        return None
    edges = {found.name: dependency_names(found, with_extras=True) for found in installed if found.name not in of_torch}
    return reachable(touched, reversed_edges(edges))


def with_earlier_checks(new: Verification, last: Verification, obsolete: Collection[str]) -> Verification:
    """Return the last report with the new checks, in place of those of the `obsolete` packages."""
    earlier = [replace(check, from_earlier_run=True) for check in last.checks if check.package not in obsolete]
    return replace(last, checks=(*earlier, *new.checks))
