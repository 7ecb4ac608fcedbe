"""Putting one environment in the place of another, inside a transaction."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from envgen.environments.audit import audit_files
from envgen.environments.registry import work_directory
from envgen.environments.transaction import Transaction
from envgen.environments.user_files import (
    UserFiles,
    carry_over,
    copy_files,
    kept_message,
    move_files,
    new_kept_path,
    not_kept_yet,
)
from envgen.errors import InstallFailed
from envgen.progress import Progress
from envgen.system.files import rename
from envgen.text import join_first

_CLAIM = "claim"


def claim_prefix(changes: Transaction, prefix: Path) -> None:
    """Keep out runs that have another data directory, and so share neither locks nor journals with this one."""
    work = work_directory(prefix)
    changes.make_folder(work)
    changes.scratch(work, _CLAIM).write_bytes(os.fsencode(changes.journal_file))
    refuse_if_claimed(changes, prefix)


def refuse_if_claimed(changes: Transaction, prefix: Path) -> None:
    for claim in work_directory(prefix).glob(f".{_CLAIM}-*"):
        with suppress(FileNotFoundError):
            journal = Path(os.fsdecode(claim.read_bytes()))
            if journal.name and journal != changes.journal_file and _may_exist(journal):
                other_data_dir = journal.parent.parent
                raise InstallFailed(
                    f"Another envgen, whose data directory is {other_data_dir}, is working on {prefix}.",
                    f"Wait for it to end. If it was killed, run `envgen list` with ENVGEN_DATA_DIR={other_data_dir}.",
                )


def _may_exist(path: Path) -> bool:
    try:
        path.stat()
    except PermissionError:
        return True
    except OSError:
        return False
    return True


def hand_over_checkouts(earlier: Path, prefix: Path, local_packages: Iterable[Path]) -> list[str]:
    """Move in early the user's directories that hold a local package of the lock. Return their names."""
    inside = [path.relative_to(prefix) for path in local_packages if prefix in path.parents]
    if not inside:
        return []
    added = audit_files(earlier).added
    names = {path.parts[0] for path in inside}
    movable = sorted(name for name in names if name in added and not os.path.lexists(prefix / name))
    move_files(movable, earlier, prefix)
    return movable


def hand_over(changes: Transaction, earlier: Path, prefix: Path, progress: Progress) -> Path | None:
    """Move the user's files from the `earlier` environment to `prefix`, and copy aside what cannot move.

    Return the directory of those copies, if any. The originals stay, so that `update --undo` restores them.
    """
    moved, left = carry_over(earlier, prefix)
    if moved:
        progress.step("Carried", f"your own files stay in place: {join_first(moved)}")
    return keep_aside(changes, left, earlier, prefix, progress)


def keep_aside(changes: Transaction, left: UserFiles, earlier: Path, prefix: Path, progress: Progress) -> Path | None:
    """Copy aside the user's files that stay behind in `earlier`. Return the directory of the copies, if any."""
    new = not_kept_yet(left, earlier, prefix)
    if not new.paths:
        if left.paths:
            progress.warn(kept_message(left, new_kept_path(prefix).parent))
        return None
    directory = new_kept_path(prefix)
    copies = changes.scratch(work_directory(prefix))
    copy_files(new.paths, earlier, copies)
    changes.make_folder(directory.parent)
    changes.set_aside(directory, work_directory(prefix))
    rename(copies, directory)
    progress.warn(kept_message(new, directory))
    return directory
