"""Installing a lock at the destination, unless the environment there already matches it."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.backends.protocol import Bundled, Context, Installer
from envgen.environments.audit import Audit, audit_files
from envgen.environments.drift import Drift, drift_of
from envgen.environments.jobs import refuse_if_in_use
from envgen.environments.kinds import kind_of
from envgen.environments.manifest import seal, write_manifest
from envgen.environments.patch import is_partial
from envgen.environments.registry import RECORD_FILE, Environment, EnvironmentRecord, previous_of, work_directory
from envgen.environments.swap import claim_prefix, hand_over, hand_over_checkouts
from envgen.environments.variables import variables_of
from envgen.installing.destination import Destination
from envgen.installing.difference import Difference, difference_from
from envgen.installing.gpu_code import check_gpu_code
from envgen.installing.in_place import change_in_place
from envgen.installing.staleness import describe_damage
from envgen.inventory import CONDA, inventory
from envgen.lockfiles.packages import fingerprints, local_packages, packages_in
from envgen.lockfiles.requirements import all_entries
from envgen.locking.backend import backend_context
from envgen.locking.changes import announce_changes, build_changes, package_changes
from envgen.locking.select import Selection, explain_lock, lock_for, lock_for_all, without_groups
from envgen.locking.summary import announce_news, announce_notes
from envgen.locking.update import LockUpdate
from envgen.progress import Progress
from envgen.project.locks import Lock
from envgen.resolve.other_gpus import runtime_variables
from envgen.session.machines import Machines
from envgen.session.session import Session
from envgen.system.files import rename
from envgen.text import join_first, join_words


class Installed(Struct, frozen=True):
    """An environment that matches its lock, and what it took to get there."""

    environment: Environment
    #: False if the environment already matched the lock.
    changed: bool
    #: The names of the hand-installed packages that the change has dropped.
    lost: tuple[str, ...] = ()
    #: Where the user's files are that could not stay in the environment.
    kept: Path | None = None
    #: The packages that came, changed or went. It is None if the change can affect any package.
    touched: frozenset[str] | None = None


class Inspection(Struct, frozen=True):
    """How the present environment differs from a lock. Without an environment, there is no drift and no audit."""

    must_change: bool
    drift: Drift | None = None
    audit: Audit | None = None
    #: The packages of the lock that it was installed from.
    locked_names: tuple[str, ...] = ()
    #: What to change, if that can be done in place.
    difference: Difference | None = None


def install_context(session: Session, destination: Destination, machines: Machines) -> Context:
    """Return what the backend needs to know of a run that installs."""
    bundled = destination.policy.bundled or Bundled()
    return replace(backend_context(session), unshared_pythons=machines.unshared_pythons, bundled=bundled)


def select_to_install(session: Session, update: LockUpdate, machines: Machines, destination: Destination) -> Selection:
    """Return the highest-ranked lock for the first machine, preferring one that serves all the own machines."""
    first_host, selection = machines.own[0], update.selections[0]
    lock = lock_for_all(session, update.current, machines.own) or lock_for(session, update.current, first_host)
    if lock and lock != selection.lock:
        selection = explain_lock(lock, first_host, session.constraints(first_host), session.matrix)
    return without_groups(selection) if destination.no_dev else selection


def announce_install(selection: Selection, update: LockUpdate, destination: Destination, progress: Progress) -> None:
    """Report the lock that is about to be installed, what it changes, and what happens to the other locks."""
    present, lock = destination.present, selection.lock
    announce_news(selection, present.record.lock if present and destination.policy.as_before else None, progress)
    if present:
        # The lock's own line gives the size of the download.
        changes = [change for change in build_changes(present.record.lock, lock.metadata) if change.what != "download"]
        announce_changes([*changes, *package_changes(present.record.locked, packages_in(lock))], progress)
    for other in update.new:
        if other.path != lock.path:
            progress.step("Also", f"{other.path.name}, for the other machines")
    announce_notes(update.notes, progress)


def install(
    session: Session, lock: Lock, destination: Destination, machines: Machines, installer: Installer
) -> Installed:
    """Make the environment at the destination match the lock: in place, or else by building it anew."""
    inspection = inspect(session, lock, destination, machines, installer)
    if destination.present and not inspection.must_change:
        if inspection.audit and inspection.audit.patched:
            session.progress.warn(
                f"Edited since the install, and left so: {join_first(inspection.audit.patched)}. "
                "`envgen create --force` restores the locked files."
            )
        return Installed(destination.present, changed=False, touched=frozenset())

    record = _new_record(session, lock, machines)
    if installed := _install_in_place(session, lock, record, destination, machines, inspection, installer):
        return installed
    refuse_if_in_use(destination.prefix, destination.policy.force)
    lost = warn_of_losses(replace(inspection, difference=None), lock, session.progress)
    environment, kept = _rebuild(session, lock, record, destination, installer)
    check_gpu_code(session, lock.metadata, destination.prefix, machines.own, destination.policy.keep)
    return Installed(environment, changed=True, lost=lost, kept=kept)


def inspect(
    session: Session, lock: Lock, destination: Destination, machines: Machines, installer: Installer
) -> Inspection:
    """Compare the present environment with the lock, and decide whether and how it must change."""
    present, policy = destination.present, destination.policy
    if present is None:
        return Inspection(must_change=True)
    drift, audit = drift_of(present), audit_files(present.prefix)
    inspection = Inspection(True, drift, audit, tuple(present.record.locked))
    # The same lock may have been bundled with newer code of a local package.
    has_prebuilt_wheels = bool(policy.bundled and policy.bundled.prebuilt)
    is_sound = present.is_verified and present.python.resolve() not in machines.unshared_pythons
    if policy.rebuild or has_prebuilt_wheels or not is_sound or not present.record.belongs_to(session.directory.path):
        return inspection

    is_up_to_date = (
        _was_installed_from(present, lock)
        and present.record.variables == _variables(session, lock, machines)
        and installer.is_complete(lock, present.prefix)
        and _is_undamaged(drift, audit)
    )
    if is_up_to_date:
        return replace(inspection, must_change=False)
    # An environment that is kept after failing must leave the last one that worked whole.
    return inspection if policy.keep else replace(inspection, difference=difference_from(present, lock, drift, audit))


def warn_of_losses(inspection: Inspection, lock: Lock, progress: Progress) -> tuple[str, ...]:
    """Warn of what the change undoes, and return the names of the hand-installed packages that it drops."""
    drift, audit = inspection.drift, inspection.audit
    if drift is None or audit is None:
        return ()
    if differences := [*drift.swapped, *drift.changed, *describe_damage(audit)]:
        progress.warn(f"Changed since the install, and replaced by the lock's: {'; '.join(differences)}.")
    added = {name.removeprefix(CONDA): version for name, version in drift.added.items()}
    if inspection.difference:
        conflicts = inspection.difference.conflicts
        if conflicts:
            reasons = "; ".join(f"{name} {added[name]} {reason}" for name, reason in conflicts.items())
            progress.warn(f"Installed by hand, and removed: {reasons}. `envgen add` finds a version that fits.")
        return tuple(conflicts)

    # An unrelated conda package of the same name, such as tzdata, was in the earlier lock too.
    newly_locked = packages_in(lock).keys() - set(inspection.locked_names)
    locked_names = {name.removeprefix(CONDA) for name in newly_locked}
    lost = [name for name in added if name not in locked_names]
    if lost:
        packages = join_words(f"{name} {added[name]}" for name in lost)
        progress.warn(
            f"Installed by hand, and not carried into the new environment: {packages}. "
            "`envgen add` puts one into the request: give its name, or its path if you installed it from one."
        )
    return tuple(lost)


def _was_installed_from(environment: Environment, lock: Lock) -> bool:
    record = environment.record
    if (record.lock.locked, record.lock.backend) != (lock.metadata.locked, lock.metadata.backend):
        return False
    # A local package can get another version or entry point, while its line in the lock stays.
    has_editables = any(entry.editable for entry in all_entries(lock.files))
    return not (has_editables and record.fingerprints) or record.fingerprints == fingerprints(lock)


def _is_undamaged(drift: Drift, audit: Audit) -> bool:
    return not (drift.swapped or drift.changed or audit.is_damaged or audit.forks)


def _new_record(session: Session, lock: Lock, machines: Machines) -> EnvironmentRecord:
    return EnvironmentRecord(
        name=session.directory.name,
        project=str(session.directory.path),
        lock_name=lock.path.name,
        lock=lock.metadata,
        locked=packages_in(lock),
        fingerprints=fingerprints(lock),
        variables=_variables(session, lock, machines),
    )


def _variables(session: Session, lock: Lock, machines: Machines) -> dict[str, str]:
    """Return what the GPU needs and then the request's own. A login node takes the GPU that the lock was made for."""
    host = next((host for host in (*machines.own, *lock.metadata.hosts) if host.gpus), machines.own[0])
    needed = runtime_variables(lock.metadata.build, host, session.matrix)
    return {**needed, **variables_of(session.request, session.directory)}


