"""The `[tool.uv]` settings that give a uv project the locked builds of torch, and leave the rest to uv."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array

from envgen.errors import BadInput
from envgen.exports.common import GENERATED, marker_for
from envgen.exports.uv_changes import added_to, left_out_of, limits_of, runtime_of
from envgen.exports.uv_markers import (
    build_marker,
    elsewhere_marker,
    lock_marker,
)
from envgen.exports.uv_sources import is_exported_source, merge_sources, multiline_array, sources_for
from envgen.importing.formats.pyproject.exported import is_exported_environment, is_exported_marker
from envgen.lockfiles.requirements import all_entries
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.project.toml_edits import has_comments, with_comments_of
from envgen.resolve.packages import normalise
from envgen.text import join_words
from envgen.versions import series


def uv_section(locks: Sequence[Lock]) -> str:
    """Return the settings on their own, for pasting. `locks` has one lock for each platform."""
    names = ", ".join(lock.path.name for lock in locks)
    dependencies = ", ".join(map(_quoted, _needed_dependencies(locks)))
    header = f"# {GENERATED} from {names}.\n# [project] dependencies must list: {dependencies}\n"
    return header + merged_into("", locks).lstrip()


def merged_into(pyproject: str, locks: Sequence[Lock]) -> str:
    """Return `pyproject` with the settings. Only what an earlier export put there is replaced."""
    try:
        document = tomlkit.parse(pyproject)
        tool = document.setdefault("tool", tomlkit.table(True))
        uv = tool.setdefault("uv", tomlkit.table())
        constraints = [*_own_lines(uv, "constraint-dependencies"), *_constraints(locks)]
        overrides = [*_own_lines(uv, "override-dependencies"), *_overrides(locks)]
        _refuse_to_replace(uv, locks)
        _remove_exported_environments(uv)
        _set_list(uv, "constraint-dependencies", constraints)
        if overrides != list(uv.get("override-dependencies", ())):
            _set_list(uv, "override-dependencies", overrides)
        merge_sources(uv, sources_for(locks), locks)
    except (TOMLKitError, AttributeError, TypeError) as error:
        raise BadInput(f"The file is not a pyproject.toml that uv could read: {error}.", "Correct it.") from error
    return tomlkit.dumps(document)


def conflicts(pyproject: str, locks: Sequence[Lock]) -> Iterator[str]:
    """Yield a warning for each thing in the project, before the merge, that keeps uv from installing the locks."""
    document = tomlkit.parse(pyproject).unwrap()
    with suppress(ValueError, AttributeError, TypeError):
        project = document.get("project", {})
        uv = document.get("tool", {}).get("uv", {})
        requirements = list(map(Requirement, project.get("dependencies", ())))
        missing = [line for line in _needed_dependencies(locks) if not _is_listed(line, requirements)]
        if missing:
            lines = join_words(map(_quoted, missing))
            yield f"Add {lines} to [project] dependencies, or uv takes another build, or none."

        requirements += map(Requirement, _own_lines(uv, "constraint-dependencies"))
        allowed_pythons = SpecifierSet(project.get("requires-python", ""))
        for lock in locks:
            yield from _version_conflicts(lock, allowed_pythons, requirements)


def _version_conflicts(lock: Lock, allowed_pythons: SpecifierSet, requirements: list[Requirement]) -> Iterator[str]:
    python = series(lock.metadata.target.python)
    if not any(allowed_pythons.filter((python, f"{python}.99"))):
        yield f"The lock is for Python {python}, and the project requires {allowed_pythons}. Lock with --python."
    held = {Requirement(line).name for line in _constraints([lock])}
    versions = {locked.name: locked.version for locked in all_entries(lock.files) if locked.name in held}
    for requirement in requirements:
        version = versions.get(normalise(requirement.name))
        if version and not requirement.marker and version not in requirement.specifier:
            locked = f"{requirement.name} {version}"
            yield f"The lock has {locked}, and the project asks for {requirement}. uv fails until they agree."


def _needed_dependencies(locks: Sequence[Lock]) -> list[str]:
    """Return what the project must depend on: the packages that have a source, and those that envgen has added."""
    runtimes = {name for lock in locks for name in runtime_of(lock)}
    needed = ["torch", *(name for name in sources_for(locks) if name not in runtimes)]
    for lock in locks:
        marker = marker_for(lock.metadata.build.platform)
        needed += [f"{line}; {marker}" for line in (*runtime_of(lock), *added_to(lock))]
    return list(dict.fromkeys(needed))


def _quoted(line: str) -> str:
    return f'"{line}"' if ";" in line else line


def _is_listed(line: str, requirements: Sequence[Requirement]) -> bool:
    needed = Requirement(line)
    namesakes = [requirement for requirement in requirements if normalise(requirement.name) == normalise(needed.name)]
    return any(needed.extras <= requirement.extras for requirement in namesakes)


def _overrides(locks: Sequence[Lock]) -> list[str]:
    """Return the overrides that keep each package off the platforms whose lock leaves it out."""
    locks_by_name: dict[str, list[Lock]] = {}
    for lock in locks:
        for name in left_out_of(lock):
            locks_by_name.setdefault(name, []).append(lock)
    return [f"{name}; {elsewhere_marker(without)}" for name, without in locks_by_name.items()]


def _constraints(locks: Sequence[Lock]) -> list[str]:
    """Return the pins of torch and its companions, and the limits that those put on other packages."""
    family = load_matrix().family
    constraints = []
    for lock in locks:
        for locked in all_entries(lock.files):
            if locked.name in family and locked.version:
                # A wheel that is named by its URL is for one Python.
                marker = lock_marker(lock) if locked.url else build_marker(lock)
                constraints.append(f"{locked.name}=={locked.version}; {marker}")
        constraints += [f"{limit}; {lock_marker(lock)}" for limit in limits_of(lock)]
    return constraints


def _own_lines(uv: Any, key: str) -> list[str]:
    """Return the project's constraints or overrides, without those of an earlier export."""
    earlier_environments = list(filter(is_exported_environment, uv.get("environments", ())))
    lines = []
    for line in uv.get(key, ()):
        marker = line.partition("; ")[2]
        if not is_exported_marker(marker) and marker not in earlier_environments:
            lines.append(line)
    return lines


def _remove_exported_environments(uv: Any) -> None:
    """Give the project back the platforms that an export by 0.1.0 took from it."""
    markers = uv.get("environments", ())
    if markers and all(map(is_exported_environment, markers)):
        del uv["environments"]


def _refuse_to_replace(uv: Any, locks: Sequence[Lock]) -> None:
    """Raise BadInput if the project has settings of its own where the export must put others."""
    family = load_matrix().family
    # The packages whose source the export decides.
    decided = set(sources_for(locks))
    for lock in locks:
        decided.update(locked.name for locked in all_entries(lock.files) if locked.name in family)

    settings = []
    for name, source in uv.get("sources", {}).items():
        if normalise(name) in decided and not is_exported_source(name, source):
            settings.append(f"tool.uv.sources.{name}")
    if settings:
        raise BadInput(
            f"The project sets {join_words(settings)} itself, and the export would replace that.",
            "Remove it or comment it out, and export again. Or leave out --output, and merge the printed settings.",
        )


def _set_list(uv: Any, key: str, values: Sequence[str]) -> None:
    """Set an array of the `tool.uv` table, keeping the comments on its lines."""
    array = uv.get(key)
    if isinstance(array, Array) and has_comments(array):
        uv[key] = with_comments_of(array, values, lambda line: re.split("[<>=!~;]", line)[0])
    else:
        uv[key] = multiline_array(values)
