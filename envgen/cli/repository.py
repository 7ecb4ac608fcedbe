"""The commands for the life of a repository."""

from __future__ import annotations

from typing import Any

import click

from envgen.cli import views
from envgen.cli.checks import showing_failed_checks
from envgen.cli.console import Console
from envgen.cli.flags import (
    BUILD,
    FORCE_UNDER_JOBS,
    MACHINE,
    NAME,
    NO_DEV,
    PACKAGES,
    PREFIX,
    PRUNE,
    REQUIRE_GPU,
    SOURCES,
    takes,
)
from envgen.cli.group import command_line
from envgen.errors import BadInput


@command_line.command()
@takes(*NAME, click.option("--locks-only", is_flag=True, help="Leave out this machine and its environments."))
@click.pass_obj
def check(console: Console, /, **options: Any) -> int:
    """Say whether the locks are current and still run. Offline; for CI.

    Without --name it checks every environment of the project. It exits 1 if it finds an error.
    """
    from envgen.workflows.check import check

    checked = check(progress=console, **options)
    views.show_findings(console, checked)
    return 0 if checked.ok else 1


@command_line.command()
@takes(
    *NAME,
    click.option("--dry-run", is_flag=True, help="Only show what would change."),
    click.option("--upgrade", is_flag=True, help="Also take the newest of every other package."),
    click.option(
        "--upgrade-package", "upgrade_packages", multiple=True, metavar="NAME", help="Also take the newest of this one."
    ),
    PRUNE,
    click.option("--undo", "back", is_flag=True, help="Return to the previous environment and locks."),
    *BUILD,
    *MACHINE,
    *SOURCES,
    PREFIX,
    REQUIRE_GPU,
    FORCE_UNDER_JOBS,
)
@click.pass_obj
def update(console: Console, /, back: bool, **options: Any) -> None:
    """Move to the best build after a new driver, card or request.

    A failure leaves the old environment and locks as they were.
    """
    from envgen.workflows.undo import undo
    from envgen.workflows.update import update

    if not back:
        with showing_failed_checks(console):
            return views.show_updated(console, update(progress=console, **options))
    own = {key: options.pop(key) for key in ("name", "dir", "prefix", "force")}
    if any(options.values()):
        raise BadInput(
            "--undo goes back to exactly what was there.", "Give it no flags but --name, --dir, --prefix or --force."
        )
    undone = undo(progress=console, **own)
    build = f"torch {undone.target.torch}+{undone.target.accelerator}"
    console.step("Restored" if undone.changed else "Unchanged", f"{undone.prefix}: {build}")
    if undone.files:
        console.step("Restored", f"{len(undone.files)} files of the project; a second --undo returns to the newer ones")
    console.result(undone)


_EDIT = (PACKAGES, *NAME, *BUILD, *MACHINE, *SOURCES, PREFIX, REQUIRE_GPU, FORCE_UNDER_JOBS)


@command_line.command()
@takes(
    click.option("--dev", is_flag=True, help="Add them to the dependency group dev."),
    click.option("--group", metavar="NAME", help="Add them to this dependency group."),
    click.option("--conda", is_flag=True, help="Add them to conda-packages."),
    *_EDIT,
)
@click.pass_obj
def add(console: Console, /, **options: Any) -> None:
    """Add packages to the request, every lock and the environment."""
    from envgen.workflows.edit import add

    with showing_failed_checks(console):
        views.show_edited(console, add(progress=console, **options))


@command_line.command()
@takes(*_EDIT)
@click.pass_obj
def drop(console: Console, /, **options: Any) -> None:
    """Take packages out of the request, every lock and the environment."""
    from envgen.workflows.edit import drop

    with showing_failed_checks(console):
        views.show_edited(console, drop(progress=console, **options))


@command_line.command()
@takes(
    click.argument("package"),
    *NAME,
    click.option("--build", metavar="DIR", help="Look at this committed lock directory."),
    *SOURCES,
)
@click.pass_obj
def why(console: Console, /, package: str, **options: Any) -> None:
    """Say what brought a package in, and what limits its version."""
    from envgen.workflows.why import why

    views.show_explained(console, why(package, progress=console, **options))


@command_line.command()
@takes(
    click.argument("kind", type=click.Choice(["pylock", "uv", "dockerfile", "commands"], case_sensitive=False)),
    *NAME,
    click.option(
        "--output", "-o", type=click.Path(allow_dash=True), metavar="FILE", help="Write it here, rather than print it."
    ),
    click.option("--build", metavar="DIR", help="Export this committed lock directory."),
    NO_DEV,
    *MACHINE,
    *SOURCES,
)
@click.pass_obj
def export(console: Console, /, kind: str, output: str | None, **options: Any) -> None:
    """Write a lock for another tool: pylock.toml, [tool.uv], a Dockerfile or commands.

    `export uv --output pyproject.toml` keeps the rest of that file.
    """
    from envgen.workflows.export import export

    console.exporting = True
    exported = export(kind, progress=console, output=None if output == "-" else output, **options)
    if exported.path:
        console.step("Wrote", views.short(exported.path))
    elif not console.as_json:
        console.line(exported.text.rstrip("\n"))
    console.result(exported)
