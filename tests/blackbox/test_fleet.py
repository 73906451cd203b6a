"""Two replicas behind HAProxy, with deploy/haproxy.cfg as it is.

Idle replicas take turns at requests that belong nowhere. So two requests in a row reach the same
one exactly when they are taken for one conversation.
"""

import contextlib
import http.server
import itertools
import json
import socket
import threading
from pathlib import Path

import pytest

from optional import find_program
from serving import HOST, Server, receive, request_bytes, serve, wait_until

CONFIG = Path(__file__).parents[2] / "deploy" / "haproxy.cfg"
BUFFER_BYTES = 512 << 10
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
SYSTEM = "You are a dictionary."
serial = itertools.count()


@contextlib.contextmanager
def start_haproxy(haproxy, replica_ports):
    with socket.socket() as reservation:  # HAProxy can share the port, and nothing else gets it
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reservation.bind((HOST, 0))
        port = reservation.getsockname()[1]
        env = {f"SLUICE_REPLICA_{i}": f"{HOST}:{p}" for i, p in enumerate(replica_ports, 1)}
        env["SLUICE_BIND"] = f"{HOST}:{port}"
        proxy = Server([haproxy, "-W", "-db", "-f", CONFIG], env)
        proxy.port = port
        try:
            proxy.wait_for_log("Loading success")
            yield proxy
        finally:
            proxy.process.terminate()
            proxy.wait()


@pytest.fixture(scope="module")
def haproxy():
    return find_program("haproxy")


@pytest.fixture(scope="module")
def start_fleet(haproxy, program, bundled_model, device):
    @contextlib.contextmanager
    def start():
        replica = program, bundled_model, "--parallel", 2, "--threads", 1
        with (
            serve(*replica, device=device) as first,
            serve(*replica, device=device) as second,
            start_haproxy(haproxy, [first.port, second.port]) as proxy,
        ):
            proxy.replicas = [first, second]
            yield proxy

    return start


@pytest.fixture(scope="module")
def fleet(start_fleet):
    with start_fleet() as running:
        yield running


def post(fleet, path, body, headers=None, status=200):
    """The reply, and the replica that gave it."""
    logged = len(fleet.log)
    response = fleet.post(path, body, headers)
    assert response.status == status, response.body
    number = fleet.wait_for_log(rf"POST \S+ {status}: replica(\d)", logged)[1]
    return response.json(), fleet.replicas[int(number) - 1]


def new_question():
    return f"What is a river? {next(serial)}"


def turns(content, count):
    later = [{"role": "assistant", "content": "Water."}, {"role": "user", "content": "Why?"}]
    return [{"role": "user", "content": content}, *later * (count - 1)]


def system(role="system"):
    return {"role": role, "content": SYSTEM}


def chat(messages):
    return {"messages": messages, "max_tokens": 1}


def test_conversations_are_spread_and_find_their_cache(fleet):
    # Each question fills pages of its own, which only its replica can have.
    histories = [[system(), *turns(new_question() + " Tell me." * 25, 1)] for _ in range(3)]
    homes = [post(fleet, CHAT, chat(history)) for history in histories]
    assert {replica for _, replica in homes} == set(fleet.replicas)
    for history, (first, home) in zip(histories, homes, strict=True):
        for _ in range(2):
            history += turns("", 2)[1:]
            reply, replica = post(fleet, CHAT, chat(history))
            assert replica is home
            cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
            assert cached > first["usage"]["prompt_tokens"] - 80 > 0


def anthropic_turns(question, count):
    """The mark moves to the last message, and leaves a plain string behind."""
    marked = [{"type": "text", "text": question, "cache_control": {"type": "ephemeral"}}]
    messages = turns(marked if count == 1 else question, count)
    return {"model": "any", "system": SYSTEM, **chat(messages)}


def responses(items):
    return {"model": "any", "instructions": SYSTEM, "input": items, "max_output_tokens": 1}


# A path, and the body for a first question and a number of turns.
SHAPES = {
    "no system": (CHAT, lambda q, n: chat(turns(q, n))),
    "system": (CHAT, lambda q, n: chat([system(), *turns(q, n)])),
    "two systems": (CHAT, lambda q, n: chat([system(), system("developer"), *turns(q, n)])),
    "parts": (CHAT, lambda q, n: chat([system(), *turns([{"type": "text", "text": q}], n)])),
    "escapes": (CHAT, lambda q, n: chat(turns(f'河 😀 \\u "input": {q}', n))),
    "sorted": (CHAT, lambda q, n: json.dumps(chat(turns(q, n)), sort_keys=True, indent=2).encode()),
    "anthropic": (MESSAGES, anthropic_turns),
    "responses, text": (RESPONSES, lambda q, n: responses(q if n == 1 else turns(q, n))),
    "responses, items": (
        RESPONSES,
        lambda q, n: responses(
            [system("developer"), *turns([{"type": "input_text", "text": q}], n)]
        ),
    ),
}


