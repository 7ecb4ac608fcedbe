"""The `import` command, and the flags that `create --file` shares with it."""

from __future__ import annotations

from typing import Any

import click

from envgen.cli import views
from envgen.cli.console import Console
from envgen.cli.flags import NAME, PARTS_OF_FILE, takes
from envgen.cli.group import command_line
from envgen.text import read_toml

FROM_FILE = (
    *PARTS_OF_FILE,
    click.option(
        "--trust-index", "trust_indexes", multiple=True, metavar="URL", help="Use an index that the file names. Saved."
    ),
)


@command_line.command("import")
@takes(
    click.argument("file", required=False, type=click.Path()),
    *NAME,
    click.option("--prefix", type=click.Path(), metavar="DIR", help="Import this installed environment instead."),
    *FROM_FILE,
    click.option("--torch", metavar="VERSION", help="In place of the file's. Saved."),
    click.option("--python", metavar="VERSION", help="In place of the file's. Saved."),
    click.option("--backend", metavar="KIND", help="pip, conda-pip or conda [conda-pip for conda's packages]. Saved."),
    click.option("--as-of", metavar="DATE", help="Resolve as things stood then: 2022-06-01, or none. Saved."),
)
@click.pass_obj
def import_(console: Console, /, file: str | None, **options: Any) -> None:
    """Write a request from another tool's file, or from an environment. Offline.

    FILE is a project's directory, or its environment.yml, requirements.txt, pyproject.toml, setup.py or the like.
    It is left as it is, and every change is listed with its reason.
    """
    from envgen.workflows.importing import import_file

    imported = import_file(file, progress=console, **options)
    console.step("Wrote", views.short(imported.path))
    where = f" --dir {options['dir']}" if options["dir"] else ""
    console.step("Next", f"envgen create --name {imported.path.parent.name}{where}")
    console.result(
        {
            "request": read_toml(imported.path),
            "changes": imported.changes,
            "path": imported.path,
            "proposed_as_of": imported.proposed_as_of,
        }
    )
