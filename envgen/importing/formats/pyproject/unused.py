"""Reporting the parts of a pyproject.toml that are not imported."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import chain

from envgen.importing.formats.pyproject.tables import Item, PoetryDependency, Pyproject, SetKey, as_list, package_name
from envgen.importing.model import Contents
from envgen.resolve.names import in_family
from envgen.resolve.packages import normalise
from envgen.text import join_words


def report_unused(contents: Contents, pyproject: Pyproject, chosen: Collection[SetKey]) -> None:
    """Report each extra, group, dependency and setting that is left out, and how to get it."""
    _report_sets(contents, pyproject, chosen)
    _report_optional(contents, pyproject)
    _report_settings(contents, pyproject)
    if contents.name:
        reason = "the project itself; `envgen add DIRECTORY` installs it"
        contents.note(pyproject.line(contents.name), "left out", reason)


def _report_sets(contents: Contents, pyproject: Pyproject, chosen: Collection[SetKey]) -> None:
    """Report the extras and groups that were not chosen. Warn if only they say which torch is needed."""
    torch_entries = [entry.text for entry in contents.pip if package_name(entry.text) == "torch"]
    is_torch_pinned = any(re.search(r"[=<@]", text) for text in torch_entries)
    for key, items in pyproject.sets.items():
        if key in chosen:
            continue
        line = pyproject.line(f"{key.kind} {key.name}", key.name)
        reason = f"not chosen; --{key.kind} {key.name} takes it"
        family = _torch_family_in(items)
        if family and not is_torch_pinned:
            shown = join_words(pyproject.line(text).shown for text in family)
            contents.warn(line, "left out", f"{reason}, and only there is {shown} asked for")
        else:
            contents.note(line, "left out", reason)


def _torch_family_in(items: Sequence[Item]) -> list[str]:
    """Return the items that ask for torch or a companion, as text."""
    family = [item for item in items if in_family(package_name(item))]
    return [item.name if isinstance(item, PoetryDependency) else str(item) for item in family]


def _report_optional(contents: Contents, pyproject: Pyproject) -> None:
    in_sets = set(map(package_name, chain.from_iterable(pyproject.sets.values())))
    for dependency in pyproject.poetry_dependencies:
        name = dependency.name
        if dependency.table.get("optional") and normalise(name) not in in_sets:
            contents.note(pyproject.line(name, name), "left out", "it is optional, and in no extra")


def _report_settings(contents: Contents, pyproject: Pyproject) -> None:
    for text in as_list(pyproject.uv.get("override-dependencies")):
        contents.warn(pyproject.line(text), "left out", "an override; write it under [replace] in the request")
    if date := pyproject.uv.get("exclude-newer"):
        line = pyproject.line(f"exclude-newer = {date}", "exclude-newer")
        contents.warn(line, "left out", "--as-of with that date does the same")

    is_dynamic = "dependencies" in as_list(pyproject.project.get("dynamic"))
    is_listed_elsewhere = pyproject.poetry_dependencies or "dependencies" in pyproject.setuptools_dynamic
    if is_dynamic and not is_listed_elsewhere:
        reason = "only the project's own code can tell them; `envgen add .` installs it with them"
        contents.warn(pyproject.line("dynamic dependencies", "dynamic"), "left out", reason)
