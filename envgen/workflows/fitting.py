"""Which of the committed locks a machine should install."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.host.model import Host
from envgen.matrix.builds import CPU
from envgen.matrix.tables import load_matrix
from envgen.project.builds import BuildFolder, Record
from envgen.resolve import rules
from envgen.resolve.explain import Target, warnings_for
from envgen.resolve.plan import Plan
from envgen.resolve.ranking import Preferences, rank, wants_cuda
from envgen.resolve.request import Wanted


def best_fit(builds: Sequence[BuildFolder], host: Host, wanted: Wanted) -> BuildFolder | None:
    """With a GPU, the best GPU lock that runs. Without, a CPU lock, or else the best CUDA lock."""
    matrix = load_matrix()
    fitting = [build for build in builds if _fits(build.record, host, wanted)]
    return max(
        fitting,
        key=lambda build: (build.record.needs.variant == CPU, rank(build.record.needs, [host], matrix)),
        default=None,
    )


def _fits(record: Record, host: Host, wanted: Wanted) -> bool:
    matrix, needs = load_matrix(), record.needs
    if wanted.variant == CPU:
        host = replace(host, gpus=(), driver=None, cuda=None)
        right_kind = record.for_cpu
    elif wanted.variant:
        right_kind = needs.variant == wanted.variant
    else:
        right_kind = bool(needs.cuda) or (needs.variant == CPU and not wants_cuda(host, matrix))
    accepted = {why for each in record.hosts for why in rules.hazards(needs, each, matrix)}
    return (
        right_kind
        and needs.platform == host.platform
        and not rules.violations(needs, host, matrix)
        and set(rules.hazards(needs, host, matrix)) <= accepted
    )


def target_on(build: BuildFolder, host: Host, wanted: Wanted) -> Target:
    """A committed lock's target, with the warnings that hold on this host in place of its first hosts'."""
    record = build.record
    if host in record.hosts and (wanted.variant == CPU or wants_cuda(host, load_matrix()) != record.for_cpu):
        return record.target
    plan = Plan((host,), wanted, Preferences(), (record.needs,), (), load_matrix())
    without_gpu = record.needs.cuda and not host.gpus
    reason = f"The committed lock {build.path.name} fits this machine."
    return replace(record.target, reasons=(reason,), warnings=() if without_gpu else warnings_for(plan, record.needs))
