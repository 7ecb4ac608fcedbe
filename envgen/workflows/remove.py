"""`remove`: deleting an environment."""

from __future__ import annotations

from pathlib import Path

from typing_extensions import Unpack

from envgen.environments.jobs import refuse_if_in_use
from envgen.environments.jupyter import kernel_of
from envgen.environments.patch import is_partial
from envgen.environments.registry import entry_file, kept_directory, previous_of, work_directory
from envgen.environments.swap import refuse_if_claimed
from envgen.environments.transaction import Transaction, transaction
from envgen.environments.undo import history_file
from envgen.environments.user_files import not_kept_yet, user_files_in
from envgen.errors import BadInput, InstallFailed
from envgen.installing.lookup import Listed, describe_environment, find_environment
from envgen.system.files import is_full_disk, remove_path
from envgen.text import join_first
from envgen.workflows.options import (
    ForcedOptions,
    environment_query,
    start,
)


def remove(**options: Unpack[ForcedOptions]) -> Listed:
    """Delete an environment and its previous one. Only `force` deletes your own files in them. The locks stay."""
    progress = start(options, ForcedOptions)
    environment = find_environment(environment_query(options), own_only=True)
    prefix, force = environment.prefix, options.get("force", False)
    with transaction([prefix], InstallFailed, progress, force) as changes:
        refuse_if_claimed(changes, prefix)
        refuse_if_in_use(prefix, force)
        if not force:
            _refuse_to_lose_files(prefix)
        progress.working(f"Removing {prefix}")
        _delete(changes, prefix)
    environment.kind.register(prefix, listed=False)
    return describe_environment(environment)


def _refuse_to_lose_files(prefix: Path) -> None:
    names = list(user_files_in(prefix).names)
    previous = previous_of(prefix)
    if previous.is_dir() and not is_partial(previous):
        files = not_kept_yet(user_files_in(previous), previous, prefix)
        names += [f"{name} (in {previous})" for name in files.names]
    names += [f"what was kept aside in {directory}" for directory in sorted(kept_directory(prefix).glob("*"))]
    if names:
        raise BadInput(
            f"Removing {prefix} would delete files of yours: {join_first(names, most=20)}.",
            "Move away what you need. `envgen remove --force` deletes them all.",
        )


def _delete(changes: Transaction, prefix: Path) -> None:
    work, kernel = work_directory(prefix), kernel_of(prefix)
    in_work = [previous_of(prefix), kept_directory(prefix), history_file(prefix), prefix]
    elsewhere = [entry_file(prefix), *([kernel] if kernel else [])]
    try:
        changes.make_folder(work)
        changes.tidy(work.parent)
        changes.tidy(work)
        for path in in_work:
            changes.set_aside(path, work)
        for path in elsewhere:
            changes.set_aside(path, path.parent)
    except OSError as error:
        if not is_full_disk(error):
            raise
        # There is no room for a journal, and this is the command that makes room.
        for path in (*in_work, *elsewhere):
            remove_path(path)
