"""A package index on loopback, laid out like PyTorch's: files in a folder, and a page for each project below it."""

import base64
import hashlib
import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import quote, unquote, urlsplit


class Index(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    #: Each of these can be set by a test.
    hashes = ranges = lengths = True
    as_json = flat = escapes_plus = promises_metadata = False
    blocked_agents = ()
    #: Another server's address, to which files redirect; and the status of every file, while the pages work.
    files_at = file_status = None
    unknown = 404
    status = password = front_page = None
    #: With this header, as on PyPI, a page also has an ETag.
    cache_control = None
    pages_sent = 0
    #: The date of the files that `uploaded` does not name.
    usual_upload = None

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.folder, self.requests, self.authorisations = folder, [], []
        #: Dates, by the file's name.
        self.uploaded = {}
        #: Bytes, by the file's name.
        self.sent = Counter()
        #: For a file's name, what befalls its next requests, the last first: a status; `dead`, `cut` or `stall`,
        #: after no, an eighth or 100 of its bytes; `drip` or `crawl`; or `wrong` bytes.
        self.faults = {}
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        """Without HTTPServer's look-up of its own name, which can be slow."""
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up once they have read what they need."""

    def listed(self, path):
        if self.flat:
            return [each for each in sorted(path.glob("*")) if each.is_file()]
        pattern = re.compile(path.name.replace("-", "[-_]") + r"-\d")
        return [each for each in sorted(path.parent.glob("*")) if pattern.match(each.name)]

    def page(self, files):
        entries = [
            {
                "filename": file.name,
                "url": "/" + quote(file.relative_to(self.folder).as_posix()),
                **({"upload-time": time} if (time := self.uploaded.get(file.name, self.usual_upload)) else {}),
                "hashes": {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()} if self.hashes else {},
            }
            for file in files
        ]
        if self.as_json:
            return "application/vnd.pypi.simple.v1+json", json.dumps({"meta": {"api-version": "1.0"}, "files": entries})
        fragments = ["".join(f"#sha256={digest}" for digest in entry["hashes"].values()) for entry in entries]
        links = [f'<a href="{e["url"]}{f}">{e["filename"]}</a><br/>' for e, f in zip(entries, fragments, strict=True)]
        page = "\n".join(links).replace("<a ", '<a data-core-metadata="true" ' if self.promises_metadata else "<a ")
        return "text/html", page.replace("%2B", "&#43;") if self.escapes_plus else page


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        # As a proxy, it is sent whole URLs, and serves its own files for them.
        name = unquote(urlsplit(self.path).path)
        index.requests.append(unquote(self.path))
        path = index.folder / name.strip("/")
        index.authorisations.append(self.headers.get("Authorization"))
        expected = "Basic " + base64.b64encode(f"user:{index.password}".encode()).decode()
        if index.status:
            self.answer(index.status)
        elif index.password and self.headers.get("Authorization") != expected:
            self.answer(401)
        elif self.headers.get("User-Agent", "").startswith(index.blocked_agents):
            self.answer(403)
        elif path.is_file() and index.files_at:
            self.answer(302, headers={"Location": index.files_at + self.path})
        elif path.is_file() and index.file_status:
            self.answer(index.file_status)
        elif path.is_file():
            self.send_file(path, (index.faults.get(path.name) or [None]).pop())
        elif name == "/" and index.front_page:
            self.answer(200, index.front_page.encode(), {"Content-Type": "text/html"})
        elif files := index.listed(path):
            self.send_page(*index.page(files))
        else:
            self.answer(index.unknown, b"<html>Welcome</html>", {"Content-Type": "text/html"})

    do_HEAD = do_GET

    def send_page(self, kind, text):
        headers = {"Content-Type": kind}
        if self.server.cache_control:
            headers |= {"Cache-Control": self.server.cache_control, "ETag": hashlib.sha256(text.encode()).hexdigest()}
        if "ETag" in headers and self.headers.get("If-None-Match") == headers["ETag"]:
            return self.answer(304)
        self.server.pages_sent += 1
        return self.answer(200, text.encode(), headers)

    def send_file(self, path, fault):
        if isinstance(fault, int):
            return self.answer(fault)
        data = path.read_bytes()
        if self.server.ranges == 416 and "Range" in self.headers:
            return self.answer(416)
        status, size, headers = 200, len(data), {"Accept-Ranges": "bytes"} if self.server.ranges else {}
        if self.server.ranges and (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            first = int(asked[1]) if asked[1] else max(size - int(asked[2]), 0)
            last = min(int(asked[2]), size - 1) if asked[1] and asked[2] else size - 1
            status, data, headers = 206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{size}"}
            if first >= size:
                return self.answer(416)
            headers = {"Content-Range": f"bytes {first}-{last}/*"} if not self.server.lengths else headers
        start = {None: size, "wrong": size, "dead": 0, "cut": size // 8}.get(fault, 100)
        data = data[::-1] if fault == "wrong" else data
        self.server.sent[path.name] += len(data[:start])
        self.answer(status, data[:start], {**headers, "Content-Length": len(data) if self.server.lengths else None})
        if fault == "stall":
            self.rfile.read()
        step = {"drip": size // 8, "crawl": 1}.get(fault)
        for first in range(start, len(data), step) if step else ():
            time.sleep(0.3)
            self.wfile.write(data[first : first + step])
            self.server.sent[path.name] += step

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
