"""Byte-level BPE vocabularies with Qwen's split pattern and special tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

END_OF_TEXT, TURN_START, TURN_END = CONTROLS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
MARKERS = (
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
)
ADDED_TOKENS = CONTROLS + MARKERS
CHAT_TEMPLATE = Path(__file__).with_name("chat_template.jinja").read_text(encoding="utf-8")

_QWEN35_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN3_SPLIT = _QWEN35_SPLIT.replace(r"[\p{L}\p{M}]", r"\p{L}").replace(r"\p{M}", "")


@dataclass(frozen=True)
class Vocabulary:
    """The ordinary tokens, in the byte alphabet. ADDED_TOKENS take the ids that follow them."""

    ordinary: list[str]
    merges: list[tuple[str, str]]

    @property
    def tokens(self) -> list[str]:
        return [*self.ordinary, *ADDED_TOKENS]

    def added_id(self, token: str) -> int:
        return len(self.ordinary) + ADDED_TOKENS.index(token)

    def tokenizer(self, hybrid: bool = True) -> Tokenizer:
        ids = {token: index for index, token in enumerate(self.ordinary)}
        tokenizer = byte_level(models.BPE(ids, self.merges), hybrid)
        tokenizer.add_special_tokens(list(CONTROLS))
        tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
        return tokenizer


def byte_level(model: models.BPE, hybrid: bool = True) -> Tokenizer:
    """Puts Qwen's normalization and splitting around a BPE model."""
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_QWEN35_SPLIT if hybrid else _QWEN3_SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def read_vocabulary(tokenizer_json: dict[str, Any]) -> Vocabulary:
    ids, merges = tokenizer_json["model"]["vocab"], tokenizer_json["model"]["merges"]
    return Vocabulary(sorted(ids, key=ids.get), [(left, right) for left, right in merges])


def made_up_vocabulary(size: int) -> Vocabulary:
    """`size` tokens in all: the bytes, then ever longer runs of common letters."""
    letters = "etaoinshrdlu"
    stems = ["\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}", *letters]  # the first spells a space
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = []
    for index in range(size - len(tokens) - len(ADDED_TOKENS)):
        stem, letter = stems[index // len(letters)], letters[index % len(letters)]
        merges.append((stem, letter))
        tokens.append(stem + letter)
        stems.append(stem + letter)
    return Vocabulary(tokens, merges)
