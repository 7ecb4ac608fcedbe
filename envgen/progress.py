"""How the lower layers tell what they are doing, since only the command line prints."""

from __future__ import annotations

from typing import Protocol


class Progress(Protocol):
    def step(self, label: str, text: str) -> None:
        """Something is settled: the machine, the build, the lock."""

    def warn(self, text: str) -> None:
        """Something that the user should know before going on."""

    def working(self, text: str, done: int = 0, total: int = 0) -> None:
        """What is under way, replacing the last such report. `done` and `total` count bytes."""


class Silent:
    def step(self, label: str, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass

    def working(self, text: str, done: int = 0, total: int = 0) -> None:
        pass
