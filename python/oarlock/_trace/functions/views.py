"""Other layouts of the same memory."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ... import TraceError
from ..._dtypes import dtype_of, is_dtype
from ..dialect_choice import reconsider
from ..numbers import expr_of, node
from ..tensor import Shape, TracedTensor, require, row_major, sizes_of
from .copying import broadcast, dense_copy, in_row_major, write
from .queries import is_contiguous
from .table import supports

view_of = functools.partial(supports, "Views")
own_view_of = functools.partial(supports, "Views", is_own=True)


def _axis(x: TracedTensor, axis: int, extra: int = 0) -> int:
    return range(max(x.ndim + extra, 1))[axis]


@view_of("detach")
@own_view_of("x.data", is_property=True)
def detach(x: TracedTensor) -> TracedTensor:
    return dataclasses.replace(x, is_detached=True)


@view_of("x.requires_grad_")
def requires_grad_(x: TracedTensor, is_required: bool = True) -> TracedTensor:
    x.is_detached |= not is_required
    return x


def _resolved(x: TracedTensor, given: Sequence[Any]) -> list[Any]:
    """The sizes, with a number for each -1, and for each of Paddle's zeros."""
    sizes, count = sizes_of(given), x.numel()
    if zeros := [axis for axis, size in enumerate(sizes[: x.ndim]) if type(size) is int and size == 0]:
        reconsider(x.trace)
    for axis in zeros if x.trace.dialect.name == "paddle" else ():
        sizes[axis] = x.sizes[axis]
    # A size that is -1 only at run time is an attribute.
    free = [axis for axis, size in enumerate(sizes) if _may_be_negative(size) and size == -1]
    if free:
        sizes[free[0]] = count // node("max", math.prod(sizes[: free[0]] + sizes[free[0] + 1 :]), 1)
    fits = functools.reduce(operator.and_, (size >= 0 for size in sizes), math.prod(sizes) == count)
    require(fits, f"a tensor of shape {x.sizes} cannot take the shape {Shape(sizes_of(given))}")
    return sizes


def _may_be_negative(size: Any) -> bool:
    return expr_of(size).op in ("int", "attribute", "item")


def _view_steps(x: TracedTensor, sizes: Sequence[Any]) -> list[Any] | None:
    """The strides that give it these sizes, if any do: no new axis may span two that lie apart in memory."""
    runs: list[tuple[Any, Any]] = []
    for size, step in zip(x.sizes[::-1], x.steps[::-1], strict=True):
        if size == 1:
            continue
        if runs and step == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, step))
    steps: list[Any] = []
    remaining = list(sizes)
    for count, step in runs or [(1, 1)]:
        taken = 1
        while remaining and (taken < count or remaining[-1] == 1):
            steps.append(taken * step)
            taken *= remaining.pop()
        if taken != count:
            return None
    return steps[::-1]


def reshaped(x: TracedTensor, sizes: Sequence[Any], name: str = "reshape()") -> TracedTensor:
    """Oarlock's own dialect copies all that is not row-major, and the frameworks only what they must."""
    if x.trace.dialect.name != "own" and not x.is_row_major and x.numel() != 0:
        if (steps := _view_steps(x, sizes)) is not None:
            return x.laid_out(sizes, steps, False, False)  # type: ignore[no-any-return]
        x = dense_copy(x)
    x = in_row_major(x, name, lambda: x.numel() == 0 or _view_steps(x, sizes) is not None)
    return x.laid_out(sizes, row_major(sizes), True, x.is_whole)  # type: ignore[no-any-return]


@own_view_of("reshape")
def reshape(x: TracedTensor, *sizes: Any, shape: Any = None) -> TracedTensor:
    return reshaped(x, _resolved(x, sizes if shape is None else [shape]))


