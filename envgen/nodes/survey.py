"""Reading many nodes concurrently, and grouping the like ones."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import BadInput, EnvgenError, NodeUnreachable
from envgen.host.model import Detection, Host
from envgen.host.naming import identify
from envgen.matrix.loading import load_matrix
from envgen.nodes import probe
from envgen.nodes.model import Node, NodeGroup, Survey, UnreachableNode, is_survey, split_arguments
from envgen.nodes.slurm import slurm_nodes
from envgen.nodes.ssh import ssh_nodes
from envgen.progress import Progress, Silent
from envgen.system.process import ChildProcesses
from envgen.system.threads import run_concurrently

_AT_ONCE = 32


class ProbeResult(Struct, frozen=True):
    """A node that answered: its raw facts, and the host that they describe."""

    node: Node
    facts: probe.NodeFacts
    detection: Detection

    @property
    def name(self) -> str:
        return self.node.name or self.facts.name


class ProbedNodes(Struct, frozen=True):
    """The nodes that answered, and those that did not."""

    results: tuple[ProbeResult, ...]
    unreachable: tuple[UnreachableNode, ...]

    @property
    def groups(self) -> list[list[ProbeResult]]:
        """The results in groups of like nodes, the largest group first."""
        groups: dict[Host, list[ProbeResult]] = {}
        for result in self.results:
            host = result.detection.host
            # Cards of one model differ by a few MiB, with their ECC setting and their firmware.
            gpus = tuple(replace(gpu, memory_mib=None) for gpu in host.gpus or ())
            groups.setdefault(replace(host, gpus=gpus), []).append(result)
        return sorted(groups.values(), key=len, reverse=True)

    @property
    def survey(self) -> Survey:
        """The same, in the form that the API returns."""
        machines = []
        for group in self.groups:
            names = tuple(result.name for result in group)
            detection = group[0].detection
            machines.append(NodeGroup(names, detection.host, detection.warnings))
        return Survey(tuple(machines), self.unreachable)


class _Failure(Struct, frozen=True):
    """Why one node of a survey could not be read."""

    node: Node
    #: For a line that names the node already.
    reason: str
    error: EnvgenError


def nodes_for(via: Sequence[str], srun: str | None) -> list[Node]:
    """Return the nodes that the values of `--via` name, each once."""
    nodes = []
    for value in via:
        method, _, target = value.strip().partition(":")
        if method.lower() == "slurm":
            nodes += slurm_nodes(target, split_arguments(srun or "", "--srun"))
        elif method.lower() == "ssh":
            nodes += ssh_nodes(target, is_survey(via))
        else:
            raise BadInput(f"--via has no method named {method[:40]!r}.", "Use slurm, slurm:PARTITION or ssh:HOST.")
    return list(dict.fromkeys(nodes))


def interpret_facts(node: Node, facts: probe.NodeFacts) -> ProbeResult:
    """Work out the host from a node's facts. An error, such as a broken driver, names the node."""
    try:
        return _interpret(node, facts)
    except EnvgenError as error:
        raise _on_node(error, node, facts) from error


def probe_all(nodes: Sequence[Node], progress: Progress, paths: Sequence[str] = ()) -> ProbedNodes:
    """Probe the nodes, and ask each which of `paths` it sees. Fails only if no node can be read."""
    if len(nodes) == 1:
        node = nodes[0]
        progress.working(f"Reading {node}")
        facts = probe.run_probe(node, progress, paths)
        return ProbedNodes(results=(interpret_facts(node, facts),), unreachable=())

    def show_progress(finished: int) -> None:
        progress.working(f"Reading {len(nodes)} nodes; {len(nodes) - finished} to go")

    progress.working(f"Reading {len(nodes)} nodes")
    launchers = ChildProcesses()
    outcomes = run_concurrently(
        lambda node: _try_node(node, paths, launchers),
        nodes,
        _AT_ONCE,
        stop=launchers.end_all,
        on_progress=show_progress,
    ).values()

    results = tuple(outcome for outcome in outcomes if isinstance(outcome, ProbeResult))
    failures = [outcome for outcome in outcomes if isinstance(outcome, _Failure)]
    if not results:
        first = failures[0].error
        raise NodeUnreachable(f"None of the {len(nodes)} nodes can be read. {first.message}", first.remedy)
    unreachable = tuple(UnreachableNode(str(failure.node), failure.reason) for failure in failures)
    return ProbedNodes(results, unreachable)


def _try_node(node: Node, paths: Sequence[str], launchers: ChildProcesses) -> ProbeResult | _Failure:
    try:
        facts = probe.run_probe(node, Silent(), paths, seconds=probe.SURVEY_SECONDS, launchers=launchers)
    except probe.ProbeFailed as error:
        return _Failure(node, error.reason, error)
    try:
        return _interpret(node, facts)
    except EnvgenError as error:
        named_error = _on_node(error, node, facts)
        # If the scheduler chose the node, only the reason can tell which one it was.
        reason = error.message if node.name else named_error.message
        return _Failure(node, reason, named_error)


def _interpret(node: Node, facts: probe.NodeFacts) -> ProbeResult:
    detection = facts.detect()
    host = identify(detection.host, load_matrix())
    return ProbeResult(node, facts, replace(detection, host=host))


def _on_node(error: EnvgenError, node: Node, facts: probe.NodeFacts) -> EnvgenError:
    return error.with_context(f"On {node.name or facts.name}:")
