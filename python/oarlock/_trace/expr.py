"""Expressions over an op's sizes and attributes. `crates/runtime/src/plan` gives them the same meaning."""

import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .._signature import float_bits, from_float_bits

INT64 = (-(2**63), 2**63 - 1)

_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod", "pow", "xor", "lshift", "rshift", "eq", "lt", "le")
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _ARITHMETIC},
    **{f"float_{name}": getattr(operator, name) for name in ("add", "sub", "mul", "eq", "lt", "le")},
    "float_div": operator.truediv,
    "float_pow": math.pow,
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "not": operator.not_,
    "next_power_of_2": lambda number: 1 << (number - 1).bit_length() if number > 0 else 0,
    "bit_length": lambda number: number.bit_length(),
    "to_float": float,
    "floor": math.floor,
    "ceil": math.ceil,
}
# Those of integers only. A float attribute is never searched over.
VARIABLES = ("size", "stride", "attribute", "item", "misalignment", "processors", "shared_memory")


class Expr:
    """Equal expressions are the same object. A leaf's arguments are integers."""

    __slots__ = ("__weakref__", "args", "kind", "op")
    op: str
    args: tuple[Any, ...]
    kind: type

    @property
    def operands(self) -> tuple["Expr", ...]:
        return self.args if self.op in FUNCTIONS else ()

    @property
    def constant(self) -> Any:
        """`None` if it is none."""
        return self.args[0] if self.op == "int" else from_float_bits(self.args[0]) if self.op == "float" else None


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def make(op: str, *args: Any) -> Expr:
    with _lock:
        if (expr := _interned.get((op, *args))) is None:
            expr = _interned[(op, *args)] = Expr()
            expr.op, expr.args, expr.kind = op, args, _kind(op, args)
        return expr


def _kind(op: str, args: tuple[Any, ...]) -> type:
    is_logical = op in ("and", "or", "xor") and all(operand.kind is bool for operand in args)
    if is_logical or op.removeprefix("float_") in ("eq", "lt", "le", "not"):
        return bool
    return float if "float" in op else int


PROCESSORS, SHARED_MEMORY = DEVICE_FIGURES = make("processors"), make("shared_memory")


def constant(value: float) -> Expr:
    if isinstance(value, float):
        return make("float", float_bits(value))
    return make("int", checked(int(value)))


def checked(number: Any) -> Any:
    if isinstance(number, int) and not INT64[0] <= number <= INT64[1]:
        raise OverflowError(f"{number} does not fit in 64 bits")
    return number


def apply(op: str, *operands: Expr) -> Expr:
    """Leaves out what changes nothing, so that equal sizes are more often the same expression."""
    left, right = operands[0], operands[-1]
    if left.kind is int and right.kind is int:
        if right.constant == {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(op, ""):
            return left
        if left.constant == {"add": 0, "mul": 1}.get(op, ""):
            return right
        if op == "add" and left.op == "sub" and left.args[1] is right:
            return left.operands[0]
        if op == "add" and right.constant == 1 and (smeared := _smeared(left)):
            return make("next_power_of_2", apply("add", smeared, right))
    return make(op, *operands)


def _smeared(expr: Expr) -> Expr | None:
    """The number whose highest bit `expr` copies to all lower ones, as `triton.next_power_of_2` does."""
    for shift in (32, 16, 8, 4, 2, 1):
        if expr.op != "or" or expr.args[1] is not make("rshift", expr.args[0], constant(shift)):
            return None
        expr = expr.args[0]
    return expr


def calculate(op: str, *values: Any) -> Any:
    if op in ("pow", "lshift") and values[1] > 64 and values[0] not in (0, *(1, -1) * (op == "pow")):
        raise OverflowError("a size does not fit in 64 bits")
    if op == "pow" and values[1] < 0:
        raise ValueError("negative exponent")
    return checked(FUNCTIONS[op](*values))


def evaluate(expr: Expr, values: dict[Expr, Any]) -> Any:
    """`values` has the variables, and gains whatever is computed."""
    if expr not in values:
        if expr.operands:
            values[expr] = calculate(expr.op, *(evaluate(operand, values) for operand in expr.operands))
        else:
            values[expr] = expr.constant
    return values[expr]


def variables(*roots: Expr) -> Iterator[Expr]:
    seen, stack = set(), list(reversed(roots))
    while stack:
        if (expr := stack.pop()) not in seen:
            seen.add(expr)
            stack += reversed(expr.operands)
            if expr.op in VARIABLES:
                yield expr


def variable_name(variable: Expr, parameters: list[str]) -> str:
    forms = {"size": "{}.shape[{}]", "stride": "{}.stride({})", "item": "{}[{}]", "misalignment": "{}.data_ptr() % 16"}
    form = forms.get(variable.op, "{}")
    return form.format(parameters[variable.args[0]], *variable.args[1:])
