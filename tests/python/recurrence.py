"""Random inputs, and the delta rule in float64 to judge the results by."""

import torch
from torch.nn import functional

RECURRENT_ERROR = 1e-5
CHUNKED_ERROR = 4e-3


def make_inputs(device, batch=2, time=70, heads=(2, 4), widths=(128, 128), dtype=torch.float32):
    def normal(*shape):
        return torch.randn(batch, time, *shape).to(device)

    return {
        "q": normal(heads[0], widths[0]).to(dtype),
        "k": functional.normalize(normal(heads[0], widths[0]), dim=-1).to(dtype),
        "v": normal(heads[1], widths[1]).to(dtype),
        "g": functional.logsigmoid(normal(heads[1]) + 3),
        "beta": normal(heads[1]).sigmoid().to(dtype),
        "initial_state": torch.randn(batch, heads[1], *widths).to(device),
    }


def recurrence(q, k, v, g, beta, initial_state=None, scale=None):
    """The output and the final state, on the CPU."""
    q, k, v, g, beta = (x.cpu().double() for x in (q, k, v, g, beta))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], dim=2) for x in (q, k))
    state = v.new_zeros(v.shape[0], v.shape[2], k.shape[3], v.shape[3])
    if initial_state is not None:
        state += initial_state.cpu()
    out = torch.empty_like(v)
    for t in range(v.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        update = beta[:, t, :, None] * (v[:, t] - torch.einsum("bhkv,bhk->bhv", state, k[:, t]))
        state = state + torch.einsum("bhk,bhv->bhkv", k[:, t], update)
        out[:, t] = torch.einsum("bhkv,bhk->bhv", state, q[:, t])
    return out * (k.shape[3] ** -0.5 if scale is None else scale), state


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    actual, expected = actual.cpu().double(), expected.cpu().double()
    return float((actual - expected).norm() / expected.norm())


def assert_same_bits(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert torch.equal(ours, theirs)
