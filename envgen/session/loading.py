"""Starting a session: reading the project, and applying the run's changes to its request."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.lockfiles.requirements import relative_path
from envgen.matrix.loading import load_matrix
from envgen.matrix.tables import Matrix
from envgen.progress import Progress
from envgen.project.compiled import must_be_compiled
from envgen.project.hosts import load_hosts
from envgen.project.layout import (
    EnvironmentDir,
    environment_dirs,
    find_environment_dir,
    project_files,
    unnamed_dir,
)
from envgen.project.locked_builds import with_locked_builds
from envgen.project.locks import Lock, load_locks
from envgen.project.requestfile import load_request
from envgen.resolve.conda_specs import check_conda_package
from envgen.resolve.request import STARTER_PACKAGES, Request
from envgen.session.allowed_sources import SourceOverrides, allowed_sources
from envgen.session.machine_query import MachineQuery, StrPath
from envgen.session.request import RequestChanges, apply_changes
from envgen.session.session import Followed, Session
from envgen.system.paths import absolute
from envgen.text import join_words
from envgen.versions import version_tuple


class SessionInputs(Struct, frozen=True, kw_only=True):
    """What a run was told, as far as it shapes the session."""

    name: str | None = None
    #: The directory that holds the project's environments.
    parent: StrPath | None = None
    changes: RequestChanges = RequestChanges()
    accelerator: str = ""
    machine_query: MachineQuery = MachineQuery()
    sources: SourceOverrides = SourceOverrides()


def load_session(inputs: SessionInputs, progress: Progress, needs_name: bool = True) -> Session:
    """Start a session for a saved request or a new one. Only a run that writes nothing can do without a name."""
    directory, changes = _find_directory(inputs, needs_name)
    saved_request = load_request(directory.request_file) if directory.request_file.is_file() else None
    request = _starting_request(saved_request, changes, directory, progress)
    for spec in changes.conda_packages:
        check_conda_package(spec, load_matrix())

    followed = None
    preferred: dict[str, str] = {}
    if request.follows:
        followed, request, preferred = _follow(request, changes, directory, saved_request, progress)
    elif changes.extras or changes.with_groups:
        raise BadInput("--extra and --group are about a pyproject.toml.", "Name it with --follow or --file.")
    else:
        request = apply_changes(request, changes, directory.root)
        request = replace(request, backend=request.backend or _default_backend(directory))

    session = Session(
        directory=directory,
        request=request,
        saved_request=saved_request,
        matrix=_matrix_with_locks(directory),
        saved_hosts=load_hosts(directory),
        progress=progress,
        machine_query=inputs.machine_query,
        sources=inputs.sources,
        given_accelerator=inputs.accelerator,
        followed=followed,
        preferred=preferred,
        nearest=changes.nearest,
    )
    return apply_defaults(session)


def load_existing(inputs: SessionInputs, progress: Progress) -> Session:
    """Start a session for a command that cannot begin a new request."""
    directory = find_environment_dir(inputs.name, inputs.parent)
    if directory and directory.request_file.is_file():
        return load_session(inputs, progress)

    named = f"named {directory.name!r} " if directory else ""
    remedy = "Run this in its repository, or start one with `envgen create`."
    if known := environment_dirs(inputs.parent):
        remedy = f"The project has {join_words(known)}."
    raise BadInput(f"There is no environment {named}here.", remedy)


def _find_directory(inputs: SessionInputs, needs_name: bool) -> tuple[EnvironmentDir, RequestChanges]:
    """Return the environment's directory. Without any, and without a name, a new one follows the project's file."""
    changes = inputs.changes
    if directory := find_environment_dir(inputs.name, inputs.parent):
        return directory, changes
    if file := _file_to_follow(changes, needs_name):
        from envgen.session.following import directory_for

        return directory_for(file, inputs.parent), replace(changes, follow=str(file))
    if needs_name:
        raise BadInput(
            "There is no environment here yet, and no name for a new one.",
            "Pass --name pytorch_gpu. Or run this beside a pyproject.toml, requirements.txt or environment.yml.",
        )
    return unnamed_dir(), changes


def _file_to_follow(changes: RequestChanges, needs_name: bool) -> Path | None:
    """Return the named file, or else the project's. A run that needs no name may not be about that project at all."""
    if changes.follow:
        return _named_file(changes.follow)
    if not project_files():
        return None
    from envgen.session.following import file_of_torch_project, find_project_file

    return find_project_file() if needs_name else file_of_torch_project()


