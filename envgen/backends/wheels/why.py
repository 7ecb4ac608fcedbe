"""Why a locked wheel has its version."""

from __future__ import annotations

from packaging.version import Version

from envgen.backends.protocol import Context
from envgen.backends.wheels.catalog import Catalog
from envgen.backends.wheels.constrain import allowed_releases
from envgen.backends.wheels.limits import Limits
from envgen.backends.wheels.target import target_python
from envgen.backends.wheels.tools import wheel_selector
from envgen.lockfiles.requirements import LockedRequirement, all_entries
from envgen.matrix.conditions import within
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.candidate import caps_for
from envgen.resolve.packages import UserRequirement, parse_package


def newest_and_limits(context: Context, lock: Lock, entry: LockedRequirement) -> tuple[str, list[str]]:
    """Return the package's newest release on the sources, and a clause for each thing that rules it out."""
    metadata, name, request = lock.metadata, entry.name, context.request
    catalog = Catalog(wheel_selector(context), request)
    index = catalog.view(target_python(metadata.build, metadata.target.python, metadata.hosts), None)
    locked = Version(entry.release or "0")
    newest = max([locked, *allowed_releases(UserRequirement(name, name), index.files_of_any_date(name))])
    if newest.public == locked.public:
        return locked.public, []

    found = []
    for package in map(parse_package, (*request.effective_packages, *request.constraints)):
        if package.name == name and package.requirement and not package.requirement.specifier.contains(newest):
            found.append(f"the request asks for {package.text}")
    if all(link.version != newest for link in index.files(name)):
        found.append(f"that came out after the request's date, {request.date}")
    for cap in caps_for(metadata.build, metadata.hosts, load_matrix()):
        if cap.package == name and within(locked.public, cap.limit) and not within(str(newest), cap.limit):
            found.append(cap.why[:1].lower() + cap.why[1:])
    limits = Limits(all_entries(lock.files), catalog, index, fixed={})
    found += filter(None, [limits.from_python(name, newest)])
    found += limits.from_dependents(name, newest)
    # Its own dependencies could move with it, so they are named only if nothing else is.
    return str(newest), found or list(limits.from_dependencies(name, newest))
