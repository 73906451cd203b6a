"""The JSON report as text."""

from collections.abc import Iterator

from .client import Json

BUSY_CLIENT = 0.8
FEW_EVENTS = 0.9


def spread(times: Json | None) -> str:
    return " / ".join(f"{value:.1f}" for value in times.values()) if times else "-"


def throughput_lines(rows: list[Json]) -> Iterator[str]:
    layout = "{:>7} {:>7} {:>6} {:>13} {:>14} {:>27} {:>23}"
    rates, times = ("decode tok/s", "overall tok/s"), ("first token, ms", "between tokens, ms")
    yield layout.format("streams", "prompt", "reply", *rates, *times)
    for row in rows:
        yield layout.format(
            row["streams"],
            row["prompt_tokens"],
            row["reply_tokens"],
            row["decode_tokens_per_second"] or "-",
            row["overall_tokens_per_second"],
            spread(row["first_token_ms"]),
            spread(row["between_tokens_ms"]),
        )
        if row["client_cpu_share"] > BUSY_CLIENT:
            yield "  The client was nearly always busy, so the server may be faster than this."
        if row["events_per_token"] < FEW_EVENTS:
            yield f"  Only {row['events_per_token']} events a token: times are between events."
    yield "Decode counts only the time in which all streams were generating."


def lines(report: Json) -> Iterator[str]:
    yield f"{report['model']} at {report['url']}; times are median / 99th percentile / longest"
    yield "Any speculation of the server's is included. For plain decode, give Sluice --draft 0."
    if rows := report.get("throughput"):
        yield ""
        yield from throughput_lines(rows)
    if turn := report.get("turn"):
        yield ""
        yield "{turns} turns of {added_tokens} tokens on a chat of {prompt_tokens}".format(**turn)
        yield f"  first token       {spread(turn['first_token_ms'])} ms"
        yield f"  the chat, cold    {turn['cold_first_token_ms']:.1f} ms"
        yield f"  most tokens read  {turn['most_tokens_read'] or 'not reported'}"
    if stall := report.get("stall"):
        yield ""
        yield f"A prompt of {stall['prompt_tokens']} tokens beside {stall['streams']} streams"
        yield f"  between tokens    {spread(stall['between_tokens_ms'])} ms"
        yield f"  its first token   {stall['first_token_ms']:.1f} ms"
