"""Changing a session's request in the course of a run."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.host.model import Host
from envgen.resolve.nearest import apply_move, needed_move
from envgen.resolve.request import Request
from envgen.session.planning import constraints_for_gpus
from envgen.session.session import Session


def with_request(session: Session, request: Request) -> Session:
    """Return the session with this request, which is saved with its lock. A followed file stays as it is."""
    if session.followed is None:
        return replace(session, request=request)
    from envgen.session.following import derive, with_changed_request

    followed = with_changed_request(session.followed, session.request, request)
    request = replace(derive(followed, session.directory).request, toolkit=request.toolkit)
    return replace(session, followed=followed, request=request)


def with_nearest_torch(session: Session, own: Sequence[Host]) -> Session:
    """Under `--nearest`, return the session with a torch that suits these machines and the saved hosts."""
    if not session.nearest:
        return session
    everyone = [*own, *(detection.host for detection in session.saved_hosts.values())]
    with_gpus = [host for host in everyone if host.platform == everyone[0].platform and host.gpus != ()]
    hosts = with_gpus or everyone[:1]
    if any(package.startswith(".") for package in session.request.packages):
        from envgen.importing.unfolding import with_project_unfolded

        unfolded = with_request(session, with_project_unfolded(session.request, session.directory.root))
        if needed_move(hosts, unfolded.constraints(hosts[0]), session.matrix):
            session = unfolded

    move = needed_move(hosts, constraints_for_gpus(session, hosts[0], session.accelerator), session.matrix)
    if move is None:
        return session
    request, changes = apply_move(session.request, move, session.matrix)
    session.progress.step("Nearest", f"{move.build.label} fully supports the GPU, so {'; '.join(changes)}")
    return with_request(session, request)
