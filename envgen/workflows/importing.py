"""`import`: a request from another tool's file, or from an installed environment."""

from __future__ import annotations

from typing_extensions import Unpack

from envgen.errors import BadInput
from envgen.importing.prefix import read_prefix
from envgen.importing.reading import read_file
from envgen.locking.publish import project_transaction
from envgen.project.requestfile import updated_request_file
from envgen.session.imported import Imported, load_imported
from envgen.system.paths import absolute
from envgen.workflows.options import (
    ImportOptions,
    StrPath,
    file_query,
    session_inputs,
    start,
)


def import_file(file: StrPath | None = None, **options: Unpack[ImportOptions]) -> Imported:
    """Write a request from `file`, or from the environment at `prefix`. Offline; runs none of the project's code."""
    progress = start(options, ImportOptions)
    prefix = options.get("prefix")
    query = file_query(options)
    if file and not prefix:
        contents = read_file(absolute(file), query.extras, query.groups)
    elif prefix and not (file or query.extras or query.groups):
        contents = read_prefix(absolute(prefix))
    else:
        raise BadInput(
            "Import takes either a file, with its --extra and --group, or --prefix.",
            "Write it like: envgen import environment.yml --name paper",
        )
    session, imported = load_imported(contents, query.trusted_indexes, session_inputs(options), progress)
    with project_transaction(session, BadInput) as changes:
        if request_bytes := updated_request_file(imported.path, imported.request):
            changes.write(imported.path, request_bytes)
    return imported
