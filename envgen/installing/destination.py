"""The destination: where an environment goes, what is there now, and the transaction that holds it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from msgspec import Struct

from envgen.environments.kinds import kind_of
from envgen.environments.registry import Environment, environment_at, environments_of
from envgen.environments.swap import refuse_if_claimed
from envgen.environments.transaction import Transaction, transaction
from envgen.environments.variables import variables_of
from envgen.errors import BadInput, InstallFailed
from envgen.installing.policy import InstallPolicy
from envgen.locking.backend import check_sources
from envgen.locking.publish import project_transaction
from envgen.session.session import Session
from envgen.system.paths import absolute, key_of
from envgen.text import shell_quote


class Destination(Struct, frozen=True):
    prefix: Path
    #: The environment that was at the prefix when the run began, if any.
    present: Environment | None
    #: Every change of the run goes through it, to the environment and to the project.
    changes: Transaction
    policy: InstallPolicy

    @property
    def no_dev(self) -> bool:
        """Whether the environment is to go without the dependency groups."""
        if self.policy.no_dev is None and self.policy.as_before and self.present:
            return self.present.record.no_dev
        return bool(self.policy.no_dev)


@contextmanager
def open_destination(session: Session, policy: InstallPolicy) -> Iterator[Destination]:
    """Hold the prefix and the project against other runs. A failure in the block rolls back all their changes."""
    session.check_request()
    check_sources(session)
    variables_of(session.request, session.directory)
    prefix = _find_prefix(session, policy)
    with _transaction(session, prefix, policy) as changes:
        refuse_if_claimed(changes, prefix)
        yield Destination(prefix, _replaceable_environment(session, prefix, policy), changes, policy)


def _transaction(session: Session, prefix: Path, policy: InstallPolicy) -> AbstractContextManager[Transaction]:
    if policy.read_only:
        return transaction([prefix], InstallFailed, session.progress, policy.force)
    return project_transaction(session, InstallFailed, prefix, policy.force)


def _find_prefix(session: Session, policy: InstallPolicy) -> Path:
    prefix = absolute(policy.prefix or _usual_prefix(session, policy))
    if session.directory.path.is_relative_to(prefix):
        raise BadInput(f"The project lies inside {prefix}, which is replaced whole.", "Choose another --prefix.")
    if os.path.ismount(prefix):
        raise BadInput(
            f"{prefix} is a mount point, and envgen replaces an environment by renaming its directory.",
            f"Use a directory in it: --prefix {shell_quote(str(prefix / session.directory.name))}",
        )
    return prefix


def _usual_prefix(session: Session, policy: InstallPolicy) -> Path:
    """Return where the project's one environment of this kind is, or else where a new one goes."""
    kind = kind_of(session.request.backend)
    installed = environments_of(session.directory.path)
    prefixes = [environment.prefix for environment in installed if environment.kind is kind]
    if len(prefixes) == 1:
        return prefixes[0]

    name, project = session.directory.name, session.directory.path
    prefix = kind.default_prefix(name)
    namesake = environment_at(prefix)
    if namesake is None or namesake.record.belongs_to(project) or policy.replace:
        return prefix
    own_name = f"{name}-{key_of(project)[:6]}"
    note = f"{own_name}, since {name} belongs to {namesake.owner}."
    if not Path(namesake.record.project).exists():
        note += f" To delete that environment, run:\n  envgen remove --prefix {shell_quote(str(prefix))}"
    session.progress.step("Name", note)
    return kind.default_prefix(own_name)


def _replaceable_environment(session: Session, prefix: Path, policy: InstallPolicy) -> Environment | None:
    """Return the environment at the prefix, if any. Raise BadInput if what is there must not be replaced."""
    present = environment_at(prefix)
    if present is None:
        if prefix.exists() and (not prefix.is_dir() or any(prefix.iterdir())):
            raise BadInput(
                f"{prefix} exists and was not made by envgen, which therefore will not replace it.",
                "Choose another --name or --prefix, or move it away.",
            )
    elif not present.record.belongs_to(session.directory.path) and not policy.replace:
        raise BadInput(
            f"{prefix} belongs to {present.owner}.",
            "Run `envgen create --replace` to take it over, or choose another --prefix.",
        )
    return present
