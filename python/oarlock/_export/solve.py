"""Finds sizes that meet a set of conditions, by halving the ranges that interval arithmetic cannot rule out."""

import math
from collections.abc import Iterable
from typing import Any

from .._trace.bounds import Interval, bounds, is_empty, meet, restate
from .._trace.expr import VARIABLES, Expr, evaluate, variables

Bound = tuple[Expr, int, int]
Box = dict[Expr, Interval]

_MAX_BOXES = 2000


class Undecided(Exception):
    """The search ran out before it found a point or ruled all out."""


def solve(conditions: Iterable[Bound], box: Box, near: dict[Expr, Any]) -> dict[Expr, Any] | None:
    """`near` has every variable; those outside `box` keep their values."""
    wanted: Box = {}
    for condition in conditions:
        for expr, low, high in restate(*condition):
            wanted[expr] = meet(wanted.get(expr, (low, high)), (low, high))
    fixed = {variable: (value, value) for variable, value in near.items() if variable not in box}
    stack = [{variable: meet(span, wanted.get(variable, span)) for variable, span in box.items()}]
    for _ in range(_MAX_BOXES):
        if not stack:
            return None
        box = _narrow(stack.pop(), wanted, fixed)
        known = wanted | box | {it: meet(span, wanted.get(it, span)) for it, span in fixed.items()}
        found: Box = {}
        if any(is_empty(bounds(expr, known, found)) for expr in (*box, *wanted)):
            continue
        nearest = {variable: min(max(near[variable], low), high) for variable, (low, high) in box.items()}
        for guess in (nearest, {variable: low for variable, (low, _) in box.items()}):
            point = _repair(near | guess, wanted, box)
            if not (failed := [expr for expr, span in wanted.items() if not _is_within(expr, span, point)]):
                return point
        if choices := [it for it in variables(*failed) if it in box and box[it][0] < box[it][1]]:
            widest = max(choices, key=lambda it: (box[it][1] - box[it][0]) / (abs(box[it][0]) + 1))
            low, high = box[widest]
            # Sizes spread over many powers of two, and small ones are as good as any.
            middle = math.isqrt((low + 1) * (high + 1)) - 1 if low >= 0 else (low + high) // 2
            stack += [box | {widest: (middle + 1, high)}, box | {widest: (low, middle)}]
    raise Undecided


def _equations(wanted: Box) -> Iterable[tuple[Expr, Expr]]:
    """Each variable that must equal something, with that."""
    for expr, span in wanted.items():
        if expr.op == "eq" and span == (1, 1):
            yield from (pair for pair in (expr.args, expr.args[::-1]) if pair[0].op in VARIABLES)


def _narrow(box: Box, wanted: Box, fixed: Box) -> Box:
    box = dict(box)
    for variable, other in 2 * list(_equations(wanted)):
        if variable in box:
            box[variable] = meet(box[variable], bounds(other, fixed | box))
    return box


def _repair(point: dict[Expr, Any], wanted: Box, box: Box) -> dict[Expr, Any]:
    """Sets each variable that must equal a formula, which halving would be slow to hit."""
    for variable, other in _equations(wanted):
        if variable in box and other.operands and _is_within(other, box[variable], point):
            point[variable] = evaluate(other, dict(point))
    return point


def _is_within(expr: Expr, span: Interval, point: dict[Expr, Any]) -> bool:
    try:
        return bool(span[0] <= evaluate(expr, dict(point)) <= span[1])
    except (ArithmeticError, ValueError):
        return False
