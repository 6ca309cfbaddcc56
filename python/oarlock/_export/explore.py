"""Finds the variants of an op over ranges of sizes.

Each trace is a path of conditions. For each condition, the values that no trace has shown after the same earlier ones
are a gap; sizes that reach a gap give the next trace. When no gap can be reached, the ranges are covered.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from .. import TraceError
from .._trace.bounds import Interval, bounds, restate
from .._trace.expr import Expr, evaluate, variable_name, variables
from .._trace.run import Function
from .._trace.state import Condition, LayoutError, Role, Trace
from .solve import Bound, Box, Undecided, solve

# What a size of -1 stands for, and the value that is tried first.
_ANY_SIZE = (1, 2**31 - 1)
_FIRST_GUESS = 2
_MAX_FAILED_TRACES = 200
_MAX_BRANCHES = 64
_ANY_LAYOUT = {"stride": (0, _ANY_SIZE[1]), "misalignment": (0, 15)}
_REFUSALS = (AssertionError, ValueError, TypeError, NotImplementedError, LayoutError)
_SEARCHED = ("size", "attribute", "item")


def first_variant(function: Function, arguments: Sequence[Any]) -> Trace:
    """The trace for these arguments. Sizes of -1 get any values that the op accepts."""
    return next(Explorer(function, arguments, {}).variants())


def results_vary(function: Function, arguments: Sequence[Any]) -> bool:
    """Whether any sizes or integers might give results of other formulas than these do."""
    function = dataclasses.replace(function, skips_launches=True)
    given = function.variables(arguments)
    ranges = {it: _ANY_SIZE if it.op == "size" else (-_ANY_SIZE[1], _ANY_SIZE[1]) for it in given if it.op in _SEARCHED}
    explorer, formulas = Explorer(function, arguments, ranges), set()
    for count, trace in enumerate(explorer.variants(any_strides=True)):
        formulas.add(trace.result_formulas())
        if len(formulas) > 1 or count > _MAX_BRANCHES or explorer.doubts:
            return True
    return bool(explorer.doubts)


class Explorer:
    """Searches around one example. `ranges` has the variables that the user named."""

    def __init__(self, function: Function, arguments: Sequence[Any], ranges: Box) -> None:
        self.function, self.arguments = function, arguments
        self.start = function.variables(arguments)
        self.named = dict(ranges)
        self.open = {
            it: _ANY_SIZE for it, size in self.start.items() if it.op == "size" and size < 0 and it not in ranges
        }
        for variable in self.open | self.named:
            if variable.op == "size" and self.start[variable] < 0:
                low, high = (self.open | self.named)[variable]
                self.start[variable] = min(max(_FIRST_GUESS, low), high)
        # The variables of conditions whose gaps were neither filled nor ruled out.
        self.doubts: set[Expr] = set()
        # The traces that ended in an exception which does not look like a refusal of the arguments.
        self.crashes: list[Trace] = []
        # What any trace asked of its target.
        self.asked: set[str] = set()
        # By the path to it and its expression, the ranges that a condition has been seen in.
        self._seen: dict[tuple[tuple[Bound, ...], Expr], list[Interval]] = collections.defaultdict(list)
        self._pending: collections.deque[tuple[Trace, int]] = collections.deque()

    def variants(self, any_strides: bool = False) -> Iterator[Trace]:
        """The first is the example's own, if it has no unknown size. Raises if the op accepts no call."""
        is_exact = self.start == self.function.variables(self.arguments)
        first = self._visit(self.start)
        if first.error is None:
            yield first
        elif is_exact or isinstance(first.error, TraceError):
            raise first.error
        if any_strides:
            self.open |= {it: _ANY_LAYOUT[it.op] for it in self.start if it.op in _ANY_LAYOUT}
        accepted, failures = first.error is None, 0
        while self._pending and failures < _MAX_FAILED_TRACES:
            for trace in self._fill_gaps(*self._pending.popleft()):
                if isinstance(trace.error, TraceError) and not isinstance(trace.error, LayoutError):
                    raise trace.error
                failures += trace.error is not None
                if trace.error is None:
                    accepted = True
                    yield trace
                elif not isinstance(trace.error, _REFUSALS):
                    self.crashes.append(trace)
        if first.error and not accepted:
            raise first.error
        for trace, index in self._pending:
            self._doubt(trace.conditions[index])

    def empty_variants(self, example: Trace) -> Iterator[Trace]:
        """The traces with each size 0 in turn, and with it those that must equal it."""
        sizes = [variable for variable in example.values if variable.op == "size"]
        equations = [(left, right) for left, right in _equations(example) if left in sizes and right in sizes]
        for size in sizes:
            tied = {size}
            for _ in equations:
                tied.update(*(pair for pair in equations if tied & {*pair}))
            if size is min(tied, key=sizes.index):
                trace = self.function.trace(self.arguments, example.values | dict.fromkeys(tied, 0))
                self.asked |= trace.asked
                if trace.error is None:
                    yield trace

    def is_named(self, trace: Trace) -> bool:
        """Whether the user asked for this variant by an example or a range, rather than by leaving a size open."""
        return all(trace.values[variable] == self.start[variable] for variable in self.open if variable.op == "size")

    def name(self, variable: Expr) -> str:
        return variable_name(variable, [parameter.name for parameter in self.function.parameters])

    def _visit(self, values: dict[Expr, Any]) -> Trace:
        trace = self.function.trace(self.arguments, values)
        self.asked |= trace.asked
        guarded = variables(*(condition.expr for condition in trace.conditions))
        if not (self.open or self.named or any(variable.op in _ANY_LAYOUT for variable in guarded)):
            return trace
        self._tie(trace)
        for index, condition in enumerate(trace.conditions):
            seen = self._seen[_path(trace, index), condition.expr]
            if (condition.low, condition.high) not in seen:
                if not seen:
                    self._pending.append((trace, index))
                seen.append((condition.low, condition.high))
        return trace

    def _tie(self, trace: Trace) -> None:
        """Frees the sizes that must equal something that the user gave a range."""
        for moving, other in 2 * [pair for equation in _equations(trace) for pair in (equation, equation[::-1])]:
            if any(variable in self.named for variable in variables(moving)):
                fixed = {variable: (value, value) for variable, value in trace.values.items()}
                low, high = bounds(moving, fixed | self.open | self.named)
                for variable in variables(other):
                    if variable.op == "size" and variable not in self.open | self.named:
                        self.named[variable] = max(low, 0) if variable is other else min(max(low, 0), 1), high

    def _fill_gaps(self, trace: Trace, index: int) -> Iterator[Trace]:
        condition, path = trace.conditions[index], _path(trace, index)
        seen = self._seen[path, condition.expr]
        while gaps := _gaps(condition, seen):
            box = self.named if condition.role is Role.WIDTH else self.open | self.named
            count = len(seen)
            try:
                point = solve([*path, (condition.expr, *gaps[0])], box, trace.values)
            except Undecided:
                point = None
                self._doubt(condition)
            if point is not None:
                yield self._visit(point)
            if len(seen) == count:
                seen.append(gaps[0])
                if point is not None:
                    self._doubt(condition)

    def _doubt(self, condition: Condition) -> None:
        self.doubts.update(it for it in variables(condition.expr) if it in self.open | self.named)


