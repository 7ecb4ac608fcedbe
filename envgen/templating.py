"""Filling in `templates/`."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from envgen.folders import shipped

if TYPE_CHECKING:
    from jinja2 import Environment


@cache
def _environment() -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    return Environment(
        loader=FileSystemLoader(shipped("templates")),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def fill(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)
