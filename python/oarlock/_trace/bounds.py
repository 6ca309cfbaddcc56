"""Interval arithmetic: the values that an expression can take, and those that put it within bounds."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from .expr import FUNCTIONS, INT64, Expr, calculate

# Both ends are included. It is empty if they are the wrong way round.
Interval = tuple[Any, Any]
EMPTY = (1, 0)

# Their extremes lie at the ends of their operands' intervals.
_CORNERED = {"add", "sub", "mul", "min", "max", "lt", "le", "next_power_of_2", "to_float", "floor", "ceil"}
_CORNERED |= {"float_add", "float_sub", "float_mul", "float_lt", "float_le"}
# Likewise, if no operand is negative.
_CORNERED_IF_NATURAL = {"lshift", "rshift", "bit_length"}
_RANGES = {"size": (0, INT64[1]), "misalignment": (0, 15), "processors": (1, 1 << 16), "shared_memory": (0, 1 << 24)}


def is_empty(interval: Interval) -> bool:
    return bool(interval[0] > interval[1])


def meet(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def _everything(expr: Expr) -> Interval:
    if expr.kind is float:
        return -math.inf, math.inf
    return (0, 1) if expr.kind is bool else _RANGES.get(expr.op, INT64)


def bounds(expr: Expr, known: Mapping[Expr, Interval], found: dict[Expr, Interval] | None = None) -> Interval:
    """Holds every value that `expr` has while each expression of `known` is within its interval."""
    found = {} if found is None else found
    if expr not in found:
        result = _everything(expr)
        if expr.constant is not None:
            result = expr.constant, expr.constant
        elif expr.operands:
            operands = [bounds(operand, known, found) for operand in expr.operands]
            result = EMPTY if any(map(is_empty, operands)) else meet(result, _combine(expr, operands) or result)
        found[expr] = meet(result, known.get(expr, result))
    return found[expr]


def _combine(expr: Expr, operands: list[Interval]) -> Interval | None:
    op, a, b = expr.op, operands[0], operands[-1]
    is_natural = a[0] >= 0 and b[0] >= 0
    try:
        if a[0] == a[1] and b[0] == b[1]:
            value = calculate(op, *(low for low, _ in operands))
            return (value, value) if value == value else None
        if (op == "floordiv" and b[0] >= 0) or (op == "float_div" and b[0] > 0):
            return _corners(op, [a, (b[0] or 1, b[1] or 1)])
        if op == "lshift":
            operands = [a, meet(b, (min(b[0], 64), 64))]
        if op in _CORNERED or (op in _CORNERED_IF_NATURAL and is_natural):
            return _corners(op, operands)
    except (ArithmeticError, ValueError):
        return None
    if op == "eq":
        return (1, 1) if expr.args[0] is expr.args[1] else (0, 0) if is_empty(meet(a, b)) else None
    if op == "not":
        return (0, 0) if a[0] > 0 or a[1] < 0 else None
    if op == "mod" and b[0] >= 0:
        return (a[0] % b[0], a[1] % b[0]) if b[0] == b[1] > 0 and a[0] // b[0] == a[1] // b[0] else (0, b[1] - 1)
    if op in ("and", "or") and expr.kind is bool:
        return _corners(op, operands)
    return (0, min(a[1], b[1])) if op == "and" and is_natural else None


def _corners(op: str, operands: list[Interval]) -> Interval | None:
    corners = list(itertools.product(*operands))
    # A float with no bounds may be NaN.
    if not all(math.isfinite(value) for corner in corners for value in corner):
        return None
    values = [FUNCTIONS[op](*corner) for corner in corners]
    return min(values), max(values)


def restate(expr: Expr, low: int, high: int) -> list[tuple[Expr, int, int]]:
    """Says the same by bounds on simpler expressions: `next_power_of_2(n) == 8` is `n` from 5 to 8."""
    if expr.kind is bool and (low, high) in ((0, 0), (1, 1)):
        if expr.op == "not" and expr.args[0].kind is bool:
            return restate(expr.args[0], 1 - low, 1 - low)
        if expr.op == ("and" if low else "or"):
            return [part for operand in expr.operands for part in restate(operand, low, high)]
    varying = [operand for operand in expr.operands if operand.constant is None]
    if len(varying) != 1 or varying[0].kind is not int or low > high:
        return [(expr, low, high)]
    inner = varying[0]
    first, last = bounds(inner, {})
    if expr.op == "eq":
        value = next(operand.constant for operand in expr.operands if operand is not inner)
        if (low, high) == (1, 1):
            return restate(inner, value, value)
        if (low, high) == (0, 0) and value in (first, last):
            return restate(inner, first + (value == first), last - (value == last))
    sign = _direction(expr, inner, first)
    if not sign:
        return [(expr, low, high)]

    def first_above(limit: int) -> int:
        start, end = first, last + 1
        while start < end:
            middle = (start + end) // 2
            value = FUNCTIONS[expr.op](*(middle if it is inner else it.constant for it in expr.operands))
            start, end = (start, middle) if sign * value > limit else (middle + 1, end)
        return int(start)

    low, high = sorted((sign * low, sign * high))
    return restate(inner, first_above(low - 1), first_above(high) - 1)


def _direction(expr: Expr, inner: Expr, least: int) -> int:
    """1 if `expr` never falls as `inner` rises, -1 if it never rises, and 0 if that is not known."""
    is_left = expr.operands[0] is inner
    other = expr.operands[-1 if is_left else 0].constant
    if expr.op in ("add", "min", "max", "next_power_of_2") or (expr.op == "bit_length" and least >= 0):
        return 1
    if expr.op in ("sub", "lt", "le"):
        return 1 if is_left == (expr.op == "sub") else -1
    if expr.op == "lshift" and not is_left:
        return int(other > 0 and least >= 0 and bounds(inner, {})[1] <= 64)
    return int((expr.op == "mul" or (is_left and expr.op in ("floordiv", "rshift"))) and other > 0)
