"""Taking torch from a command in the README or the Dockerfile, where the list of dependencies leaves it out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envgen.errors import BadInput
from envgen.importing.draft import variant_in
from envgen.importing.model import MAX_LINE, Contents, Line, PipEntry
from envgen.resolve.names import in_family, pypi_name
from envgen.text import read_text

_FILES = re.compile(r"(?i)(readme|install)(\.(md|rst|txt))?|dockerfile")
_COMMAND = re.compile(r"\b(pip3?|conda|mamba|micromamba) install\b([^`&;#\n]*)")
_WORD = re.compile(r"(?<![\w./-])((?:py)?torch[a-z]*)(?:(==?|>=|~=)(\d+(?:\.\d+){0,2})(?:\.\*)?)?(?![\w/-])")
_IMAGE = re.compile(r"^FROM\s+(?:\S+/)?pytorch/pytorch:(\d+\.\d+(?:\.\d+)?)-", re.IGNORECASE)


def read_install_lines(contents: Contents, root: Path) -> None:
    """Add torch and its companions from the first command that pins torch, or else from the first that names it."""
    listed = {_name_of(entry.text): entry.text for entry in contents.pip}
    listed |= {pypi_name(entry.name): entry.name + entry.version for entry in contents.conda}
    has_version = any(in_family(name) and re.search(r"[=<>@]", text) for name, text in listed.items())
    if "torch" in listed or "torch" in contents.locked or has_version:
        return
    commands = [(line, found) for line, found in _commands(root) if "torch" in found]
    if not commands:
        return

    def merits(command: tuple[Line, dict[str, str]]) -> tuple[bool, bool]:
        line, found = command
        return "==" in found["torch"], "cpu" not in line.text

    line, found = max(commands, key=merits)
    for name, specifier in found.items():
        entry = Line(name + specifier, line.file, line.number)
        contents.pip.append(PipEntry(entry, entry.text))
        contents.note(entry, "added", f"{line.file.name} installs it, and {contents.origin.name} names no torch")
    variant = variant_in(line.text) or variant_in(re.sub(r"(cudatoolkit|pytorch-cuda)=", "cu", line.text)) or ""
    if found["torch"] and variant.startswith("cu") and contents.cuda is None:
        contents.cuda = Line(variant, line.file, line.number), variant.removeprefix("cu")


def _name_of(requirement: str) -> str:
    return pypi_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def _commands(root: Path) -> Iterator[tuple[Line, dict[str, str]]]:
    """Yield each command with the specifiers that it gives torch and its companions. The Dockerfile comes last."""
    paths = [path for path in root.iterdir() if _FILES.fullmatch(path.name) and path.is_file()]
    for path in sorted(paths, key=lambda path: path.name.lower(), reverse=True):
        # A README that cannot be read must not keep a correct list from being imported.
        with suppress(BadInput):
            for text in re.sub(r"\\[ \t]*\n", " ", read_text(path)).splitlines():
                text = text[:MAX_LINE]
                if image := _IMAGE.match(text):
                    yield Line(text, path), {"torch": _specifier("==", image[1])}
                for command in _COMMAND.finditer(text):
                    arguments = re.sub(r"(-c|--channel) +\S+", "", command[2])
                    words = [(pypi_name(word[1]), word[2], word[3]) for word in _WORD.finditer(arguments)]
                    found = {name: _specifier(*version) for name, *version in words if in_family(name)}
                    yield Line(command[0], path), found


def _specifier(operator: str | None, version: str | None) -> str:
    if not (operator and version):
        return ""
    if operator.startswith("="):
        return f"=={version}" if version.count(".") == 2 else f"=={version}.*"
    return operator + version
