"""The kinds of environment: virtual ones and conda's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol


class EnvironmentKind(Protocol):
    """How an environment of one kind is placed and used. It has no state, and installs nothing."""

    def default_prefix(self, name: str) -> Path:
        """Return where an environment of this name goes, unless the user says otherwise."""

    def python(self, prefix: Path) -> Path:
        """Return the environment's interpreter."""

    def environ(self, prefix: Path) -> Mapping[str, str]:
        """Return the process environment that activation would give."""

    def activation_files(self) -> Sequence[str]:
        """Return the paths, from the prefix, of the files that hold the variables which activation sets."""

    def change_variables(self, prefix: Path, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        """Make those files set the variables `after`, in place of those `before`."""

    def activate_command(self, prefix: Path) -> str:
        """Return the command that activates the environment in the user's shell."""

    def register(self, prefix: Path, listed: bool) -> None:
        """Tell other tools that the environment has come or gone."""


def kind_of(backend: str) -> EnvironmentKind:
    """Return the kind of environment that a backend makes. Each kind is a module."""
    if backend == "pip":
        from envgen.environments import venv

        return venv
    from envgen.environments import conda

    return conda
