"""Rounds a weight to its levels, on any device."""

import triton
import triton.language as tl

from .._rows import load_float, program_rows
from .layout import weight_offsets


@triton.jit
def round_to_level(value: tl.tensor) -> tl.tensor:
    """To nearest, and ties to even: an f32 this large has no bits left for a fraction."""
    # Taking the sum's low bits would save a step, but ptxas 12.8 and 12.9 miscompile a narrow store of them.
    return (tl.clamp(value, -127.0, 127.0) + 12582912.0 - 12582912.0).to(tl.int32)


@triton.jit
def quantize_columns(
    weight: tl.tensor,
    qweight: tl.tensor,
    scales: tl.tensor,
    outputs: tl.int64,
    inputs: tl.int64,
    input_stride: tl.tensor,
    output_stride: tl.tensor,
    TRANSPOSED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    output = program_rows(BLOCK)
    weight += output * output_stride
    peak = tl.zeros((BLOCK, 1), tl.float32)
    for start in range(0, inputs, BLOCK):
        input = start + tl.arange(0, BLOCK)[None, :]
        value = load_float(weight + input * input_stride, (output < outputs) & (input < inputs))
        # A maximum would pass over a NaN, and leave a broken weight looking sound.
        peak = tl.maximum(peak, tl.max(tl.where(value == value, tl.abs(value), float("inf")), 1, keep_dims=True))
    scale = tl.div_rn(peak, 127.0)
    tl.store(scales + output, scale, output < outputs)
    divisor = tl.where(scale > 0, scale, 1.0)
    for start in range(0, inputs, BLOCK):
        input = start + tl.arange(0, BLOCK)[None, :]
        inside = (output < outputs) & (input < inputs)
        level = round_to_level(tl.div_rn(load_float(weight + input * input_stride, inside), divisor))
        at = weight_offsets(output, input, outputs, inputs, TRANSPOSED)
        tl.store(qweight + at, level + 128, inside)
