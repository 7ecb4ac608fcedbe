"""The imported request's `torch`, its variant, and whether it needs the CUDA toolkit."""

from __future__ import annotations

import re

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.importing.draft import Certainty, Draft
from envgen.importing.model import Line
from envgen.importing.ranges import short_form
from envgen.matrix.loading import load_matrix
from envgen.resolve.names import in_family, is_paired

_VERSION_IN_COMMENT = re.compile(
    r"\b(py)?torch\w* ?[=>]=? ?\d|install\b.*torch|\b(python|cuda|pytorch) ?\d+\.\d", re.IGNORECASE
)
_MOST_COMMENTS = 5
#: The key of a requirement for torch that has no marker.
_TORCH = ("torch", "")


def choose_torch(draft: Draft, given: str | None) -> str | None:
    """Return the request's `torch`: that of --torch, or else the file's, which then leaves the packages."""
    if given:
        _override_torch(draft, given)
        return given

    contents = draft.contents
    family = [requirement for requirement in draft.requirements.values() if in_family(requirement.name)]
    if not any(requirement.specifier for requirement in family):
        comments = [line for line in contents.comments if _VERSION_IN_COMMENT.search(line.text)]
        for line in comments[:_MOST_COMMENTS]:
            contents.warn(line, "noted", "only a comment; --torch and --python pin what it names")
    if not any(requirement.package == "torch" for requirement in family):
        reason = "it is not asked for; envgen installs the one that suits the GPU and the packages"
        contents.note(Line("torch", contents.origin), "noted", reason)

    torch = draft.requirements.pop(_TORCH, None)
    if torch is None:
        return None
    version = short_form(torch.specifier)
    contents.note(torch.line, "moved", f'to torch = "{version}"' if version else "envgen always installs torch")
    return version


def _override_torch(draft: Draft, given: str) -> None:
    """Remove the file's torch, and the versions of the packages whose releases go with it."""
    requirements = list(draft.requirements.values())
    affected = [requirement for requirement in requirements if in_family(requirement.name)]
    torch = draft.requirements.get(_TORCH)
    given_release = given.partition("+")[0].removeprefix("==")
    if torch is None or torch.pin != given_release:
        affected += [requirement for requirement in requirements if is_paired(requirement.name)]

    for requirement in affected:
        if requirement.package == "torch":
            del draft.requirements[requirement.key]
            draft.contents.note(requirement.line, "changed", f"--torch {given} takes its place")
        elif requirement.specifier:
            draft.requirements[requirement.key] = replace(requirement, specifier=SpecifierSet())
            draft.contents.note(requirement.line, "changed", f"its version follows from --torch {given}")


def choose_variant(draft: Draft, given_torch: str | None) -> str | None:
    """Return the variant that the author used, such as cu118 or cpu, if the file tells and --torch names none."""
    if not draft.hints or "+" in (given_torch or ""):
        return None
    contents = draft.contents
    surest = min(hint.certainty for hint in draft.hints)
    first_lines = {hint.variant: hint.line for hint in reversed(draft.hints) if hint.certainty == surest}
    if len(first_lines) > 1:
        first_lines.pop("cpu", None)
    variant, line = list(first_lines.items())[-1]

    if variant == "cpu":
        reason = 'the request has accelerator = "cpu" and uses NO GPU; remove that line from it to use one'
        contents.warn(line, "moved", reason)
        return variant
    if cpu_lines := [hint.line for hint in draft.hints if hint.variant == "cpu"]:
        contents.note(cpu_lines[-1], "dropped", f"it asks for cpu, and another line for {variant}")
    if variant not in load_matrix().variants:
        contents.note(line, "noted", f"PyTorch has no builds for {variant}, so none is preferred")
        return None
    if len(first_lines) > 1 and surest > Certainty.PACKAGE:
        contents.note(line, "noted", "the file names several variants, so none is preferred")
        return None
    contents.note(line, "preferred", f"the author's {variant} is taken where it runs")
    return variant


def needs_toolkit(draft: Draft, variant: str | None) -> bool:
    """Return whether the file asks for a CUDA compiler that `toolkit = true` can supply."""
    line = draft.compiler
    if line is None or variant == "cpu":
        return False
    if variant and not load_matrix().has_nvcc(f"{variant[2:-1]}.{variant[-1]}"):
        reason = f"--toolkit has no nvcc for {variant}; what must be compiled needs one of your own, or a newer torch"
        draft.contents.warn(line, "noted", reason)
        return False
    draft.contents.note(line, "moved", "to toolkit = true, which adds the nvcc that matches the chosen torch")
    return True
