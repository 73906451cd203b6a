"""The shapes and the inputs that are checked and timed."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

KEY_HEADS = 16
WIDTH = 128
CHUNK = 64
CONV_TAPS = 4
NORM_EPSILON = 1e-6
ROW_TYPE = torch.bfloat16
ROW_ITEM_BYTES, STATE_ITEM_BYTES = 2, 4


@dataclass(frozen=True)
class Case:
    value_heads: int
    sequences: int
    tokens: int  # of each sequence

    @property
    def rows(self) -> int:
        return self.sequences * self.tokens

    @property
    def channels(self) -> int:
        return (2 * KEY_HEADS + self.value_heads) * WIDTH

    @property
    def state_bytes(self) -> int:
        return self.sequences * self.value_heads * WIDTH * WIDTH * STATE_ITEM_BYTES

    @property
    def row_bytes(self) -> int:
        """Of q, k, v and the output."""
        return self.rows * (self.channels + self.value_heads * WIDTH) * ROW_ITEM_BYTES

    @property
    def flops(self) -> int:
        """Of the chunked form. A value head has three products with the state and two inside the
        chunk; a key head has two inside the chunk."""
        inside = 2 * min(self.tokens, CHUNK) * (self.value_heads + KEY_HEADS)
        return 2 * self.rows * WIDTH * (3 * WIDTH * self.value_heads + inside)


@dataclass(frozen=True)
class Tensors:
    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: change(tensor) for name, tensor in self.tensors().items()})

    def copy(self) -> Self:
        return self.map(torch.clone)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors().values())


@dataclass(frozen=True)
class Rule(Tensors):
    """The delta rule's inputs, named and laid out as FLA's functions take them."""

    q: Tensor  # [sequences][tokens][key heads][width], as is k
    k: Tensor
    v: Tensor  # [sequences][tokens][value heads][width]
    g: Tensor  # [sequences][tokens][value heads], as is beta
    beta: Tensor
    initial_state: Tensor  # [sequences][value heads][key][value]

    @property
    def case(self) -> Case:
        sequences, tokens, value_heads = self.g.shape
        return Case(value_heads, sequences, tokens)


@dataclass(frozen=True)
class Mixer(Tensors):
    """The whole mixer's weights, rows and pool, as in gdn.h."""

    conv: Tensor
    decay_rate: Tensor
    dt_bias: Tensor
    norm: Tensor
    qkv: Tensor  # [sequences][tokens][channels]
    a: Tensor  # [sequences][tokens][value heads], as is b
    b: Tensor
    z: Tensor  # [sequences][tokens][value heads][width]
    positions: Tensor
    state: Tensor  # [sequences][value heads][value][key]
    history: Tensor

    @property
    def case(self) -> Case:
        sequences, tokens, value_heads = self.a.shape
        return Case(value_heads, sequences, tokens)


def _decay_rates(value_heads: int) -> Tensor:
    """Heads that remember from about one token to about a thousand."""
    return -torch.logspace(0, -3, value_heads)


def random_rule(case: Case, device: str) -> Rule:
    torch.manual_seed(case.tokens)
    heads = case.value_heads

    def rows(*shape: int) -> Tensor:
        return torch.randn(case.sequences, case.tokens, *shape, dtype=ROW_TYPE)

    with torch.device(device):
        return Rule(
            q=normalize(rows(KEY_HEADS, WIDTH), dim=-1),
            k=normalize(rows(KEY_HEADS, WIDTH), dim=-1),
            v=rows(heads, WIDTH),
            g=_decay_rates(heads) * torch.nn.functional.softplus(rows(heads).float()),
            beta=rows(heads).sigmoid(),
            initial_state=torch.randn(case.sequences, heads, WIDTH, WIDTH) / math.sqrt(WIDTH),
        )


def random_mixer(case: Case, device: str) -> Mixer:
    torch.manual_seed(case.tokens)
    heads = case.value_heads

    def rows(*shape: int) -> Tensor:
        return torch.randn(case.sequences, case.tokens, *shape, dtype=ROW_TYPE)

    with torch.device(device):
        return Mixer(
            conv=torch.randn(case.channels, CONV_TAPS) / 2,
            decay_rate=_decay_rates(heads),
            dt_bias=torch.randn(heads),
            norm=1 + torch.randn(WIDTH) / 10,
            qkv=rows(case.channels),
            a=rows(heads),
            b=rows(heads),
            z=rows(heads, WIDTH),
            positions=torch.arange(case.sequences, dtype=torch.int32) + CHUNK,
            state=torch.randn(case.sequences, heads, WIDTH, WIDTH) / math.sqrt(WIDTH),
            history=torch.randn(case.sequences, CONV_TAPS, case.channels),
        )


def _weak_decay(rule: Rule) -> Rule:
    return dataclasses.replace(rule, g=torch.full_like(rule.g, -1e-5))


def _strong_decay(rule: Rule) -> Rule:
    """Up to -50 a token, with mild tokens in between whose decay a coarse sum would lose."""
    return dataclasses.replace(rule, g=-50 * torch.rand_like(rule.g) ** 4)


def _tiny(rule: Rule) -> Rule:
    """Below fp16's normal range, and from a zero state, which would otherwise hide them."""
    zero = torch.zeros_like(rule.initial_state)
    return dataclasses.replace(rule, q=rule.q * 1e-4, k=rule.k * 1e-4, initial_state=zero)


def _correlated(rule: Rule) -> Rule:
    """A head's queries and keys all lie at a cosine of about 0.99 to each other."""
    shared = rule.k[:, :1]
    q, k = (normalize(shared + rows / 10, dim=-1) for rows in (rule.q, rule.k))
    return dataclasses.replace(rule, q=q, k=k)


HARD_KINDS: dict[str, Callable[[Rule], Rule]] = {
    "weak decay": _weak_decay,
    "strong decay": _strong_decay,
    "tiny q, k": _tiny,
    "correlated": _correlated,
}
