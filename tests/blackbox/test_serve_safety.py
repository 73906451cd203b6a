"""`sluice serve` is safe by default: keys, web pages, and the limits on what a client may send."""

import contextlib
import json
import select
import time

import pytest

from serving import HOST, receive, request_bytes, serve, wait_until

MIB = 1 << 20
TEXT = {"content": "hello"}
END = b"\r\n\r\n"
PAGE = "https://app.example"


@pytest.fixture(scope="module")
def start(program, device, tiny_model):
    def start(*options, env=None):
        sizes = "-c", 2048, "--parallel", 1, "--snapshot-memory", "8M", "-t", 1
        return serve(program, tiny_model, *sizes, *options, device=device, env=env)

    return start


@pytest.fixture(scope="module")
def server(start):
    with start() as server:
        yield server


@pytest.fixture(scope="module")
def opened(start):
    """With more let in than by default, and smaller limits."""
    lists = "--cors-origins", f"http://other.example:81,{PAGE}", "--allowed-hosts", "llm.example"
    with start(*lists, "--max-body", "1M", "--max-connections", 24) as server:
        yield server


@pytest.fixture(scope="module")
def locked(start, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text("# a comment\nfirst-in-file\r\n\nsecond-in-file\n")
    options = "--api-key", "from-flag", "--api-key-file", keys, "--cors-origins", "*"
    with start(*options, "--timeout", 1, env={"SLUICE_API_KEY": "from-variable"}) as server:
        yield server


def message_of(response, status):
    assert response.status == status, response.body
    return response.json()["error"]["message"]


# Keys


@pytest.mark.parametrize("key", ["from-flag", "first-in-file", "second-in-file", "from-variable"])
def test_every_key_opens(locked, key):
    assert locked.post("/tokenize", TEXT, {"Authorization": f"Bearer {key}"}).status == 200
    assert locked.post("/tokenize", TEXT, {"X-Api-Key": key}).status == 200


@pytest.mark.parametrize("key", ["", "from-fla", "from-flagfrom-flag", "FROM-FLAG", "# a comment"])
def test_other_keys_do_not(locked, key):
    response = locked.post("/tokenize", TEXT, {"Authorization": f"Bearer {key}"})
    assert "API key" in message_of(response, 401)
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_only_health_needs_no_key(locked):
    assert locked.get("/health").status == 200
    for path in "/metrics", "/v1/models", "/v1/models/x", "/nowhere", "/health/../metrics":
        assert locked.get(path).status == 401
    for path in "/tokenize", "/v1/completions", "/v1/chat/completions":
        assert locked.post(path, TEXT).status == 401


def test_keys_stay_out_of_the_log(locked):
    locked.get("/logged?key=from-flag", {"Authorization": "Bearer from-flag-mistyped"})
    locked.wait_for_log("/logged 401")
    assert "from-flag" not in "\n".join(locked.log)


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        (["--api-key", ""], {}, "key is empty"),
        (["--api-key", "one,"], {}, "key is empty"),
        ([], {"SLUICE_API_KEY": ""}, "key is empty"),
        (["--api-key-file", "-"], {}, "holds no key"),
        (["--api-key-file", "missing.txt"], {}, "missing.txt: No such file"),
        (["--cors-origins", "app.example"], {}, "'app.example' is no origin"),
        (["--cors-origins", f"{PAGE}/"], {}, "is no origin"),
        (["--allowed-hosts", "llm.example:80"], {}, "is no host name"),
        (["--max-body", "65M"], {}, "at most 64 MiB"),
        (["--max-connections", 2**31 - 1], {}, "ulimit -n"),
        (["--port", 65536], {}, "0 to 65535"),
    ],
)
def test_a_setting_that_cannot_work_stops_the_start(sluice, options, env, cause):
    result = sluice("serve", "missing.gguf", "--port", 0, *options, env=env, check=False)
    assert result.returncode != 0
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


# Web pages


