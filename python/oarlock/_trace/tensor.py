"""The tensors that an op's function sees: a location, a dtype and a symbolic layout, but no data.

Their methods are in `functions/`.
"""

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from .. import TraceError
from .._dtypes import DType, dtype_of
from .._frameworks import is_library, package_of
from . import randomness
from .blame import missing_attribute
from .dialect_choice import choose, reconsider
from .expr import make
from .numbers import Number, expr_of, negate, plain, plain_text, split_text, symbol, truth, value_of
from .state import Buffer, Condition, Place, Role, Trace, View, active, current

if TYPE_CHECKING:
    from .functions.table import Entry

_MAX_RANK = 12
# They test classes for the user, and pass nothing to native code.
_CLASS_TESTERS = ("functools", "torch.utils._pytree")
# `functions/` fills it.
METHODS: dict[str, "Entry"] = {}
NO_DATA = "a tensor has no data while its op is traced; compute with it in a kernel"
NO_CLASS = "test a traced tensor with `is None`, or with isinstance for PyTorch's or Paddle's Tensor, not by class"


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
        return type(self)(item) if isinstance(index, slice) else item

    def __add__(self, other: Iterable[Any]) -> "Shape":
        return type(self)((*self, *other))

    def __radd__(self, other: Iterable[Any]) -> "Shape":
        return type(self)((*other, *self))

    def numel(self) -> Any:
        return math.prod(self)


class _Address:
    """All that a plan knows of an address is its alignment, and which tensors have the same."""

    def __init__(self, tensor: "TracedTensor") -> None:
        self._tensor = tensor

    def __mod__(self, divisor: int) -> Any:
        if divisor not in (1, 2, 4, 8, 16):
            self._refuse()
        trace, place = self._tensor.trace, self._tensor.location
        offset = self._tensor.start * self._tensor.element_size()
        if place.kind == "buffer":
            trace.aligned.add(place.number)
            return offset % divisor
        start = symbol(variable := make("misalignment", place.number), trace.values[variable], trace)
        return start if type(offset) is int and (offset, divisor) == (0, 16) else (start + offset) % divisor

    def __and__(self, mask: int) -> Any:
        return self % (mask + 1)

    def __eq__(self, other: object) -> Any:
        """Two arguments may or may not share memory, and empty tensors all have one address."""
        one, two = self._tensor, other._tensor if type(other) is _Address else self._refuse()
        if one.location == two.location:
            return one.start * one.element_size() == two.start * two.element_size()
        # Oarlock's own dialect copies where a framework would make a view.
        is_apart = "buffer" in (one.location.kind, two.location.kind) and not one.trace.copies
        return False if is_apart and one.numel() > 0 else self._refuse()

    def __ne__(self, other: object) -> Any:
        return negate(self == other)

    def _refuse(self, *args: object) -> NoReturn:
        raise TraceError("a traced tensor's address is not known, but for `data_ptr() % 16`; pass the tensor itself")

    __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __bool__ = __int__ = __index__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __floordiv__ = __or__ = __ror__ = __str__ = __format__ = _refuse


