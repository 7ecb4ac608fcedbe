"""Selecting the lock that a machine installs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import BadInput, NoBuild, Stale
from envgen.host.model import Host
from envgen.lockfiles.packages import without_dev
from envgen.matrix.builds import CPU
from envgen.matrix.tables import Matrix
from envgen.project.compatibility import lock_violations
from envgen.project.locks import Lock, LockMetadata, load_locks
from envgen.resolve import rules
from envgen.resolve.constraints import Constraints
from envgen.resolve.evaluation import wants_gpu
from envgen.resolve.explain import warnings_for
from envgen.resolve.package_outlook import ptx_warnings
from envgen.resolve.plan import Plan
from envgen.resolve.ranking import Preferences, rank
from envgen.resolve.target import Target
from envgen.session.session import Session
from envgen.text import join_words


class Selection(Struct, frozen=True):
    """A lock, and its target as it is explained to one machine."""

    lock: Lock
    target: Target


def select_lock(locks: Iterable[Lock], host: Host, constraints: Constraints, matrix: Matrix) -> Lock | None:
    """Return the best lock that is compatible with the host, if any.

    With a GPU, that is the highest-ranked GPU lock. Without one, it is a CPU lock, or else the best GPU lock.
    """

    def preference(lock: Lock) -> tuple[object, ...]:
        build = lock.metadata.build
        return build.accelerator.is_cpu, rank(build, [host], matrix)

    compatible = [lock for lock in locks if _is_compatible(lock.metadata, host, constraints, matrix)]
    return max(compatible, key=preference, default=None)


def lock_for(session: Session, locks: Iterable[Lock], host: Host) -> Lock | None:
    """Return the best of the locks for the host, under the session's request and accelerator."""
    return select_lock(locks, host, session.constraints(host), session.matrix)


def lock_for_all(session: Session, locks: Iterable[Lock], hosts: Sequence[Host]) -> Lock | None:
    """Return the first host's best lock, of those that are compatible with every host."""
    first, *others = hosts
    shared = [lock for lock in locks if all(lock_for(session, [lock], host) for host in others)]
    return lock_for(session, shared, first)


def committed_lock(session: Session, locks: Sequence[Lock], host: Host) -> Lock:
    """Return the host's best lock of those that are current. Raise Stale if there is none."""
    current = [lock for lock in locks if lock.is_current(session.request)]
    if selected := lock_for(session, current, host):
        return selected
    locked = [lock for lock in locks if lock.metadata.locked]
    raise _stale_error(session, lock_for(session, locked, host), host)


def named_lock(session: Session, path: str, host: Host) -> Lock:
    """Return the lock that `--build` names. Raise Stale if it is not current."""
    locks = {lock.path.name: lock for lock in load_locks(session.directory) if lock.metadata.locked}
    name = Path(path).name
    if name not in locks:
        remedy = f"Choose {join_words(locks, 'or')}." if locks else "Run `envgen lock` first."
        raise BadInput(f"{session.directory.path} has no locked build named {name!r}.", remedy)
    if not locks[name].is_current(session.request):
        raise _stale_error(session, locks[name], host)
    return locks[name]


def require_compatible(lock: Lock, host: Host, matrix: Matrix, remedy: str) -> None:
    """Raise an error with this remedy unless the lock runs on the host."""
    if lock.metadata.build.platform != host.platform:
        raise BadInput(f"{lock.path.name} is not for {host.platform}.", remedy)
    if violations := lock_violations(lock.metadata, host, matrix):
        causes = [violation.cause for violation in violations]
        raise NoBuild(f"{lock.path.name} {violations[0].text}.", remedy, causes)


