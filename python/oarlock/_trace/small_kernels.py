"""Copies and small computations inside a plan. They are kernels like any other, so every device has them."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import math
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .._dtypes import DType
from .kernels import Wide
from .tensor import TracedTensor

_FLAT_TILE, _STRIDED_TILE = (1, 1024), (16, 64)
# Elements that are reduced at once, by elements that lie side by side and are kept apart.
_ROW_TILE, _COLUMN_TILE = (1024, 1), (32, 32)
_PRODUCT_TILE = (64, 64, 32)


@triton.jit
def _overflowing_cast(x, DTYPE: tl.constexpr):
    """Triton saturates into float8. The frameworks overflow to infinity, or to NaN in a type that has none."""
    bits = x.to(DTYPE).to(tl.uint8, bitcast=True)
    # Halfway from the largest finite value to the next power of two.
    overflows = tl.abs(x) >= (248.0 if DTYPE.is_fp8e4b8() else 61440.0)
    special = bits & 0x80 | 0x7C if DTYPE.is_fp8e5() else 0x80
    return tl.where(overflows, special, bits).to(tl.uint8).to(DTYPE, bitcast=True)


@triton.jit
def _cast(x, DTYPE: tl.constexpr):
    """The narrow floats convert only to and from float32."""
    if x.dtype != DTYPE and (
        (x.dtype.is_floating() and x.dtype.primitive_bitwidth < 32)
        or (DTYPE.is_floating() and DTYPE.primitive_bitwidth < 32)
    ):
        x = x.to(tl.float32)
        if DTYPE.is_fp8() and not DTYPE.is_fp8e4nv():
            x = _overflowing_cast(x, DTYPE)
    return x.to(DTYPE)


@triton.jit
def _offsets(row, column, sizes, strides):
    offset = row * 0
    for axis in tl.static_range(len(sizes) - 1, 0, -1):
        offset += row % sizes[axis] * strides[axis]
        row //= sizes[axis]
    return offset + row * strides[0] + column * strides[len(sizes)]


@triton.jit
def _operand(x, strides, row, column, sizes, inside, DTYPE: tl.constexpr):
    if strides is None:
        return _cast(tl.cast(x, tl.float64 if DTYPE.is_floating() else tl.int64), DTYPE)
    else:
        return _cast(tl.load(x + _offsets(row, column, sizes, strides), inside), DTYPE)


@triton.jit
def _unary(a, NAME: tl.constexpr):
    if NAME == "neg":
        a = a * -1 if a.dtype.is_floating() else -a
    elif NAME == "abs":
        a = tl.abs(a)
    elif NAME == "invert":
        a = ~a
    elif NAME == "sqrt":
        a = tl.sqrt_rn(a) if a.dtype == tl.float32 else tl.sqrt(a)
    elif NAME == "rsqrt":
        a = tl.rsqrt(a)
    elif NAME == "exp":
        a = tl.exp(a)
    elif NAME == "exp2":
        a = tl.exp2(a)
    elif NAME == "log":
        a = tl.log(a)
    elif NAME == "log2":
        a = tl.log2(a)
    elif NAME == "sin":
        a = tl.sin(a)
    elif NAME == "cos":
        a = tl.cos(a)
    elif NAME == "tanh":
        a = libdevice.tanh(a)
    elif NAME == "sigmoid":
        a = 1 / (1 + tl.exp(-a))
    elif NAME == "floor":
        a = tl.floor(a)
    elif NAME == "ceil":
        a = tl.ceil(a)
    return a


@triton.jit
def _binary(a, b, NAME: tl.constexpr):
    if NAME == "add":
        result = a + b
    elif NAME == "sub":
        result = a - b
    elif NAME == "mul":
        result = a * b
    elif NAME == "div":
        result = tl.div_rn(a, b) if a.dtype == tl.float32 else a / b
    elif NAME == "floordiv":
        result = a // b - ((a % b != 0) & ((a < 0) != (b < 0))).to(a.dtype)
    elif NAME == "mod":
        result = tl.where((a % b != 0) & ((a < 0) != (b < 0)), a % b + b, a % b)
    elif NAME == "pow":
        result = libdevice.pow(a, b)
    elif NAME == "maximum":
        result = tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)
    elif NAME == "minimum":
        result = tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)
    elif NAME == "and":
        result = a & b
    elif NAME == "or":
        result = a | b
    elif NAME == "xor":
        result = a ^ b
    elif NAME == "eq":
        result = a == b
    elif NAME == "ne":
        result = a != b
    elif NAME == "lt":
        result = a < b
    else:
        result = a <= b
    return result


@triton.jit
def map_elements(
    out, a, b, c, rows, columns, sizes, out_strides, a_strides, b_strides, c_strides,
    NAME: tl.constexpr, DTYPE: tl.constexpr, OUT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`sizes` are those of all axes but the last. An operand with no strides is a number."""
    program, across = tl.program_id(0).to(tl.int64), (columns + (COLUMNS - 1)) // COLUMNS
    row = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < columns)
    first = _operand(a, a_strides, row, column, sizes, inside, DTYPE)
    if b is None:
        result = _unary(first, NAME)
    else:
        second = _operand(b, b_strides, row, column, sizes, inside, DTYPE)
        if NAME == "arange":
            result = first + column.to(DTYPE) * second
        elif NAME == "where":
            result = tl.where(_operand(c, c_strides, row, column, sizes, inside, tl.int1), first, second)
        else:
            result = _binary(first, second, NAME)
    tl.store(out + _offsets(row, column, sizes, out_strides), _cast(result, OUT), inside)


