"""What `--nearest` does: find the closest build that suits the GPU, and rewrite the request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.host.model import Host
from envgen.matrix.builds import ANY_ROCM
from envgen.matrix.conditions import within
from envgen.matrix.tables import Matrix
from envgen.resolve.constraints import Constraints
from envgen.resolve.evaluation import allowed_releases, running_builds
from envgen.resolve.extensions import extension_named, overlap, row_to_compile
from envgen.resolve.names import is_paired
from envgen.resolve.nearest_search import Move, closest_move, fully_supports
from envgen.resolve.packages import UserRequirement, parse_package, with_specifier
from envgen.resolve.pairings import torch_pairings
from envgen.resolve.request import AUTO, Request
from envgen.resolve.request_values import parse_version_range

#: The packages that torch has taken in, and the releases that contain them.
_PARTS_OF_TORCH = {"functorch": ">=1.13"}


def nearest(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix, in_full: bool = False) -> Move | None:
    """Return the move to the closest build that runs or, with `in_full`, fully supports the GPUs.

    A CUDA build from an allowed source is preferred. A CPU build needs no such preference:
    where it is unavailable, locking finds a stand-in of the same release.
    """
    if constraints.allowed_sources:
        from_allowed_sources = replace(constraints, sources=constraints.allowed_sources)
        move = closest_move(hosts, from_allowed_sources, matrix, in_full)
        if move and move.build.accelerator.is_cuda and not move.left_out:
            return move
    return closest_move(hosts, constraints, matrix, in_full)


def needed_move(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> Move | None:
    """Return the move that `--nearest` makes.

    Return None if the request already suits the GPUs, or if a package would have to be left out.
    """
    if not allowed_releases(constraints, matrix):
        return None
    move = nearest(hosts, constraints, matrix, in_full=True)
    if move is None or move.left_out:
        return None

    is_move_available = move.build.accelerator.is_cuda and move.build.source in constraints.allowed_sources
    return None if _suits(hosts, constraints, matrix, must_be_available=is_move_available) else move


def late_release(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> str | None:
    """Return the first release after the date that the request allows and the GPUs need, if none before it will do."""
    must_be_available = bool(constraints.allowed_sources)
    if _suits(hosts, constraints, matrix, must_be_available):
        return None
    of_date = allowed_releases(constraints, matrix)
    for release in allowed_releases(replace(constraints, as_of=None), matrix):
        only = replace(constraints, as_of=None, torch=SpecifierSet(f"=={release}"))
        if release not in of_date and _suits(hosts, only, matrix, must_be_available):
            return release
    return None


def _suits(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix, must_be_available: bool) -> bool:
    """Return whether the constraints allow a build that fully supports the GPUs."""
    for build in running_builds(hosts, constraints, matrix):
        is_unavailable = build.accelerator.is_cuda and build.source not in constraints.allowed_sources
        if not (must_be_available and is_unavailable) and fully_supports(build, hosts, matrix):
            return True
    return False


def suggest_nearest(hosts: Sequence[Host], constraints: Constraints, matrix: Matrix) -> Iterator[str]:
    """Yield the sentences of a remedy that name the nearest builds."""
    running = nearest(hosts, constraints, matrix)
    supported = nearest(hosts, constraints, matrix, in_full=True)
    if running:
        yield f"The nearest that runs is {running}."
    if supported and supported != running:
        yield f"The nearest that fully supports the GPU is {supported}."
    if supported and not supported.left_out:
        yield "--nearest takes that."


def apply_move(request: Request, move: Move, matrix: Matrix) -> tuple[Request, list[str]]:
    """Return the request rewritten for the move's build, and a description of each change."""
    changes = []
    accelerator = ANY_ROCM if move.build.accelerator.is_rocm else AUTO
    if not move.same_release:
        verb = "becomes" if move.torch else "is pinned to"
        changes.append(f"torch {verb} {move.build.torch}")
    if move.accelerator:
        changes.append(f"the accelerator becomes {accelerator}")

    packages = []
    for package in map(parse_package, request.packages):
        if package.name in _PARTS_OF_TORCH and within(move.build.torch, _PARTS_OF_TORCH[package.name]):
            changes.append(f"{package.text} is dropped, since torch now contains it")
            continue
        text = with_specifier(package, "") if _must_unpin(package, move, matrix) else package.text
        packages.append(text)
        if text != package.text:
            paired = matrix.companions(move.build, package.name or "")
            changes.append(f"{package.text} becomes {text}" + (f" {paired[0].version}" if paired else ""))
    if move.python:
        changes.append(f"Python becomes {move.python}")

    rewritten = replace(
        request,
        torch=request.torch if _keeps_torch_pin(move) else move.build.torch,
        python=move.python or request.python,
        accelerator=accelerator if move.accelerator else request.accelerator,
        packages=tuple(dict.fromkeys(packages)),
    )
    return rewritten, changes


def _keeps_torch_pin(move: Move) -> bool:
    # A local tag in the pin names the variant too.
    return move.same_release and not move.accelerator


def _must_unpin(package: UserRequirement, move: Move, matrix: Matrix) -> bool:
    """Return whether its version must follow from the new build. Whether the others can stay, only locking can tell."""
    name = package.name or ""
    if not package.from_index or not package.specifier:
        return False
    if name == "torch":
        return not _keeps_torch_pin(move)
    if name in move.unpinned or (name in matrix.companion_names and "+" in package.text):
        return True
    if not move.torch:
        return False

    # The matrix knows which of these fit, and the move has named the others.
    if torch_pairings(name, matrix):
        return False
    specifier, _ = parse_version_range(package.specifier, name, "")
    extension = extension_named(name, matrix)
    rows = [row for row in matrix.extensions if row.package == extension and overlap(row.versions, specifier)]
    # What is compiled here is compiled against whichever torch there is.
    return is_paired(name) or (any(row.page or row.project for row in rows) and not row_to_compile(rows))
