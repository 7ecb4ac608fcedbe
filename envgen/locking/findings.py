"""The findings of `check` about the locks: whether they are current, and run on the machines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from envgen.environments.registry import Environment
from envgen.errors import BadInput, NoBuild
from envgen.findings import Finding
from envgen.host.model import Host
from envgen.locking.select import (
    lock_for,
    select_lock,
)
from envgen.locking.versions import describe_differing_wheels
from envgen.matrix.builds import Build
from envgen.project.compatibility import lock_violations
from envgen.project.locks import Lock, text_hash
from envgen.resolve import rules
from envgen.resolve.evaluation import Evaluation, wanted_kind
from envgen.resolve.explain import driver_warnings
from envgen.resolve.ranking import rank
from envgen.resolve.refusal import closest_rejected
from envgen.session.machines import Machines
from envgen.session.planning import fresh_plans
from envgen.session.session import Session
from envgen.text import join_words, read_text
from envgen.versions import version_tuple

_RELOCK = "Run `envgen lock`, and commit the result."


class _Machine(Struct, frozen=True):
    """A machine that the locks are compared with."""

    #: What the findings call it.
    name: str
    host: Host
    is_saved: bool
    #: The `--accelerator` that its environment was made with.
    accelerator: str | None = None


def lock_findings(session: Session, lock: Lock) -> Iterator[Finding]:
    """Yield what is wrong with one lock directory: it is a draft, is outdated, or has edited files."""
    metadata, name = lock.metadata, lock.path.name
    if not metadata.locked:
        yield Finding(
            "not-locked",
            "warning",
            f"{name} is rendered for {'; '.join(map(str, metadata.hosts))}, but not locked.",
            "Run `envgen lock` on that machine, or with the flags that described it. Or delete the directory.",
        )
        return

    restore = "Restore it from version control; envgen.toml is the file to edit."
    # For a changed request, `render` may have written the rendered files anew.
    if metadata.is_for(session.request):
        for message in _edited_files(lock, metadata.rendered_hashes):
            yield Finding("file-edited", "warning", f"{message} envgen does not use it, but others may.", restore)
    else:
        files = join_words(filter(None, (session.request.follows, "envgen.toml")))
        message = f"{name} was locked for another request than that of {files}."
        yield Finding("request-changed", "error", message, _RELOCK)
    if changed := lock.changed_local_packages:
        message = f"The dependencies of {join_words(changed)} have changed since {name} was locked."
        yield Finding("request-changed", "error", message, _RELOCK)
    for message in _edited_files(lock, metadata.locked):
        remedy = f"{restore} Or `envgen lock` solves it again, keeping the edited versions."
        yield Finding("lock-edited", "error", message, remedy)


def machine_findings(
    session: Session, locks: Sequence[Lock], machines: Machines, installed: Sequence[Environment]
) -> Iterator[Finding]:
    """Yield how the locks fail the machines, or could serve them better.

    Outdated locks count here too, so that each fault is reported once.
    """
    if not locks:
        yield Finding("no-lock", "error", "There is no lock yet.", _RELOCK)
        return
    upgrades = _Upgrades(session, machines)
    team_releases = set()
    # From a better build and the locked one, to the machines that they are about.
    upgradable: dict[tuple[str, str], list[str]] = {}
    for machine in _named_machines(machines, installed):
        lock = _lock_of(session, locks, machine)
        if lock is None:
            yield from _unserved(session, locks, machine)
        else:
            if machine.is_saved:
                team_releases.add(lock.metadata.build.torch)
            if not machine.accelerator and (better := upgrades.better_than(lock, machine.host)):
                upgradable.setdefault((better, lock.metadata.build.label), []).append(machine.name)
        for warning in driver_warnings(machine.host, session.matrix):
            yield Finding("driver-series", warning.severity, f"On {machine.name}: {machine.host}.", warning.text)

    for (better, locked), names in upgradable.items():
        remedy = "`envgen update` moves to it, if the sources have it and the other packages accept it."
        yield Finding(
            "newer-build", "note", f"torch {better} runs on {join_words(names)}; the lock has {locked}.", remedy
        )
    yield from _differences(session, locks, team_releases)


def _edited_files(lock: Lock, hashes: Mapping[str, str]) -> Iterator[str]:
    """Yield a sentence for each of these files that is missing, or no longer has its hash."""
    for name, expected in hashes.items():
        path = lock.path / name
        if not path.is_file():
            yield f"{lock.path.name}/{name} is missing."
        elif text_hash(read_text(path)) != expected:
            yield f"{lock.path.name}/{name} was edited after envgen wrote it."


def _named_machines(machines: Machines, installed: Sequence[Environment]) -> Iterator[_Machine]:
    for name, host in machines.saved.items():
        yield _Machine(f"the saved host {name}", host, is_saved=True)
    accelerator = installed[0].record.accelerator if installed else None
    for host in machines.own:
        yield _Machine("this machine", host, is_saved=False, accelerator=accelerator)


def _lock_of(session: Session, locks: Sequence[Lock], machine: _Machine) -> Lock | None:
    """Return the machine's lock under the request's accelerator, or else under its environment's."""
    if lock := lock_for(session, locks, machine.host):
        return lock
    with suppress(BadInput):
        constraints = session.constraints_with(machine.host, machine.accelerator)
        return select_lock(locks, machine.host, constraints, session.matrix)
    return None


