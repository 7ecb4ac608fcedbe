"""The command line: parsing and printing, and no decisions."""

from __future__ import annotations

import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from envgen.cli import commands, doctor, downloads, importing, matrix, repository
from envgen.cli.console import Console
from envgen.cli.group import command_line
from envgen.errors import BadInput, EnvgenError, Interrupted, disk_errors_as

# Importing them adds their commands.
_MODULES = commands, doctor, downloads, importing, matrix, repository
#: By a pattern for the command and click's complaint.
_HINTS = {
    "command 'sync'": "`envgen create` installs what is locked.",
    " drop No such option:? '?--(dev|group)": "`envgen drop` takes a package out of its group too.",
    " doctor No such option:? '?--dry-run": "`envgen install --dry-run` shows which torch would come.",
}


def invoke(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    console = Console()
    try:
        with disk_errors_as(BadInput):
            try:
                return command_line.main(arguments, "envgen", standalone_mode=False, obj=console) or 0
            except click.exceptions.NoArgsIsHelpError as error:
                click.echo(error.format_message())
                return 0
            except click.UsageError as error:
                console.as_json = "--json" in arguments
                path = error.ctx.command_path if error.ctx else "envgen"
                hint = _hint(error.message, path)
                raise BadInput(error.format_message(), f"{hint}See `{path} --help`.") from error
            except (click.Abort, KeyboardInterrupt):
                raise Interrupted(
                    "Stopped. What was under way is undone.", "Run the command again. Downloads are kept, and go on."
                ) from None
    except EnvgenError as error:
        console.error(error)
        return error.exit_status
    finally:
        console.rest()


def main() -> NoReturn:
    # A scheduler's SIGTERM, a closed terminal, or Ctrl-Break on Windows, unwinds as Ctrl-C does.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = invoke(sys.argv[1:])
    # `run` passes on Windows' statuses, such as 0xC0000005 for a crash, which Python takes only as signed numbers.
    status -= 2**32 if status >= 2**31 else 0
    if threading.active_count() > 1:
        # A download that was given up may still be inside OpenSSL, which a normal exit frees under it.
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)
    # A last sweep for garbage would only delay the exit.
    gc.freeze()
    sys.exit(status)


def _hint(problem: str, command: str) -> str:
    """Return what the user may have meant, also by a habit from uv."""
    if "extra argument" not in problem:
        attempt = f"{command} {problem}"
        return next((f"{hint} " for pattern, hint in _HINTS.items() if re.search(pattern, attempt)), "")
    hint = "Name an environment with --name. "
    return f"`envgen drop` takes out a package. {hint}" if command.endswith(" remove") else hint
