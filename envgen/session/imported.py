"""Starting a session from another tool's file, or from an installed environment."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.importing.conversion import convert
from envgen.importing.history import History, date_sentence, read_history
from envgen.importing.model import Contents, ImportChange, Line
from envgen.importing.reading import read_file
from envgen.matrix.loading import load_matrix
from envgen.progress import Progress
from envgen.project.layout import check_name, find_environment_dir
from envgen.resolve.constraints import parse_request
from envgen.resolve.request import Request
from envgen.session.loading import SessionInputs, apply_defaults, load_session
from envgen.session.request import add_packages
from envgen.session.session import Session


class FileQuery(Struct, frozen=True):
    """Which parts of a file to import."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    trusted_indexes: tuple[str, ...] = ()


class Imported(Struct, frozen=True):
    """The result of `import`: the request, and how it differs from what was imported."""

    request: Request
    changes: tuple[ImportChange, ...]
    #: The envgen.toml.
    path: Path
    #: The day of the file's last commit, unless the request had a date already.
    proposed_as_of: str | None


def load_from_file(file: Path, query: FileQuery, inputs: SessionInputs, progress: Progress) -> Session:
    """Start the session of `create --file`, which saves the request only with its lock."""
    contents = read_file(file, query.extras, query.groups)
    session, _ = load_imported(contents, query.trusted_indexes, inputs, progress)
    return replace(session, request=add_packages(session.request, inputs.changes, session.directory.root))


def load_imported(
    contents: Contents, trusted_indexes: Sequence[str], inputs: SessionInputs, progress: Progress
) -> tuple[Session, Imported]:
    """Start a session whose request is converted from what was found, and report the conversion."""
    changes = inputs.changes
    name = _environment_name(contents, inputs)
    if name is None and find_environment_dir(None, inputs.parent) is None:
        raise BadInput("There is no environment here yet, and no name for a new one.", "Pass --name pytorch_gpu.")
    inputs = replace(inputs, name=name, changes=replace(changes, bare=False, extras=(), with_groups=()))
    session = load_session(inputs, progress)
    if session.followed:
        raise BadInput(
            f"{session.directory.name!r} follows {session.request.follows}, and takes no copy of a file.",
            "Pass another --name. Or run `envgen create`, with --follow FILE for another file.",
        )
    saved = session.saved_request
    path = session.directory.request_file
    if path.resolve() == contents.origin.resolve():
        raise BadInput(f"{path} is the request that would be written.", "Pass another --name.")

    backend = changes.backend or (saved.backend if saved else "")
    base = replace(session.request, backend=backend, torch=changes.torch or None, python=changes.python or None)
    request = convert(contents, base, session.directory.root, trusted_indexes)
    request = replace(request, backend=request.backend or session.request.backend)
    matrix = load_matrix()
    for platform in matrix.platforms:
        parse_request(request, platform, matrix)
    if saved:
        _note_losses(contents, saved, request, path)

    history = None
    if not (request.as_of or changes.as_of or contents.origin.is_dir()):
        history = read_history(contents.origin, *contents.lock_files)
        request = _with_date(request, history)
    imported = Imported(request, tuple(dict.fromkeys(contents.changes)), path, history.day if history else None)
    _report(contents, imported, progress)
    session = apply_defaults(replace(session, request=request))
    return session, replace(imported, request=session.request)


def _with_date(request: Request, history: History | None) -> Request:
    """Return the request with the date of an old project, or with the mark that its pins are to tell it."""
    if history and history.is_current:
        return request
    texts = (*request.packages, *request.conda_packages, *request.prefer, f"=={request.torch}")
    has_pins = any(re.search(r"(?<![<>!])=\d", text) for text in texts)
    # A shallow clone knows only its last commit, which may have changed no more than the README.
    if history and not (history.is_shallow and has_pins):
        return replace(request, as_of=history.day, dated_by="git")
    return replace(request, dated_by="pins" if has_pins else None)


def _environment_name(contents: Contents, inputs: SessionInputs) -> str | None:
    """Return the name that was given, or else the file's own. Another environment's request is never replaced."""
    if inputs.name is not None or not contents.name:
        return inputs.name
    try:
        return check_name(contents.name)
    except BadInput as error:
        raise BadInput(f"{contents.origin.name}: {error.message}", "Choose a name with --name.") from error


def _note_losses(contents: Contents, before: Request, after: Request, path: Path) -> None:
    """Report what only the earlier request had, since the user may have added it."""
    now = {*after.packages, *after.conda_packages}
    lost = [text for text in (*before.packages, *before.conda_packages) if text not in now]
    preferred = after.preferred
    for name, pin in before.preferred.items():
        if preferred.get(name) != pin:
            lost.append(f'prefer = "{name}=={pin}"')
    for field in ("torch", "python", "accelerator", "prefer_accelerator"):
        value = getattr(before, field)
        if value not in (getattr(after, field), getattr(Request(), field)):
            lost.append(f'{field.replace("_", "-")} = "{value}"')
    for text in lost:
        contents.note(Line(text, path), "dropped", "it was in the earlier request, and is not in what is imported")


def _report(contents: Contents, imported: Imported, progress: Progress) -> None:
    """Show the changes grouped by action and reason, and then the warnings."""
    progress.step("Read", f"{contents.origin.name}: {contents.description}")
    warnings = dict.fromkeys((change.line, change.reason) for change in contents.warnings)
    groups: dict[tuple[str, str], list[str]] = {}
    for change in imported.changes:
        if (change.line, change.reason) not in warnings:
            groups.setdefault((change.action, change.reason), []).append(change.line)
    for action, reason in sorted(groups, key=lambda key: key[0]):
        lines = ", ".join(dict.fromkeys(groups[action, reason]))
        progress.step(action.capitalize(), f"{lines}\n  {reason}")
    for line, reason in warnings:
        progress.warn(f"{line}: {reason}.")
    if imported.proposed_as_of and imported.request.dated_by == "git":
        progress.step("Date", date_sentence(imported.proposed_as_of, f"{contents.origin.name} was last committed"))
