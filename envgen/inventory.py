"""List what is installed in an environment, from its files and without running its Python."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from envgen.text import read_or_empty

#: The prefix of a conda package's name in an inventory, since an unrelated wheel may share the name.
CONDA = "conda::"


class Distribution(NamedTuple):
    """An installed Python package."""

    name: str
    version: str
    #: Its dist-info or egg-info.
    path: Path


def site_directories(prefix: Path) -> list[Path]:
    """Return the environment's site-packages directories."""
    # Outside a virtual environment, Debian's pip installs into dist-packages, and Fedora's into lib64 too.
    patterns = (
        "lib/python*/site-packages",
        "Lib/site-packages",
        "lib/python3.*/dist-packages",
        "lib64/python*/site-packages",
    )
    found = [site for pattern in patterns for site in prefix.glob(pattern)]
    # conda links lib/python3.1 to the real directory, so one directory can be found twice.
    return sorted({site.resolve() for site in found})


def distributions(prefix: Path) -> list[Distribution]:
    """Return the Python packages that are installed in an environment."""
    found = []
    for site in site_directories(prefix):
        found += distributions_in(site)
    return found


def distributions_in(site: Path) -> list[Distribution]:
    """Return the Python packages in one site-packages directory, with normalised names."""
    found = []
    for path in sorted(site.glob("*-info")):
        if match := re.match(r"(.+?)-(\d[^-]*)", path.stem):
            name = re.sub(r"[-_.]+", "-", match[1]).lower()
            found.append(Distribution(name, match[2], path))
    return found


def inventory(prefix: Path) -> dict[str, str]:
    """Return the version of every installed package, by name.

    A Python package that conda installed is listed once, as the conda package.
    """
    conda = {}
    for record in sorted(prefix.glob("conda-meta/*-*-*.json")):
        name, version, _ = record.stem.rsplit("-", 2)
        conda[CONDA + name] = version

    wheels: dict[str, str] = {}
    for name, version, path in distributions(prefix):
        if conda and read_or_empty(path / "INSTALLER") in ("", "conda"):
            continue
        if name in wheels:
            # An interrupted install, or one by another tool, leaves two versions.
            wheels[name] += f" and {version}"
        else:
            wheels[name] = version
    return {**conda, **wheels}


def torch_version_file(prefix: Path) -> str:
    """Return the text of torch/version.py, which identifies the build. It is empty without torch."""
    for site in site_directories(prefix):
        if text := read_or_empty(site / "torch" / "version.py"):
            return text
    return ""


def python_version(prefix: Path) -> str | None:
    """Return the environment's Python version, with the patch number if a file has it."""
    clues = [record.name for record in prefix.glob("conda-meta/python-[0-9]*.json")]
    clues.append(read_or_empty(prefix / "pyvenv.cfg"))
    clues += [site.parent.name for site in site_directories(prefix)]
    pattern = r"^(?:python-?|version(?:_info)? *= *)(\d\.\d+(?:\.\d+)?)"
    match = re.search(pattern, "\n".join(clues), re.MULTILINE)
    return match[1] if match else None


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file. It is empty if the file is missing or damaged."""
    with suppress(OSError, ValueError, RecursionError):
        data = json.loads(path.read_bytes())
        if isinstance(data, dict):
            return data
    return {}
