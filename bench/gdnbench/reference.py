"""The right answers, in float64."""

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from gdnbench.inputs import CHUNK, CONV_TAPS, KEY_HEADS, NORM_EPSILON, WIDTH, Mixer, Rule

Result = tuple[Tensor, Tensor]  # the output and the final state

L2_EPSILON = 1e-6


def _by_head(rule: Rule, tokens: slice) -> list[Tensor]:
    """Scaled q, k, v, g and beta, each as [sequences][value heads][tokens][width or 1]."""
    siblings = rule.case.value_heads // KEY_HEADS
    q, k, v, g, beta = (
        rows[:, tokens].double().transpose(1, 2)
        for rows in (rule.q, rule.k, rule.v, rule.g[..., None], rule.beta[..., None])
    )
    q, k = (rows.repeat_interleave(siblings, dim=1) for rows in (q * WIDTH**-0.5, k))
    return [q, k, v, g, beta]


def recurrence(rule: Rule) -> Result:
    """The definition, token by token."""
    state, outputs = rule.initial_state.double(), []
    for token in range(rule.case.tokens):
        q, k, v, g, beta = _by_head(rule, slice(token, token + 1))
        state = g.exp() * state
        state = state + k.mT @ (beta * (v - k @ state))
        outputs.append(q @ state)
    return torch.cat(outputs, dim=2).transpose(1, 2), state


def in_chunks(rule: Rule) -> Result:
    """The same, with a chunk's updates found by one triangular solve: quick at any length."""
    state, outputs = rule.initial_state.double(), []
    for first in range(0, rule.case.tokens, CHUNK):
        q, k, v, g, beta = _by_head(rule, slice(first, first + CHUNK))
        total = g.cumsum(dim=2)
        decay = (total - total.mT).tril().exp().tril()
        from_state = total.exp()
        updates = torch.linalg.solve_triangular(
            beta * decay * (k @ k.mT),
            beta * (v - from_state * (k @ state)),
            upper=False,
            unitriangular=True,
        )
        outputs.append(from_state * (q @ state) + (decay * (q @ k.mT)) @ updates)
        state = from_state[:, :, -1:] * state + (decay[:, :, -1:] * k.mT) @ updates
    return torch.cat(outputs, dim=2).transpose(1, 2), state


def rule_of(mixer: Mixer) -> Rule:
    """What the mixer's convolution and gates hand to the delta rule."""
    case, wide = mixer.case, mixer.map(Tensor.double)
    back = torch.arange(1 - CONV_TAPS, 0, device=mixer.positions.device)
    ring_rows = (mixer.positions[:, None] + back) % CONV_TAPS
    past = wide.history.take_along_dim(ring_rows[..., None], dim=1)
    windows = torch.cat([past, wide.qkv], dim=1).unfold(1, CONV_TAPS, 1)
    heads = silu((windows * wide.conv).sum(dim=-1)).unflatten(-1, (-1, WIDTH))
    q, k, v = heads.split([KEY_HEADS, KEY_HEADS, case.value_heads], dim=2)
    q, k = (x * (x.square().sum(dim=-1, keepdim=True) + L2_EPSILON).rsqrt() for x in (q, k))
    g = wide.decay_rate * softplus(wide.a + wide.dt_bias)
    return Rule(q, k, v, g, wide.b.sigmoid(), wide.state.mT)


def mix(mixer: Mixer) -> Result:
    o, state = recurrence(rule_of(mixer))
    normed = o * (o.square().mean(dim=-1, keepdim=True) + NORM_EPSILON).rsqrt()
    return mixer.norm * normed * silu(mixer.z.double()), state.mT


def errors(found: Result, expected: Result) -> list[float]:
    """Relative L2 errors of the output and of the final state."""
    pairs = zip(found, expected, strict=True)
    return [float((one.double() - right).norm() / right.norm()) for one, right in pairs]
