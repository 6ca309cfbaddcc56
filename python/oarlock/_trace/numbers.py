"""Symbolic numbers. Each has the value of this run, and guards that value if Python asks for it."""

import math
import numbers
import operator
import re
from collections.abc import Callable
from typing import Any

from .. import TraceError
from . import expr as exprs
from .expr import Expr
from .state import Condition, Role, Trace, active

# A number in text carries its index in invisible characters, so that `require` can find it again.
_TAG = re.compile("\u2063([^\u2063\u2064]*?)([\U000e0030-\U000e0039]+)\u2064")
_TAG_SHIFT = 0xE0000


def _operator(op: str, reflected: bool = False) -> Callable[["Number", Any], Any]:
    def method(self: "Number", other: Any) -> Any:
        if type(other) is not Number and not isinstance(other, numbers.Integral | float):
            # A fraction or a narrower float has arithmetic of its own.
            if not isinstance(other, numbers.Number):
                return NotImplemented
            function = operator.truediv if op == "div" else exprs.FUNCTIONS[op]
            return function(other, pin(self)) if reflected else function(pin(self), other)
        return combine(op, other, self) if reflected else combine(op, self, other)

    return method


class Number:
    __slots__ = ("expr", "sample", "trace")
    # NumPy's scalars then leave their operators to ours.
    __array_priority__ = 100

    def __init__(self, expr: Expr, sample: Any, trace: Trace) -> None:
        self.expr, self.sample, self.trace = expr, sample, trace

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` takes the branch that it would on a real size."""
        return self.trace.symbol_classes.get(self.expr.kind, self.expr.kind)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__ = _operator("eq")

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else negate(equal)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __invert__(self) -> Any:
        return negate(self) if self.expr.kind is bool else -1 - self

    def __floor__(self) -> Any:
        return node("floor", self) if self.expr.kind is float else self

    def __ceil__(self) -> Any:
        return node("ceil", self) if self.expr.kind is float else self

    def __trunc__(self) -> Any:
        return math.ceil(self) if self.expr.kind is float and self < 0 else math.floor(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(pin(self), digits)

    @property
    def bit_length(self) -> Any:
        return self.sample.bit_length and (lambda: node("bit_length", self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__slots__:
            raise AttributeError(name)
        if name == "item":  # Paddle's `numel()` is a tensor.
            return lambda: self
        getattr(self.sample, name)
        return self if name == "real" and self.expr.kind is not bool else getattr(pin(self), name)

    def __bool__(self) -> bool:
        return bool(pin(truth(self)))

    def __int__(self) -> int:
        return int(pin(math.trunc(self)))

    def __index__(self) -> int:
        if self.expr.kind is float:
            raise TypeError("'float' object cannot be interpreted as an integer")
        return int(pin(self))

    def __float__(self) -> float:
        return float(pin(self))

    def __hash__(self) -> int:
        return hash(pin(self))

    def __deepcopy__(self, memo: object) -> "Number":
        return self

    def __format__(self, spec: str) -> str:
        text = format(self.sample, spec)
        if self.trace is not active.get():
            return text
        self.trace.formatted.append(self)
        tag = "".join(chr(ord(digit) + _TAG_SHIFT) for digit in str(len(self.trace.formatted) - 1))
        return f"\u2063{text}{tag}\u2064"

    def __repr__(self) -> str:
        return format(self)


def symbol(expr: Expr, sample: Any, trace: Trace) -> Any:
    """A `Number`, unless the function would notice the difference."""
    number = Number(expr, sample, trace)
    return pin(number) if expr in trace.choices.fixed else number


def plain(number: Any) -> Any:
    """A number that a cache kept from an earlier trace is a constant in this one, as it would be in plain Python."""
    if type(number) is Number:
        return number if number.trace is active.get() else number.sample
    if isinstance(number, bool):
        return number
    return int(number) if isinstance(number, numbers.Integral) else float(number)


def expr_of(number: Any) -> Expr:
    number = plain(number)
    return number.expr if type(number) is Number else exprs.constant(number)


def value_of(number: Any) -> Any:
    """Its value in this run, with no guard."""
    return number.sample if type(number) is Number else number


def node(op: str, *operands: Any) -> Any:
    operands = tuple(map(plain, operands))
    value = exprs.calculate(op, *map(value_of, operands))
    trace = next((operand.trace for operand in operands if type(operand) is Number), None)
    return symbol(exprs.apply(op, *map(expr_of, operands)), value, trace) if trace else value


def minimum(first: Any, *others: Any) -> Any:
    """`min` of integers, with no guard on which it is."""
    return _extreme("min", first, others)


def maximum(first: Any, *others: Any) -> Any:
    """`max` of integers, with no guard on which it is."""
    return _extreme("max", first, others)


def _extreme(op: str, result: Any, others: tuple[Any, ...]) -> Any:
    if not all(isinstance(it, numbers.Integral) for it in (result, *others)):
        raise TypeError(f"oarlock.{op}imum takes integers, not {(result, *others)}")
    for other in others:
        result = node(op, result, other)
    return result


def as_float(number: Any) -> Any:
    return number if isinstance(number, float) else node("to_float", number)


def truth(number: Any) -> Any:
    return number if isinstance(number, bool) else number != 0


def negate(condition: Any) -> Any:
    return node("not", condition)


def combine(op: str, left: Any, right: Any) -> Any:
    left, right = plain(left), plain(right)
    has_float = isinstance(left, float) or isinstance(right, float)
    if op in ("and", "or", "xor") and isinstance(left, bool) and isinstance(right, bool):
        # A constant is an integer, and would make the result one.
        for known, other in ((left, right), (right, left)):
            if type(known) is bool:
                return other if known == (op == "and") else negate(other) if op == "xor" else known
    if op in ("div", "floordiv", "mod"):
        if not pin(right != 0, Role.UNGUARDED):
            raise ZeroDivisionError("division by zero")
        if has_float and op != "div":
            return exprs.FUNCTIONS[op](pin(left), pin(right))
    if op == "div" or (op == "pow" and not has_float and right < 0):
        has_float = True
    if not has_float:
        return node(op, left, right)
    if f"float_{op}" not in exprs.FUNCTIONS:
        return NotImplemented
    return node(f"float_{op}", as_float(left), as_float(right))


def pin(number: Any, role: Role = Role.BRANCH) -> Any:
    """Returns its value, and makes the plan hold for that value only."""
    if type(number) is not Number or number.trace is not active.get():
        return value_of(number)
    if number.expr.kind is not float:
        number.trace.assume(Condition(number.expr, int(number.sample), int(number.sample), role))
    elif number.expr.op == "to_float":
        pin(
            Number(number.expr.args[0], exprs.evaluate(number.expr.args[0], dict(number.trace.values)), number.trace),
            role,
        )
    elif math.isnan(number.sample):
        pin(number == number, role)
    else:
        pin(number == number.sample, role)
    return number.sample


def split_text(text: str, trace: Trace) -> list[Any]:
    """The pieces of a text. Every second one is a symbolic number that it was made from."""
    pieces: list[Any] = []
    parts = _TAG.split(text)
    for before, tag in zip(parts[::3], parts[2::3], strict=False):
        if (index := _index_in(tag)) >= len(trace.formatted):
            raise TraceError(f"the text {plain_text(text)!r} holds a size from another call")
        pieces += [before, trace.formatted[index]]
    return [*pieces, parts[-1]]


def numbers_in_text(text: str, trace: Trace) -> list[Number]:
    indices = (_index_in(tag) for _, tag in _TAG.findall(text))
    return [trace.formatted[index] for index in indices if index < len(trace.formatted)]


def _index_in(tag: str) -> int:
    return int("".join(chr(ord(digit) - _TAG_SHIFT) for digit in tag))


def plain_text(text: str) -> str:
    return _TAG.sub(r"\1", text)
