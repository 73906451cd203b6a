"""`sluice serve` at work: its own routes, streams, clients that leave, overload and shutdown.

Tests catch requests in the act, so their model runs on the CPU: its first steps are quick, and with
attention growing dearer, a whole context takes long.
"""

import contextlib
import itertools
import json
import re
import signal
import socket
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest

from serving import HOST, read_response, receive, request_bytes, serve, wait_until

COMPLETIONS = "/v1/completions"
CONTEXT = 65536
SMALLEST = {
    "layers": 2,
    "attention_interval": 2,
    "hidden": 64,
    "ffn": 64,
    "heads": 1,
    "kv_heads": 1,
    "key_heads": 1,
    "value_heads": 1,
}
SHORT = {"prompt": [5, 6, 7], "max_tokens": 4, "temperature": 0, "ignore_eos": True}
ENDLESS = SHORT | {"max_tokens": CONTEXT - 100}
STREAM = {"stream": True}
FIRST_TOKENS = itertools.count(100)


@pytest.fixture(scope="module")
def model(make_model):
    return make_model(**SMALLEST)


@pytest.fixture(scope="module")
def start(program, model):
    def start(*options, model=model):
        sizes = "-c", CONTEXT, "--pool", CONTEXT, "--snapshot-memory", "32M", "-t", 1
        return serve(program, model, *sizes, *options)

    return start


@pytest.fixture(scope="module")
def one_slot(start):
    with start("-np", 1, "--queue", 1, "--sse-ping-interval", 0.05) as server:
        yield server


@pytest.fixture
def server(one_slot):
    """Every test must leave it with nothing held."""
    yield one_slot
    await_metric(one_slot, "slots_free", 1)
    await_metric(one_slot, "requests_waiting", 0)
    metrics = one_slot.metrics()
    assert metrics["sluice_pages_free"] + metrics["sluice_pages_cached"] == metrics["sluice_pages"]


def await_metric(server, name, value):
    wait_until(lambda: server.metrics()[f"sluice_{name}"] == value, f"{name} is {value}")


def long_prompt():
    """One that nothing in the cache begins like."""
    return SHORT | {"prompt": [next(FIRST_TOKENS)] + [i % 97 for i in range(CONTEXT - 100)]}


def send(server, body):
    client = server.connect()
    client.sendall(request_bytes(COMPLETIONS, body))
    return client


@contextlib.contextmanager
def slot_taken(server):
    with send(server, ENDLESS):
        await_metric(server, "requests_generating", 1)
        yield


def text_of(response):
    assert response.status == 200, response.body
    return response.json()["choices"][0]["text"]


def test_it_listens_on_loopback_and_names_its_port(server):
    assert f"listening on http://{HOST}:{server.port}" in server.log
    assert server.port != 0
    assert server.get("/health").json() == {"status": "ok"}
    assert server.get("/v1/models").json()["data"][0]["id"] == "tiny"


def test_a_taken_port_is_reported_before_the_model_is_read(server, sluice):
    result = sluice("serve", "missing.gguf", "--port", server.port, check=False)
    assert result.returncode == 1
    assert re.fullmatch(f"sluice: cannot listen on {HOST} port {server.port}: .+\n", result.stderr)


@pytest.mark.parametrize("path", ["/chat/completions", "/v1/v1/chat/completions"])
def test_a_wrong_base_url_gets_a_hint(server, path):
    response = server.post(path, {})
    assert response.status == 404
    assert "try '/v1/chat/completions'" in response.json()["error"]["message"]


def test_snapshots_can_be_turned_off(start):
    with start("--snapshot-memory", 0) as server:
        assert server.post(COMPLETIONS, SHORT).status == 200
        assert server.metrics()["sluice_snapshots"] == 0


def test_unknown_routes_and_methods(server):
    assert "/nowhere" in server.get("/nowhere").json()["error"]["message"]
    assert server.get("/nowhere").status == 404
    wrong = server.get(COMPLETIONS)
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")
    assert server.request("DELETE", "/health").status == 405
    with server.connect() as client:
        client.sendall(b"HEAD /health HTTP/1.0\r\n\r\n")
        assert re.fullmatch(rb"(?s)HTTP/1.0 200 .*\r\n\r\n", receive(client))


def test_tokenize_agrees_with_the_command(server, sluice, model):
    text = "naïve <|im_end|> 水"
    ids = json.loads(sluice("tokenize", model, stdin=text).stdout)
    assert server.post("/tokenize", {"content": text}).json() == {"tokens": ids}
    plain = server.post("/tokenize", {"content": text, "parse_special": False, "with_pieces": True})
    pieces = [token["piece"] for token in plain.json()["tokens"]]
    assert "<|im_end|>" not in pieces
    assert b"".join(p.encode() if isinstance(p, str) else bytes(p) for p in pieces) == text.encode()


@pytest.mark.parametrize(
    "body", [{}, {"content": 1}, {"content": "", "with_piece": True}, {"content": "", "model": 1}]
)
def test_tokenize_refuses_what_it_cannot_honour(server, body):
    response = server.post("/tokenize", body)
    assert response.status == 400
    assert "'content'" in response.json()["error"]["message"]


