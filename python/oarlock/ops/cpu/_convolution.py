"""A convolution of channels-last images, with the same weights' layout and formula as a linear layer."""

import math

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor, require_axes, require_dtype, require_shape
from . import _winograd
from ._formula import OPERANDS, bind, require_cpu, unravel
from ._linear import PANEL

# With fewer channels, Winograd's transforms cost more than they save.
WINOGRAD_CHANNELS = 16


@triton.jit(do_not_specialize=["operands", "image", "result", "stride", "dilation", "padding"])
def convolve_rows(
    x: tl.tensor,
    weight: tl.tensor,
    operands: tl.tuple,
    out: tl.tensor,
    image: tl.tuple,
    result: tl.tuple,
    stride: tl.tuple,
    dilation: tl.tuple,
    padding: tl.tuple,
    rows: tl.int64,
    runs: tl.int64,
    runs_across: tl.int64,
    length: tl.int64,
    FORMULA: tl.constexpr,
    ROWS: tl.constexpr,
    PANEL: tl.constexpr,
    INPUTS: tl.constexpr,
) -> None:
    """A product whose rows are output pixels. Each reads `runs` runs of `length` neighbouring inputs."""
    height, width, channels = image
    program, panels, steps = tl.program_id(0).to(tl.int64), tl.cdiv(result[2], PANEL), tl.cdiv(length, INPUTS)
    row = program // panels * ROWS + tl.arange(0, ROWS)[:, None]
    position = unravel(row, (result[0], result[1]))
    weight += program % panels * runs * length * PANEL + tl.arange(0, PANEL)[None, :]
    total = tl.zeros((ROWS, PANEL), tl.float32)
    for step in range(runs * steps):
        run, input = step // steps, step % steps * INPUTS + tl.arange(0, INPUTS)
        line = position[1] * stride[0] + run // runs_across * dilation[0] - padding[0]
        along = (position[2] * stride[1] + run % runs_across * dilation[1] - padding[1]) * channels + input[None, :]
        inside = (line >= 0) & (line < height) & (along >= 0) & (along < width * channels)
        at = (position[0] * height + line) * width * channels + along
        left = tl.load(x + at, (row < rows) & (input[None, :] < length) & inside, other=0.0)
        right = tl.load(weight + (run * length + input[:, None]) * PANEL, input[:, None] < length, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    column = program % panels * PANEL + tl.arange(0, PANEL)[None, :]
    inside = (row < rows) & (column < result[2])
    tl.store(out + row * result[2] + column, FORMULA(total, None, operands, position, column, inside), inside)


@oarlock.op(strided=list(OPERANDS[:6]))
def conv2d(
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
    kernel: tuple[int, int] = (3, 3),
    stride: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    upsample: bool = False,
    formula: str = "y",
) -> Tensor:
    """Evaluates `formula` with `y` the convolution of `x`, which is [batch, height, width, channels].

    `weight` is from `pack_linear`, of [kernel's height * its width * channels, outputs]. `padding` is the zeros at the
    top, bottom, left and right. `upsample` first repeats each pixel twice along both axes.
    """
    require_cpu()
    require_dtype("float32", x=x, weight=weight)
    require_axes("batch, height, width, channels", x=x)
    lengths = len(kernel), len(stride), len(dilation), len(padding)
    oarlock.require(lengths == (2, 2, 2, 4), "kernel, stride and dilation must have two numbers each, and padding four")
    for number in *kernel, *stride, *dilation, outputs, *(it + 1 for it in padding):
        oarlock.require(number > 0, "kernel, stride, dilation and outputs must be positive, and padding not negative")
    batch, *pixels, channels = x.shape
    pixels = [size * (1 + upsample) for size in pixels]
    require_shape([triton.cdiv(outputs, PANEL), math.prod(kernel) * channels, PANEL], weight=weight)
    spare = [pixels[i] + padding[2 * i] + padding[2 * i + 1] - (kernel[i] - 1) * dilation[i] - 1 for i in (0, 1)]
    oarlock.require((spare[0] >= 0) & (spare[1] >= 0), "the kernel is larger than the padded image")
    result = spare[0] // stride[0] + 1, spare[1] // stride[1] + 1, outputs
    function, operands = bind(formula, "y", (a, b, c, d, e, f), [batch, *result])
    out = oarlock.empty((batch, *result), x.dtype)
    is_3x3 = (kernel[0] == 3) & (kernel[1] == 3) & (math.prod(stride) * math.prod(dilation) == 1)
    oarlock.require(is_3x3 | (not upsample), "upsample needs a 3x3 kernel, with no stride or dilation")
    if upsample or is_3x3 & (channels >= WINOGRAD_CHANNELS):
        _winograd.convolve(x, weight, operands, out, (*pixels, channels, int(upsample)), padding, function)
        return out
    # Without dilation, a row of the kernel covers one run of memory.
    across = 1 + (kernel[1] - 1) * (dilation[1] > 1)
    rows = batch * result[0] * result[1]
    shapes = (*pixels, channels), result, tuple(stride), tuple(dilation), (padding[0], padding[2])
    sizes = rows, kernel[0] * across, across, kernel[1] // across * channels
    grid = (triton.cdiv(rows, 128) * triton.cdiv(outputs, PANEL),)
    convolve_rows[grid](x, weight, operands, out, *shapes, *sizes, function, 128, PANEL, 64)
    return out
