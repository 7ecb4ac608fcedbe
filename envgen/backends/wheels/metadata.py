"""A wheel's metadata: its extras, and the requirements that it has without declaring them for every install."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envgen.matrix.conditions import within
from envgen.matrix.tables import load_matrix
from envgen.resolve.packages import normalise
from envgen.sources.pages import Link
from envgen.sources.wheels import parse_requirements

#: The marker of a requirement under the extra by which a package says what torch it works with.
_TORCH_EXTRA = re.compile(r'extra == "(py)?torch"')


def provided_extras(metadata: bytes) -> set[str]:
    """Return the names of the wheel's extras. Old wheels name some only in their markers."""
    declared = re.findall(rb"^Provides-Extra: *([\w.-]+)", metadata, re.MULTILINE)
    in_markers = re.findall(rb"^Requires-Dist:.*?extra *== *['\"]([\w.-]+)", metadata, re.MULTILINE)
    return {normalise(extra.decode()) for extra in (*declared, *in_markers)}


def torch_limits(metadata: bytes) -> SpecifierSet:
    """Return the releases of torch that the wheel's `torch` extra allows."""
    limits = SpecifierSet()
    lines = re.findall(rb"\nRequires-Dist: *torch\b.*extra.*", metadata)
    for requirement in filter(_is_under_torch_extra, parse_requirements(b"".join(lines))):
        limits &= requirement.specifier
    return limits


def with_undeclared(link: Link, metadata: bytes) -> bytes:
    """Return the metadata with its undeclared requirements added, so that the solver honours them."""
    lines = "".join(f"Requires-Dist: {requirement}\n" for requirement in _undeclared(link, metadata))
    first_line, line_end, rest = metadata.partition(b"\n")
    return first_line + line_end + lines.encode() + rest


def _undeclared(link: Link, metadata: bytes) -> Iterator[str]:
    for row in load_matrix().pairings:
        if row.package == link.project and within(link.version.base_version, row.versions):
            yield row.requires
    # Below its lower bound, a package such as transformers switches torch off. An upper bound is left to the review:
    # the solver would meet it by going back to a release from before the bound was written down.
    lower_bounds = [str(clause) for clause in torch_limits(metadata) if clause.operator.startswith(">")]
    if lower_bounds:
        yield "torch" + ",".join(sorted(lower_bounds))


def _is_under_torch_extra(requirement: Requirement) -> bool:
    return normalise(requirement.name) == "torch" and bool(_TORCH_EXTRA.fullmatch(str(requirement.marker)))
