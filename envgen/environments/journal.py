"""A transaction's journal, and playing it out: finishing its steps after a commit, or else undoing them."""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from envgen.environments.patch import Patch, revert_patch
from envgen.progress import Progress
from envgen.system.files import remove_or_rename, remove_path, rename, sweep
from envgen.text import join_first

#: The suffixes of a journal's file, before and after the commit.
OPEN, COMMITTED = ".open", ".committed"


class Step(Struct, frozen=True):
    #: `replace` moves a path aside; `scratch` is removed in any case, and `tidy` if it ends up empty.
    #: `move` brings `aside` to `path`. `patch` changes the environment at `path` in place, and works in `aside`.
    kind: Literal["replace", "scratch", "tidy", "move", "patch"]
    path: str
    #: Where the old content went; None if there was none.
    aside: str | None = None
    #: Where the old content stays after the commit; None discards it.
    keep_at: str | None = None
    #: Set where an environment is replaced. By this file the new one is known to be envgen's, and not a directory
    #: that the user made after a kill.
    proof: str | None = None
    #: For a file, the checksum of what was written, which serves the same end.
    checksum: int | None = None
    #: For a patch, where the user's files go that stand in the way of reverting it.
    kept: str | None = None


class Journal(Struct):
    guarded: list[str]
    steps: list[Step]

    @property
    def environments(self) -> list[Path]:
        """The prefixes whose environment is replaced or changed."""
        return [Path(step.path) for step in self.steps if step.proof or step.kind == "patch"]


def play_out(file: Path, journal: Journal, progress: Progress, after_kill: bool = False) -> None:
    """Finish or undo the steps, and delete the journal. It is safe to repeat, should it be cut short itself."""
    is_committed = file.suffix == COMMITTED
    for step in reversed(journal.steps):
        if step.kind == "scratch":
            with suppress(OSError):
                _discard(Path(step.path))
        elif step.kind == "replace" and is_committed:
            _finish_replace(step, progress)
        elif step.kind == "replace":
            _undo_replace(step, progress, after_kill)
        elif step.kind == "move" and not is_committed:
            _undo_move(step, journal.steps)
        elif step.kind == "patch" and is_committed:
            _finish_patch(step, progress)
        elif step.kind == "patch":
            _undo_patch(step, progress)
    paths = [path for step in journal.steps for path in (step.path, step.aside) if path]
    for directory in {Path(path).parent for path in paths}:
        sweep(directory)
    for step in reversed(journal.steps):
        if step.kind == "tidy":
            with suppress(OSError):
                Path(step.path).rmdir()
    remove_path(file)


def _discard(path: Path) -> None:
    if path.is_dir():
        remove_or_rename(path)
    else:
        remove_path(path)


def _finish_replace(step: Step, progress: Progress) -> None:
    if not (step.aside and os.path.lexists(step.aside)):
        return
    unwanted = Path(step.keep_at or step.aside)
    # The change stands whatever happens to the old content.
    with suppress(OSError):
        if step.proof:
            from envgen.environments.retiring import discard_environment

            discard_environment(unwanted, Path(step.path), progress)
        else:
            _discard(unwanted)
        if step.keep_at:
            rename(Path(step.aside), Path(step.keep_at))


def _finish_patch(step: Step, progress: Progress) -> None:
    replaced = Patch(Path(step.path), Path(step.aside or "")).old
    if step.keep_at and replaced.exists():
        from envgen.environments.retiring import discard_environment

        with suppress(OSError):
            discard_environment(Path(step.keep_at), Path(step.path), progress)
            rename(replaced, Path(step.keep_at))


def _undo_patch(step: Step, progress: Progress) -> None:
    assert step.aside and step.kept
    # The user may have deleted the environment after a kill.
    if not Path(step.path).is_dir():
        return
    if files := revert_patch(Patch(Path(step.path), Path(step.aside)), Path(step.kept)):
        progress.warn(f"These were changed meanwhile, and are kept in {step.kept}: {join_first(files)}.")


def _undo_replace(step: Step, progress: Progress, after_kill: bool) -> None:
    path = Path(step.path)
    if step.aside and not os.path.lexists(step.aside):
        return
    if step.checksum is not None and path.is_file() and zlib.crc32(path.read_bytes()) != step.checksum:
        return
    if step.proof and path.exists():
        from envgen.environments.retiring import withdraw_environment

        if not withdraw_environment(path, Path(step.aside) if step.aside else None, progress, after_kill):
            return
    _discard(path)
    if step.aside:
        rename(Path(step.aside), path)


def _undo_move(step: Step, steps: Sequence[Step]) -> None:
    path = Path(step.path)
    if not step.aside or not os.path.lexists(path):
        return
    # A directory that was made in the place of a symlink is empty again by now.
    with suppress(OSError):
        Path(step.aside).rmdir()
    if os.path.lexists(step.aside):
        return
    for replaced in steps:
        if replaced.proof and replaced.path == step.path and replaced.aside and os.path.lexists(replaced.aside):
            from envgen.environments.user_files import carry_over

            carry_over(path, Path(replaced.aside))
    rename(path, Path(step.aside))
