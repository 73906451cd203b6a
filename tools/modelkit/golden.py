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
from .routing import Choices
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
    tokens: int = 200  # three GDN chunks and part of a fourth

    def model(self, **packaging: bool) -> Model:
        shape = replace(SHAPES[self.shape], **self.sizes, **packaging)
        return synthesize(shape, self.mix, activations=self.activations)


_SHORT = 100

# The tiny shape has three value heads to a key head.
RECIPES = {
    **{kind.name.lower(): Recipe(kind.name.lower(), tokens=_SHORT) for kind in TYPES},
    "f32": Recipe(),
    "scattered": Recipe("scattered"),
    "ratio-1-tied": Recipe("bf16", {"value_heads": 2, "tied": True}),
    "ratio-2": Recipe("f16", {"value_heads": 4, "kv_heads": 1, "layers": 5}),
    "qwen3": Recipe("bf16", shape="tiny-qwen3"),
    "large": Recipe("f16", activations=Activations.LARGE),
    "large-q4_k_m": Recipe("q4_k_m", activations=Activations.LARGE),
    "spiked": Recipe("bf16", activations=Activations.SPIKED),
    "moe": Recipe("bf16", shape="tiny-moe", tokens=_SHORT),
    "qwen3moe": Recipe("bf16", shape="tiny-qwen3moe", tokens=_SHORT),
    "moe-ud-q4_k_m": Recipe("ud-q4_k_m", shape="tiny-moe", tokens=_SHORT),
    "moe-scattered": Recipe("scattered", shape="tiny-moe", tokens=_SHORT),
}


@dataclass(frozen=True)
class Answer:
    """The tokens that were fed, the head of the distribution after each, and their experts."""

    tokens: list[int]
    likeliest: NDArray[np.uint16]
    log_probabilities: NDArray[Any]
    experts: Choices  # each token's in each layer, in ascending order; empty if dense

    @classmethod
    def of(cls, tokens: list[int], logits: Floats, experts: Choices) -> "Answer":
        likeliest = np.argsort(-logits)[:, :_KEPT].astype(np.uint16)
        return cls(
            tokens, likeliest, _pooled(logits, likeliest).astype(np.float32), np.sort(experts)
        )

    @classmethod
    def load(cls, name: str) -> "Answer":
        with np.load(_path(name)) as file:
            return cls(**dict(file) | {"tokens": file["tokens"].tolist()})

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
