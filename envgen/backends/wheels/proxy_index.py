"""The one index that uv sees while it solves: a loopback server that lists what envgen allows.

uv's own index options cannot say "torch from this exact file, private names from their own index, the rest
from PyPI", and they bind only direct dependencies. The proxy also fetches what uv reads of each file, so
that uv sees no credentials, no mirror can block it by name, and no wheel is downloaded once for it and once to install.
"""

from __future__ import annotations

import io
import os
import secrets
import shutil
import socketserver
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import msgspec

from envgen.sources.pages import Link

Listing = Callable[[str], Sequence[Link]]
_HOST = "127.0.0.1"


class ProxyIndex(socketserver.ThreadingTCPServer):
    """A package index on the loopback interface. It runs from its creation until `close`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, metadata: Callable[[Link], bytes], content: Callable[[Link], Path]) -> None:
        super().__init__((_HOST, 0), _Handler)
        self._metadata = cache(metadata)
        self._content = content
        self._files: dict[str, Link] = {}
        #: By project, the files that were last listed, and their page. Most solves ask for the same again.
        self._pages: dict[str, tuple[Sequence[Link], bytes]] = {}
        #: uv also asks for files that it may turn out not to need, so these count only if it fails.
        self.file_errors: list[Exception] = []
        #: The files that uv has fetched whole in the latest solve.
        self.downloaded: list[Link] = []
        # It serves private packages, and other users of the machine can reach the port.
        self._secret = f"/{secrets.token_hex(16)}/"
        self._listing: Listing = lambda _: ()
        self._errors: list[Exception] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @contextmanager
    def serving(self, listing: Listing) -> Iterator[dict[str, str]]:
        """Serve `listing`, and yield the variables that point uv here. Its errors are raised at the end."""
        self._listing = listing
        self._errors = []
        self.file_errors = []
        self.downloaded = []
        already_exempt = os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
        exempt = f"{already_exempt},{_HOST}" if already_exempt else _HOST
        # An answer may take a whole download, and the proxy has timeouts of its own.
        yield {
            "UV_DEFAULT_INDEX": self.url,
            "NO_PROXY": exempt,
            "no_proxy": exempt,
            "UV_HTTP_TIMEOUT": "1000000",
        }
        if self._errors:
            raise self._errors[0]

    @cached_property
    def url(self) -> str:
        return f"http://{_HOST}:{self.server_address[1]}{self._secret}"

    def answer(self, path: str) -> tuple[int, bytes | Path]:
        """Return the status and the body for a request. A failure is a 400, since uv would retry a 5xx."""
        if not path.startswith(self._secret):
            return 404, b""
        name = path.removeprefix(self._secret).strip("/")
        if link := self._files.get(name.partition("/")[0]):
            return self._answer_file(link, wants_metadata=name.endswith(".metadata"))
        return self._answer_page(name)

    def _answer_file(self, link: Link, wants_metadata: bool) -> tuple[int, bytes | Path]:
        try:
            if wants_metadata:
                return 200, self._metadata(link)
            self.downloaded.append(link)
            return 200, self._content(link)
        except Exception as error:
            self.file_errors.append(error)
            return 400, b""

    def _answer_page(self, project: str) -> tuple[int, bytes]:
        try:
            links = self._listing(project)
        except Exception as error:
            self._errors.append(error)
            return 400, b""
        if not links:
            return 404, b""
        listed, page = self._pages.get(project, ((), b""))
        if listed != links:
            page = msgspec.json.encode({"meta": {"api-version": "1.0"}, "files": list(map(self._entry, links))})
            self._pages[project] = links, page
        return 200, page

    def _entry(self, link: Link) -> dict[str, object]:
        """Return the file's entry for an index page, and serve the file from now on."""
        # No project's name starts so.
        key = f"-{abs(hash(link.url))}"
        self._files[key] = link
        return {
            "filename": link.filename,
            "url": f"{self.url}{key}/{link.filename}",
            "hashes": {},
            "requires-python": link.requires_python,
            "yanked": link.yanked,
            "core-metadata": bool(link.tags),
        }

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Stay silent: uv hangs up on requests that it no longer needs."""


class _Handler(BaseHTTPRequestHandler):
    server: ProxyIndex
    # Connections are kept, which saves a thread for each request.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path)
        is_page = self.path.endswith("/")
        content_type = "application/vnd.pypi.simple.v1+json" if is_page else "application/octet-stream"
        caching = "no-store" if is_page or status != 200 else "max-age=86400"
        with suppress(OSError), body.open("rb") if isinstance(body, Path) else io.BytesIO(body) as stream:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(stream.seek(0, io.SEEK_END)))
            self.send_header("Cache-Control", caching)
            self.end_headers()
            stream.seek(0)
            shutil.copyfileobj(stream, self.wfile)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing: the paths hold the secret."""
