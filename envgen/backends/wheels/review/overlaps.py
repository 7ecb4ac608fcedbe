"""Wheels that own the same libraries. No solver objects to them, and the one that is installed last wins."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations

from msgspec import Struct

from envgen.backends.wheels.review.inspector import is_cuda_toolkit
from envgen.backends.wheels.review.solution import Solution
from envgen.matrix.builds import TRITON
from envgen.native.model import GpuCode, Needs
from envgen.resolve.names import packages_with
from envgen.resolve.package_rules import is_essential_wheel
from envgen.sources.listings import Listing

_CUDA_SUFFIX = re.compile(r"-cu(\d\d)$")
_TOP_LEVEL_EXTENSION = re.compile(r"\w+\.((abi3|cpython-[\w-]+)\.so|([\w-]+\.)?pyd)")


class Overlap(Struct, frozen=True):
    """Two wheels with different files at the same path, of which one is left out."""

    kept: str
    dropped: str
    #: What they share: one of the paths, or else a description.
    shared: str

    @property
    def reason(self) -> str:
        return f"{self.dropped} is left out: it would overwrite {self.shared}, and {self.kept} takes its place."


def find_overlaps(solution: Solution) -> list[Overlap]:
    """Return the wheels to leave out, so that no two that remain overlap."""
    overlaps: dict[str, Overlap] = {}
    for first, second, shared in (*_runtime_pairs(solution), *_other_pairs(solution), *_opencv_pairs(solution)):
        if first not in overlaps and second not in overlaps:
            kept, dropped = _keep_one(first, second, solution)
            overlaps[dropped] = Overlap(kept, dropped, shared)
    return list(overlaps.values())


def shared_library_warnings(solution: Solution, dropped: Collection[str]) -> Iterator[str]:
    """Yield a warning for each two unrelated wheels that have different libraries at one path."""
    listings = {name: listing for name, listing in _compiled_listings(solution).items() if name not in dropped}
    for first, second, path in _pairs_among(listings):
        yield (
            f"{first} and {second} have different files at {path}, and the one that is installed last wins. "
            "If either fails to load, pin another version of it, or give it an environment of its own."
        )


def needs_of_dropped_runtime(overlap: Overlap, solution: Solution) -> Needs | None:
    """Return the CUDA that a dropped wheel of NVIDIA's stands for, if the request cannot do without that wheel."""
    name = overlap.dropped
    suffix = _CUDA_SUFFIX.search(name)
    if not (suffix and solution.candidate.uses_cuda and overlap.kept in solution.torch_parts):
        return None
    is_essential = is_essential_wheel(name, solution.matrix)
    entry = solution.entries[name]
    if name in solution.requested - solution.on_cpu or (is_essential and solution.required.intersection(entry.via)):
        return Needs(name, entry.release or "0", code=(GpuCode(cuda=suffix[1]),), links_torch_cuda=True)
    return None


def _runtime_pairs(solution: Solution) -> Iterator[tuple[str, str, str]]:
    """Yield the overlapping wheels of the runtime. Only builds of one library can be: for two CUDAs, or of Triton."""
    by_library: dict[str, list[str]] = {}
    for name in filter(is_cuda_toolkit, solution.wheels):
        library = TRITON if TRITON in name.split("-") else _CUDA_SUFFIX.sub("", name)
        by_library.setdefault(library, []).append(name)
    for names in by_library.values():
        for first, second in combinations(names, 2):
            listings = {name: solution.inspector.listing(solution.wheels[name]) for name in (first, second)}
            if all(listings.values()):
                yield from _pairs_among({name: listing for name, listing in listings.items() if listing})
            elif _CUDA_SUFFIX.search(first) and _CUDA_SUFFIX.search(second):
                # Where the lists cannot be had without the downloads, such wheels are known to share a directory.
                yield first, second, "the same library for another CUDA"


def _other_pairs(solution: Solution) -> Iterator[tuple[str, str, str]]:
    """Yield the wheels that are builds of one module. Unrelated ones cannot take each other's place."""
    listings = _compiled_listings(solution)
    packages = {directory.partition("/")[0] for listing in listings.values() for directory in listing.packages}

    def in_modules(listing: Listing) -> Listing:
        binaries = {
            path: binary
            for path, binary in listing.binaries.items()
            if path.partition("/")[0] in packages or _TOP_LEVEL_EXTENSION.fullmatch(path)
        }
        return Listing(binaries, listing.packages)

    return _pairs_among({name: in_modules(listing) for name, listing in listings.items()})


def _opencv_pairs(solution: Solution) -> Iterator[tuple[str, str, str]]:
    """Yield the builds of OpenCV. Those of different years name their library differently, and clash all the same."""
    names = [name for name in packages_with("cv2") if name in solution.compiled]
    for first, second in combinations(names, 2):
        if all(solution.inspector.listing(solution.wheels[name]) for name in (first, second)):
            yield first, second, "cv2"


def _compiled_listings(solution: Solution) -> dict[str, Listing]:
    listings = {name: solution.inspector.listing(wheel) for name, wheel in solution.compiled.items()}
    return {name: listing for name, listing in listings.items() if listing}


def _pairs_among(listings: Mapping[str, Listing]) -> Iterator[tuple[str, str, str]]:
    """Yield each two wheels that have different libraries at one path, and the first such path."""
    owners: dict[str, list[str]] = {}
    for name, listing in listings.items():
        for path in listing.binaries:
            owners.setdefault(path, []).append(name)
    first_paths: dict[tuple[str, str], str] = {}
    for path in sorted(owners):
        for first, second in combinations(owners[path], 2):
            if listings[first].binaries[path] != listings[second].binaries[path]:
                first_paths.setdefault((first, second), path)
    for (first, second), path in first_paths.items():
        yield first, second, path


def _keep_one(first: str, second: str, solution: Solution) -> tuple[str, str]:
    """Return the wheel to keep, and the other."""
    if _merits(first, second, solution) >= _merits(second, first, solution):
        return first, second
    return second, first


def _merits(name: str, rival: str, solution: Solution) -> tuple[int, ...]:
    """Return a sort key for the wheel that best serves the users of both."""
    if is_cuda_toolkit(name):
        return name in solution.torch_parts, name in solution.required
    own, other = (solution.inspector.listing(solution.wheels[wheel]) for wheel in (name, rival))
    assert own and other
    is_same_release = solution.entries[name].version == solution.entries[rival].version
    has_more_modules = own.packages > other.packages and (is_same_release or rival not in solution.requested)
    size = sum(binary.size for binary in own.binaries.values())
    return _suits_machine(name, solution), has_more_modules, name in solution.requested, size


def _suits_machine(name: str, solution: Solution) -> int:
    """Return 1 for a wheel whose GPU code runs, -1 for one whose GPU code is of no use, and 0 for one without any."""
    if not solution.candidate.uses_cuda or name in solution.on_cpu:
        return -1 if solution.matrix.twin_of(name) else 0
    needs = solution.needs.get(name)
    if needs is None or not needs.code:
        return 0
    fit = solution.fit_of(needs)
    # A requested wheel that does not fit is kept all the same, to be cured or refused.
    return 1 if name in solution.required or not fit.violations else -1
