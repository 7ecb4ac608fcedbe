"""Remedies that lie within the environment, in the form in which `doctor --fix` applies them."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct


class Cure(Struct, frozen=True, kw_only=True):
    """A change of the environment's packages."""

    #: Whether torch and its companions are to be replaced by a build that runs.
    torch: bool = False
    #: Requirements to meet.
    install: tuple[str, ...] = ()
    #: The names of the packages to move to their newest release.
    upgrade: tuple[str, ...] = ()
    #: The names of the packages to remove. One that `install` asks for is installed again.
    remove: tuple[str, ...] = ()


class Remedy(str):
    """The text of a remedy, which also knows its cure."""

    __slots__ = ("cure",)
    cure: Cure


def with_cure(text: str, cure: Cure) -> Remedy:
    remedy = Remedy(text)
    remedy.cure = cure
    return remedy


def cure_of(remedy: str) -> Cure | None:
    return remedy.cure if isinstance(remedy, Remedy) else None


def extended(remedy: str, text: str) -> str:
    """Return the remedy with further text, and with the same cure."""
    cure = cure_of(remedy)
    return with_cure(remedy + text, cure) if cure else remedy + text


def joined(cures: Iterable[Cure]) -> Cure:
    """Return the one cure that does what all of them do."""
    cures = list(cures)
    return Cure(
        torch=any(cure.torch for cure in cures),
        install=tuple(dict.fromkeys(text for cure in cures for text in cure.install)),
        upgrade=tuple(dict.fromkeys(name for cure in cures for name in cure.upgrade)),
        remove=tuple(dict.fromkeys(name for cure in cures for name in cure.remove)),
    )
