"""Prompts of a given size in the server's own tokens, with no tokenizer at hand.

A word costs the same wherever it stands, so any shuffle of WORDS has one size, which the server's
usage reveals. The shuffles are never seeded: no prompt may be in a cache from an earlier run.
"""

import random
from dataclasses import dataclass
from typing import Self

from .client import BenchmarkError, Client, Json

_LIST = """
    river stone light house north water field paper horse table night sound green winter island
    bread cloud train garden letter market silver forest window summer animal doctor street engine
    the and under with near old small open walk read turn hold rain salt road tree hand door star
"""
WORDS = _LIST.split()
ANSWER = {"role": "assistant", "content": "Go on."}


def user_message(words: int) -> Json:
    shuffles = (random.sample(WORDS, len(WORDS)) for _ in range(words // len(WORDS) + 1))
    text = [word for shuffle in shuffles for word in shuffle][:words]
    return {"role": "user", "content": " ".join(["Continue:", *text])}


@dataclass(frozen=True)
class Prompts:
    """Sizes in tokens."""

    word: float
    empty_chat: int
    empty_turn: int

    @classmethod
    async def measure(cls, client: Client) -> Self:
        async def size(*messages: Json) -> int:
            return (await client.chat(list(messages), 1)).prompt_tokens

        empty = await size(user_message(0))
        words = await size(user_message(len(WORDS))) - empty
        if words <= 0:
            raise BenchmarkError("the server's usage does not count the whole prompt")
        turn = await size(user_message(0), ANSWER, user_message(0)) - empty
        return cls(words / len(WORDS), empty, turn)

    def chat(self, tokens: int) -> list[Json]:
        return [self._message(tokens - self.empty_chat)]

    def turn(self, tokens: int) -> list[Json]:
        """An answer and a new question, which add `tokens` to a chat."""
        return [ANSWER, self._message(tokens - self.empty_turn)]

    def _message(self, tokens: int) -> Json:
        return user_message(max(0, round(tokens / self.word)))