def _unserved(session: Session, locks: Sequence[Lock], machine: _Machine) -> Iterator[Finding]:
    """Yield why none of the locks serves the machine."""
    host, name = machine.host, machine.name
    if not machine.is_saved and not host.gpus:
        # CI need not be a machine that the environment is for.
        yield Finding("no-lock", "note", f"No lock fits this machine ({host}).", "`envgen create` adds one.")
        return

    remedy = _RELOCK if machine.is_saved else "Run `envgen update`, and commit the result."
    for_platform = [lock for lock in locks if lock.metadata.build.platform == host.platform]
    kind = wanted_kind(host, session.matrix)
    usable = [lock for lock in for_platform if lock.metadata.build.accelerator.kind is kind or host.gpus == ()]
    failing = {}
    for lock in usable:
        if violations := lock_violations(lock.metadata, host, session.matrix):
            failing[Evaluation(lock.metadata.build, tuple(violations))] = lock

    if failing:
        nearest = closest_rejected(list(failing))
        for violation in nearest.violations:
            message = f"No lock runs on {name}: {failing[nearest].path.name} {violation.text}."
            yield Finding(violation.cause, "error", message, remedy)
    elif for_platform and all(lock.metadata.build.accelerator.is_cpu for lock in for_platform) and not usable:
        yield Finding(rules.CPU_ONLY, "error", f"Only a CPU build is locked for {name} ({host}).", remedy)
    else:
        yield Finding("no-lock", "error", f"No lock fits {name} ({host}).", remedy)


def _differences(session: Session, locks: Sequence[Lock], team_releases: set[str]) -> Iterator[Finding]:
    """Yield how the locks differ from each other."""
    by_release: dict[str, list[Lock]] = {}
    for lock in locks:
        by_release.setdefault(lock.metadata.build.torch, []).append(lock)
    for release, release_locks in by_release.items():
        if differing := describe_differing_wheels(release_locks, session.matrix):
            remedy = "`envgen update --upgrade-package NAME` brings them together, where the platforms allow it."
            yield Finding("versions-differ", "note", f"The locks of torch {release} differ in {differing}.", remedy)
    if len(team_releases) > 1:
        releases = join_words(sorted(team_releases, key=version_tuple))
        yield Finding(
            "releases-differ",
            "warning",
            f"The saved hosts install different releases of torch: {releases}.",
            "`envgen lock --prune` puts them on one, or says what stands in the way.",
        )


class _Upgrades:
    """Finds the builds that `update` would take. The saved hosts are planned for together, not once for each."""

    def __init__(self, session: Session, machines: Machines) -> None:
        self._session, self._machines = session, machines
        self._team = set(machines.team)
        #: By the Python of the present lock, which is all that a new plan takes from it.
        self._team_builds: dict[str, dict[Host, Build]] = {}

    def better_than(self, lock: Lock, host: Host) -> str | None:
        """Return the label of a build that suits the host better than its lock does, if there is one."""
        if not (host.gpus or lock.metadata.for_cpu):
            return None
        best, locked = self._best_build(lock, host), lock.metadata.build
        if best is None or best.label == locked.label:
            return None
        if self._merits(best, host) > self._merits(locked, host):
            return best.label
        return None

    def _merits(self, build: Build, host: Host) -> tuple[object, ...]:
        """Return the part of the rank that matters. Another variant is worth a note only if it fixes something."""
        ranked = rank(build, [host], self._session.matrix)
        return ranked.has_no_hazard, ranked.release, ranked.cuda_knows_gpus, ranked.has_full_driver_support

    def _best_build(self, lock: Lock, host: Host) -> Build | None:
        if host not in self._team:
            builds = self._planned_builds((host,), lock)
            # A machine that a saved host's build serves has no plan of its own.
            return builds.get(host) or next(iter(builds.values()), None)
        python = lock.metadata.target.python
        if python not in self._team_builds:
            self._team_builds[python] = self._planned_builds((), lock)
        return self._team_builds[python].get(host)

    def _planned_builds(self, own: tuple[Host, ...], lock: Lock) -> dict[Host, Build]:
        """Return the best build for each of `own` and the saved hosts, or nothing if one of them has none."""
        try:
            plans = fresh_plans(self._session, Machines(own, self._machines.saved), [lock])
        except NoBuild:
            return {}
        return {host: plan.ranked[0] for plan in plans for host in plan.hosts}
