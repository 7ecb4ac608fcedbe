"""`export`: a committed lock in the form of another tool."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct
from typing_extensions import Unpack

from envgen.exports.kinds import export_text, find_kind
from envgen.exports.output import Output, open_output, write_output
from envgen.exports.selection import announce_locks, locks_to_export
from envgen.locking.select import Selection, without_groups
from envgen.session.loading import load_existing
from envgen.workflows.options import ExportOptions, machine_query, session_inputs, start


class Exported(Struct, frozen=True):
    """The result of `export`."""

    kind: str
    #: The directories of the locks that it was made from.
    folders: tuple[Path, ...]
    text: str
    #: Where it was written, if it was.
    path: Path | None


def export(kind: str, **options: Unpack[ExportOptions]) -> Exported:
    """Return a committed lock in another tool's format, and write it to `output` if that is given.

    `kind` is pylock, uv, dockerfile or commands. Only pylock needs the network.
    """
    progress = start(options, ExportOptions)
    export_kind = find_kind(kind)
    session = load_existing(session_inputs(options), progress)
    output = Output()
    if given := options.get("output"):
        output = open_output(given, export_kind.filename, export_kind.is_merged)

    names_machine = bool(machine_query(options).is_described or options.get("via"))
    locks = locks_to_export(session, kind, options.get("build"), names_machine)
    if options.get("no_dev"):
        locks = [without_groups(Selection(lock, lock.metadata.target)).lock for lock in locks]
    announce_locks(session, kind, locks)
    text = export_text(session, export_kind, locks, output)
    write_output(output, text)
    return Exported(kind, tuple(lock.path for lock in locks), text, output.path)