def test_a_stream_is_the_whole_reply(server):
    body = SHORT | {"max_tokens": 100}
    streamed = server.post(COMPLETIONS, body | STREAM)
    assert streamed.headers["Content-Type"].startswith("text/event-stream")
    pieces = [event["choices"][0]["text"] for event in streamed.events()]
    assert "".join(pieces) == text_of(server.post(COMPLETIONS, body))


def test_a_stream_over_http_1_0_ends_by_closing(server):
    with server.connect() as client:
        headers = {"Connection": "keep-alive"}
        client.sendall(request_bytes(COMPLETIONS, SHORT | STREAM, headers, version="1.0"))
        received = receive(client)
    assert b"Content-Length" not in received
    assert received.endswith(b"data: [DONE]\n\n")


def test_a_request_sent_behind_another_waits_its_turn(server):
    with slot_taken(server):
        client = send(server, SHORT)
        await_metric(server, "requests_waiting", 1)
        client.sendall(request_bytes("/health", headers={"Connection": "close"}))
    with client:
        received = receive(client)
    assert received.index(b"text_completion") < received.index(b'{"status":"ok"}')


def test_a_queued_stream_gets_its_headers_and_keep_alives(server):
    with slot_taken(server):
        client = send(server, SHORT | STREAM)
        assert receive(client, b"\r\n\r\n").startswith(b"HTTP/1.1 200")
        for _ in range(3):
            assert b"data:" not in receive(client, b": keep-alive\n\n")
    with client:
        assert b"[DONE]" in receive(client, b"[DONE]")


def test_a_full_queue_is_a_retryable_refusal(server):
    with slot_taken(server):
        waiting = server.begin("POST", COMPLETIONS, SHORT)
        await_metric(server, "requests_waiting", 1)
        for body in SHORT, SHORT | STREAM:
            refused = server.post(COMPLETIONS, body)
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
            assert "queue is full" in refused.json()["error"]["message"]
        assert server.get("/health").status == 200
    with contextlib.closing(waiting):
        text = text_of(read_response(waiting.getresponse()))
    assert text == text_of(server.post(COMPLETIONS, SHORT))


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stage", ["waiting", "reading", "generating"])
def test_a_client_that_leaves_is_cancelled(server, stage, stream, reset):
    with slot_taken(server) if stage == "waiting" else contextlib.nullcontext():
        cancelled = server.metrics()["sluice_requests_cancelled_total"]
        body = long_prompt() if stage == "reading" else ENDLESS
        with send(server, body | {"stream": stream}) as client:
            await_metric(server, f"requests_{stage}", 1)
            if reset:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            start = len(server.log)
        await_metric(server, "requests_cancelled_total", cancelled + 1)
        server.wait_for_log(" 499: .*the client left", start)


def test_a_retry_finds_what_was_read_before_the_client_left(server):
    prompt = long_prompt()["prompt"]
    read = server.metrics()["sluice_read_tokens_total"]
    with send(server, SHORT | {"prompt": prompt}):
        wait_until(lambda: server.metrics()["sluice_read_tokens_total"] > read, "it is being read")
    await_metric(server, "slots_free", 1)
    done = int(server.metrics()["sluice_read_tokens_total"] - read)
    usage = server.post(COMPLETIONS, SHORT | {"prompt": prompt[: done + 1]}).json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == done


def test_a_client_may_leave_while_its_prompt_is_prepared(server):
    start = len(server.log)
    for _ in range(12):
        with server.connect() as client:
            client.sendall(request_bytes("/tokenize", {"content": "many words " * 20000}))
    server.wait_for_log("/tokenize 499: the client left", start)
    assert text_of(server.post(COMPLETIONS, SHORT))


def test_a_huge_prompt_holds_up_nobody(server):
    huge = server.begin("POST", COMPLETIONS, {"prompt": "many words " * 200000})
    start = len(server.log)
    assert server.post(COMPLETIONS, SHORT | {"max_tokens": 1}).status == 200
    with contextlib.closing(huge):
        assert read_response(huge.getresponse()).status == 400
    server.wait_for_log(" 400: ", start)
    assert re.findall(r" (200|400): ", "\n".join(server.log[start:]))[-2:] == ["200", "400"]


def test_a_client_that_does_not_read_is_dropped(start):
    wordy = "x" * 20000  # every event repeats the model's name
    with start("--alias", wordy) as server, server.connect_narrowly() as client:
        client.sendall(request_bytes(COMPLETIONS, ENDLESS | STREAM))
        server.wait_for_log(" 499: .*the client does not read")
        assert server.metrics()["sluice_requests_cancelled_total"] == 1
        assert b"[DONE]" not in receive(client)


