"""`run`: starting a command in an environment."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from msgspec import Struct
from typing_extensions import Unpack

from envgen.environments.jobs import running_in
from envgen.environments.registry import Environment
from envgen.environments.variables import STATE_FILE, is_unreadable, variables_of
from envgen.errors import BadInput
from envgen.host.libraries import with_driver_directories
from envgen.installing.lookup import find_environment
from envgen.installing.staleness import require_current_lock, require_locked_versions
from envgen.progress import Progress
from envgen.project.layout import EnvironmentDir
from envgen.project.requestfile import load_request
from envgen.workflows.options import (
    ForcedOptions,
    environment_query,
    start,
)


class Command(Struct, frozen=True):
    """A command line, ready to be started inside an environment."""

    prefix: Path
    arguments: tuple[str, ...]
    variables: Mapping[str, str]

    def call(self, stdout: int | None = None) -> int:
        """On Windows, which has no exec, Ctrl-C is left to the command: it may have a checkpoint to save."""
        with subprocess.Popen(self.arguments, env=self.variables, stdout=stdout) as child:
            try:
                while True:
                    with suppress(KeyboardInterrupt) if sys.platform == "win32" else nullcontext():
                        return child.wait()
            finally:
                child.kill()


def run(command: Sequence[str], **options: Unpack[ForcedOptions]) -> int:
    """Run a command in the environment, and return its exit status. Raises Stale if that does not match its lock."""
    with prepared_command(command, **options) as ready:
        return ready.call()


@contextmanager
def prepared_command(command: Sequence[str], **options: Unpack[ForcedOptions]) -> Iterator[Command]:
    """Yield the command to start. Until the block or this process ends, it counts as a running job."""
    progress = start(options, ForcedOptions)
    environment = find_environment(environment_query(options))
    # Or `python` would quietly be the next one on the path.
    if not environment.python.exists():
        raise BadInput(f"The Python of {environment.prefix} is gone.", "Run `envgen create` again.")
    usage = "Write it like: envgen run python train.py"
    if not command:
        raise BadInput("No command is given.", usage)
    if not options.get("force"):
        require_current_lock(environment)
        require_locked_versions(environment)
        if is_unreadable(environment.prefix):
            raise BadInput(
                f"{environment.prefix / STATE_FILE} is not valid JSON, so the environment's variables cannot be set.",
                "Correct it, or pass --force to run without them.",
            )
    variables = with_driver_directories(_with_current_variables(environment, progress))
    program = shutil.which(command[0], path=variables["PATH"])
    if os.pathsep in str(environment.prefix):
        own_program = environment.python.parent / command[0]
        program = shutil.which(str(own_program)) or program
        progress.warn(
            f"PATH cannot name a directory with {os.pathsep!r} in it, so programs that the command starts do not find "
            "this environment. Create it with another --prefix."
        )
    if program is None:
        raise BadInput(f"There is no program {command[0]!r} in the environment or on the path.", usage)
    with running_in(environment.prefix, command) as job_variables:
        yield Command(environment.prefix, (program, *command[1:]), {**variables, **job_variables})


def _with_current_variables(environment: Environment, progress: Progress) -> dict[str, str]:
    """Return what activation sets, and the variables that envgen.toml has gained or changed since the install."""
    variables, directory = dict(environment.environ()), EnvironmentDir(Path(environment.record.project))
    # A project that has moved, or is in the middle of a merge, must not keep a job from starting.
    try:
        request = load_request(directory.request_file)
    except BadInput:
        return variables
    try:
        current = variables_of(request, directory)
    except BadInput as error:
        progress.warn(f"{error.message} All the variables are as the last `envgen create` has set them.")
        return variables
    return variables | {
        name: value for name, value in current.items() if environment.record.variables.get(name) != value
    }
