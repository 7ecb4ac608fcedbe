"""Finding out which machines a session is for."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.errors import DriverBroken, NoBuild
from envgen.session.machines import Machines, own_machines
from envgen.session.planning import plan_hosts
from envgen.session.session import Session


def detect_own_machines(session: Session, paths: Sequence[str] = ()) -> Machines:
    """Return this machine, or those that stand in for it. Nodes are also asked whether they see `paths`."""
    return own_machines(session.machine_query, session.progress, session.check_request().variant, paths)


def with_saved_hosts(session: Session, machines: Machines) -> Machines:
    """Report the project's saved hosts, and return the machines with them."""
    saved = {}
    for name, detection in session.saved_hosts.items():
        saved[name] = detection.host
        session.progress.step("Host", f"{name}: {detection.host}")
        for warning in detection.warnings:
            session.progress.warn(warning)
    return replace(machines, saved=saved)


def machines_to_lock(session: Session) -> Machines:
    """Return the machines that need locks.

    Beside saved hosts, this machine counts only if it has a GPU to plan for, so that CI adds no build.
    """
    if not session.saved_hosts or session.machine_query.names_a_machine:
        return with_saved_hosts(session, detect_own_machines(session))
    try:
        machines = detect_own_machines(session)
        plan_hosts(session, machines.own, session.accelerator)
    except (DriverBroken, NoBuild) as error:
        session.progress.warn(f"This machine is left out. {error.message}")
        machines = Machines(())
    has_gpu = any(host.gpus for host in machines.own)
    if not (has_gpu or session.accelerator):
        machines = Machines(())
    return with_saved_hosts(session, machines)
