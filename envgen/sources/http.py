"""HTTP as pip would do it: the same certificates, proxies and ~/.netrc."""

from __future__ import annotations

import hashlib
import io
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
import urllib3
from requests.adapters import HTTPAdapter

from envgen.errors import SourceFailed
from envgen.folders import cache_dir
from envgen.progress import Progress
from envgen.sources.config import Network

_CHUNK = 2**20


def public(url: str) -> str:
    """The URL without its credentials, its query, or a conda token in its path."""
    return re.sub(r"(?<=://)[^/]*@|\?.*|/t/[\w-]{8,}(?=/)", "", url)


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    if parts.scheme != "file":
        return None
    share = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(url2pathname(share + parts.path))


def unreachable(url: str, why: str, tool: str = "pip") -> SourceFailed:
    settings = "pip's configuration (`pip config debug`)" if tool == "pip" else ".condarc"
    return SourceFailed(
        f"{public(url)} cannot be used: {why}.",
        f"Try again, check the network, the proxy and {settings}, or name another source with --mirror.",
    )


class _SystemTrust(HTTPAdapter):
    """Trusts the system's certificates beside certifi's, where companies put their own."""

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify is True and host["scheme"] == "https":
            pool["ssl_context"] = self._context()
        return host, pool

    _shared: ssl.SSLContext | None = None

    def _context(self) -> ssl.SSLContext:
        import certifi
        import truststore

        if self._shared is None:
            self._shared = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._shared.load_verify_locations(certifi.where())
        return self._shared


class Client:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._downloaded: dict[str, tuple[Path, str]] = {}
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "envgen"
        retries = urllib3.Retry(2, backoff_factor=0.2, status_forcelist=(500, 502, 503, 504), raise_on_status=False)
        adapter = _SystemTrust(max_retries=retries, pool_maxsize=32)
        self._session.mount("https://", adapter)
        self._session.mount("http://", adapter)
        if network.trusted_hosts:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    @contextmanager
    def get(self, url: str, headers: dict[str, str]) -> Iterator[requests.Response]:
        """A streamed response of any status. A failure to connect or to read raises SourceFailed."""
        network = self._network
        try:
            parts = urlsplit(url)
            trusted = {"*", parts.hostname, f"{parts.hostname}:{parts.port}"} & set(network.trusted_hosts)
            with self._session.get(
                url,
                headers=headers,
                stream=True,
                timeout=(min(network.timeout, 15), network.timeout),
                verify=False if trusted else network.cert or True,
                cert=network.client_cert,
                proxies={"http": network.proxy, "https": network.proxy} if network.proxy else None,
            ) as response:
                yield response
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            raise unreachable(url, _in_words(error)) from error

    def download(self, url: str, filename: str, progress: Progress) -> tuple[Path, str]:
        """Fetch a file into the cache, where it is kept under its hash; return its path and hash."""
        if url in self._downloaded:
            return self._downloaded[url]
        folder = cache_dir() / "wheels"
        folder.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        with TemporaryDirectory(dir=folder) as scratch:
            partial = Path(scratch, "download")
            with self.get(url, {"Accept-Encoding": "identity"}) as response, partial.open("wb") as stream:
                if response.status_code != 200:
                    raise unreachable(url, f"it answers with HTTP {response.status_code}")
                total = int(response.headers.get("Content-Length", 0))
                for chunk in response.iter_content(_CHUNK):
                    stream.write(chunk)
                    digest.update(chunk)
                    progress.working(f"Fetching {filename} to hash it", stream.tell(), total)
            path = folder / digest.hexdigest() / filename
            path.parent.mkdir(exist_ok=True)
            partial.replace(path)
        return self._downloaded.setdefault(url, (path, digest.hexdigest()))


def cached_download(sha256: str) -> Path | None:
    return next((cache_dir() / "wheels" / sha256).glob("*"), None)


def _in_words(error: Exception) -> str:
    """The library's own messages repeat the URL, with whatever it holds."""
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted (pip's `cert` and conda's `ssl_verify` name the one to trust)"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy does not let the request through"
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return "it does not answer in time"
    return "the connection fails" if isinstance(error, OSError) else "its address or its answer is malformed"


class NoRanges(Exception):
    """The server sends whole files only."""


class RemoteFile(io.RawIOBase):
    """A file on a server that answers range requests, for reading a few members of a large zip."""

    def __init__(self, client: Client, url: str) -> None:
        self._client, self._url, self._position = client, url, 0
        self.size = self._range(0, 0)[1]

    def _range(self, first: int, last: int) -> tuple[bytes, int]:
        headers = {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
        with self._client.get(self._url, headers) as response:
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status_code != 206 or not total.isdigit():
                raise NoRanges
            return response.raw.read(last - first + 1), int(total)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        last = min(self._position + len(buffer), self.size) - 1
        data = self._range(self._position, last)[0] if last >= self._position else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
