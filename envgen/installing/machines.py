"""Finding out which machines an environment is installed for."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.environments.registry import EnvironmentRecord, work_directory
from envgen.errors import BadInput, NoBuild
from envgen.host.model import Host
from envgen.host.pythons import installed_pythons
from envgen.host.system import this_system
from envgen.installing.destination import Destination
from envgen.session.detection import detect_own_machines, with_saved_hosts
from envgen.session.machines import Machines
from envgen.session.planning import plan_host
from envgen.session.session import Session
from envgen.versions import version_tuple


def detect_machines(session: Session, destination: Destination) -> tuple[Session, Machines]:
    """Return the machines to install for, and the session with the accelerator that the environment keeps."""
    earlier = None
    if destination.present and destination.policy.as_before:
        earlier = destination.present.record

    inherited = _with_earlier_accelerator(session, earlier)
    machines = _detect(inherited or session, destination)
    if inherited:
        session = _keep_if_it_fits(session, inherited, machines.own[0])
    if earlier:
        machines = _with_earlier_hosts(session, machines, earlier)
    machines = replace(machines, own=with_this_system_first(machines.own))
    # A flag such as --accelerator cpu is about this environment, and not about the other machines' locks.
    if not session.accelerator:
        machines = with_saved_hosts(session, machines)
    return session, machines


def _with_earlier_accelerator(session: Session, earlier: EnvironmentRecord | None) -> Session | None:
    """Return the session with the `--accelerator` that the environment was made with, if that still applies."""
    if earlier is None or not earlier.accelerator or session.given_accelerator:
        return None
    inherited = replace(session, given_accelerator=earlier.accelerator)
    try:
        inherited.constraints(this_system())
    except (BadInput, NoBuild):
        # An earlier run's flag must not stand in the way of the request.
        return None
    return inherited


def _keep_if_it_fits(session: Session, inherited: Session, host: Host) -> Session:
    """Return the `inherited` session, unless its accelerator leaves no build for a new card."""
    flag = f"--accelerator {inherited.given_accelerator}"
    try:
        plan_host(inherited, host, inherited.accelerator)
    except (BadInput, NoBuild):
        session.progress.warn(f"The environment was made with {flag}, which no longer fits.")
        return session
    session.progress.step("As before", f"{flag}; --accelerator auto leaves the choice to envgen")
    return inherited


def _with_earlier_hosts(session: Session, machines: Machines, earlier: EnvironmentRecord) -> Machines:
    """Keep a login node from turning the GPU nodes' environment into one for the CPU."""
    hosts = earlier.made_for
    if not hosts and not earlier.lock.for_cpu:
        hosts = earlier.lock.hosts
    if not hosts or session.machine_query.names_a_machine or session.accelerator or machines.own[0].gpus:
        return machines
    session.progress.step("As before", f"for {hosts[0]}; --via or --host reads that machine again")
    return Machines(hosts, login_node=machines.own[0])


def _detect(session: Session, destination: Destination) -> Machines:
    """Detect the machines. Nodes must see the prefix, and are asked which of this machine's Pythons they see."""
    if not session.machine_query.via:
        return detect_own_machines(session)

    work = work_directory(destination.prefix)
    destination.changes.make_folder(work)
    token = destination.changes.scratch(work)
    token.touch()
    pythons = [path for paths in installed_pythons().values() for path in paths]
    machines = detect_own_machines(session, [str(path) for path in (token, *pythons)])

    for node in machines.nodes:
        if str(token) not in node.facts.seen:
            raise BadInput(
                f"{node.name} does not see {destination.prefix.parent}, so it could not use an environment there.",
                "Put --prefix, or ENVGEN_DATA_DIR, on a file system that both share. Or run `envgen lock` with this "
                "--via, and `envgen create` on that machine.",
            )
    unshared = [path for path in pythons if any(str(path) not in node.facts.seen for node in machines.nodes)]
    return replace(machines, unshared_pythons=tuple(unshared))


def with_this_system_first(hosts: Sequence[Host]) -> tuple[Host, ...]:
    """Put first the host to install for. Its packages must load on this system's C library too."""
    system = this_system()
    own = next((host for host in hosts if host.platform == system.platform), None)
    if own is None:
        raise BadInput(
            f"An environment for {hosts[0].platform} cannot be installed on {system.platform}.",
            "Here, `envgen lock` with the same description of the machine renews its lock, after any edit of "
            "envgen.toml; with --upgrade it takes the best build. Then run `envgen create` on that machine.",
        )
    glibc = min(filter(None, (own.glibc, system.glibc)), key=version_tuple, default=None)
    others = [host for host in hosts if host != own]
    return replace(own, glibc=glibc, musl=own.musl or system.musl), *others
