"""From a session to a verified environment, with another attempt after each failure that has a known cure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from envgen.backends.protocol import BuildFailed, Locker
from envgen.errors import EnvgenError, LockFailed, NoBuild, VerificationFailed
from envgen.installing.destination import open_destination
from envgen.installing.install import announce_install, install, install_context, select_to_install
from envgen.installing.machines import detect_machines
from envgen.installing.policy import InstallPolicy
from envgen.installing.saving import Created, finish, save
from envgen.installing.verification import verify_installed
from envgen.locking.adapting import adapt_request
from envgen.locking.backend import open_backend
from envgen.locking.update import LockUpdate
from envgen.project.locks import Lock
from envgen.session.machines import Machines
from envgen.session.rewriting import with_nearest_torch, with_request
from envgen.session.session import Session

FindLocks = Callable[[Session, Locker, Machines], LockUpdate]
#: For failed builds, and again for failed checks.
MAX_CURES = 3


def install_request(session: Session, policy: InstallPolicy, find_locks: FindLocks) -> Created:
    """Lock, install, verify and save. A failure leaves the environment and the project as they were."""
    moves_pins = session.nearest
    failure: EnvgenError | None = None
    cures: Counter[type[EnvgenError]] = Counter()
    while True:
        lock: Lock | None = None
        try:
            with open_destination(session, policy) as destination:
                session, machines = detect_machines(session, destination)
                session = (
                    with_nearest_torch(session, machines.own) if policy.read_only else adapt_request(session, machines)
                )
                with open_backend(install_context(session, destination, machines)) as backend:
                    update = find_locks(session, backend, machines)
                    selection = select_to_install(session, update, machines, destination)
                    lock = selection.lock
                    announce_install(selection, update, destination, session.progress)
                    installed = install(session, lock, destination, machines, backend)
                proven = verify_installed(session, installed, selection, machines, destination)
                created = save(session, update, proven, destination, machines)
            break
        except (VerificationFailed, BuildFailed) as error:
            from envgen.installing.curing import cured_request

            cures[type(error)] += 1
            may_cure = not policy.read_only and cures[type(error)] <= MAX_CURES
            cured = cured_request(session, lock, error, moves_pins) if lock and may_cure else None
            if cured is None:
                raise
            session, failure = with_request(session, cured), error
        except (LockFailed, NoBuild) as error:
            if failure is None:
                raise
            raise failure.with_context(advice=f"Its cure cannot be locked: {error.message}") from error
    finish(proven)
    return created
