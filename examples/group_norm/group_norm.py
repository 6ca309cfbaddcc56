"""Group norm as two Triton kernels, written as for a GPU and run on Paddle's CPU tensors."""

import ctypes
import statistics
import time
from collections.abc import Callable

import numpy as np
import oarlock  # Only to set the threads; the kernels need no import.
import paddle
import triton
import triton.language as tl


@triton.jit
def chunk_moments(x, means, squares, group_size, BLOCK: tl.constexpr):
    """Finds the mean of one chunk of one group, and its sum of squared deviations."""
    chunk, group = tl.program_id(0), tl.program_id(1)
    i = chunk * BLOCK + tl.arange(0, BLOCK)
    inside = i < group_size
    v = tl.load(x + group.to(tl.int64) * group_size + i, mask=inside, other=0.0)
    mean = tl.sum(v) / tl.minimum(BLOCK, group_size - chunk * BLOCK)
    deviation = tl.where(inside, v - mean, 0.0)
    tl.store(means + group * tl.num_programs(0) + chunk, mean)
    tl.store(squares + group * tl.num_programs(0) + chunk, tl.sum(deviation * deviation))


@triton.jit
def normalise(
    x, means, squares, weight, bias, out, pixels, per_group, eps, BLOCK: tl.constexpr, MAX_CHUNKS: tl.constexpr
):
    """Merges the moments of a channel's group, and normalises the channel."""
    channel = tl.program_id(0)
    plane = tl.program_id(1) * tl.num_programs(0) + channel
    group_size = pixels * per_group
    chunks = tl.cdiv(group_size, BLOCK)
    c = tl.arange(0, MAX_CHUNKS)
    at = plane // per_group * chunks + c
    count = tl.where(c < chunks, tl.minimum(BLOCK, group_size - c * BLOCK), 0)
    chunk_mean = tl.load(means + at, mask=c < chunks, other=0.0)
    mean = tl.sum(count * chunk_mean) / group_size
    between = count * (chunk_mean - mean) * (chunk_mean - mean)
    variance = tl.sum(tl.load(squares + at, mask=c < chunks, other=0.0) + between) / group_size
    scale, shift = tl.load(weight + channel) * tl.rsqrt(variance + eps), tl.load(bias + channel)
    first = plane.to(tl.int64) * pixels
    for start in range(0, pixels, BLOCK):
        i = start + tl.arange(0, BLOCK)
        v = tl.load(x + first + i, mask=i < pixels)
        tl.store(out + first + i, (v - mean) * scale + shift, mask=i < pixels)


def group_norm(
    x: paddle.Tensor, groups: int, weight: paddle.Tensor, bias: paddle.Tensor, eps: float = 1e-5
) -> paddle.Tensor:
    """`x` is contiguous, in NCHW order."""
    batch, channels, height, width = x.shape
    pixels, per_group, block = height * width, channels // groups, 4096
    chunks = triton.cdiv(pixels * per_group, block)
    means, squares = paddle.empty([batch * groups, chunks]), paddle.empty([batch * groups, chunks])
    out = paddle.empty_like(x)
    chunk_moments[(chunks, batch * groups)](x, means, squares, pixels * per_group, block)
    normalise[(channels, batch)](
        x, means, squares, weight, bias, out, pixels, per_group, eps, block, triton.next_power_of_2(chunks)
    )
    return out


def median_ms(run: Callable[[], object]) -> float:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def keep_freed_memory() -> None:
    """By default glibc hands a freed tensor this large back to the system."""
    trim_threshold, most_mappings = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(most_mappings, 0)
    mallopt(trim_threshold, 1 << 30)


def main() -> None:
    paddle.set_device("cpu")
    paddle.seed(0)
    x, weight, bias = paddle.randn([2, 320, 128, 128]), paddle.randn([320]), paddle.randn([320])

    def with_triton() -> paddle.Tensor:
        return group_norm(x, 32, weight, bias)

    def with_paddle() -> paddle.Tensor:
        return paddle.nn.functional.group_norm(x, 32, weight=weight, bias=bias)

    got, want = with_triton().numpy(), with_paddle().numpy()
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
    print(
        f"Group norm of {list(x.shape)} in 32 groups matches Paddle's; largest difference {abs(got - want).max():.1e}"
    )
    threads, level = oarlock.get_num_threads(), triton.runtime.driver.active.get_current_target().arch

    def measure() -> dict[str, float]:
        times = {"paddle.nn.functional.group_norm": median_ms(with_paddle)}
        for count in sorted({1, threads}):
            oarlock.set_num_threads(count)
            times[f"Triton kernels, {level}, {count} thread{'s' * (count > 1)}"] = median_ms(with_triton)
        return times

    fresh = measure()
    keep_freed_memory()
    reused = measure()
    print(f"\n{'Median of 20 calls, each making its output in':46}{'new pages':>12}{'reused pages':>15}")
    for name in fresh:
        print(f"{name:46}{fresh[name]:9.1f} ms{reused[name]:12.1f} ms")
    print("\nNew pages cost both sides the same page faults. A caching allocator, as on a GPU, reuses them.")


if __name__ == "__main__":
    main()
