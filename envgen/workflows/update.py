"""`update`: moving on after a new driver, a new card or an edited request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.environments.registry import Environment, environment_at, previous_of
from envgen.errors import BadInput
from envgen.host.model import Host
from envgen.installing.destination import Destination, open_destination
from envgen.installing.install import inspect, install, install_context, select_to_install, warn_of_losses
from envgen.installing.machines import detect_machines
from envgen.installing.saving import Created, finish, save
from envgen.installing.verification import verify_installed
from envgen.inventory import CONDA
from envgen.lockfiles.packages import packages_in
from envgen.locking.adapting import adapt_request
from envgen.locking.backend import open_backend
from envgen.locking.changes import Change, announce_changes, build_changes, machine_changes, package_changes
from envgen.locking.policy import LockPolicy
from envgen.locking.select import Selection, lock_for
from envgen.locking.summary import announce_news, announce_notes
from envgen.locking.update import LockUpdate, ensure_locks
from envgen.project.locks import Lock, LockMetadata
from envgen.resolve.explain import driver_warnings
from envgen.resolve.packages import normalise
from envgen.resolve.target import Target
from envgen.session.loading import load_existing, read_locks
from envgen.session.machines import Machines
from envgen.session.planning import explain_holding_back
from envgen.session.session import Session
from envgen.verification.report import Verification
from envgen.workflows.options import UpdateOptions, install_policy, session_inputs, start


class Updated(Struct, frozen=True, kw_only=True):
    """What an update has changed, or in a dry run would change."""

    prefix: Path
    target: Target
    dry_run: bool
    #: Whether the environment was, or would be, changed.
    changed: bool
    changes: tuple[Change, ...]
    download_bytes: int
    #: Packages that were installed by hand, and that the environment no longer has.
    lost: tuple[str, ...]
    #: The lock directories that are written.
    written: tuple[Path, ...]
    #: The lock directories that are removed.
    removed: tuple[Path, ...]
    #: None for a dry run.
    verification: Verification | None = None
    #: None for a dry run.
    environment: Created | None = None


class _EarlierState(Struct, frozen=True):
    """What an update starts from."""

    lock: LockMetadata
    versions: dict[str, str]
    host: Host


def update(**options: Unpack[UpdateOptions]) -> Updated:
    """Detect again, take the best build, install and verify. Other versions stay unless they are to be upgraded."""
    progress = start(options, UpdateOptions)
    session = load_existing(session_inputs(options), progress)
    unpinned = _locked_names(session, options.get("upgrade_packages", ()))
    upgrade = options.get("upgrade", False)
    upgrades_any = upgrade or bool(unpinned)
    lock_policy = LockPolicy(replan=True, upgrade=upgrade, everywhere=upgrades_any, prune=options.get("prune", False))
    policy = replace(install_policy(options), as_before=True)

    with open_destination(session, policy) as destination:
        session, machines = detect_machines(session, destination)
        session = adapt_request(session, machines)
        context = replace(install_context(session, destination, machines), upgrading=upgrades_any, unpinned=unpinned)
        if upgrade:
            context = replace(context, preferred={})
        lock_policy = replace(lock_policy, installed=_installed_lock_names(destination))
        with open_backend(context) as backend:
            lock_update = ensure_locks(session, backend, machines, lock_policy)
            selection, result = _announce(session, lock_update, destination, machines)
            if options.get("dry_run"):
                inspection = inspect(session, selection.lock, destination, machines, backend)
                lost = warn_of_losses(inspection, selection.lock, progress) if inspection.must_change else ()
                return replace(result, changed=inspection.must_change, lost=lost)
            installed = install(session, selection.lock, destination, machines, backend)
        proven = verify_installed(session, installed, selection, machines, destination)
        created = save(session, lock_update, proven, destination, machines)
    finish(proven)
    return replace(
        result,
        dry_run=False,
        changed=created.changed,
        lost=created.lost,
        verification=created.verification,
        environment=created,
    )


def _locked_names(session: Session, packages: Sequence[str]) -> frozenset[str]:
    """Return the packages' normalised names. Raise BadInput for one that no lock has."""
    names = frozenset(normalise(name.strip()) for name in packages)
    if not names:
        return names
    locked = {normalise(name.removeprefix(CONDA)) for lock in read_locks(session) for name in packages_in(lock)}
    for name in sorted(names):
        if name not in locked and normalise(session.matrix.conda_name(name)) not in locked:
            raise BadInput(
                f"No lock has a package named {name[:80]!r}.",
                "Give --upgrade-package a name alone. `envgen add` adds a package, or pins its version.",
            )
    return names


