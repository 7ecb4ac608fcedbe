"""`doctor`: find out why torch does not work in any environment. Only `fix` changes it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.diagnosis import locating, pasted
from envgen.diagnosis.case import Case, ExaminedEnvironment, ExaminedMachine, Torch
from envgen.diagnosis.cures import joined
from envgen.diagnosis.environment import examine_environment
from envgen.diagnosis.machine import examine_machine
from envgen.diagnosis.registry import Diagnosis, diagnose
from envgen.errors import BadInput
from envgen.host.naming import identify
from envgen.host.system import this_system
from envgen.installing.lookup import EnvironmentQuery, find_environment
from envgen.matrix.loading import load_matrix
from envgen.mending.result import Mended
from envgen.progress import Progress
from envgen.session.described_machines import apply_overrides, detect_described, read_pasted
from envgen.session.loading import SessionInputs
from envgen.session.machine_query import MachineQuery, StrPath
from envgen.system.threads import run_concurrently
from envgen.verification.report import Verification
from envgen.workflows.options import (
    DoctorOptions,
    environment_query,
    machine_query,
    reporter,
    session_inputs,
    start,
)

if TYPE_CHECKING:
    from collections.abc import Callable


#: The key of the verification's status in `Diagnosed.examined`.
CHECKS_LABEL = "Checks"


class Diagnosed(Struct, frozen=True):
    """The result of `doctor`."""

    #: The root cause first.
    findings: tuple[Diagnosis, ...]
    #: What was examined, in words.
    examined: dict[str, str]
    prefix: Path | None = None
    #: The result of the verification script, with `deep`.
    verification: Verification | None = None
    #: The text for a bug report, with `share`.
    markdown: str | None = None
    #: What `fix` has done. The findings are then those that remain.
    fixed: Mended | None = None

    @property
    def ok(self) -> bool:
        """Whether no error was found."""
        return not any(finding.severity == "error" for finding in self.findings)


def doctor(**options: Unpack[DoctorOptions]) -> Diagnosed:
    """Examine an environment without importing torch, or a pasted report. With `fix`, apply the cures too."""
    progress = (start if options.get("fix") else reporter)(options, DoctorOptions)
    report = options.get("report")
    case = _gather_facts(environment_query(options), machine_query(options), report)
    findings = diagnose(case)

    verification = _verify(case, progress) if options.get("deep") else None
    if verification:
        findings = _diagnose_with_checks(case, verification)
    fixed = _fix(case, findings, session_inputs(options), progress) if options.get("fix") else None
    if fixed:
        # The pasted messages are of the environment as it was.
        case = _gather_facts(environment_query(options), machine_query(options), report=None)
        findings, verification = diagnose(case), fixed.verification
    if not (findings or case.env.torch or case.env.prefix):
        raise BadInput(
            f"{report} contains no collect_env output and no error message.",
            "Ask for the full output of `python -m torch.utils.collect_env` on that machine.",
        )

    result = Diagnosed(tuple(findings), _summary(case, verification), case.env.prefix, verification, fixed=fixed)
    if options.get("share"):
        return _anonymised(result, case)
    return result


def _fix(case: Case, findings: list[Diagnosis], inputs: SessionInputs, progress: Progress) -> Mended | None:
    """Apply the cures of the errors, if any has one."""
    from envgen.mending.mend import MendPolicy, mend

    if case.env.prefix is None:
        raise BadInput("--fix changes an environment, and a report has none.", "Add --prefix, or leave out --fix.")
    errors = [finding for finding in findings if finding.severity == "error"]
    curable = [finding for finding in errors if finding.cure]
    if case.env.record or not curable:
        if errors:
            why = "it keeps to its lock" if case.env.record else "no cure lies within it"
            progress.warn(f"The environment is left as it is, since {why}. Follow the remedies.")
        return None
    for finding in curable:
        progress.step("Fixing", f"{finding.message} [{finding.code}]")
    cure = joined(finding.cure for finding in curable if finding.cure)
    return mend(case, inputs, MendPolicy(cure=cure), progress)


def _verify(case: Case, progress: Progress) -> Verification | None:
    from envgen.diagnosis import deep

    if case.env.prefix is None:
        raise BadInput(
            "--deep runs an environment, and a report has none.",
            "Add --prefix, or leave out --deep.",
        )
    return deep.verify_case(case, progress)


def _diagnose_with_checks(case: Case, verification: Verification) -> list[Diagnosis]:
    """Return the findings when the messages of the failed checks are added to the case."""
    from envgen.diagnosis import deep

    messages = f"{case.messages}\n{deep.failure_messages(verification)}"
    findings = diagnose(replace(case, messages=messages))
    return [*deep.unexplained(verification, findings), *findings]


def _anonymised(result: Diagnosed, case: Case) -> Diagnosed:
    """Return the result with its Markdown. Every field is anonymised, since the JSON is posted too."""
    from envgen.diagnosis.redaction import anonymise, anonymise_finding, anonymise_verification, markdown

    return Diagnosed(
        findings=tuple(map(anonymise_finding, result.findings)),
        examined={label: anonymise(text) for label, text in result.examined.items()},
        prefix=result.prefix and Path(anonymise(str(result.prefix))),
        verification=result.verification and anonymise_verification(result.verification),
        markdown=markdown(case, result.examined, result.findings),
    )


def _gather_facts(environment: EnvironmentQuery, machines: MachineQuery, report: StrPath | None) -> Case:
    """Return the case of the named environment, or else of the report, or else of the active environment."""
    text, origin = read_pasted(report, "--report") if report else ("", "")
    if len(machines.hosts) > 1:
        raise BadInput("doctor checks one machine at a time.", "Give --host once.")
    if report and not (environment.name or environment.prefix):
        return _case_from_report(text, origin, machines)
    return _case_from_environment(environment, machines, text)


def _case_from_report(text: str, origin: str, query: MachineQuery) -> Case:
    matrix = load_matrix()
    if query.hosts:
        machine = _described_machine(query)
    else:
        machine = pasted.machine_in(text, origin, query.platform, matrix)
        machine = replace(machine, host=identify(apply_overrides(machine.host, query), matrix))

    env = pasted.environment_in(text, machine.host.platform, matrix)
    # What worked on the report's machine says nothing about another.
    if query.is_described:
        env = replace(env, sees_gpu=None)
    if query.hosts and env.imports:
        env = replace(env, imports=None)
    return Case(machine, env, matrix, messages=text, report=text)


def _case_from_environment(environment: EnvironmentQuery, machines: MachineQuery, report: str) -> Case:
    matrix = load_matrix()
    location, is_active = _locate(environment)
    described = _described_machine(machines) if machines.is_described else None
    host = described.host if described else this_system()
    # Each of the two waits for its own subprocesses.
    tasks: list[Callable[[], Any]] = [
        lambda: described or examine_machine(matrix),
        lambda: examine_environment(location, host.platform, matrix, is_active),
    ]
    machine, env = run_concurrently(lambda task: task(), tasks, len(tasks)).values()
    return Case(machine, env, matrix, messages=report, report=report)


def _described_machine(query: MachineQuery) -> ExaminedMachine:
    detection = detect_described(query)[0]
    return ExaminedMachine(detection.host, warnings=detection.warnings, flags=query.describing_flags)


def _locate(query: EnvironmentQuery) -> tuple[Path, bool]:
    """Return an environment's directory or its Python, and whether this shell would use it."""
    if query.prefix:
        return locating.given_location(query.prefix), False
    if not query.name and (active := locating.active_environment()):
        return active.resolve(), True
    try:
        return find_environment(query).prefix, False
    # FileNotFoundError means that the working directory has been deleted.
    except (BadInput, FileNotFoundError) as error:
        found = locating.find_by_name(query.name) if query.name else locating.python_on_path()
        if found is None:
            raise _not_found(query.name, error) from error
        return found, not query.name


