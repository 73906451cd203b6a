"""What one client does. Each takes the soak and its own random generator, checks the answer, and
returns what came of it, for the tally. BUSY asks for another try."""

import contextlib
import http.client
import json
import socket
import struct
import time

import bodies
from chat_seeds import MESSAGES
from essences import ESSENCES
from serving import read_response, request_bytes

MAX_BODY = 1 << 20
MAX_CONNECTIONS = 64
SLOTS = QUEUE = 6
OK, BAD, TOO_LARGE, BUSY, OVERLOADED = 200, 400, 413, 503, 529

ODD_VALUES = [None, True, -1, 2**31, 2**63 - 1, 1e308, "", "\0", "<|im_end|>", [], [[]], {}]
BROKEN_HTTP = [
    b"\x16\x03\x01\x02\x00\x01\r\n\r\n",
    b"GET\r\n\r\n",
    b"GET /health HTTP/9.9\r\n\r\n",
    b"BREW /health HTTP/1.1\r\n\r\n",
    b"GET /v1/models/%ff%00 HTTP/1.1\r\n\r\n",
    b"GET /health HTTP/1.1\r\nno colon\r\n\r\n",
    b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
    b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999999999999999\r\n\r\n",
    b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    b"POST /tokenize HTTP/1.1\r\nExpect: much\r\nContent-Length: 2\r\n\r\n{}",
]


def receive(connection, *statuses):
    """A busy server may turn away anything."""
    with http.client.HTTPResponse(connection) as pending:
        pending.begin()
        response = read_response(pending)
    if response.status == OVERLOADED:
        response.status = BUSY
    assert response.status in (*statuses, BUSY), (response.status, response.body)
    assert response.status != BUSY or response.headers["Retry-After"]
    return response


def exchange(soak, message, *statuses):
    with soak.server.connect() as connection:
        connection.sendall(message)
        return receive(connection, *statuses)


def check_reply(soak, path, body, response):
    if response.status == OK:
        key = json.dumps({name: value for name, value in body.items() if "stream" not in name})
        reply = ESSENCES[path](response, body.get("stream"))
        assert soak.replies.setdefault(key, reply) == reply, (key, soak.replies[key], reply)
    return response.status


def valid(soak, rng):
    path, body = bodies.valid(rng)
    version = "1.0" if rng.random() < 0.05 else "1.1"
    return check_reply(
        soak, path, body, exchange(soak, request_bytes(path, body, version=version), OK)
    )


def kept_alive(soak, rng):
    with soak.server.connect() as connection:
        for path, body in (bodies.conversation(rng) for _ in range(3)):
            connection.sendall(request_bytes(path, body := body | {"seed": 1}))
            if check_reply(soak, path, body, receive(connection, OK)) == BUSY:
                return BUSY
    return OK


def burst(soak, rng):
    """More than the slots and the queue hold."""
    with contextlib.ExitStack() as stack:
        sent = []
        for path, body in (bodies.hungry(rng) for _ in range(SLOTS + QUEUE + 1)):
            connection = stack.enter_context(soak.server.connect())
            connection.sendall(request_bytes(path, body))
            sent.append((path, body, connection))
        statuses = [check_reply(soak, path, body, receive(held, OK)) for path, body, held in sent]
    return "served in part" if OK in statuses else BUSY


def side_route(soak, rng):
    paths = {"/health": OK, "/metrics": OK, "/v1/models": OK, "/x": 404, bodies.CHAT: 405}
    routes = [(request_bytes(path), status) for path, status in paths.items()]
    routes += [(request_bytes(f"{bodies.MESSAGE}/count_tokens", body), OK) for body in MESSAGES[2:]]
    routes.append(
        (request_bytes("/tokenize", {"content": bodies.text(0, 9000), "with_pieces": True}), OK)
    )
    return exchange(soak, *rng.choice(routes)).status


