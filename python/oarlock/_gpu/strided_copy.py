"""The kernel with which the runtime makes a GPU's tensors row-major: see crates/runtime/src/op/copy.rs."""

import triton
import triton.language as tl

from .._kernel import KernelSource

NAME = "strided_copy"
_AXES = 5
_BLOCK = 512


@triton.jit  # type: ignore[untyped-decorator]
def _move(to, source, inside, unit: tl.constexpr):  # type: ignore[no-untyped-def]
    tl.store(to.to(tl.pointer_type(unit)), tl.load(source.to(tl.pointer_type(unit)), inside), inside)


@triton.jit  # type: ignore[untyped-decorator]
def strided_copy(  # type: ignore[no-untyped-def]
    to, source, count, unit, sizes, to_steps, source_steps, AXES: tl.constexpr, BLOCK: tl.constexpr
):
    """Steps are in bytes, and each index moves `unit` of them."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    written, read = index * 0, index * 0
    for axis in tl.static_range(AXES - 1, -1, -1):
        # Division is slow, and most copies have few axes.
        if sizes[axis] > 1:
            outer = index // sizes[axis]
            written += (index - outer * sizes[axis]) * to_steps[axis]
            read += (index - outer * sizes[axis]) * source_steps[axis]
            index = outer
    if unit == 8:
        _move(to + written, source + read, inside, tl.int64)
    elif unit == 4:
        _move(to + written, source + read, inside, tl.int32)
    elif unit == 2:
        _move(to + written, source + read, inside, tl.int16)
    else:
        _move(to + written, source + read, inside, tl.int8)


_TYPES = ["*i8", "*i8", "i64", "i32", *[("i64",) * _AXES] * 3, "constexpr", "constexpr"]
KERNEL = KernelSource(
    strided_copy, dict(zip(strided_copy.arg_names, _TYPES, strict=True)), {(7,): _AXES, (8,): _BLOCK}, {}, []
)
