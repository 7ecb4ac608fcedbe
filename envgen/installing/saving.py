"""The last stage of an install: saving the locks and the records, and reporting the result."""

from __future__ import annotations

import os
from pathlib import Path

from msgspec.structs import replace

from envgen.environments.jupyter import kernel_of, register_kernel
from envgen.environments.registry import Environment, entry_file, work_directory
from envgen.environments.undo import history_file, remember
from envgen.installing.checks import Verified
from envgen.installing.destination import Destination
from envgen.installing.staleness import locks_hash
from envgen.installing.verification import Proven
from envgen.locking.publish import publish
from envgen.locking.update import LockUpdate
from envgen.project.layout import followed_file
from envgen.session.machines import Machines
from envgen.session.session import Session


class Created(Verified, frozen=True, kw_only=True):
    """An environment that matches its lock, and how to use it."""

    #: False if the environment already matched the lock. Unless the machine has changed, it is then
    #: not verified again either, and `verification` is the last one's result.
    changed: bool
    name: str
    python: Path
    #: The shell command that activates it.
    activate: str
    #: The environment's directory in the project, if this run changed anything in it.
    commit: Path | None
    #: The project's own file that the request follows, if this run edited it.
    edited: Path | None = None
    #: The name of its Jupyter kernel, if it has one.
    kernel: str | None
    #: Where its nvcc and headers are, if it has them.
    cuda_home: str | None
    #: Packages that were installed by hand, and that the environment no longer has.
    lost: tuple[str, ...] = ()
    #: Whether it changed an environment, to whose earlier state `update --undo` returns.
    undoable: bool = False
    #: Whether any check ran in this run. After a change in place, those that it cannot affect are `from_earlier_run`.
    verified_now: bool = True
    #: Where this run put the user's files that could not be carried over.
    kept: Path | None = None


def save(session: Session, update: LockUpdate, proven: Proven, destination: Destination, machines: Machines) -> Created:
    """Write the request and the locks, and record the environment. After failed checks, only record it."""
    environment, installed = proven.environment, proven.installed
    prefix, changes, policy = destination.prefix, destination.changes, destination.policy
    directory = session.directory
    _save_record(session, update, proven, destination, machines)
    changes.write(entry_file(prefix), os.fsencode(prefix))

    wrote_project = False
    if not proven.failure:
        if policy.kernel or (kernel_of(prefix) and _has_new_variables(destination, environment)):
            register_kernel(changes, environment)
        if not policy.read_only:
            wrote_project = publish(changes, session, update.new, update.old)
    undoable = _save_history(session, update, destination, installed.changed, wrote_project)

    kernel, followed = kernel_of(prefix), followed_file(session.request, directory)
    has_toolkit = proven.selection.lock.metadata.toolkit
    return Created(
        prefix=prefix,
        target=proven.selection.target,
        verification=proven.verification,
        changed=installed.changed,
        name=directory.name,
        python=environment.python,
        activate=environment.kind.activate_command(prefix),
        commit=directory.path if wrote_project else None,
        edited=followed if followed in changes.originals else None,
        kernel=kernel.name if kernel else None,
        cuda_home=environment.environ().get("CUDA_HOME") if has_toolkit else None,
        lost=installed.lost,
        undoable=undoable,
        verified_now=proven.ran_now,
        kept=installed.kept,
    )


def finish(proven: Proven) -> None:
    """Once the run is committed, list the environment for other tools, and raise a failure that it was kept after."""
    prefix = proven.environment.prefix
    proven.environment.kind.register(prefix, listed=True)
    if proven.failure:
        advice = f"The environment is kept at {prefix}; `envgen verify --prefix` checks it again."
        raise proven.failure.with_context(advice=advice)


def _has_new_variables(destination: Destination, environment: Environment) -> bool:
    return destination.present is None or destination.present.record.variables != environment.record.variables


def _save_record(
    session: Session, update: LockUpdate, proven: Proven, destination: Destination, machines: Machines
) -> None:
    """Record what the environment was made for, which `update`, `add` and `drop` keep to."""
    record, policy = proven.environment.record, destination.policy
    accelerator = proven.selection.lock.metadata.build.variant if policy.names_lock else session.accelerator
    with_gpus = tuple(host for host in machines.own if host.gpus != ())
    new_record = replace(
        record, made_for=with_gpus or record.made_for, accelerator=accelerator, no_dev=destination.no_dev
    )
    if proven.installed.changed or not proven.failure:
        project_lacks_lock = policy.bundled or (proven.failure and update.new)
        new_record = replace(new_record, other_locks=locks_hash(session.directory) if project_lacks_lock else "")
    if new_record != record:
        Environment(destination.prefix, new_record).save()


def _save_history(
    session: Session, update: LockUpdate, destination: Destination, changed: bool, wrote_project: bool
) -> bool:
    """Record what `update --undo` returns to. Return whether that includes an earlier environment."""
    prefix, present, changes = destination.prefix, destination.present, destination.changes
    project = session.directory.path
    replaced_own = changed and present is not None and present.record.belongs_to(project)
    # The first install of a new project has no earlier state.
    had_earlier_files = not changed or (present is None and bool(update.old))
    if replaced_own or (wrote_project and had_earlier_files):
        remember(changes, prefix, project, replaced_own, followed_file(session.request, session.directory))
    elif changed and history_file(prefix).exists():
        changes.set_aside(history_file(prefix), work_directory(prefix))
    return replaced_own
