"""Changing files so that a failure, or a kill, loses nothing.

Every change is entered in a journal before it is made, and whatever it replaces is only moved aside.
Renaming the journal commits. A journal that no live process holds is played out by the next command.
"""

from __future__ import annotations

import os
import shutil
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from envgen.environments.journal import COMMITTED, OPEN, Journal, Step, play_out
from envgen.environments.patch import Patch, apply_patch
from envgen.errors import EnvgenError, InstallFailed, disk_errors_as
from envgen.progress import Progress, Silent
from envgen.system.files import rename
from envgen.system.paths import data_dir, key_of, write_atomically

if TYPE_CHECKING:
    from filelock import BaseFileLock


class Transaction:
    """Changes to files that are all kept or all undone. `transaction` makes one."""

    def __init__(self, guarded: Sequence[Path]) -> None:
        self._id = os.urandom(4).hex()
        self._file = _journals() / f"{self._id}{OPEN}"
        self._journal = Journal([str(path) for path in guarded], [])
        #: What each file that was replaced or removed held before; None for a new one.
        self.originals: dict[Path, bytes | None] = {}

    @property
    def journal_file(self) -> Path:
        return self._file

    def _enter(self, step: Step) -> None:
        self._journal.steps.append(step)
        try:
            write_atomically(self._file, msgspec.json.encode(self._journal))
        except OSError:
            self._journal.steps.pop()
            raise

    def make_folder(self, path: Path) -> None:
        """Make a directory and its parents. Those that stay empty are removed again."""
        missing = [directory for directory in (path, *path.parents) if not directory.exists()]
        for directory in reversed(missing):
            self.tidy(directory)
            directory.mkdir(exist_ok=True)

    def tidy(self, directory: Path) -> None:
        """Remove the directory at the end, if it is empty then."""
        self._enter(Step("tidy", str(directory)))

    def scratch(self, parent: Path, kind: str = "new") -> Path:
        """Return an unused path in `parent`. What is made there does not outlive the transaction."""
        path = parent / f".{kind}-{self._id}-{len(self._journal.steps)}"
        self._enter(Step("scratch", str(path)))
        return path

    def note_original(self, path: Path) -> None:
        """Remember what the file holds, unless this transaction has already changed it."""
        self.originals.setdefault(path, path.read_bytes() if path.is_file() else None)

    def set_aside(
        self, path: Path, into: Path, keep_at: Path | None = None, proof: str | None = None, checksum: int | None = None
    ) -> Path | None:
        """Clear the way for new content at `path`, and return where the old content went, if there was any.

        `into` is a directory on the same file system.
        """
        self.note_original(path)
        aside = into / f".old-{self._id}-{len(self._journal.steps)}" if os.path.lexists(path) else None
        self._enter(
            Step(
                "replace", str(path), str(aside) if aside else None, str(keep_at) if keep_at else None, proof, checksum
            )
        )
        if aside:
            rename(path, aside)
        return aside

    def move(self, source: Path, path: Path) -> None:
        """Rename `source` to a path that is free."""
        self._enter(Step("move", str(path), str(source)))
        rename(source, path)

    def patch(self, patch: Patch, outgoing: Collection[str], kept: Path, keep_at: Path | None = None) -> list[str]:
        """Change an environment in place, and return the paths that have left it. See `apply_patch`.

        The patch's directory must come from `scratch`. After the commit, the files that have left stay at `keep_at`.
        """
        keep = str(keep_at) if keep_at else None
        self._enter(Step("patch", str(patch.prefix), str(patch.directory), keep, kept=str(kept)))
        return apply_patch(patch, outgoing)

    def write(self, path: Path, data: bytes) -> None:
        """Replace the file's content. Its permissions stay, and so does a symlink that leads to it."""
        if path.is_file() and path.read_bytes() == data:
            return
        self.note_original(path)
        is_link = path.is_symlink() and path.is_file()
        target = path.resolve() if is_link else path
        self.make_folder(target.parent)
        written = self.scratch(target.parent)
        if target.is_file():
            written.touch()
            shutil.copymode(target, written)
            written.chmod(written.stat().st_mode | 0o200)
        written.write_bytes(data)
        self.set_aside(target, target.parent, checksum=zlib.crc32(data))
        if is_link:
            del self.originals[target]
        rename(written, target)

    def commit(self) -> None:
        """Make the changes final. Until `close`, what they replaced is still there."""
        if self._journal.steps:
            self._file = rename(self._file, self._file.with_suffix(COMMITTED))

    def close(self, progress: Progress) -> None:
        """Delete what the changes replaced, or undo them if they were not committed."""
        # By what is on disk, because an interruption may fall between the rename and its result.
        for file in _journals().glob(f"{self._id}.*"):
            play_out(file, self._journal, progress)


@contextmanager
def transaction(
    guarded: Sequence[Path], failure: type[EnvgenError], progress: Progress | None = None, force: bool = False
) -> Iterator[Transaction]:
    """Hold the `guarded` paths against other runs; commit if the block ends well, else roll back.

    With `force`, a killed run's changes to those paths are undone even under a running job.
    """
    progress = progress or Silent()
    with disk_errors_as(failure), ExitStack() as held:
        _recover(progress, guarded, force)
        if busy := _acquire(guarded, held):
            raise failure(f"Another envgen is working on {busy}.", "Wait for it to end, then run this again.")
        changes = Transaction(guarded)
        try:
            yield changes
            changes.commit()
        finally:
            changes.close(progress)


def recover(progress: Progress) -> None:
    """Play out the journals of runs that were killed. One whose environment has a running job is left for later."""
    _recover(progress, (), force=False)


def _recover(progress: Progress, needed: Sequence[Path], force: bool) -> None:
    """Play out the journals that guard a `needed` path, raising what stands in the way. Without any, try them all."""
    for file in [*_journals().glob(f"*{OPEN}"), *_journals().glob(f"*{COMMITTED}")]:
        try:
            guarded = [Path(path) for path in _read(file).guarded]
        except (OSError, msgspec.DecodeError):
            continue
        if set(guarded) & set(needed):
            _recover_run(file, guarded, progress, force)
        elif not needed:
            with suppress(OSError, InstallFailed):
                _recover_run(file, guarded, progress, force)


def _recover_run(file: Path, guarded: Sequence[Path], progress: Progress, force: bool) -> None:
    from envgen.environments.jobs import refuse_if_in_use

    with ExitStack() as held:
        if _acquire(guarded, held, wait=0) or not file.exists():
            return
        journal = _read(file)
        if file.suffix == OPEN:
            for prefix in journal.environments:
                refuse_if_in_use(prefix, force)
            progress.warn(f"An earlier run was cut short; its changes to {guarded[0]} are undone.")
        play_out(file, journal, progress, after_kill=True)


def _read(file: Path) -> Journal:
    return msgspec.json.decode(file.read_bytes(), type=Journal)


def _journals() -> Path:
    return data_dir() / "journals"


def file_lock(path: Path) -> BaseFileLock:
    """Return the file lock that stands for `path`. The system releases it when its holder dies."""
    from filelock import FileLock

    directory = data_dir() / "locks"
    directory.mkdir(parents=True, exist_ok=True)
    return FileLock(directory / key_of(path))


def _acquire(paths: Sequence[Path], held: ExitStack, wait: float = 1) -> Path | None:
    """Lock the paths, and return the first that another process holds, if any."""
    from filelock import Timeout

    for path in paths:
        try:
            held.enter_context(file_lock(path).acquire(timeout=wait))
        except Timeout:
            return path
    return None
