"""Sums that neither cancel nor overflow, and how the programs of one launch exchange them.

A program sums its chunk in f32 about a centre, and publishes the sums of x and x² in f64, as a pair of words. A word is
zero until then, so it needs no flag and no fence. Every program that needs a group adds its pairs in the same order.

Nothing promises that the programs of a launch run at the same time. So one that has waited too long for a pair sums
that chunk itself, to the same bits. No program depends on another for progress, and none can deadlock.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit(do_not_specialize=["count"])
def clear_words(words: tl.tensor, count: tl.int64, BLOCK: tl.constexpr) -> None:
    """Unlike a memset, this lets the next kernel start, and prefetch its input, at once."""
    if tl.target_info.cuda_capability_geq(9):
        gdc_launch_dependents()
        gdc_wait()
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(words + at, 0, at < count)


@triton.jit
def add_pairs(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    return a + c, b + d


@triton.jit
def add_fours(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, e: tl.tensor, f: tl.tensor, g: tl.tensor, h: tl.tensor
) -> tl.tensor:
    return a + e, b + f, c + g, d + h


@triton.jit
def three_places(length: tl.tensor) -> tl.tensor:
    """Unevenly spread, so that they seldom share an image's edge."""
    quarter = length >> 2
    return quarter >> 1, quarter + (quarter >> 2), length - 1 - quarter


@triton.jit
def median(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    """A centre that needs no reduction, and that one outlier cannot move."""
    return tl.maximum(tl.minimum(a, b), tl.minimum(tl.maximum(a, b), c)).to(tl.float32)


@triton.constexpr_function
def shrinkage() -> float:
    """Sums that overflow f32 are taken again, of values times this. Those of f16 values cannot overflow."""
    return 2.0**-80


@triton.jit
def uncentre(count: tl.tensor, sums: tl.tensor, FACTOR: tl.constexpr) -> tl.tensor:
    """The sums of x and x² in f64, from a centre and the sums of x·FACTOR - centre and its square."""
    centre, total = sums[0].to(tl.float64) * (1 / FACTOR), sums[1].to(tl.float64) * (1 / FACTOR)
    squares = sums[2].to(tl.float64) * (1 / FACTOR) * (1 / FACTOR)
    return count * centre + total, (count * centre + 2 * total) * centre + squares


@triton.jit
def publish(words: tl.tensor, pair: tl.tensor, total: tl.tensor, squares: tl.tensor, mask: tl.tensor) -> None:
    both = tl.join(total, squares).to(tl.int64, bitcast=True) | 1
    tl.store(words + 2 * pair[:, None] + tl.arange(0, 2)[None, :], both, mask[:, None], cache_modifier=".wt")


@triton.jit
def collect(
    words: tl.tensor, first: tl.tensor, count: tl.tensor, most: tl.tensor, patience: tl.tensor, PAIRS: tl.constexpr
) -> tl.tensor:
    """For each of some groups, adds `count` pairs from pair `first`. Gives up after `patience` tries.

    Returns both sums, and a pair that is missing or else -1. `PAIRS` are read at a time: at least one for each thread,
    since warps that each read the same word might disagree on whether it has come.
    """
    STEP: tl.constexpr = PAIRS // first.shape[0]
    NONE: tl.constexpr = 2**31 - 1
    # Each program prefers another missing pair, so that they share the work of those that have not started.
    salt = tl.program_id(0) & 0xFFFF
    sums, missing = tl.zeros((first.shape[0], STEP, 2), tl.float64), 0
    while (missing != NONE) & (patience > 0):
        sums, nearest = tl.zeros(sums.shape, tl.float64), tl.full(sums.shape, NONE, tl.int32)
        for start in range(0, most, STEP):
            index = start + tl.arange(0, STEP)[None, :, None]
            pair = first[:, None, None] + index
            at, wanted = 2 * pair + tl.arange(0, 2)[None, None, :], index < count[:, None, None]
            word = tl.load(words + at, wanted, other=1, volatile=True)
            sums += word.to(tl.float64, bitcast=True)
            nearest = tl.minimum(nearest, tl.where(word.to(tl.int32) == 0, pair ^ salt, NONE))
        missing = tl.min(tl.min(tl.min(nearest, 2), 1))
        patience -= 1
    total, squares = tl.split(tl.sum(sums, 1))
    return total, squares, tl.where(missing == NONE, -1, missing ^ salt)


@triton.jit
def statistics(share: tl.tensor, total: tl.tensor, squares: tl.tensor, eps: tl.tensor) -> tl.tensor:
    """The mean as an f32 and what that leaves over, and the reciprocal standard deviation. `share` is 1 / count."""
    mean = total * share
    variance = squares * share - mean * mean
    variance = tl.where(variance < 0, 0.0, variance) + eps
    factor = tl.where(variance > 1e30, shrinkage(), 1.0)
    rstd = tl.rsqrt((variance * factor * factor).to(tl.float32)) * factor
    return mean.to(tl.float32), (mean - mean.to(tl.float32)).to(tl.float32), rstd


@triton.jit
def store_statistics(saved: tl.tensor, group: tl.tensor, stats: tl.tensor, mask: tl.tensor) -> None:
    """`saved` is [batch, groups, 5]. The backward kernels fill the last two."""
    for which in tl.static_range(3):
        tl.store(saved + 5 * group.to(tl.int64) + which, stats[which], mask)
