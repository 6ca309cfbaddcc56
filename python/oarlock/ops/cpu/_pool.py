"""Max pooling of channels-last images."""

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor, require_axes, require_dtype
from ._formula import require_cpu


@triton.jit(do_not_specialize=["image", "result", "kernel", "stride", "padding"])
def pool_line(
    x: tl.tensor,
    out: tl.tensor,
    image: tl.tuple,
    result: tl.tuple,
    kernel: tl.tuple,
    stride: tl.tuple,
    padding: tl.tuple,
    BLOCK: tl.constexpr,
) -> None:
    height, width, channels = image
    line = tl.program_id(0).to(tl.int64)
    x += line // result[0] * height * width * channels
    top = line % result[0] * stride[0] - padding[0]
    for pixel in range(result[1]):
        left = tl.cast(pixel, tl.int64) * stride[1] - padding[1]
        for start in range(0, channels, BLOCK):
            channel = start + tl.arange(0, BLOCK)
            peak = tl.full((BLOCK,), float("-inf"), tl.float32)
            for row in range(tl.maximum(top, 0), tl.minimum(top + kernel[0], height)):
                for column in range(tl.maximum(left, 0), tl.minimum(left + kernel[1], width)):
                    peak = tl.maximum(
                        peak, tl.load(x + (row * width + column) * channels + channel, channel < channels)
                    )
            tl.store(out + (line * result[1] + pixel) * channels + channel, peak, channel < channels)


@oarlock.op
def max_pool(
    x: Tensor, *, kernel: tuple[int, int], stride: tuple[int, int], padding: tuple[int, int] = (0, 0)
) -> Tensor:
    """The largest value in each window of `x`, which is [batch, height, width, channels]. Padding is on both sides."""
    require_cpu()
    require_dtype("float32", x=x)
    require_axes("batch, height, width, channels", x=x)
    oarlock.require(len(kernel) == len(stride) == len(padding) == 2, "kernel, stride and padding need two numbers each")
    batch, *pixels, channels = x.shape
    result = []
    for size, window, step, margin in zip(pixels, kernel, stride, padding, strict=True):
        is_valid = (step > 0) & (margin >= 0) & (margin < window)
        oarlock.require(is_valid, "stride must be positive, and padding from 0 to less than the kernel")
        oarlock.require(size + 2 * margin >= window, "the kernel is larger than the padded image")
        result.append((size + 2 * margin - window) // step + 1)
    out = oarlock.empty((batch, *result, channels), x.dtype)
    shapes = (*pixels, channels), tuple(result), tuple(kernel), tuple(stride), tuple(padding)
    pool_line[(batch * result[0],)](x, out, *shapes, 64)
    return out
