"""Switches one transformers model over to libgdn.

A layer's `forward` finds the delta rule among its module's globals, which all models share. So each
layer of the model gets its own `forward`: the same code, with two globals replaced. Caches, masks
and the convolution stay with transformers.
"""

import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from torch import nn

from ._operations import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

_LAYER_CLASSES = ("Qwen3_5GatedDeltaNet", "Qwen3_5MoeGatedDeltaNet")
_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "torch_chunk_gated_delta_rule": chunk_gated_delta_rule,
    "torch_recurrent_gated_delta_rule": fused_recurrent_gated_delta_rule,
}


def patch_model(model: nn.Module) -> int:
    """Makes this Qwen3.5 model, and no other, use libgdn. Returns the number of layers switched."""
    layers = _layers(model)
    forwards = {kind: _rebind(kind.forward) for kind in {type(layer) for layer in layers}}
    for layer in layers:
        setattr(layer, _forward_name(layer), MethodType(forwards[type(layer)], layer))
    return len(layers)


def unpatch_model(model: nn.Module) -> None:
    """Gives the model transformers' own kernels back."""
    for layer in _layers(model):
        setattr(layer, _forward_name(layer), MethodType(type(layer).forward, layer))


def _layers(model: nn.Module) -> list[nn.Module]:
    layers = [layer for layer in model.modules() if type(layer).__name__ in _LAYER_CLASSES]
    if not layers:
        raise ValueError(f"{type(model).__name__} has no Qwen3.5 Gated DeltaNet layers")
    return layers


def _forward_name(layer: nn.Module) -> str:
    # With a device map, `forward` is accelerate's hook, which calls `_old_forward`.
    return "_old_forward" if hasattr(layer, "_hf_hook") else "forward"


def _rebind(forward: Any) -> Callable[..., Any]:
    plain = inspect.unwrap(forward)
    if not _REPLACEMENTS.keys() <= set(plain.__code__.co_names):
        raise NotImplementedError("this version of transformers is not supported; 5.17 is")
    from transformers.integrations.accelerate import force_accelerate_hooks

    names = plain.__globals__ | {name: _adapt(ours) for name, ours in _REPLACEMENTS.items()}
    rebound = FunctionType(plain.__code__, names, None, plain.__defaults__, plain.__closure__)
    hooked: Callable[..., Any] = force_accelerate_hooks("conv1d")(rebound)
    return hooked


def _adapt(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Drops the model-wide keywords, such as use_cache, that a layer passes to its kernels."""
    known = frozenset(inspect.signature(operation).parameters)

    def adapted(*arguments: Any, **keywords: Any) -> Any:
        return operation(*arguments, **{name: keywords[name] for name in known & keywords.keys()})

    return adapted
