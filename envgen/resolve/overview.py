"""Every release against every variant, for one machine."""

from __future__ import annotations

from msgspec import Struct

from envgen.accelerator import AcceleratorKind
from envgen.host.model import Host
from envgen.matrix.builds import JETSON_INDEX, Build
from envgen.matrix.tables import Matrix
from envgen.resolve import rules
from envgen.resolve.constraints import Constraints
from envgen.resolve.evaluation import evaluate
from envgen.resolve.other_gpus import needed_override


class Cell(Struct, frozen=True):
    """One cell of `plan --all`: whether a release and variant runs on the machine."""

    platform: str
    torch: str
    accelerator: str
    runs: bool
    #: Why it does not run.
    causes: tuple[str, ...]
    #: Why it is second best: `known-bad`, `override`, `predates-gpu` or `minor-version`.
    caveats: tuple[str, ...]


def overview(host: Host, constraints: Constraints, matrix: Matrix) -> list[Cell]:
    """Return a cell for each release and variant that the request's sources and pin allow."""
    cells: dict[tuple[str, str], Cell] = {}
    for build in matrix.builds(host.platform):
        if not _is_shown(build, host, constraints) or (
            build.source == JETSON_INDEX and not rules.has_jetson(host, matrix)
        ):
            continue
        key = build.torch, build.variant
        # Several sources may have the variant; it runs if one of them does.
        if key not in cells or not cells[key].runs:
            cells[key] = _cell(build, host, constraints, matrix)
    return list(cells.values())


def _is_shown(build: Build, host: Host, constraints: Constraints) -> bool:
    kinds = (AcceleratorKind.CPU, host.gpu_kind or AcceleratorKind.CUDA)
    if not (build.accelerator.kind in kinds or build.is_variant(constraints.variant or "")):
        return False
    return build.source in constraints.sources and constraints.torch.contains(build.torch)


def _cell(build: Build, host: Host, constraints: Constraints, matrix: Matrix) -> Cell:
    causes = evaluate(build, [host], constraints, matrix).causes
    return Cell(
        platform=build.platform,
        torch=build.torch,
        accelerator=build.variant,
        runs=not causes,
        causes=causes,
        caveats=() if causes else _caveats(build, host, matrix),
    )


def _caveats(build: Build, host: Host, matrix: Matrix) -> tuple[str, ...]:
    caveats = []
    if rules.hazards(build, host, matrix):
        caveats.append("known-bad")
    if needed_override(build, host, matrix):
        caveats.append("override")
    if rules.predated_gpus(build, host, matrix):
        caveats.append("predates-gpu")
    if rules.driver_support(build, host, matrix) is rules.Support.MINOR_VERSION:
        caveats.append("minor-version")
    return tuple(caveats)
