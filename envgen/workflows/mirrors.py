"""`mirrors`: which sources have this machine's build, and which is the fastest."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.locking.summary import announce_target
from envgen.probing.ranking import Source, best_source, mirror_flags, rank_sources, upstreams_of
from envgen.probing.subjects import mirrors_to_probe, wanted_build
from envgen.resolve.target import Target
from envgen.session.loading import load_session
from envgen.workflows.options import PlanOptions, session_inputs, start

__all__ = ["Compared", "Source", "mirrors"]

#: The time limit for all the probes together.
SECONDS = 8.0


class Compared(Struct, frozen=True):
    """The result of `mirrors`."""

    target: Target
    #: The best first.
    sources: tuple[Source, ...]
    best: str | None
    #: The flags to use: the best source and, for the other packages, the fastest copies of what it does not have.
    flags: str


def mirrors(**options: Unpack[PlanOptions]) -> Compared:
    """Probe the known mirrors, or those named, beside the usual sources. Keeps nothing."""
    session = load_session(session_inputs(options), start(options, PlanOptions), needs_name=False)
    wanted = wanted_build(session)
    announce_target(replace(wanted.target, reasons=(), warnings=()), session.progress)

    sources = rank_sources(session, wanted, mirrors_to_probe(session), SECONDS)
    best = best_source(sources)
    return Compared(
        target=wanted.target,
        sources=tuple(sources),
        best=best.name if best else None,
        flags=mirror_flags(best, sources, upstreams_of(session.request.backend)),
    )
