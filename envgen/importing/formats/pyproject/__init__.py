"""pyproject.toml: the standard tables, and those of uv and Poetry."""

from __future__ import annotations

import re

from envgen.importing.formats.pixi import read_pixi_tables
from envgen.importing.formats.pyproject.reader import DependencyReader
from envgen.importing.formats.pyproject.settings import read_settings, with_uv_toml
from envgen.importing.formats.pyproject.shapes import check_shape
from envgen.importing.formats.pyproject.tables import Pyproject
from envgen.importing.formats.pyproject.unused import report_unused
from envgen.importing.model import Contents, FileFormat, NoDependencies, OptionalSets
from envgen.text import parse_toml, table_at

_TOML = re.compile(
    r"""^[^\S\n]*(\[\[? *["']?[A-Za-z][^\n,]*\] *(#.*)?$|(project|tool)(\.[\w.-]+)? *= *["'{\[])""", re.M
)


def _recognizes(text: str) -> bool:
    # A list in an environment.yml can look like the header of a table.
    return bool(_TOML.search(text)) and not re.search(r"^dependencies *:", text, re.M)


def _read(contents: Contents, text: str, optional: OptionalSets) -> None:
    data = parse_toml(text, contents.origin)
    check_shape(contents.origin, data)
    if contents.followed:
        data = with_uv_toml(contents.origin, data)
    if not ("project" in data or "dependency-groups" in data or "poetry" in table_at(data, "tool")):
        raise NoDependencies(
            f"{contents.origin} has neither [project] nor [tool.poetry], so it lists no dependencies.",
            "Import the project's requirements.txt, or an environment that has it installed, with --prefix.",
        )
    pyproject = Pyproject(contents.origin, text, data)
    reader = DependencyReader(contents, pyproject)
    reader.read(optional)
    contents.lists_dependencies = bool("dependencies" in pyproject.project or pyproject.poetry or pyproject.sets)
    if pixi := table_at(data, "tool", "pixi"):
        read_pixi_tables(contents, pixi)
    if contents.followed:
        read_settings(contents.followed, pyproject, data)
        unused = [key for key in pyproject.sets if key not in reader.chosen]
        contents.followed.unused_groups = [key.name for key in unused if key.kind == "group"]
    else:
        report_unused(contents, pyproject, reader.chosen)


FORMAT = FileFormat(description="a Python project", recognizes=_recognizes, read=_read, is_project=True)
