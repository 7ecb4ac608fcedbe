"""Verifying an environment that a run has installed, or has found to be up to date."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from envgen.environments.registry import Environment
from envgen.errors import VerificationFailed
from envgen.host.model import Host
from envgen.installing.checks import (
    CheckRun,
    failure_of,
    machine_to_check,
    run_affected_checks,
    run_checks,
    run_checks_on,
)
from envgen.installing.destination import Destination
from envgen.installing.install import Installed
from envgen.installing.policy import CheckPolicy
from envgen.locking.select import Selection, lock_for
from envgen.project.locks import Lock
from envgen.session.machines import Machines
from envgen.session.session import Session
from envgen.verification.direct import direct_packages
from envgen.verification.report import Verification

if TYPE_CHECKING:
    from envgen.nodes.survey import ProbeResult


class Proven(Struct, frozen=True, kw_only=True):
    """An installed environment after its checks."""

    selection: Selection
    installed: Installed
    #: The environment, with the result in its record.
    environment: Environment
    verification: Verification
    #: False if the last result still holds, so that no check ran.
    ran_now: bool
    #: Set only if the checks failed and the policy keeps the environment all the same.
    failure: VerificationFailed | None


def verify_installed(
    session: Session, installed: Installed, selection: Selection, machines: Machines, destination: Destination
) -> Proven:
    """Run the checks whose last result no longer holds. Raise VerificationFailed, unless the policy keeps it."""
    policy = destination.policy
    lock, checks, progress = selection.lock, policy.checks, session.progress
    environment = _with_direct_packages(session, installed.environment, lock, destination.no_dev)
    nodes = _compatible_nodes(session, lock, machines)
    machine = nodes[0].detection.host if nodes else _local_machine(session, lock, machines)

    last_result = _last_result(installed.environment, machine, checks) if len(nodes) < 2 else None
    touched = _touched_packages(installed, environment, destination.present)
    is_unaffected = last_result is not None and touched == set()
    if last_result and is_unaffected:
        run = CheckRun(environment, last_result, on_nodes=bool(nodes))
    elif nodes:
        run = run_checks_on(environment, [probed.node for probed in nodes], checks, progress)
    elif last_result and touched:
        run = run_affected_checks(environment, touched, last_result, machine, checks, progress)
    else:
        run = run_checks(environment, machine, checks, progress)

    failure = failure_of(run, selection.target, checks, session.matrix)
    if failure and not policy.keep:
        raise _abandon(failure, installed, run.environment)
    return Proven(
        selection=selection,
        installed=installed,
        environment=run.environment,
        verification=run.verification,
        ran_now=not is_unaffected,
        failure=failure,
    )


def _abandon(failure: VerificationFailed, installed: Installed, checked: Environment) -> VerificationFailed:
    """Prepare for the rollback, and return the error to raise."""
    if installed.changed:
        advice = "Nothing was changed; `envgen create --keep` leaves the new environment in place to look into."
        return failure.with_context(advice=advice)
    if checked.record.lock != installed.environment.record.lock:
        # The request stays as it was, and so must the record of its packages.
        installed.environment.save()
    return failure


def _with_direct_packages(session: Session, environment: Environment, lock: Lock, no_dev: bool) -> Environment:
    """Record which packages the checks import. Asking for what was already a dependency changes no lock."""
    direct = lock.metadata.direct
    if lock.metadata.is_for(session.request):
        direct = direct_packages(session.request, lock.metadata.target)
    direct = tuple(package for package in direct if not (no_dev and package.dev))
    record = environment.record
    if (direct, lock.metadata.imports) == (record.lock.direct, record.lock.imports):
        return environment
    record = replace(record, lock=replace(record.lock, direct=direct, imports=lock.metadata.imports))
    return Environment(environment.prefix, record)


def _touched_packages(installed: Installed, environment: Environment, earlier: Environment | None) -> set[str] | None:
    """Return the packages that have changed, or have entered or left the request. None stands for all."""
    if installed.touched is None or earlier is None or earlier.record.lock.imports != environment.record.lock.imports:
        return None
    requested = set(earlier.record.lock.direct) ^ set(environment.record.lock.direct)
    return {*installed.touched, *(package.name for package in requested)}


def _local_machine(session: Session, lock: Lock, machines: Machines) -> Host | None:
    detected = None if session.machine_query.is_described else machines.login_node or machines.own[0]
    return machine_to_check(lock.metadata, detected, session.matrix, session.progress)


def _compatible_nodes(session: Session, lock: Lock, machines: Machines) -> list[ProbeResult]:
    """Return the nodes to verify on, and warn of those that the lock does not run on. At least one stays."""
    nodes = list(machines.nodes)
    for node in machines.nodes:
        if len(nodes) > 1 and not lock_for(session, [lock], node.detection.host):
            nodes.remove(node)
            session.progress.warn(
                f"{lock.path.name} does not run on {node.name} and its like. Make them an environment of "
                "their own, with --prefix and a --via that names only them."
            )
    return nodes


def _last_result(environment: Environment, machine: Host | None, policy: CheckPolicy) -> Verification | None:
    """Return the environment's last verification, if running the checks again could tell nothing new."""
    last = environment.record.verification
    if last is None or policy.smoke or environment.record.verified_on != machine:
        return None
    has_unchecked_gpu = last.status == "gpu-not-checked" and machine is not None and bool(machine.gpus)
    if has_unchecked_gpu or (policy.require_gpu and not last.gpu_checked):
        return None
    return last
