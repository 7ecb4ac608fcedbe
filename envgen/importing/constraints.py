"""pip's constraints. Each becomes part of a requirement, or else a constraint or a preference of the request."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.importing.draft import Draft, DraftRequirement
from envgen.importing.markers import all_of, ever_holds, holds
from envgen.importing.model import MAX_ENTRIES


def apply_constraints(draft: Draft) -> None:
    """Merge each constraint into the requirements for its package. If there are none, keep it as a preference."""
    by_package: dict[str, list[DraftRequirement]] = {}
    for requirement in draft.requirements.values():
        by_package.setdefault(requirement.package, []).append(requirement)

    constrained = 0
    for constraint in draft.constraints:
        line = constraint.line
        if requirements := by_package.get(constraint.package):
            constrained += len(requirements)
            if constrained > MAX_ENTRIES:
                raise line.error(f"brings the constrained entries to more than {MAX_ENTRIES:,}")
            _constrain(draft, constraint, requirements)
        elif constraint.package == "torch":
            draft.add(constraint)
        elif draft.contents.followed:
            draft.bounds.append(replace(constraint, extras=frozenset()).text)
        elif constraint.package in draft.prefer and not holds(line, constraint.marker):
            draft.contents.note(line, "dropped", "a preference can have no marker, and its package already has one")
        else:
            draft.add_preference(constraint, "it only constrains a package that is not asked for")


def _constrain(draft: Draft, constraint: DraftRequirement, requirements: Sequence[DraftRequirement]) -> None:
    line = constraint.line
    applied = False
    for requirement in requirements:
        marker = all_of(line, requirement.marker, constraint.marker)
        if marker == requirement.marker or ever_holds(line, marker):
            draft.add_for_pip(replace(constraint, name=requirement.name, marker=marker))
            applied = True
    if not applied:
        draft.contents.note(line, "dropped", "its marker holds nowhere that its package is asked for")
    elif constraint.marker:
        draft.contents.note(line, "moved", "to packages, where it constrains its package wherever its marker holds")
