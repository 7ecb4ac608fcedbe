"""Learning, before a new plan, of the releases and variants that the sources have and the matrix lacks.

What is read lasts for one run. The lock records its own build, so a teammate need not read it again.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from envgen.errors import NoBuild
from envgen.host.model import Host
from envgen.matrix.builds import AMD_INDEX, PYPI, Build
from envgen.matrix.loading import shipped_matrix
from envgen.scanning.scan import Scan, label_of
from envgen.scanning.update import add_new_builds
from envgen.session.planning import plan_host
from envgen.session.session import Session
from envgen.sources.index_selector import IndexSelector
from envgen.text import join_first
from envgen.versions import at_least

#: For each host, its best known build, if any runs there.
BestBuilds = dict[Host, Build | None]


def with_new_builds(session: Session, selector: IndexSelector, hosts: Sequence[Host]) -> Session:
    """Return the session whose matrix has the new builds that could be better for the hosts than the known ones."""
    # PyTorch's index is slow or blocked in some places, and is not needed while PyPI's newest release will do.
    best = _best(session, hosts)
    if extended := _scan(session, selector, best, asks_pytorch=False):
        session, best = extended, _best(extended, hosts)
    newest = session.matrix.releases[-1]
    is_served = all(build and build.source == PYPI and build.torch == newest for build in best.values())
    if is_served or not selector.sources.pytorch_index:
        return session
    return _scan(session, selector, best, asks_pytorch=True) or session


def _best(session: Session, hosts: Sequence[Host]) -> BestBuilds:
    best: BestBuilds = dict.fromkeys(hosts)
    for host in best:
        with suppress(NoBuild):
            best[host] = plan_host(session, host, session.accelerator).ranked[0]
    return best


def _scan(session: Session, selector: IndexSelector, best: BestBuilds, asks_pytorch: bool) -> Session | None:
    """Return the session with the builds that are new and no older than the best, or None if there are none."""
    allowed = {host: session.constraints(host).torch for host in best}

    def is_wanted(release: str, platform: str) -> bool:
        return any(
            host.platform == platform
            and allowed[host].contains(release)
            and (not build or at_least(release, build.torch))
            for host, build in best.items()
        )

    scan = Scan(session.matrix, shipped_matrix(), is_wanted, session.progress)
    asks_amd = asks_pytorch and any(build and build.source == AMD_INDEX for build in best.values())
    # A source that fails is reported when the build is looked for.
    add_new_builds(scan, selector, asks_pytorch, asks_amd)
    for reason in scan.unread:
        selector.downloads.note(reason)
    if not scan.tables.get("builds"):
        return None
    session.progress.step("New", f"{join_first(list(map(label_of, scan.tables['builds'])), 4)}, read from the wheels")
    return replace(session, matrix=session.matrix.extended(scan.tables))
