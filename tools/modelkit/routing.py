"""Figures about the experts that tokens chose. Arrays are [tokens][layers][used or experts]."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .model import Floats

Choices = NDArray[np.int32]

MAX_SCORE_GAP = 1e-2


class Disagreement(NamedTuple):
    """Between a choice of experts and a reference's router scores, taken before the softmax."""

    share: float  # of the choices
    gap: float  # the most by which an expert that was passed over beat one that was taken

    @property
    def passes(self) -> bool:
        return self.gap <= MAX_SCORE_GAP

    def __str__(self) -> str:
        return f"other experts {self.share:6.2%}  score gap {self.gap:.1e}"


def margins(scores: Floats, chosen: Choices) -> Floats:
    """How far the worst chosen expert is ahead of the best other one, by token and layer."""
    if (np.diff(np.sort(chosen)) == 0).any():
        raise ValueError("a token chose one expert twice")
    others = scores.copy()
    np.put_along_axis(others, chosen, -np.inf, -1)
    return np.asarray(np.take_along_axis(scores, chosen, -1).min(-1) - others.max(-1))


def disagreement(scores: Floats, chosen: Choices) -> Disagreement:
    gaps = -margins(scores, chosen)
    return Disagreement(float(np.mean(gaps > 0)), float(gaps.max(initial=0)))


class Spread(NamedTuple):
    """By layer."""

    touched: NDArray[np.int64]  # how many experts were chosen at all
    busiest_tenth: NDArray[np.float64]  # its share of the choices

    def __str__(self) -> str:
        touched, busiest = self
        return (
            f"a layer touches {touched.min()} to {touched.max()} experts, and its busiest tenth "
            f"takes {busiest.min():.0%} to {busiest.max():.0%} of the choices"
        )


def spread(chosen: Choices, experts: int) -> Spread:
    layers = chosen.swapaxes(0, 1)
    loads = np.sort([np.bincount(layer.ravel(), minlength=experts) for layer in layers])
    busiest = loads[:, -max(1, round(experts / 10)) :]
    return Spread((loads > 0).sum(-1), busiest.sum(-1) / loads.sum(-1))
