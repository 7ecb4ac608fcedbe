"""Finding an environment's directory in a repository."""

from __future__ import annotations

import os
import re
from pathlib import Path

from msgspec import Struct

from envgen.errors import BadInput
from envgen.resolve.request import Request
from envgen.system.paths import absolute
from envgen.text import join_words

DEFAULT_DIR = "environments"
REQUEST_FILE = "envgen.toml"
#: In order of preference. An environment.yml often includes the requirements.txt.
_PROJECT_FILES = ("pyproject.toml", "environment.yml", "environment.yaml", "requirements.txt")
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


class EnvironmentDir(Struct, frozen=True):
    """One environment's directory, which need not exist yet."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def root(self) -> Path:
        """The directory that the request's paths are relative to."""
        return self.path.parent.parent

    @property
    def request_file(self) -> Path:
        return self.path / REQUEST_FILE

    @property
    def hosts_directory(self) -> Path:
        return self.path / "hosts"

    @property
    def exists(self) -> bool:
        """Whether it has a request or saved hosts, which may come first."""
        return self.request_file.is_file() or self.hosts_directory.is_dir()


def unnamed_dir() -> EnvironmentDir:
    """Return the directory of a run that has no environment in a project, and writes nothing there."""
    return EnvironmentDir(Path.cwd() / DEFAULT_DIR / ".unnamed")


def followed_file(request: Request, directory: EnvironmentDir) -> Path | None:
    """Return the project's own file of dependencies, if the request follows one."""
    return Path(os.path.normpath(directory.root / request.follows)) if request.follows else None


def check_name(name: str, whose: str = "an environment") -> str:
    """Return `name`, or raise BadInput if it cannot be a file's name on every system."""
    if not re.fullmatch(r"\w([\w.-]{0,62}\w)?", name) or _WINDOWS_DEVICES.fullmatch(name):
        raise BadInput(
            f"{name[:80]!r} cannot be {whose}'s name, which is also a file's on every system.",
            "Use up to 64 letters, digits, underscores, dots and hyphens, as in my_gpu.",
        )
    return name


def _search_path(directory: str | os.PathLike[str] | None) -> list[Path]:
    """Return the directories that may hold environments, the nearest first.

    That is `directory` if it is given. Otherwise they go from here up to the repository's root, if there is one.
    """
    if directory is not None:
        return [absolute(directory)]
    return [root / DEFAULT_DIR for root in search_roots()]


def search_roots() -> list[Path]:
    """Return the working directory and, in a repository, its parents up to the root of that."""
    here = Path.cwd()
    roots = []
    for parent in (here, *here.parents):
        roots.append(parent)
        if (parent / ".git").exists():
            return roots
    return [here]


def project_files() -> list[Path]:
    """Return the files that may list a project's dependencies, from here up to the repository's root."""
    return [root / name for root in search_roots() for name in _PROJECT_FILES if (root / name).is_file()]


def environment_dirs(directory: str | os.PathLike[str] | None) -> dict[str, EnvironmentDir]:
    """Return, by name, the environments in the nearest directory that has any."""
    for parent in _search_path(directory):
        candidates = map(EnvironmentDir, sorted(parent.glob("*")))
        environments = {candidate.name: candidate for candidate in candidates if candidate.exists}
        if environments:
            return environments
    return {}


def find_environment_dir(name: str | None, directory: str | os.PathLike[str] | None) -> EnvironmentDir | None:
    """Return the directory of the environment with that name, which need not exist yet.

    Without a name, return that of the only environment, or None if there is none.
    """
    if name is not None:
        return _find_named(check_name(name), directory)
    environments = environment_dirs(directory)
    if len(environments) > 1:
        raise BadInput(f"There are several environments here: {join_words(environments)}.", "Choose one with --name.")
    return next(iter(environments.values()), None)


def _find_named(name: str, directory: str | os.PathLike[str] | None) -> EnvironmentDir:
    candidates = [EnvironmentDir(parent / name) for parent in _search_path(directory)]
    for candidate in candidates:
        if candidate.exists:
            return candidate
    # A new environment goes beside the existing ones.
    sibling = next(iter(environment_dirs(directory).values()), candidates[0])
    return EnvironmentDir(sibling.path.with_name(name))