def _install_in_place(
    session: Session,
    lock: Lock,
    record: EnvironmentRecord,
    destination: Destination,
    machines: Machines,
    inspection: Inspection,
    installer: Installer,
) -> Installed | None:
    """Return None, with nothing changed, if the environment must be built anew."""
    present, difference, audit = destination.present, inspection.difference, inspection.audit
    if not (present and difference and audit):
        return None
    before = present.record
    record = replace(record, made_for=before.made_for, verification=before.verification, verified_on=before.verified_on)
    patched = change_in_place(destination, lock, record, difference, audit, installer, session.progress)
    if patched is None:
        return None
    inspection = replace(inspection, difference=replace(difference, conflicts=patched.conflicts))
    lost = warn_of_losses(inspection, lock, session.progress)
    only = None if patched.touched is None or "torch" in patched.arrived else patched.arrived
    check_gpu_code(session, lock.metadata, destination.prefix, machines.own, keep=False, only=only)
    return Installed(patched.environment, changed=True, lost=lost, kept=patched.kept, touched=patched.touched)


def _rebuild(
    session: Session, lock: Lock, record: EnvironmentRecord, destination: Destination, installer: Installer
) -> tuple[Environment, Path | None]:
    """Build the environment beside the prefix, and swap it in. Also return where any files were kept aside."""
    prefix, changes, progress = destination.prefix, destination.changes, session.progress
    work = work_directory(prefix)
    claim_prefix(changes, prefix)
    staging = changes.scratch(work)
    installer.stage(lock, staging, prefix)
    Environment(staging, record).save()

    # A job may have started during the download.
    refuse_if_in_use(prefix, destination.policy.force)
    earlier = changes.set_aside(prefix, work, keep_at=_place_for_present(destination), proof=RECORD_FILE)
    rename(staging, prefix)
    checkouts = hand_over_checkouts(earlier, prefix, local_packages(lock)) if earlier else []
    installer.finalize(lock, prefix)
    kind_of(lock.metadata.backend).change_variables(prefix, {}, record.variables)

    progress.working("Recording the installed files")
    write_manifest(prefix, seal(prefix, carried=checkouts))
    environment = Environment(prefix, replace(record, installed=inventory(prefix)))
    environment.save()
    progress.step("Installed", str(prefix))
    kept = hand_over(changes, earlier, prefix, progress) if earlier else None
    return environment, kept


def _place_for_present(destination: Destination) -> Path | None:
    """Return where the present environment stays for `update --undo`, or None if it is to be deleted."""
    previous = previous_of(destination.prefix)
    if destination.present is None:
        return None
    # One that was kept after failing must not push out the last that worked.
    if not destination.present.is_verified and previous.exists() and not is_partial(previous):
        return None
    return previous
