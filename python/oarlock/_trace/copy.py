"""Copies between views inside a plan. It is a kernel like any other, so every device has it."""

from typing import Any

import triton
import triton.language as tl

from .kernels import Wide
from .tensor import TracedTensor

_BLOCK = 1024


@triton.jit  # type: ignore[untyped-decorator]
def copy_elements(  # type: ignore[no-untyped-def]
    to, source, count, sizes, to_strides, source_strides, RANK: tl.constexpr, BLOCK: tl.constexpr
):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    written, read = index * 0, index * 0
    for axis in tl.static_range(RANK - 1, -1, -1):
        written += index % sizes[axis] * to_strides[axis]
        read += index % sizes[axis] * source_strides[axis]
        index //= sizes[axis]
    if source is None:
        tl.store(to + written, tl.zeros([BLOCK], tl.float32).to(to.dtype.element_ty), inside)
    else:
        tl.store(to + written, tl.load(source + read, inside), inside)


def copy(to: TracedTensor, source: TracedTensor | None) -> TracedTensor:
    """`None` stands for zeros. Returns `to`."""

    def wide(numbers: Any) -> tuple[Wide, ...]:
        return tuple(map(Wide, numbers or [1]))

    layout = wide(to.shape), wide(to.steps), wide((to if source is None else source).steps)
    copy_elements[(triton.cdiv(to.numel(), _BLOCK),)](to, source, Wide(to.numel()), *layout, len(layout[0]), _BLOCK)
    return to
