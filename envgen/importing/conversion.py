"""Converting what a reader has found to a request, with a reason for every difference."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from envgen.importing.constraints import apply_constraints
from envgen.importing.draft import Certainty, Draft, variant_in
from envgen.importing.from_code import add_imported_packages, add_locked_versions, add_upper_bounds, modules_to_verify
from envgen.importing.from_conda import conda_packages, convert_conda_entry
from envgen.importing.from_pip import convert_pip_entry
from envgen.importing.indexes import convert_index, trusted_indexes
from envgen.importing.model import Contents
from envgen.importing.python_version import choose_python, resolve_torch_markers, unmark_nameless
from envgen.importing.secrets import without_password
from envgen.importing.torch_version import choose_torch, choose_variant, needs_toolkit
from envgen.resolve.names import kind_of
from envgen.resolve.packages import normalise, parse_package
from envgen.resolve.request import AUTO, Request
from envgen.sources.tokens import hide_tokens


def convert(contents: Contents, base: Request, root: Path, trust: Sequence[str] = ()) -> Request:
    """Return the request for `contents`, and record every change in it.

    `base` has the user's own settings. Its torch, Python and backend take precedence over the file's.
    """
    draft = Draft(
        contents,
        root=root,
        backend=base.backend,
        indexes=trusted_indexes(base.indexes, trust),
        typed=_is_typed(contents),
    )
    _convert_entries(draft)
    apply_constraints(draft)
    add_locked_versions(draft)
    add_imported_packages(draft)
    add_upper_bounds(draft)

    python = choose_python(draft, base.python)
    python = resolve_torch_markers(draft, python)
    unmark_nameless(draft, python)
    conda_specs = conda_packages(draft)
    torch = choose_torch(draft, base.torch)
    variant = choose_variant(draft, base.torch)
    _mention_replace_rules(draft, base)

    is_for_cpu = variant == "cpu"
    return replace(
        base,
        backend=base.backend or ("conda-pip" if conda_specs else ""),
        python=python,
        torch=torch,
        accelerator="cpu" if is_for_cpu else AUTO,
        prefer_accelerator=None if is_for_cpu else variant,
        packages=tuple(requirement.text for requirement in draft.requirements.values()),
        conda_packages=conda_specs,
        prefer=_preferences(draft),
        constraints=(*base.constraints, *draft.bounds),
        indexes=draft.indexes,
        imports=base.imports if contents.followed else modules_to_verify(draft),
        toolkit=needs_toolkit(draft, variant) or base.toolkit,
    )


def _is_typed(contents: Contents) -> bool:
    """Return whether a person wrote the list, rather than a tool.

    `pip freeze` writes no header. It shows in the pins, and in names that nobody would type.
    """
    if contents.exported or contents.conda:
        return not contents.exported
    texts = [entry.text for entry in contents.pip if not entry.constraint]
    pinned = [re.split(r"[^\w.-]", text, maxsplit=1)[0] for text in texts if "==" in text or "@" in text]
    if len(pinned) < 0.9 * len(texts):
        return True
    leftovers = sum(kind_of(name, typed=True) in ("cuda", "local") for name in pinned)
    return leftovers < 2


def _convert_entries(draft: Draft) -> None:
    contents = draft.contents
    hide_tokens(*(without_password(index.url) for index in contents.indexes))
    if contents.cuda:
        line, cuda = contents.cuda
        draft.hint(Certainty.TAG, line, variant_in(f"cu{cuda}"))
    for conda_entry in contents.conda:
        convert_conda_entry(draft, conda_entry)
    for pip_entry in contents.pip:
        convert_pip_entry(draft, pip_entry)
    for index in contents.indexes:
        convert_index(draft, index)


def _preferences(draft: Draft) -> tuple[str, ...]:
    """Return the preferred versions of the packages that the request does not pin."""
    pinned = {requirement.package for requirement in draft.requirements.values() if requirement.pin}
    return tuple(f"{name}=={version}" for name, version in draft.prefer.items() if name not in pinned)


def _mention_replace_rules(draft: Draft, base: Request) -> None:
    rules = base.replacements
    if not rules:
        return
    for requirement in draft.requirements.values():
        name = normalise(requirement.name) or parse_package(requirement.url).rule_key
        if name in rules:
            outcome = f"puts {rules[name]} in its place" if rules[name] else "drops it"
            draft.contents.note(requirement.line, "noted", f"the request's `replace` rule {outcome} when it is locked")
