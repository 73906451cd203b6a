"""A small Hugging Face hub on loopback, with a second server as its storage for large files."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

REPO = "owner/model"


class Request(NamedTuple):
    server: str
    method: str
    path: str
    authorization: str | None
    range: str | None


class MockHub:
    """Serves `files` as REPO. The attributes after it make the hub misbehave."""

    def __init__(self):
        self.files = {}
        self.requests = []
        self.commit = "a1" * 20
        self.token = None  # needed by the hub, if set
        self.status = None  # the hub's answer to everything
        self.listing = None  # sent in place of the list of files
        self.etag = None  # sent in place of every etag
        self.substitute = None  # what the storage sends in place of a file
        self.ranges = True
        self.cuts = []  # the storage's next answers break off after so many bytes
        self.proceed = threading.Event()  # until it is set, a cut answer hangs
        self.proceed.set()
        self._servers = [self._start("hub"), self._start("storage")]
        self.url = f"http://127.0.0.1:{self._servers[0].server_port}"
        self.storage_url = f"http://localhost:{self._servers[1].server_port}"  # "another" host

    def _start(self, name):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.hub, server.name = self, name
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        self.proceed.set()
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    def etag_of(self, name):
        return self.etag or hashlib.sha256(self.files[name]).hexdigest()

    def downloads(self):
        return [r for r in self.requests if r.server == "storage" and r.method == "GET"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        authorization = self.headers["Authorization"]
        hub.requests.append(
            Request(self.server.name, self.command, path, authorization, self.headers["Range"])
        )
        if self.server.name == "storage":
            self._send_stored(hub, hub.substitute or hub.files[path[1:]])
        elif hub.status:
            self._send(hub.status)
        elif hub.token and authorization != f"Bearer {hub.token}":
            self._send(401)
        elif path == f"/api/models/{REPO}/revision/main":
            files = [{"rfilename": name, "size": len(data)} for name, data in hub.files.items()]
            listing = json.dumps({"id": REPO, "sha": hub.commit, "siblings": files}).encode()
            self._send(200, hub.listing or listing)
        elif path.startswith(f"/{REPO}/resolve/") and path.split("/", 5)[5] in hub.files:
            self._resolve(hub, path.split("/", 5)[5])
        else:
            self._send(404)

    def do_HEAD(self):
        self.do_GET()

    def _resolve(self, hub, name):
        etag, headers = f'"{hub.etag_of(name)}"', {"X-Repo-Commit": hub.commit}
        if name.endswith((".gguf", ".safetensors")):
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(hub.files[name])}
            self._send(302, b"Found", headers | {"Location": f"{hub.storage_url}/{quote(name)}"})
        else:
            self._send(200, hub.files[name], headers | {"ETag": f"W/{etag}"})

    def _send_stored(self, hub, data):
        status, headers = 200, {}
        if self.headers["Range"] and hub.ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
            status, data = 206, data[start:]
        cut = hub.cuts.pop(0) if hub.cuts else None
        self._send(status, data, headers, cut)
        if cut is not None:
            hub.proceed.wait()

    def _send(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        try:
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body[:cut])
        except ConnectionError:
            pass  # the client has seen enough

    def log_message(self, *_):
        pass
