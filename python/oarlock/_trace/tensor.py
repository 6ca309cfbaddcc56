"""The tensors that an op's function sees: a place, a dtype and a symbolic layout, but no data."""

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar

from .. import TraceError
from .._dtypes import DType, dtype_of
from .blame import missing_attribute, present_line
from .dtypes import traced_dtype
from .expr import make
from .numbers import Number, expr_of, negate, node, plain, plain_text, split_text, symbol, truth, value_of
from .state import Buffer, Condition, Copy, Place, Role, Trace, View, current

_Method = TypeVar("_Method", bound=Callable[..., Any])

_MAX_RANK = 12
_NO_DATA = "a tensor has no data while its op is traced; compute with it in a kernel"
_NO_DEVICE = "a traced tensor has no framework's device; oarlock.device() says where the op runs"
NO_CLASS = "an op is traced once for all frameworks, so test a tensor with `is None`, not by class"


class Shape(tuple[Any, ...]):
    """Compares without a branch, so that `require` can check it at each call."""

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, tuple | list) or len(self) != len(other):
            return False
        return functools.reduce(operator.and_, map(operator.eq, self, other), True)

    def __ne__(self, other: object) -> Any:
        return negate(self == other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Shape(item) if isinstance(index, slice) else item

    def __add__(self, other: Iterable[Any]) -> "Shape":
        return Shape((*self, *other))

    def __radd__(self, other: Iterable[Any]) -> "Shape":
        return Shape((*other, *self))

    def numel(self) -> Any:
        return math.prod(self)


def _takes(**paddles: str) -> Callable[[_Method], _Method]:
    """Lets a method take PyTorch's keywords as well as Paddle's."""

    def decorate(method: Any) -> Any:
        return lambda *args, **kwargs: method(*args, **{paddles.get(key, key): kwargs[key] for key in kwargs})

    return decorate


class _Device:
    def __getattr__(self, name: str) -> NoReturn:
        raise missing_attribute(name, _NO_DEVICE)

    def _refuse(self, *args: object) -> NoReturn:
        raise TraceError(_NO_DEVICE)

    __eq__ = __hash__ = __repr__ = _refuse


class _Size:
    """PyTorch's method, which is a number in NumPy and Paddle."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[dim]

    def _refuse(self, *args: object) -> NoReturn:
        raise TraceError("`size` is a method, as in PyTorch; numel() counts a tensor's elements")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __bool__ = __index__ = __repr__ = _refuse
    __add__ = __radd__ = __sub__ = __mul__ = __rmul__ = __floordiv__ = __mod__ = _refuse


class _Address:
    """All that a plan knows of an address is its alignment."""

    def __init__(self, tensor: "TracedTensor") -> None:
        self._tensor = tensor

    def __mod__(self, divisor: int) -> Any:
        if divisor not in (1, 2, 4, 8, 16):
            self._refuse()
        trace, place = self._tensor.trace, self._tensor.place
        offset = self._tensor.offset * self._tensor.element_size()
        if place.kind == "buffer":
            trace.aligned.add(place.number)
            return offset % divisor
        start = symbol(variable := make("misalignment", place.number), trace.values[variable], trace)
        return start if type(offset) is int and (offset, divisor) == (0, 16) else (start + offset) % divisor

    def __and__(self, mask: int) -> Any:
        return self % (mask + 1)

    def _refuse(self, *args: object) -> NoReturn:
        raise TraceError("a traced tensor's address is not known, but for `data_ptr() % 16`; pass the tensor itself")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __bool__ = __int__ = __index__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __floordiv__ = __or__ = __ror__ = __str__ = __format__ = _refuse


@dataclasses.dataclass(eq=False, repr=False)
class TracedTensor:
    trace: Trace
    place: Place
    dtype: DType
    shape: Shape
    steps: Shape
    # In elements.
    offset: Any = 0
    # Known without a guard.
    is_row_major: bool = True
    # Whether it is all of its place, in order.
    is_whole: bool = True
    is_writable: bool = True
    # If it is all of its place with its axes in another order, the `permute` that makes it whole.
    order: tuple[int, ...] | None = None
    # Whether it is an argument that came with axis 1 innermost, or was made like one.
    is_channels_last: bool = False

    device = _Device()

    def __post_init__(self) -> None:
        self.dtype = traced_dtype(self.dtype)
        if len(self.shape) > _MAX_RANK:
            raise TraceError(f"a tensor may have {_MAX_RANK} axes, not {len(self.shape)}")

    def __repr__(self) -> str:
        return f"<a {self.dtype} tensor of shape {self.shape}>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this before it says no, which would quietly take the branch for a missing tensor."""
        if {"Tensor", "ndarray"} & {*sys._getframe(1).f_code.co_names}:
            raise TraceError(NO_CLASS)
        return TracedTensor

    @property
    def strides(self) -> NoReturn:
        raise TraceError("`strides` counts bytes in NumPy and elements in Paddle; stride() always counts elements")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def data(self) -> "TracedTensor":
        return self

    def dim(self) -> int:
        return self.ndim

    @property
    def size(self) -> _Size:
        return _Size(self.shape)

    def stride(self, dim: int | None = None) -> Any:
        self.trace.made_like.pop(self.place, None)
        return self.steps if dim is None else self.steps[dim]

    def numel(self) -> Any:
        return self.shape.numel()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> Any:
        return _Address(self)

    def view_formulas(self) -> View:
        sizes, steps = (tuple(map(expr_of, numbers)) for numbers in (self.shape, self.steps))
        return View(self.place, dtype_of(self.dtype), expr_of(self.offset * self.element_size()), sizes, steps)

    def is_contiguous(self) -> Any:
        self.trace.made_like.pop(self.place, None)
        if self.is_row_major or self.is_channels_last:
            return self.is_row_major
        axes = zip(self.shape, self.steps, row_major(self.shape), strict=True)
        return functools.reduce(operator.and_, ((size == 1) | (step == wanted) for size, step, wanted in axes), True)

    def contiguous(self) -> "TracedTensor":
        return self.in_row_major("contiguous()")

    def in_row_major(
        self, name: str, may_be_view: Callable[[], bool] | None = None, advice: str = "pass the kernel its strides"
    ) -> "TracedTensor":
        """Itself, or a copy. The parameters are those of `Copy`."""
        from .copy import copy

        if self.is_contiguous():
            self.is_row_major = True
            return self
        result = copy(empty(self.shape, self.dtype), self)
        step = len(self.trace.steps) - 1
        self.trace.copies.append(Copy(step, self, result, may_be_view, name, present_line(), advice))
        return result

    def clone(self) -> "TracedTensor":
        from .copy import copy

        return copy(empty_like(self), self)

    def zero_(self) -> "TracedTensor":
        from .copy import copy

        if not self.is_writable:
            raise TraceError("zero_() writes to an argument; name that in @oarlock.op(mutates=[...])")
        if not (self.is_whole or self.order):
            return copy(self, None)
        current().steps.append(self.place)
        return self

    def _view(self, shape: Iterable[Any], strides: Iterable[Any], is_row_major: bool, is_whole: bool) -> "TracedTensor":
        layout = {"shape": Shape(shape), "steps": Shape(strides), "is_row_major": is_row_major, "is_whole": is_whole}
        return dataclasses.replace(self, order=None, is_channels_last=False, **layout)  # type: ignore[arg-type]

    def reshape(self, *shape: Any) -> "TracedTensor":
        sizes, count = _sizes(shape), self.numel()
        free = [axis for axis, size in enumerate(sizes) if type(size) is int and size == -1]
        if free:
            sizes[free[0]] = count // node("max", math.prod(sizes[: free[0]] + sizes[free[0] + 1 :]), 1)
        fits = functools.reduce(operator.and_, (size >= 0 for size in sizes), math.prod(sizes) == count)
        require(fits, f"a tensor of shape {self.shape} cannot take the shape {Shape(_sizes(shape))}")
        return self._reshaped("reshape()", sizes)

    def _reshaped(self, name: str, sizes: Sequence[Any]) -> "TracedTensor":
        source = self.in_row_major(name, lambda: _can_view(self, sizes))
        return source._view(sizes, row_major(sizes), True, source.is_whole)

    def view(self, *shape: Any) -> "TracedTensor":
        require(self.is_contiguous(), "view() needs a row-major tensor; reshape() would copy it")
        return self._view(self.shape, row_major(self.shape), True, self.is_whole).reshape(*shape)

    @_takes(start_dim="start_axis", end_dim="stop_axis")
    def flatten(self, start_axis: int = 0, stop_axis: int = -1) -> "TracedTensor":
        first, last = (range(max(self.ndim, 1))[axis] for axis in (start_axis, stop_axis))
        sizes = (*self.shape[:first], self.shape[first : last + 1].numel(), *self.shape[last + 1 :])
        return self._reshaped("flatten()", sizes)

    @_takes(dim="axis")
    def unsqueeze(self, axis: int) -> "TracedTensor":
        return self[(slice(None),) * range(self.ndim + 1)[axis] + (None,)]

    @_takes(dim="axis")
    def squeeze(self, axis: int | None = None) -> "TracedTensor":
        chosen = range(self.ndim) if axis is None else [range(self.ndim)[axis]]
        kept = [index for index in range(self.ndim) if not (index in chosen and self.shape[index] == 1)]
        return self._view(
            (self.shape[i] for i in kept), (self.steps[i] for i in kept), self.is_row_major, self.is_whole
        )

    def permute(self, *order: Any) -> "TracedTensor":
        axes = [range(self.ndim)[axis] for axis in _sizes(order)]
        if sorted(axes) != list(range(self.ndim)):
            raise TraceError(f"{axes} is no order of {self.ndim} axes")
        if axes == sorted(axes):
            return self
        former = tuple(range(self.ndim)) if self.is_whole else self.order
        is_whole = tuple(axes) == former
        view = self._view((self.shape[axis] for axis in axes), (self.steps[axis] for axis in axes), is_whole, is_whole)
        view.order = tuple(map(axes.index, former)) if former and not is_whole else None
        return view

    def transpose(self, *axes: Any) -> "TracedTensor":
        """Swaps two axes as PyTorch does, or takes a list of all as Paddle does."""
        if len(axes) != 2:
            return self.permute(*axes or reversed(range(self.ndim)))
        order = list(range(self.ndim))
        order[axes[0]], order[axes[1]] = order[axes[1]], order[axes[0]]
        return self.permute(order)

    def t(self) -> "TracedTensor":
        return self.transpose()

    T = property(t)

    def __getitem__(self, index: Any) -> "TracedTensor":
        items = list(index) if isinstance(index, tuple) else [index]
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        if spare < 0:
            raise IndexError(f"too many indices for a tensor of {self.ndim} axes")
        gap = next((at for at, item in enumerate(items) if item is ...), len(items))
        items[gap : gap + 1] = [slice(None)] * spare
        axes = zip(self.shape, self.steps, strict=True)
        layout: list[tuple[Any, Any]] = []
        offset, is_row_major, is_whole, has_kept = self.offset, self.is_row_major, self.is_whole, False
        for item in items:
            if item is None:
                layout.append((1, None))
                continue
            size, stride = next(axes)
            first, count, step = _select(item, size)
            offset += first * stride
            if count is not size:
                is_whole, is_row_major = False, is_row_major and not has_kept and step == 1
            if count is not None:
                has_kept = True
                layout.append((count, stride * step))
        shape = [size for size, _ in layout]
        strides = row_major(shape) if is_row_major else [1 if stride is None else stride for _, stride in layout]
        view = self._view(shape, strides, is_row_major, is_whole)
        view.offset = offset
        return view

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name: str) -> NoReturn:
        raise missing_attribute(
            name,
            f"`{name}` cannot be traced; an op's tensors have a shape and views, so allocate with oarlock.empty or "
            "zeros, and compute in a kernel",
        )

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TraceError(_NO_DATA)

    __array__ = __bool__ = __int__ = __float__ = __index__ = __setitem__ = __neg__ = __abs__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __rmatmul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__


