"""Bringing a local project's pins into the request, where `--nearest` can move them."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.importing.conversion import convert
from envgen.importing.model import OptionalSets
from envgen.importing.reading import read_directory
from envgen.resolve.packages import parse_package
from envgen.resolve.request import Request

#: The files that say what installing a directory brings.
_METADATA_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


def with_project_unfolded(request: Request, root: Path) -> Request:
    """Return the request with the first directory that limits torch as its `project`, and with its dependencies."""
    for package in map(parse_package, () if request.project else request.packages):
        if not (package.path and (root / package.path).is_dir()):
            continue
        extras = tuple(filter(None, package.extras.strip("[]").split(",")))
        with suppress(BadInput):
            contents = read_directory(root / package.path, OptionalSets(extras), _METADATA_FILES)
            own = convert(contents, Request(backend="pip"), root)
            if own.torch:
                kept = [text for text in request.packages if text != package.text]
                names = {parse_package(text).rule_key for text in kept}
                added = [text for text in own.packages if parse_package(text).rule_key not in names]
                packages = (*kept, *added)
                return replace(request, project=package.path, packages=packages, torch=request.torch or own.torch)
    return request
