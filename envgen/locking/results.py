"""What `plan`, `render` and `lock` return."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from envgen.locking.select import Selection
from envgen.locking.summary import with_reasons
from envgen.resolve.target import Target


class Planned(Struct, frozen=True):
    """The builds that were chosen."""

    #: One for each build that the machines need.
    targets: tuple[Target, ...]


class Written(Planned, frozen=True):
    """The builds that were chosen, and where their files are."""

    #: Each target's lock directory.
    folders: tuple[Path, ...]


def written_result(selections: Sequence[Selection], shared_reasons: Sequence[str]) -> Written:
    """Return one target for each lock, as it was explained to the first host that takes it."""
    targets: dict[Path, Target] = {}
    for selection in selections:
        targets.setdefault(selection.lock.path, selection.target)
    return Written(with_reasons(list(targets.values()), shared_reasons), tuple(targets))
