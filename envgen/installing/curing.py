"""The change of the request that is known to cure a failed check, or a failed build."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.backends.protocol import BuildFailed
from envgen.backends.wheels.releases import closest_releases, installable
from envgen.backends.wheels.target import target_python
from envgen.backends.wheels.tools import wheel_selector
from envgen.diagnosis.missing_names import api_change, missing_names
from envgen.errors import EnvgenError
from envgen.lockfiles.packages import packages_in
from envgen.locking.backend import backend_context
from envgen.matrix.loading import read_table
from envgen.matrix.tables import Matrix
from envgen.project.locks import Lock
from envgen.resolve.extensions import overlap
from envgen.resolve.names import packages_with
from envgen.resolve.packages import UserRequirement, parse_package, with_specifier
from envgen.resolve.request import Request
from envgen.session.session import Session
from envgen.system.paths import shipped
from envgen.text import join_words


def cured_request(session: Session, lock: Lock, error: EnvgenError, moves_pins: bool) -> Request | None:
    """Return the request with every cure that is known for the failure, and say so. Return None if none is new."""
    request, versions = session.request, packages_in(lock)
    if isinstance(error, BuildFailed):
        cured = _with_later_release(session, lock, error.package, moves_pins)
        what = f"{error.package} does not build"
    else:
        failed = [check for check in error.details["verification"].checks if check.status == "failed"]
        cured = request
        for check in failed:
            cured = _with_cures_for(cured, check.detail, versions, session.matrix)
        for bound in map(parse_package, cured.constraints[len(request.constraints) :] if moves_pins else ()):
            cured = _with_moved_pins(cured, bound.name, bound.specifier)
        what = f"{join_words(map(str, failed))} failed"
    if cured == request:
        return None
    session.progress.step("Cure", f"{what}, so the request gets {join_words(_additions(request, cured))}")
    return cured


def _with_cures_for(request: Request, message: str, versions: Mapping[str, str], matrix: Matrix) -> Request:
    for name in missing_names(message):
        change = api_change(name, matrix)
        packages = [package for package in packages_with(name) if "::" not in package]
        if change is None and packages and versions.keys().isdisjoint(packages):
            request = _with_package(request, packages[0])
        elif change and change.package == "python":
            request = replace(request, python=request.python or change.versions)
        # torch pins Triton.
        elif change and change.package != "triton":
            request = _with_bound(request, change.package + change.versions, versions)

    for row in read_table(shipped("matrices") / "cures.csv"):
        name = row["package"]
        if not re.search(row["message"], message):
            continue
        if not row["replacement"]:
            request = _with_bound(request, name + row["versions"], versions)
        elif name in versions and name not in request.named_replacements:
            request = _with_replacement(request, name, row["replacement"] + (row["versions"] or f"=={versions[name]}"))
    return request


def _with_bound(request: Request, text: str, versions: Mapping[str, str]) -> Request:
    """Return the request with a constraint on a locked package, or else with that package."""
    package = parse_package(text)
    locked = versions.get(package.name or "")
    if locked is None:
        return _with_package(request, text)
    if SpecifierSet(package.specifier).contains(Version(locked).public, prereleases=True):
        return request
    return replace(request, constraints=tuple(dict.fromkeys([*request.constraints, text])))


def _with_package(request: Request, text: str) -> Request:
    return replace(request, packages=tuple(dict.fromkeys([*request.packages, text])))


def _with_replacement(request: Request, name: str, text: str) -> Request:
    """Return the request in which `text` takes the package's place, also where that is only a dependency."""
    is_asked_for = any(parse_package(entry).name == name for entry in request.all_packages)
    if not is_asked_for and parse_package(text).name != name:
        request = _with_package(request, text)
    return replace(request, replace={**request.replace, name: text})


def _with_later_release(session: Session, lock: Lock, name: str, moves_pins: bool) -> Request:
    """Return the request with the package's first later release, with a wheel if any has one."""
    request, metadata, locked = session.request, lock.metadata, packages_in(lock).get(name)
    if not locked or not (moves_pins or request.as_of):
        return request
    target = target_python(metadata.build, metadata.target.python, metadata.hosts)
    files = installable(wheel_selector(backend_context(session)).files(name), target)
    later = closest_releases(Version(locked), [link for link in files if link.version > Version(locked)])
    if not later:
        return request
    if _conflicting_entries(request, name, f"=={later[0]}"):
        return _with_moved_pins(request, name, f"=={later[0]}") if moves_pins else request
    return replace(request, constraints=(*request.constraints, f"{name}>={later[0]}"))


def _conflicting_entries(request: Request, name: str | None, specifier: str) -> list[UserRequirement]:
    entries = [entry for entry in map(parse_package, request.packages) if entry.name == name and entry.from_index]
    return [entry for entry in entries if not overlap(specifier, SpecifierSet(entry.specifier))]


def _with_moved_pins(request: Request, name: str | None, specifier: str) -> Request:
    moved = {entry.text: with_specifier(entry, specifier) for entry in _conflicting_entries(request, name, specifier)}
    return replace(request, packages=tuple(moved.get(text, text) for text in request.packages))


def _additions(before: Request, after: Request) -> Iterator[str]:
    known = {*before.packages, *before.constraints, *after.replace.values()}
    yield from (text for text in (*after.packages, *after.constraints) if text not in known)
    yield from (f"{text} in place of {name}" for name, text in after.replace.items() if name not in before.replace)
    if after.python != before.python:
        yield f"Python {after.python}"
