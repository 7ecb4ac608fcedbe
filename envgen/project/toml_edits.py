"""Changing a TOML document without losing any of its comments."""

from __future__ import annotations

import re
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import tomlkit
from msgspec import Struct
from tomlkit import TOMLDocument
from tomlkit.items import Array

_SEPARATOR = re.compile(r"(?:[\s,]|#[^\n]*)*")
_INDENT = "    "
_MOST_ON_A_LINE = 5
#: tomlkit goes through the whole array for each change, so a longer one is written anew.
_MOST_IN_PLACE = 100
#: Stands for a removed setting's value, until the document is text. TOML escapes the character.
_REMOVED = "\0removed"
_REMOVED_LINE = re.compile(r'^[^\n=#]*=[ \t]*"\\u0000removed"[ \t]*(#[^\n]*\n?|\n?)', re.MULTILINE)


class _ArrayItem(Struct):
    """An item of an array, with the comments that belong to it."""

    value: str
    #: As it is written, with its quotes.
    text: str
    #: The comments and blank lines above it.
    above: list[str] = []
    #: The comment after it on its line, with the spaces before it.
    beside: str = ""

    @property
    def comments(self) -> list[str]:
        return [*self.above, self.beside.strip()] if self.beside else self.above


def set_array(
    document: MutableMapping[str, Any], key: str, values: Sequence[str], identity: Callable[[str], str]
) -> None:
    """Set an array, keeping the comments or the layout that it has. See `with_comments_of` for `identity`."""
    array = document.get(key)
    if isinstance(array, Array) and has_comments(array):
        document[key] = with_comments_of(array, values, identity)
    elif isinstance(array, Array) and max(len(array), len(values)) <= _MOST_IN_PLACE:
        _update_in_place(array, values)
    elif len(values) > _MOST_ON_A_LINE:
        lines = "".join(f"{_INDENT}{tomlkit.string(value).as_string()},\n" for value in values)
        document[key] = tomlkit.array(f"[\n{lines}]")
    else:
        document[key] = list(values)


def _update_in_place(array: Array, values: Sequence[str]) -> None:
    if len(values) < len(array):
        kept = set(values)
        removed = [index for index, item in enumerate(array) if str(item.unwrap()).strip() not in kept]
        for index in reversed(removed):
            del array[index]
    for index, value in enumerate(values):
        if index >= len(array):
            array.append(value)
        elif array[index] != value:
            array[index] = value
    if len(array) > _MOST_ON_A_LINE and "\n" not in array.as_string():
        array.multiline(True)


def has_comments(array: Array) -> bool:
    """Return whether the array has a `#` outside its items."""
    return array.as_string().count("#") > sum(item.as_string().count("#") for item in array)


def with_comments_of(array: Array, values: Sequence[str], identity: Callable[[str], str]) -> Array:
    """Return an array of `values`, one on a line, with all the comments of `array`.

    A comment follows its entry, also to a changed one of the same `identity`. That of a removed entry stays, on a
    line of its own.
    """
    (opening, *old, closing) = _entries(array)
    successors = _successors(old, values, identity)
    new = [_ArrayItem(value, tomlkit.string(value).as_string()) for value in values]
    orphans: list[str] = []
    for position, entry in enumerate(old):
        if position not in successors:
            orphans += entry.comments
            continue
        successor = new[successors[position]]
        successor.above = [*orphans, *entry.above]
        successor.beside = entry.beside
        orphans = []
        if successor.value == entry.value:
            successor.text = entry.text

    first_indent = re.search(r"\n([ \t]+)\S", array.as_string())
    indent = first_indent[1] if first_indent else _INDENT
    lines = []
    for entry in new:
        lines += [*entry.above, f"{entry.text},{entry.beside}"]
    lines += [*orphans, *closing.above]
    body = "".join(f"{indent}{line}\n" if line else "\n" for line in lines)
    return tomlkit.array(f"[{opening.beside}\n{body}]")


def _entries(array: Array) -> list[_ArrayItem]:
    """Return the array's entries, after one for its opening bracket and before one for its closing bracket."""
    source = array.as_string()
    position = 1
    entries = [_ArrayItem("", "[")]
    items = [(str(item.unwrap()).strip(), item.as_string()) for item in array]
    for value, text in [*items, ("", "]")]:
        separator = _SEPARATOR.match(source, position)
        assert separator
        same_line, *later_lines = separator[0].split("\n")
        if comment := re.search(r"[ \t]*#.*", same_line):
            entries[-1].beside = comment[0]
        # The last piece is this entry's own indentation.
        above = [line.strip().lstrip(", \t") for line in later_lines[:-1]]
        entries.append(_ArrayItem(value, text, above))
        position = separator.end() + len(text)
    return entries


def _successors(old: Sequence[_ArrayItem], values: Sequence[str], identity: Callable[[str], str]) -> dict[int, int]:
    """Map the position of each old entry that stays to its new position. Equal values are paired first."""
    successors: dict[int, int] = {}
    keys: tuple[Callable[[str], str], ...] = (str, identity)
    for key in keys:
        taken = set(successors.values())
        free = {key(value): position for position, value in enumerate(values) if position not in taken}
        for position, entry in enumerate(old):
            if position not in successors and key(entry.value) in free:
                successors[position] = free.pop(key(entry.value))
    return successors


def mark_removed(document: TOMLDocument, key: str) -> None:
    """Have `dumps` leave out a top-level setting, but keep the comment on its line."""
    document[key] = _REMOVED


def dumps(document: TOMLDocument) -> str:
    """Return the document as text, without the settings of `mark_removed`."""
    return _REMOVED_LINE.sub(lambda line: line[1] if line[1].strip() else "", tomlkit.dumps(document))