def _can_view(tensor: TracedTensor, sizes: Sequence[Any]) -> bool:
    """Whether some strides give it these sizes: no new axis may span two that do not follow each other in memory."""
    axes = [(size, step) for size, step in zip(tensor.shape, tensor.steps, strict=True) if size != 1]
    counts = [math.prod(sizes[axis:]) for axis in range(len(sizes))]
    for axis in range(1, len(axes)):
        size, step = axes[axis]
        inner = math.prod(size for size, _ in axes[axis:])
        if axes[axis - 1][1] != size * step and not functools.reduce(operator.or_, (it == inner for it in counts)):
            return False
    return True


def _select(item: Any, size: Any) -> tuple[Any, Any, int]:
    """The first element, the count and the step. An integer has no count, and a whole axis has `size` itself."""
    if isinstance(item, int) and not isinstance(item, bool):
        require((-size <= item) & (item < size), f"the index {item} is outside an axis of {size}")
        return item + size if item < 0 else item, None, 1
    if not isinstance(item, slice):
        raise TraceError("only integers, slices, None and ... can index a tensor that is traced")
    step = 1 if item.step is None else operator.index(item.step)
    if step < 1:
        raise TraceError(f"a slice's step must be positive, not {step}")
    if item.start is None and item.stop is None and step == 1:
        return 0, size, 1

    def clamp(end: Any, default: Any) -> Any:
        return default if end is None else node("max", end + size, 0) if end < 0 else node("min", end, size)

    first = clamp(item.start, 0)
    return first, (node("max", clamp(item.stop, size) - first, 0) + (step - 1)) // step, step


