"""A linear layer whose weight is stored as int8 + 128, with a scale for each output."""

import math

import triton
import triton.language as tl

import oarlock

from ._checks import Tensor, require_axes, require_dtype, require_float, require_floats_of_shape
from ._rows import affine, load_float, program_rows


@triton.jit
def weight_offsets(
    output: tl.tensor, input: tl.tensor, outputs: tl.tensor, inputs: tl.tensor, TRANSPOSED: tl.constexpr
) -> tl.tensor:
    return output * inputs + input if TRANSPOSED else input * outputs + output


@triton.jit
def load_weights(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask, other=128).to(tl.float32) - 128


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


@oarlock.op(strided=["weight"])
def quantize_weight_int8(weight: Tensor, bool_trans_w: bool = True) -> tuple[Tensor, Tensor]:
    """The `qweight` and `scales` that `weight_only_int8` takes, for a `weight` of [inputs, outputs]."""
    require_float(weight=weight)
    require_axes("inputs, outputs", weight=weight)
    inputs, outputs = weight.shape
    qweight = oarlock.empty((outputs, inputs) if bool_trans_w else (inputs, outputs), "uint8")
    scales = oarlock.empty((outputs,), "float32")
    grid = (triton.cdiv(outputs, 64),)
    quantize_columns[grid](weight, qweight, scales, outputs, inputs, *weight.stride(), bool_trans_w, BLOCK=64)
    return qweight, scales


@triton.jit
def int8_vector_product(
    x: tl.tensor,
    qweight: tl.tensor,
    scales: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    outputs: tl.int64,
    inputs: tl.int64,
    TRANSPOSED: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
) -> None:
    """One row of `x`, where all the time goes on reading the weight."""
    output = program_rows(OUTPUTS)
    total = tl.zeros((OUTPUTS, 1), tl.float32)
    for start in range(0, inputs, INPUTS):
        input = start + tl.arange(0, INPUTS)[None, :]
        at = weight_offsets(output, input, outputs, inputs, TRANSPOSED)
        weights = load_weights(qweight + at, (output < outputs) & (input < inputs))
        total += tl.sum(weights * load_float(x + input, input < inputs), 1, keep_dims=True)
    tl.store(out + output, affine(total, scales, bias, output, output < outputs), output < outputs)


@triton.jit
def int8_matrix_product(
    x: tl.tensor,
    qweight: tl.tensor,
    scales: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    outputs: tl.int64,
    inputs: tl.int64,
    TRANSPOSED: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
) -> None:
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(outputs, OUTPUTS)
    row = program // blocks * ROWS + tl.arange(0, ROWS)[:, None]
    output = program % blocks * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    total = tl.zeros((ROWS, OUTPUTS), tl.float32)
    for start in range(0, inputs, INPUTS):
        input = start + tl.arange(0, INPUTS)
        left = tl.load(x + row * inputs + input[None, :], (row < rows) & (input[None, :] < inputs), other=0.0)
        at = weight_offsets(output, input[:, None], outputs, inputs, TRANSPOSED)
        right = load_weights(qweight + at, (output < outputs) & (input[:, None] < inputs))
        total = tl.dot(left, right.to(left.dtype), total, input_precision="ieee")
    total = affine(total, scales, bias, output, output < outputs)
    tl.store(out + row * outputs + output, total, (row < rows) & (output < outputs))


@oarlock.op
def weight_only_int8(
    x: Tensor, qweight: Tensor, scales: Tensor, bias: Tensor = None, bool_trans_w: bool = True
) -> Tensor:
    """`x @ ((qweight - 128) * scales) + bias`. `qweight` is [outputs, inputs], or the reverse if not `bool_trans_w`."""
    require_float(x=x)
    require_axes("..., inputs", x=x)
    require_dtype("uint8", qweight=qweight)
    require_axes("outputs, inputs" if bool_trans_w else "inputs, outputs", qweight=qweight)
    outputs, inputs = qweight.shape if bool_trans_w else qweight.shape[::-1]
    message = f"x has {x.shape[-1]} inputs, but qweight has {inputs} with bool_trans_w={bool_trans_w}"
    oarlock.require(x.shape[-1] == inputs, message)
    require_floats_of_shape([outputs], scales=scales, bias=bias)
    out = oarlock.empty((*x.shape[:-1], outputs), x.dtype)
    tensors, rows = (x, qweight, scales, bias, out), math.prod(x.shape[:-1])
    if rows == 1:
        # Whole rows of the weight make one stream through memory.
        tile = (128, 64) if not bool_trans_w else (16, 1024) if inputs <= 1024 else (4, 4096)
        int8_vector_product[(triton.cdiv(outputs, tile[0]),)](
            *tensors, outputs, inputs, bool_trans_w, *tile, num_warps=8
        )
    else:
        tiles = (16, 32, 256) if rows <= 32 else (128, 128, 32)
        grid = (triton.cdiv(rows, tiles[0]) * triton.cdiv(outputs, tiles[1]),)
        int8_matrix_product[grid](*tensors, rows, outputs, inputs, bool_trans_w, *tiles, num_warps=8)
    return out