@pytest.mark.parametrize("origin", [PAGE, "null", "http://localhost:1", f"http://{HOST}"])
def test_another_sites_simple_post_does_no_work(server, origin):
    headers = {"Origin": origin, "Content-Type": "text/plain"}
    response = server.post("/v1/completions", {"prompt": "hi", "max_tokens": 1}, headers)
    assert "--cors-origins" in message_of(response, 403)
    assert "Access-Control-Allow-Origin" not in response.headers
    assert server.request("OPTIONS", "/v1/completions", None, {"Origin": origin}).status == 403
    assert server.metrics()["sluice_steps_total"] == 0


def test_the_servers_own_origin_may_call(server):
    assert server.post("/tokenize", TEXT, {"Origin": server.url}).status == 200


@pytest.mark.parametrize("name", ["rebound.example", "localhost.example", f"{HOST}.example"])
def test_a_rebound_name_is_refused(server, name):
    host = f"{name}:{server.port}"
    response = server.post("/tokenize", TEXT, {"Host": host, "Origin": f"http://{host}"})
    assert "--allowed-hosts" in message_of(response, 403)
    assert server.get("/v1/models", {"Host": host}).status == 403


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:80", "[::1]:80", "llm.example:443"])
def test_known_names_are_served(opened, host):
    assert opened.get("/v1/models", {"Host": host}).status == 200


def test_with_a_key_any_name_is_served(locked):
    assert locked.get("/v1/models", {"Host": "a.example", "X-Api-Key": "from-flag"}).status == 200


def test_listed_names_are_enforced_with_a_key_too(start):
    with start("--api-key", "key", "--allowed-hosts", "llm.example") as server:
        assert server.get("/health", {"Host": "a.example"}).status == 403


def test_a_listed_origin_may_call(opened):
    asked = opened.request("OPTIONS", "/tokenize", None, {"Origin": PAGE})
    assert asked.status == 204
    assert "Authorization" in asked.headers["Access-Control-Allow-Headers"]
    stream = {"prompt": "hi", "max_tokens": 1, "stream": True}
    for response in asked, opened.post("/v1/completions", stream, {"Origin": PAGE}):
        assert response.headers["Access-Control-Allow-Origin"] == PAGE
    assert opened.post("/tokenize", TEXT, {"Origin": f"{PAGE}.example"}).status == 403


def test_any_origin_still_needs_the_key(locked):
    assert locked.request("OPTIONS", "/tokenize", None, {"Origin": PAGE}).status == 204
    response = locked.post("/tokenize", TEXT, {"Origin": PAGE})
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (401, "*")


# A client's text


def test_a_clients_text_stays_text_in_the_log(server):
    name = "forged\n200: \x1b[2J\x9b\u202e%s%n"
    assert "forged" in message_of(server.post("/tokenize", TEXT | {name: 1}), 400)
    server.wait_for_log(r"400: .*forged.*200: .*\\xc2\\x9b\\xe2\\x80\\xae%s%n")
    response = server.get("/health", {"Origin": "http://\x1b[2J\xff"})
    assert "http://\x1b[2J?" in message_of(response, 403)
    server.wait_for_log(r"http://\\x1b\[2J")
    assert all(line.isascii() and line.isprintable() for line in server.log[2:])


def test_a_path_that_is_no_text_is_refused(server):
    assert "not UTF-8" in message_of(server.get("/v1/models/%ff"), 400)


# Limits


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "no body"),
        (b"[]", "must be a JSON object"),
        (b'{"content": ', "not valid JSON at byte 12"),
        (b'{"content": "\xff"}', "not valid JSON"),
        (b"[" * MIB, "nested more than 128 deep"),
        (b'{"a": [' + b"0," * 3 * MIB + b"0]}", "more than 2097152 values"),
    ],
    ids=range(6),
)
def test_a_bad_body_is_named(server, body, cause):
    assert cause in message_of(server.post("/tokenize", body), 400)


def test_a_large_body_is_refused_before_it_is_sent(server):
    with server.connect() as client:
        client.sendall(request_bytes("/tokenize", TEXT, {"Content-Length": 32 * MIB + 1}))
        assert receive(client).startswith(b"HTTP/1.1 413")