@triton.jit
def _greater(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _lesser(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def reduce_elements(
    out, x, length, width, NAME: tl.constexpr, DTYPE: tl.constexpr, OUT: tl.constexpr,
    LENGTH: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Along the middle axis of a row-major `x` of three."""
    program, across = tl.program_id(0).to(tl.int64), (width + (WIDTH - 1)) // WIDTH
    outer, column = program // across, program % across * WIDTH + tl.arange(0, WIDTH)[None, :]
    start = outer * length * width + column
    if NAME == "maximum" or NAME == "minimum":
        neutral = _cast(tl.load(x + start, column < width), DTYPE)
    else:
        neutral = tl.zeros([1, WIDTH], DTYPE)
    total = tl.broadcast_to(neutral, [1 if NAME == "cumsum" else LENGTH, WIDTH])
    for first in range(0, tl.cast(length, tl.int64), LENGTH):
        index = first + tl.arange(0, LENGTH)[:, None]
        at, inside = start + index * width, (index < length) & (column < width)
        tile = tl.where(inside, _cast(tl.load(x + at, inside), DTYPE), neutral)
        if NAME == "cumsum":
            tl.store(out + at, _cast(total + tl.cumsum(tile, 0), OUT), inside)
            total += tl.sum(tile, 0, keep_dims=True)
        else:
            total = _binary(total, tile, "add" if NAME == "mean" else NAME)
    if NAME != "cumsum":
        if NAME == "maximum":
            result = tl.reduce(total, 0, _greater, keep_dims=True)
        elif NAME == "minimum":
            result = tl.reduce(total, 0, _lesser, keep_dims=True)
        else:
            result = tl.sum(total, 0, keep_dims=True)
        if NAME == "mean":
            result = _binary(result, tl.cast(length, DTYPE), "div")
        tl.store(out + outer * width + column, _cast(result, OUT), column < width)


@triton.jit
def take_elements(
    out, x, indices, rows, count, length, width, WRAPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Along the middle axis of a row-major `x` of three, where it has `length` and `out` has `count`."""
    program, across = tl.program_id(0).to(tl.int64), (width + (COLUMNS - 1)) // COLUMNS
    row = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    index = tl.load(indices + row % count).to(tl.int64)
    if WRAPS:
        index = tl.where(index < 0, index + length, index)
    is_valid = (index >= 0) & (index < length)
    tl.device_assert(is_valid, "an index is outside its tensor")
    inside = (row < rows) & (column < width) & is_valid
    tl.store(out + row * width + column, tl.load(x + (row // count * length + index) * width + column, inside), inside)


@triton.jit
def multiply_matrices(
    out, x, y, rows, columns, depth, x_strides, y_strides,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Each has a batch axis first, and `out` is row-major."""
    program = tl.program_id(0).to(tl.int64)
    down, across = (rows + (ROWS - 1)) // ROWS, (columns + (COLUMNS - 1)) // COLUMNS
    batch = program // across // down
    row = program // across % down * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    x += batch * x_strides[0] + row * x_strides[1]
    y += batch * y_strides[0] + column * y_strides[2]
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(0, tl.cast(depth, tl.int64), DEPTH):
        inner = first + tl.arange(0, DEPTH)
        left = tl.load(x + inner[None, :] * x_strides[2], (row < rows) & (inner[None, :] < depth), 0.0)
        right = tl.load(y + inner[:, None] * y_strides[1], (inner[:, None] < depth) & (column < columns), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + (batch * rows + row) * columns + column, total, (row < rows) & (column < columns))


def is_small_kernel(kernel: Any) -> bool:
    """Each writes its first operand, and no other."""
    return any(kernel is it for it in (map_elements, reduce_elements, take_elements, multiply_matrices))


def _wide(numbers: Sequence[Any]) -> tuple[Wide, ...]:
    return tuple(map(Wide, numbers))


def launch_map(name: str, out: TracedTensor, operands: Sequence[Any], dtype: DType) -> TracedTensor:
    """Computes in `dtype`. Each operand is a number, or a tensor with the shape of `out`. Returns `out`."""
    tensors = [it for it in (out, *operands) if type(it) is TracedTensor]
    is_flat = all(it.is_row_major or not any(map(_moves, it.steps)) for it in tensors)
    # Axes go in the order of the result's memory.
    axes = out.order or range(out.ndim)
    *sizes, columns = [1, out.numel()] if is_flat else [1] * (out.ndim < 2) + [out.sizes[axis] for axis in axes]

    def strides(it: Any) -> tuple[Wide, ...] | None:
        if type(it) is not TracedTensor:
            return None
        return _wide([0, int(it.is_row_major)] if is_flat else [0] * (out.ndim < 2) + [it.steps[axis] for axis in axes])

    given = [*operands, None, None][:3]
    passed = [it if it is None or type(it) is TracedTensor else Wide(it + 0) for it in given]
    rows, tile = math.prod(sizes), _FLAT_TILE if is_flat or out.ndim < 2 else _STRIDED_TILE
    grid = (triton.cdiv(rows, tile[0]) * triton.cdiv(columns, tile[1]),)
    layout = Wide(rows), Wide(columns), _wide(sizes), *map(strides, (out, *given))
    map_elements[grid](out, *passed, *layout, name, dtype, out.element, *tile)
    return out


def _moves(step: Any) -> bool:
    return type(step) is not int or step != 0


def launch_reduce(name: str, out: TracedTensor, x: TracedTensor, first: int, last: int, dtype: DType) -> TracedTensor:
    """Over the axes from `first` to before `last`. Both tensors are row-major. Returns `out`."""
    outer, length, width = (math.prod(it) for it in (x.sizes[:first], x.sizes[first:last], x.sizes[last:]))
    tile = _ROW_TILE if last == x.ndim else _COLUMN_TILE
    grid = (outer * triton.cdiv(width, tile[1]),)
    reduce_elements[grid](out, x, Wide(length), Wide(width), name, dtype, out.element, *tile)
    return out


def launch_take(out: TracedTensor, x: TracedTensor, axis: int, indices: TracedTensor, wraps: bool) -> TracedTensor:
    """All three are row-major. Returns `out`."""
    rows, width = x.sizes[:axis].numel() * indices.numel(), x.sizes[axis + 1 :].numel()
    tile = _ROW_TILE if axis == x.ndim - 1 else _STRIDED_TILE
    grid = (triton.cdiv(rows, tile[0]) * triton.cdiv(width, tile[1]),)
    sizes = _wide([rows, indices.numel(), x.sizes[axis], width])
    take_elements[grid](out, x, indices, *sizes, wraps, *tile, debug=True)
    return out


def launch_product(out: TracedTensor, x: TracedTensor, y: TracedTensor) -> TracedTensor:
    batch, rows, columns = out.sizes
    grid = (batch * triton.cdiv(rows, _PRODUCT_TILE[0]) * triton.cdiv(columns, _PRODUCT_TILE[1]),)
    sizes = _wide([rows, columns, x.sizes[2]])
    multiply_matrices[grid](out, x, y, *sizes, _wide(x.steps), _wide(y.steps), *_PRODUCT_TILE)
    return out


def copy(to: TracedTensor, source: Any) -> TracedTensor:
    """The source is a number, or a tensor of the same shape. Returns `to`."""
    return launch_map("copy", to, [source], to.element)
