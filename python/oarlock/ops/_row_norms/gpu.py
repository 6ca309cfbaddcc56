"""Norms that hold a row in a GPU's registers."""

import math

import triton
import triton.language as tl

from .._checks import Tensor
from .._held_rows import in_bytes, in_elements, load_pieces, standardised, tile_for
from .._overlap import await_inputs, overlapped


@triton.jit(do_not_specialize=["rows", "tokens"])
def norm_held_rows(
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
    row_bytes: tl.int32,
    epsilon: tl.float32,
    CENTRED: tl.constexpr,
    ROWS: tl.constexpr,
    PIECES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Normalises `x`, or `x + update * gate`, which is then also stored in `summed`."""
    width = in_elements(row_bytes, x)
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    # Rows past the end read the last one, so that only stores need to mask them.
    exists, row = row < rows, tl.minimum(row, rows - 1)
    first, sample_first = row * width, row // tokens * width
    columns: tl.tuple = ()
    for piece in tl.static_range(PIECES):
        columns += (piece * BLOCK + tl.arange(0, BLOCK)[None, :],)
    await_inputs()

    # Every load is on its way before the first sum waits for one.
    values = load_pieces(x + first, columns, width)
    if update is not None:
        updates = load_pieces(update + first, columns, width)
    if gate is not None:
        gates = load_pieces(gate + sample_first, columns, width)
    if weight is not None:
        weights = load_pieces(weight, columns, width)
    if bias is not None:
        biases = load_pieces(bias, columns, width)
    if scale is not None:
        scales = load_pieces(scale + sample_first, columns, width)
        shifts = load_pieces(shift + sample_first, columns, width)

    if update is not None:
        sums: tl.tuple = ()
        for piece in tl.static_range(PIECES):
            change = updates[piece].to(tl.float32)
            if gate is not None:
                change *= gates[piece].to(tl.float32)
            sums += (values[piece].to(tl.float32) + change,)
            tl.store(summed + first + columns[piece], sums[piece], exists & (columns[piece] < width))
        values = sums
    values = standardised(values, columns, width, epsilon, CENTRED, AXIS=1)
    for piece in tl.static_range(PIECES):
        value = values[piece]
        if weight is not None:
            value *= weights[piece].to(tl.float32)
        if bias is not None:
            value += biases[piece].to(tl.float32)
        if scale is not None:
            value = value * (1 + scales[piece].to(tl.float32)) + shifts[piece].to(tl.float32)
        tl.store(out + first + columns[piece], value, exists & (columns[piece] < width))


def normalise(x: Tensor, *tensors: Tensor, epsilon: float, centred: bool) -> None:
    """Takes the tensors of `norm_held_rows`."""
    rows, tokens, width = math.prod(x.shape[:-1]), math.prod(x.shape[1:-1]), x.shape[-1]
    tile = tile_for(width)
    norm_held_rows[(triton.cdiv(rows, tile.rows),)](
        x, *tensors, rows, tokens, in_bytes(width, x), epsilon, centred, tile.rows, **tile.options(), **overlapped()
    )
