"""Whether an environment still matches its lock."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envgen.environments.drift import drift_of
from envgen.environments.registry import Environment
from envgen.errors import BadInput, Stale
from envgen.lockfiles.requirements import DEV_FILES
from envgen.project.layout import EnvironmentDir
from envgen.project.locks import PLAN_FILE, Lock, load_locks, text_hash
from envgen.text import join_first, read_or_empty

if TYPE_CHECKING:
    from envgen.environments.audit import Audit

_REMEDY = "Run `envgen create`, which installs the lock. To use the environment as it is, pass --force."


def has_its_lock(environment: Environment, locks: Sequence[Lock]) -> bool:
    """Whether the project still has the lock that the environment was installed from. A user's copy does not count."""
    own = [lock for lock in locks if not lock.is_renamed or lock.path.name == environment.record.lock_name]
    installed = environment.record.lock.locked
    for lock in own:
        left_out = DEV_FILES if environment.record.no_dev else ()
        if installed == {name: digest for name, digest in lock.metadata.locked.items() if name not in left_out}:
            return True
    return False


def locks_hash(directory: EnvironmentDir) -> str:
    """Return a hash that changes whenever one of the project's locks does."""
    return text_hash("\n".join(read_or_empty(path) for path in sorted(directory.path.glob(f"*/{PLAN_FILE}"))))


def require_current_lock(environment: Environment) -> None:
    """Raise Stale if the project's locks have changed since the install, as they do with a change of branch."""
    directory, other_locks = EnvironmentDir(Path(environment.record.project)), environment.record.other_locks
    if not directory.root.is_dir() or other_locks == locks_hash(directory):
        return
    # An earlier release did not record whether the environment came from a bundle, which needs no project.
    if other_locks is None and not directory.request_file.is_file():
        return
    try:
        locks = load_locks(directory)
    except BadInput as error:
        message = f"{environment.prefix} cannot be compared with its lock. {error.message}"
        raise Stale(message, f"{error.remedy} To use the environment as it is, pass --force.") from error
    if not has_its_lock(environment, [lock for lock in locks if not lock.is_edited]):
        raise Stale(f"{environment.prefix} was installed from a lock that has since changed or gone.", _REMEDY)


def require_locked_versions(environment: Environment) -> None:
    """Raise Stale if a locked package is gone, or has another version. pip may be upgraded, as it asks to be."""
    drift = drift_of(environment, ignored=("pip",))
    if differences := (*drift.swapped, *drift.changed):
        raise Stale(f"{environment.prefix} no longer matches its lock: {'; '.join(differences)}.", _REMEDY)


def require_whole_files(environment: Environment) -> None:
    """Raise Stale if files of a locked package are deleted or truncated, or if a fork has replaced one."""
    from envgen.environments.audit import audit_files

    audit = audit_files(environment.prefix)
    if differences := [*describe_damage(audit), *describe_forks(audit)]:
        raise Stale(f"{environment.prefix} no longer matches its lock: {'; '.join(differences)}.", _REMEDY)


def describe_damage(audit: Audit) -> list[str]:
    descriptions = []
    for paths, state in ((audit.missing, "deleted"), (audit.truncated, "truncated")):
        if paths:
            descriptions.append(f"{join_first(paths, most=3)} {'was' if len(paths) == 1 else 'were'} {state}")
    return descriptions


def describe_forks(audit: Audit) -> list[str]:
    return [f"{fork.name} is not the locked build" for fork in audit.forks]
