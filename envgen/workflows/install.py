"""`install`: putting the right torch into an environment that envgen did not make."""

from __future__ import annotations

import sys
from pathlib import Path

from typing_extensions import Unpack

from envgen.diagnosis import locating
from envgen.diagnosis.case import Case, ExaminedMachine
from envgen.diagnosis.environment import examine_environment
from envgen.errors import BadInput
from envgen.host.system import this_system
from envgen.installing.machines import with_this_system_first
from envgen.inventory import inventory
from envgen.matrix.loading import load_matrix
from envgen.mending.mend import MendPolicy, mend
from envgen.mending.result import Mended
from envgen.project.layout import environment_dirs
from envgen.session.machine_query import StrPath
from envgen.session.machines import own_machines
from envgen.workflows.options import MendOptions, check_policy, session_inputs, start


def install(**options: Unpack[MendOptions]) -> Mended:
    """Give the active environment, or `prefix`, a torch that runs and `packages`. A failure restores every file."""
    progress = start(options, MendOptions)
    inputs, matrix = session_inputs(options), load_matrix()
    policy = MendPolicy(
        checks=check_policy(options),
        dry_run=options.get("dry_run", False),
        force=options.get("force", False),
        break_system_packages=options.get("break_system_packages", False),
    )
    env = examine_environment(_locate(options.get("prefix")), this_system().platform, matrix)
    machines = own_machines(inputs.machine_query, progress, inputs.accelerator)
    if len(machines.own) > 1:
        raise BadInput("install is for one machine at a time.", "Give --host once.")
    (host,) = with_this_system_first(machines.own)
    progress.step("Python", f"{env.python.version or 'unknown'} in {env.prefix}")
    machine = ExaminedMachine(host, is_local=not inputs.machine_query.is_described)
    return mend(Case(machine, env, matrix), inputs, policy, progress)


def _locate(prefix: StrPath | None) -> Path:
    if prefix:
        return locating.given_location(prefix)
    active = locating.active_environment()
    if active:
        return active.resolve()
    remedy = "Give the environment's directory, or its Python, with --prefix."
    if environment_dirs(None):
        raise BadInput("No environment is active.", f"`envgen add` adds to this project's environment. {remedy}")
    found = locating.python_on_path()
    if found is None:
        raise BadInput("No environment is active, and there is no Python on the path.", remedy)
    if _is_only_envgens(found):
        raise BadInput(f"No environment is active, and {found} is the one that envgen is installed in.", remedy)
    return found


def _is_only_envgens(python: Path) -> bool:
    """Return whether the Python is that of a virtual environment which holds envgen, and no torch."""
    is_own = sys.prefix != sys.base_prefix and python.parent.resolve() == Path(sys.executable).parent.resolve()
    return is_own and "torch" not in inventory(Path(sys.prefix))
