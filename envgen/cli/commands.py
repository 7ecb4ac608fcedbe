"""The commands for the stages and for environments. Each imports its workflow late, to keep start-up short."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from envgen.cli import views
from envgen.cli.checks import show_checks, show_verdict, showing_failed_checks
from envgen.cli.console import Console
from envgen.cli.flags import (
    LOCKED,
    MACHINE,
    NAME,
    NO_DEV,
    PARTS_OF_FILE,
    PREFIX,
    PRUNE,
    REQUEST,
    REQUIRE_GPU,
    VIA,
    force,
    takes,
)
from envgen.cli.group import command_line
from envgen.cli.importing import FROM_FILE
from envgen.cli.overview import show_overview

_EVEN_IF_STALE = force("Use the environment even if it no longer matches its lock.")


@command_line.command()
@takes(
    *REQUEST,
    PREFIX,
    LOCKED,
    click.option("--build", metavar="DIR", help="Install this committed lock directory."),
    click.option("--from", "bundle", type=click.Path(), metavar="BUNDLE", help="Install a bundle, without a network."),
    click.option("--file", type=click.Path(), metavar="FILE", help="Import this file first; see `envgen import`."),
    *FROM_FILE,
    NO_DEV,
    click.option("--replace", is_flag=True, help="Replace another project's environment of the same name."),
    click.option("--keep", is_flag=True, help="Keep an environment that fails verification."),
    click.option("--kernel", is_flag=True, help="Add ipykernel, and register a Jupyter kernel."),
    force("Rebuild even if nothing has changed, and even under a running job."),
    REQUIRE_GPU,
)
@click.pass_obj
def create(console: Console, /, **options: Any) -> None:
    """Detect, plan, lock, install and verify.

    Without --name, a new environment follows the project's pyproject.toml, environment.yml or requirements.txt.
    PACKAGES are added to the request. A failure leaves the old environment and locks as they were.
    """
    from envgen.workflows.create import create

    with showing_failed_checks(console):
        views.show_created(console, create(progress=console, **options))


@command_line.command()
@takes(*MACHINE, click.option("--save", metavar="NAME", help="Keep it in the environment's hosts/."), *NAME)
@click.pass_obj
def detect(console: Console, /, **options: Any) -> None:
    """Show this machine's system, driver and GPUs, or survey a cluster's nodes."""
    from envgen.nodes.model import is_survey
    from envgen.workflows.detect import detect, survey

    if is_survey(options["via"]):
        views.show_survey(console, survey(progress=console, **options))
    else:
        views.show_reading(console, detect(progress=console, **options))


@command_line.command()
@takes(*REQUEST, click.option("--all", "everything", is_flag=True, help="Show every release against every variant."))
@click.pass_obj
def plan(console: Console, /, everything: bool, **options: Any) -> None:
    """Say which build runs, and why. Offline; writes nothing."""
    from envgen.workflows.plan import plan, plan_all

    if everything:
        overview = plan_all(progress=console, **options)
        show_overview(console, overview)
        views.show_planned(console, overview)
    else:
        views.show_planned(console, plan(progress=console, **options))


@command_line.command()
@takes(*REQUEST)
@click.pass_obj
def render(console: Console, /, **options: Any) -> None:
    """Write the request and the build's files, unlocked. Offline."""
    from envgen.workflows.render import render

    written = render(progress=console, **options)
    views.show_planned(console, written)
    views.show_folders(console, "Rendered", written)


@command_line.command()
@takes(
    *REQUEST,
    *PARTS_OF_FILE,
    LOCKED,
    click.option("--upgrade", is_flag=True, help="Take the best build and newest packages, even if a lock fits."),
    PRUNE,
)
@click.pass_obj
def lock(console: Console, /, **options: Any) -> None:
    """Lock every package by hash, for this machine, another, or those in hosts/."""
    from envgen.workflows.lock import lock

    written = lock(progress=console, **options)
    views.show_folders(console, "Directory", written)
    console.result(written)


@command_line.command()
@takes(*NAME, PREFIX, *VIA, REQUIRE_GPU, _EVEN_IF_STALE)
@click.pass_obj
def verify(console: Console, /, **options: Any) -> None:
    """Run real kernels in an environment, on every GPU."""
    from envgen.workflows.verify import verify

    with showing_failed_checks(console):
        verified = verify(progress=console, **options)
    show_checks(console, verified.verification)
    show_verdict(console, verified.verification)
    console.result(verified)


@command_line.command(context_settings={"allow_interspersed_args": False})
@takes(*NAME, PREFIX, _EVEN_IF_STALE, click.argument("command", nargs=-1))
@click.pass_obj
def run(console: Console, /, command: tuple[str, ...], **options: Any) -> int:
    """Run a command in an environment, without activating it.

    It exits as the command does. With --json, the command's output goes to standard error.
    """
    from envgen.workflows.run import prepared_command

    with prepared_command(command, progress=console, **options) as ready:
        if not console.as_json and sys.platform != "win32":
            sys.stdout.flush()
            os.execve(ready.arguments[0], ready.arguments, ready.variables)
        status = ready.call(stdout=2 if console.as_json else None)
    console.result({"prefix": ready.prefix, "exit_status": status})
    return status


@command_line.command("list")
@takes()
@click.pass_obj
def list_(console: Console, /) -> None:
    """List the environments that envgen has made."""
    from envgen.workflows.listing import list_environments

    views.show_listed(console, list_environments(progress=console))


@command_line.command()
@takes(*NAME, PREFIX, force("Delete it even under a running job, and your own files in it too."))
@click.pass_obj
def remove(console: Console, /, **options: Any) -> None:
    """Delete an environment. Its request and locks stay."""
    from envgen.workflows.remove import remove

    removed = remove(progress=console, **options)
    console.step("Removed", f"{removed.prefix}; the request and locks in {removed.project} stay")
    console.result(removed)
