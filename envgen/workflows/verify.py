"""`verify`: proving an environment on this machine."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from envgen.backends.protocol import Backend
from envgen.errors import DriverBroken, VerificationFailed
from envgen.host.model import Host
from envgen.installed.registry import Environment
from envgen.matrix.tables import load_matrix
from envgen.progress import Progress
from envgen.project.builds import Record
from envgen.resolve import rules
from envgen.resolve.explain import Target
from envgen.verification.report import Verification
from envgen.verification.script import run_script
from envgen.workflows.detect import this_machine
from envgen.workflows.environments import backend_of, find_environment
from envgen.workflows.options import VerifyOptions, begin

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Verified(Struct, frozen=True):
    prefix: Path
    target: Target
    verification: Verification

    def failure(self, require_gpu: bool) -> VerificationFailed | None:
        error = self.verification.failure(require_gpu)
        if error:
            error.details = {"prefix": self.prefix, "target": self.target, "verification": self.verification}
        return error


def verify(**options: Unpack[VerifyOptions]) -> Verified:
    """Run every check in the environment. Raises VerificationFailed, whose `details` hold the checks."""
    progress = begin(options, VerifyOptions)
    environment = find_environment(options)
    record = environment.marker.record
    machine = machine_to_check(record, None, progress) if record.for_cpu else this_machine().host
    if machine:
        progress.step("Machine", str(machine))
    environment = run_checks(environment, backend_of(environment, progress), machine, progress)
    assert environment.marker.verification
    result = Verified(environment.prefix, record.target, environment.marker.verification)
    if failure := result.failure(options.get("require_gpu", False)):
        if machine and (faults := rules.violations(record.needs, machine, load_matrix())):
            failure.causes = tuple(dict.fromkeys(fault.cause for fault in faults))
            failure.remedy = f"{record.needs.label} {faults[0].text}. `envgen create` locks a build that runs here."
        raise failure
    return result


def machine_to_check(record: Record, detected: Host | None, progress: Progress) -> Host | None:
    """This machine; or None, to keep to the CPU, if its GPU is not what the build was made for."""
    try:
        here = detected if detected and detected.gpus is not None else this_machine().host
    except DriverBroken as error:
        progress.warn(f"{error.message} Only the CPU is checked.")
        return None
    faults = rules.violations(record.needs, here, load_matrix())
    if faults and (record.for_cpu or "CUDA_VISIBLE_DEVICES" not in os.environ):
        progress.warn(f"On this machine {record.needs.label} {faults[0].text}. Only the CPU is checked.")
        return None
    return here


def run_checks(environment: Environment, backend: Backend, machine: Host | None, progress: Progress) -> Environment:
    """The environment with the result in its marker."""
    prefix, marker = environment.prefix, environment.marker
    progress.working("Verifying")
    found = run_script(backend.python(prefix), backend.variables(prefix), marker.record, machine, progress)
    environment = Environment(prefix, replace(marker, verification=found, verified_on=machine))
    # An environment on a read-only share can be verified all the same.
    with suppress(OSError):
        environment.save()
    return environment
