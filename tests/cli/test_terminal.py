"""What a real terminal of 80 columns shows."""

import os
import re
import subprocess

import pytest

from tests.support.running import ADA, ENVGEN, OWN_PYTHON

pytestmark = pytest.mark.linux


def on_terminal(*arguments):
    import pty

    reader, writer = pty.openpty()
    variables = {**os.environ, "COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "1"}
    output = b""
    with subprocess.Popen([*ENVGEN, *arguments], stdout=writer, stderr=writer, env=variables):
        os.close(writer)
        try:
            while chunk := os.read(reader, 4096):
                output += chunk
        except OSError:
            os.close(reader)
    return output.decode()


def lasting_lines(output):
    """Return the lines that stay on the screen."""
    output = re.sub(r"(?s)\x1b\[\?25l.*?\x1b\[\?25h\r?(\x1b\[1A\x1b\[2K)*", "", output)
    return output.splitlines()


def test_only_paths_and_commands_are_wider_than_the_terminal(pypi, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", pypi.url)
    commands = [("create", "-n", "env", *ADA, *OWN_PYTHON), ("add", "six"), ("list",), ("verify",), ("why", "torch")]
    for command in commands:
        lines = lasting_lines(on_terminal(*command))
        assert lines
        for line in lines:
            assert len(line) <= 80 or re.fullmatch(r"(Use it|Python|Installed)? +(source )?\S+", line), line
            assert line.count("`") % 2 == 0, line


def test_a_long_download_has_a_progress_bar(pypi, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", pypi.url)
    on_terminal("lock", "-n", "env", *ADA, *OWN_PYTHON)
    (torch,) = pypi.folder.glob("torch-2.16.0-*linux*")
    pypi.faults[torch.name] = ["drip"]
    assert re.search(r"\u2501.*\d/[\d.]+ kB", on_terminal("create", *ADA))
