"""The modules and attributes that an error says are not there, and the releases that have them."""

from __future__ import annotations

import re

from envgen.matrix.packages import ApiChange
from envgen.matrix.tables import Matrix

_FORMS = (
    re.compile(r"NotFoundError: No module named '(?P<module>[\w.]{1,120})'"),
    re.compile(r"Error: module '(?P<module>[\w.]{1,120})' has no attribute '(?P<name>\w{1,80})'"),
    re.compile(r"Error: cannot import name '(?P<name>\w{1,80})' from '(?P<module>[\w.]{1,120})'"),
    re.compile(r"Error: `(?P<module>np)\.(?P<name>\w{1,80})` was removed"),
)


def missing_names(text: str) -> dict[str, re.Match[str]]:
    """Return each dotted name that the text says is missing, in order, with the first place where it does."""
    matches = [match for form in _FORMS for match in form.finditer(text)]
    names: dict[str, re.Match[str]] = {}
    for match in sorted(matches, key=lambda match: match.start()):
        module = "numpy" if match["module"] == "np" else match["module"]
        names.setdefault(".".join(filter(None, (module, match.groupdict().get("name")))), match)
    return names


def api_change(name: str, matrix: Matrix) -> ApiChange | None:
    """Return the matrix's row for the name. That of the name itself outranks that of a module which has it."""
    for candidate in (name, name.rpartition(".")[0]):
        for row in matrix.api_changes:
            if candidate in row.names.split():
                return row
    return None
