"""The one index that uv sees while it solves: a loopback server that lists what envgen allows.

uv's own index options cannot say "torch from this exact file, private names from their own index, the rest
from PyPI", and they bind only direct dependencies. The gate serves listings alone; uv fetches the files
from where they are.
"""

from __future__ import annotations

import os
import secrets
import socketserver
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import msgspec

from envgen.sources.pages import File

Listing = Callable[[str], Sequence[File]]
_HOST = "127.0.0.1"


class Gate(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((_HOST, 0), _Handler)
        # Listings may hold credentials, and other users of the machine can reach the port.
        self._secret = f"/{secrets.token_hex(16)}/"
        self._listing: Listing = lambda _: ()
        self._errors: list[Exception] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @contextmanager
    def serving(self, listing: Listing) -> Iterator[dict[str, str]]:
        """The variables that point uv here. What `listing` raised is raised when the block ends."""
        self._listing, self._errors = listing, []
        exempt = ",".join(filter(None, [os.environ.get("NO_PROXY") or os.environ.get("no_proxy"), _HOST]))
        yield {"UV_DEFAULT_INDEX": self.url, "NO_PROXY": exempt, "no_proxy": exempt}
        if self._errors:
            raise self._errors[0]

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.server_address[1]}{self._secret}"

    def answer(self, path: str) -> tuple[int, bytes]:
        try:
            files = self._listing(path.removeprefix(self._secret).strip("/")) if path.startswith(self._secret) else ()
        except Exception as error:
            self._errors.append(error)
            # Not a 5xx, which uv would retry.
            return 400, b""
        page = {"meta": {"api-version": "1.0"}, "files": [_entry(file) for file in files]}
        return (200, msgspec.json.encode(page)) if files else (404, b"")

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """uv hangs up on requests that it no longer needs."""


def _entry(file: File) -> dict[str, object]:
    return {
        "filename": file.filename,
        "url": file.url,
        "hashes": {"sha256": file.sha256} if file.sha256 else {},
        "requires-python": file.requires_python,
        "yanked": file.yanked,
        "core-metadata": file.has_metadata and not file.url.startswith("file:"),
    }


class _Handler(BaseHTTPRequestHandler):
    server: Gate

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """The paths hold the secret."""
