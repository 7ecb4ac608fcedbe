"""A wheel's metadata: its extras, and the requirements that it has without declaring them for every install."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.lockfiles.requirements import LockedRequirement
from envgen.matrix.conditions import within
from envgen.matrix.loading import load_matrix
from envgen.matrix.packages import Pairing
from envgen.resolve.packages import normalise, parse_package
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


def pairings_of(name: str, version: str) -> list[Pairing]:
    """Return the matrix's rows for what this release needs without declaring it."""
    rows = [row for row in load_matrix().pairings if row.package == name]
    return [row for row in rows if within(Version(version).base_version, row.versions)]


def unmet_pairings(entries: Sequence[LockedRequirement]) -> Iterator[str]:
    """Yield the undeclared requirements of the solved packages that the solution does not meet."""
    solved = {entry.name: entry.version for entry in entries}
    for entry in entries:
        for row in pairings_of(entry.name, entry.version) if entry.version else ():
            needed = parse_package(row.requires)
            version = solved.get(needed.name or "")
            # A package without a version is one that the environment has already.
            if needed.name not in solved or (version and not within(Version(version).base_version, needed.specifier)):
                yield row.requires


def _undeclared(link: Link, metadata: bytes) -> Iterator[str]:
    for row in pairings_of(link.project, str(link.version)):
        yield row.requires
    # Below its lower bound, a package such as transformers switches torch off. An upper bound is left to the review:
    # the solver would meet it by going back to a release from before the bound was written down.
    lower_bounds = [str(clause) for clause in torch_limits(metadata) if clause.operator.startswith(">")]
    if lower_bounds:
        yield "torch" + ",".join(sorted(lower_bounds))


def _is_under_torch_extra(requirement: Requirement) -> bool:
    return normalise(requirement.name) == "torch" and bool(_TORCH_EXTRA.fullmatch(str(requirement.marker)))
