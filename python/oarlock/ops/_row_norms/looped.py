"""Norms in several passes over a row of any width: for the CPU, and for rows that overflow a GPU's registers."""

import math

import triton
import triton.language as tl

from .._checks import Tensor
from .._rows import affine, gated_sum, inverse_rms, load_float, program_rows, row_tile


@triton.jit
def norm_rows(
    x: tl.tensor,
    update: tl.tensor,
    gate: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    summed: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    tokens: tl.int64,
    width: tl.int64,
    epsilon: tl.float32,
    CENTRED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Normalises `x`, or `x + update * gate`, which is then also stored in `summed`."""
    row = program_rows(ROWS)
    first, sample_first = row * width, row // tokens * width
    total = tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (column < width)
        value = gated_sum(x, update, gate, first + column, sample_first + column, inside)
        total += tl.sum(value if CENTRED else value * value, 1, keep_dims=True)
        if summed is not None:
            tl.store(summed + first + column, value, inside)
    if CENTRED:
        mean = total / width
        total = tl.zeros((ROWS, 1), tl.float32)
        for start in range(0, width, BLOCK):
            column = start + tl.arange(0, BLOCK)[None, :]
            inside = (row < rows) & (column < width)
            value = tl.where(
                inside, gated_sum(x, update, gate, first + column, sample_first + column, inside) - mean, 0
            )
            total += tl.sum(value * value, 1, keep_dims=True)
    gain = inverse_rms(total, width, epsilon)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        at, sample_at, inside = first + column, sample_first + column, (row < rows) & (column < width)
        value = gated_sum(x, update, gate, at, sample_at, inside)
        if CENTRED:
            value -= mean
        value = affine(value * gain, weight, bias, column, column < width)
        if scale is not None:
            value = value * (1 + load_float(scale + sample_at, inside)) + load_float(shift + sample_at, inside)
        tl.store(out + at, value, inside)


def normalise(x: Tensor, *tensors: Tensor, epsilon: float, centred: bool) -> None:
    """Takes the tensors of `norm_rows`."""
    rows, tokens, width = math.prod(x.shape[:-1]), math.prod(x.shape[1:-1]), x.shape[-1]
    tile = row_tile(width)
    norm_rows[(triton.cdiv(rows, tile[0]),)](x, *tensors, rows, tokens, width, epsilon, centred, *tile)