def wrong_value(soak, rng):
    path, body = bodies.featured(rng)
    node = body = json.loads(json.dumps(body))
    while True:
        key = rng.choice(range(len(node)) if isinstance(node, list) else list(node))
        if not (node[key] and isinstance(node[key], dict | list) and rng.random() < 0.7):
            break
        node = node[key]
    node[key] = "many" if "max_" in str(key) else rng.choice(ODD_VALUES)
    return exchange(soak, request_bytes(path, body), OK, BAD).status


def broken_json(soak, rng):
    path, body = bodies.valid(rng)
    data = json.dumps(body).encode()
    at = rng.randrange(len(data))
    broken = rng.choice([data[:at], data[:at] + b"\xff" + data[at:], b'{"a":' * 5000, b"[]"])
    response = exchange(soak, request_bytes(path, broken), BAD)
    assert response.json()["error"]["message"]
    return response.status


def broken_http(soak, rng):
    return exchange(soak, rng.choice(BROKEN_HTTP), BAD, TOO_LARGE, 405, 417, 501).status


def oversized(soak, rng):
    cases = [
        (request_bytes(bodies.COMPLETION, {"prompt": [7] * bodies.CONTEXT}), BAD),
        (request_bytes(bodies.COMPLETION, {"prompt": "q" * 50_000}), BAD),
        (request_bytes(bodies.COMPLETION, {"prompt": "q" * MAX_BODY}), TOO_LARGE),
        (b"GET /health HTTP/1.1\r\nX: " + b"x" * 70_000 + b"\r\n\r\n", BAD, TOO_LARGE),
    ]
    return exchange(soak, *rng.choice(cases)).status


def hang_up(connection, rng):
    """With a reset, with a plain close, or by closing only the sending half first."""
    manner = rng.choice(["reset", "close", "half"])
    if manner == "reset":
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if manner == "half":
        with contextlib.suppress(OSError):  # the server may have closed first
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    return manner


def leaves_while_sending(soak, rng):
    message = request_bytes(*bodies.valid(rng))
    with soak.server.connect() as connection:
        connection.sendall(message[: rng.choice([0, 30, rng.randrange(len(message))])])
        return hang_up(connection, rng)


def leaves_while_waiting(soak, rng):
    """While the request is prepared, queued, read or answered, perhaps with more sent behind it."""
    request = rng.choice([bodies.endless, bodies.hungry, bodies.conversation])(rng)
    with soak.server.connect() as connection:
        connection.sendall(request_bytes(*request) * rng.choice([1, 1, 3]))
        time.sleep(rng.choice([0, 0.001, 0.01, 0.1]) * rng.random())
        return hang_up(connection, rng)


def leaves_while_streaming(soak, rng):
    path, body = bodies.endless(rng)
    with soak.server.connect() as connection:
        connection.sendall(request_bytes(path, body | {"stream": True}))
        with connection.makefile("rb") as stream:
            if (status := int(stream.readline().split()[1])) == BUSY:
                return BUSY
            assert status == OK
            stream.read(rng.randrange(3000))
        return hang_up(connection, rng)


def falls_silent(soak, rng):
    with soak.server.connect() as connection:
        connection.sendall(request_bytes(*bodies.valid(rng))[: rng.choice([0, 30, 120])])
        while connection.recv(MAX_BODY):
            pass
    return "dropped"


def crowd(soak, _rng):
    with contextlib.ExitStack() as connections:
        for _ in range(MAX_CONNECTIONS):
            connections.enter_context(soak.server.connect())
        response = exchange(soak, b"GET /health HTTP/1.1\r\n\r\n", OK)
    return "let in" if response.status == OK else "turned away"


WEIGHTS = {
    valid: 446,
    burst: 4,
    kept_alive: 30,
    side_route: 50,
    wrong_value: 80,
    broken_json: 60,
    broken_http: 50,
    oversized: 40,
    leaves_while_sending: 60,
    leaves_while_waiting: 110,
    leaves_while_streaming: 64,
    falls_silent: 3,
    crowd: 3,
}