def _installed_lock_names(destination: Destination) -> tuple[str, ...]:
    environments = (destination.present, environment_at(previous_of(destination.prefix)))
    return tuple(environment.record.lock_name for environment in environments if environment)


def _announce(
    session: Session, lock_update: LockUpdate, destination: Destination, machines: Machines
) -> tuple[Selection, Updated]:
    """Report what changes and why. Return the lock to install, and the result as far as it is known."""
    host = machines.own[0]
    selection = select_to_install(session, lock_update, machines, destination)
    earlier = _earlier_state(session, destination.present, host)
    changes = _changes(earlier, host, selection.lock) if earlier else []
    selection = replace(selection, target=_explained(session, selection, machines, earlier, changes))
    announce_changes(changes, session.progress)
    # After a change of the machine, the reasons for the build are news even if it stays.
    is_same_machine = destination.present and not any(change.kind == "machine" for change in changes)
    announce_news(selection, earlier.lock if earlier and is_same_machine else None, session.progress)
    announce_notes(lock_update.notes, session.progress)

    old_metadata = [lock.metadata for lock in lock_update.old]
    result = Updated(
        prefix=destination.prefix,
        target=selection.target,
        dry_run=True,
        changed=False,
        changes=tuple(changes),
        download_bytes=selection.lock.metadata.download_bytes,
        lost=(),
        written=tuple(lock.path for lock in lock_update.new if lock.metadata not in old_metadata),
        removed=tuple(lock_update.removed),
    )
    return selection, result


def _earlier_state(session: Session, present: Environment | None, host: Host) -> _EarlierState | None:
    """Return the installed environment's state, or else that of the lock that this machine would have installed."""
    if present:
        return _EarlierState(present.record.lock, present.record.locked, _earlier_host(present, host))
    locked = [lock for lock in read_locks(session) if lock.metadata.locked]
    if lock := lock_for(session, locked, host):
        # It may have been made for a teammate's machine, from which nothing has changed.
        return _EarlierState(lock.metadata, packages_in(lock), host)
    return None


def _earlier_host(present: Environment, host: Host) -> Host:
    """Return the machine as it was when the environment was made."""
    record = present.record
    alike = [locked_for for locked_for in record.lock.hosts if locked_for.has_hardware_of(host)]
    seen = record.made_for[0] if record.made_for else record.verified_on
    # A `verify` after the change records today's machine, which says nothing about the earlier one.
    may_be_later = bool(alike) and not record.made_for and seen == host
    if seen and (seen.gpus or record.lock.for_cpu) and not may_be_later:
        return seen
    if host in alike:
        return host
    return (alike or record.lock.hosts)[0]


def _changes(earlier: _EarlierState, host: Host, lock: Lock) -> list[Change]:
    return [
        *machine_changes(earlier.host, host),
        *build_changes(earlier.lock, lock.metadata),
        *package_changes(earlier.versions, packages_in(lock)),
    ]


def _explained(
    session: Session, selection: Selection, machines: Machines, earlier: _EarlierState | None, changes: Sequence[Change]
) -> Target:
    """Return the target with the reasons and warnings that only an update has."""
    target, label = selection.target, selection.lock.metadata.build.label
    reasons = [*target.reasons, *explain_holding_back(session, machines, target.torch)]
    new_hardware = [change.what for change in changes if change.kind == "machine" and change.what != "glibc"]
    if new_hardware and earlier and earlier.lock.build.label == label:
        reasons.insert(0, f"The new {new_hardware[0]} allows nothing better here than {label}.")

    about_driver = [warning.text for warning in driver_warnings(machines.own[0], session.matrix)]
    warnings = [*target.warnings, *about_driver, *_outdated_saved_hosts(machines)]
    return replace(target, reasons=tuple(reasons), warnings=tuple(dict.fromkeys(warnings)))


def _outdated_saved_hosts(machines: Machines) -> Iterator[str]:
    """Yield a warning for each saved host that may be this machine with its earlier driver."""
    host = machines.own[0]
    if host in machines.team or not host.driver:
        return
    for name, saved in machines.saved.items():
        if saved.has_hardware_of(host) and saved.driver and saved.driver != host.driver:
            yield (
                f"The saved host {name} has this machine's GPU, with driver {saved.driver}. If it is this machine, "
                f"run `envgen detect --save {name}` and update again."
            )
