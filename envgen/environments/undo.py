"""Recording the last change of an environment and its project, and going back on it."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from envgen.environments.audit import audit_files
from envgen.environments.manifest import read_manifest
from envgen.environments.patch import Patch, is_partial
from envgen.environments.registry import RECORD_FILE, previous_of, work_directory
from envgen.environments.swap import claim_prefix, hand_over, keep_aside
from envgen.environments.transaction import Transaction
from envgen.environments.user_files import new_kept_path, user_files_among
from envgen.environments.variables import STATE_FILE, copy_variables
from envgen.errors import BadInput
from envgen.package_files import files_of_packages, installed_packages
from envgen.progress import Progress
from envgen.project.locks import text_hash
from envgen.stored import parse_stored
from envgen.text import join_words

FORMAT = 1


class _ChangedFile(Struct, frozen=True):
    #: The earlier content. None where there was no such file.
    before: bytes | None
    #: The hash of what took its place. None where the file was removed.
    after: str | None


class LastChange(Struct, frozen=True, kw_only=True):
    """The content of undo.json."""

    format: int = FORMAT
    project: str
    #: Whether the change replaced the environment, and not only locks.
    environment: bool
    #: By their paths from the environment's directory in the project.
    files: dict[str, _ChangedFile]


def history_file(prefix: Path) -> Path:
    """Return the path of the environment's undo.json."""
    return work_directory(prefix) / "undo.json"


def remember(changes: Transaction, prefix: Path, project: Path, environment: bool, followed: Path | None) -> None:
    """Record what the transaction has changed in the project so far, and whether it changed the environment.

    `followed` is the project's own file of dependencies, if the request follows one.
    """
    files = {}
    for path, before in changes.originals.items():
        if (path.is_relative_to(project) or path == followed) and not path.is_dir():
            name = Path(os.path.relpath(path, project)).as_posix()
            files[name] = _ChangedFile(before, _hash_of_file(path))
    last = LastChange(project=str(project), environment=environment, files=files)
    changes.write(history_file(prefix), msgspec.json.encode(last))


def last_change(prefix: Path, project: Path) -> LastChange | None:
    """Return the environment's last change, if there is one and it was made in this project."""
    file = history_file(prefix)
    if not file.is_file():
        return None
    remedy = "Restore the locks with git, and run `envgen create`."
    last = parse_stored(file.read_bytes(), LastChange, FORMAT, file, remedy)
    return last if Path(last.project) == project else None


def go_back(
    changes: Transaction, prefix: Path, project: Path, last: LastChange, followed: Path | None, progress: Progress
) -> None:
    """Undo the last change. That becomes the last change itself, so going back again returns to the newer state."""
    _refuse_if_edited(project, last, followed)
    for name, file in last.files.items():
        path = Path(os.path.normpath(project / name))
        if file.before is not None:
            changes.write(path, file.before)
        elif path.exists():
            changes.tidy(path.parent)
            changes.set_aside(path, path.parent)

    if last.environment and is_partial(previous_of(prefix)):
        claim_prefix(changes, prefix)
        _patch_back(changes, prefix, progress)
    elif last.environment:
        claim_prefix(changes, prefix)
        newer = changes.set_aside(prefix, work_directory(prefix), keep_at=previous_of(prefix), proof=RECORD_FILE)
        changes.move(previous_of(prefix), prefix)
        if newer:
            hand_over(changes, newer, prefix, progress)
    remember(changes, prefix, project, last.environment, followed)


def _patch_back(changes: Transaction, prefix: Path, progress: Progress) -> None:
    """Bring back the files that a change in place has replaced, and take out the packages that it has brought."""
    previous = previous_of(prefix)
    now, before = read_manifest(prefix), read_manifest(previous)
    if now is None or before is None:
        remedy = "Check out the locks that you want with git, and run `envgen create`."
        raise BadInput(f"{prefix} has lost the list of its files, which going back needs.", remedy)
    brought = {package.name for package in set(now.packages) - set(before.packages)}
    names = brought | {package.name for package in installed_packages(previous)}
    outgoing = files_of_packages(prefix, names) | (now.files.keys() - before.files.keys())
    audit = audit_files(prefix)

    patch = Patch(prefix, changes.scratch(work_directory(prefix), "patch"))
    patch.directory.mkdir()
    changes.move(previous, patch.new)
    left = changes.patch(patch, outgoing, new_kept_path(prefix), keep_at=previous)
    if STATE_FILE in left:
        copy_variables(patch.old, prefix)
    keep_aside(changes, user_files_among(left, audit), patch.old, prefix, progress)


def _refuse_if_edited(project: Path, last: LastChange, followed: Path | None) -> None:
    edited = []
    for name, file in last.files.items():
        path = Path(os.path.normpath(project / name))
        leaves_project = ".." in Path(name).parts and path != followed
        if leaves_project or _hash_of_file(path) not in (file.after, _hash_of(file.before)):
            edited.append(name)
    if edited:
        raise BadInput(
            f"{join_words(edited[:3])} in {project} changed after that run, and going back would lose the change.",
            "Check out the locks that you want with git, and run `envgen create`.",
        )


def _hash_of_file(path: Path) -> str | None:
    return _hash_of(path.read_bytes()) if path.is_file() else None


def _hash_of(content: bytes | None) -> str | None:
    return None if content is None else text_hash(content.decode("latin-1"))
