"""The oracle: transformers' own forward pass, in fp32."""

from collections import defaultdict
from collections.abc import Sequence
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
from .shape import Slot

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
# Either library could round fp32 operands to TF32.
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.enabled = False


class Trace(NamedTuple):
    logits: Floats
    peaks: dict[str, float]  # the largest magnitude at each kind of place in the network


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

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    def layer(self, index: int) -> Any:
        return self._network.model.layers[index]

    def run(self, tokens: Sequence[int]) -> Trace:
        """Uses a GPU if there is one."""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        peaks: dict[str, float] = defaultdict(float)
        hooks = _watch(self._network, peaks)
        with torch.no_grad():
            output = self._network.to(device)(
                torch.tensor([tokens], device=device), use_cache=False
            )
        for hook in hooks:
            hook.remove()
        return Trace(output.logits[0].cpu().numpy(), dict(peaks))


def _build(model: Model) -> Any:
    shape = model.shape

    def convert(slot: Slot) -> Any:
        values = to_checkpoint(shape, slot, model.values_of(slot))
        return torch.from_numpy(np.require(values, requirements="W"))

    weights = {checkpoint_name(shape, slot): values for slot, values in model.map_slots(convert)}
    config = transformers.AutoConfig.for_model(**text_config(shape))
    return _load(
        getattr(transformers, config.architectures[0]), None, config=config, state_dict=weights
    )


def _load(kind: Any, folder: Path | None, **options: Any) -> Any:
    network, report = kind.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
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
        hooks.append(record("feed-forward", layer.mlp.down_proj, lambda inputs, _: inputs[0]))
        if gdn := getattr(layer, "linear_attn", None):
            hooks.append(record("GDN values", gdn.in_proj_qkv, partial(_gdn_values, gdn)))
        else:
            hooks.append(record("attention values", layer.self_attn.v_proj, lambda _, out: out))
    return hooks


def _gdn_values(gdn: Any, _inputs: Any, projected: Any) -> Any:
    convolved = gdn.conv1d(projected.mT)[:, -gdn.value_dim :, : projected.shape[1]]
    return torch.nn.functional.silu(convolved)
