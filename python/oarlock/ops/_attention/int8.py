"""Rounding queries and keys to int8, after SageAttention (https://arxiv.org/abs/2410.02367), with a scale for each."""

from typing import NamedTuple

import triton
import triton.language as tl

from .._checks import Tensor

# A softmax does not notice what is taken off every key, so the mean of at most this many, evenly spaced, will do.
SAMPLED_KEYS = 512


class Int8Keys(NamedTuple):
    levels: Tensor
    scales: Tensor
    # What was taken off each head's keys first, or `None`.
    means: Tensor


@triton.jit
def finite_or_zero(value: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(value) < float("inf"), value, 0.0)


@triton.jit
def row_peaks(value: tl.tensor) -> tl.tensor:
    """The largest magnitudes, which are never 0, and NaN for a row that has one."""
    # These integers are ordered as the magnitudes are, with NaN above infinity.
    peak = tl.max(value.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 1).to(tl.float32, bitcast=True)
    return tl.where(peak < 1e-30, 1e-30, peak)


@triton.jit
def round_rows(value: tl.tensor, peak: tl.tensor) -> tl.tuple:
    """Each row as int8, and its scale. An infinity keeps its sign, and a NaN goes to the scale."""
    level = tl.clamp(value * tl.where(peak < float("inf"), 127 / peak, 1e-30)[:, None], -127.0, 127.0)
    # An f32 this large has no bits left for a fraction, and its low byte is the level. But ptxas miscompiles a store of
    # that byte, unless an instruction has picked it.
    level += 12582912.0
    if tl.target_info.is_cuda():
        pick: tl.constexpr = (
            "{ .reg .b32 a, b; prmt.b32 a, $1, $2, 64; prmt.b32 b, $3, $4, 64; prmt.b32 $0, a, b, 0x5410; }"
        )
        level = tl.inline_asm_elementwise(pick, "=r,r,r,r,r", [level.to(tl.int32, bitcast=True)], tl.int8, True, 4)
    else:
        level = (level - 12582912.0).to(tl.int8)
    return level, peak[:, None] / 127


@triton.jit
def quantize_rows(value: tl.tensor) -> tl.tuple:
    return round_rows(value, row_peaks(value))


@triton.jit
def quantize_block(value: tl.tensor, exists: tl.tensor, SHARES: tl.constexpr) -> tl.tuple:
    """If `SHARES`, the keys get one scale where the largest is under twice their mean one. That is cheaper to apply."""
    peak = row_peaks(value)
    if SHARES:
        peak = tl.where(exists, peak, 1e-30)
        largest = tl.max(peak)
        peak = tl.where(largest * tl.sum(exists.to(tl.float32)) < 2 * tl.sum(peak), largest, peak)
    return round_rows(value, peak)
