"""The passes of group norm's gradients as kernels of their own, in which a program takes a chunk of some channels."""

import triton
import triton.language as tl

from .._overlap import await_inputs
from .gpu_gradients import store_input_gradient, sum_channels, with_parameters
from .gpu_merges import store_parameter_gradients


@triton.jit
def locate_chunk(
    chunk: tl.tensor, channels: tl.tensor, pixels: tl.tensor, span: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tensor:
    """A chunk's sample and its row of `sums`, its channels, and where its pixels begin and end."""
    columns, chunks = tl.cdiv(channels, CHANNELS), tl.cdiv(pixels, span)
    row = chunk // columns
    begin = row % chunks * span
    channel = chunk % columns * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    return (row // chunks).to(tl.int64), row.to(tl.int64), channel, begin, begin + tl.minimum(pixels - begin, span)


@triton.jit
def load_norm(
    saved: tl.tensor, weight: tl.tensor, bias: tl.tensor, group: tl.tensor, channel: tl.tensor, exists: tl.tensor
) -> tl.tensor:
    own = saved + 5 * group
    stats = tl.load(own, exists, 0.0), tl.load(own + 1, exists, 0.0), tl.load(own + 2, exists, 0.0)
    return with_parameters(stats, weight, bias, channel, exists)


@triton.jit(do_not_specialize=["groups", "per_group"])
def sum_gradient_chunks(
    grad: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    saved: tl.tensor,
    sums: tl.tensor,
    groups: tl.int32,
    per_group: tl.int32,
    channels: tl.tensor,
    pixels: tl.tensor,
    span: tl.tensor,
    LAST: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """With SiLU. Backwards, since the cache has what was read last."""
    chunk = tl.num_programs(0) - 1 - tl.program_id(0)
    sample, row, channel, begin, end = locate_chunk(chunk, channels, pixels, span, CHANNELS)
    offset, group, exists = sample * channels * pixels, sample * groups + channel // per_group, channel < channels
    await_inputs()
    norm = load_norm(saved, weight, bias, group, channel, exists)
    sum_channels(
        grad + offset,
        x + offset,
        sums + row * 2 * channels,
        norm,
        channel,
        exists,
        begin,
        end,
        channels,
        pixels,
        True,
        LAST,
        PIXELS,
    )


@triton.jit(do_not_specialize=["rows", "chunks", "merging", "groups", "per_group"])
def chunk_gradient(
    grad: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    saved: tl.tensor,
    sums: tl.tensor,
    out: tl.tensor,
    weight_grad: tl.tensor,
    bias_grad: tl.tensor,
    rows: tl.tensor,
    chunks: tl.int32,
    merging: tl.int32,
    groups: tl.int32,
    per_group: tl.int32,
    channels: tl.tensor,
    pixels: tl.tensor,
    span: tl.tensor,
    SILU: tl.constexpr,
    LAST: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """The first `merging` programs find the parameters' gradients, which saves a launch."""
    if tl.program_id(0) < merging:
        await_inputs()
        store_parameter_gradients(sums, saved, (rows, chunks, groups, per_group), weight_grad, bias_grad)
    else:
        sample, _, channel, begin, end = locate_chunk(tl.program_id(0) - merging, channels, pixels, span, CHANNELS)
        offset, group, exists = sample * channels * pixels, sample * groups + channel // per_group, channel < channels
        grad, x, out = grad + offset, x + offset, out + offset
        await_inputs()
        norm = load_norm(saved, weight, bias, group, channel, exists)
        means = tl.load(saved + 5 * group + 3, exists), tl.load(saved + 5 * group + 4, exists)
        store_input_gradient(
            grad, x, out, norm, means, channel, exists, begin, end, channels, pixels, SILU, LAST, PIXELS
        )
