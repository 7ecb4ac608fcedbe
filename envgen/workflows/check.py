"""`check`: whether the locks are current and run where they must, and whether the environment still matches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.environments.registry import RECORD_FILE, Environment, environments_of, prefixes_without_record
from envgen.errors import BadInput, DriverBroken
from envgen.findings import SEVERITIES, Finding
from envgen.host.model import Host
from envgen.installing.findings import environment_findings
from envgen.locking.findings import lock_findings, machine_findings
from envgen.progress import Silent
from envgen.project.layout import EnvironmentDir, environment_dirs, find_environment_dir
from envgen.project.locks import load_locks
from envgen.session.described_machines import this_machine
from envgen.session.loading import SessionInputs, load_session, read_locks
from envgen.session.machine_query import StrPath
from envgen.session.machines import Machines
from envgen.text import join_words
from envgen.workflows.options import (
    CheckOptions,
    start,
)


class Checked(Struct, frozen=True):
    """What a check has found."""

    #: The most severe first.
    findings: tuple[Finding, ...]
    #: A description of what was looked at, for each environment.
    checked: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return not any(finding.severity == "error" for finding in self.findings)


def check(**options: Unpack[CheckOptions]) -> Checked:
    """Check one environment or, without a name, all of the project's. It needs no network, and changes nothing."""
    start(options, CheckOptions)
    directories = _directories_to_check(options.get("name"), options.get("dir"))
    locks_only = options.get("locks_only", False)
    findings: list[Finding] = []
    checked: list[str] = []
    here = None
    if not locks_only:
        try:
            here = this_machine().host
        except DriverBroken as error:
            findings.append(
                Finding(error.code, "warning", f"This machine is not checked. {error.message}", error.remedy)
            )

    for directory in directories:
        installed = [] if locks_only else environments_of(directory.path)
        result = _check_directory(directory, here, installed)
        found = result.findings if locks_only or installed else (*result.findings, *_lost_records(directory))
        findings += [replace(finding, environment=directory.name) for finding in dict.fromkeys(found)]
        checked += result.checked
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return Checked(tuple(findings), tuple(checked))


def _directories_to_check(name: str | None, parent: StrPath | None) -> list[EnvironmentDir]:
    known = environment_dirs(parent)
    if name:
        directory = find_environment_dir(name, parent)
        if directory and directory.exists:
            return [directory]
    elif known:
        return list(known.values())

    what = f"no environment named {name!r}" if name else "no environment"
    remedy = "Run this in the repository, or name its directory with --dir."
    if known:
        remedy = f"The project has {join_words(known)}."
    raise BadInput(f"There is {what} here to check.", remedy)


def _lost_records(directory: EnvironmentDir) -> Iterator[Finding]:
    """Without its record, only its name suggests that an environment is this project's. So this is no error."""
    for prefix in prefixes_without_record():
        if prefix.name == directory.name:
            message = f"{prefix} is not checked, because its {RECORD_FILE} is gone or damaged."
            yield Finding(
                "record-lost", "warning", message, "Move your own files out of it, delete it, and run `envgen create`."
            )


def _check_directory(directory: EnvironmentDir, here: Host | None, installed: Sequence[Environment]) -> Checked:
    findings: list[Finding] = []
    try:
        session = load_session(SessionInputs(name=directory.name, parent=directory.path.parent), Silent())
        locks = read_locks(session)
        saved = {name: detection.host for name, detection in session.saved_hosts.items()}
        session.check_request()
        for host in saved.values():
            session.constraints(host)
        for lock in locks:
            findings += lock_findings(session, lock)
    except BadInput as error:
        return Checked((*findings, Finding("unreadable", "error", error.message, error.remedy)), ())

    locked = [lock for lock in locks if lock.metadata.locked]
    own = (here,) if here else ()
    findings += machine_findings(session, locked, Machines(own, saved), installed)
    for environment in installed:
        findings += environment_findings(environment, load_locks(directory), here)

    parts = [f"{len(locked)} lock(s)", f"{len(saved)} saved host(s)"]
    if here:
        parts.append("this machine")
    parts += [str(environment.prefix) for environment in installed]
    return Checked(tuple(findings), (f"{directory.name}: {join_words(parts)}",))
