"""Where envgen keeps things."""

from __future__ import annotations

import os
import re
from pathlib import Path
from threading import get_ident

from envgen.errors import BadInput
from envgen.system.files import replace_file


def shipped(name: str) -> Path:
    """Return the directory `matrices` or `templates`: inside the package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / "_shipped" / name
    return inside if inside.is_dir() else package.parent / name


def data_dir() -> Path:
    """Return the directory for what cannot be thrown away: environments, Pythons and journals."""
    from platformdirs import user_data_dir

    return absolute(os.environ.get("ENVGEN_DATA_DIR") or user_data_dir("envgen", appauthor=False))


def absolute(path: str | os.PathLike[str]) -> Path:
    """Return the path with `~` and links resolved. Raises BadInput if it is unusable."""
    try:
        return Path(path).expanduser().resolve()
    except (RuntimeError, ValueError) as error:
        raise BadInput(f"{os.fspath(path)!r} is not a usable path: {error}", "Give it in full.") from error


def stays_inside(path: str) -> bool:
    """Return whether a relative path stays inside its directory on every system.

    It must have no root, drive, backslash, stream or parent.
    """
    parts = path.split("/")
    return (
        len(path) < 500
        and path.isprintable()
        and not re.search(r"[\\:]", path)
        and all(part.strip(". ") for part in parts)
    )


def key_of(path: Path) -> str:
    """Return a file name that stands for `path`."""
    from hashlib import sha256

    return sha256(os.fsencode(os.path.normcase(path))).hexdigest()[:20]


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """Write a file so that readers see either all of the old content or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{get_ident()}.partial")
    try:
        with partial.open("wb") as stream:
            if mode is not None:
                partial.chmod(mode)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        replace_file(partial, path)
    finally:
        partial.unlink(missing_ok=True)
