"""Starts `sluice serve` for a test, and talks to it with the standard library alone."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import threading
import time
from dataclasses import dataclass

HOST = "127.0.0.1"
PATIENCE_SECONDS = 120
LISTENING = re.compile(r"listening on http://\S+:(\d+)")


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)

    def events(self):
        """The data of each server-sent event, parsed, without the closing [DONE]."""
        lines = self.body.decode().split("\n")
        data = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
        return [json.loads(item) for item in data if item != "[DONE]"]


def encode(body):
    """The bytes of a request's body, and its headers. What is not bytes already is sent as JSON."""
    if body is None:
        return b"", {}
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return data, {"Content-Type": "application/json"}


def read_response(response):
    return Response(response.status, response.headers, response.read())


def wait_until(condition, what):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return value


class Server:
    """A running server. `log` holds the lines of its standard error so far."""

    def __init__(self, command, env):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | env,
        )
        self.log = []
        self.port = None
        self._reader = threading.Thread(target=self._read_log)
        self._reader.start()

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.log.append(line.rstrip("\n"))

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def wait_for_log(self, pattern, start=0):
        """The match of the first line from `log[start]` on that has `pattern`."""

        def found():
            ended = not self._reader.is_alive()
            match = next(filter(None, (re.search(pattern, x) for x in self.log[start:])), None)
            assert match or not ended, "the server ended:\n" + "\n".join(self.log)
            return match

        return wait_until(found, f"the log shows {pattern}")

    def connect(self):
        return socket.create_connection((HOST, self.port), PATIENCE_SECONDS)

    def connect_narrowly(self):
        """With a small window, so that what the client does not read stays with the server."""
        client = socket.socket()
        client.settimeout(PATIENCE_SECONDS)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect((HOST, self.port))
        return client

    def begin(self, method, path, body=None, headers=None):
        """Sends a request and returns its http.client connection, for the caller to close."""
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE_SECONDS)
        data, typed = encode(body)
        connection.request(method, path, data or None, typed | (headers or {}))
        return connection

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(self.begin(method, path, body, headers)) as connection:
            return read_response(connection.getresponse())

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)

    def metrics(self, headers=None):
        """Each sample of /metrics by its name, labels included."""
        lines = self.get("/metrics", headers).body.decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def wait(self):
        """Waits for the process to end, and returns its status."""
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()
            self._reader.join()


@contextlib.contextmanager
def serve(program, model, *options, device="cpu", env=None):
    """Yields a Server on a free port. Afterwards it must end cleanly on SIGTERM, which in a
    sanitizer build also means without a leak."""
    command = [program, "serve", model, "--device", device, "--port", 0, *options]
    server = Server(list(map(str, command)), env or {})
    try:
        server.port = int(server.wait_for_log(LISTENING)[1])
        yield server
    except BaseException:
        server.process.kill()
        server.wait()
        print("\n".join(server.log))
        raise
    if server.process.returncode is None:
        server.process.terminate()
        assert server.wait() == 0, "\n".join(server.log)


def request_bytes(path, body=None, headers=None, version="1.1"):
    """A POST of `body`, or a GET without one, for tests that use a socket themselves."""
    data, typed = encode(body)
    fields = {"Host": HOST, "Content-Length": len(data)} | typed | (headers or {})
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/{version}"]
    lines += [f"{name}: {value}" for name, value in fields.items()]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + data


def receive(client, until=None):
    """What a socket gives until `until` has appeared, or else until it is closed."""
    received = b""
    while not (until and until in received) and (more := client.recv(1 << 16)):
        received += more
    return received
