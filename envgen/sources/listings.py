"""The list of a wheel's files, which range requests give without its download."""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress

import msgspec
from msgspec import Struct

from envgen.sources.downloads import Downloads
from envgen.sources.file_cache import LISTINGS
from envgen.sources.http import NoRanges
from envgen.sources.pages import Link
from envgen.sources.wheels import read_wheel

_BINARY = re.compile(r"\.(so(\.\d+)*|dll|pyd|dylib)$", re.IGNORECASE)
_INTO_SITE_PACKAGES = re.compile(r"^[^/]+\.data/(platlib|purelib)/")


class ListedBinary(Struct, frozen=True, array_like=True):
    size: int
    crc: int


class Listing(Struct, frozen=True):
    """The files of a wheel, by their paths in site-packages."""

    #: Its shared libraries and extension modules.
    binaries: dict[str, ListedBinary]
    #: The directories that hold Python code or its type stubs.
    packages: frozenset[str]

    def has_library(self, filename: str) -> bool:
        return any(path.rpartition("/")[2].lower() == filename.lower() for path in self.binaries)


def list_wheel(link: Link, downloads: Downloads, may_download: bool) -> Listing | None:
    """Return the wheel's files. Return None if the server has no ranges, and the wheel may not be downloaded."""
    if link.sha256:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(downloads.cache.read_record(LISTINGS, link.sha256), type=Listing)
    try:
        listing = read_wheel(link, downloads, _listing_of, may_download)
    except NoRanges:
        return None
    if link.sha256:
        downloads.cache.write_record(LISTINGS, link.sha256, msgspec.json.encode(listing))
    return listing


def _listing_of(wheel: zipfile.ZipFile) -> Listing:
    binaries = {}
    packages = set()
    for member in wheel.infolist():
        path = _INTO_SITE_PACKAGES.sub("", member.filename)
        if _BINARY.search(path):
            binaries[path] = ListedBinary(member.file_size, member.CRC)
        elif path.endswith((".py", ".pyi")):
            packages.add(path.rpartition("/")[0])
    return Listing(binaries, frozenset(packages))
