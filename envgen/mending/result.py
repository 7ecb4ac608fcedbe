"""What `install` and `doctor --fix` return."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct

from envgen.locking.changes import Change
from envgen.resolve.target import Target
from envgen.verification.report import Verification


class Mended(Struct, frozen=True, kw_only=True):
    """The result of `install`."""

    prefix: Path
    #: The build that the environment has, or would have, afterwards.
    target: Target
    dry_run: bool
    #: Whether the environment was, or would be, changed.
    changed: bool = False
    changes: tuple[Change, ...] = ()
    #: The commands of pip, uv or conda that make the same change.
    commands: tuple[str, ...] = ()
    #: None for a dry run.
    verification: Verification | None = None
    #: Where the user's files are that were in the way.
    kept: Path | None = None