def covers(trace: Trace, values: dict[Expr, Any]) -> bool:
    """Whether the plan of `trace` would take a call with the same kinds of argument and these values."""
    values = dict(values)
    try:
        return all(low <= evaluate(expr, values) <= high for expr, low, high in guards(trace))
    except (ArithmeticError, ValueError):
        return False


def guards(trace: Trace) -> tuple[Bound, ...]:
    return tuple(it[:3] for it in trace.conditions if it.role is not Role.UNGUARDED)


def _path(trace: Trace, length: int) -> tuple[Bound, ...]:
    return tuple(condition[:3] for condition in trace.conditions[:length])


def _equations(trace: Trace) -> list[tuple[Expr, Expr]]:
    """Those that the op requires, or that held where it asserted them."""
    wanted = [it.expr for it in trace.conditions if it.role is Role.REQUIRE or (it.role is Role.BRANCH and it.low == 1)]
    parts = [part for expr in wanted if expr.kind is bool for part in restate(expr, 1, 1)]
    return [expr.args for expr, low, _ in parts if expr.op == "eq" and low == 1]


def _gaps(condition: Condition, seen: list[Interval]) -> list[Interval]:
    low, high = (1, 1) if condition.role in (Role.REQUIRE, Role.UNGUARDED) else bounds(condition.expr, {})
    gaps = []
    for first, last in sorted(seen):
        if low < first:
            gaps.append((low, min(first - 1, high)))
        low = max(low, last + 1)
    return [gap for gap in (*gaps, (low, high)) if gap[0] <= gap[1]]
