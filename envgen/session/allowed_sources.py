"""Whose builds a run is permitted to fetch, as far as its settings tell without the network."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from envgen.errors import BadInput
from envgen.matrix.builds import CONDA_FORGE, PYPI
from envgen.resolve.request import Request
from envgen.sources.addresses import local_path, parse_url_or_path
from envgen.sources.config import index_settings, is_true, pytorch_index_allowed
from envgen.sources.mirrors import named_mirrors


class SourceOverrides(Struct, frozen=True):
    """What one run changes about where it downloads from."""

    #: Tried before the request's and the configured ones.
    mirrors: tuple[str, ...] = ()
    no_pytorch_index: bool = False


def allowed_sources(request: Request, overrides: SourceOverrides, root: Path) -> tuple[str, ...]:
    """PyPI or conda-forge, if nothing that may be contacted stands in for PyTorch's own. Otherwise empty."""
    if pytorch_index_allowed(overrides.no_pytorch_index):
        return ()
    # A setting that cannot be read is reported by the command that needs it.
    with suppress(BadInput):
        mirrors = named_mirrors(overrides.mirrors, request.mirrors, root)
        if request.backend == "conda":
            return () if any(each.conda for each in mirrors) or _conda_has_pytorch() else (CONDA_FORGE,)
        return () if any(each.wheels for each in mirrors) or _pip_may_have_pytorch(request) else (PYPI,)
    return ()


def _pip_may_have_pytorch(request: Request) -> bool:
    """An index is taken for PyTorch's by its address."""
    pip = index_settings()
    indexes = " ".join([*request.indexes, pip.get("index-url", ""), pip.get("extra-index-url", "")])
    links = filter(None, (parse_url_or_path(text, Path.cwd()) for text in pip.get("find-links", "").split()))
    if is_true(pip.get("no-index")) or re.search(r"torch|/whl\b", indexes):
        return True
    return any(map(_may_hold_a_gpu_build, links))


def _may_hold_a_gpu_build(links: str) -> bool:
    """Return whether a find-links source may have a GPU build. Only a directory can be ruled out offline."""
    directory = local_path(links)
    if directory is None or not directory.is_dir():
        return True
    return any(re.match(r"torch-(?!.*cpu)|cu\d+$|.*\.html?$", path.name, re.IGNORECASE) for path in directory.glob("*"))


def _conda_has_pytorch() -> bool:
    from envgen.sources.condarc import load_condarc

    rc = load_condarc()
    named = (*rc.channels, *rc.custom_channels, *rc.mirrored_channels, *rc.custom_multichannels)
    return bool(rc.channel_alias) or any("pytorch" in name for name in named)
