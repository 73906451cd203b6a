#!/usr/bin/env python3
"""Measures a local OpenAI-style server under load. It needs only Python's standard library.

  throughput  requests arrive together: tokens a second, time to first token, time between tokens
  turn        the time to first token of a short turn that is added to a long, cached chat
  stall       the time between the tokens of running streams while a long prompt is read

The server must honour ignore_eos and report usage. Its context must hold the long prompt and
its turns, and it must run all the streams and the long prompt at once. A server that speculates is
measured with its speculation, which greedy replies that loop flatter: for plain decode, start
`sluice serve` with --draft 0.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from servebench import cases, report
from servebench.client import BenchmarkError, Client, Json
from servebench.prompts import Prompts

CASES = ("throughput", "turn", "stall")


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def counts(text: str) -> list[int]:
    return [count(item) for item in text.split(",")]


def json_object(text: str) -> Json:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("url", help="such as http://127.0.0.1:8080")
    add("--cases", nargs="+", choices=CASES, default=CASES, help="(all)")
    add("--streams", type=counts, default=[1, 32], metavar="N,N", help="for throughput (1,32)")
    for name, default, meaning in (
        ("--prompt-tokens", 512, "in each stream's prompt"),
        ("--reply-tokens", 256, "in each reply, for throughput"),
        ("--long-tokens", 32768, "in the long prompt"),
        ("--turn-tokens", 100, "that a turn adds"),
        ("--stall-streams", 8, "that run beside the long prompt"),
        ("--timeout", 600, "seconds for the whole run"),
    ):
        add(name, type=count, default=default, metavar="N", help=f"{meaning} ({default})")
    add("--model", help="(the first that the server lists)")
    add("--api-key")
    add("--set", type=json_object, default={}, metavar="JSON", help="more fields for each request")
    add("--json", type=Path, metavar="FILE", help="also write the figures there")
    return parser.parse_args()


async def measure(options: argparse.Namespace, results: Json) -> None:
    client = Client(options.url, options.api_key, options.set)
    results["model"] = client.settings["model"] = options.model or await client.first_model()
    prompts = await Prompts.measure(client)
    short, long = options.prompt_tokens, options.long_tokens
    if "throughput" in options.cases:
        for streams in options.streams:
            row = await cases.throughput(client, prompts, streams, short, options.reply_tokens)
            results.setdefault("throughput", []).append(row)
    if "turn" in options.cases:
        results["turn"] = await cases.cached_turn(client, prompts, long, options.turn_tokens)
    if "stall" in options.cases:
        results["stall"] = await cases.stall(client, prompts, options.stall_streams, short, long)


def main() -> str | None:
    """What was measured before a failure is still reported."""
    options = parse_options()
    results: Json = {"url": options.url}
    try:
        asyncio.run(asyncio.wait_for(measure(options, results), options.timeout))
    except TimeoutError:
        results["error"] = f"not done after {options.timeout} seconds"
    except (BenchmarkError, OSError) as error:
        results["error"] = str(error)
    except (EOFError, LookupError, ValueError) as error:
        results["error"] = f"cannot read the server's answer: {error!r}"
    if results.keys() & CASES:
        print(*report.lines(results), sep="\n")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    return f"{options.url}: {results['error']}" if "error" in results else None


if __name__ == "__main__":
    sys.exit(main())
