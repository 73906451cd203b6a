"""One call of the delta rule, from flash-linear-attention's arguments to libgdn's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from . import _gdn, _tensors
from ._tensors import address, as_floats, as_rows, rows

_INDEX_TYPES = (torch.int32, torch.int64)
_MAX_COUNT = 2**31 - 1  # ctypes would wrap a larger one silently


@dataclass(kw_only=True)
class Call:
    q: Tensor
    k: Tensor
    v: Tensor
    g: Tensor | None
    beta: Tensor | None
    scale: float | None
    initial_state: Tensor | None
    output_final_state: bool
    use_qk_l2norm_in_kernel: bool
    use_gate_in_kernel: bool
    A_log: Tensor | None
    dt_bias: Tensor | None
    use_beta_sigmoid_in_kernel: bool
    allow_neg_eigval: bool
    state_v_first: bool
    cu_seqlens: Tensor | None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def run(self, *, recurrent: bool) -> tuple[Tensor, Tensor | None]:
        """The output, of v's type, and the final state if it was asked for."""
        self._check_options()
        self._check_tensors()
        with torch.cuda.device_of(self.q):
            return self._launch(recurrent)

    def _sequences(self) -> int:
        return int(self.q.shape[0] if self.cu_seqlens is None else self.cu_seqlens.numel() - 1)

    def _state_shape(self) -> tuple[int, ...]:
        keys, (heads, values) = self.q.shape[3], self.v.shape[2:]
        return self._sequences(), heads, *((values, keys) if self.state_v_first else (keys, values))

    def _check_options(self) -> None:
        if self.use_gate_in_kernel and (self.g is None or self.A_log is None):
            raise ValueError("use_gate_in_kernel=True needs both g and A_log")
        if self.allow_neg_eigval and not self.use_beta_sigmoid_in_kernel:
            raise ValueError("allow_neg_eigval=True needs use_beta_sigmoid_in_kernel=True")

    def _check_tensors(self) -> None:
        for name, tensor in ("q", self.q), ("k", self.k), ("v", self.v):
            if not isinstance(tensor, Tensor) or tensor.ndim != 4:
                raise ValueError(f"{name} must be a tensor of shape [batch, time, heads, width]")
        if not (self.q.is_cuda or self.q.is_cpu):
            raise NotImplementedError(f"q is on {self.q.device}; libgdn runs on cpu and cuda")
        batch, time = self.q.shape[:2]
        heads, width = self.v.shape[2:]
        if max(batch * time, *self.q.shape, heads, width) > _MAX_COUNT:
            raise ValueError(f"q {list(self.q.shape)} or v {list(self.v.shape)} is too large")
        if self.cu_seqlens is not None:
            self._check_cu_seqlens(self.cu_seqlens)
        if self.beta is not None and self.beta.ndim == 4:
            raise NotImplementedError("a beta for each value channel is not supported")
        self._check("q", self.q, self.q.shape)
        self._check("k", self.k, self.q.shape)
        self._check("v", self.v, (batch, time, heads, width))
        self._check("g", self.g, (batch, time, heads))
        self._check("beta", self.beta, (batch, time, heads))
        self._check("initial_state", self.initial_state, self._state_shape())
        if self.use_gate_in_kernel:
            self._check("A_log", self.A_log, (heads,))
            self._check("dt_bias", self.dt_bias, (heads,))

    def _check(self, name: str, tensor: Tensor | None, shape: tuple[int, ...]) -> None:
        if tensor is None:
            return
        if tensor.shape != shape:
            raise ValueError(f"{name} has shape {list(tensor.shape)}; expected {list(shape)}")
        if tensor.dtype not in _tensors.TYPES:
            raise TypeError(f"{name} is {tensor.dtype}; expected float32, float16 or bfloat16")
        self._check_device(name, tensor)
        if tensor.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError(
                f"{name} requires gradients, and sluice_gdn has no backward pass; "
                "call it under torch.no_grad() or torch.inference_mode()"
            )

    def _check_device(self, name: str, tensor: Tensor) -> None:
        if tensor.device != self.q.device:
            raise ValueError(f"{name} is on {tensor.device}, but q is on {self.q.device}")

    def _check_cu_seqlens(self, starts: Tensor) -> None:
        batch, time = self.q.shape[:2]
        if batch != 1:
            raise ValueError(f"with cu_seqlens the batch size must be 1, not {batch}")
        if starts.ndim != 1 or starts.numel() < 2 or starts.dtype not in _INDEX_TYPES:
            raise ValueError("cu_seqlens must be an int32 or int64 tensor of shape [sequences + 1]")
        self._check_device("cu_seqlens", starts)
        # To read a GPU's values would be to wait for it.
        if starts.is_cpu and (starts[0] != 0 or starts[-1] != time or (starts.diff() < 0).any()):
            raise ValueError(f"cu_seqlens must rise from 0 to the number of tokens, {time}")

    def _flags(self) -> int:
        return (
            (_gdn.NORMALIZE_QK if self.use_qk_l2norm_in_kernel else 0)
            | (_gdn.BETA_IS_LOGIT if self.use_beta_sigmoid_in_kernel else 0)
            | (_gdn.DOUBLE_BETA if self.allow_neg_eigval else 0)
        )

    def _gate_weights(self) -> tuple[Tensor | None, Tensor | None]:
        """libgdn's decay_rate and dt_bias."""
        if not self.use_gate_in_kernel or self.A_log is None:
            return None, None
        rate = as_floats(-self.A_log.float().exp())
        return rate, torch.zeros_like(rate) if self.dt_bias is None else as_floats(self.dt_bias)

    def _kernel(self, recurrent: bool) -> int:
        if not recurrent:
            return _gdn.KERNEL_AUTO
        tuned = self.q.shape[3] == self.v.shape[3] == _gdn.TUNED_WIDTH
        return _gdn.KERNEL_RECURRENT if tuned or self.q.is_cpu else _gdn.KERNEL_NAIVE

    def _launch(self, recurrent: bool) -> tuple[Tensor, Tensor | None]:
        # Every copy has a name until the launch: torch would hand out a dropped one's memory.
        q, k, v = as_rows(self.q), as_rows(self.k), as_rows(self.v)
        g = None if self.g is None else as_rows(self.g)
        beta = None if self.beta is None else as_rows(self.beta)
        if beta is None and self.use_beta_sigmoid_in_kernel:
            beta = v.new_ones(v.shape[:3])
        rate, bias = self._gate_weights()
        initial = None if self.initial_state is None else as_floats(self.initial_state)
        starts = None if self.cu_seqlens is None else self.cu_seqlens.int().contiguous()
        out = v.new_empty(v.shape)
        final = None
        if self.output_final_state:
            final = v.new_empty(self._state_shape(), dtype=torch.float32)

        size, time, key_heads, key_width = q.shape
        shape = _gdn.Shape(
            key_heads=key_heads, key_width=key_width, value_heads=v.shape[2], value_width=v.shape[3]
        )
        rule = _gdn.Rule(
            flags=self._flags(),
            scale=self.scale or 0,
            q=rows(q),
            k=rows(k),
            v=rows(v),
            out=rows(out),
            g=rows(g),
            beta=rows(beta),
            decay_rate=address(rate),
            dt_bias=address(bias),
        )
        batch = _gdn.Batch(sequences=self._sequences(), rows=size * time, starts=address(starts))
        pool = _gdn.Pool(
            slots=batch.sequences,
            layout=_gdn.STATE_VALUE_KEY if self.state_v_first else _gdn.STATE_KEY_VALUE,
            initial=address(initial),
            final=address(final),
        )
        context = _tensors.context(q.device, self._kernel(recurrent))
        _tensors.attach_workspace(context, shape, batch, q.device)
        _gdn.library().gdn_delta_rule(shape, rule, pool, batch, context)
        if self.scale is not None and rule.scale == 0:  # which libgdn took for its default
            out.zero_()
        return out, final
