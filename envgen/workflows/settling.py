"""From a ranked plan to the one build that the sources have and the user's packages accept."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from envgen.backends.protocol import Backend, Lacking
from envgen.errors import SourceFailed
from envgen.matrix.builds import PYPI, PYTORCH_CHANNEL, Build
from envgen.progress import Progress
from envgen.project.builds import BuildFolder
from envgen.resolve.explain import for_cpu
from envgen.resolve.plan import Plan, substituted, with_stand_ins, without
from envgen.resolve.rules import CPU_ONLY
from envgen.sources import config
from envgen.workflows.plan import without_pytorch

_MOST_NOTES = 4
_LACKING = "none of the permitted sources has a build that fits."


def settle(plan: Plan, backend: Backend, earlier: Sequence[BuildFolder], progress: Progress) -> Plan:
    """The plan whose best build is the one to lock."""
    plan = with_stand_ins(plan) if for_cpu(plan) else plan
    wished, lacking = plan.ranked[0], dict[Build, Lacking]()
    while plan.ranked:
        missing = _lacks(plan, backend, progress)
        if missing and missing.instead:
            plan = substituted(plan, plan.ranked[0], missing.instead)
            continue
        attempt = plan
        if missing is None:
            # The packages may lead to another release, or bring in a companion, which a source may lack.
            attempt = backend.narrow(plan, earlier)
            missing = _lacks(attempt, backend, progress)
        if missing is None:
            if wished in lacking and attempt.ranked[0].label != wished.label:
                for note in _notes(lacking.values()):
                    progress.step("Source", note)
                progress.warn(f"No permitted source has {wished.label}, so {attempt.ranked[0].label} is taken.")
            return attempt
        lacking[attempt.ranked[0]] = missing
        plan = without(plan, [attempt.ranked[0]], _LACKING)
    notes = _notes(lacking.values())
    raise SourceFailed(
        " ".join([f"No permitted source has torch {wished.label}, nor another build that fits.", *notes]),
        "Name a mirror or a folder that has it with --mirror; or allow PyTorch's own index and "
        "channel, by leaving out --no-pytorch-index and ENVGEN_NO_PYTORCH_INDEX.",
        [CPU_ONLY] if any(each.cpu_only for each in lacking.values()) else [],
    )


def _notes(lacking: Iterable[Lacking]) -> list[str]:
    return list(dict.fromkeys(note for each in lacking for note in each.notes))[:_MOST_NOTES]


def _lacks(plan: Plan, backend: Backend, progress: Progress) -> Lacking | None:
    build = plan.ranked[0]
    progress.working(f"Looking for torch {build.label}")
    try:
        return backend.lacks(plan.best)
    except SourceFailed as error:
        if for_cpu(plan) and build.source != PYPI and any(each.source == PYPI for each in plan.ranked):
            return Lacking((error.message,))
        if config.PYTORCH_INDEX not in error.message and build.source != PYTORCH_CHANNEL:
            raise
        # An outage must not become a commit, so stepping down is left to the user.
        remedy = (
            "Try again, or name a mirror that has it with --mirror. "
            f"With --no-pytorch-index, locking {without_pytorch(plan)}."
        )
        raise SourceFailed(f"torch {build.label} cannot be looked up. {error.message}", remedy) from error
