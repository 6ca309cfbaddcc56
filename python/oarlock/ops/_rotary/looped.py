"""Rotations in several passes over a row of any width: for the CPU, and for rows that overflow a GPU's registers."""

import math
from collections.abc import Sequence

import triton
import triton.language as tl

from .._checks import Tensor
from .._rows import affine, load_float, pairs, program_rows, row_moments


@triton.jit
def normalise_and_rotate(
    x: tl.tensor,
    q_weight: tl.tensor,
    q_bias: tl.tensor,
    k_weight: tl.tensor,
    k_bias: tl.tensor,
    matrices: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    batch: tl.int64,
    tokens: tl.int64,
    width: tl.int64,
    table_width: tl.int64,
    epsilon: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each token. Neighbouring programs share a position, and so its matrices."""
    token = tl.program_id(0) // batch
    row = tl.program_id(0) % batch * tokens + token
    matrices += token * table_width * 2
    weights, biases, outs = (q_weight, k_weight), (q_bias, k_bias), (q, k)
    for which in tl.static_range(2):
        source = x + (3 * row + which) * width
        mean, gain = row_moments(source + tl.zeros((1, 1), tl.int32), True, width, epsilon, BLOCK)
        for start in range(0, width, BLOCK):
            at = start + tl.arange(0, BLOCK)[None, :]
            value = (load_float(source + at, at < width) - mean) * gain
            even, odd = pairs(affine(value, weights[which], biases[which], at, at < width))
            # Heads that share a table wrap around it.
            pair = start // 2 + tl.arange(0, BLOCK // 2)[:, None]
            entries = tl.load(matrices + pair % (table_width // 2) * 4 + tl.arange(0, 4)[None, :])
            of_even, of_odd = pairs(tl.reshape(entries.to(tl.float32), (1, 2 * BLOCK)))
            value = tl.interleave(even, even) * of_even + tl.interleave(odd, odd) * of_odd
            tl.store(outs[which] + row * width + at, value, at < width)
    for start in range(0, width, BLOCK):
        along = start + tl.arange(0, BLOCK)
        tl.store(v + row * width + along, tl.load(x + (3 * row + 2) * width + along, along < width), along < width)


def split_and_rotate(
    x: Tensor, norms: Sequence[Tensor], matrices: Tensor, outs: Sequence[Tensor], epsilon: float
) -> None:
    batch, tokens = math.prod(x.shape[:-2]), x.shape[-2]
    sizes = batch, tokens, math.prod(outs[0].shape[-2:]), math.prod(matrices.shape[1:3])
    normalise_and_rotate[(batch * tokens,)](x, *norms, matrices, *outs, *sizes, epsilon, BLOCK=2048)


@triton.jit
def rotate_after_text(
    x: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    tokens: tl.int64,
    text: tl.int64,
    dim: tl.int64,
    epsilon: tl.float32,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Layer-normalises each row if there is a `weight`, and rotates those that come after the text."""
    row = program_rows(ROWS)
    position = row % tokens - text
    if weight is not None:
        mean, gain = row_moments(x + row * dim, row < rows, dim, epsilon, BLOCK)
    for start in range(0, dim, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (column < dim)
        value = load_float(x + row * dim + column, inside)
        if weight is not None:
            value = affine((value - mean) * gain, weight, bias, column, column < dim)
        even, odd = pairs(value)
        angle, turns = position * dim + column, inside & (position >= 0)
        turned = value * load_float(cos + angle, turns) + tl.interleave(-odd, even) * load_float(sin + angle, turns)
        tl.store(out + row * dim + column, tl.where(position >= 0, turned, value), inside)


def rotate(q: Sequence[Tensor], k: Sequence[Tensor], cos: Tensor, sin: Tensor, text: int, epsilon: float) -> None:
    """`q` and `k` each hold an input, its norm's weight and bias, and the result."""
    for x, *others in q, k:
        rows, (tokens, dim) = math.prod(x.shape[:-1]), x.shape[-2:]
        grid = (triton.cdiv(rows, 32),)
        rotate_after_text[grid](x, cos, sin, *others, rows, tokens, text, dim, epsilon, ROWS=32, BLOCK=64)
