"""`why`: what has brought a package into the lock, and what limits its version."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.environments.registry import environments_of
from envgen.errors import BadInput, SourceFailed
from envgen.exports.selection import main_lock
from envgen.inventory import CONDA
from envgen.lockfiles.packages import local_packages, packages_in
from envgen.lockfiles.requirements import all_entries
from envgen.locking.backend import backend_context
from envgen.project.local_packages import declared_name
from envgen.project.locks import Lock
from envgen.resolve.conda_specs import TORCH_PARTS, spec_name
from envgen.resolve.packages import normalise, parse_package
from envgen.session.loading import load_existing, read_locks
from envgen.session.session import Session
from envgen.workflows.options import WhyOptions, session_inputs, start


class Explained(Struct, frozen=True, kw_only=True):
    """The result of `why`."""

    name: str
    version: str
    #: The directory of the lock.
    folder: Path
    #: The request's own entries for it. That of a dependency group ends in the group's name, in parentheses.
    requested: tuple[str, ...]
    #: For each package that needs it, the shortest way there from one that is asked for.
    chains: tuple[tuple[str, ...], ...]
    #: The newest release, if the sources were asked and have answered.
    newest: str | None = None
    #: What rules out a newer release.
    limits: tuple[str, ...] = ()


def why(package: str, **options: Unpack[WhyOptions]) -> Explained:
    """Explain one package of the installed lock, or else of the one that `create` would install. Changes nothing."""
    session = load_existing(session_inputs(options), start(options, WhyOptions))
    lock = _lock_to_explain(session, options.get("build"))
    name, versions = normalise(package.strip()), packages_in(lock)
    by_name = {normalise(key.removeprefix(CONDA)): key for key in sorted(versions, key=lambda key: CONDA not in key)}
    key = by_name.get(name) or by_name.get(normalise(session.matrix.conda_name(name)))
    if key is None:
        if local := _explain_local(lock, name):
            return local
        raise BadInput(f"{lock.path.name} has no package named {package[:80]!r}.", "`envgen add` adds one.")

    name, dependents = key.removeprefix(CONDA), _dependents(lock, is_conda=key.startswith(CONDA))
    asked = {*session.matrix.family, *(direct.conda or direct.name for direct in lock.metadata.direct)}
    explained = Explained(
        name=name,
        version=versions[key],
        folder=lock.path,
        requested=_requested(session, normalise(name)),
        chains=tuple((*_way_to(dependent, dependents, asked), name) for dependent in dependents.get(name, ())),
    )
    if name in session.matrix.family or name in TORCH_PARTS:
        return replace(explained, limits=lock.metadata.target.reasons)
    if key.startswith(CONDA):
        return replace(explained, limits=_conda_limits(lock, name))
    return _with_limits(session, lock, explained)


def _explain_local(lock: Lock, name: str) -> Explained | None:
    """Explain a directory of the project, which the lock has by its path and with no version."""
    directory = next((path for path in local_packages(lock) if normalise(declared_name(path)) == name), None)
    if directory is None or not name:
        return None
    return Explained(name=name, version="local", folder=lock.path, requested=(str(directory),), chains=())


def _lock_to_explain(session: Session, lock_name: str | None) -> Lock:
    installed = {environment.record.lock_name for environment in environments_of(session.directory.path)}
    locks = [lock for lock in read_locks(session) if lock.metadata.locked and lock.path.name in installed]
    return locks[0] if locks and not lock_name else main_lock(session, "why", lock_name, names_machine=False)


def _requested(session: Session, name: str) -> tuple[str, ...]:
    request = session.request
    entries = [text for text in request.packages if parse_package(text).name == name]
    if name in ("torch", "pytorch") and request.torch:
        entries.append(f"torch {request.torch}")
    entries += [spec for spec in request.conda_packages if normalise(spec_name(spec)) == name]
    for group, packages in request.groups.items():
        entries += [f"{text} ({group})" for text in packages if parse_package(text).name == name]
    return tuple(entries)


def _dependents(lock: Lock, is_conda: bool) -> dict[str, list[str]]:
    if not is_conda:
        return {entry.name: entry.dependents for entry in all_entries(lock.files)}
    from envgen.dependencies import reversed_edges
    from envgen.lockfiles.conda_lock import read_lock

    return reversed_edges({package.name: list(map(spec_name, package.depends)) for package in read_lock(lock).packages})


def _way_to(name: str, dependents: Mapping[str, Sequence[str]], asked: Collection[str]) -> tuple[str, ...]:
    """Return the shortest chain of dependencies that leads to the package, from one that is asked for."""
    ways: deque[tuple[str, ...]] = deque([(name,)])
    seen = {name}
    while ways:
        way = ways.popleft()
        if way[0] in asked or not dependents.get(way[0]):
            return way
        new = [dependent for dependent in dependents[way[0]] if dependent not in seen]
        seen.update(new)
        ways.extend((dependent, *way) for dependent in new)
    return (name,)


def _conda_limits(lock: Lock, name: str) -> tuple[str, ...]:
    """Return the upper bounds and pins that conda's other packages put on one."""
    from envgen.lockfiles.conda_lock import read_lock

    limits = []
    for package in read_lock(lock).packages:
        for spec in package.depends:
            version = spec.partition(" ")[2]
            if spec_name(spec) == name and ("<" in version or version[:1].isdecimal() or version.startswith("=")):
                limits.append(f"{package.name} {package.version} needs {spec}")
    return tuple(limits)


def _with_limits(session: Session, lock: Lock, explained: Explained) -> Explained:
    from envgen.backends.wheels.why import newest_and_limits

    entry = next((entry for entry in all_entries(lock.files) if entry.name == explained.name), None)
    if entry is None:
        return replace(explained, limits=("it is compiled against the locked torch",))
    if not entry.version:
        return replace(explained, limits=(f"it comes from {entry.url}",))
    try:
        newest, limits = newest_and_limits(backend_context(session), lock, entry)
    except SourceFailed as error:
        session.progress.warn(f"What limits its version is not known. {error.message}")
        return explained
    return replace(explained, newest=newest, limits=tuple(limits))
