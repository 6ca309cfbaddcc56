"""Products with int8 weights on the CPU."""

import math

import triton
import triton.language as tl

from .._checks import Tensor
from .._rows import affine, load_float, program_rows
from .layout import weight_offsets


@triton.jit
def load_weights(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask, other=128).to(tl.float32) - 128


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


def multiply(x: Tensor, qweight: Tensor, scales: Tensor, bias: Tensor, out: Tensor, transposed: bool) -> None:
    outputs, inputs = out.shape[-1], x.shape[-1]
    tensors, rows = (x, qweight, scales, bias, out), math.prod(x.shape[:-1])
    if rows == 1:
        # Whole rows of the weight make one stream through memory.
        tile = (128, 64) if not transposed else (16, 1024) if inputs <= 1024 else (4, 4096)
        int8_vector_product[(triton.cdiv(outputs, tile[0]),)](*tensors, outputs, inputs, transposed, *tile, num_warps=8)
    else:
        tiles = (16, 32, 256) if rows <= 32 else (128, 128, 32)
        grid = (triton.cdiv(rows, tiles[0]) * triton.cdiv(outputs, tiles[1]),)
        int8_matrix_product[grid](*tensors, rows, outputs, inputs, transposed, *tiles, num_warps=8)
