"""Writing the request and the locks into the project. Only what envgen wrote, and nobody changed, is replaced."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from envgen.environments.transaction import Transaction, transaction
from envgen.errors import BadInput, EnvgenError
from envgen.progress import Progress
from envgen.project.locks import PLAN_FILE, Lock, text_hash
from envgen.project.requestfile import load_request, updated_request_file
from envgen.session.session import Session
from envgen.text import read_text

_ATTRIBUTES = b"""\
# GitHub folds the files that envgen generates in a review.
*/* linguist-generated
hosts/* -linguist-generated
"""


@contextmanager
def project_transaction(
    session: Session, failure: type[EnvgenError], prefix: Path | None = None, force: bool = False
) -> Iterator[Transaction]:
    """Hold the project, and any environment at `prefix`. Refuse if the request has changed since it was read."""
    guarded = [prefix, session.directory.path] if prefix else [session.directory.path]
    with transaction(guarded, failure, session.progress, force) as changes:
        if _request_has_changed(session):
            raise failure(f"Another envgen has just changed {session.directory.request_file}.", "Run this again.")
        save_followed(changes, session, failure)
        yield changes


def publish(changes: Transaction, session: Session, new: Sequence[Lock], old: Sequence[Lock]) -> bool:
    """Save the request, write `new`, and remove envgen's own files from `old`. Return False if no byte changed."""
    _save_request(changes, session)
    earlier = {lock.path: lock for lock in old if not lock.is_renamed}
    contents = {lock.path: {**lock.files, PLAN_FILE: lock.plan_text} for lock in new}
    for directory in {**contents, **earlier}:
        _publish_directory(changes, directory, contents.get(directory, {}), earlier.get(directory), session.progress)
    attributes = session.directory.path / ".gitattributes"
    if new and not os.path.lexists(attributes):
        changes.write(attributes, _ATTRIBUTES)
    if session.followed and session.followed.file in changes.originals:
        return True
    return any(path.is_relative_to(session.directory.path) and not path.is_dir() for path in changes.originals)


def save_followed(changes: Transaction, session: Session, failure: type[EnvgenError]) -> None:
    """Write the project's own file first, since the project is built from it."""
    followed = session.followed
    if followed is None or followed.content == followed.original:
        return
    if followed.file.read_bytes() != followed.original:
        raise failure(f"{followed.file} has just been changed.", "Run this again.")
    changes.write(followed.file, followed.content)


def _request_has_changed(session: Session) -> bool:
    file = session.directory.request_file
    return (load_request(file) if file.is_file() else None) != session.saved_request


def _save_request(changes: Transaction, session: Session) -> None:
    file = session.directory.request_file
    if _request_has_changed(session):
        session.progress.warn(f"{file} was edited during this run, and is left as it is. Run the command again.")
    elif content := updated_request_file(file, session.request_to_save):
        if file.is_symlink() and not file.exists():
            raise BadInput(f"{file} is a symlink to {file.readlink()}, which is missing.", "Restore or remove it.")
        changes.write(file, content)


def _publish_directory(
    changes: Transaction, directory: Path, files: Mapping[str, str], earlier: Lock | None, progress: Progress
) -> None:
    """Make the lock directory hold `files` in place of the `earlier` build's."""
    written_hashes = {**earlier.metadata.rendered_hashes, **earlier.metadata.locked} if earlier else {}
    obsolete = [*earlier.metadata.rendered, *earlier.metadata.locked, PLAN_FILE] if earlier else []
    names = list(dict.fromkeys([*files, *obsolete]))
    to_change = [name for name in names if not _holds(directory / name, files.get(name))]
    if to_change and directory.is_symlink():
        # Writing through it would change the lock of another environment, or of another project.
        for name in names:
            changes.note_original(directory / name)
        _move_aside(changes, directory, progress)
        to_change = list(files)
    for name in to_change:
        path, text = directory / name, files.get(name)
        if _is_users(path, written_hashes.get(name), text):
            _move_aside(changes, path, progress)
        if text is None:
            changes.tidy(directory)
            changes.set_aside(path, directory)
        else:
            changes.write(path, text.encode("ascii"))


def _holds(path: Path, text: str | None) -> bool:
    """Whether the path already has this content. None stands for no file."""
    if text is None:
        return not os.path.lexists(path)
    return path.is_file() and path.read_bytes() == text.encode("ascii")


def _is_users(path: Path, written_hash: str | None, new_text: str | None) -> bool:
    """Whether replacing the path would lose something that envgen did not write."""
    if path.is_symlink() or path.is_dir():
        return True
    # plan.json holds the others' hashes, and has none of its own.
    if not path.exists() or path.name == PLAN_FILE:
        return False
    try:
        found_hash = text_hash(read_text(path))
    except BadInput:
        return True
    return found_hash != written_hash and (new_text is None or found_hash != text_hash(new_text))


def _move_aside(changes: Transaction, path: Path, progress: Progress) -> None:
    candidates = (path.with_name(f"{path.name}.edited{number or ''}") for number in count())
    free = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    what = "is a symlink" if path.is_symlink() else "is not as envgen wrote it"
    changes.note_original(path)
    changes.move(path, free)
    progress.warn(f"{path} {what}, so it is kept as {free.name}.")
