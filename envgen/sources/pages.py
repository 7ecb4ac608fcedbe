"""Listing the files on an index page (PEP 503, PEP 691), a find-links page or a directory."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache
from html.parser import HTMLParser
from math import prod
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import msgspec
from msgspec import Struct
from packaging.tags import Tag
from packaging.utils import NormalizedName, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from envgen.errors import SourceFailed
from envgen.sources.addresses import local_path, strip_credentials
from envgen.sources.file_cache import FileCache
from envgen.sources.http import Client, bad_content, unreachable
from envgen.sources.page_cache import MAX_PAGE_BYTES, FetchedPage, fetch_page

MAX_FILENAME = 255
MAX_TAGS = 256
_PAGES_AT_ONCE = 8
_MAX_REQUIRES_PYTHON = 2000
_SHA256 = re.compile(r"[0-9a-f]{64}")
_FILENAME = re.compile(r"[\w.+!-]+\.(whl|tar\.gz|zip)", re.ASCII)
#: Picks from the names of a page's files.
NameFilter = Callable[[Sequence[str]], Collection[str]]


class Link(Struct, frozen=True, gc=False):
    """A wheel or an sdist, as a page lists it."""

    filename: str
    #: Absolute, with the page's credentials if it is on the same server.
    url: str
    project: str
    version: Version
    #: Empty for an sdist.
    tags: frozenset[Tag]
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    #: Whether the server has the wheel's metadata as a file of its own.
    has_metadata: bool = False
    #: The day, as 2022-06-01, where the index tells.
    uploaded: str | None = None


class _PageEntry(Struct, rename="kebab", gc=False):
    """A file as PEP 691 describes it, not yet checked."""

    filename: str
    url: str
    hashes: dict[str, str] = {}
    size: int | None = None
    requires_python: str | None = None
    yanked: bool | str | None = False
    core_metadata: bool | dict[str, str] | None = False
    upload_time: str | None = None


class _JsonPage(Struct):
    files: list[_PageEntry] = []


class _AnchorParser(HTMLParser):
    """Collects the anchors of an HTML page."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[_PageEntry] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        href = attributes.get("href")
        if tag != "a" or not href:
            return
        url, fragment = urldefrag(href)
        algorithm, _, digest = fragment.partition("=")
        entry = _PageEntry(
            filename=unquote(urlsplit(url).path.rpartition("/")[2]),
            url=url,
            hashes={algorithm: digest},
            requires_python=attributes.get("data-requires-python"),
            yanked="data-yanked" in attributes,
            core_metadata="data-core-metadata" in attributes or "data-dist-info-metadata" in attributes,
            upload_time=attributes.get("data-upload-time"),
        )
        self.entries.append(entry)


def parse_link(filename: str, url: str) -> Link | None:
    """Return a link with what the file's name tells, or None if that is not a wheel's or an sdist's."""
    if len(filename) > MAX_FILENAME or not _FILENAME.fullmatch(filename):
        return None
    try:
        if not filename.endswith(".whl"):
            project, version = parse_sdist_filename(filename)
            return Link(filename, url, project, version, frozenset())
        release, python, abi, platform = filename.removesuffix(".whl").rsplit("-", 3)
        project, version = _parse_release(release)
        return Link(filename, url, project, version, parse_tags(python, abi, platform))
    except ValueError:
        return None


# A page repeats each release and each set of tags many times. Parsing them once saves most of its time and memory.
@lru_cache(maxsize=4096)
def _parse_release(release: str) -> tuple[NormalizedName, Version]:
    project, version, _, _ = parse_wheel_filename(f"{release}-py3-none-any.whl")
    return project, version


@lru_cache(maxsize=4096)
def parse_tags(*parts: str) -> frozenset[Tag]:
    """Return the tags of a wheel's Python, ABI and platform. Raise ValueError if they are malformed."""
    # A name stands for every combination of its dotted tags.
    if prod(part.count(".") + 1 for part in parts) > MAX_TAGS:
        raise ValueError("too many tags")
    return parse_wheel_filename(f"any-0-{'-'.join(parts)}.whl")[3]


def parse_page(body: bytes, page_url: str, credentials_of: str = "", wanted: NameFilter | None = None) -> list[Link]:
    """Return the links on a JSON or HTML page, or those that `wanted` picks.

    `credentials_of` is the URL as it was asked for: links to the same server get its credentials.
    """
    try:
        entries = _parse_entries(body)
        if wanted:
            names = wanted([entry.filename for entry in entries])
            entries = [entry for entry in entries if entry.filename in names]
        urls = [_absolute_url(entry.url, page_url) for entry in entries]
    except (ValueError, AssertionError, RecursionError, msgspec.DecodeError) as error:
        raise bad_content(page_url, "its page is not a package index") from error

    origin_with_login = re.match(r"\w+://[^/]*@[^/]*/", credentials_of)
    links = []
    for entry, url in zip(entries, urls, strict=True):
        if origin_with_login:
            url = _with_login(url, origin_with_login[0])
        # Only a local page may link to local files.
        if not (url.startswith(("https://", "http://")) or page_url.startswith("file:")):
            continue
        if link := _link_from(entry, url):
            links.append(link)
    return links


