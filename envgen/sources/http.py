"""HTTP as pip would do it: the same certificates, proxies and ~/.netrc."""

from __future__ import annotations

import io
import math
import ssl
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from requests.utils import get_auth_from_url
from urllib3.util import create_urllib3_context

from envgen.errors import FailureReason, SourceFailed
from envgen.sources.addresses import server_of, site_of, strip_credentials
from envgen.sources.config import Network
from envgen.sources.netrc import netrc_login

_CHUNK = 2**18
_MAX_RANGE_BYTES = 64 * 2**20
#: Bytes a second, below which a page is given up. A file is never given up for being slow.
_SLOWEST_PAGE = 1000


class Refused(SourceFailed):
    """The server's answer is clear, so that asking again is of no use."""


class Forbidden(Refused):
    """HTTP 403: a block, or the way in which PyTorch's index and its copies say "no such page"."""


class Unauthorised(Refused):
    """HTTP 401."""


class Elsewhere(Refused):
    """A link or a redirect leads to a site that may not be contacted."""


def unreachable(
    url: str,
    why: str,
    tool: str = "pip",
    kind: type[SourceFailed] = SourceFailed,
    reason: FailureReason = FailureReason.CONNECTION,
    status: int | None = None,
) -> SourceFailed:
    """Return the error for a URL that cannot be used. The remedy points to the configuration of `tool`."""
    url = strip_credentials(url)
    settings = "pip's configuration (`pip config debug`)" if tool == "pip" else ".condarc"
    return kind(
        f"{url} cannot be used: {why}.",
        f"Try again, check the network, the proxy and {settings}, or name another source with --mirror.",
        url=url,
        status=status,
        reason=reason,
        detail=why,
    )


def bad_content(url: str, why: str, kind: type[SourceFailed] = SourceFailed) -> SourceFailed:
    """Return the error for a URL that answers with something that cannot be used."""
    return unreachable(url, why, kind=kind, reason=FailureReason.BAD_CONTENT)


_STATUS_MEANINGS = {
    401: ("it asks for credentials (put them in a `machine` entry of ~/.netrc)", Unauthorised),
    403: ("it refuses the request", Forbidden),
    404: ("it has no such file", Refused),
}


def refusal(url: str, status: int, tool: str = "pip") -> SourceFailed:
    """Return the error for an HTTP status. It is a `Refused` unless asking again may help."""
    is_temporary = status >= 500 or status in (408, 429)
    default_kind = SourceFailed if is_temporary else Refused
    why, kind = _STATUS_MEANINGS.get(status, ("it fails", default_kind))
    detail = f"{why}, with HTTP {status}"
    return unreachable(url, detail, tool, kind, FailureReason.HTTP_STATUS, status)


class _Adapter(HTTPAdapter):
    """A transport that trusts the system's certificates beside certifi's, where companies put their own."""

    #: By site, the name of the index that is switched off there.
    avoided: Mapping[str, str] = {}

    def __init__(self, retries: urllib3.Retry) -> None:
        super().__init__(max_retries=retries, pool_maxsize=32)
        self._contexts: dict[bool | str, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def send(self, request: Any, *arguments: Any, **options: Any) -> requests.Response:
        # Here, because each redirect passes through too.
        if index := self.avoided.get(site_of(request.url)):
            raise Elsewhere(
                f"The source leads to {server_of(request.url)}, and {index} is switched off.",
                "Name a mirror that has the files itself; `envgen mirrors` compares them.",
                url=strip_credentials(request.url),
                reason=FailureReason.AVOIDED_SITE,
            )
        return super().send(request, *arguments, **options)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify and host["scheme"] == "https":
            with self._lock:
                if verify not in self._contexts:
                    self._contexts[verify] = _tls_context(verify)
            pool["ssl_context"] = self._contexts[verify]
        return host, pool

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)
        # The context has them. Loading them again would take each connection longer than its handshake.
        conn.ca_certs = conn.ca_cert_dir = None


def _tls_context(verify: bool | str) -> ssl.SSLContext:
    """Return a context that trusts the named file or directory, or else the system's certificates and certifi's."""
    if isinstance(verify, str):
        context = create_urllib3_context()
        try:
            context.load_verify_locations(**{"capath" if Path(verify).is_dir() else "cafile": verify})
        except ssl.SSLError as error:
            raise requests.exceptions.SSLError from error
        return context
    import certifi
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    return context


