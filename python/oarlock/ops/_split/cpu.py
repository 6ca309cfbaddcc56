"""Copies of whole rows, for the CPU."""

import math

import triton
import triton.language as tl

from .._checks import Tensor
from .._rows import program_rows, row_tile


@triton.jit
def deal_thirds(
    x: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    rows: tl.int64,
    tokens: tl.int64,
    first_token: tl.int64,
    all_tokens: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Copies the thirds of each token of `x` to `q`, `k` and `v`, from `first_token` on."""
    row = program_rows(ROWS)
    target_row = row // tokens * all_tokens + first_token + row % tokens
    targets = (q, k, v)
    for third in tl.static_range(3):
        for start in range(0, width, BLOCK):
            column = start + tl.arange(0, BLOCK)[None, :]
            inside = (row < rows) & (column < width)
            value = tl.load(x + (3 * row + third) * width + column, inside)
            tl.store(targets[third] + target_row * width + column, value, inside)


def deal(x: Tensor, y: Tensor, q: Tensor, k: Tensor, v: Tensor) -> None:
    all_tokens, width = q.shape[-2:]
    tile = row_tile(width)
    for part, first_token in (x, 0), (y, x.shape[-2]):
        rows = math.prod(part.shape[:-1])
        sizes = rows, part.shape[-2], first_token, all_tokens, width
        deal_thirds[(triton.cdiv(rows, tile[0]),)](part, q, k, v, *sizes, *tile)


@triton.jit
def copy_columns(
    x: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    all_columns: tl.int64,
    first_column: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(width, BLOCK)
    row = program // blocks * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % blocks * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (column < width)
    tl.store(out + row * width + column, tl.load(x + row * all_columns + first_column + column, inside), inside)


def split(x: Tensor, first: Tensor, second: Tensor, axis: int) -> None:
    rows, (all_columns, left, right) = (
        math.prod(x.shape[:axis]),
        (math.prod(it.shape[axis:]) for it in (x, first, second)),
    )
    tile = row_tile(all_columns)
    for out, start, width in (first, 0, left), (second, left, right):
        grid = (triton.cdiv(rows, tile[0]) * triton.cdiv(width, tile[1]),)
        copy_columns[grid](x, out, rows, all_columns, start, width, *tile)
