"""The two operations, with the signatures of flash-linear-attention 0.5.2."""

import warnings
from typing import Any

from torch import Tensor

from ._call import Call

_CHUNK_SIZES = (16, 32, 64)


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: object | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """The gated delta rule over whole prompts, on the kernel that is fastest for their size.

    Args:
        q, k: [B, T, H, K].
        v: [B, T, HV, V], where HV is a multiple of H.
        g: [B, T, HV], the logarithm of the decay.
        beta: [B, T, HV].
        scale: multiplies the output; by default 1 / sqrt(K).
        initial_state: [N, HV, K, V], one for each of N sequences. It is not written.
        output_final_state: whether to return the last state.
        use_qk_l2norm_in_kernel: first normalize q and k.
        use_beta_sigmoid_in_kernel: first apply the sigmoid to beta.
        allow_neg_eigval: then double beta.
        state_v_first: states are [N, HV, V, K].
        cu_seqlens: [N + 1], rising from 0 to T, for sequences packed into B = 1.
        cu_seqlens_cpu: not needed, and not read.
        cp_context: must be None.
        **kwargs: with use_gate_in_kernel=True, the decay's logarithm is
            -exp(A_log) * softplus(g + dt_bias); both are [HV], and dt_bias is optional.
            chunk_size may be 16, 32 or 64, and has no effect.

    Returns:
        The output, [B, T, HV, V] of q's type, and the final state in float32 or None.
    """
    if cp_context is not None:
        raise NotImplementedError("cp_context (context parallelism) is not supported")
    if (chunk_size := kwargs.pop("chunk_size", _CHUNK_SIZES[-1])) not in _CHUNK_SIZES:
        raise ValueError(f"chunk_size is {chunk_size}; expected one of {_CHUNK_SIZES}")
    call = Call(
        q=q,
        k=k,
        v=v,
        g=g,
        beta=beta,
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_gate_in_kernel=kwargs.pop("use_gate_in_kernel", False),
        A_log=kwargs.pop("A_log", None),
        dt_bias=kwargs.pop("dt_bias", None),
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=_take_layout(state_v_first, kwargs),
        cu_seqlens=cu_seqlens,
    )
    _refuse_the_rest(kwargs)
    out, final_state = call.run(recurrent=False)
    return out.to(q.dtype), final_state


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """The gated delta rule token by token in float32, for decoding.

    The arguments are those of `chunk_gated_delta_rule`. Without g nothing decays, and without beta
    it is 1. gk and gv must be None. The output has v's type.
    """
    if gk is not None or gv is not None:
        raise NotImplementedError("gk and gv (a decay for each channel) are not supported")
    call = Call(
        q=q,
        k=k,
        v=v,
        g=g,
        beta=beta,
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_gate_in_kernel=use_gate_in_kernel,
        A_log=A_log,
        dt_bias=dt_bias,
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=_take_layout(state_v_first, kwargs),
        cu_seqlens=cu_seqlens,
    )
    _refuse_the_rest(kwargs)
    out, final_state = call.run(recurrent=True)
    return out, final_state


def _take_layout(state_v_first: bool, kwargs: dict[str, Any]) -> bool:
    """state_v_first, which may come under its former name."""
    if "transpose_state_layout" not in kwargs:
        return state_v_first
    if state_v_first:
        raise ValueError("pass state_v_first or transpose_state_layout, not both")
    warnings.warn("transpose_state_layout is now state_v_first", DeprecationWarning, stacklevel=3)
    return bool(kwargs.pop("transpose_state_layout"))


def _refuse_the_rest(kwargs: dict[str, Any]) -> None:
    # An argument such as head_first or state_indices, if dropped, would change the answer unseen.
    if kwargs:
        raise TypeError(f"unsupported arguments: {', '.join(kwargs)}")
