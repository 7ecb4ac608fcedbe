"""The plain commands that make the same change, for `--dry-run`."""

from __future__ import annotations

import re

from envgen.diagnosis import remedies
from envgen.diagnosis.case import Case
from envgen.host import conda
from envgen.lockfiles.requirements import LOCK_FILE, LockedRequirement, path_of
from envgen.mending.swap import Swap
from envgen.project.locks import Lock


def plain_commands(case: Case, swap: Swap, lock: Lock) -> list[str]:
    commands = []
    if swap.conda_removed:
        tool = conda.find_conda()
        words = ["remove", "--force", "--yes", "--prefix", str(case.env.prefix), *swap.conda_removed]
        commands.append(remedies.command(case, tool.command if tool else "conda", *words))
    # pip takes another build of the same release for the installed one.
    replaced = [entry.name for entry in swap.arriving if _has_same_release(entry, case)]
    if names := [name for name in (*replaced, *swap.removed) if not remedies.is_from_conda(case, name)]:
        commands.append(remedies.pip(case, "uninstall", *names))
    if swap.arriving:
        pages = re.findall(r"^--find-links (\S+)", lock.files[LOCK_FILE], re.MULTILINE)
        words = [word for page in pages for word in ("--find-links", page)]
        words += [word for entry in swap.arriving for word in _arguments(entry, lock)]
        commands.append(remedies.pip(case, "install", "--no-deps", *words))
    return list(map(str, commands))


def _has_same_release(entry: LockedRequirement, case: Case) -> bool:
    package = case.env.packages.get(entry.name)
    return package is not None and package.version.partition("+")[0] == (entry.release or "").partition("+")[0]


def _arguments(entry: LockedRequirement, lock: Lock) -> list[str]:
    if not (entry.url and entry.url.startswith("file:")):
        return [entry.requirement]
    path = str(path_of(entry.url, lock.path))
    return ["-e", path] if entry.editable else [path]