def _sizes(given: Sequence[Any]) -> list[Any]:
    """Takes them one by one, or as one list."""
    sizes = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
    if not all(hasattr(type(size), "__index__") and not isinstance(size, float | TracedTensor) for size in sizes):
        raise TypeError(f"sizes must be integers, not {tuple(sizes)}")
    return [size if type(size) is Number else operator.index(size) for size in sizes]


def row_major(shape: Sequence[Any]) -> Shape:
    return Shape(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def channels_last_order(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def as_channels_last(whole: TracedTensor) -> TracedTensor:
    """Moves the last axis to position 1."""
    view = whole.permute(0, whole.ndim - 1, *range(1, whole.ndim - 1))
    view.is_channels_last = True
    return view


def require(condition: Any, message: str) -> None:
    """Makes each call of the op raise `ValueError` with `message` unless `condition` holds."""
    trace = current("oarlock.require")
    condition = truth(plain(condition)) if type(condition) is Number else bool(condition)
    if type(condition) is Number:
        pieces = (piece if type(piece) is str else piece.expr for piece in split_text(str(message), trace))
        held = int(condition.sample)
        trace.assume(Condition(condition.expr, held, held, Role.REQUIRE, tuple(pieces)))
    if not value_of(condition):
        raise ValueError(f"{trace.name}: {plain_text(str(message))}")


def empty(shape: Any, dtype: object) -> Any:
    """A new row-major tensor that holds anything."""
    trace, sizes = current("oarlock.empty"), Shape(map(plain, _sizes([shape])))
    trace.buffers.append(Buffer(dtype_of(dtype), tuple(map(expr_of, sizes))))
    return TracedTensor(trace, Place("buffer", len(trace.buffers) - 1), dtype_of(dtype), sizes, row_major(sizes))


def zeros(shape: Any, dtype: object) -> Any:
    """A new row-major tensor of zeros."""
    current("oarlock.zeros")
    return empty(shape, dtype).zero_()


def empty_like(x: Any, dtype: object = None) -> Any:
    """`empty` with the shape and format of `x`, and its dtype unless another is given."""
    current("oarlock.empty_like")
    dtype = x.dtype if dtype is None else dtype
    if type(x) is TracedTensor and x.is_channels_last:
        return as_channels_last(empty([x.shape[axis] for axis in channels_last_order(x.ndim)], dtype))
    made = empty(tuple(x.shape), dtype)
    if type(x) is TracedTensor and (model := x.trace.made_like.get(x.place) if x.is_row_major else x) is not None:
        made.trace.made_like[made.place] = model
    return made


def zeros_like(x: Any, dtype: object = None) -> Any:
    """`zeros` with the shape and format of `x`, and its dtype unless another is given."""
    current("oarlock.zeros_like")
    return empty_like(x, dtype).zero_()
