"""The oracle: transformers' own forward pass, in fp32."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from .checkpoint import checkpoint_name, text_config, to_checkpoint
from .gguf_file import read_gguf
from .model import Floats, Model
from .reference_experts import DEVICE, attach_experts, placeholders, steer
from .routing import Choices
from .shape import Slot

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
# Either library could round fp32 operands to TF32.
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.enabled = False


class Trace(NamedTuple):
    logits: Floats
    peaks: dict[str, float]  # the largest magnitude at each kind of place in the network
    router_scores: Floats | None  # [tokens][layers][experts]


class Reference:
    """A GGUF is dequantized exactly, and the converter's transforms are undone."""

    def __init__(self, source: Path | Model) -> None:
        if isinstance(source, Path) and source.is_dir():
            self.tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
            self._network = _load(transformers.AutoModelForCausalLM, source)
        else:
            model = read_gguf(source) if isinstance(source, Path) else source
            self.tokenizer = model.vocabulary.tokenizer(model.shape.hybrid)
            self._network = _build(model)

    @property
    def experts(self) -> int:
        """In each layer; 0 for a dense model."""
        return int(getattr(self._network.config, "num_experts", 0))

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    def layer(self, index: int) -> Any:
        return self._network.model.layers[index]

    def run(self, tokens: Sequence[int], chosen: Choices | None = None) -> Trace:
        """Uses a GPU if there is one. `chosen` replaces the routers' own choice of experts."""
        peaks: dict[str, float] = defaultdict(float)
        scores: list[Floats] = []
        hooks = _watch(self._network, peaks)
        if self.experts:
            hooks += steer(self._network, chosen, scores)
        with torch.no_grad():
            ids = torch.tensor([tokens], device=DEVICE)
            logits = self._network.to(DEVICE)(ids, use_cache=False).logits[0].cpu().numpy()
        for hook in hooks:
            hook.remove()
        return Trace(logits, dict(peaks), np.stack(scores, axis=1) if scores else None)


def _build(model: Model) -> Any:
    shape = model.shape

    def convert(slot: Slot) -> dict[str, Any]:
        if slot.has_experts:
            return {}
        values = to_checkpoint(shape, slot, model.values_of(slot))
        return {
            checkpoint_name(shape, slot): torch.from_numpy(np.require(values, requirements="W"))
        }

    weights = placeholders(model) if shape.experts else {}
    for _, tensors in model.map_slots(convert):
        weights |= tensors
    config = transformers.AutoConfig.for_model(**text_config(replace(shape, expert_ffn=1)))
    kind = getattr(transformers, config.architectures[0])
    network = _load(kind, None, config=config, state_dict=weights)
    if shape.experts:
        attach_experts(network, model)
    return network


def _load(kind: Any, folder: Path | None, **options: Any) -> Any:
    network, report = kind.from_pretrained(
        folder,
        dtype=torch.float32,
        experts_implementation="eager",
        output_loading_info=True,
        **options,
    )
    if report["missing_keys"]:  # transformers would carry on with random values
        raise ValueError(f"the model lacks the tensor {min(report['missing_keys'])}")
    return network


def _watch(network: Any, peaks: dict[str, float]) -> list[Any]:
    def record(place: str, module: Any, pick: Any) -> Any:
        def hook(_module: Any, inputs: Any, output: Any) -> None:
            peaks[place] = max(peaks[place], pick(inputs, output).abs().max().item())

        return module.register_forward_hook(hook)

    hooks = []
    for layer in network.model.layers:
        hooks.append(record("residual", layer, lambda _, output: output))
        if down := getattr(getattr(layer.mlp, "shared_expert", layer.mlp), "down_proj", None):
            hooks.append(record("feed-forward", down, lambda inputs, _: inputs[0]))
        if gdn := getattr(layer, "linear_attn", None):
            hooks.append(record("GDN values", gdn.in_proj_qkv, partial(_gdn_values, gdn)))
        else:
            hooks.append(record("attention values", layer.self_attn.v_proj, lambda _, out: out))
    return hooks


def _gdn_values(gdn: Any, _inputs: Any, projected: Any) -> Any:
    convolved = gdn.conv1d(projected.mT)[:, -gdn.value_dim :, : projected.shape[1]]
    return torch.nn.functional.silu(convolved)
