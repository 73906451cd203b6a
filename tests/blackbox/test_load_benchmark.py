"""bench/serve.py: its arithmetic on replies with known times, and its client on a mock and on
the real server."""

import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from servebench import cases
from servebench.client import Client, Reply
from servebench.prompts import Prompts
from serving import HOST, serve

BENCHMARK = Path(__file__).parents[2] / "bench/serve.py"
MOST_LINES_PER_EVENT = 100


def benchmark(url, folder, *options):
    command = [sys.executable, BENCHMARK, url, "--json", folder / "report.json", *options]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    return result, json.loads((folder / "report.json").read_text())


class Mock(BaseHTTPRequestHandler):
    """Counts three tokens a word, replies at once, and puts `tokens_per_event` in each event."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        words = sum(len(message["content"].split()) for message in request["messages"])
        tokens = min(request["max_tokens"], request.get("ends_after", sys.maxsize))
        usage = {"prompt_tokens": 11 + 3 * words, "completion_tokens": tokens}
        events = [{"choices": [{"delta": {"role": "assistant", "content": ""}}]}]
        events += [{"choices": [{"delta": {"content": "a"}}]}] * (
            tokens // request.get("tokens_per_event", 1)
        )
        events += [{"choices": [{"delta": {}, "finish_reason": "length"}]}, {"usage": usage}]
        self.send_response(request.get("status", 200))
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def mock():
    with ThreadingHTTPServer((HOST, 0), Mock) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://{HOST}:{server.server_port}/v1/"
        server.shutdown()


def test_the_decode_rate_counts_only_the_time_in_which_all_streams_run():
    early = Reply(arrivals=[0, 4, 5, 6, 7, 8], tokens=6)
    late_in_pairs = Reply(arrivals=[4, 6, 8, 20], tokens=8)
    assert cases.decode_rate([early, late_in_pairs]) == 2
    assert cases.decode_rate([early, Reply(arrivals=[9, 10], tokens=2)]) is None


def test_a_stall_counts_when_it_only_overlaps_the_long_prompt():
    replies = [Reply(arrivals=[0, 10, 13, 14, 19, 40])]
    assert cases.gaps(replies, 11, 15) == [3, 1, 5]
    assert cases.milliseconds([3, 1, 5]) == {"median": 3000, "p99": 5000, "max": 5000}


def test_sizes_and_counts_come_from_usage(mock, tmp_path):
    options = "--model", "m", "--streams", 2, "--set", '{"tokens_per_event": 4}'
    result, report = benchmark(mock, tmp_path, *options, "--cases", "throughput", "turn")
    assert result.returncode == 0, result.stderr
    assert report["throughput"][0]["prompt_tokens"] == 512
    assert report["throughput"][0]["events_per_token"] == 0.25
    assert report["turn"]["prompt_tokens"] == 32768
    assert report["turn"]["added_tokens"] == 99
    assert "not reported" in result.stdout


def lines_run_by(coroutine):
    """Lines of Python, in this thread alone: the mock's are not counted."""
    lines = 0

    def count(_frame, event, _argument):
        nonlocal lines
        lines += event == "line"
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        asyncio.run(coroutine)
    finally:
        sys.settrace(before)
    return lines


def test_the_client_does_little_for_each_event(mock):
    """One thread serves all streams, so a busy client would measure itself."""
    client, streams, tokens = Client(mock, None, {}), 4, 3000
    prompts = asyncio.run(Prompts.measure(client))
    lines = lines_run_by(cases.throughput(client, prompts, streams, 512, tokens))
    assert 1 < lines / (streams * tokens) < MOST_LINES_PER_EVENT


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"ends_after": 9}, "ignore_eos"), ({"status": 503}, "answered 503"), ({}, "a stream ended")],
)
def test_a_run_that_would_mislead_fails(mock, tmp_path, settings, words):
    options = "--model", "m", "--set", json.dumps(settings), "--stall-streams", 2
    result, report = benchmark(mock, tmp_path, *options, "--cases", "stall")
    assert result.returncode == 1
    assert words in report["error"]
    assert result.stderr.count("\n") == 1


def test_every_case_runs_on_the_real_server(program, make_model, tmp_path):
    model = make_model("tiny", layers=2, attention_interval=2, hidden=32, ffn=32, value_heads=2)
    sizes = "--prompt-tokens", 40, "--reply-tokens", 24, "--long-tokens", 400, "--turn-tokens", 60
    with serve(program, model, "--parallel", 3, "-c", 8192, "-t", 1) as server:
        result, report = benchmark(
            server.url, tmp_path, *sizes, "--streams", 2, "--stall-streams", 2
        )
    assert result.returncode == 0, result.stderr
    assert report["throughput"][0]["overall_tokens_per_second"] > 0
    assert report["turn"]["prompt_tokens"] == pytest.approx(400, abs=15)
    assert report["turn"]["most_tokens_read"] < report["turn"]["prompt_tokens"] / 2
    assert report["stall"]["between_tokens_ms"]["max"] > 0
