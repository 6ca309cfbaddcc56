"""What the GPU kernels that read a row once share.

A program holds `ROWS` rows in registers, as a tuple of `PIECES` tiles of `BLOCK` columns. Three pieces fit a width such
as 1536 or 3072 exactly, where a single tile would leave a quarter of the threads idle.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

import oarlock

from ._checks import Tensor
from ._rows import inverse_rms


class Tile(NamedTuple):
    rows: int
    pieces: int
    block: int
    threads: int

    def options(self) -> dict[str, int]:
        return {"PIECES": self.pieces, "BLOCK": self.block, "num_warps": warps(self.threads)}


# Rising widths, each of which is a variant of an op.
TILES = (
    Tile(32, 1, 64, 128),
    Tile(16, 1, 128, 128),
    Tile(8, 1, 256, 128),
    Tile(8, 3, 128, 128),
    Tile(4, 1, 512, 128),
    Tile(4, 3, 256, 128),
    Tile(2, 1, 1024, 128),
    Tile(2, 3, 512, 128),
    Tile(1, 1, 2048, 128),
    Tile(1, 3, 1024, 128),
    Tile(1, 1, 4096, 256),
    Tile(1, 3, 2048, 256),
    Tile(1, 1, 8192, 512),
    Tile(1, 3, 4096, 512),
    Tile(1, 1, 16384, 512),
)


def fits_in_registers(width: int, widest: int = TILES[-1].pieces * TILES[-1].block) -> bool:
    return oarlock.device().kind != "cpu" and bool(width <= widest)


def tile_for(width: int) -> Tile:
    return next(tile for tile in TILES if width <= tile.pieces * tile.block)


def warps(threads: int) -> int:
    return threads // int(triton.runtime.driver.active.get_current_target().warp_size)


def in_bytes(count: int, x: Tensor) -> Any:
    """Triton moves 16 bytes at a time only if it sees sizes that are multiples of 16, so kernels take them in bytes."""
    return count * x.element_size()


@triton.jit
def in_elements(size: tl.tensor, x: tl.tensor) -> tl.tensor:
    """Undoes `in_bytes`."""
    return size // ((x.dtype.element_ty.primitive_bitwidth + 7) // 8)


@triton.jit
def load_pieces(rows: tl.tensor, columns: tl.tuple, width: tl.tensor) -> tl.tuple:
    """Keeps the stored type, which takes fewer registers while the sums are taken."""
    pieces: tl.tuple = ()
    for piece in tl.static_range(len(columns)):
        pieces += (tl.load(rows + columns[piece], columns[piece] < width, other=0.0),)
    return pieces


@triton.jit
def standardised(
    pieces: tl.tuple, columns: tl.tuple, width: tl.tensor, epsilon: tl.tensor, CENTRED: tl.constexpr, AXIS: tl.constexpr
) -> tl.tuple:
    """Gives rows a mean square of 1, and a mean of 0 if `CENTRED`. Columns past `width` must hold zeros."""
    values = [piece.to(tl.float32) for piece in pieces]
    if CENTRED:
        total = values[0]
        for piece in tl.static_range(1, len(values)):
            total += values[piece]
        mean = tl.sum(total, AXIS, keep_dims=True) / width
        centred: tl.tuple = ()
        for piece in tl.static_range(len(values)):
            centred += (tl.where(columns[piece] < width, values[piece] - mean, 0.0),)
        values = centred
    squares = values[0] * values[0]
    for piece in tl.static_range(1, len(values)):
        squares += values[piece] * values[piece]
    gain = inverse_rms(tl.sum(squares, AXIS, keep_dims=True), width, epsilon)
    return [value * gain for value in values]
