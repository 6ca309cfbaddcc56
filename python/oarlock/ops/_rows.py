"""What the kernels that work on rows share.

A program takes `ROWS` rows, and loops over them `BLOCK` columns at a time. So two builds serve every width, and a
later pass finds the rows in the cache. Sizes are annotated as `tl.int64`, which makes every offset 64 bits wide.
"""

import triton
import triton.language as tl


def row_tile(width: int) -> tuple[int, int]:
    """`ROWS` and `BLOCK`."""
    return (16, 128) if width <= 256 else (1, 2048)


@triton.jit
def program_rows(ROWS: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]


@triton.jit
def load_float(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask, other=0.0).to(tl.float32)


@triton.jit
def affine(value: tl.tensor, weight: tl.tensor, bias: tl.tensor, at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Applies whichever of `weight` and `bias` is not `None`."""
    if weight is not None:
        value *= load_float(weight + at, mask)
    if bias is not None:
        value += load_float(bias + at, mask)
    return value


@triton.jit
def gated_sum(
    x: tl.tensor, update: tl.tensor, gate: tl.tensor, at: tl.tensor, gate_at: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """`x + update * gate`, less whichever of the last two is `None`."""
    value = load_float(x + at, mask)
    if update is not None:
        value += affine(load_float(update + at, mask), gate, None, gate_at, mask)
    return value


@triton.jit
def inverse_rms(squares: tl.tensor, width: tl.tensor, epsilon: tl.tensor) -> tl.tensor:
    """NaN if the sum of `squares` has overflowed, where the plain formula would turn the row into zeros."""
    mean_square = squares / width + epsilon
    return tl.where(mean_square < float("inf"), tl.rsqrt(mean_square), float("nan"))


@triton.jit
def row_moments(
    rows: tl.tensor, exists: tl.tensor, width: tl.tensor, epsilon: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """The mean and the reciprocal standard deviation of the rows that a column of pointers starts."""
    total = tl.zeros(rows.shape, tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        total += tl.sum(load_float(rows + column, exists & (column < width)), 1, keep_dims=True)
    mean = total / width
    squares = tl.zeros(rows.shape, tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = exists & (column < width)
        centred = tl.where(inside, load_float(rows + column, inside) - mean, 0.0)
        squares += tl.sum(centred * centred, 1, keep_dims=True)
    return mean, inverse_rms(squares, width, epsilon)


@triton.jit
def pairs(value: tl.tensor) -> tl.tensor:
    """The even and the odd columns."""
    return tl.split(tl.reshape(value, (value.shape[0], value.shape[1] // 2, 2)))
