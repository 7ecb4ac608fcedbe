"""The request while it is being put together."""

from __future__ import annotations

import re
from enum import IntEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.importing.model import CondaEntry, Contents, Line
from envgen.importing.ranges import MAX_SPECIFIERS, overlap, specifier_text
from envgen.resolve.packages import normalise


class Certainty(IntEnum):
    """How surely a line tells the author's variant, the surest first."""

    TAG = 0
    BUILD = 1
    PACKAGE = 2
    INDEX = 3
    LEFTOVER = 4


class VariantHint(Struct, frozen=True):
    """A line that suggests which variant of torch the author used."""

    certainty: Certainty
    variant: str
    line: Line


class DraftRequirement(Struct, frozen=True):
    """A requirement or, if it has only `url`, a path or URL that names no project."""

    line: Line
    name: str = ""
    specifier: SpecifierSet = SpecifierSet()
    extras: frozenset[str] = frozenset()
    url: str = ""
    marker: str = ""

    @property
    def package(self) -> str:
        """The normalised name, or else the path or URL."""
        return normalise(self.name) or self.url

    @property
    def key(self) -> tuple[str, str]:
        """Requirements with the same key are merged."""
        return self.package, self.marker

    @property
    def pin(self) -> str | None:
        """The exact version that it asks for, if any."""
        for clause in self.specifier:
            if clause.operator == "==" and "*" not in clause.version:
                return clause.version
        return None

    @property
    def text(self) -> str:
        """Its entry in the request's `packages`."""
        if not self.name:
            return self.url
        text = self.name
        if self.extras:
            text += f"[{','.join(sorted(self.extras))}]"
        text += f" @ {self.url}" if self.url else specifier_text(self.specifier)
        if not self.marker:
            return text
        separator = " ; " if self.url else "; "
        return text + separator + self.marker


def variant_in(text: str) -> str | None:
    """Return the variant in a local tag, a build string or a URL: cu118, cuda11.8, cuda118, pt113cu116, rocm6.1."""
    if cuda := re.search(r"cu(?:da)?[-_]?(1\d|[89])\.?(\d)", text):
        return f"cu{cuda[1]}{cuda[2]}"
    other = re.search(r"rocm\d+(\.\d+)+|\bxpu\b", text)
    return other[0] if other else None


class Draft(Struct):
    """What the conversion has gathered for the request so far."""

    contents: Contents
    #: The directory that the request's paths are relative to.
    root: Path
    backend: str
    #: The indexes that the user trusts.
    indexes: tuple[str, ...]
    #: Whether a person wrote the list, rather than a tool.
    typed: bool = True
    #: By their keys.
    requirements: dict[tuple[str, str], DraftRequirement] = {}
    constraints: list[DraftRequirement] = []
    #: The request's `constraints`, for a file that it follows.
    bounds: list[str] = []
    #: The entries that stay conda packages, each with its spec, by the name on PyPI.
    conda: dict[str, list[tuple[CondaEntry, str]]] = {}
    prefer: dict[str, str] = {}
    hints: list[VariantHint] = []
    #: The line that asks for a CUDA compiler.
    compiler: Line | None = None

    def hint(self, certainty: Certainty, line: Line, variant: str | None) -> None:
        """Record that `line` suggests `variant`, if there is one."""
        # A project names CPU builds for its machines without a GPU. Following it must not cost the others theirs.
        if variant and not (variant == "cpu" and self.contents.followed):
            self.hints.append(VariantHint(certainty, variant, line))

    def add(self, requirement: DraftRequirement) -> None:
        """Add a requirement, merging it with an earlier one for the same package and marker."""
        if earlier := self.requirements.get(requirement.key):
            requirement = replace(
                requirement,
                specifier=self._merged_specifier(earlier, requirement),
                extras=earlier.extras | requirement.extras,
                url=requirement.url or earlier.url,
            )
        self.requirements[requirement.key] = requirement

    def add_for_pip(self, requirement: DraftRequirement) -> None:
        """As `add`. A followed file is the user's own, so its contradictions are refused, as pip and uv refuse them."""
        earlier = self.requirements.get(requirement.key)
        if self.contents.followed and earlier and not overlap(earlier.specifier, requirement.specifier):
            # In an environment.yml, pip does install over conda's package.
            is_condas = any(entry.line == earlier.line for entry in self.contents.conda)
            if not is_condas and earlier.specifier != requirement.specifier:
                problem = f"contradicts {earlier.line.shown[:80]!r} in {earlier.line.file.name}"
                raise requirement.line.error(problem, "Change or remove one of them.")
        self.add(requirement)

    def _merged_specifier(self, earlier: DraftRequirement, later: DraftRequirement) -> SpecifierSet:
        """Return what both allow. If they conflict the later wins, since it would have been installed last."""
        both = earlier.specifier & later.specifier
        if len(both) > MAX_SPECIFIERS:
            raise later.line.error(f"brings the specifiers on its package to more than {MAX_SPECIFIERS}")
        if earlier.specifier != later.specifier and not overlap(earlier.specifier, later.specifier):
            self.contents.note(earlier.line, "dropped", f"the later {later.text} takes its place")
            return later.specifier
        self.contents.note(later.line, "changed", "joined with an earlier entry for the same package")
        if pin := later.pin or earlier.pin:
            return SpecifierSet(f"=={pin}")
        return both

    def add_preference(self, requirement: DraftRequirement, why: str) -> None:
        """Keep a pinned version as a preference, without asking for its package."""
        line = requirement.line
        pin = requirement.pin
        if not pin:
            self.contents.note(line, "dropped", f"{why}, and has no exact version to prefer")
            return
        name = normalise(requirement.name)
        before = self.prefer.get(name, pin)
        if before != pin:
            self.contents.note(line, "changed", f"it is preferred in place of {before}")
        self.prefer[name] = pin
        self.contents.note(line, "preferred", f"{why}, so its version is taken where it is needed and fits")
