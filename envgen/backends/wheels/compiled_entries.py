"""Locking the sources of the packages that are compiled against torch once it is installed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envgen.backends.protocol import Context
from envgen.backends.wheels.catalog import IndexView
from envgen.backends.wheels.extensions import ExtensionFiles
from envgen.backends.wheels.prebuilt import ordinary_files
from envgen.backends.wheels.request import WheelRequest
from envgen.errors import LockFailed
from envgen.lockfiles.requirements import LockedRequirement, relative_url
from envgen.resolve.candidate import Candidate
from envgen.sources.pages import Link
from envgen.sources.wheels import with_sha256


def compiled_entries(
    context: Context,
    candidate: Candidate,
    extensions: ExtensionFiles,
    index: IndexView,
    kept: Mapping[str, str],
) -> list[LockedRequirement]:
    """Return the entries of the sdists to compile, at their `kept` versions, and of the directories."""
    entries = []
    for extension in candidate.extensions:
        name = extension.name
        if name not in extensions.compiled:
            continue
        specifier = extension.specifier & SpecifierSet(extensions.compiled[name].versions)
        sdists = _matching_sdists(name, specifier, index)
        kept_release = kept.get(name, "").partition("+")[0]
        sdist = max(sdists, key=lambda link: (str(link.version) == kept_release, link.version))
        if not context.request.dated_by and context.request.preferred.get(name) != str(sdist.version):
            index.dates.check_version(name, sdist.version, sdists)
        digest = with_sha256(sdist, index.dates.selector.downloads).sha256 or ""
        entries.append(LockedRequirement(name, str(sdist.version), hashes=(digest,)))

    lock_directory = context.directory.path / candidate.lock_name
    for package in WheelRequest(context).compiled_directories:
        path = Path(os.path.normpath(context.directory.root / (package.path or "")))
        entries.append(LockedRequirement("", url=relative_url(path, lock_directory)))
    return entries


def _matching_sdists(name: str, specifier: SpecifierSet, index: IndexView) -> list[Link]:
    # Not `index.files`, which hides the sdists of releases that have wheels.
    listed = index.dates.visible(name, ordinary_files(index.dates.selector, name), index.target)
    sdists = [link for link in listed if not (link.tags or link.yanked) and index.target.allows_python(link)]
    matching = [link for link in sdists if specifier.contains(link.version, False)]
    if not matching:
        raise LockFailed(
            f"No source has an sdist of {name}{specifier} for Python {index.target.python}.", "Check its version."
        )
    return matching
