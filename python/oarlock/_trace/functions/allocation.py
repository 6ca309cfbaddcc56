"""New tensors, in the layouts that each dialect gives them."""

import functools
import math
from collections.abc import Sequence, Sized
from typing import Any

from ... import TraceError
from ..._dtypes import DType, dtype_of
from ..numbers import as_float, node, plain
from ..shadow import leaves
from ..small_kernels import copy, launch_map
from ..state import current
from ..tensor import TracedTensor, allocate, as_channels_last, channels_last_order, require, sizes_of
from .table import supports

allocation = functools.partial(supports, "Allocation")
factory = functools.partial(supports, "Allocation", is_factory=True)

_MOST_ITEMS = 64


def fill(x: TracedTensor, value: Any) -> TracedTensor:
    """`None` leaves it as it is."""
    if type(value) is TracedTensor:
        return copy(x, value.laid_out(x.sizes, [0] * x.ndim, False, False))
    if type(value) in (int, bool) and value == 0 and (x.is_whole or x.order):
        current().steps.append(x.location)
    elif value is not None:
        copy(x, number(value, x.element))
    return x


def number(value: Any, dtype: DType) -> Any:
    """A kernel's scalar of that dtype."""
    value = plain(value)
    if dtype == "bool":
        return value != 0
    return as_float(value + 0) if dtype.is_floating_point else math.trunc(value)


def dtype_for(value: Any) -> DType:
    """That of a tensor made from a number."""
    if type(value) is TracedTensor:
        return value.element
    if isinstance(value := plain(value), float):
        return dtype_of(current().dialect.default_dtype(current()))
    return DType("bool" if isinstance(value, bool) else "int64")


def own_like(x: Any, dtype: object = None) -> TracedTensor:
    """Oarlock's is row-major. `likeness.py` refuses a launch that takes it to be anything else."""
    dtype = x.dtype if dtype is None else dtype
    if type(x) is TracedTensor and x.is_channels_last:
        return as_channels_last(allocate([x.sizes[axis] for axis in channels_last_order(x.ndim)], dtype))
    made = allocate(tuple(x.shape), dtype)
    if type(x) is TracedTensor and (model := x.trace.made_like.get(x.location) if x.is_row_major else x) is not None:
        made.trace.made_like[made.location] = model
    return made


def like(models: Sequence[TracedTensor], dtype: object = None, memory_format: object = None) -> TracedTensor:
    """With the shape that they all have, and the layout that the dialect makes of theirs."""
    first, dialect = models[0], current().dialect.name
    dtype = first.element if dtype is None else dtype
    if "channels_last" in str(memory_format):
        return as_channels_last(allocate([first.sizes[axis] for axis in channels_last_order(first.ndim)], dtype))
    if dialect == "paddle" or "contiguous" in str(memory_format):
        return allocate(first.sizes, dtype)
    if dialect == "own" or first.is_channels_last:
        return own_like(first, dtype)
    if first.is_row_major or (first.order and len(models) == 1):
        return allocate(first.sizes, dtype, first.order or ())
    return allocate(first.sizes, dtype, _memory_order(models))


def _memory_order(models: Sequence[TracedTensor]) -> list[int]:
    """PyTorch's: the first tensor whose strides rank two axes decides, and a broadcast axis has no rank."""
    sizes = models[0].sizes

    def compare(inner: int, outer: int) -> int:
        for steps in (it.steps for it in models):
            if steps[inner] != 0 and steps[outer] != 0:
                if steps[inner] < steps[outer]:
                    return -1
                if steps[inner] > steps[outer] or sizes[inner] > sizes[outer]:
                    return 1
        return 0

    innermost_first = list(reversed(range(len(sizes))))
    for moving in range(1, len(sizes)):
        for other in reversed(range(moving)):
            if (verdict := compare(innermost_first[other], innermost_first[moving])) < 0:
                break
            if verdict > 0:
                innermost_first[other], innermost_first[moving] = innermost_first[moving], innermost_first[other]
                moving = other
    return innermost_first[::-1]


def _shape_and_dtype(given: Sequence[Any], shape: Any, dtype: Any) -> tuple[list[Any], Any]:
    """Paddle also takes the dtype by position."""
    if len(given) > 1 and isinstance(given[0], tuple | list):
        given, dtype = given[:1], given[1]
    return sizes_of(given if shape is None else [shape]), dtype


