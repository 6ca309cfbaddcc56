"""Copies for GPUs. A program reads a flat run of its input, so one launch and one build serve every shape."""

import math

import triton
import triton.language as tl

from .._checks import Tensor
from .._held_rows import in_bytes, in_elements, warps
from .._overlap import await_inputs, overlapped

PROGRAM_BYTES, THREADS = 4096, 256


def _options(x: Tensor) -> dict[str, int]:
    return {"BLOCK": PROGRAM_BYTES // x.element_size(), "num_warps": warps(THREADS), **overlapped()}


@triton.jit
def deal_run(
    x: tl.tensor,
    outs: tl.tuple,
    at: tl.tensor,
    batch: tl.tensor,
    tokens: tl.tensor,
    first_token: tl.tensor,
    all_tokens: tl.tensor,
    width: tl.tensor,
) -> None:
    inside = at < batch * tokens * 3 * width
    value = tl.load(x + at, inside)
    row, third = at // width // 3, at // width % 3
    target = (row + row // tokens * (all_tokens - tokens) + first_token) * width + at % width
    for which in tl.static_range(3):
        tl.store(outs[which] + target, value, inside & (third == which))


@triton.jit(do_not_specialize=["batch", "x_tokens", "y_tokens", "x_programs"])
def deal_runs(
    x: tl.tensor,
    y: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    batch: tl.int64,
    x_tokens: tl.int64,
    y_tokens: tl.int64,
    row_bytes: tl.int64,
    x_programs: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    program, width, all_tokens = tl.program_id(0).to(tl.int64), in_elements(row_bytes, x), x_tokens + y_tokens
    await_inputs()
    if program < x_programs:
        deal_run(x, (q, k, v), program * BLOCK + tl.arange(0, BLOCK), batch, x_tokens, 0, all_tokens, width)
    else:
        at = (program - x_programs) * BLOCK + tl.arange(0, BLOCK)
        deal_run(y, (q, k, v), at, batch, y_tokens, x_tokens, all_tokens, width)


def deal(x: Tensor, y: Tensor, q: Tensor, k: Tensor, v: Tensor) -> None:
    x_programs, y_programs = (triton.cdiv(in_bytes(part.numel(), x), PROGRAM_BYTES) for part in (x, y))
    sizes = math.prod(x.shape[:-2]), x.shape[-2], y.shape[-2], in_bytes(q.shape[-1], x), x_programs
    deal_runs[(x_programs + y_programs,)](x, y, q, k, v, *sizes, **_options(x))


@triton.jit(do_not_specialize=["rows"])
def split_runs(
    x: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    rows: tl.int64,
    first_size: tl.int64,
    second_size: tl.int64,
    inner_bytes: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Takes the factors of the widths, since a bundle may know that one is aligned and not know the other."""
    left, right = first_size * in_elements(inner_bytes, x), second_size * in_elements(inner_bytes, x)
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row, column, inside = at // (left + right), at % (left + right), at < rows * (left + right)
    await_inputs()
    value = tl.load(x + at, inside)
    tl.store(first + row * left + column, value, inside & (column < left))
    tl.store(second + row * right + (column - left), value, inside & (column >= left))


def split(x: Tensor, first: Tensor, second: Tensor, axis: int) -> None:
    sizes = math.prod(x.shape[:axis]), first.shape[axis], second.shape[axis]
    grid = (triton.cdiv(in_bytes(x.numel(), x), PROGRAM_BYTES),)
    split_runs[grid](x, first, second, *sizes, in_bytes(math.prod(x.shape[axis + 1 :]), x), **_options(x))
