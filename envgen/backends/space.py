"""Checking for room before a download, rather than finding out at 90%."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from envgen.errors import FULL_DISK_REMEDY, InstallFailed
from envgen.text import size_text


def says_disk_is_full(complaint: str) -> bool:
    """In the words that the system gives both engines."""
    return re.search(r"No space left|quota exceeded|not enough space|File too large", complaint) is not None


def check_space(unpacked: float, cache: Path, prefix: Path) -> None:
    """Files are linked from the cache where both are on one file system, so they count once there."""
    existing = [next(each for each in (path, *path.parents) if each.exists()) for path in (cache, prefix)]
    for folder in {folder.stat().st_dev: folder for folder in existing}.values():
        free = shutil.disk_usage(folder).free
        if free < unpacked:
            raise InstallFailed(
                f"The packages need about {size_text(unpacked)} in {folder}, which has {size_text(free)} free.",
                FULL_DISK_REMEDY,
            )
