"""Traces an export's ops for each of its targets, and checks that they agree on their results."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from .. import TraceError, _targets
from .._op import Op
from .._targets import Device
from .._trace.expr import DEVICE_FIGURES, PROCESSORS, SHARED_MEMORY, Expr, evaluate
from .._trace.state import Trace
from .explore import covers
from .variants import Collector, Ranges

Examples = Mapping[Op, Sequence[Any]]


@dataclasses.dataclass
class Group:
    """Targets that one set of traces serves."""

    targets: list[str]
    collectors: dict[Op, Collector]
    # The figures that the traces were made with, in rising order. There are none if no guard depends on one.
    processors: list[int]
    shared_bytes: list[int]


def trace_groups(
    ops: Examples, targets: list[str], ranges: Ranges, max_variants: int, backward: Mapping[Op, Op]
) -> list[Group]:
    groups, remaining = [], list(targets)
    while remaining:
        group = _trace_target(ops, remaining[0], ranges, max_variants, backward)
        variants = [variant for collector in group.collectors.values() for variant in collector.variants]
        asked = {question for it in group.collectors.values() for question in it.asked}
        group.targets = [it for it in remaining if _answers(it, asked, group) == _answers(remaining[0], asked, group)]
        for variant in variants:
            variant.targets = group.targets
        remaining = [target for target in remaining if target not in group.targets]
        groups.append(group)
    for first, second in itertools.permutations(groups, 2):
        for op, collector in first.collectors.items():
            _check_results(collector, second.collectors[op])
    return groups


def _answers(target: str, asked: set[str], group: Group) -> tuple[object, ...]:
    """All that the group's traces could have seen of a target."""
    return (
        "kind" in asked and _targets.kind_of(target),
        "arch" in asked and target,
        group.processors and _targets.processor_counts(target),
        group.shared_bytes and _targets.shared_sizes(target),
    )


def _trace_target(ops: Examples, target: str, ranges: Ranges, max_variants: int, backward: Mapping[Op, Op]) -> Group:
    typical = _targets.typical_device(target)
    every_op = [*ops, *backward.values()]
    collectors = {op: Collector(op, typical, ranges if op in ops else {}, max_variants) for op in every_op}

    def trace(device: Device) -> None:
        for collector in collectors.values():
            collector.use_device(device)
        for op, examples in ops.items():
            for example in examples:
                collectors[op].add_example(example)
        for op, its in backward.items():
            collectors[its].add_backward_of(collectors[op])

    try:
        trace(typical)
    except TraceError as error:
        if any(collector.asked for collector in collectors.values()):
            raise TraceError(f"{error} (traced for {target})") from error.__cause__
        raise
    except AssertionError as error:
        if any(collector.asked for collector in collectors.values()):
            raise AssertionError(f"{str(error) or 'an assertion fails'} (traced for {target})") from error
        raise
    # A branch on one figure may lead to a branch on the other.
    traced = {typical}
    while True:
        guarded = {figure for collector in collectors.values() for figure in collector.guarded_figures()}
        counts = _targets.processor_counts(target) if PROCESSORS in guarded else ()
        sizes = _targets.shared_sizes(target) if SHARED_MEMORY in guarded else ()
        figures = itertools.product(counts or [typical.processors], sizes or [typical.shared_bytes])
        if not (devices := {Device(target, *pair) for pair in figures} - traced):
            return Group([target], collectors, list(counts), list(sizes))
        for device in sorted(devices, reverse=True):
            # An op may refuse a small device. A call there then gets the bundle's own refusal.
            with contextlib.suppress(AssertionError, NotImplementedError):
                trace(device)
        traced |= devices


def _check_results(ours: Collector, theirs: Collector) -> None:
    """A framework infers shapes before it knows the device."""
    for one, other in itertools.product(ours.variants, theirs.variants):
        values = one.trace.values | {figure: other.trace.values[figure] for figure in DEVICE_FIGURES}
        if one.trace.accepts == other.trace.accepts and covers(other.trace, values):
            here, there = _results(one.trace, values), _results(other.trace, values)
            if here != there:
                raise TraceError(
                    f"{ours.op.name} returns {here} on {one.trace.target}, but {there} on {other.trace.target}; "
                    "an op's results must have the same shapes and dtypes on every target"
                )


def _results(trace: Trace, values: dict[Expr, Any]) -> str:
    def describe(result: Any) -> str:
        if result is None or result[0].kind == "argument":
            return "None" if result is None else f"argument {result[0].number}"
        return f"{trace.buffers[result[0].number].dtype}{[evaluate(size, dict(values)) for size in result[1]]}"

    return f"({', '.join(map(describe, trace.results))})"
