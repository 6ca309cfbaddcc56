"""Finds what a plan writes, and refuses one in which a copy made for a layout would lose a write or miss one."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import _builds
from .._kernel import GENERAL
from .kernels import Config, Launch
from .small_kernels import is_small_kernel
from .state import Apart, Copy, LayoutError, Place, Trace
from .tensor import TracedTensor


class _Use(NamedTuple):
    step: int
    place: Place
    # `None` for all of the place.
    tensor: TracedTensor | None
    # The answer takes compiling the kernel, so it is asked last.
    is_write: Callable[[], bool]


def keep_apart(first: TracedTensor, second: TracedTensor, message: str) -> None:
    """Makes a call fail if the two share memory."""
    if _may_overlap(first, second):
        first.trace.apart.append(Apart(first.view_formulas(), second.view_formulas(), message))


def check_copies(trace: Trace, arguments: list[Any]) -> None:
    uses = list(_uses(trace))
    for copy in trace.copies:
        _check_writes_to_copy(trace, copy, uses)
        _check_writes_to_source(trace, copy, uses, arguments)


def _check_writes_to_source(trace: Trace, copy: Copy, uses: list[_Use], arguments: list[Any]) -> None:
    """In plain Python, a view would show what is written to its tensor, or to any other view of that."""
    last = max((use.step for use in uses if use.place == copy.result.location), default=0)
    ours, copying_steps = _lineage(trace, copy.result.location), {it.step for it in trace.copies}
    for use in uses if ours else ():
        theirs = _lineage(trace, use.place)
        if not copy.step < use.step < last or use.step in copying_steps or any(it is copy for it in theirs):
            continue
        for source in (it.source for it in ours):
            whole = arguments[use.place.number] if use.place.kind == "argument" else source
            is_known = use.tensor is not None or whole.location == use.place
            for written in [*[whole if use.tensor is None else use.tensor] * is_known, *(it.source for it in theirs)]:
                if _may_overlap(source, written) and use.is_write() and _is_view(copy):
                    problem = f"{copy.name} copies a tensor that is not row-major, and the op then writes to it"
                    keep_apart(source, written, f"{copy.line}: {problem}; call it after the write")


def _lineage(trace: Trace, place: Place) -> list[Copy]:
    """The copy that fills a place, then the one that fills its source, and so on while they may stand for views."""
    copy = next((it for it in trace.copies if it.result.location == place and it.may_be_view), None)
    return [copy, *_lineage(trace, copy.source.location)] if copy else []


def _is_view(copy: Copy) -> bool:
    return copy.may_be_view is not None and copy.may_be_view()


def _may_overlap(first: TracedTensor, second: TracedTensor) -> bool:
    return first.location == second.location or first.location.kind == second.location.kind == "argument"


def _check_writes_to_copy(trace: Trace, copy: Copy, uses: list[_Use]) -> None:
    source = copy.source
    later = [use for use in uses if use.step > copy.step]
    of_copy, of_source = ([use for use in later if use.place == it.location] for it in (copy.result, source))
    if not of_copy:
        return
    # The caller, or another copy, may see the source too.
    is_shared = source.location.kind == "argument" or any(
        source.location in (other.result.location, other.source.location) for other in trace.copies if other is not copy
    )
    if not is_shared and not of_source:
        return
    write = next((use for use in reversed(of_copy) if use.is_write()), None)
    if write is None or not (is_shared or of_source[-1].step > write.step):
        return
    readers = {use.step for use in of_copy if use.step > write.step}
    if readers and any(use.step >= min(readers) and use.is_write() for use in of_source):
        return  # It is copied back.
    is_promised = source.location.kind == "argument" and source.is_writable
    if is_promised or not readers or _is_view(copy):
        raise LayoutError(
            f"{copy.line}: {copy.name} copies a tensor that is not row-major, so a write to the copy would not reach "
            f"it; {copy.advice}, or write to a clone() of the copy if it is meant to stay as it is"
        )


def written_arguments(trace: Trace) -> set[int]:
    """The runtime refuses a write that only another config makes."""
    return {use.place.number for use in _uses(trace, 1) if use.place.kind == "argument" and use.is_write()}


def drop_unused_steps(trace: Trace, steps: range, results: list[Place]) -> None:
    """Drops them all if nothing later reads what they write."""
    uses = list(_uses(trace))
    needed = {*results, *(use.place for use in uses if use.step >= steps.stop)}
    # A buffer that is new in those steps is taken to be written there, which spares compiling them.
    older = {use.place for use in uses if use.step < steps.start}
    doubtful = [use for use in uses if use.step in steps and use.place in needed and use.place.kind == "buffer"]
    is_needed = any(use.place not in older for use in doubtful) or any(use.is_write() for use in doubtful)
    if not (is_needed or trace.copies or written_arguments(trace)):
        del trace.steps[steps.start : steps.stop]


def _uses(trace: Trace, most_configs: int | None = None) -> Iterator[_Use]:
    for index, step in enumerate(trace.steps):
        configs = step.configs[:most_configs] if isinstance(step, Launch) else []
        for place in [step] if isinstance(step, Place) else itertools.chain(*(it.zeroed for it in configs)):
            yield _Use(index, place, None, lambda: True)
        for config in configs:
            for position, operand in enumerate(config.operands):
                if operand.place:
                    yield _Use(
                        index, operand.place, operand.tensor, functools.partial(_writes, trace, config, position)
                    )
    for result in filter(None, trace.results):
        yield _Use(len(trace.steps), result[0], None, lambda: False)


_written: dict[tuple[str, str], list[int]] = {}


def _writes(trace: Trace, config: Config, operand: int) -> bool:
    kernel, tensor = config.kernel, config.operands[operand].tensor
    if is_small_kernel(kernel.function):
        return operand == 0
    # The runtime refuses any other write.
    if tensor is None or not tensor.is_writable:
        return False
    if (key := (kernel.id, trace.target)) not in _written:
        try:
            _written[key] = _builds.accessed_operands(
                kernel, _builds.prepare(kernel, trace.target, GENERAL)(), "written"
            )
        except Exception:  # The runtime will report it, or pass over this config.
            return False
    return operand in _written[key]
