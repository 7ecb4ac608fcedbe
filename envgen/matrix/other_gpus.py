"""The tables about AMD's and Intel's GPUs, and about the releases of JetPack."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct

#: The words of a name that do not tell two models apart.
_FILLERS = frozenset(("amd", "ati", "intel", "radeon", "r", "tm", "graphics", "gpu", "series", "instinct", "arc", "rx"))


class Card(Struct, frozen=True, kw_only=True):
    """A model of GPU. One without a name only lists further PCI ids."""

    name: str
    pci_ids: str
    #: `discrete` or `integrated`.
    kind: str

    @property
    def is_built_in(self) -> bool:
        return self.kind == "integrated"


class AmdCard(Card, frozen=True):
    gfx: str


class IntelCard(Card, frozen=True):
    family: str
    #: `validated` by PyTorch, `unlisted` or `unsupported`.
    support: str
    #: The first release series of torch for each system. It is empty if there is none.
    first_linux: str
    first_windows: str

    @property
    def chip(self) -> str:
        """Its family as a host records it. Some families have validated models and others."""
        return f"{self.family}, not validated" if self.support == "unlisted" else self.family


class GfxGap(Struct, frozen=True):
    """Targets that do not work with a range of ROCm versions, although torch is compiled for them."""

    targets: str
    rocm: str
    cause: str
    why: str


class GfxOverride(Struct, frozen=True):
    """Targets that are known to run another one's code, with this HSA_OVERRIDE_GFX_VERSION."""

    targets: str
    runs_as: str
    version: str
    rocm: str


class JetPack(Struct, frozen=True):
    """The first release of JetPack with a CUDA level."""

    jetpack: str
    #: The starts of the versions of L4T, and of the driver, that come with it.
    l4t: str
    driver: str
    cuda: str
    capabilities: str


_Card = TypeVar("_Card", bound=Card)


def cards_with_id(device: str, cards: Sequence[_Card]) -> list[_Card]:
    return [card for card in cards if device.lower() in card.pci_ids.split()]


def cards_named(name: str, cards: Sequence[_Card]) -> list[_Card]:
    """Return the models of that name. Whole names are compared, since an RX 6800 and an RX 6800M are other chips."""
    key = _key(name)
    return [card for card in cards if key and _key(card.name) == key]


def _key(name: str) -> str:
    words = re.findall(r"[a-z]+|\d+", name[:200].lower())
    return "".join(word for word in words if word not in _FILLERS)
