"""The metadata of sdists, which takes a build to find out. It is kept, so that each is built for it only once."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from envgen.sources.file_cache import METADATA, FileCache
from envgen.sources.pages import Link
from envgen.sources.tags import TargetPython


class BuiltMetadata(Struct, frozen=True):
    """The fields of uv's own record that a solve needs."""

    name: str
    version: str
    requires_dist: list[str]
    requires_python: str | None
    provides_extra: list[str]


class _UvRecord(BuiltMetadata, frozen=True, array_like=True):
    pass


def recall_metadata(sdist: Link, target: TargetPython, cache: FileCache) -> BuiltMetadata | None:
    """Return what an earlier build of the sdist has declared, if there was one."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(cache.read_record(METADATA, _key(sdist, target)), type=BuiltMetadata)
    return None


def remember_metadata(sdists: Iterable[Link], target: TargetPython, uv_cache: Path, cache: FileCache) -> None:
    """Keep what uv has found by building these sdists. If its cache has another layout, they are only built again."""
    for sdist in sdists:
        for file in uv_cache.glob(f"sdists-*/index/*/{sdist.project}/{sdist.version}/*/metadata.msgpack"):
            with suppress(OSError, msgspec.DecodeError):
                record = msgspec.msgpack.decode(file.read_bytes(), type=_UvRecord)
                cache.write_record(METADATA, _key(sdist, target), msgspec.json.encode(msgspec.structs.asdict(record)))


def _key(sdist: Link, target: TargetPython) -> str:
    return sha256(f"{sdist.sha256} {target.platform} {target.python}".encode()).hexdigest()
