"""Finding an installed environment by its name or its prefix."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct

from envgen.environments.registry import Environment, environment_at, known_environments
from envgen.errors import BadInput
from envgen.project.layout import EnvironmentDir, find_environment_dir
from envgen.project.requestfile import load_request
from envgen.resolve.target import Target
from envgen.session.machine_query import StrPath
from envgen.system.paths import absolute
from envgen.text import join_words


class EnvironmentQuery(Struct, frozen=True, kw_only=True):
    """Which installed environment a run is about. Without a name or a prefix, it is the project's only one."""

    name: str | None = None
    #: The directory that holds the project's environments.
    parent: StrPath | None = None
    prefix: StrPath | None = None


class Listed(Struct, frozen=True):
    """An installed environment."""

    name: str
    prefix: Path
    #: Its directory in the project.
    project: Path
    backend: str
    target: Target
    #: The result of the last verification, if there was one.
    status: str | None


def describe_environment(environment: Environment) -> Listed:
    record = environment.record
    status = record.verification.status if record.verification else None
    return Listed(
        record.name, environment.prefix, Path(record.project), record.lock.backend, record.lock.target, status
    )


def find_environment(query: EnvironmentQuery, own_only: bool = False) -> Environment:
    """Return the environment that the query names.

    By name, another project's is found only if this project has no request of that name, and never with `own_only`.
    """
    if query.prefix:
        if environment := environment_at(absolute(query.prefix)):
            return environment
        raise BadInput(f"{query.prefix} is not an environment that envgen made.", "`envgen list` shows those.")

    directory = find_environment_dir(query.name, query.parent)
    if directory is None:
        raise BadInput("There is no environment here.", "Name one with --name or --prefix; `envgen list` shows them.")
    found = _environments_named(directory, own_only)
    if not found:
        raise _not_installed(directory)
    if len(found) > 1:
        prefixes = join_words(str(environment.prefix) for environment in found)
        raise BadInput(f"Several environments are named {directory.name!r}: {prefixes}.", "Choose one with --prefix.")
    return found[0]


def _environments_named(directory: EnvironmentDir, own_only: bool) -> list[Environment]:
    has_request = directory.request_file.is_file()
    named = [environment for environment in known_environments() if environment.record.name == directory.name]
    own = [environment for environment in named if environment.record.belongs_to(directory.path)]
    if not own:
        if named and (own_only or has_request):
            raise BadInput(
                f"The environment {directory.name!r} belongs to {named[0].owner}.",
                f"`envgen create` gives this project its own. To name the other, pass --prefix {named[0].prefix}.",
            )
        return named
    if len(own) > 1 and has_request:
        backend = load_request(directory.request_file).backend
        return [environment for environment in own if environment.record.lock.backend == backend] or own
    return own


def _not_installed(directory: EnvironmentDir) -> BadInput:
    message = f"No environment {directory.name!r} is installed."
    if names := join_words(environment.record.name for environment in known_environments()):
        message += f" Installed: {names}."
    return BadInput(message, "Run `envgen create`." if directory.request_file.is_file() else "Check the name.")
