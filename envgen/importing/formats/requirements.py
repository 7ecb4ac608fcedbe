"""requirements.txt, and the lines of an environment.yml's pip section."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from envgen.importing.model import MAX_ENTRIES, MAX_LINE, Contents, FileFormat, IndexEntry, Line, OptionalSets, PipEntry
from envgen.importing.secrets import clipped
from envgen.sources.addresses import local_path
from envgen.text import read_text

MAX_FILES = 50
_OPTION = re.compile(r"(--[A-Za-z-]+|-[A-Za-z])[\s=]*(.*)")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "--extra-index", "-f", "--find-links")
_CONSTRAINT_OPTIONS = ("-c", "--constraint")
_INCLUDE_OPTIONS = ("-r", "--requirement", *_CONSTRAINT_OPTIONS)
_EDITABLE_OPTIONS = ("-e", "--editable")


def _read(contents: Contents, text: str, _: OptionalSets) -> None:
    RequirementsReader(contents).read(contents.origin, text)


FORMAT = FileFormat(description="a requirements file", recognizes=lambda text: True, read=_read)


class RequirementsReader:
    """Adds lines in pip's syntax to the contents, and follows the files that they include."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        #: Applies to every entry that is read while it is set.
        self.marker = ""
        self._open = [contents.origin.resolve()]
        self._done: set[tuple[Path, bool, str]] = set()

    def read(self, path: Path, text: str, constraint: bool = False) -> None:
        for line in self._logical_lines(path, text):
            self.read_line(line, constraint)

    def _logical_lines(self, path: Path, text: str) -> Iterator[Line]:
        """Yield the lines with their continuations joined, and collect the comments."""
        parts: list[str] = []
        for number, raw in enumerate([*text.split("\n"), ""], 1):
            raw = raw.strip()
            if raw.startswith("#"):
                if len(self._contents.comments) < MAX_ENTRIES:
                    self._contents.comments.append(Line(clipped(raw, MAX_LINE), path, number))
                raw = ""
            parts.append(raw.removesuffix("\\").strip())
            if raw.endswith("\\"):
                continue
            if whole := " ".join(parts).strip():
                yield Line(whole, path, number - len(parts) + 1)
            parts = []

    def read_line(self, line: Line, constraint: bool = False) -> None:
        """Read one logical line: a requirement, options, or both."""
        self._contents.check_size()
        # A `#` within a word, as in #egg=, starts no comment.
        words = re.split(r"(?:^|\s)#", line.text, maxsplit=1)[0].split()
        text, hashes = re.subn(r" --hash[= ]\S+", "", " ".join(words))
        line = Line(text, line.file, line.number)
        if len(text) > MAX_LINE:
            raise line.error(f"is longer than {MAX_LINE} characters")
        if hashes:
            self._contents.note(line, "changed", "its hashes are left out, because the lock records its own")

        first, *options = re.split(r" (?=--[A-Za-z]|-[fi] )", text)
        if first.startswith("-"):
            options.insert(0, first)
        elif first:
            self._contents.pip.append(PipEntry(line, first, constraint=constraint, marker=self.marker))
        for option in options:
            self._read_option(Line(option, line.file, line.number), constraint)

    def _read_option(self, line: Line, constraint: bool) -> None:
        match = _OPTION.fullmatch(line.text)
        if match is None:
            raise line.error("is neither a requirement nor an option of pip")
        name = match[1].lower()
        value = re.sub(r"""^(["'])(.*)\1$""", r"\2", match[2])
        if name not in (*_INCLUDE_OPTIONS, *_EDITABLE_OPTIONS, *_INDEX_OPTIONS):
            if value and not name.startswith("--"):
                raise line.error("is neither a requirement nor an option of pip")
            self._contents.note(line, "dropped", "an option of pip, which has no place in a request")
        elif not value:
            raise line.error("lacks its value")
        elif name in _INCLUDE_OPTIONS:
            self.include(line, value, constraint or name in _CONSTRAINT_OPTIONS)
        elif name in _EDITABLE_OPTIONS:
            self._contents.pip.append(PipEntry(line, value, editable=True, marker=self.marker))
        else:
            self._contents.indexes.append(IndexEntry(line, value, is_default=name in ("-i", "--index-url")))

    def include(self, line: Line, target: str, constraint: bool = False) -> None:
        """Read the file that `line` refers to, unless it has been read already."""
        if re.match(r"https?://", target, re.IGNORECASE):
            self._contents.warn(line, "left out", "importing is offline; download that file and include the copy")
            return
        written = local_path(target) if target.startswith("file:/") else None
        path = line.file.parent / (written or target.removeprefix("file:").replace("\\", "/"))
        if not target.isprintable() or not is_file(path):
            raise line.error("includes a file that is not there", "Import the file from within its repository.")

        real = path.resolve()
        if real in self._open:
            raise line.error("includes a file that leads back here, in a loop")
        if (real, constraint, self.marker) in self._done:
            return
        if len(self._done) >= MAX_FILES:
            raise line.error(f"is one include more than the {MAX_FILES} that are read", "Merge some of the files.")
        self._done.add((real, constraint, self.marker))
        self._contents.note(line, "changed", "its lines are included")
        self._open.append(real)
        self.read(path, read_text(path), constraint)
        self._open.pop()


def is_file(path: Path) -> bool:
    """Return whether it is a file. A name that the system refuses is not."""
    try:
        return path.is_file()
    except (OSError, ValueError):
        return False