def _not_found(name: str | None, error: Exception) -> BadInput:
    if not name:
        message = "No environment is active, and there is no Python on the path."
    elif isinstance(error, BadInput):
        message = error.message
    else:
        message = f"No environment {name!r} was found."
    remedy = "Give the environment's directory with --prefix. `envgen list` and `conda env list` show them."
    return BadInput(message, remedy)


def _summary(case: Case, verification: Verification | None) -> dict[str, str]:
    """Return what was examined, as texts by label."""
    env = case.env
    summary = {}
    if env.prefix or env.torch or case.host.gpus:
        summary["Machine"] = str(case.host)
    if env.prefix:
        summary["Python"] = f"{env.python.version or 'unknown'} in {env.prefix}"
    elif env.python.version:
        summary["Python"] = env.python.version
    if env.torch:
        summary["Torch"] = _describe_torch(env.torch, env)
    if verification:
        summary[CHECKS_LABEL] = verification.status
    return summary


def _describe_torch(torch: Torch, env: ExaminedEnvironment) -> str:
    build = torch.build
    if build.accelerator.is_cuda:
        details = f"CUDA {build.cuda}"
    elif build.accelerator.is_cpu:
        details = "CPU only"
    else:
        details = build.variant
    if build.sass:
        details += f", kernels for {' '.join(build.sass)}"
    installer = "envgen" if env.record else env.installer
    return f"{torch.version} ({details}), installed by {installer}"
