"""Streams chat completions, and notes when each piece arrives. One thread serves all streams."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
TEXT_KEYS = ("content", "reasoning_content", "reasoning")
READ_BYTES = 1 << 16
QUOTED_BYTES = 300


class BenchmarkError(Exception):
    """A run cannot give a true figure. The message says why."""


@dataclass
class Reply:
    """Times are in seconds, by time.perf_counter. The counts are the server's own."""

    sent: float = 0.0
    arrivals: list[float] = field(default_factory=list)  # of the events that carry text
    prompt_tokens: int = 0
    cached_tokens: int | None = None
    tokens: int = 0

    @property
    def wait(self) -> float:
        return self.arrivals[0] - self.sent

    def note(self, event: Json) -> None:
        if "error" in event:
            raise BenchmarkError(f"the stream failed: {event['error']}")
        for choice in event.get("choices") or []:
            delta = choice.get("delta") or {}
            # A short reply can be all end tokens or half a character, and so have no text.
            silent = choice.get("finish_reason") and not self.arrivals
            if silent or any(delta.get(key) for key in TEXT_KEYS):
                self.arrivals.append(time.perf_counter())
        if usage := event.get("usage"):
            self.prompt_tokens, self.tokens = usage["prompt_tokens"], usage["completion_tokens"]
            self.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")


class Client:
    def __init__(self, url: str, api_key: str | None, settings: Json) -> None:
        """`settings` go into every request."""
        parts = urlsplit(url)
        if parts.scheme != "http" or not parts.hostname:
            raise BenchmarkError(f"{url} is not of the form http://HOST:PORT")
        self.address = parts.hostname, parts.port or 80
        self.root = parts.path.rstrip("/").removesuffix("/v1") + "/v1"
        self.headers = {"Host": parts.netloc, "Content-Type": "application/json"}
        if api_key:
            self.headers["Authorization"] = f"Bearer {api_key}"
        self.settings = settings

    async def first_model(self) -> str:
        listing = b"".join([piece async for piece in self._exchange("GET", "models", b"")])
        return str(json.loads(listing)["data"][0]["id"])

    async def chat(self, messages: list[Json], tokens: int, reply: Reply | None = None) -> Reply:
        """Asks for exactly `tokens`. A caller that gives `reply` can watch it grow."""
        request = {
            "messages": messages,
            "max_tokens": tokens,
            "ignore_eos": True,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        body, pending = json.dumps(request | self.settings).encode(), b""
        reply = reply or Reply()
        reply.sent = time.perf_counter()
        async with aclosing(self._exchange("POST", "chat/completions", body)) as pieces:
            async for piece in pieces:
                *lines, pending = (pending + piece).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
                        reply.note(json.loads(line[5:]))
        if not reply.arrivals or not reply.prompt_tokens:
            raise BenchmarkError("a stream ended without a reply, or without its usage")
        if reply.tokens != tokens:
            raise BenchmarkError(
                f"a reply has {reply.tokens} tokens of {tokens}: "
                "the server's context is too small, or it does not honour ignore_eos"
            )
        return reply

    async def _exchange(self, method: str, path: str, body: bytes) -> AsyncGenerator[bytes, None]:
        headers = self.headers | {"Content-Length": str(len(body)), "Connection": "close"}
        head = [f"{method} {self.root}/{path} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        reader, writer = await asyncio.open_connection(*self.address)
        with closing(writer):
            writer.write("\r\n".join(head).encode() + body)
            answer = (await reader.readuntil(b"\r\n\r\n")).lower()
            pieces = _chunks(reader) if b"chunked" in answer else _until_closed(reader)
            if (status := int(answer.split()[1])) != HTTPStatus.OK:
                text = b"".join([piece async for piece in pieces])[:QUOTED_BYTES]
                quoted = " ".join(text.decode(errors="replace").split())
                raise BenchmarkError(f"{self.root}/{path} answered {status}: {quoted}")
            async for piece in pieces:
                yield piece


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while size := int((await reader.readuntil(b"\r\n")).split(b";")[0], 16):
        yield (await reader.readexactly(size + 2))[:size]


async def _until_closed(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while piece := await reader.read(READ_BYTES):
        yield piece
