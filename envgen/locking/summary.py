"""Telling the user which build was chosen, before anything large is downloaded."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from envgen.locking.policy import LockNote, NoteKind
from envgen.locking.select import Selection
from envgen.matrix.builds import (
    AMD_INDEX,
    CONDA_FORGE,
    JETSON_INDEX,
    MAKERS_INDEXES,
    PYPI,
    PYTORCH_CHANNEL,
    PYTORCH_INDEX,
)
from envgen.progress import Progress
from envgen.project.locks import LockMetadata
from envgen.resolve.plan import Plan, with_stand_ins
from envgen.resolve.target import Target
from envgen.session.session import Session
from envgen.sources import config
from envgen.text import join_words, size_text

_PUBLISHERS = {
    PYPI: "PyPI",
    PYTORCH_INDEX: "PyTorch's index",
    PYTORCH_CHANNEL: "the pytorch channel",
    AMD_INDEX: "AMD's index",
    JETSON_INDEX: "NVIDIA's index for Jetson",
}
_PIN = re.compile(r"([\w-]+)(?:==| )(\d[\w.]*)")
_PROVISIONAL = "This plan is provisional: the other packages may need an older torch, which `envgen lock` finds out."


def announce_target(target: Target, progress: Progress) -> None:
    """Report the build, with its reasons and warnings."""
    parts = [f"torch {target.torch}+{target.accelerator}"]
    for companion in target.packages[1:]:
        if pin := _PIN.match(companion):
            parts.append(f"{pin[1]} {pin[2]}")
    parts.append(f"Python {target.python}")
    progress.step("Build", f"{', '.join(parts)}, from {_PUBLISHERS.get(target.source, target.source)}")
    for index, reason in enumerate(target.reasons):
        progress.step("" if index else "Why", reason)
    for warning in target.warnings:
        progress.warn(warning)


def announce(selection: Selection, progress: Progress) -> None:
    """Report the build, and the size of its lock."""
    announce_target(selection.target, progress)
    name, metadata = selection.lock.path.name, selection.lock.metadata
    progress.step("Lock", f"{name}: {metadata.package_count} packages, {size_text(metadata.download_bytes)}")


def announce_news(selection: Selection, earlier: LockMetadata | None, progress: Progress) -> None:
    """Report the build. If it is the `earlier` one, report only what was not said of that."""
    if earlier is None or earlier.build.label != selection.lock.metadata.build.label:
        announce(selection, progress)
        return
    reasons = [reason for reason in selection.target.reasons if reason not in earlier.target.reasons]
    # A lock that was made for another machine has no reasons of its own here.
    if set(reasons) & set(selection.lock.metadata.target.reasons):
        for index, reason in enumerate(reasons):
            progress.step("" if index else "Why", reason)
    for warning in selection.target.warnings:
        if warning not in earlier.target.warnings:
            progress.warn(warning)


def announce_notes(notes: Iterable[LockNote], progress: Progress) -> None:
    for note in dict.fromkeys(notes):
        if note.kind is NoteKind.WARNING:
            progress.warn(note.text)
        else:
            progress.step(note.kind.value, note.text)


def with_reasons(targets: Sequence[Target], reasons: Sequence[str]) -> tuple[Target, ...]:
    """Add reasons that concern all the targets. They are said once, with the first."""
    first, *others = targets
    return replace(first, reasons=(*first.reasons, *reasons)), *others


def with_warnings(target: Target, warnings: Iterable[str]) -> Target:
    return replace(target, warnings=(*target.warnings, *warnings))


def offline_caveats(session: Session, plan: Plan, all_plans: Sequence[Plan]) -> list[str]:
    """Return a warning for each way in which locking may come out differently from this plan."""
    caveats = []
    if plan.constraints.needs_solver:
        caveats.append(_PROVISIONAL)
    if len({other.ranked[0].torch for other in all_plans}) > 1:
        hosts = join_words(map(str, plan.hosts))
        caveats.append(f"No one torch release serves all the machines; this is for {hosts}.")
    needs_pytorch = plan.ranked[0].source in (*MAKERS_INDEXES, PYTORCH_CHANNEL)
    if needs_pytorch and not config.pytorch_index_allowed(session.sources.no_pytorch_index):
        outcome = without_pytorch(with_stand_ins(plan) if plan.is_for_cpu else plan)
        caveats.append(
            f"PyTorch's index and channel are switched off. Unless a mirror has this build, locking {outcome}."
        )
    return caveats


def without_pytorch(plan: Plan) -> str:
    """Say what locking does with neither PyTorch's own sources nor mirrors. It completes "locking ..."."""
    publisher = "PyPI" if PYPI in plan.constraints.sources else CONDA_FORGE
    for build in plan.ranked:
        if build.source in (PYPI, CONDA_FORGE):
            return f"takes {publisher}'s {build.label}"
    return f"fails, because {publisher} has no build that fits"


def download_advice(target: Target) -> str:
    """Return a further sentence on what to download by hand. It is empty unless the build is on PyTorch's index."""
    if target.source != PYTORCH_INDEX:
        return ""
    names = join_words(package for package in target.packages if "==" in package)
    return (
        f" By hand, put the wheels of {names} for {target.platform} and Python {target.python} into a directory; "
        f"they are listed under {config.PYTORCH_INDEX}/{target.accelerator}/."
    )
