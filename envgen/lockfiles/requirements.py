"""The lines of a requirements file that envgen writes, and reads back."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec import Struct

from envgen.errors import BadInput
from envgen.resolve.packages import UserRequirement, normalise

REQUEST_FILE = "requirements.in"
LOCK_FILE = "requirements.txt"
#: pip refuses a file in which only some requirements have hashes.
UNHASHED_FILE = "requirements-unhashed.txt"
#: What only the dependency groups need, with and without a hash.
DEV_FILE = "requirements-dev.txt"
DEV_UNHASHED_FILE = "requirements-dev-unhashed.txt"
DEV_FILES = (DEV_FILE, DEV_UNHASHED_FILE)
HASHED_FILES = (LOCK_FILE, DEV_FILE)
UNHASHED_FILES = (UNHASHED_FILE, DEV_UNHASHED_FILE)
#: These are built after the rest is installed, against it.
COMPILED_FILE = "requirements-compiled.txt"
#: The script that makes NVIDIA's libraries loadable, in a lock with a package that cannot find them.
PRELOAD_FILE = "preload.py"

_PINNED = re.compile(r"([\w.-]+)==(\S+)")
_DIRECT = re.compile(r"([\w.-]+) @ (\S+)|(?:-e )?(file:\S+)")


class LockedRequirement(Struct, frozen=True):
    """One locked package: a `version` from an index, or a `url`."""

    name: str
    version: str | None = None
    #: For a local path, `file:` and the path from the lock's directory.
    url: str | None = None
    editable: bool = False
    hashes: tuple[str, ...] = ()
    via: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Its name, or the URL of a local package, whose name only its build tells."""
        return self.name or self.url or ""

    @property
    def dependents(self) -> list[str]:
        """The packages that need it. `via` also has options with their files, as `-c constraints.txt`."""
        return [name for name in self.via if not name.startswith("-") and not name.endswith(".txt")]

    @property
    def release(self) -> str | None:
        """The version, also where only a wheel's URL tells it."""
        wheel = re.search(r"/[^/-]+-([^/-]+)-[^/]+\.whl$", unquote(self.url or ""))
        return self.version or (wheel[1] if wheel else None)

    @property
    def requirement(self) -> str:
        """Its line in a requirements file, without hashes."""
        if not self.url:
            return f"{self.name}=={self.version}"
        if self.editable:
            return f"-e {self.url}"
        is_relative_path = self.url.startswith("file:") and not self.url.startswith("file://")
        return self.url if is_relative_path else f"{self.name} @ {self.url}"

    def __str__(self) -> str:
        hashes = [f"--hash=sha256:{digest}" for digest in self.hashes]
        return " \\\n    ".join([self.requirement, *hashes])


def parse_entries(text: str) -> list[LockedRequirement]:
    """Parse a lock of envgen's, or uv's output. Options and unknown lines are skipped, never obeyed."""
    entries = []
    for line in re.sub(r"\\\s+|\n(?= +# via )", " ", text).splitlines():
        statement, _, comment = line.strip().partition(" #")
        hashes = tuple(re.findall(r"--hash=sha256:([0-9a-f]{64})", statement))
        via = tuple(re.findall(r"[\w.-]+", comment.partition(" via ")[2]))
        if pinned := _PINNED.match(statement):
            entries.append(LockedRequirement(normalise(pinned[1]), pinned[2], hashes=hashes, via=via))
        elif direct := _DIRECT.match(statement):
            entry = LockedRequirement(
                name=normalise(direct[1] or ""),
                url=direct[2] or direct[3],
                editable=statement.startswith("-e "),
                hashes=hashes,
                via=via,
            )
            entries.append(entry)
    return entries


def all_entries(files: Mapping[str, str]) -> list[LockedRequirement]:
    """Return the entries of a lock's files, with and without a hash."""
    return [entry for name in (*HASHED_FILES, *UNHASHED_FILES) for entry in parse_entries(files.get(name, ""))]


def linked_names(text: str) -> list[str]:
    """Return the packages that a requirements file takes from PyTorch's index."""
    return re.findall(r"^--find-links \S+/([\w.-]+)/\s*$", text, re.MULTILINE)


def versions_in(texts: Iterable[str]) -> dict[str, str]:
    """Return the pinned versions by name. The first text that has a name decides."""
    versions: dict[str, str] = {}
    for text in texts:
        for entry in parse_entries(text):
            if entry.name and entry.release:
                versions.setdefault(entry.name, entry.release)
    return versions


def relative_path(path: Path, directory: Path) -> str:
    """Return the path from the directory, with forward slashes."""
    try:
        return Path(os.path.relpath(path, directory)).as_posix()
    except ValueError as error:
        raise BadInput(
            f"{path} is on another drive than {directory}, and a lock holds only relative paths.",
            "Put both on one drive.",
        ) from error


def relative_url(path: Path, directory: Path) -> str:
    """Return the path from the directory as a `file:` URL, which is safe in a requirements file."""
    return "file:" + quote(relative_path(path, directory))


def path_of(url: str, directory: Path) -> Path:
    """Return the path that a URL from `relative_url` stands for."""
    return Path(os.path.normpath(directory / unquote(url.removeprefix("file:"))))


def request_line(package: UserRequirement, root: Path, directory: Path | None) -> str:
    """Return a user's requirement. A path is relative to `directory`, or absolute without one."""
    if package.path is None:
        return package.text
    path = Path(os.path.normpath(root / package.path))
    url = relative_url(path, directory) if directory else path.as_uri()
    return f"{'-e ' if path.is_dir() else ''}{url}{package.extras}"
