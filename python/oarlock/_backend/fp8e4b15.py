"""Conversions for `fp8e4b15`, which MLIR has no type for and Triton leaves to the backend.

It has f16's exponent bias and one exponent bit fewer, so its magnitude is bits 7 to 13 of an f16.
"""

from typing import Any

import triton.language as tl

_LARGEST = 0x3F00  # 1.75 as an f16


def convert(value: Any, target: Any, rounding: object, _semantic: Any) -> Any:
    if value.dtype.is_fp8e4b15():
        return _semantic.cast(_to_f16(value, _semantic), target.scalar)
    return _from_f32(_semantic.cast(value, tl.float32), _semantic)


def _to_f16(value: Any, ops: Any) -> Any:
    bits = ops.cast(ops.bitcast(value, tl.uint8), tl.uint16)
    sign = ops.shl(ops.and_(bits, 0x80), 8)
    return ops.bitcast(ops.or_(sign, ops.shl(ops.and_(bits, 0x7F), 7)), tl.float16)


def _from_f32(value: Any, ops: Any) -> Any:
    """As on NVIDIA's GPUs: saturates, and rounds a tie away from zero."""
    bits = ops.bitcast(ops.cast(value, tl.float16, "rtz"), tl.uint16)
    magnitude = ops.and_(bits, 0x7FFF)
    magnitude = ops.where(ops.less_than(magnitude, _LARGEST), magnitude, _LARGEST)
    rounded = ops.lshr(ops.add(magnitude, 0x40, False), 7)
    sign = ops.lshr(ops.and_(bits, 0x8000), 8)
    return ops.bitcast(ops.cast(ops.or_(sign, rounded), tl.uint8), tl.float8e4b15)
