"""The markers that the export for uv writes. Their form tells its lines from the project's own."""

from __future__ import annotations

from collections.abc import Sequence

from envgen.exports.common import marker_for
from envgen.project.locks import Lock
from envgen.versions import series


def build_marker(lock: Lock) -> str:
    """Return the marker for the lock's platform, with every Python that its torch build has."""
    build = lock.metadata.build
    return _with_pythons(build.platform, build.python_min, build.python_max)


def lock_marker(lock: Lock) -> str:
    """Return the marker for the lock's platform and its own Python, for which alone the other packages were solved."""
    python = series(lock.metadata.target.python)
    return _with_pythons(lock.metadata.build.platform, python, python)


def elsewhere_marker(locks: Sequence[Lock]) -> str:
    """Return the marker for every platform but those of the locks."""
    platforms = [marker_for(lock.metadata.build.platform) for lock in locks]
    opposites = [platform.replace("==", "!=").replace(" and ", " or ") for platform in platforms]
    return " and ".join(f"({opposite})" for opposite in opposites)


def _with_pythons(platform: str, oldest: str, newest: str) -> str:
    return f"{marker_for(platform)} and python_version >= '{oldest}' and python_version <= '{newest}'"
