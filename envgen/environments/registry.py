"""The list of envgen's environments, and the record of what each was made from."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from envgen.environments.kinds import EnvironmentKind, kind_of
from envgen.errors import BadInput
from envgen.host.model import Host
from envgen.inventory import site_directories
from envgen.project.locks import LockMetadata
from envgen.stored import parse_stored
from envgen.system.paths import data_dir, key_of, write_atomically
from envgen.verification.report import Verification

FORMAT = 1
RECORD_FILE = "envgen.json"


class EnvironmentRecord(Struct, frozen=True, kw_only=True):
    """The content of an environment's envgen.json."""

    format: int = FORMAT
    name: str
    #: The `environments/<name>` directory that it belongs to, and its lock's directory in that.
    project: str
    lock_name: str = field(name="build")
    lock: LockMetadata = field(name="record")
    #: The machines with a GPU and the `--accelerator` that it was made for. `update`, `add` and `drop` keep to them.
    made_for: tuple[Host, ...] = ()
    accelerator: str | None = None
    #: Versions by name: those of the lock, and those that were there when the install ended.
    locked: dict[str, str] = {}
    installed: dict[str, str] = {}
    #: By `lockfiles.packages.fingerprints`, what exactly was installed. It is empty if an earlier release made it.
    fingerprints: dict[str, str] = {}
    #: The request's variables, as they were set.
    variables: dict[str, str] = {}
    #: Whether the dependency groups were left out.
    no_dev: bool = False
    #: The last verification, and the machine as it was then.
    verification: Verification | None = None
    verified_on: Host | None = None
    #: Where the project never got its lock, a hash of the locks that the project had instead: the environment came
    #: from a bundle, or was kept after failing. It is empty for any other, and None if an earlier release made it.
    other_locks: str | None = None

    def belongs_to(self, project: Path) -> bool:
        """Return whether it is that project's. They are compared as paths, whose case varies on Windows."""
        return Path(self.project) == project


class Environment(Struct, frozen=True):
    """An environment that envgen has installed."""

    prefix: Path
    record: EnvironmentRecord

    @property
    def kind(self) -> EnvironmentKind:
        return kind_of(self.record.lock.backend)

    @property
    def python(self) -> Path:
        return self.kind.python(self.prefix)

    def environ(self) -> Mapping[str, str]:
        """Return the process environment that activation would give."""
        variables = self.kind.environ(self.prefix)
        # A conda environment has them in its own file, where the user may have changed them.
        return {**variables, **self.record.variables} if self.record.lock.backend == "pip" else variables

    @property
    def is_verified(self) -> bool:
        return self.record.verification is not None and self.record.verification.status != "failed"

    @property
    def owner(self) -> str:
        """A description of its project, for a message to another project."""
        gone = "" if Path(self.record.project).exists() else " (which has been moved or deleted)"
        return f"another project, {self.record.project}{gone}"

    def save(self) -> None:
        write_atomically(self.prefix / RECORD_FILE, msgspec.json.format(msgspec.json.encode(self.record)))


def environment_at(prefix: Path) -> Environment | None:
    """Return the environment at the prefix, or None if envgen made none there."""
    path = prefix / RECORD_FILE
    if not path.is_file():
        return None
    remedy = f"Move your own files out of {prefix}, delete it, and create it again."
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error}.", remedy) from error
    return Environment(prefix, parse_stored(content, EnvironmentRecord, FORMAT, path, remedy))


def work_directory(prefix: Path) -> Path:
    """Return the directory for the environment's earlier and unfinished states.

    It is beside the environment, so that moving between them is a rename. It is two deep, so that conda lists none.
    """
    return prefix.parent / ".envgen" / prefix.name


def previous_of(prefix: Path) -> Path:
    """Return where the previous environment is kept. It works only once it is moved back."""
    return work_directory(prefix) / "previous"


def kept_directory(prefix: Path) -> Path:
    """Return where the user's files go that cannot stay in the environment. Only `remove --force` deletes them."""
    return work_directory(prefix) / "kept"


def entry_file(prefix: Path) -> Path:
    """Return the file that puts the environment on the list. It holds the prefix."""
    return data_dir() / "known" / key_of(prefix)


def environments_of(project: Path) -> list[Environment]:
    """Return the installed environments of one directory of a project."""
    return [environment for environment in known_environments() if environment.record.belongs_to(project)]


def prefixes_without_record() -> list[Path]:
    """Return the listed environments that still have packages, but whose record is gone or damaged."""
    whole = {environment.prefix for environment in known_environments()}
    return sorted(prefix for prefix in _listed_prefixes() if prefix not in whole and site_directories(prefix))


def _listed_prefixes() -> Iterator[Path]:
    for entry in (data_dir() / "known").glob("[!.]*"):
        with suppress(OSError):
            yield Path(os.fsdecode(entry.read_bytes()))


def known_environments() -> list[Environment]:
    """Return every listed environment that still exists, by name."""
    found = []
    for prefix in _listed_prefixes():
        with suppress(OSError, BadInput):
            if environment := environment_at(prefix):
                found.append(environment)
    return sorted(found, key=lambda environment: (environment.record.name, environment.prefix))
