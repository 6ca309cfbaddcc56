"""Rounding queries and keys to int8, after SageAttention (https://arxiv.org/abs/2410.02367), with a scale for each."""

from typing import NamedTuple

import triton
import triton.language as tl

from .._checks import Tensor

# A softmax does not notice what is taken off every key, so the mean of at most this many, evenly spaced, will do.
SAMPLED_KEYS = 512
# Within 2²² of this, an f32 has no bits left for a fraction, and its low bits count as an integer's do.
INTEGER_OFFSET = tl.constexpr(1.5 * 2**23)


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
    factor = tl.where(peak < float("inf"), 127 / peak, 1e-30)[:, None]
    if tl.target_info.is_cuda():
        # Clamping to [0, 1] is free.
        unit = tl.inline_asm_elementwise(
            "fma.rn.sat.f32 $0, $1, $2, 0f3F000000;", "=f,f,f", [value, factor * (1 / 254)], tl.float32, True, 1
        )
        level = tl.fma(unit, 254.0, INTEGER_OFFSET - 127)
        # The low byte is the level. But ptxas miscompiles a store of that byte, unless an instruction has picked it.
        pick: tl.constexpr = (
            "{ .reg .b32 a, b; prmt.b32 a, $1, $2, 64; prmt.b32 b, $3, $4, 64; prmt.b32 $0, a, b, 0x5410; }"
        )
        level = tl.inline_asm_elementwise(pick, "=r,r,r,r,r", [level.to(tl.int32, bitcast=True)], tl.int8, True, 4)
    else:
        level = ((tl.clamp(value * factor, -127.0, 127.0) + INTEGER_OFFSET) - INTEGER_OFFSET).to(tl.int8)
    return level, peak[:, None] / 127


@triton.jit
def quantize_rows(value: tl.tensor) -> tl.tuple:
    return round_rows(value, row_peaks(value))


@triton.jit
def _largest_and_sums(
    a: tl.tensor, a_sum: tl.tensor, a_count: tl.tensor, b: tl.tensor, b_sum: tl.tensor, b_count: tl.tensor
) -> tl.tuple:
    return tl.maximum(a, b), a_sum + b_sum, a_count + b_count


@triton.jit
def shared_peaks(peak: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """The keys get one scale where the largest is under twice their mean one. That is cheaper to apply."""
    peak = tl.where(exists, peak, 1e-30)
    largest, total, count = tl.reduce((peak, peak, exists.to(tl.float32)), 0, _largest_and_sums)
    return tl.where(largest * count < 2 * total, largest, peak)