def test_the_log_says_what_was_cached_and_where_a_prompt_diverged(server):
    first = [9] * 200
    text_of(server.post(COMPLETIONS, SHORT | {"prompt": first}))
    for ending in 1, 2:
        text_of(server.post(COMPLETIONS, SHORT | {"prompt": first[:150] + [ending] * 20}))
    server.wait_for_log(
        rf"^{HOST} POST {COMPLETIONS} 200: 128 of 170 tokens cached; diverged at token 150; "
        r"first token after [\d.]+ s; 4 generated at [\d.]+ tok/s(; \d of \d drafts accepted)?; "
        r"token limit$"
    )


def test_metrics_are_well_formed_and_count_a_request(server):
    before = server.metrics()
    text_of(server.post(COMPLETIONS, SHORT))
    after = server.metrics()
    expected = {
        "sluice_requests_finished_total": 1,
        "sluice_prompt_tokens_total": 3,
        "sluice_reply_tokens_total": 4,
        "sluice_time_to_first_token_seconds_count": 1,
        'sluice_request_seconds_bucket{le="+Inf"}': 1,
    }
    assert {name: after[name] - before[name] for name in expected} == expected

    text = server.get("/metrics").body.decode()
    types = dict(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
    for name in (sample.partition("{")[0] for sample in after):
        family = name if name in types else re.sub("_(bucket|sum|count)$", "", name)
        assert (types[family] == "counter") == name.endswith("_total")
        assert f"# HELP {family} " in text
    buckets = [value for name, value in after.items() if "request_seconds_bucket" in name]
    assert buckets == sorted(buckets)


def test_health_fails_while_a_step_overruns(start):
    with start("--health-timeout", 1e-6) as server:
        assert server.get("/health").status == 200
        with send(server, long_prompt()):
            wait_until(lambda: server.get("/health").body == b'{"status":"stalled"}', "it stalls")
        wait_until(lambda: server.get("/health").status == 200, "it recovers")


def test_a_state_that_is_not_finite_fails_its_own_request(start, model, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(model.read_bytes())
    reader = gguf.GGUFReader(path, "r+")
    next(each for each in reader.tensors if each.name == "token_embd.weight").data[99] = np.nan
    reader.data.flush()
    with start("--parallel", 1, model=path) as server:
        sound = text_of(server.post(COMPLETIONS, SHORT))
        whole = server.post(COMPLETIONS, SHORT | {"prompt": [99]})
        assert whole.status == 500
        assert "not finite" in whole.json()["error"]["message"]
        streamed = server.post(COMPLETIONS, SHORT | STREAM | {"prompt": [99]})
        assert "not finite" in streamed.events()[-1]["error"]["message"]
        assert text_of(server.post(COMPLETIONS, SHORT)) == sound
        assert server.get("/health").status == 200


def resident_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) << 10


def test_a_waiting_request_does_not_hold_its_parsed_body(start, program):
    if re.search(rb"__[at]san_init", Path(program).read_bytes()):
        pytest.skip("a sanitizer holds on to freed memory")
    body = {"messages": [{"role": "user", "content": "Hi"}], "metadata": {"a": [{}] * 10**6}}
    with start("--parallel", 1) as server, slot_taken(server), contextlib.ExitStack() as stack:
        before = resident_bytes(server)
        for _ in range(3):
            stack.callback(server.begin("POST", "/v1/chat/completions", body).close)
        await_metric(server, "requests_waiting", 3)
        assert resident_bytes(server) - before < 100 << 20  # one such tree takes over 200 MiB


def test_a_signal_drains(start):
    with start("--parallel", 1) as server, server.connect() as idle, server.connect() as late:
        with slot_taken(server):
            queued = server.begin("POST", COMPLETIONS, SHORT | STREAM)
            await_metric(server, "requests_waiting", 1)
            server.process.terminate()
            server.wait_for_log("draining; requests in progress: 2")
            with pytest.raises(ConnectionRefusedError):
                server.connect()
            idle.sendall(request_bytes("/health"))
            assert re.fullmatch(rb'(?s)HTTP/1.1 503 .*{"status":"draining"}', receive(idle))
            late.sendall(request_bytes(COMPLETIONS, SHORT))
            assert re.match(rb"(?s)HTTP/1.1 503 .*shutting down", receive(late))
        with contextlib.closing(queued):
            assert queued.getresponse().read().endswith(b"data: [DONE]\n\n")
        assert server.wait() == 0, server.log


def test_draining_answers_a_request_that_is_still_arriving(start):
    request = request_bytes(COMPLETIONS, SHORT, {"Expect": "100-continue"})
    head, gap, body = request.partition(b"\r\n\r\n")
    with start() as server, server.connect() as slow, server.connect() as quitter:
        for client in slow, quitter:
            client.sendall(head + gap)
            assert receive(client, gap).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        server.wait_for_log("draining")
        slow.sendall(body)
        assert re.match(rb"(?s)HTTP/1.1 503 .*shutting down", receive(slow))
        quitter.close()
        assert server.wait() == 0, server.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_stops_at_once(start, number):
    with start() as server, slot_taken(server):
        server.process.send_signal(number)
        server.wait_for_log("draining")
        server.process.send_signal(number)
        assert server.wait() == 128 + number
