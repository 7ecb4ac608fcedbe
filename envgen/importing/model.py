"""What a reader finds in a file or an environment, and the report of what becomes of it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from envgen.errors import BadInput
from envgen.importing.secrets import clipped, without_secrets

MAX_ENTRIES = 10_000
MAX_LINE = 2000
Action = Literal["changed", "moved", "preferred", "dropped", "left out", "trusted", "noted", "added"]


class NoDependencies(BadInput):
    """A file is in order, and does not list the project's dependencies."""


class ImportChange(Struct, frozen=True):
    """One difference between the imported file and the request, with its reason."""

    #: The entry as it was written, without credentials.
    line: str
    action: Action
    reason: str
    #: The file's name and, where it has one, the line's number.
    where: str = ""


class Line(Struct, frozen=True):
    """An entry as it was written, and where. The number is 0 if it is not known."""

    text: str
    file: Path
    number: int = 0

    @property
    def shown(self) -> str:
        """The text for messages: shortened, and without credentials."""
        return without_secrets(clipped(self.text, MAX_LINE))[:300]

    def change(self, action: Action, reason: str) -> ImportChange:
        where = f"{self.file.name}:{self.number}" if self.number else self.file.name
        return ImportChange(self.shown, action, reason, where)

    def error(self, problem: str, remedy: str = "Correct or remove that line in a copy of the file.") -> BadInput:
        """Return an error that quotes this line. `problem` continues the sentence, as in "is too long"."""
        where = f"{self.file}, line {self.number}" if self.number else self.file
        return BadInput(f"{where}: {self.shown[:80]!r} {problem}.", remedy)


class PipEntry(Struct, frozen=True):
    """Something that pip would install, not yet parsed."""

    line: Line
    #: A requirement, a URL or a path.
    text: str
    editable: bool = False
    #: Whether it only constrains a package's version, and does not ask for the package.
    constraint: bool = False
    #: Whether it is there only because another package needs it; None where that is not known.
    transitive: bool | None = None
    #: Applies in addition to any marker in `text`.
    marker: str = ""


class CondaEntry(Struct, frozen=True):
    """A conda package, as its spec describes it."""

    line: Line
    name: str
    #: In conda's syntax, with its operator.
    version: str = ""
    build: str = ""
    channel: str = ""
    #: Whether it is there only because another package needs it; None where that is not known.
    transitive: bool | None = None
    #: Its selector, as a PEP 508 marker.
    marker: str = ""


class IndexEntry(Struct, frozen=True):
    """An index, or a find-links page."""

    line: Line
    url: str
    #: Whether it takes the place of PyPI.
    is_default: bool = False
    #: The only packages that come from it, if it is limited to some.
    packages: tuple[str, ...] = ()


class ProjectSettings(Struct):
    """What a request takes only from a file that it follows. An import reports these as left out."""

    overrides: list[str] = []
    as_of: str | None = None
    variables: dict[str, str] = {}
    #: The groups that are installed unless others are asked for.
    default_groups: list[str] = []
    #: The groups that are not taken, and that no other includes.
    unused_groups: list[str] = []
    #: Whether the project itself is installed.
    is_package: bool = False
    #: Whether only its build tells its dependencies.
    is_dynamic: bool = False


class Contents(Struct):
    """What a reader has found in a file or an environment, in the order of installation."""

    #: The file or the environment.
    origin: Path
    #: What it is, in words.
    description: str = ""
    name: str | None = None
    #: Whether a tool wrote it, listing all that was installed.
    exported: bool = False
    #: Set if the request is to follow the file, and not to be a copy of it.
    followed: ProjectSettings | None = None
    #: The version specifier for Python, in pip's syntax.
    python: tuple[Line, str] | None = None
    #: The CUDA series of an installed torch.
    cuda: tuple[Line, str] | None = None
    #: Whether a project says outright what it depends on, even if that is nothing.
    lists_dependencies: bool = False
    #: The other tools' locks that give the preferred versions, and those versions by name.
    lock_files: list[Path] = []
    locked: dict[str, str] = {}
    #: The modules that the project's code imports, each with the first place where it does.
    imports: dict[str, Line] = {}
    #: The dotted names that its code uses, of those that some release of a package lacks.
    used_names: dict[str, Line] = {}
    conda: list[CondaEntry] = []
    pip: list[PipEntry] = []
    indexes: list[IndexEntry] = []
    comments: list[Line] = []
    changes: list[ImportChange] = []
    #: Those of the changes that are shown as warnings.
    warnings: list[ImportChange] = []

    def note(self, line: Line, action: Action, reason: str) -> None:
        """Record a change for the report."""
        self.changes.append(line.change(action, reason))

    def warn(self, line: Line, action: Action, reason: str) -> None:
        """Record a change that must not be overlooked among a hundred others."""
        change = line.change(action, reason)
        self.changes.append(change)
        self.warnings.append(change)

    def check_size(self, steps: int = 0) -> None:
        """Raise BadInput if there are too many entries, or if the reader has taken too many steps."""
        entries = len(self.conda) + len(self.pip) + len(self.indexes) + len(self.changes)
        if max(steps, entries) > MAX_ENTRIES:
            raise BadInput(f"{self.origin} has more than {MAX_ENTRIES:,} entries.", "Check that it is the right file.")


class OptionalSets(Struct, frozen=True):
    """The extras and dependency groups that the user has asked for."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class FileFormat(Struct, frozen=True, kw_only=True):
    """A kind of file that can be imported."""

    #: For the report, as in "a requirements file".
    description: str
    #: Returns whether a file's text has this format. The file's name plays no part.
    recognizes: Callable[[str], bool]
    #: Adds what the text says to the contents.
    read: Callable[[Contents, str, OptionalSets], None]
    #: Whether it describes a project, which has extras and groups, and need not have any dependency.
    is_project: bool = False
