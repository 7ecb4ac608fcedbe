"""The probes to run: one function for each source, by the source's name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from envgen.backends.conda.solver import CondaEngine, subdir_of
from envgen.backends.wheels import uv
from envgen.lockfiles.conda_lock import locked_packages
from envgen.locking.backend import backend_context
from envgen.matrix.builds import PYPI
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.recipes import channels_for, family_specs
from envgen.session.session import Session
from envgen.sources.addresses import strip_credentials
from envgen.sources.channels import channel_urls_on
from envgen.sources.comparison import CondaQuery, ProbeOutcome, probe_channel, probe_wheels
from envgen.sources.config import Network, load_sources
from envgen.sources.downloads import Downloads
from envgen.sources.family import TorchFinder
from envgen.sources.http import Client
from envgen.sources.index_selector import IndexLocation, IndexSelector
from envgen.sources.mirrors import Mirror
from envgen.sources.tags import TargetPython

Probe = Callable[[], ProbeOutcome]
#: The statuses of a source that answers, and does not have the build.
LACKING = ("cpu-only", "not-mirrored")


def probing_selector(session: Session, mirrors: Sequence[Mirror], timeout: float) -> IndexSelector:
    """Return a selector of the usual sources alone, so that no mirror takes PyPI's place in the comparison."""
    sources = load_sources(mirrors, backend_context(session).use_pytorch_index)
    downloads = Downloads(_client(sources.network, timeout), session.progress)
    return IndexSelector(replace(sources, mirrors=()), downloads, uv.default_index)


def _client(network: Network, timeout: float) -> Client:
    return Client(replace(network, timeout=min(network.timeout, timeout), retries=0))


def wheel_probes(
    selector: IndexSelector, candidates: Sequence[Candidate], mirrors: Sequence[Mirror]
) -> dict[str, Probe]:
    """Return a probe for each mirror, and for each of the usual indexes."""
    probes: dict[str, Probe] = {}
    for mirror in mirrors:
        # The locations are found lazily, so their requests are made in the probe's own thread.
        probes[mirror.label] = partial(_probe_wheels, selector, candidates, selector.locations_of(mirror))

    pytorch_index = selector.sources.pytorch_index
    names = {uv.default_index(): "PyPI", pytorch_index: "PyTorch's index"}
    for location in selector.usual_locations():
        if location.url == pytorch_index and candidates[0].build.source == PYPI:
            continue
        name = names.get(location.url) or str(location)
        probes.setdefault(name, partial(_probe_wheels, selector, candidates, [location]))
    return probes


def _probe_wheels(
    selector: IndexSelector, candidates: Sequence[Candidate], locations: Iterable[IndexLocation]
) -> ProbeOutcome:
    """Find the first candidate that a source has, or else say why it lacks the very first."""
    locations = list(locations)
    client = selector.downloads.client
    outcomes = []
    for candidate in candidates:
        python = TargetPython(candidate.build.platform, candidate.python)
        finder = TorchFinder(selector, candidate.build, python, may_download=False)
        outcome = probe_wheels(finder, client, locations, candidate.versions, candidate.variant_free)
        if outcome.status not in LACKING:
            return replace(outcome, label=candidate.build.label)
        outcomes.append(outcome)
    return outcomes[0]


def channel_probes(
    session: Session, candidate: Candidate, lock: Lock | None, mirrors: Sequence[Mirror], timeout: float
) -> dict[str, Probe]:
    """Return a probe for each mirror, and for each usual URL of the channel that has the build."""
    engine = CondaEngine((), backend_context(session).use_pytorch_index, session.progress)
    engine.close()
    client = _client(engine.channels.network, timeout)
    channel = engine.channels.channel(channels_for(candidate.build, load_matrix())[0])
    query = _conda_query(candidate, lock)

    probes: dict[str, Probe] = {}
    for mirror in mirrors:
        urls = channel_urls_on(mirror, channel.name)
        probes[mirror.label] = partial(probe_channel, client, urls, query, is_mirror=True)
    for url in channel.urls:
        is_mirror = url != channel.canonical
        name = strip_credentials(url) if is_mirror else channel.name
        probes.setdefault(name, partial(probe_channel, client, [url], query, is_mirror))
    return probes


def _conda_query(candidate: Candidate, lock: Lock | None) -> CondaQuery:
    name, version, build_pattern = family_specs(candidate, load_matrix())[0]
    locked = locked_packages([lock]).get(name) if lock else None
    return CondaQuery(
        subdir=subdir_of(candidate.build.platform),
        name=name,
        version=version,
        build_pattern=build_pattern,
        locked_filename=locked.filename if locked else None,
    )
