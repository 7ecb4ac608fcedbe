"""The import hook that loads NVIDIA's libraries for packages that cannot find them. See templates/preload.py."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from envgen.host import system
from envgen.system.paths import shipped
from envgen.text import read_or_empty

_MODULE = "_envgen_preload"
HOOK_FILES = (f"{_MODULE}.py", f"{_MODULE}.pth")
_CXX_RUNTIME = "libstdc++.so.6"


def cxx_runtime(prefix: Path) -> dict[str, list[str]]:
    """Return the hook's entry for a conda environment whose libstdc++ is newer than the system's.

    A wheel of torch loads the system's. Conda's packages, imported after it, would then fail for want of their own.
    """
    own = _cxx_version([prefix / "lib"])
    if not own:
        return {}
    of_system = _cxx_version([*system.ROOT.glob("usr/lib*"), *system.ROOT.glob("usr/lib/*-linux-gnu")])
    return {"torch": [_CXX_RUNTIME]} if own > of_system else {}


def _cxx_version(directories: Iterable[Path]) -> int:
    endings = [path.suffix[1:] for directory in directories for path in directory.glob(f"{_CXX_RUNTIME}.0.*")]
    return max(map(int, filter(str.isdecimal, endings)), default=0)


def render_hook(libraries: Mapping[str, Sequence[str]]) -> str:
    """Return the text of preload.py, for the libraries of each module."""
    template = (shipped("templates") / "preload.py").read_text("ascii")
    return template.replace(" = {}", f" = {json.dumps(libraries, indent=4, sort_keys=True)}", 1)


def installed_hook(site: Path) -> dict[str, list[str]]:
    """Return the libraries of the hook in this site-packages directory, if it has one."""
    with suppress(ValueError):
        libraries, _ = json.JSONDecoder().raw_decode(read_or_empty(site / HOOK_FILES[0]).partition(']]" = ')[2])
        return dict(libraries)
    return {}


def install_hook(libraries: Mapping[str, Sequence[str]], sites: Iterable[Path]) -> None:
    """Put the hook into these site-packages directories, as `python preload.py` does."""
    for site in sites:
        site.mkdir(parents=True, exist_ok=True)
        (site / f"{_MODULE}.py").write_text(render_hook(libraries), "ascii")
        (site / f"{_MODULE}.pth").write_text(f"import {_MODULE}\n", "ascii")
