"""From a ranked plan to the one build that the sources have and the user's packages accept."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from envgen.backends.protocol import Constrained, Locker, Unavailable
from envgen.errors import FailureReason, LockFailed, NoBuild, SourceFailed
from envgen.host.model import Host
from envgen.locking.summary import download_advice, without_pytorch
from envgen.matrix.builds import MAKERS_INDEXES, PYPI, PYTORCH_CHANNEL, Build
from envgen.progress import Progress
from envgen.project.locks import Lock
from envgen.resolve.evaluation import evaluate
from envgen.resolve.explain import explain
from envgen.resolve.multi_host import common_releases
from envgen.resolve.nearest import needed_move
from envgen.resolve.plan import Plan, replace_build, with_stand_ins, without_builds
from envgen.resolve.ranking import Preferences
from envgen.resolve.rules import CPU_ONLY
from envgen.sources import config
from envgen.sources.notes import NoteKind, SourceNote
from envgen.versions import version_tuple

#: Tells whether a plan's best build has a lock already, so that no source need be asked about it.
IsLocked = Callable[[Plan], bool]

_MAX_NOTES = 6
_MAX_RELEASES = 8
_NOT_AVAILABLE = "none of the allowed sources has a build that fits."


class NotAvailable(SourceFailed):
    """Every source has answered, and none has a build that fits."""


def select_available(
    plan: Plan, locker: Locker, earlier: Sequence[Lock], progress: Progress, is_locked: IsLocked
) -> Constrained:
    """Go down the ranking, and return the plan whose best build is the one to lock."""
    if plan.is_for_cpu:
        plan = with_stand_ins(plan)
    whole_plan = plan
    skipped: dict[Build, Unavailable] = {}
    while plan.ranked:
        attempt, unavailable = Constrained(plan), None
        if not is_locked(plan):
            attempt, unavailable = _try_best(plan, locker, earlier, progress)
        build = attempt.plan.ranked[0]
        if unavailable is None:
            _report_step_down(whole_plan.ranked[0], build, skipped, progress)
            return attempt
        if unavailable.instead and build in plan.ranked:
            plan = _corrected(plan, build, unavailable.instead)
        else:
            skipped[build] = unavailable
            plan = without_builds(plan, [build], _NOT_AVAILABLE)
    raise _nothing_available(whole_plan, skipped)


def align_releases(
    plans: Sequence[Plan],
    select: Callable[[int, Plan], Constrained],
    progress: Progress,
    describe_hosts: Callable[[Sequence[Host]], str],
) -> list[Constrained]:
    """Select a build for each plan, all of one release if the sources and the packages leave one.

    `select` is given a plan, and the position of the one that it is derived from.
    """
    results = [select(index, plan) for index, plan in enumerate(plans)]
    oldest_plan = min((result.plan for result in results), key=lambda plan: version_tuple(plan.ranked[0].torch))
    oldest = oldest_plan.ranked[0]
    if _all_of_release(results, oldest.torch):
        return results

    releases = [release for release in common_releases(plans) if version_tuple(release) <= version_tuple(oldest.torch)]
    for release in releases[:_MAX_RELEASES]:
        with suppress(NotAvailable, LockFailed, NoBuild):
            aligned = [select(index, _only(plan, release)) for index, plan in enumerate(plans)]
            if _all_of_release(aligned, release):
                hosts = describe_hosts(oldest_plan.hosts)
                reason = f"the sources and the packages allow {hosts} nothing newer than {oldest.label}"
                progress.step("Release", f"torch {release} for all: {reason}")
                return aligned
    return results


def _try_best(
    plan: Plan, locker: Locker, earlier: Sequence[Lock], progress: Progress
) -> tuple[Constrained, Unavailable | None]:
    """Return the plan as the packages constrain it, and why its best build cannot be had, if it cannot."""
    if unavailable := _why_unavailable(plan, locker, progress):
        return Constrained(plan), unavailable
    # The packages may lead to another release, or bring in a companion, which a source may lack.
    constrained = locker.constrain(plan, earlier)
    return constrained, _why_unavailable(constrained.plan, locker, progress)


def _why_unavailable(plan: Plan, locker: Locker, progress: Progress) -> Unavailable | None:
    build = plan.ranked[0]
    progress.working(f"Looking for torch {build.label}")
    try:
        return locker.why_unavailable(plan.best)
    except SourceFailed as error:
        pypi_can_stand_in = build.source != PYPI and any(other.source == PYPI for other in plan.ranked)
        if plan.is_for_cpu and pypi_can_stand_in:
            return Unavailable({"": SourceNote(NoteKind.FAILED, error.message)})
        if not _is_outage_of_pytorch_index(error) and build.source != PYTORCH_CHANNEL:
            raise
        # An outage must not become a commit, so stepping down is left to the user.
        remedy = (
            "Try again, or name a mirror that has it with --mirror. "
            f"With --no-pytorch-index, locking {without_pytorch(plan)}."
        )
        raise SourceFailed(f"torch {build.label} cannot be looked up. {error.message}", remedy) from error


def _is_outage_of_pytorch_index(error: SourceFailed) -> bool:
    return config.PYTORCH_INDEX in error.url and error.reason is not FailureReason.AVOIDED_SITE


def _corrected(plan: Plan, listed: Build, actual: Build) -> Plan:
    """Return the plan with a build as the source really has it. Its wheel may lack kernels that its row promised."""
    evaluation = evaluate(actual, plan.hosts, plan.constraints, plan.matrix)
    if actual.sass == listed.sass or not evaluation.violations:
        return replace_build(plan, listed, actual)

    ranked = tuple(build for build in plan.ranked if build != listed)
    if not ranked:
        violation = evaluation.violations[0]
        remedy = "Loosen --torch or --accelerator; `envgen plan --all` shows the other builds."
        raise NoBuild(f"The wheel of torch {actual.label} {violation.text}.", remedy, [violation.cause])
    return replace(plan, ranked=ranked, rejected=(*plan.rejected, evaluation))


def _report_step_down(best: Build, taken: Build, skipped: Mapping[Build, Unavailable], progress: Progress) -> None:
    if best in skipped and taken.label != best.label:
        for note in _source_notes(skipped.values()):
            progress.step("Source", note)
        progress.warn(f"None of the allowed sources has {best.label}, so {taken.label} is taken.")


def _nothing_available(plan: Plan, skipped: Mapping[Build, Unavailable]) -> NotAvailable:
    headline = f"None of the allowed sources has torch {plan.ranked[0].label}, or another build that fits."
    causes = [CPU_ONLY] if any(unavailable.cpu_only for unavailable in skipped.values()) else []
    return NotAvailable(" ".join([headline, *_source_notes(skipped.values())]), _remedy(plan, skipped), causes)


def _remedy(plan: Plan, skipped: Collection[Build]) -> str:
    remedy = "Name a mirror or a directory that has it with --mirror (`envgen mirrors` finds one)"
    if any(build.source in (*MAKERS_INDEXES, PYTORCH_CHANNEL) for build in skipped):
        remedy += "; or, if you use --no-pytorch-index or ENVGEN_NO_PYTORCH_INDEX, leave that out"
    remedy += "." + download_advice(explain(plan, plan.best))
    move = needed_move(plan.hosts, plan.constraints, plan.matrix)
    if move and move.build not in skipped and move.build.source in plan.constraints.allowed_sources:
        remedy += f" Or pass --nearest, which takes {move.build.label}."
    return remedy


def _source_notes(answers: Iterable[Unavailable]) -> list[str]:
    """Return one note for each source: that it has only CPU builds, or else its note on the best build."""
    notes: dict[str, SourceNote] = {}
    for unavailable in answers:
        for source, note in unavailable.notes.items():
            first = notes.setdefault(source, note)
            if note.kind is NoteKind.CPU_ONLY and first.kind is not NoteKind.CPU_ONLY:
                notes[source] = note
    return [note.text for note in notes.values()][:_MAX_NOTES]


def _all_of_release(results: Sequence[Constrained], release: str) -> bool:
    return all(result.plan.ranked[0].torch == release for result in results)


def _only(plan: Plan, release: str) -> Plan:
    others = [build for build in plan.ranked if build.torch != release]
    preferences = replace(plan.preferences, release=release, why_release=Preferences().why_release)
    return replace(without_builds(plan, others, preferences.why_release), preferences=preferences)
