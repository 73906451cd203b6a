#!/usr/bin/env python3
"""Runs `sluice run` with and without speculation, and reports acceptance and speed.

The runs are interleaved, so that a machine's drift falls on all alike, and every one must give
the tokens of plain decode. Replies are greedy. What follows -- goes to every run, as in
`-- --temp 0.7 --no-think`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PROSE = "Explain to a curious child how a river shapes its valley, and why it bends."
CODE_EDIT = '''Rename `items` to `orders` in this code. Reply with the whole new code and no more.

def summarize(items, tax_rate=0.2):
    """Returns the count, the total with tax, and the dearest entry."""
    if not items:
        return {"count": 0, "total": 0.0, "dearest": None}
    total = 0.0
    dearest = items[0]
    for entry in items:
        if entry["quantity"] < 0:
            raise ValueError(f"negative quantity in {entry['name']}")
        total += entry["price"] * entry["quantity"]
        if entry["price"] > dearest["price"]:
            dearest = entry
    return {"count": len(items), "total": round(total * (1 + tax_rate), 2), "dearest": dearest}


def report(items):
    summary = summarize(items)
    lines = [f"{entry['name']:20} {entry['quantity']:4} {entry['price']:8.2f}" for entry in items]
    lines.append(f"{summary['count']} entries come to {summary['total']:.2f}")
    return "\\n".join(lines)
'''
DRAFTERS = ("auto", "mtp", "dflash", "lookup")

# No token comes twice, so a random model cannot fall into a loop that lookup would win. Greedy
# decoding leaves no noise for a drafter to share.
REJECTING = ["--presence-penalty", "100", "--ignore-eos"]
MOST_ACCEPTED_BY_CHANCE = 0.01  # of a reply's tokens


class BenchmarkError(Exception):
    """A run cannot give a true figure. The message says why."""


@dataclass
class Case:
    drafter: str
    flags: list[str]
    replies: list[Json] = field(default_factory=list)
    first_position: Json | None = None  # a reply with drafts of one token

    @property
    def speeds(self) -> list[float]:
        return [reply["timings"]["decode_tokens_per_second"] for reply in self.replies]


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model")
    add("--sluice", default=os.environ.get("SLUICE", "build/sluice"), help="($SLUICE, or ours)")
    add("--device", default="auto", help="(auto)")
    add("--draft-model", metavar="MODEL", help="a DFlash drafter")
    add("--drafters", nargs="+", choices=DRAFTERS, help="(auto, and each that there is)")
    add("--draft", default="auto", metavar="N", help="the length of the timed drafts (auto)")
    add("-f", "--files", nargs="+", type=Path, help="a prompt each (prose, and a code edit)")
    add("-n", "--tokens", type=count, default=256, metavar="N", help="of a reply, at most (256)")
    add("-r", "--repeats", type=count, default=3, metavar="N", help="timed runs of each case (3)")
    add("--rejected", action="store_true", help="on random weights: see that drafts are rejected")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:end], argparse.Namespace(extra=words[end + 1 :]))


def sluice(options: argparse.Namespace, command: str, flags: list[str], text: str = "") -> Json:
    words = [options.sluice, command, options.model, "--device", options.device, "--json", *flags]
    done = subprocess.run(words, input=text, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise BenchmarkError(cause or f"sluice ended with status {done.returncode}")
    result: Json = json.loads(done.stdout)
    return result


def drafters_at_hand(options: argparse.Namespace) -> list[str]:
    has_mtp = sluice(options, "inspect", [])["shape"]["mtp_layers"]
    present = {"mtp": has_mtp, "dflash": options.draft_model}
    return [name for name in DRAFTERS if present.get(name, True)]


def flags_of(options: argparse.Namespace, drafter: str) -> list[str]:
    uses_file = options.draft_model and drafter in ("auto", "dflash")
    file = ["--draft-model", options.draft_model] if uses_file else []
    return ["--drafter", drafter, "--draft", options.draft, *file]


def measure(options: argparse.Namespace, drafters: list[str], prompt: str) -> list[Case]:
    """The first case is plain decode."""
    shared = ["-f", "-", "-n", str(options.tokens), "--temp", "0", "--seed", "1"]
    shared += [*(REJECTING if options.rejected else []), *options.extra]
    plain = Case("none", ["--draft", "0"])
    cases = [plain, *(Case(name, flags_of(options, name)) for name in drafters)]

    def run(flags: list[str]) -> Json:
        reply = sluice(options, "run", shared + flags, prompt)
        if len(reply["tokens"]) < 2:
            raise BenchmarkError("a reply of one token has no decode to time")
        if plain.replies and reply["tokens"] != plain.replies[0]["tokens"]:
            raise BenchmarkError(f"the tokens with {' '.join(flags)} differ from plain decode's")
        return reply

    for _ in range(options.repeats):
        for case in cases:
            case.replies.append(run(case.flags))
    for case in cases[1:]:
        case.first_position = run([*case.flags, "--draft", "1"])
    return cases


def acceptance(replies: list[Json]) -> str:
    accepted, drafted = (sum(reply[key] for reply in replies) for key in ("accepted", "drafted"))
    return f"{accepted} of {drafted} ({accepted / drafted:.0%})" if drafted else "no drafts"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report(name: str, cases: list[Case]) -> None:
    plain = cases[0]
    tokens = len(plain.replies[0]["tokens"])
    for case in cases:
        first = acceptance([case.first_position] if case.first_position else [])
        speed = statistics.median(case.speeds)
        spread = (max(case.speeds) - min(case.speeds)) / speed
        gain = speed / statistics.median(plain.speeds) - 1
        speeds = f"{speed:,.1f}", f"{spread:.1%}", f"{gain:+.1%}"
        print_row(name, tokens, case.drafter, acceptance(case.replies), first, *speeds)


def check_rejected(cases: list[Case]) -> None:
    for case in cases:
        for reply in case.replies:
            if reply["accepted"] > MOST_ACCEPTED_BY_CHANCE * len(reply["tokens"]):
                raise BenchmarkError(f"--rejected, but {case.drafter} had {acceptance([reply])}")


def compare(options: argparse.Namespace) -> None:
    given = {str(path): path.read_text(encoding="utf-8") for path in options.files or []}
    drafters = options.drafters or drafters_at_hand(options)
    heads = "Accepted in all runs", "At the first position", "tok/s", "Spread", "Gain"
    print_row("Prompt", "Tokens", "Drafter", *heads)
    print_row("---", "---:", "---", *["---:"] * len(heads))
    for name, prompt in (given or {"prose": PROSE, "code edit": CODE_EDIT}).items():
        cases = measure(options, drafters, prompt)
        report(name, cases)
        if options.rejected:
            check_rejected(cases)
    print(f"\nMedians of {options.repeats} runs. Every run gave the tokens of plain decode.")


def main() -> str | None:
    try:
        compare(parse_options())
    except (BenchmarkError, OSError, UnicodeError) as error:
        return str(error)
    return None


if __name__ == "__main__":
    sys.exit(main())