@pytest.mark.parametrize(("path", "body"), SHAPES.values(), ids=SHAPES)
def test_the_first_user_message_names_a_conversation(fleet, path, body):
    one, other = new_question(), new_question()
    bodies = body(one, 1), body(one, 2), body(other, 1), body(other, 2)
    a, b, c, d = (post(fleet, path, each)[1] for each in bodies)
    assert a is b is not c is d


@pytest.mark.parametrize(
    "header", ["X-Claude-Code-Session-Id", "Session-Id", "session_id", "X-Session-Id"]
)
def test_a_session_header_comes_first(fleet, header):
    one, other = ({header: str(next(serial))} for _ in range(2))
    opening = chat(turns("Hello", 1))
    requests = (opening, one), (chat(turns(new_question(), 1)), one), (opening, other)
    a, b, c = (post(fleet, CHAT, *request)[1] for request in requests)
    assert a is b is not c


def test_bodies_beyond_the_buffer(fleet):
    def stays(make_body, status=200):
        question = new_question()
        a, b = (post(fleet, CHAT, make_body(question, n), status=status)[1] for n in (1, 2))
        return a is b

    label = "x" * BUFFER_BYTES
    assert stays(lambda q, n: chat(turns(q, n)) | {"user": label})
    assert stays(lambda q, n: {"user": label[: 380 << 10]} | chat(turns(q, n)))
    assert not stays(lambda q, n: {"user": label} | chat(turns(q, n)))
    # Too long for the model. The cut falls inside an escape in one of the two turns.
    assert stays(lambda q, n: {"user": "x" * n} | chat(turns(q + '"' * BUFFER_BYTES, n)), 400)


@pytest.mark.parametrize("body", [b"", b"{", b'{"messages": [{"role": "\\', b"\0\xff", b"[" * 9999])
def test_a_bad_body_is_left_to_a_replica(fleet, body):
    assert post(fleet, CHAT, body, status=400)[0]["error"]["message"]


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_is_cancelled(fleet, stream):
    question = new_question()
    _, home = post(fleet, CHAT, chat(turns(question, 1)))
    wait_until(lambda: not home.metrics()["sluice_requests_generating"], "the replica is idle")
    logged = len(home.log), len(fleet.log)
    with fleet.connect() as client:
        endless = {"messages": turns(question, 1), "ignore_eos": True, "stream": stream}
        client.sendall(request_bytes(CHAT, endless))
        if stream:
            assert b"data: " in receive(client, b"data: ")
        wait_until(lambda: home.metrics()["sluice_requests_generating"], "the reply has begun")
    home.wait_for_log(" 499: ", logged[0])
    fleet.wait_for_log("POST", logged[1])


def test_requests_succeed_when_a_replica_stops(start_fleet):
    with start_fleet() as fleet:
        question = new_question()
        _, home = post(fleet, CHAT, chat(turns(question, 1)))
        home.process.terminate()
        assert home.wait() == 0
        # Until the checks notice, these are refused and retried.
        for body in turns(question, 2), turns(new_question(), 1), turns(new_question(), 1):
            assert post(fleet, CHAT, chat(body))[1] is not home
        fleet.wait_for_log(r"replica\d is DOWN")
        assert fleet.get("/health").json() == {"status": "ok"}


class Stalled(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if self.path == "/health" else 200)
        self.end_headers()


def test_a_replica_that_listens_but_is_unhealthy_gets_nothing(haproxy, fleet):
    with http.server.HTTPServer((HOST, 0), Stalled) as stalled:
        threading.Thread(target=stalled.serve_forever, args=[0.01], daemon=True).start()
        with start_haproxy(haproxy, [stalled.server_port, fleet.replicas[0].port]) as proxy:
            proxy.wait_for_log("replica1 is DOWN.* code: 503")
            for _ in range(2):
                assert proxy.post(CHAT, chat(turns(new_question(), 1))).status == 200
        stalled.shutdown()
