"""An environment's variables: the request's, and those that `conda env config vars` keeps in it."""

from __future__ import annotations

import json
import os
from pathlib import Path

from envgen.environments.activation import STATE_FILE as STATE_FILE
from envgen.environments.registry import RECORD_FILE
from envgen.inventory import read_json_object, site_directories
from envgen.project.layout import EnvironmentDir
from envgen.resolve.request import Request
from envgen.resolve.variables import ROOT_VARIABLE, expand_variables
from envgen.system.paths import write_atomically
from envgen.text import read_or_empty


def variables_of(request: Request, directory: EnvironmentDir) -> dict[str, str]:
    """Return the request's variables, with the values that they have on this machine."""
    if not request.variables:
        return {}
    known = {**os.environ, "HOME": str(Path.home()), ROOT_VARIABLE: str(directory.root)}
    return expand_variables(request.variables, known)


def user_variables(prefix: Path) -> dict[str, object]:
    """Return the variables that envgen did not set."""
    variables = _all_variables(prefix)
    if str(variables.get("UV_CONSTRAINT")).endswith("/envgen-constraints.txt"):
        del variables["UV_CONSTRAINT"]
    # With --toolkit, this file sets CUDA_HOME too. Its last word is envgen's own value.
    toolkit_settings = [read_or_empty(site / "envgen-toolkit.pth") for site in site_directories(prefix)]
    if any(setting.endswith(f" = {variables.get('CUDA_HOME')!a}") for setting in toolkit_settings):
        del variables["CUDA_HOME"]
    requested = read_json_object(prefix / RECORD_FILE).get("variables", {})
    return {name: value for name, value in variables.items() if requested.get(name) != value}


def is_unreadable(prefix: Path) -> bool:
    """Whether the file has some text that is no JSON object, as after a slip in editing it."""
    return read_or_empty(prefix / STATE_FILE) not in ("", "{}") and not read_json_object(prefix / STATE_FILE)


def copy_variables(source: Path, target: Path) -> bool:
    """Set the user's variables of one environment in another. Return False if they cannot be set there."""
    variables = user_variables(source)
    if is_unreadable(source):
        return False
    if not variables:
        return True
    if not (target / STATE_FILE).parent.is_dir():
        return False
    before = _all_variables(target)
    after = {**before, **variables}
    if after != before:
        state = {**read_json_object(target / STATE_FILE), "env_vars": after}
        mode = (source / STATE_FILE).stat().st_mode
        write_atomically(target / STATE_FILE, json.dumps(state).encode(), mode)
    return True


def _all_variables(prefix: Path) -> dict[str, object]:
    variables = read_json_object(prefix / STATE_FILE).get("env_vars")
    return dict(variables) if isinstance(variables, dict) else {}