def explain_lock(lock: Lock, host: Host, constraints: Constraints, matrix: Matrix) -> Selection:
    """Return the lock with the reasons and warnings that hold on this host, which it may not have been made for."""
    metadata, build = lock.metadata, lock.metadata.build
    # A lock that CPUs and GPUs share has the packages for the GPUs.
    is_made_for_cpu = metadata.for_cpu and not metadata.uses_cuda
    is_used_as_made = constraints.variant == CPU or wants_gpu(host, matrix) != is_made_for_cpu
    if host in metadata.hosts and is_used_as_made:
        return Selection(lock, metadata.target)

    needs_detected_gpu = not build.accelerator.is_cpu
    reason = f"The lock {lock.path.name} fits this machine."
    if needs_detected_gpu and host.gpus == () and not is_made_for_cpu:
        made_for = next((other for other in metadata.hosts if other.gpus != ()), metadata.hosts[0])
        reason = f"This machine has no GPU, and takes the lock that was made for {made_for}."
    warnings: tuple[str, ...] = ()
    if host.gpus or not needs_detected_gpu:
        plan = Plan((host,), constraints, Preferences(), (build,), (), matrix)
        warnings = (*warnings_for(plan, build), *ptx_warnings(metadata.package_needs, build, [host], matrix))
    return Selection(lock, replace(metadata.target, reasons=(reason,), warnings=warnings))


def without_groups(selection: Selection) -> Selection:
    """Return the selection without the packages that only the dependency groups need."""
    metadata = selection.lock.metadata
    if metadata.backend == "conda" and any(package.dev for package in metadata.direct):
        raise BadInput(
            "The conda backend cannot leave out the groups.", "Leave out --no-dev, or use --backend conda-pip."
        )
    return replace(selection, lock=without_dev(selection.lock))


def _is_compatible(metadata: LockMetadata, host: Host, constraints: Constraints, matrix: Matrix) -> bool:
    build = metadata.build
    if build.platform != host.platform or not _has_right_accelerator(metadata, host, constraints, matrix):
        return False
    if constraints.variant == CPU:
        host = replace(host, gpus=(), driver=None, cuda=None)
    if lock_violations(metadata, host, matrix):
        return False
    # Whoever made the lock was warned of its hazards on their own machines, and of no others.
    accepted_hazards = {hazard for made_for in metadata.hosts for hazard in rules.hazards(build, made_for, matrix)}
    return set(rules.hazards(build, host, matrix)) <= accepted_hazards


def _has_right_accelerator(metadata: LockMetadata, host: Host, constraints: Constraints, matrix: Matrix) -> bool:
    if constraints.variant == CPU:
        return metadata.for_cpu
    if constraints.variant:
        return metadata.build.is_variant(constraints.variant) and not metadata.is_cpu_only
    if metadata.build.accelerator.is_cpu or metadata.is_cpu_only:
        return not wants_gpu(host, matrix)
    kind = metadata.build.accelerator.kind
    if host.gpus:
        return kind is host.gpu_kind
    # A login node takes the lock of its cluster's GPUs.
    return metadata.build.accelerator.is_cuda or any(made_for.gpu_kind is kind for made_for in metadata.hosts)


def _stale_error(session: Session, outdated: Lock | None, host: Host) -> Stale:
    """Say why the host has no current lock. `outdated` is the lock that it would take if that were current."""
    directory = session.directory.path
    if session.saved_request is None:
        remedy = "--name picks the committed request; --prefix puts its environment elsewhere."
        return Stale(f"{directory} has no lock, and no request.", remedy)

    names = join_words(name for name, detection in session.saved_hosts.items() if detection.host == host)
    if outdated is None:
        who = f"the saved host {names}: {host}" if names else str(host)
        message = f"{directory} has no lock that fits {who}."
    elif outdated.is_edited:
        message = f"The lock in {outdated.path} was edited after envgen wrote it."
    elif changed := outdated.changed_local_packages:
        message = f"The dependencies of {join_words(changed)} have changed since the lock in {outdated.path} was made."
    elif follows := session.request.follows:
        message = f"The lock in {outdated.path} was made before {follows} or the request last changed."
    else:
        message = f"The lock in {outdated.path} was made for another request than the present one."

    if names:
        return Stale(message, "Run `envgen lock`, and commit the result.")
    # Beside saved hosts, `lock` leaves out a machine without a GPU.
    is_left_out = session.saved_hosts and outdated is None and not host.gpus
    command = "create" if is_left_out else "lock"
    return Stale(message, f"Run `envgen {command}` for this machine, and commit the result.")
