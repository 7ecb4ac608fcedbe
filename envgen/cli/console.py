"""Printing: labelled lines for people, or one JSON object for programs."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import textwrap
import time
from typing import TYPE_CHECKING, Any

import click

from envgen.errors import EnvgenError, mask_secrets, redact
from envgen.text import size_text

if TYPE_CHECKING:
    from envgen.cli.display import WorkDisplay

FORMAT = 1
_MARGIN = 10
_COLOURS = {"Warning": "yellow", "Error": "red", "Failed": "red", "Verified": "green"}
#: The labels of lines that hold a path to be copied.
_UNWRAPPED = ("Use it", "or", "Commit", "Go back")
_COMMAND = re.compile(r"  (envgen|git|uv|sudo|export|\w*(conda|mamba)|.*python\S* -m) ")
_QUOTED = re.compile(r"`[^`]+`")
#: Stands for a space at which a line must not break. No printable text has it.
_JOINER = "\0"
#: How often, in seconds, a download is reported to a log.
_LOG_INTERVAL = 15


class Console:
    """The terminal, as a `Progress`. With `as_json`, all but the result goes to standard error."""

    def __init__(self) -> None:
        self.as_json = False
        #: Whether standard output is kept for a file's text.
        self.exporting = False
        self._display: WorkDisplay | None = None
        self._logged = time.monotonic()
        self._last_line = ("", "")

    def step(self, label: str, text: str) -> None:
        self._labelled(label, text, to_stderr=self.as_json or self.exporting)

    def warn(self, text: str) -> None:
        # Locking can start again with what it has learnt, and come to the same warning.
        if self._last_line != ("Warning", text):
            self._labelled("Warning", text, to_stderr=True)

    def working(self, text: str, done: int = 0, total: int = 0) -> None:
        text = _printable(redact(text))
        if sys.stderr.isatty():
            if self._display is None:
                from envgen.cli.display import WorkDisplay

                self._display = WorkDisplay()
            self._display.show(text, done, total)
        elif total and time.monotonic() - self._logged > _LOG_INTERVAL:
            self._logged = time.monotonic()
            self._labelled("", f"{text}: {size_text(done) if done else 0} of {size_text(total)}", to_stderr=True)

    def rest(self) -> None:
        """Clear the line of work under way."""
        if self._display:
            self._display.close()
            self._display = None

    def line(self, text: str = "") -> None:
        self.rest()
        click.echo(text, err=self.as_json)

    def result(self, fields: Any) -> None:
        import msgspec

        if self.as_json:
            self.rest()
            document = {"format": FORMAT, **msgspec.to_builtins(fields, enc_hook=os.fspath)}
            click.echo(mask_secrets(json.dumps(document, indent=2)))

    def error(self, error: EnvgenError) -> None:
        self._labelled("Error", error.message, to_stderr=True)
        self._labelled("Remedy", error.remedy, to_stderr=True)
        fields = {"code": error.code, "causes": error.causes, "message": error.message, "remedy": error.remedy}
        self.result({"error": fields, **error.details})

    def _labelled(self, label: str, text: str, to_stderr: bool) -> None:
        self.rest()
        if label:
            self._last_line = (label, text)
        lines = [_printable(line) for line in redact(text).splitlines()]
        stream = sys.stderr if to_stderr else sys.stdout
        if stream.isatty() and label not in _UNWRAPPED:
            lines = wrapped(lines)
        head = label.ljust(_MARGIN)
        if not os.environ.get("NO_COLOR"):
            head = click.style(head, fg=_COLOURS.get(label), bold=True)
        click.echo(head + ("\n" + " " * _MARGIN).join(lines), err=to_stderr)


def _printable(line: str) -> str:
    """Blank out control characters. Text from files and servers must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in line)


def terminal_width() -> int:
    return min(shutil.get_terminal_size().columns, 120) - 1


def wrapped(lines: list[str], margin: int = _MARGIN) -> list[str]:
    """Wrap the lines to the terminal's width. A command stays whole, to be copied: indented, or in backquotes."""
    wrapper = textwrap.TextWrapper(max(terminal_width() - margin, 30), break_long_words=False, break_on_hyphens=False)
    result = []
    for line in lines:
        joined = _QUOTED.sub(lambda quoted: quoted[0].replace(" ", _JOINER), line)
        wrapper.subsequent_indent = line[: len(line) - len(line.lstrip())]
        result += [line] if _COMMAND.match(line) else [part.replace(_JOINER, " ") for part in wrapper.wrap(joined)]
    return result
