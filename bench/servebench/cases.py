"""The three measurements. Each returns its figures under their keys in the JSON report."""

import asyncio
import math
import time
from collections.abc import Iterable
from itertools import pairwise
from statistics import median_low

from .client import BenchmarkError, Client, Json, Reply
from .prompts import Prompts

TURNS = 5
FEW_TOKENS = 4
STALLED_TOKENS = 4096  # a running stream must outlast the long prompt
POLL_SECONDS = 0.01


def milliseconds(seconds: Iterable[float]) -> Json | None:
    ordered = sorted(seconds)
    if not ordered:
        return None
    ranks = {"median": 0.5, "p99": 0.99, "max": 1.0}
    return {
        name: round(1e3 * ordered[math.ceil(rank * len(ordered)) - 1], 2)
        for name, rank in ranks.items()
    }


def gaps(replies: list[Reply], start: float = 0, end: float = math.inf) -> list[float]:
    """The times between tokens that overlap the span from `start` to `end`."""
    pairs = (pair for reply in replies for pair in pairwise(reply.arrivals))
    return [later - earlier for earlier, later in pairs if later > start and earlier < end]


def decode_rate(replies: list[Reply]) -> float | None:
    """Tokens a second, from when the last stream began until the first one ended.

    Only a reply's total is known, so its tokens are taken to be spread evenly over its events.
    """
    start = max(reply.arrivals[0] for reply in replies)
    end = min(reply.arrivals[-1] for reply in replies)
    if end <= start:
        return None
    tokens = sum(
        reply.tokens / len(reply.arrivals) * sum(start < at <= end for at in reply.arrivals)
        for reply in replies
    )
    return round(tokens / (end - start), 1)


async def throughput(
    client: Client, prompts: Prompts, streams: int, prompt_tokens: int, tokens: int
) -> Json:
    """`streams` requests arrive together, each with a prompt of its own."""
    await asyncio.gather(*(client.chat(prompts.chat(0), FEW_TOKENS) for _ in range(streams)))
    chats = [prompts.chat(prompt_tokens) for _ in range(streams)]
    began, cpu = time.perf_counter(), time.process_time()
    replies = await asyncio.gather(*(client.chat(chat, tokens) for chat in chats))
    seconds = time.perf_counter() - began
    return {
        "streams": streams,
        "prompt_tokens": median_low(reply.prompt_tokens for reply in replies),
        "reply_tokens": tokens,
        "decode_tokens_per_second": decode_rate(replies),
        "overall_tokens_per_second": round(streams * tokens / seconds, 1),
        "first_token_ms": milliseconds(reply.wait for reply in replies),
        "between_tokens_ms": milliseconds(gaps(replies)),
        "events_per_token": round(sum(len(r.arrivals) for r in replies) / (streams * tokens), 3),
        "client_cpu_share": round((time.process_time() - cpu) / seconds, 3),
    }


async def cached_turn(client: Client, prompts: Prompts, long_tokens: int, added: int) -> Json:
    """A long chat is read once, and then grows by a few short turns."""
    chat = prompts.chat(long_tokens)
    replies = [await client.chat(chat, FEW_TOKENS)]
    for _ in range(TURNS):
        chat += prompts.turn(added)
        replies.append(await client.chat(chat, FEW_TOKENS))
    cold, *turns = replies
    read = [t.prompt_tokens - t.cached_tokens for t in turns if t.cached_tokens is not None]
    return {
        "prompt_tokens": cold.prompt_tokens,
        "cold_first_token_ms": round(1e3 * cold.wait, 2),
        "turns": TURNS,
        "added_tokens": median_low(b.prompt_tokens - a.prompt_tokens for a, b in pairwise(replies)),
        "most_tokens_read": max(read, default=None),
        "first_token_ms": milliseconds(turn.wait for turn in turns),
    }


async def all_flowing(replies: list[Reply], tasks: list[asyncio.Task[Reply]], after: float) -> None:
    """Waits until every stream has had a few tokens since `after`."""
    while not all(
        sum(at > after for at in r.arrivals[-FEW_TOKENS:]) == FEW_TOKENS for r in replies
    ):
        for task in (await asyncio.wait(tasks, timeout=POLL_SECONDS))[0]:
            task.result()
            raise BenchmarkError("a stream ended before it could be seen beside the long prompt")


async def stall(
    client: Client, prompts: Prompts, streams: int, prompt_tokens: int, long_tokens: int
) -> Json:
    """A long prompt arrives while `streams` replies are being generated."""
    long_chat = prompts.chat(long_tokens)
    replies = [Reply() for _ in range(streams)]
    tasks = [
        asyncio.create_task(client.chat(prompts.chat(prompt_tokens), STALLED_TOKENS, r))
        for r in replies
    ]
    try:
        await all_flowing(replies, tasks, 0)
        long = await client.chat(long_chat, 1)
        await all_flowing(replies, tasks, long.arrivals[0])
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return {
        "streams": streams,
        "prompt_tokens": long.prompt_tokens,
        "first_token_ms": round(1e3 * long.wait, 2),
        "between_tokens_ms": milliseconds(gaps(replies, long.sent, long.arrivals[0])),
    }
