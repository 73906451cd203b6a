"""A quick training pass over the parameters of transformers' Qwen3_5ForCausalLM.

It needs neither custom kernels nor compilation. Products are taken in `dtype`; the residual
stream, the decays and the triangular solve stay in fp32.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

CHUNK = 64


def final_rows(model: Any, tokens: Tensor, dtype: torch.dtype) -> Tensor:
    """What the head reads for `tokens`, whose rows are a multiple of CHUNK long."""
    trunk = model.model
    x = trunk.embed_tokens(tokens)
    for layer in trunk.layers:
        x = _layer(layer, x, trunk.rotary_emb.inv_freq, dtype)
    return _norm(trunk.norm, x).to(dtype)


def mtp_rows(mtp: Any, model: Any, tokens: Tensor, before: Tensor) -> Tensor:
    """The same from an MTP layer, given the final row of the position before each token."""
    trunk, dtype = model.model, before.dtype
    embedded = _norm(mtp.pre_fc_norm_embedding, trunk.embed_tokens(tokens)).to(dtype)
    x = project(mtp.fc, torch.cat([embedded, _norm(mtp.pre_fc_norm_hidden, before)], -1))
    x = _layer(mtp.layers[0], x.float(), trunk.rotary_emb.inv_freq, dtype)
    return _norm(mtp.norm, x).to(dtype)


def _layer(layer: Any, x: Tensor, frequencies: Tensor, dtype: torch.dtype) -> Tensor:
    h = _norm(layer.input_layernorm, x).to(dtype)
    if hasattr(layer, "linear_attn"):
        x = x + _gdn(layer.linear_attn, h)
    else:
        x = x + _attention(layer.self_attn, h, frequencies)
    h, mlp = _norm(layer.post_attention_layernorm, x).to(dtype), layer.mlp
    inner = functional.silu(project(mlp.gate_proj, h)) * project(mlp.up_proj, h)
    return x + project(mlp.down_proj, inner)


def project(linear: Any, x: Tensor) -> Tensor:
    return functional.linear(x, linear.weight.to(x.dtype))


def _norm(norm: Any, x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], (1 + norm.weight).to(x.dtype), norm.eps)


def _attention(layer: Any, h: Tensor, frequencies: Tensor) -> Tensor:
    width, half = layer.head_dim, len(frequencies)
    angles = torch.arange(h.shape[1], device=h.device)[:, None, None] * frequencies
    cos, sin = angles.cos().to(h.dtype), angles.sin().to(h.dtype)

    def rotate(x: Tensor) -> Tensor:
        a, b, rest = x.split([half, half, width - 2 * half], -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], -1)

    q, gate = project(layer.q_proj, h).unflatten(-1, (-1, 2 * width)).chunk(2, -1)
    k, v = (
        project(linear, h).unflatten(-1, (-1, width)) for linear in (layer.k_proj, layer.v_proj)
    )
    q, k = rotate(_norm(layer.q_norm, q.contiguous())), rotate(_norm(layer.k_norm, k))
    k, v = (x.repeat_interleave(layer.num_key_value_groups, 2) for x in (k, v))
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):  # cuDNN's would compile
        out = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return project(layer.o_proj, (out.transpose(1, 2) * gate.sigmoid()).flatten(2))


def _gdn(layer: Any, h: Tensor) -> Tensor:
    width, key_heads = layer.head_k_dim, layer.num_k_heads
    mixed = functional.silu(_convolve(layer.conv1d.weight, project(layer.in_proj_qkv, h)))
    qk, v = mixed.unflatten(-1, (-1, width)).split([2 * key_heads, layer.num_v_heads], 2)
    # An L2 norm is an RMS norm over the root of the width.
    q, k = functional.rms_norm(qk.contiguous(), (width,), eps=1e-6 / width).chunk(2, 2)
    beta = project(layer.in_proj_b, h).float().sigmoid()
    rate = functional.softplus(project(layer.in_proj_a, h).float() + layer.dt_bias)
    g = -layer.A_log.exp() * rate

    def chunked(x: Tensor) -> Tensor:
        """[batch, time, head, n] to [chunk, batch, key head, head of its group, CHUNK, n]."""
        x = x.unflatten(2, (key_heads, -1)).unflatten(1, (-1, CHUNK))
        return x.permute(1, 0, 3, 4, 2, 5).contiguous()

    inputs = (q / width, k / width**0.5, v, g[..., None], beta[..., None])
    out = _delta_rule(*map(chunked, inputs))
    out = functional.rms_norm(
        out, (width,), layer.norm.weight.to(h.dtype), layer.layer_norm_epsilon
    )
    out = out.permute(1, 0, 4, 2, 3, 5).reshape(*h.shape[:2], -1)
    return project(layer.out_proj, out * functional.silu(project(layer.in_proj_z, h)))


def _convolve(weight: Tensor, x: Tensor) -> Tensor:
    taps = weight[:, 0].T.to(x.dtype).contiguous()
    padded = functional.pad(x, (0, 0, len(taps) - 1, 0))
    out = x * taps[-1]
    for index, tap in enumerate(taps[:-1]):
        out = torch.addcmul(out, padded[:, index : index + x.shape[1]], tap)
    return out


def _delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """The chunked gated delta rule.

    Each chunk maps the state affinely, S <- A S + B. All the maps are built at once, so the only
    sequential work is one product a chunk.
    """
    dtype, identity = v.dtype, torch.eye(CHUNK, device=v.device)
    decay = g.cumsum(-2)
    future = torch.ones_like(identity, dtype=torch.bool).triu(1)
    between = (decay - decay.mT).masked_fill(future, -torch.inf).exp()
    from_start, to_end = decay.exp(), (decay[..., -1:, :] - decay).exp()

    system = (k @ k.mT) * between * beta
    inverse = torch.linalg.solve_triangular(
        system, identity.expand_as(system), upper=False, unitriangular=True
    )
    # A chunk's updates are u - w S.
    u = (inverse * beta.mT).to(dtype) @ v
    w = (inverse * (beta * from_start).mT).to(dtype) @ k
    carried = (k * to_end.to(dtype)).mT
    keep = torch.eye(k.shape[-1], device=v.device, dtype=dtype) * from_start[..., -1:, :].to(dtype)
    a, b = (keep - carried @ w).flatten(1, 3).unbind(), (carried @ u).flatten(1, 3).unbind()

    states = [torch.zeros_like(b[0])]
    for factor, offset in zip(a[:-1], b[:-1], strict=True):
        states.append(torch.baddbmm(offset, factor, states[-1]))
    state = torch.stack(states).unflatten(1, v.shape[1:4])
    within = ((q @ k.mT) * between).to(dtype)
    return (q * from_start.to(dtype)) @ state + within @ (u - w @ state)
