"""The dtypes that PyTorch computes in on a GPU, where they are not the CPU's."""

from typing import Any

import torch
from torch import Tensor

_HALVES = (torch.float16, torch.bfloat16)
# A GPU sums these in f32 and rounds once. The CPU's own half-precision products may be far slower, and its norms
# round a weight's gradient at every row.
_SUMMED_IN_F32 = {"matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "linear", "layer_norm", "group_norm"}
# What CUDA's autocast computes in f32 and the CPU's does not, from `ATen/autocast_mode.h`.
_AUTOCAST_NAMES = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow __pow__ __rpow__ softplus
    layer_norm rms_norm group_norm cosine_similarity dist pdist renorm logsumexp interpolate softmax log_softmax
    cumprod cumsum linalg_vector_norm linalg_matrix_norm sum norm
"""
_AUTOCAST = set(_AUTOCAST_NAMES.split())


def _widen(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALVES else value


def _call_widened(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*map(_widen, args), **{name: _widen(value) for name, value in kwargs.items()})


def call_as_on_gpu(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", None)
    if name in _SUMMED_IN_F32 and not torch.is_autocast_enabled("cpu"):
        return _round_once(function, args, kwargs)
    if name in _AUTOCAST and torch.is_autocast_enabled("cpu") and kwargs.get("out") is None:
        return _call_widened(function, args, kwargs)
    return function(*args, **kwargs)


def _round_once(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Only CUDA has `out_dtype`, with which the addend may be f32."""
    operands = {name: value for name, value in kwargs.items() if name not in ("out", "out_dtype")}
    dtypes = {value.dtype for value in (*args, *operands.values()) if isinstance(value, Tensor)}
    out, dtype = kwargs.get("out"), kwargs.get("out_dtype")
    factors = args
    if args and isinstance(args[-1], torch.dtype):
        factors, dtype = args[:-1], args[-1]
    dtypes -= {torch.float32} if dtype else set()
    if len(dtypes) != 1 or not dtypes <= set(_HALVES):
        return function(*args, **kwargs)
    dtype = dtype or dtypes.pop()
    if out is not None and out.dtype != dtype:
        return function(*args, **kwargs)
    result = _call_widened(function, factors, operands).to(dtype)
    return result if out is None else (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
