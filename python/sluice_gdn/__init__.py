"""Gated DeltaNet inference for PyTorch, through libgdn's precompiled kernels."""

from ._operations import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from ._transformers import patch_model, unpatch_model

__all__ = [
    "chunk_gated_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "patch_model",
    "unpatch_model",
]
