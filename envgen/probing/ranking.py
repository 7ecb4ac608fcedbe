"""Running the probes within a time limit, and ranking the sources by their answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import SourceFailed
from envgen.matrix.builds import CONDA_FORGE, CONDA_SOURCES
from envgen.matrix.loading import load_matrix
from envgen.probing.probes import LACKING, Probe, channel_probes, probing_selector, wheel_probes
from envgen.probing.subjects import WantedBuild
from envgen.resolve.candidate import as_index_candidate
from envgen.session.session import Session
from envgen.sources.comparison import PYPI_COPY, ProbeOutcome, Status, outcome_of_error, speed_as_copy
from envgen.sources.index_selector import IndexSelector
from envgen.sources.mirrors import Mirror
from envgen.sources.notes import NoteKind
from envgen.system.threads import run_concurrently
from envgen.text import shell_quote

_USABLE = ("has-build", "has-channel", "redirects")
_ORDER = (*_USABLE, *LACKING, "blocked", "unreachable")
_UPSTREAMS_BY_BACKEND = {"pip": (PYPI_COPY,), "conda": (CONDA_FORGE,)}


class Source(Struct, frozen=True):
    """One row of the comparison."""

    name: str
    #: Whether it is used only if named with `--mirror`.
    is_mirror: bool
    status: Status
    detail: str
    bytes_per_second: int | None
    #: Which of PyPI and conda-forge it copies, each with its speed as that.
    copies: dict[str, int]
    #: For one that lacks the build, the best that it has of those that fit.
    instead: str | None = None


class SelfExplanatorySource(Source, frozen=True):
    """A row whose `detail` only repeats its status. This is a class, since a field would appear in the JSON."""


def upstreams_of(backend: str) -> Sequence[str]:
    """Return where the backend takes the packages other than torch from."""
    return _UPSTREAMS_BY_BACKEND.get(backend, (PYPI_COPY, CONDA_FORGE))


def rank_sources(session: Session, wanted: WantedBuild, mirrors: Sequence[Mirror], seconds: float) -> list[Source]:
    """Probe the mirrors and the usual sources for about `seconds`, and return them with the best first."""
    timeout = seconds / 2
    selector = probing_selector(session, mirrors, timeout)
    is_conda = wanted.candidate.build.source in CONDA_SOURCES
    if is_conda:
        probes = channel_probes(session, wanted.candidate, wanted.lock, mirrors, timeout)
    else:
        candidates = [wanted.candidate]
        twin = as_index_candidate(wanted.candidate, load_matrix())
        if twin and wanted.lock is None:
            candidates.append(twin)
        probes = wheel_probes(selector, candidates, mirrors)

    session.progress.working(f"Asking {len(probes)} sources")
    rows = _run_probes(probes, selector, mirrors, upstreams_of(session.request.backend), seconds)
    rows.sort(key=lambda row: (_ORDER.index(row.status), -(row.bytes_per_second or 0)))
    if wanted.alternatives and not is_conda:
        rows = _with_alternatives(rows, wheel_probes(selector, wanted.alternatives, mirrors), seconds / 4)
    return rows


def _run_probes(
    probes: Mapping[str, Probe],
    selector: IndexSelector,
    mirrors: Sequence[Mirror],
    upstreams: Sequence[str],
    seconds: float,
) -> list[Source]:
    """Run all probes at once, and meanwhile measure each mirror as a copy of each upstream."""
    jobs: list[Callable[[], ProbeOutcome | int | None]] = [partial(_outcome, probe) for probe in probes.values()]
    speed_jobs: dict[int, tuple[str, str]] = {}
    for mirror in mirrors:
        for upstream in upstreams:
            speed_jobs[len(jobs)] = (mirror.label, upstream)
            jobs.append(partial(speed_as_copy, selector, mirror, upstream))
    answers = run_concurrently(lambda job: job(), jobs, len(jobs), seconds)

    copies: dict[str, dict[str, int]] = {mirror.label: {} for mirror in mirrors}
    for index, (label, upstream) in speed_jobs.items():
        speed = answers.get(index)
        if isinstance(speed, int):
            copies[label][upstream] = speed

    rows = []
    for index, name in enumerate(probes):
        outcome = answers.get(index)
        if not isinstance(outcome, ProbeOutcome):
            outcome = ProbeOutcome("unreachable", f"no answer within {seconds:g} seconds")
        rows.append(_row(name, outcome, copies))
    return rows


def _row(name: str, outcome: ProbeOutcome, copies_by_mirror: Mapping[str, dict[str, int]]) -> Source:
    repeats_status = outcome.status == "cpu-only" or outcome.note_kind is NoteKind.NOT_LISTED
    row_class = SelfExplanatorySource if repeats_status else Source
    return row_class(
        name=name,
        is_mirror=name in copies_by_mirror,
        status=outcome.status,
        detail=outcome.detail,
        bytes_per_second=outcome.bytes_per_second,
        copies=copies_by_mirror.get(name, {}),
    )


def _outcome(probe: Probe) -> ProbeOutcome:
    try:
        return probe()
    except SourceFailed as error:
        return outcome_of_error(error)


def _with_alternatives(rows: Sequence[Source], probes: Mapping[str, Probe], seconds: float) -> list[Source]:
    """Return the rows with `instead` filled in. This is a round of its own, so running out of time loses no answer."""
    lacking = [row.name for row in rows if row.status in LACKING and row.name in probes]
    outcomes = run_concurrently(lambda name: _outcome(probes[name]), lacking, len(lacking), seconds)
    labels = {lacking[index]: outcome.label for index, outcome in outcomes.items() if outcome.bytes_per_second}
    return [replace(row, instead=labels.get(row.name)) for row in rows]


def best_source(rows: Sequence[Source]) -> Source | None:
    """Return the first of the ranked sources that delivered any bytes."""
    return next((row for row in rows if row.status in _USABLE and row.bytes_per_second), None)


def mirror_flags(best: Source | None, rows: Sequence[Source], upstreams: Sequence[str]) -> str:
    """Return `--mirror` for the best source, and for the fastest copy of each upstream that it does not copy."""
    if best is None or not best.is_mirror:
        return ""
    chosen = [best]
    for upstream in upstreams:
        copies = [row for row in rows if upstream in row.copies]
        if copies and not any(upstream in row.copies for row in chosen):
            chosen.append(max(copies, key=lambda row: row.copies[upstream]))
    return " ".join(f"--mirror {shell_quote(row.name)}" for row in chosen)
