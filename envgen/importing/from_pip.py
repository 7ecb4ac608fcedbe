"""Converting a pip entry: it becomes a package of the request, a constraint or a preference, or is dropped."""

from __future__ import annotations

import re

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.errors import BadInput
from envgen.importing.draft import Certainty, Draft, DraftRequirement, variant_in
from envgen.importing.model import PipEntry
from envgen.importing.pip_entry import parse_entry
from envgen.resolve.names import in_family, kind_of, package_meant_by
from envgen.resolve.packages import normalise, parse_package

#: The marker for each kind of package that exists for one system only.
SYSTEM_MARKERS = {"windows": 'sys_platform == "win32"', "macos": 'sys_platform == "darwin"'}
OWN_CUDA_REASON = "torch brings the CUDA libraries of the build that is chosen"
LOCAL_REASON = "it belongs to the author's conda or system, and not to the project"


def convert_pip_entry(draft: Draft, entry: PipEntry) -> None:
    """Add a requirement, a URL or a path to the draft, or report why it is dropped."""
    requirement = parse_entry(draft, entry)
    if requirement is None:
        return
    if requirement.name:
        convert_requirement(draft, requirement, transitive=entry.transitive, constraint=entry.constraint)
    else:
        _add_checked(draft, requirement)


def convert_requirement(
    draft: Draft, requirement: DraftRequirement, *, transitive: bool | None = None, constraint: bool = False
) -> None:
    """Add a named requirement to the draft. The keywords are as in `PipEntry`."""
    contents = draft.contents
    requirement = _with_pypi_name(draft, requirement)
    if requirement.package == "python":
        contents.python = requirement.line, re.sub(r"^(==\d\.\d+)$", r"\1.*", str(requirement.specifier))
        return
    kind = kind_of(requirement.name, draft.typed)
    if _drop_if_leftover(draft, requirement, kind):
        return
    if kind in SYSTEM_MARKERS and not requirement.marker:
        requirement = replace(requirement, marker=SYSTEM_MARKERS[kind])
        reason = f"it exists for one system only, so it gets the marker {requirement.marker}"
        contents.note(requirement.line, "changed", reason)

    is_built_for_torch = in_family(requirement.name) or kind == "bound"
    if is_built_for_torch or not draft.indexes:
        requirement = _as_public_release(draft, requirement)

    may_be_preference = not (is_built_for_torch or requirement.url)
    if constraint:
        draft.constraints.append(requirement)
    elif may_be_preference and transitive:
        draft.add_preference(requirement, "it was installed for another package")
    elif may_be_preference and transitive is None and contents.exported and kind == "dependency":
        draft.add_preference(requirement, "it is usually installed for another package")
    else:
        _add_checked(draft, requirement)


def _with_pypi_name(draft: Draft, requirement: DraftRequirement) -> DraftRequirement:
    if requirement.package == "pytorch":
        name = "torch"
    elif re.fullmatch(r"dgl-cu(da)?[\d-]+", normalise(requirement.name)):
        name = "dgl"
    elif meant := None if requirement.url else package_meant_by(requirement.name):
        name = meant
        # Such a version is that of the placeholder on PyPI.
        if (requirement.pin or "").startswith("0.0") or name == "pillow":
            requirement = replace(requirement, specifier=SpecifierSet())
    else:
        return requirement
    draft.contents.note(requirement.line, "changed", f"on PyPI it is {name}")
    return replace(requirement, name=name)


def _drop_if_leftover(draft: Draft, requirement: DraftRequirement, kind: str) -> bool:
    """Return whether the package belongs to the author's CUDA or system, and if so report that it is dropped."""
    name = requirement.package
    if kind == "cuda" and (name != "triton" or requirement.pin):
        if re.match(r"nvidia-cuda-runtime|cudatoolkit$|pytorch-cuda$", name):
            draft.hint(Certainty.LEFTOVER, requirement.line, variant_in(f"cu{requirement.pin}"))
        reason = OWN_CUDA_REASON
    elif kind == "local":
        reason = LOCAL_REASON
    elif kind == "stdlib" and not requirement.url:
        reason = "it is a part of Python"
    elif kind in SYSTEM_MARKERS and not requirement.marker and draft.contents.exported:
        reason = "it exists only for the author's system"
    else:
        return False
    draft.contents.note(requirement.line, "dropped", reason)
    return True


def _as_public_release(draft: Draft, requirement: DraftRequirement) -> DraftRequirement:
    """Remove the local tag and, for torch and its companions, the suffix of a pre- or post-release."""
    line = requirement.line
    text = str(requirement.specifier).replace("===", "==")
    if tag := re.search(r"\+([\w.-]+)", text):
        _hint_from_tag(draft, requirement, tag[1].lower())
        draft.contents.note(line, "changed", "its local tag is left out, because it names the author's build")
        text = re.sub(r"\+[\w.-]+", "", text)
    if in_family(requirement.name):
        text, suffixes = re.subn(r"(?<=\d)(a|b|rc|\.dev|\.post)\d+(\.dev\d+)?", "", text)
        if suffixes:
            draft.contents.note(line, "changed", "envgen installs releases, so it is the one of the same number")
    try:
        return replace(requirement, specifier=SpecifierSet(text))
    except ValueError:
        return requirement


def _hint_from_tag(draft: Draft, requirement: DraftRequirement, tag: str) -> None:
    if not in_family(requirement.name):
        draft.hint(Certainty.INDEX, requirement.line, variant_in(tag))
        return
    # With a marker, a CPU build may be meant only for the systems that have no CUDA.
    if tag.startswith("cpu") and not requirement.marker:
        draft.hint(Certainty.TAG, requirement.line, "cpu")
    draft.hint(Certainty.TAG, requirement.line, variant_in(tag))


def _add_checked(draft: Draft, requirement: DraftRequirement) -> None:
    try:
        parse_package(requirement.text)
    except BadInput as error:
        raise requirement.line.error("cannot be a package of a request", error.remedy) from error
    draft.add_for_pip(requirement)
