"""Rotations that hold a row in a GPU's registers."""

import math
from collections.abc import Sequence

import triton
import triton.language as tl

from .._checks import Tensor
from .._held_rows import in_bytes, in_elements, load_pieces, standardised, tile_for, warps
from .._overlap import await_inputs, overlapped
from .._rows import affine, load_float, pairs

WIDEST_TOKEN, WIDEST_HEAD = 8192, 512
# The heads that a program turns by the same angles, and how much it takes of each.
HEADS, ELEMENTS, THREADS = 2, 1024, 128


@triton.jit
def load_matrices(
    matrices: tl.tensor, PIECE: tl.constexpr, GROUPS: tl.constexpr, width: tl.tensor, table_width: tl.tensor
) -> tl.tuple:
    """For each column of a piece, what the even and the odd one of its pair are multiplied by."""
    # A thread's 8 columns have 16 entries, which it loads in two halves. Heads that share a table wrap around it.
    entry = (PIECE * GROUPS + tl.arange(0, GROUPS)[:, None]) * 16 + tl.arange(0, 8)[None, :]
    low = tl.load(matrices + entry % (2 * table_width), entry < 2 * width)
    high = tl.load(matrices + (entry + 8) % (2 * table_width), entry + 8 < 2 * width)
    return pairs(tl.reshape(tl.permute(tl.join(low, high), (0, 2, 1)), (GROUPS, 16)).to(tl.float32))


@triton.jit
def rotate_token(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    matrices: tl.tensor,
    out: tl.tensor,
    columns: tl.tuple,
    width: tl.tensor,
    table_width: tl.tensor,
    epsilon: tl.tensor,
) -> None:
    values = standardised(load_pieces(x, columns, width), columns, width, epsilon, CENTRED=True, AXIS=None)
    for piece in tl.static_range(len(columns)):
        column = columns[piece]
        even, odd = pairs(affine(values[piece], weight, bias, column, column < width))
        of_even, of_odd = load_matrices(matrices, piece, column.shape[0], width, table_width)
        turned = tl.interleave(even, even) * of_even + tl.interleave(odd, odd) * of_odd
        tl.store(out + column, turned, column < width)


