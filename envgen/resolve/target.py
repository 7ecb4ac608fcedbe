"""A chosen build, as users and scripts see it."""

from __future__ import annotations

from msgspec import Struct


class Target(Struct, frozen=True):
    """A chosen build, as users and scripts see it."""

    platform: str
    python: str
    torch: str
    accelerator: str
    #: Whose build it is, whichever mirror serves it.
    source: str
    packages: tuple[str, ...]
    reasons: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    #: By a package's name, the requirement that is installed in its place. An empty one leaves it out.
    substitutes: dict[str, str] = {}
