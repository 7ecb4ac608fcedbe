"""`update --undo`: going back to the previous environment and locks."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from typing_extensions import Unpack

from envgen.environments.drift import drift_of
from envgen.environments.jobs import refuse_if_in_use
from envgen.environments.patch import is_partial
from envgen.environments.registry import Environment, environment_at, previous_of
from envgen.environments.transaction import transaction
from envgen.environments.undo import go_back, last_change
from envgen.errors import BadInput, InstallFailed
from envgen.installing.hand_installed import conflicting_packages, still_needed
from envgen.installing.lookup import find_environment
from envgen.installing.staleness import has_its_lock
from envgen.inventory import CONDA
from envgen.locking.changes import announce_changes, build_changes, package_changes
from envgen.progress import Progress, Silent
from envgen.project.layout import EnvironmentDir, followed_file
from envgen.project.locks import load_locks
from envgen.project.requestfile import load_request
from envgen.resolve.target import Target
from envgen.session.loading import SessionInputs, load_existing
from envgen.text import join_words
from envgen.workflows.options import ForcedOptions, environment_query, start


class Undone(Struct, frozen=True):
    """The state that an undo has returned to."""

    prefix: Path
    target: Target
    #: Whether the environment went back, and not only the locks.
    changed: bool
    #: The project's files that went back.
    files: tuple[Path, ...]


def undo(**options: Unpack[ForcedOptions]) -> Undone:
    """Return to the environment and the locks as they were before the last change. A second call returns again."""
    progress = start(options, ForcedOptions)
    newer = find_environment(environment_query(options), own_only=True)
    prefix, directory = newer.prefix, EnvironmentDir(Path(newer.record.project))
    force = options.get("force", False)

    with transaction([prefix, directory.path], InstallFailed, progress, force) as changes:
        last = last_change(prefix, directory.path)
        earlier = environment_at(previous_of(prefix)) if last and last.environment else newer
        if last is None or earlier is None:
            raise BadInput(
                f"There is no earlier state of {prefix} to return to.",
                "Check out the locks that you want with git, and run `envgen create`.",
            )
        if last.environment:
            refuse_if_in_use(prefix, force)
        if last.environment and not is_partial(previous_of(prefix)):
            _warn_of_added_packages(newer, progress)
        elif last.environment:
            _warn_of_broken_packages(newer, earlier, progress)
        go_back(changes, prefix, directory.path, last, _followed(directory), progress)

    if not _has_current_lock(directory, earlier):
        progress.warn(
            "The request or the locks were changed by other means, and are left so. "
            "Until they go back too, `envgen create` installs from them."
        )
    before, after = newer.record, earlier.record
    announce_changes([*build_changes(before.lock, after.lock), *package_changes(before.locked, after.locked)], progress)
    files = tuple(Path(os.path.normpath(directory.path / name)) for name in last.files)
    return Undone(prefix, after.lock.target, last.environment, files)


def _warn_of_added_packages(environment: Environment, progress: Progress) -> None:
    if added := drift_of(environment).added:
        names = join_words(name.removeprefix(CONDA) for name in added)
        progress.warn(f"Installed by hand since, and left behind with the newer environment: {names}.")


def _warn_of_broken_packages(newer: Environment, earlier: Environment, progress: Progress) -> None:
    """Name each hand-installed package that stays, and that needs what goes back."""
    prefix, versions = newer.prefix, earlier.record.installed
    hand_installed = drift_of(newer).added
    going = newer.record.installed.keys() - versions.keys()
    reasons = conflicting_packages(prefix, hand_installed, versions, earlier.record.lock.target.python, False)
    for name in hand_installed:
        if needed := going & still_needed(prefix, [name]):
            reasons[name] = f"needs {join_words(sorted(needed))}"
    for name, reason in reasons.items():
        progress.warn(f"{name} was installed by hand, and {reason}, which the earlier environment lacks.")


def _followed(directory: EnvironmentDir) -> Path | None:
    with suppress(BadInput):
        return followed_file(load_request(directory.request_file), directory)
    return None


def _has_current_lock(directory: EnvironmentDir, environment: Environment) -> bool:
    with suppress(BadInput):
        request = load_existing(SessionInputs(name=directory.name, parent=directory.path.parent), Silent()).request
        return has_its_lock(environment, [lock for lock in load_locks(directory) if lock.is_current(request)])
    return False
