"""`add` and `drop`: changing the request's packages, and the locks and the environment with it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.errors import BadInput
from envgen.installing.pipeline import install_request
from envgen.installing.policy import InstallPolicy
from envgen.installing.saving import Created
from envgen.inventory import CONDA, inventory
from envgen.locking.policy import LockPolicy
from envgen.locking.update import ensure_locks
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.packages import normalise
from envgen.session.loading import load_existing
from envgen.session.request import names_entry
from envgen.session.session import Session
from envgen.text import join_words
from envgen.workflows.options import EditOptions, InstallOptions, install_policy, session_inputs, start


def add(**options: Unpack[EditOptions]) -> Created:
    """Add `packages` to the request, every lock and the environment. Other versions stay where they can."""
    progress = start(options, EditOptions)
    packages, inputs = _named_packages(options, "add"), session_inputs(options)
    group = _group(options)
    if options.get("conda"):
        changes = replace(inputs.changes, packages=(), conda_packages=tuple(map(str.strip, packages)))
    else:
        changes = replace(inputs.changes, group=group)
    policy = install_policy(options)
    if group:
        policy = replace(policy, no_dev=False)
    return _apply(load_existing(replace(inputs, changes=changes), progress), policy)


def drop(**options: Unpack[InstallOptions]) -> Created:
    """Take `packages` out of the request, every lock and the environment."""
    progress = start(options, InstallOptions)
    packages, inputs = _named_packages(options, "drop"), session_inputs(options)
    changes = replace(inputs.changes, packages=(), dropped=tuple(packages))
    session = load_existing(replace(inputs, changes=changes), progress)
    created = _apply(session, install_policy(options))

    installed = {normalise(name.removeprefix(CONDA)) for name in inventory(created.prefix)}
    staying = [text for text in packages if normalise(spec_name(text)) in installed]
    if listed := [text for text in staying if names_entry(session.request, text, session.directory.root)]:
        staying = [text for text in staying if text not in listed]
        progress.warn(f"{join_words(listed)} stays in the environment, because an extra or an included file lists it.")
    if "torch" in staying:
        staying.remove("torch")
        progress.warn("torch stays in the environment, because envgen always installs it.")
    if staying:
        progress.warn(f"{join_words(staying)} stays in the environment, because another package needs it.")
    return created


def _apply(session: Session, policy: InstallPolicy) -> Created:
    """Lock and install the changed request, for the machines that the environment was made for."""
    find_locks = partial(ensure_locks, policy=LockPolicy(lazy=True))
    created = install_request(session, replace(policy, as_before=True), find_locks)
    active = os.environ.get("VIRTUAL_ENV")
    if active and Path(active).resolve() != created.prefix.resolve():
        session.progress.warn(f"The active environment, {active}, is unchanged. This project's is {created.prefix}.")
    return created


def _named_packages(options: InstallOptions, command: str) -> Sequence[str]:
    if not options.get("packages"):
        raise BadInput("No package is named.", f"Write it like: envgen {command} transformers")
    return options["packages"]


def _group(options: EditOptions) -> str:
    """Return the dependency group to add to. It is empty for none."""
    group = normalise((options.get("group") or ("dev" if options.get("dev") else "")).strip())
    if group and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,62}[a-z0-9])?", group):
        raise BadInput(f"{group[:80]!r} is not the name of a group.", "Use letters, digits and hyphens.")
    if group and options.get("conda"):
        raise BadInput("A dependency group holds no conda packages.", "Leave out --conda, or --dev and --group.")
    return group
