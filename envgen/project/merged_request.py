"""Merging the two sides of an envgen.toml."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from envgen.errors import BadInput
from envgen.progress import Progress
from envgen.project.conflicts import common_ancestor, sides_of
from envgen.project.requestfile import parse_request_file, with_request
from envgen.resolve.request import Request
from envgen.text import normalise_key


def merged_request(text: str, path: Path, progress: Progress) -> str:
    """Return the file's text with the changes and comments of both sides. Raise BadInput if they contradict."""
    sides, ancestor = sides_of(text, path), common_ancestor(text, path)
    ours, theirs = parse_request_file(sides.ours, path), parse_request_file(sides.theirs, path)
    if ancestor is None:
        progress.warn(f"git no longer tells what each side changed in {path.name}. What only one side has is kept.")
    base = parse_request_file(ancestor, path) if ancestor else Request()
    merged = Request(**_merged_table(asdict(base), asdict(ours), asdict(theirs), path))
    result = with_request(sides.ours, ours, merged)
    comments = [
        line[line.index("#") :] for line in sides.theirs.splitlines() if line.lstrip().startswith("#") or " #" in line
    ]
    return result + "".join(f"{comment}\n" for comment in dict.fromkeys(comments) if comment not in result)


def _merged_table(base: dict[str, Any], ours: dict[str, Any], theirs: dict[str, Any], path: Path) -> dict[str, Any]:
    merged = {key: _merged(key, base.get(key), ours.get(key), theirs.get(key), path) for key in {**ours, **theirs}}
    return {key: value for key, value in merged.items() if value is not None}


def _merged(key: str, base: Any, ours: Any, theirs: Any, path: Path) -> Any:
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    if isinstance(ours or theirs, dict):
        return _merged_table(base or {}, ours or {}, theirs or {}, path)
    if isinstance(ours or theirs, tuple):
        base, ours, theirs = base or (), ours or (), theirs or ()
        removed = set(base) - (set(ours) & set(theirs))
        return tuple(entry for entry in dict.fromkeys([*ours, *theirs]) if entry not in removed)
    raise BadInput(
        f"{path}: one side of the merge has {normalise_key(key)} = {ours!r}, and the other {theirs!r}.",
        "Give both sides the same value, or resolve the conflict. Then run `envgen lock`.",
    )
