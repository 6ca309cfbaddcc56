"""What Paddle's pointwise operations compute, as terms, and the patterns that match terms.

Operations with one meaning get one term: `x**2`, `square(x)` and `x * x` are all `("mul", x, x)`.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from .graph import Node, Value

# A value, a number, or a tuple of a function's name and its arguments.
Term = Any
FLOATS = "float32", "float16", "bfloat16"

_SAME_NAME = [
    "abs",
    "cos",
    "erf",
    "exp",
    "floor",
    "log",
    "maximum",
    "minimum",
    "relu",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
    "where",
]
_FUNCTIONS = {name: name for name in _SAME_NAME} | {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "less_than": "<",
    "less_equal": "<=",
    "greater_than": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}


def _clamp(x: Term, low: Term, high: Term) -> Term:
    return "minimum", ("maximum", x, low), high


def _power(x: Value, exponent: float) -> Term:
    square = "mul", x, x
    known = {1: x, 2: square, 3: ("mul", square, x), -1: ("div", 1.0, x), 0.5: ("sqrt", x), -0.5: ("rsqrt", x)}
    return known.get(exponent)


def _scale(node: Node, x: Value, factor: Value) -> Term:
    def times(term: Term) -> Term:
        return term if number(factor) == 1 else ("mul", term, number(factor))

    def plus(term: Term) -> Term:
        return ("add", term, node.attrs["bias"]) if node.attrs["bias"] else term

    return None if number(factor) is None else plus(times(x)) if node.attrs["bias_after_scale"] else times(plus(x))


_DEFINITIONS: dict[str, Callable[..., Term]] = {
    "scale": _scale,
    "square": lambda node, x: _power(x, 2),
    "reciprocal": lambda node, x: _power(x, -1),
    "pow": lambda node, x: _power(x, node.attrs["y"]),
    "elementwise_pow": lambda node, x, y: _power(x, number(y) or 0),
    "silu": lambda node, x: ("silu", x),
    "swish": lambda node, x: ("silu", x),
    "swiglu": lambda node, x, y: ("mul", ("silu", x), y) if y else None,
    "gelu": lambda node, x: ("gelu_tanh" if node.attrs["approximate"] else "gelu", x),
    "relu6": lambda node, x: _clamp(x, 0.0, 6.0),
    "leaky_relu": lambda node, x: ("where", ("<", x, 0.0), ("mul", x, node.attrs["negative_slope"]), x),
    "hardswish": lambda node, x: ("div", ("mul", x, _clamp(("add", x, 3.0), 0.0, 6.0)), 6.0),
    "hardsigmoid": lambda node, x: _clamp(("add", ("mul", x, node.attrs["slope"]), node.attrs["offset"]), 0.0, 1.0),
    "clip": lambda node, x, *ends: None if None in (ends := tuple(map(number, ends))) else _clamp(x, *ends),
    "cast": lambda node, x: ("!=", x, 0.0) if node.result.dtype == "bool" else x if x.dtype == "bool" else None,
    "full_like": lambda node, x, value: _as(node.result.dtype, number(value)),
    **dict.fromkeys(["logical_not", "bitwise_not"], lambda node, x: ("==", x, 0.0)),
    **dict.fromkeys(["logical_and", "bitwise_and"], lambda node, x, y: ("where", x, ("!=", y, 0.0), 0.0)),
    **dict.fromkeys(["logical_or", "bitwise_or"], lambda node, x, y: ("where", x, 1.0, ("!=", y, 0.0))),
}
POINTWISE = *_FUNCTIONS, *_DEFINITIONS


def _as(dtype: str | None, value: float | None) -> float | None:
    return None if value is None else float(value != 0) if dtype == "bool" else float(value)


def number(value: Value | None) -> float | None:
    """The value of every element, if that is one constant."""
    node = value.made_by("full") if value else None
    found = node.attrs["value"] if node else None
    return _as(value.dtype, found) if value and isinstance(found, int | float) else None


def meaning(node: Node | None) -> Term:
    """None unless the node is pointwise, on floats and truth values."""
    if not node or node.name not in POINTWISE or not node.is_free:
        return None
    tensors = node.inputs[: 0 if node.name == "full_like" else 1 if node.name in ("scale", "clip") else None]
    if not all(it.dtype in (*FLOATS, "bool") for it in (node.result, *tensors) if it):
        return None
    if node.name in _FUNCTIONS:
        # Paddle adds truth values as a logical or.
        is_logical = node.result.dtype == "bool" and _FUNCTIONS[node.name].isalpha() and node.name != "where"
        return None if is_logical else (_FUNCTIONS[node.name], *node.inputs)
    return _DEFINITIONS[node.name](node, *node.inputs)


@dataclasses.dataclass(frozen=True)
class Tensor:
    """In a pattern: any value that passes the test. It is the same one wherever the name appears."""

    name: str
    test: Callable[[Value], Any] = bool


@dataclasses.dataclass(frozen=True)
class Number:
    name: str


@dataclasses.dataclass(frozen=True)
class Made:
    """In a pattern: the result of an operation that is not pointwise. Its first input matches `operand`."""

    name: str
    operand: Any
    test: Callable[[Node], Any] = bool


def _matches(pattern: Any, term: Term, found: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A list in a pattern holds alternatives."""
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from _matches(alternative, term, found)
    elif isinstance(pattern, Number | float):
        # A constant of more elements may also broadcast its neighbour.
        term = (number(term) if term.dims in ((), (1,)) else None) if isinstance(term, Value) else term
        if isinstance(term, float) and isinstance(pattern, Number):
            yield found | {pattern.name: term}
        elif term == pattern:
            yield found
    elif isinstance(pattern, Tensor):
        if isinstance(term, Value) and found.get(pattern.name, term) is term and pattern.test(term):
            yield found | {pattern.name: term}
    elif isinstance(pattern, Made):
        if isinstance(term, Value) and (node := term.made_by(pattern.name)) and pattern.test(node):
            yield from _matches(pattern.operand, node.inputs[0], found)
    elif isinstance(term := meaning(term.node) if isinstance(term, Value) else term, tuple) and term[0] == pattern[0]:
        for arguments in [term[1:], term[:0:-1]] if term[0] in ("add", "mul") else [term[1:]]:
            yield from _all_match(pattern[1:], arguments, found)


def _all_match(patterns: Any, terms: Any, found: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if not patterns:
        yield found
        return
    for more in _matches(patterns[0], terms[0], found):
        yield from _all_match(patterns[1:], terms[1:], more)


def match(pattern: Any, value: Value, **known: Value) -> dict[str, Any] | None:
    """What the pattern's names stand for."""
    return next(_matches(pattern, value, known), None)


def match_user(pattern: Any, x: Value) -> tuple[Value, dict[str, Any]] | None:
    """Matches what is computed next from `x`, if nothing else reads it. The pattern calls it `Tensor("x")`."""
    for user in x.users:
        found = match(pattern, user.result, x=x) if user.results and user.result.dims == x.dims else None
        if found and all(it is user or (it.results and it.result.only_user is user) for it in x.users):
            return user.result, found
    return None
