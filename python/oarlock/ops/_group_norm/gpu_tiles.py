"""What group norm's GPU kernels do to tiles."""

from typing import Any

import triton
import triton.language as tl

import oarlock


def reciprocal(divisor: int) -> Any:
    """What `divide` multiplies by."""
    return 2**62 // oarlock.maximum(divisor, 1) + 1


@triton.jit
def divide(value: tl.tensor, by: tl.tensor) -> tl.tensor:
    """Three instructions where a division takes twenty. Exact if both numbers are below 2³¹."""
    value = value.to(tl.uint32)
    product = value.to(tl.uint64) * (by >> 32).to(tl.uint32) + tl.umulhi(value, by.to(tl.uint32))
    return (product >> 30).to(tl.int32)


@triton.jit
def pack(tile: tl.tensor) -> tl.tensor:
    """Pairs of 16-bit floats, as the words that were loaded. LLVM reshuffles halves that a loop carries."""
    if tile.dtype.primitive_bitwidth == 16 and tile.shape[1] > 1:
        low, high = tl.split(tile.to(tl.uint16, bitcast=True).reshape(tile.shape[0], tile.shape[1] // 2, 2))
        tile = low.to(tl.uint32) | high.to(tl.uint32) << 16
    return tile


@triton.jit
def unpack(tile: tl.tensor, source: tl.tensor) -> tl.tensor:
    """In f32, what `pack` made of a tile from the pointer `source`."""
    if tile.dtype == tl.uint32:
        halves = tl.join(tile.to(tl.uint16), (tile >> 16).to(tl.uint16))
        tile = halves.reshape(tile.shape[0], 2 * tile.shape[1]).to(source.dtype.element_ty, bitcast=True)
    return tile.to(tl.float32)


@triton.jit
def load_parameter(parameter: tl.tensor, channel: tl.tensor, mask: tl.tensor, DEFAULT: tl.constexpr) -> tl.tensor:
    """Weights or biases for `unpack`, so that nothing waits for the load before they are used."""
    if parameter is None:
        return tl.full(channel.shape, DEFAULT, tl.float32)
    else:
        return pack(tl.load(parameter + channel, mask))


@triton.jit
def prefetch(pointers: tl.tensor, mask: tl.tensor) -> None:
    """Asks for lines to be brought into the L2 cache. That is safe even while an earlier kernel writes them."""
    if tl.target_info.is_cuda():
        text: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1]; mov.b32 $0, 0; }"
        tl.inline_asm_elementwise(text, "=r,l,r", [pointers.to(tl.int64), mask.to(tl.int32)], tl.int32, False, 1)


@triton.jit
def fast_tanh(value: tl.tensor) -> tl.tensor:
    """One instruction of NVIDIA's. A SiLU made of it is within 1e-5, which serves results of 16 bits."""
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [value], tl.float32, True, 1)


@triton.jit
def normalise(
    value: tl.tensor, stats: tl.tensor, gain: tl.tensor, shift: tl.tensor, out: tl.tensor, SILU: tl.constexpr
) -> tl.tensor:
    """The result for the pointer `out`."""
    mean, rest, rstd = stats
    scale = rstd * gain
    NARROW: tl.constexpr = out.dtype.element_ty != tl.float32
    if not NARROW:
        shift -= rest * scale
    if SILU and NARROW and tl.target_info.is_cuda():
        half = (value - mean) * (0.5 * scale) + 0.5 * shift
        value = half + half * fast_tanh(half)
    else:
        value = (value - mean) * scale + shift
        if SILU:
            value = value / (1 + tl.exp(-value))
    return value