def _named_file(text: str) -> Path:
    # Only its directory is resolved: the file may be a symlink.
    path = absolute(Path(text).parent) / Path(text).name
    if not path.is_file():
        raise BadInput(f"There is no file {text} to follow.", "Check the path.")
    return path


def _follow(
    own: Request, changes: RequestChanges, directory: EnvironmentDir, saved: Request | None, progress: Progress
) -> tuple[Followed, Request, dict[str, str]]:
    """Return the followed file with the run's changes, the whole request, and the versions of its own lock."""
    from envgen.importing.other_locks import lock_beside, locked_versions
    from envgen.session.following import (
        announce_following,
        derive,
        follow,
        warn_of_overridden_torch,
        with_date_of_history,
    )

    followed = follow(own, changes, directory)
    if not followed.own.backend:
        backend = derive(followed, directory).request.backend or _default_backend(directory, followed.file)
        followed = replace(followed, own=replace(followed.own, backend=backend))
    derived = derive(followed, directory)
    if saved is None and not (derived.request.as_of or changes.as_of):
        dated = with_date_of_history(followed, progress)
        if dated != followed:
            followed, derived = dated, derive(dated, directory)
    if saved is None or saved.follows != own.follows:
        announce_following(derived, progress)
    if changes.torch:
        warn_of_overridden_torch(followed, directory, progress)
    other_lock = lock_beside(followed.file)
    return followed, derived.request, locked_versions(other_lock) if other_lock else {}


def apply_defaults(session: Session) -> Session:
    """Return the session with what follows from its request: the allowed sources, and an nvcc."""
    request, root = session.request, session.directory.root
    session = replace(session, allowed_sources=allowed_sources(request, session.sources, root))
    if not request.toolkit and request.backend != "conda":
        compiled = must_be_compiled(request, root)
        if compiled:
            session.progress.step(
                "Toolkit", f"{join_words(compiled)} must be compiled, so the environment gets an nvcc"
            )
            session = replace(session, request=replace(request, toolkit=True))
    return session


def read_locks(session: Session) -> list[Lock]:
    """Read the project's locks and drafts, the newest locked release first.

    A directory that the user has renamed counts while it is current. A copy beside its original does not.
    """
    found = load_locks(session.directory)
    names = {lock.path.name for lock in found}

    def counts(lock: Lock) -> bool:
        if not lock.is_renamed:
            return True
        return lock.usual_name not in names and lock.is_current(session.request)

    def newness(lock: Lock) -> tuple[bool, tuple[int, ...]]:
        return bool(lock.metadata.locked), version_tuple(lock.metadata.build.torch)

    return sorted(filter(counts, found), key=newness, reverse=True)


def _starting_request(
    saved: Request | None, changes: RequestChanges, directory: EnvironmentDir, progress: Progress
) -> Request:
    if changes.follow:
        return replace(saved or Request(), follows=relative_path(_named_file(changes.follow), directory.root))
    if saved is None:
        return Request(packages=() if changes.bare else STARTER_PACKAGES)
    if changes.bare and set(STARTER_PACKAGES) & set(saved.packages):
        progress.warn("--bare applies only to a new request. `envgen drop` removes packages.")
    return saved


def _default_backend(directory: EnvironmentDir, followed: Path | None = None) -> str:
    from envgen.host.conda import find_conda

    if locks := load_locks(directory):
        return locks[0].metadata.backend
    # A project says by its kind of file whether it is one of conda's.
    if followed:
        return "conda-pip" if followed.suffix in (".yml", ".yaml") else "pip"
    return "conda-pip" if find_conda() else "pip"


def _matrix_with_locks(directory: EnvironmentDir) -> Matrix:
    # A damaged lock is reported by the commands that need it.
    with suppress(BadInput):
        locked = [lock.metadata for lock in load_locks(directory) if lock.metadata.locked]
        return with_locked_builds(locked, load_matrix())
    return load_matrix()
