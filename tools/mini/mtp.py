"""The bundled model's MTP layer, which learns to foresee what the finished trunk will say."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5DecoderLayer, Qwen3_5RMSNorm

from .network import final_rows, mtp_rows, project
from .training import DEVICE, PRODUCT_TYPE, fit, weighted_loss

MTP_FILE = "mtp.safetensors"

_DEPTH_WEIGHTS = (1, 0.5, 0.25)  # in the loss, of the first draft and of those chained to it


def train_mtp(work: Path, folder: Path, seconds: float, batch_tokens: int) -> dict[str, Tensor]:
    """The tensors of a layer for the trunk in `folder`, named as in Qwen's checkpoints."""
    torch.manual_seed(1)
    loader: Any = transformers.Qwen3_5ForCausalLM
    trunk = loader.from_pretrained(folder, dtype=torch.float32).to(DEVICE).requires_grad_(False)
    mtp = _new_layer(trunk).to(DEVICE)
    fit(mtp, lambda *batch: _loss(mtp, trunk, *batch), work, seconds, batch_tokens)
    return dict(mtp.to("cpu", torch.bfloat16).state_dict(prefix="mtp."))


def _new_layer(trunk: Any) -> Any:
    config = trunk.config
    mtp: Any = nn.Module()
    mtp.config = config
    for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        mtp.add_module(name, Qwen3_5RMSNorm(config.hidden_size, config.rms_norm_eps))
    mtp.norm.load_state_dict(trunk.model.norm.state_dict())  # it feeds the same head
    mtp.fc = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
    attention = config.layer_types.index("full_attention")
    mtp.layers = nn.ModuleList([Qwen3_5DecoderLayer(config, attention)])
    return mtp


def _loss(mtp: Any, trunk: Any, tokens: Tensor, weights: Tensor) -> Tensor:
    """A draft counts only if the trunk agrees, so the trunk's choice is the target, not the text.

    Each deeper draft reads the layer's own rows in place of the trunk's.
    """
    tokens = tokens[:, :-1]
    rows = final_rows(trunk, tokens, PRODUCT_TYPE)
    choices = project(trunk.lm_head, rows).argmax(-1)
    losses = []
    for depth_weight in _DEPTH_WEIGHTS:
        rows = mtp_rows(mtp, trunk, tokens, functional.pad(rows[:, :-1], (0, 0, 1, 0)))
        logits = project(trunk.lm_head, rows)
        losses.append(depth_weight * weighted_loss(logits, choices, weights[:, 1:]))
    return torch.stack(losses).sum() / sum(_DEPTH_WEIGHTS)
