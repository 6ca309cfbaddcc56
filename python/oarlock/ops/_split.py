"""Splits and concatenations, of any dtype."""

import math
from collections.abc import Sequence

import triton
import triton.language as tl

import oarlock

from ._checks import Tensor, require_axes, require_dtype, require_shape, show
from ._rows import program_rows, row_tile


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


@oarlock.op
def split_concat(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Joins `x` and `y`, each [..., tokens, 3 * width], along their tokens, and splits the last axis in three."""
    require_axes("..., tokens, 3 * width", x=x, y=y)
    require_dtype(x.dtype, y=y)
    *batch, tokens, channels = x.shape
    require_shape([*batch, y.shape[-2], channels], y=y)
    oarlock.require(channels % 3 == 0, f"the last axis of x must be a multiple of 3, not {channels}")
    all_tokens, width = tokens + y.shape[-2], channels // 3
    q, k, v = (oarlock.empty((*batch, all_tokens, width), x.dtype) for _ in range(3))
    tile = row_tile(width)
    for part, first_token in (x, 0), (y, tokens):
        rows = math.prod(part.shape[:-1])
        sizes = rows, part.shape[-2], first_token, all_tokens, width
        deal_thirds[(triton.cdiv(rows, tile[0]),)](part, q, k, v, *sizes, *tile)
    return q, k, v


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


@oarlock.op
def triton_split(x: Tensor, num_or_sections: tuple[int, ...] = (-1, -1), axis: int = 1) -> tuple[Tensor, Tensor]:
    """Splits `x` in two along `axis`. One size of -1 is the rest, and two are halves."""
    oarlock.require((axis >= -x.ndim) & (axis < x.ndim), f"axis {axis} is not among the {x.ndim} axes of x")
    axis = range(x.ndim)[axis]
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    sections = _sections(num_or_sections, size)
    first, second = (oarlock.empty((*before, section, *after), x.dtype) for section in sections)
    rows, inner = math.prod(before), math.prod(after)
    tile = row_tile(size * inner)
    for out, start, section in (first, 0, sections[0]), (second, sections[0], sections[1]):
        grid = (triton.cdiv(rows, tile[0]) * triton.cdiv(section * inner, tile[1]),)
        copy_columns[grid](x, out, rows, size * inner, start * inner, section * inner, *tile)
    return first, second


def _sections(given: Sequence[int], size: int) -> tuple[int, int]:
    message = f"num_or_sections must be two sizes that add up to {size}, not {show(given)}"
    oarlock.require(len(given) == 2, message)
    first, second = given
    if (first == -1) & (second == -1):
        first = second = size // 2
    elif first == -1:
        first = size - second
    elif second == -1:
        second = size - first
    oarlock.require((first >= 0) & (second >= 0) & (first + second == size), message)
    return first, second
