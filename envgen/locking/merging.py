"""Resolving the conflicts that a git merge has left in envgen's own files.

A conflicted lock is rewritten with the machines and versions of both sides, and marked as outdated. Locking then renews
it like any other.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from pathlib import Path

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from envgen.environments.transaction import Transaction
from envgen.lockfiles.requirements import LockedRequirement, parse_entries
from envgen.progress import Progress
from envgen.project.conflicts import Sides, sides_of
from envgen.project.hosts import host_files
from envgen.project.layout import EnvironmentDir
from envgen.project.locks import PLAN_FILE, Lock, parse_metadata, text_hash
from envgen.project.merged_request import merged_request
from envgen.text import has_conflict, read_or_empty, read_text


def conflicted_files(directory: EnvironmentDir) -> list[Path]:
    """Return the request, the saved hosts and the locks' records, as far as they have conflict markers."""
    plans = [path for path in sorted(directory.path.glob(f"[!.]*/{PLAN_FILE}")) if path.parent.name != "hosts"]
    return [
        path for path in (directory.request_file, *host_files(directory), *plans) if has_conflict(read_or_empty(path))
    ]


def resolve_conflicts(changes: Transaction, directory: EnvironmentDir, progress: Progress) -> list[str]:
    """Return the names of the files and locks that had conflicts."""
    names = []
    for path in conflicted_files(directory):
        if path == directory.request_file:
            changes.write(path, merged_request(read_text(path), path, progress).encode())
        elif path.parent == directory.hosts_directory:
            _keep_both_hosts(changes, path, progress)
        else:
            _merge_lock(changes, path)
        names.append(path.parent.name if path.name == PLAN_FILE else path.name)
    return names


def _keep_both_hosts(changes: Transaction, path: Path, progress: Progress) -> None:
    sides = sides_of(read_text(path), path)
    candidates = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    other = next(candidate for candidate in candidates if not candidate.exists())
    changes.write(path, sides.ours.encode())
    changes.write(other, sides.theirs.encode())
    progress.warn(f"Both sides saved a host {path.stem}. The other side's is now {other.name}; delete one if need be.")


def _merge_lock(changes: Transaction, plan_file: Path) -> None:
    directory = plan_file.parent
    sides = sides_of(read_text(plan_file), plan_file)
    ours, theirs = parse_metadata(sides.ours, plan_file), parse_metadata(sides.theirs, plan_file)
    hashes = {}
    for name in {*ours.locked, *theirs.locked, *ours.rendered, *theirs.rendered}:
        path = directory / name
        if not path.is_file():
            continue
        text = read_text(path)
        if has_conflict(text):
            text = _merger_of(name)(sides_of(text, path))
            changes.write(path, text.encode())
        hashes[name] = text_hash(text)

    rendered = tuple(name for name in dict.fromkeys([*ours.rendered, *theirs.rendered]) if name in hashes)
    metadata = replace(
        ours,
        hosts=tuple(dict.fromkeys([*ours.hosts, *theirs.hosts])),
        for_cpu=ours.for_cpu or theirs.for_cpu,
        request_hash="",
        rendered=rendered,
        rendered_hashes={name: hashes[name] for name in rendered},
        locked={name: hashes[name] for name in {**ours.locked, **theirs.locked} if name in hashes},
    )
    changes.write(plan_file, Lock(directory, metadata, {}).plan_text.encode())


def _merger_of(name: str) -> Callable[[Sides], str]:
    if name.startswith("requirements") and name.endswith(".txt"):
        return _merged_requirements
    if name.endswith("-lock.yml"):
        return _merged_conda_lock
    return lambda sides: sides.ours


def _merged_requirements(sides: Sides) -> str:
    """Return the entries of both sides. Where their versions differ, one side has upgraded, so the newer counts."""
    entries = sorted([*parse_entries(sides.theirs), *parse_entries(sides.ours)], key=_version_of)
    return "".join(f"{entry}\n" for entry in {entry.key: entry for entry in entries}.values())


def _version_of(entry: LockedRequirement) -> Version:
    return _parsed(entry.release or "0")


def _merged_conda_lock(sides: Sides) -> str:
    import yaml

    try:
        ours, theirs = (yaml.load(text, yaml.BaseLoader) for text in (sides.ours, sides.theirs))
        packages = sorted([*theirs["package"], *ours["package"]], key=lambda package: _parsed(package["version"]))
        ours["package"] = list({package["name"]: package for package in packages}.values())
    except (yaml.YAMLError, KeyError, TypeError):
        return sides.ours
    return yaml.safe_dump(ours)


def _parsed(version: str) -> Version:
    try:
        return Version(version)
    except InvalidVersion:
        return Version("0")
