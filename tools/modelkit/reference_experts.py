"""What the oracle needs for experts: their weights on demand, and a say in the routing."""

from collections.abc import Callable, Sequence
from typing import Any

import gguf
import numpy as np
import torch

from .model import Model, PooledExperts
from .routing import Choices
from .shape import Slot, slots

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# PyTorch loads its solvers on first use, and fails if two threads get there together.
torch.linalg.solve_triangular(*torch.ones(2, 1, 1, device=DEVICE), upper=False)


class _OnDemand:
    """Stands in for a tensor of all experts, which in fp32 takes up to 17 GB for one layer."""

    def __init__(self, model: Model, parts: Sequence[Slot]) -> None:
        self._readers = [_reader(model, slot) for slot in parts]

    def __getitem__(self, expert: Any) -> Any:
        return torch.cat([read(int(expert)) for read in self._readers])


def _reader(model: Model, slot: Slot) -> Callable[[int], Any]:
    data, kind = model.bytes_of(slot), model.type_of(slot)

    def exact(blocks: Any) -> Any:
        return torch.tensor(gguf.dequantize(blocks.reshape(1, -1), kind), device=DEVICE)

    if not isinstance(data, PooledExperts):
        return lambda expert: exact(data.reshape(slot.dims[0], -1)[expert]).view(slot.dims[1:])
    pool = exact(data.pool).view(len(data.pool), -1)
    picks = torch.from_numpy(data.picks).to(DEVICE)
    return lambda expert: pool.index_select(0, picks[expert]).view(slot.dims[1:])


def placeholders(model: Model) -> dict[str, Any]:
    """Experts of width 1, for a network to load before attach_experts() replaces them."""
    shape = model.shape
    dims = {"gate_up_proj": (2, shape.hidden), "down_proj": (shape.hidden, 1)}
    return {
        f"model.layers.{layer}.mlp.experts.{name}": torch.zeros(shape.experts, *dims[name])
        for layer in range(shape.layers)
        for name in dims
    }


def attach_experts(network: Any, model: Model) -> None:
    for index, layer in enumerate(network.model.layers):
        *gate_up, down = (s for s in slots(model.shape) if s.layer == index and s.has_experts)
        experts = layer.mlp.experts
        del experts.gate_up_proj, experts.down_proj
        experts.gate_up_proj = _OnDemand(model, gate_up)
        experts.down_proj = _OnDemand(model, [down])


def steer(network: Any, chosen: Choices | None, scores: list[Any]) -> list[Any]:
    """Hooks that add each layer's router scores to `scores`, and impose `chosen` if it is given."""

    def hook(_router: Any, _inputs: Any, output: Any) -> Any:
        layer, own = len(scores), output[0]
        scores.append(own.cpu().numpy())
        if chosen is None:
            return output
        experts = torch.from_numpy(chosen[:, layer].astype(np.int64)).to(DEVICE)
        return own, own.gather(-1, experts).softmax(-1), experts

    return [layer.mlp.gate.register_forward_hook(hook) for layer in network.model.layers]
