"""A formula over tensors that broadcast, in one pass."""

import math

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor, require_choice
from .._rows import program_rows
from ._formula import OPERANDS, bind, broadcast, require_cpu, unravel


@triton.jit(do_not_specialize=["operands", "sizes"])
def evaluate(
    operands: tl.tuple,
    out: tl.tensor,
    sizes: tl.tuple,
    rows: tl.int64,
    width: tl.int64,
    FORMULA: tl.constexpr,
    JOIN: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = program_rows(ROWS)
    position = unravel(row, sizes)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (column < width)
        value = FORMULA(None, None, operands, position, column, inside)
        if JOIN is None:
            tl.store(out + row * width + column, value != 0 if out.dtype.element_ty == tl.int1 else value, inside)
        elif JOIN == "concat":
            tl.store(out + 2 * row * width + column, value[0], inside)
            tl.store(out + (2 * row + 1) * width + column, value[1], inside)
        else:
            both = 2 * start + tl.arange(0, 2 * BLOCK)[None, :]
            tl.store(out + 2 * row * width + both, tl.interleave(value[0], value[1]), (row < rows) & (both < 2 * width))


@oarlock.op(strided=list(OPERANDS))
def pointwise(
    a: Tensor,
    b: Tensor = None,
    c: Tensor = None,
    d: Tensor = None,
    e: Tensor = None,
    f: Tensor = None,
    g: Tensor = None,
    h: Tensor = None,
    i: Tensor = None,
    j: Tensor = None,
    *,
    formula: str = "a",
    join: str | None = None,
    dtype: str = "float32",
) -> Tensor:
    """Evaluates `formula` at each element of the tensors, which broadcast.

    With a `join` of "concat" or "interleave", the formula has two results, which are joined along the last axis.
    """
    require_cpu()
    require_choice("join", join, (None, "concat", "interleave"))
    require_choice("dtype", dtype, ("float32", "float16", "bfloat16", *["bool"] * (join is None)))
    tensors, results = (a, b, c, d, e, f, g, h, i, j), 2 if join else 1
    shape = broadcast(*(it.shape for it in tensors if it is not None))
    *leading, width = shape or [1]
    function, operands = bind(formula, "", tensors, [*leading, width], results)
    out = oarlock.empty([*leading, results * width] if shape or join else [], dtype)
    rows = math.prod(leading)
    grid = (triton.cdiv(rows, 16),)
    evaluate[grid](operands, out, tuple(leading[1:]), rows, width, function, join, ROWS=16, BLOCK=1024)
    return out