def _register(name: str, value: int | None) -> None:
    @factory(f"*.{name}")
    def new(*sizes: Any, shape: Any = None, dtype: Any = None, memory_format: object = None) -> TracedTensor:
        if "channels_last" in str(memory_format):
            raise TraceError(f"`{name}` cannot be traced with that memory_format; permute a row-major tensor")
        shape, dtype = _shape_and_dtype(sizes, shape, dtype)
        return fill(allocate(shape, dtype_for(0.0) if dtype is None else dtype), value)

    @allocation(f"x.new_{name}")
    def new_from(x: TracedTensor, *sizes: Any, shape: Any = None, dtype: Any = None) -> TracedTensor:
        return new(*sizes, shape=shape, dtype=x.element if dtype is None else dtype)

    @allocation(f"*.{name}_like")
    def new_like(x: TracedTensor, dtype: Any = None, *, memory_format: object = None) -> TracedTensor:
        return fill(like([x], dtype, memory_format), value)


_register("empty", None)
_register("zeros", 0)
_register("ones", 1)


@factory("*.full")
def full(shape: Any, value: Any, dtype: Any = None) -> TracedTensor:
    if dtype is None:
        is_float = current().dialect.name == "paddle" and not isinstance(value, bool)
        dtype = dtype_for(0.0 if is_float else value)
    return fill(allocate(shape, dtype), value)


@allocation("x.new_full")
def new_full(x: TracedTensor, shape: Any, value: Any, dtype: Any = None) -> TracedTensor:
    return full(shape, value, x.element if dtype is None else dtype)


@allocation("*.full_like")
def full_like(x: TracedTensor, value: Any, dtype: Any = None, *, memory_format: object = None) -> TracedTensor:
    return fill(like([x], dtype, memory_format), value)


@factory("torch.empty_strided")
def empty_strided(shape: Any, stride: Any, *, dtype: Any = None) -> TracedTensor:
    sizes, steps = sizes_of([shape]), sizes_of([stride])
    extent = node("max", 1 + sum((size - 1) * step for size, step in zip(sizes, steps, strict=True)), 0)
    view: TracedTensor = allocate([extent], dtype or dtype_for(0.0)).laid_out(sizes, steps, False, False)
    return view


@factory("*.arange")
def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> TracedTensor:
    start, end = (0, start) if end is None else (start, end)
    ends = [start, end, step]
    has_float = any(dtype_for(it).is_floating_point for it in sizes_or_floats(ends))
    dtype = dtype_for(0.0 if has_float else 0) if dtype is None else dtype_of(dtype)
    require((step != 0) & ((end - start) * step >= 0), f"no steps of {step} lead from {start} to {end}")
    count = math.ceil((end - start) / step) if has_float else -((start - end) // step)
    exact = DType("float64" if has_float else "int64")
    return launch_map("arange", allocate([count], dtype), [number(start, exact), number(step, exact)], exact)


def sizes_or_floats(values: Sequence[Any]) -> list[Any]:
    return [plain(float(it) if type(it) is TracedTensor else it) for it in values]


@factory("torch.tensor torch.as_tensor torch.scalar_tensor paddle.to_tensor")
def from_numbers(data: Any, dtype: Any = None) -> TracedTensor:
    if type(data) is TracedTensor:
        raise TraceError("a tensor cannot be made from a traced one in this way; use clone() or to()")
    if type(data) is range:
        return arange(data.start, data.start + len(data) * data.step, data.step, dtype)
    items = [it for it in leaves([data], 12) if not isinstance(it, tuple | list)]
    if others := [it for it in items if isinstance(it, Sized) and type(it) is not TracedTensor]:
        raise TraceError(f"a tensor cannot be made of this {type(others[0]).__name__}; make it a parameter of the op")
    if len(items) > _MOST_ITEMS:
        raise TraceError(f"a tensor of more than {_MOST_ITEMS} given numbers should be a parameter of the op")
    shape, part = [], data
    while isinstance(part, tuple | list):
        shape.append(len(part))
        part = part[0] if part else None
    if math.prod(shape) != len(items):
        raise ValueError("the lists that make a tensor must be of equal lengths")
    if dtype is None:
        dtype = max(map(dtype_for, items or [0.0]), key=lambda it: (it.is_floating_point, it != "bool"))
    made = allocate(shape, dtype)
    for index, item in enumerate(items):
        element = made.laid_out([], [], True, len(items) == 1)
        element.start = index
        fill(element, item)
    return made


@allocation("x.new_tensor")
def new_tensor(x: TracedTensor, data: Any, dtype: Any = None) -> TracedTensor:
    return from_numbers(data, x.element if dtype is None else dtype)
