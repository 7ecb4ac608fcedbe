"""Facts about one wheel: its hash and size, its metadata, and the CUDA it was built with."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, Specifier

from envgen.binaries import ARCHITECTURE_LIBRARIES, read_architectures, read_cuda_version, read_gfx_targets
from envgen.errors import FailureReason, SourceFailed
from envgen.matrix.builds import cuda_version_of
from envgen.matrix.loading import load_matrix
from envgen.package_files import sha256_of
from envgen.sources.addresses import local_path, origin_of, strip_credentials
from envgen.sources.downloads import Downloads, LockedFile
from envgen.sources.file_cache import METADATA
from envgen.sources.http import NoRanges, RemoteFile
from envgen.sources.pages import Link
from envgen.sources.transfer import DownloadCandidate
from envgen.text import MAX_BYTES

Read = TypeVar("Read")
_CHUNK_BYTES = 2**21
_MAX_LIBRARY_BYTES = 2**29


def known_hash(link: Link) -> str | None:
    """Return the file's hash, if it can be had without a download."""
    if link.sha256:
        return link.sha256
    if path := local_path(link.url):
        return _hash_on_disk(path, path.stat().st_mtime_ns)
    return None


@cache
def _hash_on_disk(path: Path, _mtime: int) -> str:
    return sha256_of(path)


def with_sha256(link: Link, downloads: Downloads) -> Link:
    """Return the link with its hash. Where the index lists none, the file is fetched, and kept for the install."""
    if digest := known_hash(link):
        return replace(link, sha256=digest)
    path = downloads.fetch_unlisted(link.url, link.filename)
    return replace(link, url=path.as_uri(), sha256=path.parent.name, size=path.stat().st_size, has_metadata=False)


def size_of(link: Link, downloads: Downloads) -> int:
    """Return the file's size, or 0 where the server does not tell."""
    if link.size:
        return link.size
    if path := _on_disk(link, downloads):
        return path.stat().st_size
    try:
        size, _ = downloads.client.describe(link.url)
    except SourceFailed:
        return 0
    return size


def _on_disk(link: Link, downloads: Downloads) -> Path | None:
    """Return the file's path, if it is a local one or is in the cache."""
    if path := local_path(link.url):
        return path
    if link.sha256:
        return next(downloads.cache.files_with_hash([link.sha256]), None)
    return None


def fetch_file(link: Link, downloads: Downloads) -> Path:
    """Return the file's path, after downloading it if need be."""
    if path := _on_disk(link, downloads):
        return path
    if link.sha256 is None:
        return downloads.fetch_unlisted(link.url, link.filename)
    candidate = DownloadCandidate(link.url, link.filename, link.size)
    file = LockedFile(f"{link.project} {link.version}", (link.sha256,), lambda: iter([candidate]))
    return downloads.fetch_all([file])[0]


def read_wheel(
    link: Link, downloads: Downloads, read: Callable[[zipfile.ZipFile], Read], may_download: bool = True
) -> Read:
    """Return what `read` finds in a wheel, without downloading it if the server allows.

    Without `may_download`, raise NoRanges if the server does not.
    """
    try:
        source = _on_disk(link, downloads) or io.BufferedReader(RemoteFile(downloads.client, link.url), 2**16)
    except NoRanges:
        if not may_download:
            raise
        source = fetch_file(link, downloads)
    try:
        with zipfile.ZipFile(source) as wheel:
            return read(wheel)
    except (zipfile.BadZipFile, zlib.error, StopIteration, EOFError, NoRanges, RuntimeError, ValueError) as error:
        if isinstance(source, Path) and downloads.cache.discard_damaged([source]):
            return read_wheel(link, downloads, read, may_download)
        url = strip_credentials(link.url)
        raise SourceFailed(
            f"{local_path(link.url) or url} is damaged, or is not the wheel that its name says.",
            "Fetch it again, or use another source.",
            url=url,
            reason=FailureReason.BAD_CONTENT,
        ) from error


def small_member(wheel: zipfile.ZipFile, pattern: str) -> bytes:
    """Return the start of the first member whose name matches `pattern`. Raise StopIteration if none does."""
    name = next(filter(re.compile(pattern).fullmatch, wheel.namelist()))
    with wheel.open(name) as member:
        return member.read(MAX_BYTES)


