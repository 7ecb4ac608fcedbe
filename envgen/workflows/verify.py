"""`verify`: proving an environment on this machine, or on a cluster's nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.host.model import Host
from envgen.installing.checks import Verified, failure_of, machine_to_check, run_checks, run_checks_on
from envgen.installing.lookup import find_environment
from envgen.installing.staleness import require_current_lock, require_locked_versions, require_whole_files
from envgen.matrix.loading import load_matrix
from envgen.progress import Progress
from envgen.project.locks import LockMetadata
from envgen.session.described_machines import this_machine
from envgen.session.machine_query import MachineQuery
from envgen.session.remote_machines import named_nodes, probe_nodes, representative_nodes
from envgen.workflows.options import VerifyOptions, check_policy, environment_query, machine_query, start

if TYPE_CHECKING:
    from envgen.nodes.model import Node


def verify(**options: Unpack[VerifyOptions]) -> Verified:
    """Run every check in the environment. Raises VerificationFailed, whose `details` hold the checks."""
    progress = start(options, VerifyOptions)
    policy = replace(check_policy(options), compiles=True)
    force = options.get("force", False)
    environment = find_environment(environment_query(options))
    lock = environment.record.lock
    if not force:
        require_current_lock(environment)

    if nodes := _nodes_to_check(machine_query(options), lock, progress):
        run = run_checks_on(environment, nodes, policy, progress)
    else:
        run = run_checks(environment, _local_machine(lock, progress), policy, progress)
    if failure := failure_of(run, lock.target, policy, load_matrix()):
        raise failure

    # After the checks, since one that fails says more about a damaged environment than these do.
    if not force:
        require_locked_versions(environment)
        require_whole_files(environment)
    return Verified(environment.prefix, lock.target, run.verification)


def _nodes_to_check(query: MachineQuery, lock: LockMetadata, progress: Progress) -> list[Node]:
    """Return the node that the query names, or one of each kind if it names several."""
    nodes = named_nodes(query)
    if len(nodes) < 2:
        return nodes
    probed = probe_nodes(query, progress)
    assert probed
    return [result.node for result in representative_nodes(probed, progress, gpu_matters=not lock.for_cpu)]


def _local_machine(lock: LockMetadata, progress: Progress) -> Host | None:
    """Report and return this machine. A broken driver is an error only for a GPU environment."""
    machine = machine_to_check(lock, None, load_matrix(), progress) if lock.for_cpu else this_machine().host
    if machine:
        progress.step("Machine", str(machine))
    return machine
