"""gdn.h for ctypes. The header documents everything here; the names drop its prefix.

Pointers are plain addresses, so the caller keeps their tensors alive until a call has returned.
"""

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from importlib import resources
from typing import Any

LIBRARY_VARIABLE = "SLUICE_GDN_LIBRARY"

CONV_TAPS, CHUNK, TUNED_WIDTH, MAX_WIDTH = 4, 64, 128, 256
OK, ERR_ARGUMENT, ERR_UNSUPPORTED, ERR_DEVICE = range(4)
PAIRING_GROUPED, PAIRING_TILED = range(2)
F32, F16, BF16 = range(3)
STATE_VALUE_KEY, STATE_KEY_VALUE = range(2)
DEVICE_CPU, DEVICE_CUDA = range(2)
KERNEL_AUTO, KERNEL_NAIVE, KERNEL_RECURRENT, KERNEL_CHUNKED, KERNEL_CHUNKED_PORTABLE = range(5)
OVERLAP_LAUNCH, CHECK_VALUES = 1, 2
NORMALIZE_QK, BETA_IS_LOGIT, DOUBLE_BETA = 1, 2, 4


class Rows(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int),
        ("row_stride", c_int64),
        ("head_stride", c_int64),
    )


class _Sized(ctypes.Structure):
    """A struct whose first member is its own size."""

    def __init__(self, **members: Any) -> None:
        super().__init__(ctypes.sizeof(self), **members)


class Shape(_Sized):
    _fields_ = (
        ("size", c_uint32),
        ("key_heads", c_int32),
        ("value_heads", c_int32),
        ("key_width", c_int32),
        ("value_width", c_int32),
        ("pairing", c_int),
    )


class Pool(_Sized):
    _fields_ = (
        ("size", c_uint32),
        ("slots", c_int32),
        ("layout", c_int),
        ("initial", c_void_p),
        ("final", c_void_p),
        ("slot_stride", c_int64),
        ("history", c_void_p),
    )


class Batch(_Sized):
    _fields_ = (
        ("size", c_uint32),
        ("sequences", c_int32),
        ("rows", c_int32),
        ("starts", c_void_p),
        ("slots", c_void_p),
        ("positions", c_void_p),
        ("snapshots", c_int32),
        ("snapshot_rows", c_void_p),
        ("snapshot_slots", c_void_p),
        ("log", c_void_p),
    )


class Context(_Sized):
    _fields_ = (
        ("size", c_uint32),
        ("device", c_int),
        ("kernel", c_int),
        ("flags", c_uint32),
        ("threads", c_int32),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


class Rule(_Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("scale", c_float),
        ("q", Rows),
        ("k", Rows),
        ("v", Rows),
        ("out", Rows),
        ("g", Rows),
        ("beta", Rows),
        ("decay_rate", c_void_p),
        ("dt_bias", c_void_p),
    )


class Mixer(_Sized):
    _fields_ = (
        ("size", c_uint32),
        ("norm_epsilon", c_float),
        ("conv", c_void_p),
        ("decay_rate", c_void_p),
        ("dt_bias", c_void_p),
        ("norm", c_void_p),
        ("qkv", Rows),
        ("a", Rows),
        ("b", Rows),
        ("z", Rows),
        ("out", Rows),
    )


# The arguments of the calls that return a status. ctypes passes a struct's address by itself.
_SHAPE, _MIXER, _ROWS, _CONTEXT = POINTER(Shape), POINTER(Mixer), POINTER(Rows), POINTER(Context)
_POOL_BATCH_CONTEXT = (POINTER(Pool), POINTER(Batch), _CONTEXT)
CALLS: dict[str, tuple[Any, ...]] = {
    "gdn_delta_rule": (_SHAPE, POINTER(Rule), *_POOL_BATCH_CONTEXT),
    "gdn_mix": (_SHAPE, _MIXER, *_POOL_BATCH_CONTEXT),
    "gdn_convolve": (_SHAPE, _MIXER, _ROWS, *_POOL_BATCH_CONTEXT),
    "gdn_gated_norm": (_SHAPE, _MIXER, _ROWS, c_int32, _CONTEXT),
    "gdn_keep": (_SHAPE, c_void_p, *_POOL_BATCH_CONTEXT),
    "gdn_log_bytes": (_SHAPE, c_int32, POINTER(c_size_t)),
    "gdn_workspace_bytes": (_SHAPE, c_int32, c_int32, _CONTEXT, POINTER(c_size_t)),
    "gdn_chosen_kernel": (_SHAPE, c_int32, c_int32, _CONTEXT, POINTER(c_int)),
}
_ERRORS = {ERR_ARGUMENT: ValueError, ERR_UNSUPPORTED: NotImplementedError}


def _raise_on_failure(status: Any, _function: Any, _arguments: Any) -> Any:
    if status != OK:
        raise _ERRORS.get(status, RuntimeError)(f"libgdn: {library().gdn_last_error().decode()}")
    return status


@functools.cache
def library() -> ctypes.CDLL:
    """The loaded library, whose calls raise an exception where C would return an error."""
    path = os.environ.get(LIBRARY_VARIABLE) or str(resources.files("sluice_gdn") / "libgdn.so")
    try:
        loaded = ctypes.CDLL(path)
        for name, arguments in CALLS.items():
            function = getattr(loaded, name)
            function.argtypes, function.errcheck = arguments, _raise_on_failure
        loaded.gdn_version.restype = loaded.gdn_last_error.restype = c_char_p
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"cannot load libgdn ({error}); install the package with pip, "
            f"or set {LIBRARY_VARIABLE} to the path of a libgdn.so"
        ) from error
    return loaded


def log_bytes(shape: Shape, rows: int) -> int:
    size = c_size_t()
    library().gdn_log_bytes(shape, rows, size)
    return size.value


def workspace_bytes(shape: Shape, sequences: int, rows: int, context: Context) -> int:
    size = c_size_t()
    library().gdn_workspace_bytes(shape, sequences, rows, context, size)
    return size.value


def chosen_kernel(shape: Shape, sequences: int, rows: int, context: Context) -> int:
    kernel = c_int()
    library().gdn_chosen_kernel(shape, sequences, rows, context, kernel)
    return kernel.value
