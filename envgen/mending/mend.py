"""From an examined environment to one whose torch runs: solve, swap and verify, or else restore every file."""

from __future__ import annotations

import os

from msgspec import Struct
from msgspec.structs import replace

from envgen.diagnosis.case import Case
from envgen.diagnosis.cures import Cure
from envgen.diagnosis.deep import metadata_without_lock
from envgen.environments import conda
from envgen.environments.transaction import transaction
from envgen.errors import InstallFailed
from envgen.installing.checks import machine_to_check
from envgen.installing.policy import CheckPolicy
from envgen.locking.backend import backend_context
from envgen.locking.changes import Change, announce_changes
from envgen.locking.summary import announce_target
from envgen.mending.applying import apply_swap
from envgen.mending.commands import plain_commands
from envgen.mending.result import Mended
from envgen.mending.site import Site, find_site, manager_warnings
from envgen.mending.solving import Solved, solve, torch_can_stay
from envgen.mending.swap import Swap, plan_swap
from envgen.progress import Progress
from envgen.project.layout import unnamed_dir
from envgen.project.locks import LockMetadata
from envgen.resolve.other_gpus import runtime_variables
from envgen.resolve.packages import parse_package
from envgen.resolve.request import Request
from envgen.session.loading import SessionInputs, apply_defaults
from envgen.session.request import apply_changes
from envgen.session.session import Session
from envgen.sources.file_cache import using_cache
from envgen.text import join_first
from envgen.verification.report import Verification
from envgen.verification.script import run_script


class MendPolicy(Struct, frozen=True, kw_only=True):
    cure: Cure = Cure()
    checks: CheckPolicy = CheckPolicy()
    dry_run: bool = False
    #: Go ahead under a running job.
    force: bool = False
    break_system_packages: bool = False


def mend(case: Case, inputs: SessionInputs, policy: MendPolicy, progress: Progress) -> Mended:
    """Give the case's environment a torch that runs on the case's machine, the inputs' packages, and the cure."""
    site = find_site(case.env, policy.break_system_packages, policy.dry_run)
    session = _session(case, inputs, progress)
    with transaction([site.root], InstallFailed, progress, policy.force) as changes, using_cache():
        solved = None
        if session.request.packages or policy.cure != Cure() or not _is_whole(case, session):
            solved = solve(case, session, policy.cure)
        requested = {parse_package(text).name or "" for text in (*session.request.packages, *policy.cure.install)}
        swap = plan_swap(case, solved, policy.cure, requested) if solved else Swap()
        expected = _expected(case, solved)
        result = Mended(prefix=site.root, target=expected.target, dry_run=policy.dry_run)
        if solved and not swap.is_empty:
            commands = tuple(plain_commands(case, swap, solved.selection.lock))
            result = replace(result, changed=True, changes=_changes(case, swap), commands=commands)
            _announce(site, solved, swap, result, progress)
        for name, value in runtime_variables(expected.build, case.host, case.matrix).items():
            if os.environ.get(name) != value:
                progress.warn(f"This build needs {name}={value}. Set it in your shell's profile.")
        if policy.dry_run:
            return result

        if solved and result.changed:
            kept = apply_swap(changes, site, swap, solved.selection.lock, backend_context(session), policy.force)
            result = replace(result, kept=kept)
        return replace(result, verification=_verify(case, site, expected, result, policy.checks, progress))


def _session(case: Case, inputs: SessionInputs, progress: Progress) -> Session:
    """Return a session without a project. Nothing is read from its directory, and nothing is written there."""
    directory = unnamed_dir()
    request = Request(backend="pip", python=case.env.python.version)
    session = Session(
        directory=directory,
        request=apply_changes(request, inputs.changes, directory.root),
        saved_request=None,
        saved_hosts={},
        matrix=case.matrix,
        progress=progress,
        sources=inputs.sources,
        given_accelerator=inputs.accelerator,
    )
    session.check_request()
    return apply_defaults(session)


def _is_whole(case: Case, session: Session) -> bool:
    """Return whether torch runs, and its companions are of its own release."""
    if case.build is None or not torch_can_stay(case, session, Cure()):
        return False
    for name in case.installed_companions:
        paired = [companion.version for companion in case.matrix.companions(case.build, name)]
        if paired and case.release_of(name) not in paired:
            return False
    return True


def _expected(case: Case, solved: Solved | None) -> LockMetadata:
    """Return what the verification script is to find."""
    if solved and not solved.keeps_torch:
        locked = solved.selection.lock.metadata
        # The further reasons speak of a request, which the user has not written.
        reasons = locked.target.reasons
        if case.build:
            reasons = (reasons[0], f"Of the builds that run and fit, it is the nearest to {case.build.label}.")
        return replace(locked, target=replace(locked.target, reasons=reasons))
    assert case.build
    installed = metadata_without_lock(case, case.build)
    if solved is None:
        return installed
    locked = solved.selection.lock.metadata
    packages = ("torch", *locked.target.packages[1:])
    return replace(locked, build=case.build, target=replace(installed.target, packages=packages))


def _changes(case: Case, swap: Swap) -> tuple[Change, ...]:
    before = {name: package.version for name, package in (*case.env.conda.items(), *case.env.packages.items())}
    after = {entry.name or entry.key: entry.release or "" for entry in swap.arriving}
    gone = {*swap.removed, *swap.conda_removed} - after.keys()
    changes = [Change("package", name, before.get(name), version) for name, version in after.items()]
    return (*changes, *(Change("package", name, before[name], None) for name in sorted(gone)))


def _announce(site: Site, solved: Solved, swap: Swap, result: Mended, progress: Progress) -> None:
    if not solved.keeps_torch:
        announce_target(result.target, progress)
    announce_changes(result.changes, progress)
    for warning in manager_warnings(site):
        progress.warn(warning)
    if swap.conda_dependents:
        progress.warn(
            f"Conda's {join_first(swap.conda_dependents)} depend on its torch, so the next `conda install` would undo "
            f"this. To prevent that, install them with pip. Or run `envgen import --prefix {site.root}`."
        )


def _verify(
    case: Case, site: Site, expected: LockMetadata, result: Mended, checks: CheckPolicy, progress: Progress
) -> Verification:
    """Run the checks as the user's own programs run. Raise VerificationFailed if they do not pass."""
    progress.working("Verifying")
    machine = machine_to_check(expected, case.host if case.machine.is_local else None, case.matrix, progress)
    variables = conda.environ(site.root) if case.env.conda else dict(os.environ)
    variables |= runtime_variables(expected.build, case.host, case.matrix)
    # Bytecode of the packages that stay would outlast a rollback.
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    verification = run_script(site.python, variables, expected, machine, progress, checks.smoke, isolated=False)
    if failure := verification.failure(checks.require_gpu):
        advice = (
            "Every file is as it was before." if result.changed else "`envgen doctor --deep --fix` looks for a cure."
        )
        failure = failure.amended(prefix=site.root, target=expected.target, verification=verification)
        raise failure.with_context(advice=advice)
    return verification
