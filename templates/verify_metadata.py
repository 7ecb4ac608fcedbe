"""Finding the installed distribution for each package that the user asked for."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Optional
from urllib.parse import unquote

from verify_base import PLANNED

# An entry of PLANNED["packages"]. With `origin` set, its name is a URL or a path.
Package = Dict[str, Any]
# The .dist-info or .egg-info directory of each installed distribution, by its normalized name.
Distributions = Dict[str, Path]


def normalize(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def is_left_on_cpu(package: Package) -> bool:
    """Return whether the request or the lock says that a requested package does not use the GPU."""
    return bool(package.get("cpu")) or package["name"] in PLANNED["on_cpu"]


def read_or_empty(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8", "replace")
    return ""


def direct_url_text(info: Path) -> str:
    """Return the installer's record of where a distribution came from, if not from an index."""
    return read_or_empty(info / "direct_url.json")


def distribution_name(info: Path) -> str:
    return re.split(r"-\d", info.stem)[0]


def installed_distributions() -> Distributions:
    """Return the distributions on sys.path. Python 3.6 has no importlib.metadata."""
    infos = []
    for directory in filter(os.path.isdir, sys.path):
        infos += sorted(Path(directory).glob("*.*-info"))
    # Reversed, so that the first on the path wins.
    return {normalize(distribution_name(info)): info for info in reversed(infos)}


def installed_name(package: Package, distributions: Distributions) -> Optional[str]:
    """Return the name of the distribution that provides the package, if one does."""
    name = package["name"]
    if not package.get("origin"):
        return find_by_name(normalize(name), distributions)
    if "://" in name:
        return find_by_url(name, distributions)
    return find_by_path(name, distributions)


def is_among(package: Package, names: List[str], distributions: Distributions) -> bool:
    return package["name"] in names or installed_name(package, distributions) in names


def find_by_name(name: str, distributions: Distributions) -> Optional[str]:
    if name in distributions:
        return name
    # Some projects have one name for each CUDA, as cupy-cuda12x. mmcv 1 has its kernels in mmcv-full.
    variant = re.compile(re.escape(name) + r"-(cu(da)?\d+x?|full)")
    return min(filter(variant.fullmatch, distributions), default=None)


def find_by_url(url: str, distributions: Distributions) -> Optional[str]:
    subdirectory = re.search(r"subdirectory=([^&]+)", url)
    for name, origin in origin_urls(distributions).items():
        if origin != bare_url(url):
            continue
        if not subdirectory or subdirectory.group(1) in direct_url_text(distributions[name]):
            return name
    return None


def find_by_path(path: str, distributions: Distributions) -> Optional[str]:
    # The path is relative to a project that may lie anywhere, so only its end can be compared.
    parts = Path(os.path.normpath(path)).parts
    suffix = "".join("/" + part for part in parts if part.strip("./\\~"))
    urls = origin_urls(distributions)
    matches = []
    for name, url in urls.items():
        if not (url.startswith("file:") and url.endswith(suffix)):
            continue
        # A path such as `.` has no end to compare, but it must be a directory.
        if suffix or "dir_info" in direct_url_text(distributions[name]):
            matches.append(name)
    return min(matches, key=lambda name: len(urls[name]), default=None)


def origin_urls(distributions: Distributions) -> Dict[str, str]:
    """Return the URL of each distribution that was installed from one."""
    urls = {}
    for name, info in distributions.items():
        with suppress(ValueError, LookupError, TypeError):
            urls[name] = bare_url(json.loads(direct_url_text(info))["url"])
    return urls


def bare_url(url: str) -> str:
    """Return the URL without what an installer records apart: git+, revision and fragment."""
    url = url.partition("#")[0]
    if url.startswith("git+"):
        url = re.sub(r"(://[^/]*/[^@]*)@.*", r"\1", url[len("git+") :])
    return re.sub(r"(\.git)?/*$", "", unquote(url))