@triton.jit(do_not_specialize=["tokens"])
def normalise_and_rotate_held(
    x: tl.tensor,
    q_weight: tl.tensor,
    q_bias: tl.tensor,
    k_weight: tl.tensor,
    k_bias: tl.tensor,
    matrices: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    tokens: tl.int32,
    row_bytes: tl.int32,
    table_bytes: tl.int32,
    epsilon: tl.float32,
    PIECES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each third of a token."""
    width, table_width = in_elements(row_bytes, x), in_elements(table_bytes, x)
    row, third = tl.program_id(0) // 3, tl.program_id(0) % 3
    x += tl.program_id(0).to(tl.int64) * width
    matrices += (row % tokens).to(tl.int64) * table_width * 2
    first = row.to(tl.int64) * width
    columns: tl.tuple = ()
    for piece in tl.static_range(PIECES):
        columns += (piece * BLOCK + tl.arange(0, BLOCK // 8)[:, None] * 8 + tl.arange(0, 8)[None, :],)
    await_inputs()
    if third == 0:
        rotate_token(x, q_weight, q_bias, matrices, q + first, columns, width, table_width, epsilon)
    elif third == 1:
        rotate_token(x, k_weight, k_bias, matrices, k + first, columns, width, table_width, epsilon)
    else:
        values = load_pieces(x, columns, width)
        for piece in tl.static_range(PIECES):
            tl.store(v + first + columns[piece], values[piece], columns[piece] < width)


def split_and_rotate(
    x: Tensor, norms: Sequence[Tensor], matrices: Tensor, outs: Sequence[Tensor], epsilon: float
) -> None:
    width, table_width = math.prod(outs[0].shape[-2:]), math.prod(matrices.shape[1:3])
    sizes = x.shape[-2], in_bytes(width, x), in_bytes(table_width, x)
    # A program takes one row, so narrower tiles would only add variants.
    tile = tile_for(1024 if width <= 1024 else width)
    tile = tile._replace(threads=tile.threads // tile.rows)
    normalise_and_rotate_held[(3 * math.prod(x.shape[:-1]),)](
        x, *norms, matrices, *outs, *sizes, epsilon, **tile.options(), **overlapped()
    )


@triton.jit
def rotate_heads(
    tensors: tl.tuple,
    cos: tl.tensor,
    sin: tl.tensor,
    program: tl.tensor,
    rows: tl.tensor,
    span: tl.tensor,
    tokens: tl.tensor,
    text: tl.tensor,
    dim: tl.tensor,
    epsilon: tl.tensor,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Takes `HEADS` tiles that lie `span` rows apart. That is a whole number of heads, so they share their angles."""
    x, weight, bias, out = tensors[0], tensors[1], tensors[2], tensors[3]
    row, column = program.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    inside = (row < span) & (column < dim)
    values: tl.tuple = ()
    for head in tl.static_range(HEADS):
        values += (tl.load(x + (head * span + row) * dim + column, inside & (head * span + row < rows), other=0.0),)
    position = row % tokens - text
    angle, turns = position * dim + column, inside & (position >= 0)
    cosine, sine = load_float(cos + angle, turns), load_float(sin + angle, turns)
    if weight is not None:
        gain, offset = load_float(weight + column, column < dim), load_float(bias + column, column < dim)
    for head in tl.static_range(HEADS):
        value = values[head].to(tl.float32)
        if weight is not None:
            value = standardised((value,), (column,), dim, epsilon, CENTRED=True, AXIS=1)[0] * gain + offset
        even, odd = pairs(value)
        value = tl.where(position >= 0, value * cosine + tl.interleave(-odd, even) * sine, value)
        tl.store(out + (head * span + row) * dim + column, value, inside & (head * span + row < rows))


@triton.jit(do_not_specialize=["q_rows", "k_rows", "q_span", "k_span", "tokens", "text"])
def rotate_held_after_text(
    q: tl.tensor,
    q_weight: tl.tensor,
    q_bias: tl.tensor,
    q_out: tl.tensor,
    k: tl.tensor,
    k_weight: tl.tensor,
    k_bias: tl.tensor,
    k_out: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    q_rows: tl.int64,
    k_rows: tl.int64,
    q_span: tl.int64,
    k_span: tl.int64,
    tokens: tl.int64,
    text: tl.int64,
    row_bytes: tl.int32,
    epsilon: tl.float32,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The first programs take `q`, and the others `k`."""
    dim, program, k_program = in_elements(row_bytes, q), tl.program_id(0), tl.program_id(0) - tl.cdiv(q_span, ROWS)
    await_inputs()
    if k_program < 0:
        rotate_heads(
            (q, q_weight, q_bias, q_out),
            cos,
            sin,
            program,
            q_rows,
            q_span,
            tokens,
            text,
            dim,
            epsilon,
            HEADS,
            ROWS,
            BLOCK,
        )
    else:
        rotate_heads(
            (k, k_weight, k_bias, k_out),
            cos,
            sin,
            k_program,
            k_rows,
            k_span,
            tokens,
            text,
            dim,
            epsilon,
            HEADS,
            ROWS,
            BLOCK,
        )


def rotate(q: Sequence[Tensor], k: Sequence[Tensor], cos: Tensor, sin: Tensor, text: int, epsilon: float) -> None:
    """`q` and `k` each hold an input, its norm's weight and bias, and the result."""
    tokens, dim = q[0].shape[-2:]
    heads = [math.prod(x.shape[:-2]) for x in (q[0], k[0])]
    rows, spans = [count * tokens for count in heads], [triton.cdiv(count, HEADS) * tokens for count in heads]
    block = next(block for block in (64, 128, 256, WIDEST_HEAD) if dim <= block)
    tile = HEADS, ELEMENTS // block, block
    grid = (triton.cdiv(spans[0], tile[1]) + triton.cdiv(spans[1], tile[1]),)
    sizes = *rows, *spans, tokens, text, in_bytes(dim, q[0])
    rotate_held_after_text[grid](*q, *k, cos, sin, *sizes, epsilon, *tile, num_warps=warps(THREADS), **overlapped())
