"""The findings of `check` about an installed environment: whether it matches its lock, and runs here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from envgen.environments.audit import audit_files
from envgen.environments.drift import drift_of
from envgen.environments.registry import Environment
from envgen.findings import Finding
from envgen.host.model import Host
from envgen.installing.staleness import describe_damage, describe_forks, has_its_lock
from envgen.inventory import CONDA
from envgen.matrix.loading import load_matrix
from envgen.project.compatibility import lock_violations
from envgen.project.locks import Lock
from envgen.resolve import rules
from envgen.text import join_first, join_words

_REPAIR = "Run `envgen create`, which installs the lock again."


def environment_findings(environment: Environment, locks: Sequence[Lock], here: Host | None) -> Iterator[Finding]:
    """Yield what is wrong with the environment. `here` is None if this machine cannot be read."""
    if not has_its_lock(environment, locks):
        message = f"{environment.prefix} was installed from a lock that has since changed or gone."
        yield Finding("environment-outdated", "error", message, "Run `envgen create`.")
    if here:
        yield from _machine_findings(environment, here)
    yield from _package_findings(environment)
    yield from _file_findings(environment)


def _machine_findings(environment: Environment, here: Host) -> Iterator[Finding]:
    lock, remedy = environment.record.lock, "Run `envgen update`."
    if not lock.for_cpu:
        for fault in lock_violations(lock, here, load_matrix()):
            yield Finding(fault.cause, "error", f"The installed torch {lock.build.label} {fault.text}.", remedy)
    elif here.gpus and not lock.build.cuda and not _asked_for_cpu(environment):
        yield Finding(rules.CPU_ONLY, "warning", f"{environment.prefix} has a CPU build, beside a GPU.", remedy)


def _asked_for_cpu(environment: Environment) -> bool:
    """Whether a flag asked for the CPU build, or a request that was locked for a machine with a GPU."""
    if environment.record.accelerator:
        return True
    lock = environment.record.lock
    return not lock.accelerator_flag and any(host.gpus for host in lock.hosts)


def _package_findings(environment: Environment) -> Iterator[Finding]:
    prefix, drift = environment.prefix, drift_of(environment)
    if not environment.python.exists():
        yield Finding("package-changed", "error", f"The Python of {prefix} is gone.", _REPAIR)
    if drift.swapped:
        yield Finding("torch-swapped", "error", f"In {prefix}, {'; '.join(drift.swapped)}.", _REPAIR)
    if drift.changed:
        remedy = f"{_REPAIR} To keep a version, `envgen add NAME==VERSION`."
        yield Finding("package-changed", "error", f"In {prefix}, {'; '.join(drift.changed)}.", remedy)
    if drift.added:
        names = join_words(name.removeprefix(CONDA) for name in drift.added)
        remedy = "`envgen add`, with its name or its path, puts one into the request. A rebuild drops the others."
        yield Finding("package-added", "note", f"Installed by hand in {prefix}: {names}.", remedy)


def _file_findings(environment: Environment) -> Iterator[Finding]:
    prefix, audit = environment.prefix, audit_files(environment.prefix)
    if audit.is_damaged:
        yield Finding("files-damaged", "error", f"In {prefix}, {'; '.join(describe_damage(audit))}.", _REPAIR)
    if audit.forks:
        remedy = f"{_REPAIR} To lock your own build, `envgen add PATH`."
        yield Finding("package-changed", "error", f"In {prefix}, {'; '.join(describe_forks(audit))}.", remedy)
    if audit.patched:
        message = f"Edited in {prefix}: {join_first(audit.patched)}."
        remedy = "`envgen create --force` restores the locked files. Any rebuild keeps your versions aside."
        yield Finding("files-patched", "warning", message, remedy)
