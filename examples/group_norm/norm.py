"""Group norm as an operator of two Triton kernels, written as for a GPU."""

import oarlock
import triton
import triton.language as tl

CONFIGS = [triton.Config({"BLOCK": block}) for block in (1024, 4096)]


@triton.autotune(CONFIGS, key=["pixels", "per_group"])
@triton.jit
def sums_kernel(x, sums, pixels, per_group, BLOCK: tl.constexpr):
    """Adds one block of pixels, in every channel of a group, to the group's sum and sum of squares."""
    group = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    x += group.to(tl.int64) * per_group * pixels
    i = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    # Measured from the group's first value, a large mean does not drown the variance.
    origin = tl.load(x).to(tl.float32)
    total, squares = 0.0, 0.0
    for _ in range(per_group):
        v = tl.where(i < pixels, tl.load(x + i, mask=i < pixels).to(tl.float32) - origin, 0.0)
        total += tl.sum(v)
        squares += tl.sum(v * v)
        x += pixels
    tl.atomic_add(sums + 2 * group, total, sem="relaxed")
    tl.atomic_add(sums + 2 * group + 1, squares, sem="relaxed")


@triton.autotune(CONFIGS, key=["pixels", "per_group"])
@triton.jit
def apply_kernel(x, sums, weight, bias, y, eps, pixels, per_group, BLOCK: tl.constexpr):
    """Normalises the same block."""
    group = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    first = group.to(tl.int64) * per_group * pixels
    i = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    origin = tl.load(x + first).to(tl.float32)
    mean = tl.load(sums + 2 * group) / pixels / per_group
    variance = tl.maximum(tl.load(sums + 2 * group + 1) / pixels / per_group - mean * mean, 0.0)
    for c in range(per_group):
        channel = tl.program_id(1) * per_group + c
        v = tl.load(x + first + i, mask=i < pixels).to(tl.float32) - origin - mean
        v *= tl.load(weight + channel).to(tl.float32) * tl.rsqrt(variance + eps)
        if bias is not None:
            v += tl.load(bias + channel).to(tl.float32)
        tl.store(y + first + i, v, mask=i < pixels)
        first += pixels


@oarlock.op
def norm(x, weight, bias=None, *, groups: int = 32, eps: float = 1e-5):
    n, c, h, w = x.shape
    oarlock.require(groups > 0, f"groups must be positive, not {groups}")
    oarlock.require((c > 0) & (c % groups == 0), f"{c} channels do not make {groups} equal groups")
    oarlock.require(weight.shape == (c,), f"weight must have {c} elements")
    if bias is not None:
        oarlock.require(bias.shape == (c,), f"bias must have {c} elements")
    sums = oarlock.zeros((n, groups, 2), "float32")
    y = oarlock.empty_like(x)

    def grid(meta):
        return n, groups, triton.cdiv(h * w, meta["BLOCK"])

    sums_kernel[grid](x, sums, h * w, c // groups)
    apply_kernel[grid](x, sums, weight, bias, y, eps, h * w, c // groups)
    return y
