"""`create`: from nothing, or from a committed lock, to a verified environment."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.backends.protocol import Locker
from envgen.errors import BadInput
from envgen.installing.pipeline import install_request
from envgen.installing.saving import Created
from envgen.locking.policy import LockPolicy
from envgen.locking.select import named_lock
from envgen.locking.update import LockUpdate, committed_locks, ensure_locks, given_lock
from envgen.progress import Progress
from envgen.session.loading import load_session
from envgen.session.machines import Machines
from envgen.session.session import Session
from envgen.system.paths import absolute
from envgen.text import join_words
from envgen.workflows.options import CreateOptions, file_query, install_policy, session_inputs, start

if TYPE_CHECKING:
    from envgen.bundles.reading import Bundle

# What a bundle has fixed, and so cannot be chosen when it is installed.
_FIXED_BY_BUNDLE = (
    "packages",
    "torch",
    "python",
    "backend",
    "accelerator",
    "toolkit",
    "on_cpu",
    "bare",
    "build",
    "file",
    "follow",
    "extras",
    "groups",
)


def create(**options: Unpack[CreateOptions]) -> Created:
    """Lock if no lock fits, install, and verify. A failure leaves the old environment and locks as they were."""
    progress = start(options, CreateOptions)
    session, bundle = _load(options, progress)
    policy = replace(
        install_policy(options),
        replace=options.get("replace", False),
        no_dev=options.get("no_dev", False),
        keep=options.get("keep", False),
        kernel=options.get("kernel", False),
        rebuild=options.get("force", False),
        read_only=bool(options.get("locked") or options.get("build") or bundle),
        names_lock=bool(options.get("build")),
        bundled=bundle.extras if bundle else None,
    )

    return install_request(session, policy, partial(_find_locks, options, bundle))


def _load(options: CreateOptions, progress: Progress) -> tuple[Session, Bundle | None]:
    """Start the session from a bundle, from another tool's file, or from the project's request."""
    inputs, file = session_inputs(options), options.get("file")
    if not file and options.get("trust_indexes"):
        raise BadInput("--trust-index is about an imported file.", "Name it with --file.")
    if file and options.get("follow"):
        raise BadInput("--file copies a file once, and --follow keeps to it.", "Leave out one of them.")
    if bundle_path := options.get("bundle"):
        from envgen.bundles.session import load_bundle

        if fixed := [key for key in _FIXED_BY_BUNDLE if options.get(key)]:
            message = f"A bundle is installed as it is, so {join_words(fixed)} cannot be chosen."
            raise BadInput(message, "Give that to `envgen bundle`.")
        return load_bundle(absolute(bundle_path), inputs, progress)
    if file:
        from envgen.session.imported import load_from_file

        return load_from_file(absolute(file), file_query(options), inputs, progress), None
    return load_session(inputs, progress), None


def _find_locks(
    options: CreateOptions, bundle: Bundle | None, session: Session, locker: Locker, machines: Machines
) -> LockUpdate:
    """Return the lock that the user has named, or the committed ones, or else lock what is missing."""
    host = machines.own[0]
    if bundle:
        from envgen.bundles.session import bundled_lock

        return bundled_lock(session, bundle, host)
    if lock_name := options.get("build"):
        return given_lock(session, named_lock(session, lock_name, host), host, "Leave out --build.")
    if options.get("locked"):
        return committed_locks(session, machines.own)
    return ensure_locks(session, locker, machines, LockPolicy(lazy=True))
