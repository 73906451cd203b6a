"""Tensors as libgdn's arguments. Nothing here waits for a GPU."""

import torch
from torch import Tensor

from . import _gdn

TYPES = {torch.float32: _gdn.F32, torch.float16: _gdn.F16, torch.bfloat16: _gdn.BF16}
VECTOR = 4  # the GPU's fast kernels need addresses and strides in multiples of this many elements
WORKSPACE_ALIGNMENT = 256


def address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _strides(tensor: Tensor) -> tuple[int, int] | None:
    """The row and head strides, or None for a layout that gdn_rows cannot describe."""
    if tensor.is_contiguous():
        return 0, 0
    sizes, strides = tensor.shape, tensor.stride()
    # libgdn reads a stride of 0 as "packed", not as a broadcast.
    if any(size > 1 and stride == 0 for size, stride in zip(sizes, strides, strict=True)):
        return None
    batch, time, heads = sizes[:3]
    if batch > 1 and time > 1 and strides[0] != time * strides[1]:
        return None
    if tensor.ndim == 4 and sizes[3] > 1 and strides[3] != 1:
        return None
    row_stride = strides[1] if time > 1 else strides[0] if batch > 1 else 0
    head_stride = strides[2] if heads > 1 else 0
    # Gates and channels have no width, and a packed last axis is all that channels can have.
    return row_stride, 0 if tensor.ndim == 3 and head_stride == 1 else head_stride


def rows(tensor: Tensor | None) -> _gdn.Rows:
    """Points at a tensor of [batch, time, heads, width] or [batch, time, gates or channels]."""
    if tensor is None:
        return _gdn.Rows()
    strides = _strides(tensor)
    if strides is None:
        raise ValueError(f"strides {tensor.stride()} do not give evenly spaced rows")
    return _gdn.Rows(tensor.data_ptr(), TYPES[tensor.dtype], *strides)


def _aligned(tensor: Tensor, *strides: int) -> bool:
    first = tensor.data_ptr() // tensor.element_size()
    return not tensor.is_cuda or not any(n % VECTOR for n in (first, *strides))


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def as_rows(tensor: Tensor) -> Tensor:
    """The tensor itself if the fast kernels can read it where it lies, or else a packed copy."""
    strides = _strides(tensor)
    readable = strides is not None and (tensor.ndim == 3 or _aligned(tensor, *strides))
    return tensor if readable else _copy(tensor)


def as_floats(tensor: Tensor) -> Tensor:
    """The same for states and weights, which are packed fp32."""
    tensor = tensor.float()
    return tensor if tensor.is_contiguous() and _aligned(tensor) else _copy(tensor)


def context(device: torch.device, kernel: int = _gdn.KERNEL_AUTO) -> _gdn.Context:
    """Runs where torch would: on the device's current stream, or on torch's number of threads."""
    if device.type == "cuda":
        stream = torch.cuda.current_stream(device).cuda_stream
        return _gdn.Context(device=_gdn.DEVICE_CUDA, kernel=kernel, stream=stream)
    return _gdn.Context(device=_gdn.DEVICE_CPU, kernel=kernel, threads=torch.get_num_threads())


def attach_workspace(
    context: _gdn.Context, shape: _gdn.Shape, batch: _gdn.Batch, device: torch.device
) -> None:
    """Gives the context enough workspace for this batch, for as long as the context lives.

    torch's allocator orders reuse by stream, and serves a graph's capture from the graph's pool.
    """
    size = _gdn.workspace_bytes(shape, batch.sequences, batch.rows, context)
    if size:
        context.memory = torch.empty(size + WORKSPACE_ALIGNMENT, dtype=torch.uint8, device=device)
        start = context.memory.data_ptr()
        context.workspace, context.workspace_bytes = start + -start % WORKSPACE_ALIGNMENT, size
