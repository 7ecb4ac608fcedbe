"""The machines that a run is about: this one, described ones or a cluster's nodes, and the saved ones."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from envgen.accelerator import parse_accelerator
from envgen.errors import DriverBroken
from envgen.host.model import Detection, Host
from envgen.host.naming import unknown_gpu_error
from envgen.host.system import this_system
from envgen.matrix.builds import CPU
from envgen.matrix.loading import load_matrix
from envgen.progress import Progress
from envgen.session.described_machines import detect_described
from envgen.session.machine_query import MachineQuery
from envgen.session.remote_machines import probe_nodes, representative_nodes
from envgen.text import join_words

if TYPE_CHECKING:
    from envgen.nodes.survey import ProbeResult


class Machines(Struct, frozen=True):
    """The hosts that a run must support."""

    #: This machine, or those that stand in its place. The first is the one to install for.
    own: tuple[Host, ...]
    #: Those of hosts/, by name.
    saved: dict[str, Host] = {}
    #: With `--via`, one node for each of `own`.
    nodes: tuple[ProbeResult, ...] = ()
    #: The Pythons of this machine that some node does not see.
    unshared_pythons: tuple[Path, ...] = ()
    #: This machine, if it has no GPU and `own` are therefore the machines that the environment was made for.
    login_node: Host | None = None

    @property
    def team(self) -> list[Host]:
        """The saved hosts, each once."""
        return list(dict.fromkeys(self.saved.values()))

    @property
    def everyone(self) -> list[Host]:
        """The own hosts and then the saved ones, each once."""
        return list(dict.fromkeys([*self.own, *self.team]))

    def name_of(self, host: Host) -> str:
        """Return how to name the host at the start of a sentence."""
        names = [name for name, saved_host in self.saved.items() if saved_host == host]
        if names:
            return f"The saved host {join_words(names)}"
        return f"The machine ({host})"


def own_machines(
    query: MachineQuery, progress: Progress, variant: str | None = None, paths: Sequence[str] = ()
) -> Machines:
    """Detect the machines that the query names, and report them.

    Unless the requested `variant` is the CPU's, every GPU's capability must be known. Nodes are also asked whether
    they see `paths`.
    """
    gpu_matters = variant != CPU
    nodes: list[ProbeResult] = []
    if probed := probe_nodes(query, progress, paths):
        nodes = representative_nodes(probed, progress, gpu_matters)
        detections = [node.detection for node in nodes]
    else:
        detections = _requested_cards(query, variant) or _detect_here(query, gpu_matters)
        for detection in detections:
            progress.step("Machine", str(detection.host))

    for detection in detections:
        if gpu_matters and (error := unknown_gpu_error(detection.host, load_matrix())):
            raise error
        for warning in detection.warnings:
            progress.warn(warning)
    hosts = dict.fromkeys(detection.host for detection in detections)
    return Machines(tuple(hosts), nodes=tuple(nodes))


def _requested_cards(query: MachineQuery, variant: str | None) -> list[Detection]:
    """Return this machine with AMD's or Intel's cards, if the variant is for them, and without the others."""
    accelerator = parse_accelerator(variant or CPU)
    if query.is_described or not accelerator.is_amd_or_intel:
        return []
    from envgen.host.local import detect_local_cards

    detection = detect_local_cards(accelerator.kind)
    return [detection] if detection else []


def _detect_here(query: MachineQuery, gpu_matters: bool) -> list[Detection]:
    """Return this machine or the described ones. For a CPU build, a broken driver here is only a warning."""
    try:
        return detect_described(query)
    except DriverBroken as error:
        if gpu_matters or query.is_described:
            raise
        return [Detection(this_system(), (error.message,))]