class _Session(requests.Session):
    """A session that sends each server only its own credentials.

    requests would send .netrc's `default` entry to any server.
    """

    def __init__(self, own_servers: Collection[str]) -> None:
        super().__init__()
        self._own_servers = own_servers
        self.auth = self._authenticate

    def _authenticate(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        url = request.url or ""
        in_url = get_auth_from_url(url)
        login = in_url if any(in_url) else netrc_login(url, self._own_servers)
        return HTTPBasicAuth(*login)(request) if login else request

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Replace the credentials, on a redirect, with those of the new server."""
        if self.should_strip_auth(response.request.url or "", prepared_request.url or ""):
            prepared_request.headers.pop("Authorization", None)
        if "Authorization" not in prepared_request.headers:
            self._authenticate(prepared_request)


class Client:
    """The HTTP client of one run."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.timeout = network.timeout
        #: The bytes of pages and ranges, counted loosely across threads.
        self.received = 0
        self._session = _Session(network.own_servers)
        # Some mirrors block the library's own name.
        self._session.headers["User-Agent"] = "envgen"
        retries = urllib3.Retry(
            network.retries,
            # A source that says nothing has cost a whole timeout already.
            read=False,
            backoff_factor=0.2,
            status_forcelist=(500, 502, 503, 504),
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        adapter = _Adapter(retries)
        adapter.avoided = dict(network.avoided_sites)
        self._session.mount("https://", adapter)
        self._session.mount("http://", adapter)
        if network.trusted_hosts:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    @contextmanager
    def get(self, url: str, headers: dict[str, str]) -> Iterator[requests.Response]:
        """Yield a streamed response of any status. A failure to connect or to read raises SourceFailed."""
        network = self._network
        proxies = {"http": network.proxy, "https": network.proxy} if network.proxy else None
        try:
            with self._session.get(
                url,
                headers=headers,
                stream=True,
                timeout=(min(network.timeout, 15), network.timeout),
                verify=self._verification(url),
                cert=network.client_cert,
                proxies=proxies,
            ) as response:
                yield response
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            raise unreachable(url, _describe_error(error)) from error

    def _verification(self, url: str) -> bool | str:
        """Return requests' `verify` for the URL: False for a trusted host, a certificate file, or True."""
        parts = urlsplit(url)
        names = {"*", parts.hostname, f"{parts.hostname}:{parts.port}"}
        if names.intersection(self._network.trusted_hosts):
            return False
        return self._network.cert or True

    def body(self, response: requests.Response, url: str, max_bytes: int) -> bytes:
        """Read the whole of a small response, such as a page. It may have up to `max_bytes` bytes."""
        too_large = bad_content(url, f"its page is larger than {max_bytes >> 20} MiB", Refused)
        length = response.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) > max_bytes:
            raise too_large

        start = time.monotonic()
        chunks, size = [], 0
        for chunk in chunks_of(response, eager_bytes=_CHUNK // 4):
            chunks.append(chunk)
            size += len(chunk)
            if size > max_bytes:
                raise too_large
            seconds_overdue = time.monotonic() - start - self.timeout
            if size < _SLOWEST_PAGE * seconds_overdue:
                raise unreachable(url, "it does not answer in time")
        self.received += size
        return b"".join(chunks)

    def describe(self, url: str) -> tuple[int, str]:
        """Return a file's size, or 0, and its ETag or date. Raise SourceFailed if the file cannot be had."""
        with self.get(url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"}) as response:
            check_is_file(response, url)
            headers = response.headers
            size_header = "Content-Length"
            if response.status_code == 206:
                size_header = "Content-Range"
                # Read to the end, so that the connection can be used again.
                response.raw.read(2)
            total = headers.get(size_header, "").rpartition("/")[2]
            size = int(total) if total.isdecimal() else 0
            return size, headers.get("ETag") or headers.get("Last-Modified", "")


def check_is_file(response: requests.Response, url: str) -> None:
    """Raise SourceFailed if the response is an error or a web page."""
    if response.status_code not in (200, 206):
        raise refusal(url, response.status_code)
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise bad_content(url, "it sends a web page in place of the file", Refused)


def chunks_of(response: requests.Response, eager_bytes: float = math.inf) -> Iterator[bytes]:
    """Yield each chunk of the body as soon as it arrives, so that a slow server is noticed.

    After `eager_bytes` it waits for full chunks, which takes less work.
    """
    # Some servers call a .tar.gz gzip-encoded, and unpacking it would change its hash.
    decode = response.request.headers.get("Accept-Encoding") != "identity"
    read = response.raw.read1
    while chunk := read(_CHUNK, decode_content=decode):
        yield chunk
        eager_bytes -= len(chunk)
        if eager_bytes <= 0:
            read = response.raw.read


def _describe_error(error: Exception) -> str:
    """Return why a request failed. The library's own messages repeat the URL, with its secrets."""
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted (pip's `cert` and conda's `ssl_verify` name the one to trust)"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy does not let the request through"
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return "it does not answer in time"
    if isinstance(error, urllib3.exceptions.ProtocolError):
        return "the download breaks off"
    if isinstance(error, OSError):
        return "the connection fails"
    return "its URL or its answer is malformed"


class NoRanges(Exception):
    """The server sends whole files only."""


class RemoteFile(io.RawIOBase):
    """A file on a server that answers range requests, for reading a few members of a large zip."""

    def __init__(self, client: Client, url: str) -> None:
        self._client = client
        self._url = url
        self._position = 0
        self.size = self._range(0, 0)[1]

    def _range(self, first: int, last: int) -> tuple[bytes, int]:
        """Return the bytes from `first` to `last` inclusive, and the size of the whole file."""
        if last - first > _MAX_RANGE_BYTES:
            why = f"its list of files is larger than {_MAX_RANGE_BYTES >> 20} MiB"
            raise bad_content(self._url, why, Refused)
        headers = {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
        with self._client.get(self._url, headers) as response:
            check_is_file(response, self._url)
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status_code != 206 or not total.isdecimal():
                raise NoRanges
            body = self._client.body(response, self._url, _MAX_RANGE_BYTES)
            return body[: last - first + 1], int(total)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        last = min(self._position + len(buffer), self.size) - 1
        if last < self._position:
            return 0
        data, _ = self._range(self._position, last)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
