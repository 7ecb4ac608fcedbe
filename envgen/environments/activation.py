"""Variables that activating an environment sets, and deactivating it restores."""

from __future__ import annotations

import json
import shlex
import sys
from pathlib import Path
from typing import Any

STATE_FILE = "conda-meta/state"
VENV_SCRIPTS = tuple(
    f"{'Scripts' if sys.platform == 'win32' else 'bin'}/{name}"
    for name in ("activate", "activate.fish", "activate.ps1", "activate.bat", "deactivate.bat")
)
_SH = (
    "deactivate () {\n",
    '    if [ -n "${_OLD_NAME+x}" ]; then\n'
    '        if [ -n "$_OLD_NAME" ]; then NAME="$_OLD_NAME"; else unset NAME; fi\n'
    "        unset _OLD_NAME\n"
    "    fi\n",
    '\n_OLD_NAME="${NAME-}"\nexport NAME=',
)
_FISH = (
    "# reset old environment variables\n",
    "    if set -q _OLD_NAME\n"
    '        if test -n "$_OLD_NAME"; set -gx NAME $_OLD_NAME; else; set -e NAME; end\n'
    "        set -e _OLD_NAME\n"
    "    end\n",
    '\nset -g _OLD_NAME "$NAME"\nset -gx NAME ',
)
_POWERSHELL = (
    "function global:deactivate([switch] $NonDestructive) {\n",
    "    if (Test-Path variable:_OLD_NAME) {\n"
    "        $env:NAME = $variable:_OLD_NAME\n"
    '        Remove-Variable "_OLD_NAME" -Scope global\n'
    "    }\n",
    "\nNew-Variable -Scope global -Name _OLD_NAME -Value $env:NAME\n$env:NAME = ",
)


def set_in_conda(prefix: Path, name: str, value: str) -> None:
    """Make activation set a variable, as `conda env config vars set` does."""
    state = _read_state(prefix)
    state.setdefault("env_vars", {})[name] = value
    (prefix / STATE_FILE).write_text(json.dumps(state), encoding="ascii")


def unset_in_conda(prefix: Path, name: str, value: str) -> None:
    """Undo `set_in_conda`, unless the user has given the variable another value since."""
    state = _read_state(prefix)
    if state.get("env_vars", {}).get(name) == value:
        del state["env_vars"][name]
        (prefix / STATE_FILE).write_text(json.dumps(state), encoding="ascii")


def _read_state(prefix: Path) -> dict[str, Any]:
    file = prefix / STATE_FILE
    return json.loads(file.read_bytes()) if file.exists() else {}


def set_in_venv(prefix: Path, name: str, value: str) -> None:
    """Make the activation scripts for sh, fish, PowerShell and cmd set a variable."""
    for path, (anchor, restore, assign) in _additions(name, value).items():
        _rewrite(prefix / path, _read(prefix / path).replace(anchor, anchor + restore, 1) + assign)


def unset_in_venv(prefix: Path, name: str, value: str) -> None:
    """Undo `set_in_venv`."""
    for path, (_, restore, assign) in _additions(name, value).items():
        _rewrite(prefix / path, _read(prefix / path).replace(restore, "", 1).replace(assign, "", 1))


def _additions(name: str, value: str) -> dict[str, tuple[str, str, str]]:
    """Return for each script the line in `deactivate` to insert after, what to insert, and what to append."""
    shells = [
        (_SH, shlex.quote(value)),
        (_FISH, "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"),
        (_POWERSHELL, "'" + value.replace("'", "''") + "'"),
    ]
    additions = [
        (anchor, restore.replace("NAME", name), f"{assign.replace('NAME', name)}{quoted}\n")
        for (anchor, restore, assign), quoted in shells
    ]
    # The semicolon keeps an empty value defined.
    remember = f'@if not defined _OLD_{name} @set "_OLD_{name}=;%{name}%"'
    additions.append(("", "", f'\n{remember}\n@set "{name}={value.replace("%", "%%")}"\n'))
    additions.append(("", "", f'\n@if defined _OLD_{name} @set "{name}=%_OLD_{name}:~1%"\n@set _OLD_{name}=\n'))
    return dict(zip(VENV_SCRIPTS, additions, strict=True))


def _read(script: Path) -> str:
    return script.read_text("utf-8", "surrogateescape")


def _rewrite(script: Path, text: str) -> None:
    script.write_text(text, "utf-8", "surrogateescape", newline="\r\n" if script.suffix == ".bat" else "\n")
