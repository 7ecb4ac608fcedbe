"""Fetching an index page. A public page is kept on disk, and is used again only if the server confirms it."""

from __future__ import annotations

from contextlib import suppress
from hashlib import sha256

import msgspec
import requests
from msgspec import Struct

from envgen.sources.file_cache import PAGES, FileCache
from envgen.sources.http import Client, refusal
from envgen.sources.tokens import tokens_in

MAX_PAGE_BYTES = 64 * 2**20
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class FetchedPage(Struct, frozen=True):
    #: Where the redirects ended.
    url: str
    body: bytes


class _StoredPage(Struct, frozen=True):
    etag: str
    body: bytes


def fetch_page(client: Client, url: str, cache: FileCache) -> FetchedPage | None:
    """Return the page, or None if there is no such page."""
    key = sha256(url.encode()).hexdigest()
    stored = None
    with suppress(msgspec.DecodeError):
        stored = msgspec.msgpack.decode(cache.read_record(PAGES, key), type=_StoredPage)
    headers = {"Accept": _ACCEPT}
    if stored:
        headers["If-None-Match"] = stored.etag

    with client.get(url, headers) as response:
        status = response.status_code
        if status == 304 and stored:
            # Reading the empty body frees the connection for the next page.
            client.body(response, url, MAX_PAGE_BYTES)
            return FetchedPage(response.url, stored.body)
        if status in (404, 410):
            return None
        if status != 200:
            raise refusal(url, status)
        body = client.body(response, url, MAX_PAGE_BYTES)
    if _may_be_stored(response):
        cache.write_record(PAGES, key, msgspec.msgpack.encode(_StoredPage(response.headers["ETag"], body)))
    return FetchedPage(response.url, body)


def _may_be_stored(response: requests.Response) -> bool:
    """Return whether the page can be confirmed later, and is public. A private one may hold signed URLs."""
    if "ETag" not in response.headers or "public" not in response.headers.get("Cache-Control", ""):
        return False
    sent = [step.request for step in (*response.history, response)]
    return not any("Authorization" in request.headers or tokens_in(request.url or "") for request in sent)
