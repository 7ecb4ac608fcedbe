"""An installed environment, read from its files. Its Python is never started."""

from __future__ import annotations

import re
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement

from envgen.binaries import read_cuda_version
from envgen.dependencies import reachable
from envgen.errors import BadInput
from envgen.importing.model import CondaEntry, Contents, Line, PipEntry
from envgen.inventory import (
    Distribution,
    distributions,
    python_version,
    read_json_object,
    site_directories,
    torch_version_file,
)
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.packages import normalise
from envgen.text import read_text
from envgen.versions import series

_PYTHON_METADATA = re.compile(r"site-packages/[^/]+\.(dist|egg)-info")
#: Every environment starts with these, so nobody has asked for them.
_SEEDS = ("pip", "setuptools", "wheel")


def read_prefix(prefix: Path) -> Contents:
    """Read the Python, the conda packages and the Python packages of the environment at `prefix`."""
    if not site_directories(prefix):
        raise BadInput(
            f"{prefix} is not a Python environment: it has no site-packages.",
            "Give the directory of a venv or a conda environment, which is its Python's sys.prefix.",
        )
    contents = Contents(prefix, "an installed environment", exported=True)
    python = python_version(prefix)
    if python:
        specifier = f"=={python}" if python.count(".") > 1 else f"=={python}.*"
        contents.python = Line(f"python {python}", prefix), specifier
    if cuda := read_cuda_version(torch_version_file(prefix)):
        contents.cuda = Line(f"torch for CUDA {cuda}", prefix), cuda
    _read_conda(contents)
    _read_distributions(contents, python)
    _read_egg_links(contents)
    return contents


def _read_conda(contents: Contents) -> None:
    """Add the conda packages. Python packages are left to their own metadata, which has their names on PyPI."""
    records = {path.stem: read_json_object(path) for path in sorted(contents.origin.glob("conda-meta/*-*-*.json"))}
    dependencies = {}
    for stem, record in records.items():
        name = stem.rsplit("-", 2)[0]
        dependencies[name] = {spec_name(str(spec)) for spec in record.get("depends") or ()}
    top_level = _top_level(dependencies)

    for stem, record in records.items():
        name, version, build = stem.rsplit("-", 2)
        files = map(str, record.get("files") or ())
        if name == "python" or any(map(_PYTHON_METADATA.search, files)):
            continue
        line = Line(f"{name}={version}={build}", contents.origin)
        contents.conda.append(CondaEntry(line, name, f"={version}", build, transitive=name not in top_level))


def _read_distributions(contents: Contents, python: str | None) -> None:
    installed = {distribution.name: distribution for distribution in distributions(contents.origin)}
    top_level = _top_level({name: _dependencies(installed[name], python) for name in installed})
    for name, distribution in installed.items():
        line = Line(f"{name}=={distribution.version}", contents.origin)
        transitive = name not in top_level or name in _SEEDS
        contents.pip.append(PipEntry(line, _direct_url(distribution) or line.text, transitive=transitive))


def _read_egg_links(contents: Contents) -> None:
    for site_packages in site_directories(contents.origin):
        for link in sorted(site_packages.glob("*.egg-link")):
            path = read_text(link).partition("\n")[0]
            contents.pip.append(PipEntry(Line(link.name, contents.origin), path, editable=True))


def _dependencies(distribution: Distribution, python: str | None) -> set[str]:
    """Return the names of its dependencies, without those of its extras.

    Nothing records which extras were asked for, so their packages must count as top-level ones.
    """
    values = {"extra": ""}
    if python:
        values["python_version"] = series(python)
    names = set()
    with suppress(OSError, ValueError):
        for text in PathDistribution(distribution.path).requires or ():
            with suppress(ValueError, KeyError):
                requirement = Requirement(text)
                if not requirement.marker or requirement.marker.evaluate(values):
                    names.add(normalise(requirement.name))
    return names


def _top_level(dependencies: dict[str, set[str]]) -> set[str]:
    """Return the packages that nothing depends on, and one of each cycle that nothing else depends on."""
    depended_on: set[str] = set().union(*dependencies.values())
    top_level: set[str] = set()
    reached: set[str] = set()
    for root in sorted(dependencies, key=lambda name: name in depended_on):
        if root in reached:
            continue
        top_level.add(root)
        reached |= reachable([root], dependencies)
    return top_level


def _direct_url(distribution: Distribution) -> str | None:
    """Return the entry for a package that was installed from a URL or as editable, and otherwise None."""
    record = read_json_object(distribution.path / "direct_url.json")
    url = str(record.get("url", ""))
    vcs = record.get("vcs_info")
    directory = record.get("dir_info")
    if isinstance(vcs, dict):
        url = f"{vcs.get('vcs')}+{url}@{vcs.get('commit_id')}"
    elif isinstance(directory, dict) and directory.get("editable"):
        return url
    elif not url.startswith("http"):
        # conda's packages name the directory that they were built in.
        return None
    if "subdirectory" in record:
        url += f"#subdirectory={record['subdirectory']}"
    return f"{distribution.name} @ {url}"
