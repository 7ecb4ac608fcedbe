"""The `doctor` and `install` commands, and how their results are printed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from envgen.cli import views
from envgen.cli.checks import showing_failed_checks
from envgen.cli.console import Console
from envgen.cli.flags import (
    ACCELERATOR,
    DESCRIBED,
    FORCE_UNDER_JOBS,
    NAME,
    PACKAGES,
    PREFIX,
    REQUIRE_GPU,
    SOURCES,
    takes,
)
from envgen.cli.group import command_line

if TYPE_CHECKING:
    from envgen.workflows.doctor import Diagnosed


@command_line.command()
@takes(
    *NAME,
    PREFIX,
    click.option("--deep", is_flag=True, help="Also run the verification script, which imports torch."),
    click.option(
        "--report",
        type=click.Path(allow_dash=True),
        metavar="FILE",
        help="Diagnose collect_env output or an error message. - is standard input.",
    ),
    click.option("--share", is_flag=True, help="Print Markdown for a bug report, without names or tokens."),
    click.option("--fix", is_flag=True, help="Apply the cures that lie within the environment, as `install` would."),
    *DESCRIBED,
    *SOURCES,
)
@click.pass_obj
def doctor(console: Console, /, **options: Any) -> int:
    """Say why torch cannot use the GPU, in any environment.

    It examines the active environment, or another by --name or --prefix, whatever tool made it. Only --fix changes it.
    It exits 1 if it finds an error.
    """
    from envgen.workflows.doctor import doctor

    with showing_failed_checks(console):
        result = doctor(progress=console, **options)
    if result.markdown is None:
        _show_findings(console, result)
        _show_outcome(console, result)
    elif not console.as_json:
        console.line(result.markdown)
    console.result(result)
    return 0 if result.ok else 1


@command_line.command()
@takes(
    PACKAGES,
    click.option("--prefix", type=click.Path(), metavar="PATH", help="An environment, or its Python [the active one]."),
    click.option("--torch", metavar="VERSION", help="2.5, 2.5.1 or '>=2.4' [the nearest to the installed one]."),
    ACCELERATOR,
    click.option("--on-cpu", multiple=True, metavar="NAME", help="Let this package do without the GPU."),
    click.option("--dry-run", is_flag=True, help="Only print the commands of pip, uv or conda that do the same."),
    click.option("--break-system-packages", is_flag=True, help="Change a Python that is marked EXTERNALLY-MANAGED."),
    *DESCRIBED,
    *SOURCES,
    REQUIRE_GPU,
    FORCE_UNDER_JOBS,
)
@click.pass_obj
def install(console: Console, /, **options: Any) -> None:
    """Put the right torch into an environment that another tool made.

    It installs PACKAGES too, moves as little else as it can, and verifies. A failure restores every file.
    """
    from envgen.workflows.install import install

    with showing_failed_checks(console):
        mended = install(progress=console, **options)
    if not mended.changed:
        console.step("Installed", f"already: torch {mended.target.torch}+{mended.target.accelerator}")
    if mended.verification:
        views.show_verdict(console, mended.verification, is_own=False)
    elif mended.changed:
        console.step("Dry run", "nothing was changed; these commands make the same change")
        for command in mended.commands:
            console.line(command)
    console.result(mended)


def _show_findings(console: Console, result: Diagnosed) -> None:
    from envgen.workflows.doctor import CHECKS_LABEL

    for label, text in result.examined.items():
        # The outcome, which comes last, reports the checks.
        if label != CHECKS_LABEL:
            console.step(label, text)
    for finding in result.findings:
        console.step(finding.severity.capitalize(), f"{finding.message} [{finding.code}]")
        console.step("  Seen", "\n".join(finding.evidence))
        console.step("  Remedy", finding.remedy)


def _show_outcome(console: Console, result: Diagnosed) -> None:
    verification = result.verification
    if result.ok and verification and verification.status != "failed":
        views.show_verdict(console, verification, is_own=False)
        return
    outcome = views.count_of_errors(result.findings)
    if result.ok and result.prefix and not verification:
        outcome += "; torch was not run (--deep does)"
    console.step("Result", outcome)