def test_a_client_that_sends_it_anyway_still_gets_the_refusal(opened):
    body = json.dumps(TEXT).encode()
    assert opened.post("/tokenize", body.ljust(MIB)).status == 200
    assert opened.post("/tokenize", body.ljust(MIB + 1)).status == 413
    assert opened.post("/tokenize", body.ljust(16 * MIB)).status == 413


def test_chunked_bodies_are_read_and_limited(opened):
    def post(*chunks):
        with contextlib.closing(opened.begin("GET", "/health")) as connection:
            connection.getresponse().read()
            connection.request("POST", "/tokenize", iter(chunks))
            return connection.getresponse().status

    assert post(b'{"content": ', b'"hello"}') == 200
    assert post(*[b" " * (MIB // 4)] * 5) == 413


def test_a_client_that_asks_first_is_told_to_go_on(server):
    head, gap, body = request_bytes("/tokenize", TEXT, {"Expect": "100-continue"}).partition(END)
    with server.connect() as client:
        client.sendall(head + gap)
        assert receive(client, END).startswith(b"HTTP/1.1 100")
        client.sendall(body)
        assert receive(client, b"]}").startswith(b"HTTP/1.1 200")


def test_large_headers_are_refused(server):
    assert server.get("/health", {"X-Padding": "x" * 60000}).status == 200
    assert server.get("/health", {"X-Padding": "x" * 70000}).status == 400


def connections(server):
    return server.metrics({"X-Api-Key": "from-flag"})["sluice_connections"] - 1


def test_connections_are_limited(opened):
    wait_until(lambda: connections(opened) == 0, "earlier clients have gone")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(opened.connect()) for _ in range(24)]
        refused = opened.post("/tokenize", TEXT)
        assert "limit of connections" in message_of(refused, 503)
        assert refused.headers["Retry-After"] == "1"
        clients[-1].sendall(request_bytes("/health"))
        assert b'"ok"' in receive(clients[-1], b"}")
    wait_until(lambda: opened.get("/health").status == 200, "there is room again")
    assert opened.metrics()["sluice_connections_refused_total"] >= 1


def test_unfinished_bodies_are_limited_in_their_sum(opened):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(opened.connect()) for _ in range(20)]
        for client in clients:
            client.sendall(request_bytes("/tokenize", {"content": "x" * (MIB - 20)})[:-1])
        answered = wait_until(lambda: select.select(clients, [], [], 0)[0], "one is refused")
        assert receive(answered[0]).startswith(b"HTTP/1.1 503")
        assert opened.get("/health").status == 200


def test_idle_and_slow_clients_are_dropped(locked):
    began = time.monotonic()
    with locked.connect() as silent, locked.connect() as done, locked.connect() as slow:
        done.sendall(request_bytes("/health"))
        slow.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        while not select.select([slow], [], [], 0.1)[0]:
            slow.sendall(b"x")
            assert time.monotonic() - began < 30
        assert time.monotonic() - began >= 1
        assert receive(slow) == receive(silent) == b""
        assert receive(done).endswith(b'{"status":"ok"}')


def test_a_reply_that_is_not_read_times_out(locked):
    body = {"content": "1" * 50000, "with_pieces": True}
    with locked.connect_narrowly() as client:
        client.sendall(request_bytes("/tokenize", body, {"X-Api-Key": "from-flag"}))
        locked.wait_for_log("200: 50000 tokens")
        wait_until(lambda: connections(locked) == 0, "the client is dropped")
        assert not receive(client).endswith(b"]}")


def test_the_values_in_tools_are_limited(server):
    tools = [{"function": {"name": "f", "parameters": {"enum": [0] * 65532}}}]
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools}
    message = message_of(server.post("/v1/chat/completions", body), 400)
    assert message == "the tools have 65537 JSON values; the limit is 65536"


def test_the_default_connections_fit_the_limit_on_files(program, tiny_model, tmp_path):
    limited = tmp_path / "limited"
    limited.write_text('#!/bin/sh\nulimit -n 1024 && exec "$PROGRAM" "$@"\n')
    limited.chmod(0o700)
    with serve(limited, tiny_model, "-c", 256, env={"PROGRAM": str(program)}) as server:
        server.wait_for_log("at most 832 connections; raise 'ulimit -n'")
        assert server.get("/health").status == 200