def _member(link: Link, pattern: str, downloads: Downloads, may_download: bool = True) -> bytes:
    return read_wheel(link, downloads, lambda wheel: small_member(wheel, pattern), may_download)


def kernels_in(wheel: zipfile.ZipFile) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the capabilities with compiled kernels, and those with PTX; none where the wheel does not list them."""
    return read_architectures(_architecture_library(wheel))


def gfx_targets_in(wheel: zipfile.ZipFile) -> tuple[str, ...]:
    return read_gfx_targets(_architecture_library(wheel))


def _architecture_library(wheel: zipfile.ZipFile) -> Iterator[bytes]:
    """Yield the parts of the library that lists a build's GPU architectures, if the wheel has it."""
    for name in sorted(set(ARCHITECTURE_LIBRARIES) & set(wheel.namelist()))[:1]:
        with wheel.open(name) as library:
            yield from islice(iter(partial(library.read, _CHUNK_BYTES), b""), _MAX_LIBRARY_BYTES // _CHUNK_BYTES)


def built_with_cuda(link: Link, downloads: Downloads, may_download: bool = True) -> str | None:
    """Return the CUDA series of a torch wheel, by its hash or else its version.py; None for a build without CUDA."""
    variant = load_matrix().pypi_variant(link.sha256) if link.sha256 else None
    if variant:
        return cuda_version_of(variant)
    version_file = _member(link, r"torch/version\.py", downloads, may_download)
    return read_cuda_version(version_file.decode(errors="replace"))


def metadata_of(link: Link, downloads: Downloads) -> bytes:
    """Return the wheel's METADATA.

    Specifiers that only pip before 24.1 reads, such as pandas 0.23's `pytz>=2011k`, are cut to their numbers.
    """
    metadata = _published_metadata(link, downloads)
    return re.sub(rb"(?m)^Requires-Dist:[^;@\r\n]*", _fix_requirement, metadata)


def _fix_requirement(line: re.Match[bytes]) -> bytes:
    return re.sub(rb"((?:[<>]=?|[~=!]=+) *\d+(?:\.\d+)*)[\w.*+!-]*", _fix_specifier, line[0])


def _fix_specifier(specifier: re.Match[bytes]) -> bytes:
    try:
        Specifier(specifier[0].decode())
    except InvalidSpecifier:
        return specifier[1]
    return specifier[0]


def _published_metadata(link: Link, downloads: Downloads) -> bytes:
    if not link.sha256:
        return _fetch_metadata(link, downloads)
    # The server is part of the key, so that one source cannot tell lies about a file of another.
    key = sha256(f"{link.sha256} {origin_of(link.url)}".encode()).hexdigest()
    metadata = downloads.cache.read_record(METADATA, key)
    if not metadata:
        metadata = _fetch_metadata(link, downloads)
        downloads.cache.write_record(METADATA, key, metadata)
    return metadata


def _fetch_metadata(link: Link, downloads: Downloads) -> bytes:
    if link.has_metadata and not _on_disk(link, downloads):
        # Some mirrors promise it as a file of its own, and then do not have that.
        with suppress(SourceFailed):
            if metadata := _metadata_file(link, downloads):
                return metadata
    return _member(link, r"[^/]+\.dist-info/METADATA", downloads)


def _metadata_file(link: Link, downloads: Downloads) -> bytes | None:
    """Return the metadata that the server has beside the wheel (PEP 658), if it does."""
    path, _, query = link.url.partition("?")
    url = f"{path}.metadata?{query}" if query else f"{path}.metadata"
    with downloads.client.get(url, {}) as response:
        if response.status_code != 200:
            return None
        body = downloads.client.body(response, url, MAX_BYTES)
    is_metadata = re.search(rb"^Metadata-Version:", body[:4000], re.MULTILINE | re.IGNORECASE)
    return body if is_metadata else None


def requirements_in(link: Link, downloads: Downloads) -> list[Requirement]:
    """Return the wheel's dependencies."""
    return parse_requirements(metadata_of(link, downloads))


def parse_requirements(metadata: bytes) -> list[Requirement]:
    """Return the dependencies in a wheel's METADATA."""
    requirements = []
    for text in re.findall(r"^Requires-Dist: (.+)", metadata.decode(errors="replace"), re.MULTILINE):
        # uv reads some more, and names the package where it cannot.
        with suppress(InvalidRequirement):
            requirements.append(Requirement(text.strip()))
    return requirements
