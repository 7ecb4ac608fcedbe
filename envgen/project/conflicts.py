"""The two sides of a file that a git merge has left with conflict markers."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from msgspec import Struct

from envgen.errors import BadInput
from envgen.text import decode

_CONFLICT = re.compile(
    r"^<{7} .*\n(?P<ours>(?:(?![<|=>]{7}).*\n)*)"
    r"(?:\|{7}.*\n(?P<base>(?:(?![<|=>]{7}).*\n)*))?"
    r"={7}\n(?P<theirs>(?:(?![<|=>]{7}).*\n)*)>{7} .*\n?",
    re.MULTILINE,
)


class Sides(Struct, frozen=True):
    """Each has what git could merge, and one side of every conflict."""

    ours: str
    theirs: str


def sides_of(text: str, path: Path) -> Sides:
    sides = Sides(_CONFLICT.sub(r"\g<ours>", text), _CONFLICT.sub(r"\g<theirs>", text))
    if re.search(r"^(<{7} |={7}$|>{7} )", sides.ours + sides.theirs, re.MULTILINE):
        raise BadInput(
            f"{path} has conflict markers that do not pair up.", "Restore them: git checkout --merge -- FILE"
        )
    return sides


def common_ancestor(text: str, path: Path) -> str | None:
    """Return the file as it was before both sides changed it, if its markers or git can tell."""
    if all(conflict["base"] is not None for conflict in _CONFLICT.finditer(text)):
        return _CONFLICT.sub(r"\g<base>", text)
    command = ["git", "-c", "core.fsmonitor=false", "cat-file", "blob", f":1:./{path.name}"]
    try:
        shown = subprocess.run(command, cwd=path.parent, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return decode(shown.stdout, str(path))
