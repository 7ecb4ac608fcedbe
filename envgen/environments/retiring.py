"""Deleting an environment that envgen no longer needs, without deleting anything of the user's."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from envgen.environments.drift import drift_of
from envgen.environments.patch import is_partial
from envgen.environments.registry import RECORD_FILE, environment_at, work_directory
from envgen.environments.user_files import (
    UserFiles,
    carry_over,
    kept_message,
    move_files,
    new_kept_path,
    not_kept_yet,
    user_files_in,
)
from envgen.errors import BadInput
from envgen.inventory import CONDA
from envgen.progress import Progress
from envgen.system.files import mark_for_deletion
from envgen.text import join_words


def discard_environment(directory: Path, prefix: Path, progress: Progress) -> None:
    """Delete an earlier environment of `prefix`. Whatever of the user's is still in it is kept aside."""
    if directory.exists():
        # The user's part of what a patch replaces is kept aside at that time.
        if not is_partial(directory):
            _keep(user_files_in(directory), directory, prefix, progress)
        # Half deleted, it would lack the records that tell its own files from the user's.
        mark_for_deletion(directory, work_directory(prefix))


def withdraw_environment(prefix: Path, earlier: Path | None, progress: Progress, after_kill: bool) -> bool:
    """Delete the new environment of a failed run, and hand the user's files back to the `earlier` one.

    Return False if the directory must stay. After a kill, the user may have gone on working in it.
    """
    if not (prefix / RECORD_FILE).exists() and any(prefix.iterdir()):
        return False
    if earlier:
        _, left = carry_over(prefix, earlier)
    else:
        left = user_files_in(prefix)
    if after_kill and left.paths and not earlier:
        progress.warn(f"{prefix} stays, since it holds files of yours. `envgen create` finishes it, and keeps them.")
        return False
    _keep(left, prefix, prefix, progress)
    if after_kill:
        _name_added_packages(prefix, progress)
    mark_for_deletion(prefix, work_directory(prefix))
    return True


def _keep(files: UserFiles, source: Path, prefix: Path, progress: Progress) -> None:
    files = not_kept_yet(files, source, prefix)
    if files.paths:
        directory = new_kept_path(prefix)
        move_files(files.paths, source, directory)
        progress.warn(kept_message(files, directory))


def _name_added_packages(prefix: Path, progress: Progress) -> None:
    with suppress(BadInput):
        environment = environment_at(prefix)
        added = drift_of(environment).added if environment else {}
        if added:
            packages = join_words(f"{name.removeprefix(CONDA)} {version}" for name, version in added.items())
            progress.warn(f"Installed by hand after that run was cut short, and removed with it: {packages}.")
