"""Small cases whose answers, computed by transformers, are kept in tests/golden."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .agreement import Agreement, compare, log_softmax
from .mixes import TYPES
from .model import Floats, Model
from .paths import GOLDEN
from .shape import SHAPES
from .synthetic import Activations, synthesize

BUNDLED = "bundled"

_KEPT = 16  # likeliest tokens of each row; the others are pooled into one outcome


@dataclass(frozen=True)
class Recipe:
    mix: str = "f32"
    sizes: dict[str, Any] = field(default_factory=dict)
    shape: str = "tiny"
    activations: Activations = Activations.NORMAL

    def model(self, mtp: bool = False) -> Model:
        shape = replace(SHAPES[self.shape], mtp=mtp, **self.sizes)
        return synthesize(shape, self.mix, activations=self.activations)


# The tiny shape has three value heads to a key head.
RECIPES = {
    **{kind.name.lower(): Recipe(kind.name.lower()) for kind in TYPES},
    "scattered": Recipe("scattered"),
    "ratio-1-tied": Recipe("bf16", {"value_heads": 2, "tied": True}),
    "ratio-2": Recipe("f16", {"value_heads": 4, "kv_heads": 1, "layers": 5}),
    "qwen3": Recipe("bf16", shape="tiny-qwen3"),
    "large": Recipe("f16", activations=Activations.LARGE),
    "large-q4_k_m": Recipe("q4_k_m", activations=Activations.LARGE),
    "spiked": Recipe("bf16", activations=Activations.SPIKED),
}


@dataclass(frozen=True)
class Answer:
    """The tokens that were fed, and the head of the distribution after each."""

    tokens: list[int]
    likeliest: NDArray[np.uint16]
    log_probabilities: NDArray[Any]

    @classmethod
    def of(cls, tokens: list[int], logits: Floats) -> "Answer":
        likeliest = np.argsort(-logits)[:, :_KEPT].astype(np.uint16)
        return cls(tokens, likeliest, _pooled(logits, likeliest).astype(np.float32))

    @classmethod
    def load(cls, name: str) -> "Answer":
        with np.load(_path(name)) as file:
            return cls(file["tokens"].tolist(), file["likeliest"], file["log_probabilities"])

    def save(self, name: str) -> None:
        np.savez_compressed(_path(name), **vars(self))

    def compare(self, logits: Floats) -> Agreement:
        pooled = compare(self.log_probabilities, _pooled(logits, self.likeliest))
        return pooled._replace(top1=float(np.mean(logits.argmax(-1) == self.likeliest[:, 0])))


def _path(name: str) -> Path:
    return GOLDEN / f"{name}.npz"


def _pooled(logits: Floats, kept: NDArray[np.uint16]) -> NDArray[np.float64]:
    rows = log_softmax(logits)
    head = np.take_along_axis(rows, kept, -1)
    np.put_along_axis(rows, kept, -np.inf, -1)
    return np.hstack([head, np.logaddexp.reduce(rows, -1, keepdims=True)])
