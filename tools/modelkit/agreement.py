"""How closely Sluice's logits follow a reference's."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .model import Floats
from .routing import Choices

MAX_MEAN_KL = 1e-3
MIN_TOP1 = 0.98
PATHS = ("prefill", "decode")

_ROWS_AT_ONCE = 64  # a real vocabulary's logits take a megabyte a row


class Agreement(NamedTuple):
    mean_kl: float
    max_kl: float
    top1: float

    @property
    def passes(self) -> bool:
        """False for a NaN too."""
        return self.mean_kl <= MAX_MEAN_KL and self.top1 >= MIN_TOP1

    def __str__(self) -> str:
        return f"mean KL {self.mean_kl:.2e}  max KL {self.max_kl:.2e}  top-1 {self.top1:7.2%}"


def log_softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def compare(reference: NDArray[Any], logits: NDArray[Any]) -> Agreement:
    """Row by row, KL(reference || logits) and whether both favour the same token."""
    if reference.shape != logits.shape:
        raise ValueError(f"expected logits of shape {reference.shape}, got {logits.shape}")
    divergences = []
    for first in range(0, len(logits), _ROWS_AT_ONCE):
        p, q = (log_softmax(rows[first : first + _ROWS_AT_ONCE]) for rows in (reference, logits))
        divergences.append((np.exp(p) * (p - q)).sum(-1))
    kl = np.concatenate(divergences)
    same = reference.argmax(-1) == logits.argmax(-1)
    return Agreement(float(kl.mean()), float(kl.max()), float(same.mean()))


@dataclass(frozen=True)
class Scorer:
    """Runs `sluice score`. `path` is one of PATHS, and each result has a row for each token."""

    program: Path
    device: str

    def logits(self, model: Path, tokens: Sequence[int], path: str, *options: object) -> Floats:
        return self._saved(["logits"], model, tokens, path, options)[0]

    def logits_and_experts(
        self, model: Path, tokens: Sequence[int], path: str, *options: object
    ) -> tuple[Floats, Choices]:
        logits, experts = self._saved(["logits", "experts"], model, tokens, path, options)
        return logits, experts

    def _saved(
        self,
        arrays: list[str],
        model: Path,
        tokens: Sequence[int],
        path: str,
        options: Sequence[object],
    ) -> list[NDArray[Any]]:
        with tempfile.TemporaryDirectory() as scratch:
            ids = Path(scratch, "tokens.json")
            ids.write_text(json.dumps(list(tokens)))
            command = [self.program, "score", model, "--tokens", ids, *options]
            command += [
                "--device",
                self.device,
                "-c",
                len(tokens),
                *["--decode"] * (path == "decode"),
            ]
            for array in arrays:
                command += [f"--save-{array}", Path(scratch, f"{array}.npy")]
            result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
            if result.returncode:
                raise ChildProcessError(f"status {result.returncode}: {result.stderr.strip()}")
            return [np.load(Path(scratch, f"{array}.npy")) for array in arrays]
