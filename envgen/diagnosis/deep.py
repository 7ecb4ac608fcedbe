"""Run the verification script in any environment, and find the faults behind its failed checks."""

from __future__ import annotations

import os
from pathlib import Path

from envgen.diagnosis.case import Case, ExaminedMachine
from envgen.diagnosis.environment import examine_environment
from envgen.diagnosis.faults.container import DRIVER_OFF_PATH, WSL_LIBCUDA_OFF_PATH
from envgen.diagnosis.machine import examine_machine
from envgen.diagnosis.registry import Diagnosis, all_faults, diagnose
from envgen.environments.conda import environ
from envgen.host.model import Host
from envgen.matrix.builds import Build
from envgen.matrix.loading import load_matrix
from envgen.progress import Progress
from envgen.project.locks import LockMetadata
from envgen.resolve.target import Target
from envgen.verification.report import Check, Verification
from envgen.verification.script import run_script

#: The script works around these itself, so they never account for a failed check.
_WORKED_AROUND = (DRIVER_OFF_PATH, WSL_LIBCUDA_OFF_PATH)


def verify_case(case: Case, progress: Progress) -> Verification | None:
    """Run the verification script in the case's environment. Return None if it has no torch to run."""
    env = case.env
    if not (case.build and env.prefix and env.python.executable):
        return None
    metadata = env.record.lock if env.record else metadata_without_lock(case, case.build)
    variables = environ(env.prefix) if env.conda else dict(os.environ)
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    was_detected = case.machine.is_local and not case.machine.driver_error
    host = case.host if was_detected else None
    # Not isolated: the user's own programs see PYTHONPATH and the user site too.
    return run_script(env.python.executable, variables, metadata, host, progress, isolated=False, compiles=True)


def metadata_without_lock(case: Case, build: Build) -> LockMetadata:
    """Return what the script should expect in an environment that envgen did not make."""
    python = case.env.python.version or ""
    packages = ("torch", *case.installed_companions)
    target = Target(build.platform, python, build.torch, build.variant, build.source, packages)
    return LockMetadata(backend="", target=target, build=build, hosts=(), request_hash="", rendered=())


def explain_failed_checks(prefix: Path, verification: Verification, node: Host | None = None) -> list[Diagnosis]:
    """Return the faults behind the failed checks of an environment, on this machine or on `node`."""
    failed = _failed_checks(verification)
    if not failed:
        return []
    matrix = load_matrix()
    machine = ExaminedMachine(node) if node else examine_machine(matrix)
    env = examine_environment(prefix, machine.host.platform, matrix)
    case = Case(machine, env, matrix, failure_messages(verification))

    faults = {fault.code: fault for fault in all_faults()}
    torch_failed = any(not check.package and check.name != "smoke" for check in failed)
    causes = []
    for finding in filter(_can_fail_a_check, diagnose(case)):
        breaks_torch = torch_failed and finding.severity == "error"
        if breaks_torch or faults[finding.code].matches(case.messages):
            causes.append(finding)
    return causes


def _failed_checks(verification: Verification) -> list[Check]:
    return [check for check in verification.checks if check.status == "failed"]


def _can_fail_a_check(finding: Diagnosis) -> bool:
    if finding.layer == "interpreter":
        # The script runs isolated from the working directory and the user site.
        return False
    return finding.severity != "note" and finding.code not in _WORKED_AROUND


def failure_messages(verification: Verification) -> str:
    """Return the details of the checks that failed or warned, one after another."""
    statuses = ("failed", "warning")
    return "\n".join(check.detail for check in verification.checks if check.status in statuses)


def unexplained(verification: Verification, findings: list[Diagnosis]) -> list[Diagnosis]:
    """Return a finding for the failed checks, unless one of `findings` already explains them."""
    failure = verification.failure(require_gpu=False)
    if failure is None:
        return []
    for finding in findings:
        if finding.severity == "error" and finding.code not in _WORKED_AROUND:
            return []
    diagnosis = Diagnosis(
        code="verification-failed",
        severity="error",
        message=failure.message,
        remedy=failure.remedy,
        layer="build",
        evidence=tuple(f"{check}: {check.detail}" for check in _failed_checks(verification)),
    )
    return [diagnosis]
