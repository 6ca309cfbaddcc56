"""Indexing with a tensor of integers, which copies."""

from typing import Any

from ... import TraceError
from ..dialect_choice import reconsider
from ..small_kernels import launch_take
from ..tensor import TracedTensor, allocate
from .copying import row_major_source
from .table import supports
from .views import index


def take(x: TracedTensor, axis: int, indices: TracedTensor, wraps: bool = False) -> TracedTensor:
    """With `wraps`, a negative index counts from the end."""
    if indices.element not in ("int32", "int64") or not indices.ndim:
        raise TraceError("only a tensor of int32 or int64 that has an axis can be traced as an index")
    axis = range(x.ndim)[axis]
    out = allocate([*x.sizes[:axis], *indices.sizes, *x.sizes[axis + 1 :]], x.element)
    x.trace.record([x], [out], None, "indexing with a tensor")
    return launch_take(out, row_major_source(x), axis, row_major_source(indices), wraps)


@supports("Views", "x.__getitem__", is_own=True)
def get_item(x: TracedTensor, key: Any) -> TracedTensor:
    items = key if isinstance(key, tuple) else (key,)
    positions = [at for at, item in enumerate(items) if type(item) is TracedTensor]
    if not positions:
        return index(x, key)
    reconsider(x.trace)
    # The frameworks disagree on where the new axes would go.
    if len(positions) > 1 or any(isinstance(it, int) for it in items):
        raise TraceError("a tensor can be traced as an index only beside slices, None and ...")
    before, after = items[: positions[0]], items[positions[0] + 1 :]
    axis = -1 - len(after) if any(it is ... for it in before) else len(before)
    return take(index(x, (*before, slice(None), *after)), axis, items[positions[0]], wraps=True)


@supports("Joining", "index_select")
def index_select(x: TracedTensor, *given: Any, axis: int = 0, index: Any = None) -> TracedTensor:
    """PyTorch has the axis first, and Paddle the index."""
    for it in given:
        axis, index = (axis, it) if type(it) is TracedTensor else (it, index)
    return take(x, axis, index)
