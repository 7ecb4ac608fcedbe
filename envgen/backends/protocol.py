"""What the workflows ask of a backend."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import InstallFailed
from envgen.matrix.builds import Build
from envgen.native.model import Needs
from envgen.progress import Progress
from envgen.project.layout import EnvironmentDir
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.known_needs import KnownPackage
from envgen.resolve.plan import Plan
from envgen.resolve.request import Request
from envgen.sources.mirrors import Mirror
from envgen.sources.notes import SourceNote
from envgen.versions import version_tuple

if TYPE_CHECKING:
    from envgen.lockfiles.conda_lock import CondaPackage
    from envgen.lockfiles.requirements import LockedRequirement
    from envgen.sources.index_selector import IndexSelector


class Bundled(Struct, frozen=True):
    """What a bundle has put into the cache beyond the lock's own files."""

    #: Wheels, by the requirement of the lock that each stands for.
    prebuilt: dict[str, LockedRequirement] = {}
    python_packages: tuple[CondaPackage, ...] = ()


class Context(Struct, frozen=True):
    """What a backend is told of one run."""

    directory: EnvironmentDir
    request: Request
    progress: Progress
    #: In order of preference.
    mirrors: tuple[Mirror, ...] = ()
    use_pytorch_index: bool = True
    #: Whether the newest versions are asked for, so that no repodata may be reused.
    upgrading: bool = False
    #: Packages whose versions in earlier locks do not count.
    unpinned: frozenset[str] = frozenset()
    #: Versions to take where no lock and no `prefer` names one: those of a uv.lock, or the installed ones.
    preferred: Mapping[str, str] = {}
    #: Installed packages that no index has, such as editable ones. A solve must do with them as they are.
    provided: Mapping[str, str] = {}
    #: Pythons of this machine that the nodes which are to run the environment do not see.
    unshared_pythons: tuple[Path, ...] = ()
    bundled: Bundled = Bundled()


class GpuPackages(Struct, frozen=True, kw_only=True):
    """What reading the locked wheels has found, and what was done about it. `LockMetadata` explains the fields."""

    needs: tuple[Needs, ...] = ()
    preload: dict[str, tuple[str, ...]] = {}
    on_cpu: tuple[str, ...] = ()
    optional_code: tuple[str, ...] = ()
    tied_to_torch: tuple[str, ...] = ()
    #: The wheels that are left out because they overlap with another, and that other.
    left_out: dict[str, str] = {}
    #: The frameworks that were given their extra for CUDA, and the requirement with it.
    with_extras: dict[str, str] = {}
    reasons: tuple[str, ...] = ()


class NeedsLearned(Exception):
    """Locking has read packages that another build may suit better. The caller plans again with them."""

    def __init__(self, platform: str, packages: Sequence[KnownPackage]) -> None:
        super().__init__(platform)
        self.platform, self.packages = platform, packages


class BuildFailed(InstallFailed):
    """An sdist of the lock does not build."""

    def __init__(self, message: str, remedy: str, package: str) -> None:
        super().__init__(message, remedy)
        self.package = package


class LockedFiles(Struct, frozen=True):
    """The files of a new lock, and what is known of its packages."""

    #: Texts by name. They take the place of rendered files of the same name.
    files: dict[str, str]
    #: The oldest glibc or macOS on which all its packages run, if they need any.
    system: str | None
    package_count: int
    download_bytes: int
    warnings: tuple[str, ...] = ()
    #: The GPUs that it supports, where a library in it supports fewer than torch does.
    sass: tuple[str, ...] | None = None
    #: The packages that it was solved with and leaves to another installer.
    relies_on: tuple[str, ...] = ()
    gpu_packages: GpuPackages = GpuPackages()

    def joined(self, other: LockedFiles) -> LockedFiles:
        """Return one lock with the files and packages of both."""
        return replace(
            self,
            files={**self.files, **other.files},
            system=max(filter(None, (self.system, other.system)), key=version_tuple, default=None),
            package_count=self.package_count + other.package_count,
            download_bytes=self.download_bytes + other.download_bytes,
            warnings=(*self.warnings, *other.warnings),
        )


class Unavailable(Struct, frozen=True):
    """Every allowed source has answered, and none has the build."""

    #: For each source that has something else in its place, what that is.
    notes: dict[str, SourceNote] = {}
    cpu_only: bool = False
    #: The same build for another Python or under another name, where a source has that and the request allows it;
    #: or with the kernels that its wheel turns out to have.
    instead: Build | None = None


class Constrained(Struct, frozen=True):
    """A plan that the user's packages accept."""

    plan: Plan
    #: By package, the version or file with which they accepted it. The lock keeps to these where it can.
    chosen: Mapping[str, str] = {}


class Fit(Struct, frozen=True):
    """What `--nearest` must change in the request, beyond torch."""

    #: The Python that keeps the most pins, if that is not the planned one.
    python: str | None = None
    #: From an entry of `packages`, `constraints` or `conda-packages` to the one that takes its place.
    moved: Mapping[str, str] = {}
    #: From an entry of `packages` that is really one of conda's to its spec.
    to_conda: Mapping[str, str] = {}


class Locker(Protocol):
    """Makes lock files. Its methods can be called in any order, and none depends on an earlier call."""

    def render(self, candidate: Candidate) -> dict[str, str]:
        """Return the files that state the request for this build, by name. It needs no network."""

    def wheel_sources(self) -> IndexSelector | None:
        """Return the sources of torch's wheels, or None if torch is a conda package."""

    def why_unavailable(self, candidate: Candidate) -> Unavailable | None:
        """Return None if a source has the build. Raise SourceFailed if that cannot be known."""

    def settle(self, candidate: Candidate) -> Candidate:
        """Return the candidate without the option of compiling those extensions that have prebuilt wheels."""

    def fit_pins(self, plan: Plan, pythons: Sequence[str]) -> Fit:
        """Return the least moves that make the request solvable, on the first of the Pythons that keeps most pins."""

    def constrain(self, plan: Plan, earlier: Sequence[Lock]) -> Constrained:
        """Return the part of the plan that the newest versions of the user's packages accept. It is never empty."""

    def lock(
        self, candidate: Candidate, chosen: Mapping[str, str], earlier: Sequence[Lock], like: Sequence[Lock]
    ) -> LockedFiles:
        """Solve for the build. Keep the versions of `chosen`, of `earlier` and of `like` where they fit.

        Raise NeedsLearned for packages that the candidate does not know, if they call its choice into question.
        """


class Installer(Protocol):
    """Installs lock files. An install has two steps, since some files must name the final prefix."""

    def stage(self, lock: Lock, staging: Path, prefix: Path) -> None:
        """Download everything, and make the directory `staging`, which the caller then renames to `prefix`."""

    def finalize(self, lock: Lock, prefix: Path) -> None:
        """Do what can only be done once the staged directory is at `prefix`."""

    def stage_changes(self, lock: Lock, keys: Collection[str], staging: Path, prefix: Path) -> bool:
        """Put the lock's packages of these `fingerprints` into `staging`, from where their files can move to `prefix`.

        `keys` also names the packages that leave. Return False if the change needs a new environment.
        """

    def is_complete(self, lock: Lock, prefix: Path) -> bool:
        """Return whether every locked package is still there, by a quick look."""


class Backend(Locker, Installer, Protocol):
    """One way to lock and install. Both halves share the run's connections and child processes."""

    def close(self) -> None:
        """End the child processes."""