def _parse_entries(body: bytes) -> list[_PageEntry]:
    if body[:1000].lstrip().startswith(b"{"):
        return msgspec.json.decode(body, type=_JsonPage).files
    parser = _AnchorParser()
    parser.feed(body.decode(errors="replace"))
    return parser.entries


def _absolute_url(href: str, page_url: str) -> str:
    """Return the URL that a link leads to. Raise ValueError for one that could not be parsed later."""
    url = href if "://" in href[:9] else urljoin(page_url, href)
    # Only these can make parsing fail.
    if "[" in url or "]" in url or not url.isascii():
        urlsplit(url)
        urlsplit(strip_credentials(url))
    return url


def _with_login(url: str, origin_with_login: str) -> str:
    origin = strip_credentials(origin_with_login)
    if url.startswith(origin):
        return origin_with_login + url.removeprefix(origin)
    return url


def _link_from(entry: _PageEntry, url: str) -> Link | None:
    """Return the entry as a link, without the values that cannot be used."""
    if "#" in url:
        url = urldefrag(url).url
    link = parse_link(entry.filename, url)
    if link is None:
        return None
    digest = entry.hashes.get("sha256", "").lower()
    requires_python = entry.requires_python
    if requires_python and len(requires_python) > _MAX_REQUIRES_PYTHON:
        requires_python = None
    return msgspec.structs.replace(
        link,
        sha256=digest if _SHA256.fullmatch(digest) else None,
        size=entry.size,
        requires_python=requires_python,
        yanked=bool(entry.yanked),
        has_metadata=bool(entry.core_metadata),
        uploaded=entry.upload_time and entry.upload_time[:10],
    )


class Pages:
    """A reader that fetches each page once. A failure is remembered too, so that a dead source costs one wait."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._cache = FileCache()
        self._outcome = cache(self._attempt)
        self._all_links = cache(self._links)
        self._locks: dict[str, threading.Lock] = {}
        self._parsing = threading.Lock()
        # uv asks for fifty at once, and each would cost a connection.
        self._turns = threading.Semaphore(_PAGES_AT_ONCE)

    def files(self, url: str, project: str, wanted: NameFilter | None = None) -> list[Link]:
        """Return the project's files on the page; none if there is no such page.

        A page may list thousands. With `wanted`, the others may be left out, which saves their time and memory.
        """
        with self._locks.setdefault(url, threading.Lock()), self._turns:
            links = self._links(url, wanted) if wanted else self._all_links(url)
        return [link for link in links if link.project == project]

    def _links(self, url: str, wanted: NameFilter | None = None) -> list[Link]:
        outcome = self._outcome(url)
        if isinstance(outcome, SourceFailed):
            raise outcome
        if isinstance(outcome, FetchedPage):
            # Threads cannot parse any faster than one, and each would hold a whole parsed page.
            with self._parsing:
                return parse_page(outcome.body, outcome.url, credentials_of=url, wanted=wanted)
        return outcome

    def _attempt(self, url: str) -> FetchedPage | list[Link] | SourceFailed:
        path = local_path(url)
        try:
            if path is None:
                return fetch_page(self.client, url, self._cache) or []
            return _list_local(path)
        except SourceFailed as error:
            return error
        except OSError as error:
            return unreachable(url, str(error.strerror))


def _list_local(path: Path) -> list[Link]:
    """Return the links of a local page; or of a directory, those of its index.html and its other files."""
    if not path.is_dir():
        return _read_local_page(path)
    links = _read_local_page(path / "index.html")
    listed = {link.filename for link in links}
    for file in sorted(path.iterdir()):
        if file.name in listed:
            continue
        link = parse_link(as_published(file.name), file.as_uri())
        # A download that is under way may have an empty file in its place.
        if link and file.is_file() and file.stat().st_size:
            links.append(link)
    return links


def _read_local_page(page: Path) -> list[Link]:
    if not page.is_file() or page.suffix not in (".html", ".htm"):
        return []
    if page.stat().st_size > MAX_PAGE_BYTES:
        raise bad_content(page.as_uri(), f"its page is larger than {MAX_PAGE_BYTES >> 20} MiB")
    return parse_page(page.read_bytes(), page.as_uri())


def as_published(filename: str) -> str:
    """Return a downloaded file's original name. Browsers keep `%2B`, turn it into a space, and number a second copy."""
    without_copy_number = re.sub(r" ?\(\d+\)(?=\.[a-z])", "", unquote(filename))
    return without_copy_number.replace(" ", "+")
