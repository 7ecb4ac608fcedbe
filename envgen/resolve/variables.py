"""The request's environment variables: which are allowed, and their values on one machine."""

from __future__ import annotations

import re
from collections.abc import Mapping

from envgen.errors import BadInput
from envgen.resolve.packages import MAX_LENGTH, has_credentials

#: Stands for the project's root in a value.
ROOT_VARIABLE = "PROJECT_ROOT"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$\{{({_NAME})\}}|\$({_NAME})|^(~)(?=$|[/\\])")
_SECRET = re.compile(
    r"(?i)(^|_)(token|secret|password|passwd|passphrase|credentials?|auth|(api|access)_?key|key)(_id)?$"
)
#: Activation sets these.
_RESERVED = re.compile(
    r"(?i)path|pythonhome|virtual_env\w*|conda_(prefix|default_env)|uv_constraint|_old_\w*|ps1|prompt"
)
#: Not every shell's activation can quote these.
_QUOTES = re.compile("[\"'`\u2018-\u201f]")


def check_variables(variables: Mapping[str, str]) -> None:
    """Raise BadInput for a variable that a request cannot set."""
    for name, value in variables.items():
        if not re.fullmatch(_NAME, name) or len(name) > 200:
            raise BadInput(f"{name[:80]!r} is not the name of a variable.", "Use letters, digits and underscores.")
        if _RESERVED.fullmatch(name):
            raise BadInput(f"The variable {name} is set by activation.", "Remove it from [variables].")
        references = [match[1] or match[2] or "" for match in _REFERENCE.finditer(value)]
        if name in references:
            raise BadInput(f"The variable {name} refers to itself.", "Write its whole value, or set it in your shell.")
        if any(map(_SECRET.search, (name, *references))):
            raise _secret_error(name)
        _check_value(name, value)


def expand_variables(variables: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with `~` and each `${NAME}` replaced from `known`, or from an earlier one of them."""
    expanded: dict[str, str] = {}
    for name, value in variables.items():
        expanded[name] = _expand(name, value, {**known, **expanded})
        _check_value(name, expanded[name])
    return expanded


def _expand(name: str, value: str, known: Mapping[str, str]) -> str:
    def look_up(reference: re.Match[str]) -> str:
        other = reference[1] or reference[2] or "HOME"
        if other not in known:
            message = f"The request's variable {name} refers to ${other}, which is not set."
            raise BadInput(message, f"Set {other} in your shell, or change [variables] in envgen.toml.")
        return known[other]

    return _REFERENCE.sub(look_up, value)


def _check_value(name: str, value: str) -> None:
    if has_credentials(value):
        raise _secret_error(name)
    if len(value) > MAX_LENGTH or not value.isprintable() or _QUOTES.search(value):
        raise BadInput(
            f"The value of the variable {name} has a quote, a line break, or more than {MAX_LENGTH} characters.",
            "Set it in your shell instead.",
        )


def _secret_error(name: str) -> BadInput:
    return BadInput(
        f"The variable {name} looks like a secret, and variables are written into files.",
        "Remove it from [variables], and set it in your shell. `envgen run` passes it on.",
    )
