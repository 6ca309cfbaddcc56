"""A linear layer whose bias, activation, gate and residual are applied before its tiles leave the cache."""

import math
from typing import Any

import numpy as np
import triton
import triton.language as tl

import oarlock

from .._checks import Tensor, require_axes, require_dtype, show
from ._formula import OPERANDS, bind, require_cpu, unravel

# The outputs of one program. Their weights lie together, so that it reads them as one stream.
PANEL = 64


def pack_linear(weight: Any, gate: Any = None) -> Any:
    """Lays out a NumPy `weight` of [inputs, outputs] for `linear`, with a second one of that shape if there is one."""
    parts = [weight] if gate is None else [weight, gate]
    if weight.ndim != 2 or (parts[-1].shape, parts[-1].dtype) != (weight.shape, weight.dtype):
        raise ValueError("weight must have shape [inputs, outputs], and gate the same shape and dtype")
    inputs, outputs = weight.shape
    packed = np.zeros((-(-outputs // PANEL), inputs, len(parts), PANEL), weight.dtype)
    for index, part in enumerate(parts):
        for panel, start in zip(packed, range(0, outputs, PANEL), strict=True):
            panel[:, index, : outputs - start] = part[:, start : start + PANEL]
    return packed.reshape(len(packed), inputs, len(parts) * PANEL)


@triton.jit(do_not_specialize=["operands", "sizes"])
def multiply(
    x: tl.tensor,
    weight: tl.tensor,
    operands: tl.tuple,
    out: tl.tensor,
    sizes: tl.tuple,
    rows: tl.int64,
    outputs: tl.int64,
    inputs: tl.int64,
    FORMULA: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    PANEL: tl.constexpr,
    INPUTS: tl.constexpr,
) -> None:
    program, panels = tl.program_id(0).to(tl.int64), tl.cdiv(outputs, PANEL)
    row = program // panels * ROWS + tl.arange(0, ROWS)[:, None]
    weight += program % panels * inputs * PARTS * PANEL + tl.arange(0, PARTS * PANEL)[None, :]
    total = tl.zeros((ROWS, PARTS * PANEL), tl.float32)
    for start in range(0, inputs, INPUTS):
        input = start + tl.arange(0, INPUTS)
        left = tl.load(x + row * inputs + input[None, :], (row < rows) & (input[None, :] < inputs), other=0.0)
        right = tl.load(weight + input[:, None] * (PARTS * PANEL), input[:, None] < inputs, other=0)
        total = tl.dot(left, right.to(tl.float32), total, input_precision="ieee")
    if PARTS == 2:
        y, z = tl.split(tl.permute(tl.reshape(total, (ROWS, 2, PANEL)), (0, 2, 1)))
    else:
        y, z = total, total
    column = program % panels * PANEL + tl.arange(0, PANEL)[None, :]
    inside = (row < rows) & (column < outputs)
    tl.store(out + row * outputs + column, FORMULA(y, z, operands, unravel(row, sizes), column, inside), inside)


@oarlock.op(strided=list(OPERANDS[:6]))
def linear(
    x: Tensor,
    weight: Tensor,
    a: Tensor = None,
    b: Tensor = None,
    c: Tensor = None,
    d: Tensor = None,
    e: Tensor = None,
    f: Tensor = None,
    *,
    outputs: int,
    formula: str = "y",
) -> Tensor:
    """Evaluates `formula` with `y = x @ weight`, and `z = x @ gate` if `pack_linear` was given one."""
    require_cpu()
    require_dtype("float32", x=x)
    require_axes("..., inputs", x=x)
    require_axes("panels, inputs, width", weight=weight)
    oarlock.require(weight.dtype in ("float32", "int8"), f"weight must be float32 or int8, not {weight.dtype}")
    *leading, inputs = x.shape
    parts, panels = 2 if weight.shape[2] == 2 * PANEL else 1, triton.cdiv(outputs, PANEL)
    fits = (weight.shape[0] == panels) & (weight.shape[1] == inputs) & (weight.shape[2] == parts * PANEL)
    oarlock.require(fits, f"a weight of {show(weight.shape)} was not packed from [{inputs}, {outputs}]")
    function, operands = bind(formula, "yz"[:parts], (a, b, c, d, e, f), [*leading, outputs])
    out, rows = oarlock.empty((*leading, outputs), x.dtype), math.prod(leading)
    sizes = tuple(leading[1:]), rows, outputs, inputs
    multiply[(triton.cdiv(rows, 128) * panels,)](x, weight, operands, out, *sizes, function, parts, 128, PANEL, 128)
    return out
