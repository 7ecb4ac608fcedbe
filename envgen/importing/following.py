"""The request that results from envgen.toml and the project's own file, which it follows."""

from __future__ import annotations

import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.errors import BadInput
from envgen.importing.conversion import convert
from envgen.importing.indexes import with_own_indexes
from envgen.importing.model import Contents, Line, OptionalSets, ProjectSettings
from envgen.importing.reading import read_contents
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.packages import parse_package
from envgen.resolve.request import AUTO, Request
from envgen.text import has_conflict, read_text, read_toml

PYTHON_VERSION_FILE = ".python-version"
_PYTHON_VERSION = re.compile(r"^\s*(?:c?python[-@]?)?(3\.\d+(?:\.\d+)?)(?![\w.+])", re.MULTILINE | re.IGNORECASE)


class Derived(Struct, frozen=True):
    request: Request
    #: What was read, with the notes of its conversion.
    contents: Contents


def derive_request(own: Request, path: Path, text: str, root: Path) -> Derived:
    """Return the whole request. `own` is envgen.toml, whose settings come first, and `text` is that of the file."""
    if has_conflict(text):
        raise BadInput(f"{path} has a merge conflict.", "Resolve it, and run `envgen lock`.")
    contents = _read(path, text, own.extras, (), root)
    settings = contents.followed
    assert settings
    request = in_production = _convert(contents, own, root)
    groups = dict(own.groups)
    if names := tuple(dict.fromkeys([*settings.default_groups, *own.with_groups])):
        contents = _read(path, text, own.extras, names, root)
        request = _convert(contents, own, root)
        in_groups = [package for package in request.packages if package not in in_production.packages]
        groups["dev"] = (*groups.get("dev", ()), *in_groups)

    project = Path(os.path.relpath(path.parent, root)).as_posix()
    project = project if project.startswith(".") else f"./{project}"
    as_package = (project,) if settings.is_dynamic else ()
    is_installed = settings.is_package and own.backend != "conda"
    own_conda = set(map(spec_name, own.conda_packages))
    rules, overrides = _split_overrides(settings.overrides, own)
    whole = replace(
        request,
        packages=tuple(dict.fromkeys([*in_production.packages, *as_package, *own.packages])),
        groups={name: packages for name, packages in groups.items() if packages},
        conda_packages=(
            *(spec for spec in request.conda_packages if spec_name(spec) not in own_conda),
            *own.conda_packages,
        ),
        accelerator=own.accelerator if own.accelerator != AUTO else request.accelerator,
        prefer_accelerator=own.prefer_accelerator or request.prefer_accelerator,
        prefer=(*request.prefer, *own.prefer),
        as_of=own.as_of or settings.as_of,
        replace={**rules, **own.replace},
        overrides=(*overrides, *own.overrides),
        variables={**settings.variables, **own.variables},
        project=own.project or (project if is_installed else None),
    )
    return Derived(whole, contents)


def _split_overrides(texts: list[str], own: Request) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return uv's overrides as `replace` rules, and apart from them those of a package that has several."""
    by_name: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts):
        by_name.setdefault(parse_package(text).rule_key, []).append(text)
    rules = {name: found[0] for name, found in by_name.items() if len(found) == 1}
    several = [found for name, found in by_name.items() if name not in {**rules, **own.replacements}]
    return rules, tuple(text for found in several for text in found)


def declares_dependencies(path: Path) -> bool:
    """Return whether a pyproject.toml lists dependencies, and does not only configure tools."""
    data = read_toml(path)
    project, tool = data.get("project"), data.get("tool")
    if isinstance(project, dict) and ("dependencies" in project or "dependencies" in str(project.get("dynamic"))):
        return True
    return isinstance(tool, dict) and "poetry" in tool


def _read(path: Path, text: str, extras: tuple[str, ...], groups: tuple[str, ...], root: Path) -> Contents:
    contents = Contents(path, followed=ProjectSettings())
    read_contents(contents, text, OptionalSets(extras, groups))
    _read_python_version(contents, [path.parent / PYTHON_VERSION_FILE, root / PYTHON_VERSION_FILE])
    return contents


def _read_python_version(contents: Contents, candidates: list[Path]) -> None:
    """Take the Python of a .python-version, if the file's own range admits it."""
    path = next((path for path in candidates if path.is_file()), None)
    named = path and _PYTHON_VERSION.search(read_text(path))
    if not (path and named):
        return
    line = Line(named[1], path)
    if contents.python and not _admits(contents.python[1], named[1]):
        contents.warn(line, "left out", f"{contents.origin.name} does not allow the Python of {PYTHON_VERSION_FILE}")
    else:
        contents.python = line, f"=={named[1]}" if named[1].count(".") == 2 else f"=={named[1]}.*"


def _admits(specifier: str, python: str) -> bool:
    try:
        return any(SpecifierSet(specifier).filter([python, f"{python}.99"]))
    except ValueError:
        return False


def _convert(contents: Contents, own: Request, root: Path) -> Request:
    return convert(contents, with_own_indexes(own, contents.indexes), root)
