"""The channels and the preferred versions of a request, for the conda and conda-pip backends."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.backends.conda.solver import CondaEngine, Problem
from envgen.backends.protocol import Context
from envgen.errors import SourceFailed
from envgen.lockfiles.conda_lock import CondaPackage, locked_packages
from envgen.matrix.builds import CONDA_FORGE, DEFAULTS
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.resolve.conda_specs import spec_channel, spec_name
from envgen.resolve.packages import normalise
from envgen.resolve.request import Request
from envgen.sources.channels import Channel


def channel_names(request: Request, base: Sequence[str]) -> list[str]:
    """Return `base`, followed by the channels that the specs of `conda-packages` name."""
    named = filter(None, map(spec_channel, request.effective_conda_packages))
    return list(dict.fromkeys([*base, *named]))


def with_condarc_channels(
    engine: CondaEngine,
    channels: Sequence[Channel],
    platform: str,
    specs: Sequence[str],
) -> tuple[Channel, ...]:
    """Return the channels with .condarc's others, in their order, if one of those has a package of `specs`."""
    others = _other_channels(engine, channels) if specs else []
    if not others or not engine.find(others, platform, [spec_name(spec) for spec in specs]):
        return tuple(channels)
    names_ahead = engine.channels.configured
    if CONDA_FORGE in names_ahead:
        names_ahead = names_ahead[: names_ahead.index(CONDA_FORGE)]
    ahead = [channel for channel in others if channel.name in names_ahead]
    behind = [channel for channel in others if channel.name not in names_ahead]
    position = [channel.name for channel in channels].index(CONDA_FORGE)
    return (*channels[:position], *ahead, *channels[position:], *behind)


def preferred_files(context: Context, locks: Sequence[Lock]) -> dict[str, str]:
    """Return the file name of each package of the locks, less those that are being upgraded."""
    return {name: package.filename for name, package in _kept_packages(context, locks).items()}


def solve_like(
    engine: CondaEngine,
    context: Context,
    problem: Problem,
    earlier: Sequence[Lock],
    like: Sequence[Lock],
) -> list[CondaPackage]:
    """Solve with the problem's own preferences, then the versions of `earlier`, `like` and `prefer`."""
    problem = replace(problem, preferred={**preferred_files(context, like), **problem.preferred})
    matrix = load_matrix()
    versions = {matrix.conda_name(name): version for name, version in context.request.preferred.items()}
    for name, package in {**locked_packages(like), **_kept_packages(context, earlier)}.items():
        versions[name] = package.version
    return engine.solve_near(problem, versions)


def _other_channels(engine: CondaEngine, channels: Sequence[Channel]) -> list[Channel]:
    """Return the channels of .condarc that answer, other than these and those that only a build adds."""
    excluded = {DEFAULTS, "pytorch", "nvidia", *(channel.name for channel in channels)}
    names = [name for name in engine.channels.configured if name not in excluded]
    engine.channels.probe_all(names)
    others = []
    for name in names:
        try:
            others.append(engine.require(name))
        except SourceFailed as error:
            engine.note(f"{error.message} That channel of .condarc is skipped.")
    return others


def _kept_packages(context: Context, locks: Sequence[Lock]) -> dict[str, CondaPackage]:
    unpinned = {normalise(load_matrix().conda_name(name)) for name in context.unpinned}
    packages = locked_packages(locks)
    return {name: package for name, package in packages.items() if normalise(name) not in unpinned}
