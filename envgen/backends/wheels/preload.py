"""The import hook that loads NVIDIA's libraries for packages that cannot find them. See templates/preload.py."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from envgen.system.paths import shipped
from envgen.text import read_or_empty

_MODULE = "_envgen_preload"
HOOK_FILES = (f"{_MODULE}.py", f"{_MODULE}.pth")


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
