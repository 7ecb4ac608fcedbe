"""Starting a session from a bundle, for `create --from`. Such a run writes nothing in the project."""

from __future__ import annotations

from pathlib import Path

from envgen.bundles.reading import Bundle, read_bundle
from envgen.errors import BadInput, InstallFailed, disk_errors_as
from envgen.host.model import Host
from envgen.host.system import this_system
from envgen.lockfiles.packages import packages_in
from envgen.locking.select import require_compatible
from envgen.locking.update import LockUpdate, given_lock
from envgen.matrix.loading import load_matrix
from envgen.progress import Progress
from envgen.project.layout import find_environment_dir
from envgen.project.locked_builds import with_locked_builds
from envgen.project.locks import Lock
from envgen.session.loading import SessionInputs
from envgen.session.session import Session

_REMEDY = "Make a bundle for this machine: `envgen detect --json` here, and `envgen bundle --host FILE` there."


def load_bundle(path: Path, inputs: SessionInputs, progress: Progress) -> tuple[Session, Bundle]:
    """Put the bundle's files into the cache, and start a session from its request."""
    matrix = load_matrix()

    def check_system(lock: Lock) -> None:
        require_compatible(lock, this_system(), matrix, _REMEDY)

    with disk_errors_as(InstallFailed):
        bundle = read_bundle(path, progress, check_system)
    if inputs.changes.kernel and not any("ipykernel" in name for name in packages_in(bundle.lock)):
        raise BadInput("The bundle has no ipykernel.", "Add it to the packages of `envgen bundle`.")

    directory = find_environment_dir(inputs.name or bundle.name, inputs.parent)
    assert directory
    session = Session(
        directory=directory,
        request=bundle.request,
        saved_request=None,
        saved_hosts={},
        matrix=with_locked_builds([bundle.lock.metadata], matrix),
        progress=progress,
        machine_query=inputs.machine_query,
        sources=inputs.sources,
    )
    return session, bundle


def bundled_lock(session: Session, bundle: Bundle, host: Host) -> LockUpdate:
    """Return the bundle's lock. Raise an error if it does not run on the host."""
    accelerator = bundle.lock.metadata.build.accelerator
    if host.gpus and accelerator.is_cpu:
        session.progress.warn(f"The bundle holds a CPU build, and this machine has a GPU. {_REMEDY}")
    elif host.gpus and accelerator.kind is not host.gpu_kind:
        session.progress.warn(f"The bundle's build cannot use the {host.gpus[0]}. {_REMEDY}")
    return given_lock(session, bundle.lock, host, _REMEDY)
