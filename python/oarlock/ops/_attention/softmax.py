"""The arithmetic of an online softmax, in base 2.

On a GPU one FMA scales a score by a positive *gain* and takes the row's maximum off. That leaves the maximum's rounding
error in the exponent, which is harmless while it is small. From `HUGE` on, where scores that differ at all are 4 or
more apart and their own rounding decides, the gain is rounded up to a power of two, so that there is no such error.
"""

import math

import triton
import triton.language as tl

LOG2_E = tl.constexpr(math.log2(math.e))
# A running maximum starts here and not at -inf, so that scores of -inf get a weight of 0 and not of NaN.
LOWEST = tl.constexpr(-3.4028234663852886e38)
HUGE = tl.constexpr(2.0**26)


@triton.jit
def sign_and_gain(scale: tl.tensor) -> tl.tuple:
    """The maximum is taken before scaling, so the scale's sign must go into the query."""
    return tl.where(scale == 0, 0.0, tl.where(scale < 0, -1.0, 1.0)), tl.where(scale == 0, 1.0, tl.abs(scale) * LOG2_E)


@triton.jit
def gain_at(level: tl.tensor, gain: tl.tensor) -> tl.tensor:
    """The gain for a row whose scaled maximum is `level`."""
    power_of_two = ((gain.to(tl.int32, bitcast=True) + 0x7FFFFF) & 0x7F800000).to(tl.float32, bitcast=True)
    return tl.where(tl.abs(level) < HUGE, gain, power_of_two)


@triton.jit
def as_bias(mask: tl.tensor) -> tl.tensor:
    """What a mask adds to a scaled score. A finite one stays finite."""
    if mask.dtype == tl.int1:
        return tl.where(mask, 0.0, float("-inf"))
    else:
        mask = mask.to(tl.float32)
        return tl.where((mask < LOWEST / 2) & (mask >= LOWEST), LOWEST / 2, mask) * LOG2_E


@triton.jit
def reciprocal_of(row_sum: tl.tensor) -> tl.tensor:
    """Zero for a row that sees no key."""
    return tl.where(row_sum == 0, 0.0, 1 / row_sum)
