"""Trains the bundled model for a given time."""

import math
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from .corpus import CORPUS_FILE
from .network import final_rows, project

ROW_LENGTHS = (128, 256, 128, 2048)  # steps take these in turn
MIN_BATCH_TOKENS = max(ROW_LENGTHS)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PRODUCT_TYPE = torch.bfloat16

_PROSE_SHARE = 1 / 8
_PROMPT_WEIGHT, _PROSE_WEIGHT = 0.05, 0.5  # in the loss, where a reply's token counts 1
_LEARNING_RATE, _WEIGHT_DECAY = 5e-3, 0.05
_WARM_UP_STEPS, _DECAY_SHARE = 60, 0.7
_REPORT_STEPS = 100


class Batches:
    """Draws rows of prose and rows of whole exchanges, without leaving the device."""

    def __init__(self, path: Path, device: str) -> None:
        arrays = {name: torch.from_numpy(data).to(device) for name, data in np.load(path).items()}
        self.prose, self.chat = arrays["prose"].long(), arrays["chat"].long()
        self.prompt_lengths = arrays["lengths"][:, 0].long()
        self.lengths = arrays["lengths"].long().sum(1)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.cumulative_weights = arrays["weights"].double().cumsum(0)
        self.shortest = int(self.lengths.min())
        self.device = device

    def draw(self, rows: int, length: int) -> tuple[Tensor, Tensor]:
        """Tokens, and the weight of each in the loss."""
        steps = torch.arange(length, device=self.device)
        prose_rows = int(rows * _PROSE_SHARE)
        starts = torch.randint(len(self.prose) - length, (prose_rows, 1), device=self.device)
        prose = self.prose[starts + steps]
        chat, in_reply = self._conversations(steps.repeat(rows - prose_rows, 1))
        weights = [
            torch.full(prose.shape, _PROSE_WEIGHT, device=self.device),
            _PROMPT_WEIGHT + (1 - _PROMPT_WEIGHT) * in_reply.float(),
        ]
        return torch.cat([prose, chat]), torch.cat(weights)

    def _conversations(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        rows, length = positions.shape
        draws = torch.rand(rows, length // self.shortest + 1, device=self.device).double()
        chosen = torch.searchsorted(self.cumulative_weights, draws * self.cumulative_weights[-1])
        ends = self.lengths[chosen].cumsum(1)
        turn = torch.searchsorted(ends, positions, right=True)
        exchange = chosen.gather(1, turn)
        offset = positions - ends.gather(1, turn) + self.lengths[exchange]
        return self.chat[self.starts[exchange] + offset], offset >= self.prompt_lengths[exchange]


def new_model(work: Path) -> Any:
    model = transformers.Qwen3_5ForCausalLM(transformers.AutoConfig.from_pretrained(work))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("conv1d.weight"):
                parameter.normal_(0, 0.3)
            elif name.endswith("A_log"):
                parameter.zero_()
            elif name.endswith("dt_bias"):  # memories from a few tokens to several hundred
                parameter.copy_(torch.linspace(-6, -1, len(parameter)))
    return model


def train(work: Path, seconds: float, batch_tokens: int) -> Any:
    torch.manual_seed(1)
    model = new_model(work).to(DEVICE)
    fit(model, partial(_loss, model), work, seconds, batch_tokens)
    return model


def fit(
    model: Any,
    loss_of: Callable[[Tensor, Tensor], Any],
    work: Path,
    seconds: float,
    batch_tokens: int,
) -> None:
    """`loss_of` takes what Batches.draw() gives."""
    batches, optimizers = Batches(work / CORPUS_FILE, DEVICE), _optimizers(model)
    start = time.monotonic()
    for step in count():
        elapsed = time.monotonic() - start
        if elapsed >= seconds:
            break
        rate = min((step + 1) / _WARM_UP_STEPS, 1, (1 - elapsed / seconds) / _DECAY_SHARE)
        length = ROW_LENGTHS[step % len(ROW_LENGTHS)]
        loss = loss_of(*batches.draw(batch_tokens // length, length + 1))
        loss.backward()
        _update(model, optimizers, rate * _LEARNING_RATE)
        if step % _REPORT_STEPS == 0:
            print(f"{elapsed:6.1f} s  step {step:5}  loss {loss.item():.3f}", flush=True)
    print(f"{step} steps, {step * batch_tokens / 1e6:.1f} million tokens")
    if not all(math.isfinite(parameter.sum().item()) for parameter in model.parameters()):
        raise FloatingPointError("training diverged")


def _optimizers(model: Any) -> list[Any]:
    """Muon for the layers' large matrices, AdamW for everything else."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in model.named_parameters():
        large = parameter.ndim == 2 and min(parameter.shape) >= model.config.hidden_size
        (matrices if large and "layers" in name else others).append(parameter)
    return [
        torch.optim.Muon(matrices, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0),
    ]


def _loss(model: Any, tokens: Tensor, weights: Tensor) -> Tensor:
    logits = project(model.lm_head, final_rows(model, tokens[:, :-1], PRODUCT_TYPE))
    return weighted_loss(logits, tokens[:, 1:], weights[:, 1:])


def weighted_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return (losses.float() * weights.flatten()).sum() / weights.sum()


def _update(model: Any, optimizers: list[Any], learning_rate: float) -> None:
    # Clipping leaves only zeros and NaNs of a gradient that is not finite, so such a step adds
    # nothing, and the host never has to wait for the device to find out.
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    for parameter in model.parameters():
        parameter.grad.nan_to_num_(0, 0, 0)
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.step()
        optimizer.zero_grad()