@dataclasses.dataclass(eq=False, repr=False)
class TracedTensor:
    """No field has the name of an attribute of a framework's tensor."""

    trace: Trace
    location: Place
    element: DType
    sizes: Shape
    steps: Shape
    # In elements.
    start: Any = 0
    # Known without a guard.
    is_row_major: bool = True
    # Whether it is all of its location, in order.
    is_whole: bool = True
    is_writable: bool = True
    # If it is all of its location with its axes in another order, the `permute` that makes it whole.
    order: tuple[int, ...] | None = None
    # Whether it is an argument that came with axis 1 innermost, or was made like one.
    is_channels_last: bool = False
    # Whether no gradient flows back through it.
    is_detached: bool = False
    # What made it, if that gives a view in PyTorch and a copy in Paddle, and the function's dialect is not known.
    unsure_view: str = ""

    # NumPy's scalars then leave their operators to ours.
    __array_priority__ = 200

    def __post_init__(self) -> None:
        if len(self.sizes) > _MAX_RANK:
            raise TraceError(f"a tensor may have {_MAX_RANK} axes, not {len(self.sizes)}")

    def __repr__(self) -> str:
        return f"<a {self.element} tensor of shape {self.sizes}>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this. So does native code, which would then take the object for a real tensor."""
        return _class_for(self.trace, sys._getframe(1)) or TracedTensor

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        """PyTorch's functions accept only objects that have this."""
        choose(trace := current(), "torch")
        return trace.dialect.intercept(function, args, kwargs or {})

    @property
    def dtype(self) -> Any:
        return self.trace.dialect.dtype(self.element)

    @property
    def shape(self) -> Any:
        return self.trace.dialect.shape(self.sizes)

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    def numel(self) -> Any:
        return self.sizes.numel()

    def element_size(self) -> int:
        return self.element.itemsize

    def data_ptr(self) -> Any:
        return _Address(self)

    def view_formulas(self) -> View:
        sizes, steps = (tuple(map(expr_of, numbers)) for numbers in (self.sizes, self.steps))
        return View(self.location, self.element, expr_of(self.start * self.element_size()), sizes, steps)

    def laid_out(self, sizes: Iterable[Any], steps: Iterable[Any], is_row_major: bool, is_whole: bool) -> Any:
        """A view with the same first element."""
        layout = {"sizes": Shape(sizes), "steps": Shape(steps), "is_row_major": is_row_major, "is_whole": is_whole}
        return dataclasses.replace(self, order=None, is_channels_last=False, **layout)  # type: ignore[arg-type]

    def permuted(self, axes: Sequence[int]) -> "TracedTensor":
        if list(axes) == sorted(axes):
            return self
        former = tuple(range(self.ndim)) if self.is_whole else self.order
        is_whole = tuple(axes) == former
        sizes, steps = ([numbers[axis] for axis in axes] for numbers in (self.sizes, self.steps))
        view: TracedTensor = self.laid_out(sizes, steps, is_whole, is_whole)
        view.order = tuple(map(axes.index, former)) if former and not is_whole else None
        return view

    def __len__(self) -> int:
        return operator.index(self.sizes[0])

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if entry := METHODS.get(name):
            return entry.bound_to(self)
        if name in ("item", "tolist", "numpy"):
            raise missing_attribute(name, NO_DATA)
        if randomness.is_draw(name):
            raise missing_attribute(name, randomness.ADVICE)
        raise missing_attribute(name, f"`{name}` cannot be traced; compute it in a kernel, or outside the op")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("stop_gradient", "requires_grad"):
            name, value = "is_detached", bool(value) == (name == "stop_gradient")
        elif name not in FIELDS:
            raise TraceError(f"`{name}` cannot be set on a traced tensor")
        object.__setattr__(self, name, value)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TraceError(NO_DATA)

    __array__ = __bool__ = __int__ = __float__ = __index__ = _refuse
    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def __getitem__(self, index: Any) -> "TracedTensor": ...


FIELDS = frozenset(field.name for field in dataclasses.fields(TracedTensor))


def _class_for(trace: Trace, asker: FrameType) -> type | None:
    """The framework's class that a traced tensor claims, if it is safe to claim it to that frame."""
    module, code = str(asker.f_globals.get("__name__")), asker.f_code
    if package_of(module) == "oarlock" or trace is not active.get():
        return None
    if not is_library(module):
        is_asked = trace.asks_for_class if trace.follower else "isinstance" in code.co_names
    elif is_asked := code.co_name == "is_tensor" or module in _CLASS_TESTERS:
        reconsider(trace)
    if (
        is_library(module)
        and {"Tensor", "ndarray"} & {*code.co_names}
        and not (is_asked and trace.dialect.tensor_class)
    ):
        raise TraceError(NO_CLASS)
    return trace.dialect.tensor_class if is_asked else None


def sizes_of(given: Sequence[Any]) -> list[Any]:
    """Takes them one by one, or as one list."""
    sizes = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
    if any(type(size) is TracedTensor for size in sizes):
        raise TraceError(NO_DATA)
    if not all(hasattr(type(size), "__index__") and not isinstance(size, float) for size in sizes):
        raise TypeError(f"sizes must be integers, not {tuple(sizes)}")
    return [size if type(size) is Number else operator.index(size) for size in sizes]


def row_major(shape: Sequence[Any]) -> Shape:
    return Shape(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def channels_last_order(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def as_channels_last(whole: TracedTensor) -> TracedTensor:
    """Moves the last axis to position 1."""
    view = whole.permuted([0, whole.ndim - 1, *range(1, whole.ndim - 1)])
    view.is_channels_last = True
    return view


def require(condition: Any, message: str) -> None:
    trace = current()
    condition = truth(plain(condition)) if type(condition) is Number else bool(condition)
    if type(condition) is Number:
        pieces = (piece if type(piece) is str else piece.expr for piece in split_text(str(message), trace))
        held = int(condition.sample)
        trace.assume(Condition(condition.expr, held, held, Role.REQUIRE, tuple(pieces)))
    if not value_of(condition):
        raise ValueError(f"{trace.name}: {plain_text(str(message))}")


def allocate(shape: Any, dtype: object, order: Sequence[int] = ()) -> TracedTensor:
    """`order` lists the axes from the outermost in memory, if that is not row-major."""
    trace, sizes = current(), Shape(map(plain, sizes_of([shape])))
    sizes = Shape(sizes[axis] for axis in order) or sizes
    if trace.open_caches():
        raise TraceError("an op cannot keep a tensor in a cache; make it outside, and pass it as a parameter")
    trace.buffers.append(Buffer(dtype_of(dtype), tuple(map(expr_of, sizes))))
    whole = TracedTensor(trace, Place("buffer", len(trace.buffers) - 1), dtype_of(dtype), sizes, row_major(sizes))
    trace.wholes[whole.location] = whole
    return whole.permuted([order.index(axis) for axis in range(len(order))])