@own_view_of("x.view paddle.view")
def view(x: TracedTensor, *sizes: Any, shape: Any = None, dtype: Any = None) -> TracedTensor:
    given = sizes or [dtype if shape is None else shape]
    if is_dtype(given[0]) or isinstance(given[0], str):
        return _reinterpreted(x, given[0])
    if not x.is_row_major:
        reconsider(x.trace)
    wanted = _resolved(x, given)
    if x.trace.dialect.name == "own":
        require(is_contiguous(x), "view() needs a row-major tensor; reshape() would copy it")
        return x.laid_out(wanted, row_major(wanted), True, x.is_whole)  # type: ignore[no-any-return]
    if not x.is_row_major and x.numel() != 0 and _view_steps(x, wanted) is None:
        raise ValueError(f"{x.trace.name}: no strides give a view of this shape; reshape() would copy it")
    return reshaped(x, wanted)


def _reinterpreted(x: TracedTensor, dtype: Any) -> TracedTensor:
    old, new = x.element_size(), dtype_of(dtype).itemsize
    if dtype_of(dtype) == x.element:
        return x
    numbers = [x.start, *x.sizes[-1:], *x.steps[:-1]]
    if old != new:
        fits = functools.reduce(operator.and_, (it * old % new == 0 for it in numbers), x.ndim > 0 and x.steps[-1] == 1)
        require(fits, f"a view as {dtype_of(dtype)} needs rows that are dense, and whole elements of it")
    start, *scaled = (it * old // new if old != new else it for it in numbers)
    result: TracedTensor = x.laid_out([*x.sizes[:-1], *scaled[:1]], [*scaled[1:], *x.steps[-1:]], x.is_row_major, False)
    result.element, result.start, result.is_detached = dtype_of(dtype), start, True
    return result


view_of("x.view_as paddle.view_as")(lambda x, y: view(x, y.sizes))
view_of("x.reshape_as")(lambda x, y: reshape(x, y.sizes))


@own_view_of("flatten")
def flatten(x: TracedTensor, start_axis: int = 0, stop_axis: int = -1) -> TracedTensor:
    first, last = _axis(x, start_axis), _axis(x, stop_axis)
    return reshaped(x, (*x.sizes[:first], x.sizes[first : last + 1].numel(), *x.sizes[last + 1 :]), "flatten()")


view_of("ravel")(lambda x: flatten(in_row_major(x, "ravel()")))


@view_of("unflatten")
def unflatten(x: TracedTensor, axis: int, shape: Any) -> TracedTensor:
    axis = _axis(x, axis)
    parts = _resolved(x.laid_out([x.sizes[axis]], [1], True, False), [shape])
    sizes = [*x.sizes[:axis], *parts, *x.sizes[axis + 1 :]]
    steps = [*x.steps[:axis], *(it * x.steps[axis] for it in row_major(parts)), *x.steps[axis + 1 :]]
    return x.laid_out(sizes, steps, x.is_row_major, x.is_whole)  # type: ignore[no-any-return]


def _listed(axis: Any) -> list[int]:
    return list(axis) if isinstance(axis, tuple | list) else [axis]


@own_view_of("unsqueeze")
def unsqueeze(x: TracedTensor, axis: Any) -> TracedTensor:
    for it in _listed(axis):
        x = index(x, (slice(None),) * _axis(x, it, 1) + (None,))
    return x


@own_view_of("squeeze")
def squeeze(x: TracedTensor, axis: Any = None) -> TracedTensor:
    chosen = range(x.ndim) if axis is None else [_axis(x, it) for it in _listed(axis)]
    kept = [it for it in range(x.ndim) if not (it in chosen and x.sizes[it] == 1)]
    return x.laid_out((x.sizes[i] for i in kept), (x.steps[i] for i in kept), x.is_row_major, x.is_whole)  # type: ignore[no-any-return]


@own_view_of("permute")
def permute(x: TracedTensor, *order: Any, axis: Any = None) -> TracedTensor:
    axes = [range(x.ndim)[it] for it in sizes_of(order if axis is None else [axis])]
    if sorted(axes) != list(range(x.ndim)):
        raise TraceError(f"{axes} is no order of {x.ndim} axes")
    return x.permuted(axes)


@own_view_of("transpose swapaxes")
def transpose(x: TracedTensor, dim0: Any = None, dim1: Any = None, *more: int, axis: Any = None) -> TracedTensor:
    """Swaps two axes as PyTorch does, or takes a list of all as Paddle does."""
    axes = [it for it in (dim0, dim1, *more, axis) if it is not None]
    if len(axes) != 2:
        return permute(x, *axes or reversed(range(x.ndim)))
    order = list(range(x.ndim))
    order[axes[0]], order[axes[1]] = order[axes[1]], order[axes[0]]
    return x.permuted(order)


own_view_of("t")(lambda x: transpose(x))
own_view_of("x.T", is_property=True)(lambda x: transpose(x))
view_of("x.mT", is_property=True)(lambda x: transpose(x, -2, -1))


@view_of("movedim moveaxis")
def movedim(x: TracedTensor, source: int, destination: int) -> TracedTensor:
    order = list(range(x.ndim))
    order.insert(_axis(x, destination), order.pop(source))
    return x.permuted(order)


def index(x: TracedTensor, key: Any) -> TracedTensor:
    items = list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of {x.ndim} axes")
    gap = next((at for at, item in enumerate(items) if item is ...), len(items))
    items[gap : gap + 1] = [slice(None)] * spare
    axes = list(zip(x.sizes, x.steps, strict=True))
    layout: list[tuple[Any, Any]] = []
    start, is_row_major, is_whole, has_kept = x.start, x.is_row_major, x.is_whole, False
    for item in items:
        if item is None:
            layout.append((1, axes[0][0] * axes[0][1] if axes else 1))
            continue
        size, stride = axes.pop(0)
        first, count, step = _select(item, size)
        start += first * stride
        if count is not size:
            is_whole, is_row_major = False, is_row_major and not has_kept and step == 1
        if count is not None:
            has_kept = True
            layout.append((count, stride * step))
    sizes = [size for size, _ in layout]
    steps = row_major(sizes) if is_row_major else [stride for _, stride in layout]
    result: TracedTensor = x.laid_out(sizes, steps, is_row_major, is_whole)
    result.start = start
    return result


def _select(item: Any, size: Any) -> tuple[Any, Any, int]:
    """The first element, the count and the step. An integer has no count, and a whole axis has `size` itself."""
    if isinstance(item, int) and not isinstance(item, bool):
        require((-size <= item) & (item < size), f"the index {item} is outside an axis of {size}")
        return item + size if item < 0 else item, None, 1
    if not isinstance(item, slice):
        raise TraceError("only integers, slices, None and ... can be traced as this index")
    step = 1 if item.step is None else operator.index(item.step)
    if step < 1:
        raise TraceError(f"a slice's step must be positive, not {step}")
    if item.start is None and item.stop is None and step == 1:
        return 0, size, 1

    def clamp(end: Any, default: Any) -> Any:
        return default if end is None else node("max", end + size, 0) if end < 0 else node("min", end, size)

    first = clamp(item.start, 0)
    return first, (node("max", clamp(item.stop, size) - first, 0) + (step - 1)) // step, step


@view_of("x.__setitem__")
def set_item(x: TracedTensor, key: Any, value: Any) -> None:
    target = index(x, key)
    while type(value) is TracedTensor and value.ndim > target.ndim:
        value = reshape(value, value.sizes[1:])
    write(target, value)


def part(x: TracedTensor, axis: int, first: Any, length: Any) -> TracedTensor:
    sizes = [*x.sizes[:axis], length, *x.sizes[axis + 1 :]]
    result: TracedTensor = x.laid_out(sizes, x.steps, x.is_row_major and axis == 0, False)
    result.start = x.start + first * x.steps[axis]
    return result


@view_of("narrow")
def narrow(x: TracedTensor, axis: int, start: Any, length: Any) -> TracedTensor:
    size = x.sizes[axis]
    start = start + size if start < 0 else start
    require((start >= 0) & (length >= 0) & (start + length <= size), f"{length} from {start} on is outside {size}")
    return part(x, _axis(x, axis), start, length)


@view_of("x.select torch.select")
def select(x: TracedTensor, axis: int, index: Any) -> TracedTensor:
    return x[(slice(None),) * _axis(x, axis) + (index,)]


@view_of("unbind")
def unbind(x: TracedTensor, axis: int = 0) -> Any:
    return _sequence(x, [select(x, axis, at) for at in range(x.sizes[axis])])


def _sequence(x: TracedTensor, tensors: list[TracedTensor]) -> Any:
    return tensors if x.trace.dialect.name == "paddle" else tuple(tensors)


def _view_or_copy(view: TracedTensor, name: str) -> TracedTensor:
    """For the functions that give a view in PyTorch, and a copy in Paddle."""
    if view.trace.dialect.name == "paddle":
        return dense_copy(view)
    view.unsure_view = name * (view.trace.dialect.name == "own" and not view.is_row_major)
    return view


def _parts(x: TracedTensor, axis: int, lengths: Sequence[Any], name: str) -> Any:
    fits = functools.reduce(operator.and_, (it >= 0 for it in lengths), sum(lengths) == x.sizes[axis])
    require(fits, f"an axis of {x.sizes[axis]} cannot be split into {Shape(lengths)}")
    pieces = zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
    return _sequence(x, [_view_or_copy(part(x, _axis(x, axis), *it), name) for it in pieces])


def _pieces_of(size: Any, length: Any) -> list[Any]:
    count = operator.index(node("max", (size + length - 1) // node("max", length, 1), 1))
    return [*[length] * (count - 1), size - length * (count - 1)]


@view_of("split")
def split(x: TracedTensor, split_size: Any = None, axis: int = 0, **named: Any) -> Any:
    how = next(iter(named.values()), split_size)
    size, dialect = x.sizes[axis], x.trace.dialect.name
    if isinstance(how, tuple | list):
        known = sum(it for it in how if not (type(it) is int and it == -1))
        return _parts(x, axis, [size - known if type(it) is int and it == -1 else it for it in how], "split")
    if dialect == "own":
        raise TraceError("split takes a size in PyTorch and a count in Paddle; pass a list of sizes")
    return _parts(x, axis, _pieces_of(size, how) if dialect == "torch" else [size // how] * how, "split")


@view_of("chunk")
def chunk(x: TracedTensor, chunks: int, axis: int = 0) -> Any:
    size = x.sizes[axis]
    if x.trace.dialect.name == "paddle" or size % chunks == 0:
        return _parts(x, axis, [size // chunks] * chunks, "chunk")
    return _parts(x, axis, _pieces_of(size, (size + chunks - 1) // chunks), "chunk")


@view_of("x.expand paddle.expand broadcast_to")
def expand(x: TracedTensor, *sizes: Any, shape: Any = None) -> TracedTensor:
    wanted = sizes_of(sizes if shape is None else [shape])
    for axis in range(-min(x.ndim, len(wanted)), 0):
        if _may_be_negative(wanted[axis]) and wanted[axis] == -1:
            wanted[axis] = x.sizes[axis]
    return _view_or_copy(broadcast(x, wanted), "expand")


view_of("x.expand_as paddle.expand_as")(lambda x, y: expand(x, y.sizes))


@view_of("as_strided")
def as_strided(x: TracedTensor, shape: Any, stride: Any) -> TracedTensor:
    sizes, steps = sizes_of([shape]), sizes_of([stride])
    if x.location.kind == "argument":
        raise TraceError("as_strided cannot be traced on an argument, which the op may get as a row-major copy")
    result: TracedTensor = x.laid_out(sizes, steps, False, False)
    x.trace.refuse_gradient(x, "as_strided")
    return result
