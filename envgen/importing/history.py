"""How old a project is, by its git history."""

from __future__ import annotations

import os
import re
import subprocess
from datetime import date, timedelta
from pathlib import Path

from msgspec import Struct

#: A project that has changed within this time counts as current, and gets today's packages.
_CURRENT = timedelta(days=365)


class History(Struct, frozen=True):
    #: The day on which the list of dependencies was last committed.
    day: str
    #: Whether that list or the project's Python code has changed of late.
    is_current: bool
    is_shallow: bool


def is_recent(day: str) -> bool:
    return day >= (date.today() - _CURRENT).isoformat()


def date_sentence(day: str, event: str) -> str:
    """Return what a run says of a date that it has chosen. `event` is what happened on that day."""
    return f"{event} on {day}, so the packages are of that day; --as-of none takes today's"


def read_history(file: Path, *beside: Path) -> History | None:
    """Return the history of a list of dependencies and of the files beside it, or None if git cannot tell."""
    day = _last_commit(file.parent, *(f":(literal){path.name}" for path in (file, *beside)))
    if day is None:
        return None
    code = _last_commit(file.parent, ":(top)*.py") or day
    is_shallow = _git(file.parent, "rev-parse", "--is-shallow-repository") == "true"
    return History(day, is_recent(max(day, code)), is_shallow)


def _last_commit(directory: Path, *paths: str) -> str | None:
    day = _git(directory, "log", "-1", "--no-show-signature", "--format=%ad", "--date=short", "--", *paths)
    return day if re.fullmatch(r"\d{4}-\d\d-\d\d", day) else None


def _git(directory: Path, *arguments: str) -> str:
    # Checking signatures and fetching are the ways in which a repository's settings make `git log` run a program.
    variables = {**os.environ, "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    try:
        ran = subprocess.run(["git", *arguments], cwd=directory, env=variables, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return ran.stdout.decode(errors="replace").strip()
