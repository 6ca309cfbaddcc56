"""Copies, casts, and writes in place."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ... import TraceError
from ..._dtypes import dtype_of, is_dtype
from ..blame import present_line
from ..device import seems_gpu
from ..expr import make
from ..numbers import expr_of
from ..small_kernels import copy
from ..state import Copy
from ..tensor import Shape, TracedTensor, allocate, require
from .allocation import fill, like
from .queries import is_contiguous
from .table import supports

copying = functools.partial(supports, "Copies and casts")


def is_same(first: Any, second: Any) -> bool:
    """Without a guard."""
    return expr_of(first) is expr_of(second)


def broadcast(x: TracedTensor, sizes: Sequence[Any]) -> TracedTensor:
    if len(sizes) == x.ndim and all(map(is_same, x.sizes, sizes)):
        return x.laid_out(x.sizes, x.steps, x.is_row_major, x.is_whole) if not x.order else x
    problem = f"a tensor of shape {x.sizes} cannot be broadcast to {Shape(sizes)}"
    require(len(sizes) >= x.ndim, problem)
    steps, is_kept = [0] * (len(sizes) - x.ndim), len(sizes) == x.ndim
    for size, step, wanted in zip(x.sizes, x.steps, sizes[len(steps) :], strict=True):
        is_repeated = not is_same(size, wanted) and (is_same(size, 1) or not size == wanted)  # noqa: SIM201
        if is_repeated:
            require(size == 1, problem)
        steps.append(0 if is_repeated else step)
        is_kept &= not is_repeated
    return x.laid_out(sizes, steps, x.is_row_major and is_kept, x.is_whole and is_kept)  # type: ignore[no-any-return]


def copy_of(x: TracedTensor, to: TracedTensor) -> TracedTensor:
    """`to` is new memory."""
    x.trace.record([x], [to], lambda grad: [grad])
    return copy(to, x)


def row_major_source(x: TracedTensor) -> TracedTensor:
    """For a kernel of ours to read."""
    return x if x.is_row_major else copy_of(x, allocate(x.sizes, x.element))


def dense_copy(x: TracedTensor) -> TracedTensor:
    """A row-major copy that a framework would have made too."""
    trace, place = x.trace, x.location
    # With the caller's strides there may be no copy, and a write to it would then reach the caller.
    if place.kind == "argument" and x.is_writable and make("stride", place.number, 0) in trace.values:
        trace.take_strided(place.number)
    return copy_of(x, allocate(x.sizes, x.element))


def in_row_major(
    x: TracedTensor,
    name: str,
    may_be_view: Callable[[], bool] | None = None,
    advice: str = "pass the kernel its strides",
) -> TracedTensor:
    """Itself, or a copy. The parameters are those of `Copy`."""
    if is_contiguous(x):
        x.is_row_major = True
        return x
    if x.trace.dialect.name != "own":
        return dense_copy(x)
    result = copy_of(x, allocate(x.sizes, x.element))
    x.trace.copies.append(Copy(len(x.trace.steps) - 1, x, result, may_be_view, name, present_line(), advice))
    return result


@copying("x.contiguous", is_own=True)
def contiguous(x: TracedTensor, memory_format: object = None) -> TracedTensor:
    if "channels_last" in str(memory_format):
        return x if is_contiguous(x, memory_format) else clone(x, memory_format=memory_format)
    return in_row_major(x, "contiguous()")


@copying("clone", is_own=True)
def clone(x: TracedTensor, *, memory_format: object = None) -> TracedTensor:
    return copy_of(x, like([x], None, memory_format))


@copying("x.astype x.type")
def astype(x: TracedTensor, dtype: Any) -> TracedTensor:
    return x if dtype_of(dtype) == x.element else cast(x, dtype)


@copying("x.cast paddle.cast")
def cast(x: TracedTensor, dtype: Any) -> TracedTensor:
    return copy_of(x, like([x], dtype))


copying("x.type_as")(lambda x, y: astype(x, y.element))
_CASTS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16", "bool": "bool"}
for _name, _dtype in (_CASTS | {"long": "int64", "int": "int32", "short": "int16", "byte": "uint8"}).items():
    copying(f"x.{_name}")(functools.partial(astype, dtype=_dtype))


@copying("x.to")
def to(x: TracedTensor, *targets: Any, dtype: Any = None, copy: bool = False, memory_format: object = None) -> Any:
    for target in targets:
        if type(target) is TracedTensor:
            dtype = target.element
        elif is_dtype(target) or (isinstance(target, str) and any(it in target for it in ("float", "int", "bool"))):
            dtype = target
        elif type(target).__name__ != "_Device" and "cpu" in str(target):
            cpu(x)
    is_laid_out = memory_format is None or "preserve" in str(memory_format) or is_contiguous(x, memory_format)
    if not copy and is_laid_out and (dtype is None or dtype_of(dtype) == x.element):
        return x
    return copy_of(x, like([x], dtype, memory_format))


@copying("x.cpu")
def cpu(x: TracedTensor) -> TracedTensor:
    if seems_gpu(x.trace):
        raise TraceError("an op's tensors stay on its device")
    return x


copying("x.cuda")(lambda x, index=None: x)


def check_writable(x: TracedTensor, name: str) -> None:
    if not x.is_writable:
        raise TraceError(f"{name} writes to an argument; name that in @oarlock.op(mutates=[...])")
    if any(is_same(step, 0) and size > 1 for size, step in zip(x.sizes, x.steps, strict=True)) and x.numel():
        raise ValueError(f"{x.trace.name}: {name} writes to a tensor whose elements share memory")


def apart_from(target: TracedTensor, source: Any) -> Any:
    """An operand that a kernel can read while it writes the target."""
    if type(source) is not TracedTensor:
        return source
    source = broadcast(source, target.sizes)
    is_shared = source.location == target.location or source.location.kind == target.location.kind == "argument"
    if not is_shared or source.view_formulas() == target.view_formulas():
        return source
    return copy(allocate(source.sizes, source.element), source)


@copying("x.copy_ x.set_value")
def write(x: TracedTensor, y: Any, blocking: bool = False) -> TracedTensor:
    check_writable(x, "copy_()")
    x.trace.refuse_gradient(x, "a write in place", y)
    if type(y) is not TracedTensor:
        return fill(x, y)
    source = apart_from(x, y)
    # As in `x[0] += 1`, which has written it already.
    return x if source.view_formulas() == x.view_formulas() else copy(x, source)


@copying("x.fill_")
def fill_(x: TracedTensor, value: Any) -> TracedTensor:
    check_writable(x, "fill_()")
    return write(x, value)


@copying("x.zero_", is_own=True)
def zero_(x: TracedTensor) -> TracedTensor:
    check_writable(x, "zero_()")
    return write(x, 0)


@copying("paddle.assign")
def assign(x: TracedTensor, output: TracedTensor | None = None) -> TracedTensor:
    return clone(x) if output is None else write(output, x)
