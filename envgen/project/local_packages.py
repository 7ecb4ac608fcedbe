"""What a local package declares about itself. It is read from its files, and none of its code is run."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from envgen.errors import BadInput
from envgen.text import read_or_empty, read_text, read_toml, table_at

_REQUIREMENTS_FILE = re.compile(r"[\w./-]*requirements[\w./-]*\.(?:txt|in)")


def dependencies_hash(directory: Path) -> str:
    """Return a hash that changes with the dependencies that the directory declares."""
    return _hash(_dependencies(directory, _pyproject(directory)))


def metadata_hash(directory: Path) -> str:
    """Return a hash that changes with what an editable install records: dependencies, version and entry points."""
    data = _pyproject(directory)
    declared = [data.get("project"), data.get("build-system"), table_at(data, "tool", "poetry")]
    return _hash([*declared, *_dependencies(directory, data)])


def declared_name(directory: Path) -> str:
    """Return the name in the directory's pyproject.toml, or "" if it has none."""
    data = _pyproject(directory)
    name = table_at(data, "project").get("name") or table_at(data, "tool", "poetry").get("name")
    return name if isinstance(name, str) else ""


def _dependencies(directory: Path, data: dict[str, Any]) -> list[object]:
    project = table_at(data, "project")
    declared: list[object] = [project.get(key) for key in ("dependencies", "optional-dependencies", "requires-python")]
    dynamic = project.get("dynamic")
    if project and "dependencies" not in str(dynamic):
        return declared

    poetry = table_at(data, "tool", "poetry")
    declared += [poetry.get("dependencies"), poetry.get("extras")]
    # What a setup.py declares cannot be told apart from the rest of it.
    texts = [_text(directory / "setup.py"), _setup_cfg_options(directory)]
    dynamic_files = json.dumps(table_at(data, "tool", "setuptools", "dynamic"), default=str)
    names = _REQUIREMENTS_FILE.findall(" ".join([*texts, dynamic_files]))
    names += re.findall(r'"([\w./-]+\.(?:txt|in))"', dynamic_files)
    return [*declared, *texts, *(_text(directory / name) for name in sorted(set(names)))]


def _setup_cfg_options(directory: Path) -> str:
    sections = re.split(r"(?m)^(?=\[)", _text(directory / "setup.cfg"))
    return "".join(section for section in sections if section.startswith("[options"))


def _text(path: Path) -> str:
    """Return the file's text, without what editors and git change unasked."""
    if not read_or_empty(path):
        return ""
    with suppress(BadInput):
        return "\n".join(line.rstrip() for line in read_text(path).splitlines() if line.strip())
    return ""


def _pyproject(directory: Path) -> dict[str, Any]:
    path = directory / "pyproject.toml"
    return read_toml(path) if path.is_file() else {}


def _hash(declared: object) -> str:
    return sha256(json.dumps(declared, sort_keys=True, default=str).encode()).hexdigest()[:16]
