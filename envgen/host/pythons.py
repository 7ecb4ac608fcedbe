"""The Pythons on this machine that an environment could be built on."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from envgen.folders import data_dir

#: Written into a fetched Python last of all.
COMPLETE = "envgen-complete"


def fetched_pythons() -> Path:
    return data_dir() / "pythons"


def interpreter_in(prefix: Path) -> Path:
    """Of an installation, as opposed to a virtual environment."""
    return prefix / "python.exe" if sys.platform == "win32" else prefix / "bin" / "python"


def installed_pythons() -> dict[str, list[Path]]:
    """Candidates by series, judged by name alone: running each one would cost more than all of planning."""
    found: dict[str, list[Path]] = {}
    own = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    if sys.implementation.name == "cpython":
        found["{}.{}".format(*sys.version_info)] = [own]
    for folder in filter(None, os.environ.get("PATH", "").split(os.pathsep)):
        # WSL puts Windows' folders on the path, and listing them is slow.
        for path in () if folder.startswith("/mnt/c/") else Path(folder).glob("python3.*"):
            if (name := re.fullmatch(r"python(3\.\d+)(\.exe)?", path.name)) and _is_program(path):
                found.setdefault(name[1], []).append(path.resolve())
    for marker in fetched_pythons().glob(f"*/{COMPLETE}"):
        found.setdefault(".".join(marker.parent.name.split(".")[:2]), []).append(interpreter_in(marker.parent))
    return found


def _is_program(path: Path) -> bool:
    """Not a version manager's shim, which exists for versions that it then refuses to run."""
    try:
        with path.open("rb") as stream:
            return stream.read(2) not in (b"#!", b"")
    except OSError:
        return False
