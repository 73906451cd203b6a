"""Starts a small server on a tiny model with random weights, and sends it a seeded mix of valid,
malformed, oversized and abandoned requests, more than it can hold.

Every answer must be the expected one, and equal requests must get equal replies. Afterwards every
slot and page must be free, and the server must end cleanly, which a sanitizer's finding prevents.
Half of the requests go to a server with drafts of a fixed length, and half to one that chooses.
The second takes over the first one's cache folder.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import bodies
import clients
from modelkit.gguf_file import write_gguf
from modelkit.shape import SHAPES
from modelkit.synthetic import synthesize
from serving import Server, serve, wait_until

CLIENTS = 10
BACK_OFF_SECONDS = 0.1
SECONDS_PER_REQUEST = 2  # at most, on average
SHAPE = replace(
    SHAPES["tiny"],
    **{"layers": 2, "attention_interval": 2, "hidden": 32, "ffn": 32, "vocab": 300},
    **{"heads": 1, "kv_heads": 1, "head_width": 32, "rotary_width": 8},
    **{"key_heads": 1, "value_heads": 1, "mtp": True},
)
LIMITS = {
    "-c": bodies.CONTEXT,
    "--pool": bodies.CONTEXT,
    "--parallel": clients.SLOTS,
    "--queue": clients.QUEUE,
    "--snapshot-memory": "1M",
    "--cache-size": "4M",
    "--max-body": f"{clients.MAX_BODY >> 20}M",
    "--max-connections": clients.MAX_CONNECTIONS,
    "--timeout": 3,
    "--sse-ping-interval": 0.02,
}
DRAFTS = [5, "auto"]
# ThreadSanitizer cannot see how libgomp's threads synchronize, so there is one thread to compute.
ONE_THREAD = ["-t", 1]
SANITIZERS = {"TSAN_OPTIONS": "halt_on_error=1", "UBSAN_OPTIONS": "print_stacktrace=1"}
# A run in which one of these stayed 0 did not test what it claims to.
PRESSURES = [
    "sluice_requests_finished_total",
    "sluice_requests_cancelled_total",
    "sluice_requests_set_aside_total",
    "sluice_cached_tokens_total",
    "sluice_evicted_pages_total",
    "sluice_evicted_snapshots_total",
    "sluice_cache_dir_tokens_total",
    'sluice_http_responses_total{code="503"}',
    'sluice_accepted_tokens_total{drafter="mtp"}',
    'sluice_accepted_tokens_total{drafter="lookup"}',
]


@dataclass
class Soak:
    server: Server
    seed: str
    deadline: float
    replies: dict  # of all servers

    def send(self, number):
        """A request that is turned away is sent again, so that each is really tried."""
        kinds, weights = zip(*clients.WEIGHTS.items(), strict=True)
        while time.monotonic() < self.deadline:
            rng = random.Random(f"{self.seed} {number}")
            # Even a short run has every kind.
            client = kinds[number] if number < len(kinds) else rng.choices(kinds, weights)[0]
            try:
                if (outcome := client(self, rng)) != clients.BUSY:
                    return f"{client.__name__}: {outcome}"
            except Exception as error:
                error.add_note(f"in request {number}, {client.__name__}")
                raise
            time.sleep(BACK_OFF_SECONDS)
        raise TimeoutError(f"request {number} was not served in time")


def idle_metrics(server):
    """The metrics, once nothing is held for any client but the one that asks for them."""

    def when_idle():
        now = server.metrics()
        busy = now["sluice_requests_waiting"] or now["sluice_slots_free"] < now["sluice_slots"]
        return not busy and now["sluice_connections"] == 1 and now

    now = wait_until(when_idle, "every slot and connection is free")
    assert now["sluice_pages_free"] + now["sluice_pages_cached"] == now["sluice_pages"], now
    assert now["sluice_requests_failed_total"] == now["sluice_cache_dir_faults_total"] == 0, now
    assert now["sluice_cache_dir_bytes"] <= now["sluice_cache_dir_limit_bytes"], now
    return now


def fill_the_pool(server):
    """Only if the cache gives back every page can one request have them all."""
    body = {"prompt": [9] * (bodies.CONTEXT - 8), "max_tokens": 8, "ignore_eos": True}
    assert server.post(bodies.COMPLETION, body).json()["usage"]["total_tokens"] == bodies.CONTEXT


def soak(server, requests, seed, replies):
    """Returns how often each outcome came, and how high each of PRESSURES rose."""
    run = Soak(server, seed, time.monotonic() + SECONDS_PER_REQUEST * requests, replies)
    clients.burst(run, random.Random(seed))  # alone, it is sure to outgrow the pool and the queue
    with ThreadPoolExecutor(CLIENTS) as threads:
        tally = Counter(threads.map(run.send, range(requests)))
    metrics = idle_metrics(server)
    fill_the_pool(server)
    idle_metrics(server)
    assert server.process.poll() is None, "the server has ended"
    return tally + Counter({name: int(metrics.get(name, 0)) for name in PRESSURES})


def report(tally):
    for what, count in sorted(tally.items()):
        print(f"{count:8}  {what}")
    for name in PRESSURES:
        assert tally[name], f"{name} stayed 0: send more requests"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="a build of sluice, best with a sanitizer")
    parser.add_argument("--requests", type=int, default=5000, help="(5000)")
    parser.add_argument("--seed", type=int, default=1, help="(1)")
    options = parser.parse_args()
    began, limits = time.monotonic(), [word for limit in LIMITS.items() for word in limit]
    tally, replies = Counter(), {}
    with tempfile.TemporaryDirectory() as scratch:
        model = write_gguf(synthesize(SHAPE), Path(scratch) / "narrow.gguf")
        for index, draft in enumerate(DRAFTS):
            flags = *limits, *ONE_THREAD, "--draft", draft, "--cache-dir", Path(scratch) / "cache"
            share = (options.requests + index) // len(DRAFTS)
            with serve(options.program, model, *flags, env=SANITIZERS) as server:
                tally += soak(server, share, f"{options.seed} {draft}", replies)
    report(tally)
    seconds = time.monotonic() - began
    print(f"{options.requests} requests in {seconds:.0f} s; all was freed, and the exit was clean")


if __name__ == "__main__":
    main()
