"""Running the verification checks in an environment, here or on a cluster's nodes."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from envgen.environments.registry import Environment
from envgen.errors import DriverBroken, VerificationFailed
from envgen.host.model import Host
from envgen.installing.policy import CheckPolicy
from envgen.installing.scope import affected_packages, with_earlier_checks
from envgen.matrix.builds import CPU
from envgen.matrix.tables import Matrix
from envgen.progress import Progress
from envgen.project.compatibility import lock_violations
from envgen.project.locks import LockMetadata
from envgen.resolve.target import Target
from envgen.session.described_machines import this_machine
from envgen.verification.report import Verification, combine_reports
from envgen.verification.script import run_script, run_script_on_node

if TYPE_CHECKING:
    from envgen.nodes.model import Node


class Verified(Struct, frozen=True):
    """An environment, and the result of its checks."""

    prefix: Path
    target: Target
    verification: Verification


class CheckRun(Struct, frozen=True):
    #: Its record holds the result, less the smoke check, which is for one run only.
    environment: Environment
    verification: Verification
    on_nodes: bool = False


def machine_to_check(lock: LockMetadata, detected: Host | None, matrix: Matrix, progress: Progress) -> Host | None:
    """Return this machine, or None if only its CPU can be checked, because the build was made for another GPU."""
    here = detected
    if here is None or here.gpus is None:
        try:
            here = this_machine().host
        except DriverBroken as error:
            progress.warn(f"{error.message} Only the CPU is checked.")
            return None
    violations = lock_violations(lock, here, matrix)
    # The variable may hide the very card that the build does not support.
    may_be_hidden = "CUDA_VISIBLE_DEVICES" in os.environ and not lock.for_cpu
    if violations and not may_be_hidden:
        progress.warn(f"On this machine {lock.build.label} {violations[0].text}. Only the CPU is checked.")
        return None
    return here


def run_checks(environment: Environment, machine: Host | None, policy: CheckPolicy, progress: Progress) -> CheckRun:
    """Run the checks on this machine. `machine` None keeps them on the CPU."""
    progress.working("Verifying")
    lock = environment.record.lock
    python, variables = environment.python, environment.environ()
    verification = run_script(python, variables, lock, machine, progress, policy.smoke, compiles=policy.compiles)
    return CheckRun(_record_result(environment, verification, machine), verification)


def run_affected_checks(
    environment: Environment,
    touched: Collection[str],
    last: Verification,
    machine: Host | None,
    policy: CheckPolicy,
    progress: Progress,
) -> CheckRun:
    """Run the checks that a change of these packages can affect, and keep the `last` result of the others."""
    affected = affected_packages(environment, touched)
    if affected is None or environment.record.lock.imports:
        return run_checks(environment, machine, policy, progress)
    progress.working("Verifying")
    lock = environment.record.lock
    verification = run_script(environment.python, environment.environ(), lock, machine, progress, only=affected)
    # The script runs every check after all, if one of the packages computes on the GPU.
    if all(check.package for check in verification.checks):
        if any(check.status != "passed" for check in verification.checks):
            # It may only need torch to be imported first.
            return run_checks(environment, machine, policy, progress)
        verification = with_earlier_checks(verification, last, affected)
    return CheckRun(_record_result(environment, verification, machine), verification)


def run_checks_on(environment: Environment, nodes: Sequence[Node], policy: CheckPolicy, progress: Progress) -> CheckRun:
    """Run the checks on one node after another, until one fails."""
    python, variables, lock = environment.python, environment.environ(), environment.record.lock
    results: dict[str, Verification] = {}
    for node in nodes:
        progress.working(f"Verifying on {node}")
        verification, probed = run_script_on_node(
            node, python, variables, lock, progress, policy.smoke, policy.compiles
        )
        progress.step("Ran on", f"{probed.name}: {probed.detection.host}")
        results[probed.name] = verification
        if verification.status == "failed":
            break
    if len(nodes) > 1:
        verification = combine_reports(results)
    return CheckRun(_record_result(environment, verification, probed.detection.host), verification, on_nodes=True)


def failure_of(run: CheckRun, target: Target, policy: CheckPolicy, matrix: Matrix) -> VerificationFailed | None:
    """Return the error for checks that failed, with its cause where that can be found. Return None if they passed."""
    failure = run.verification.failure(policy.require_gpu)
    if failure is None:
        return None
    from envgen.diagnosis.deep import explain_failed_checks

    prefix, record = run.environment.prefix, run.environment.record
    machine = record.verified_on
    findings = explain_failed_checks(prefix, run.verification, machine if run.on_nodes else None)
    failure = failure.amended(prefix=prefix, target=target, verification=run.verification, findings=findings)

    violations = lock_violations(record.lock, machine, matrix) if machine else []
    if violations:
        advice = "`envgen create` locks a build that runs here."
        if run.on_nodes:
            advice = "`envgen create --via slurm:PARTITION`, or with every ssh host, plans for all the nodes."
        remedy = f"{record.lock.build.label} {violations[0].text}. {advice}"
        return failure.amended(remedy=remedy, causes=[violation.cause for violation in violations])
    if findings:
        cause = findings[0]
        remedy = f"{cause.message} Seen: {'; '.join(cause.evidence)}.\n{cause.remedy}\n{failure.remedy}"
        return failure.amended(remedy=remedy, causes=[finding.code for finding in findings])
    return failure


def _record_result(environment: Environment, verification: Verification, machine: Host | None) -> Environment:
    is_cpu_build = environment.record.lock.target.accelerator == CPU
    record = replace(environment.record, verification=verification.without_smoke(is_cpu_build), verified_on=machine)
    environment = Environment(environment.prefix, record)
    # An environment on a read-only share can be verified all the same.
    with suppress(OSError):
        environment.save()
    return environment
