"""Traces through `torch.autograd.Function` and Paddle's `PyLayer`, and makes a backward op of their `backward`.

The backward op runs the forward function again with a tape, and then the tape in reverse. A gradient belongs to a
location, in its layout, so that the same view of it is any view's gradient.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import TraceError
from .._signature import Parameter
from .blame import present_line
from .copies import drop_unused_steps
from .functions.allocation import fill
from .functions.arithmetic import compute
from .functions.copying import astype, broadcast, is_same
from .functions.reductions import total
from .results import call, flat_results, map_tensors
from .shadow import leaves
from .small_kernels import copy
from .state import Place, Trace, current
from .tensor import TracedTensor, allocate, require, row_major

# From the gradients of its outputs to those of its inputs.
Reverse = Callable[..., Sequence[Any]]


class Context:
    """The `ctx` of both frameworks."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constant: Sequence[Any] = ()
        self._dirty: Sequence[Any] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self.saved_tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._constant = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self._dirty = tensors

    def set_materialize_grads(self, *args: Any) -> None:
        """`backward` always gets zeros for a result that was not used."""

    mark_not_inplace = save_for_forward = set_materialize_grads


class _Entry(NamedTuple):
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    reverse: Reverse | None
    # What it is and where, for the error if it has no `reverse`.
    name: str
    line: str


class Tape:
    def __init__(self, trace: Trace, arguments: Sequence[Any]) -> None:
        self._trace = trace
        self._entries: list[_Entry] = []
        # The locations that depend on an argument.
        self._active = {it.location for it in arguments if type(it) is TracedTensor}
        self._gradients: dict[Place, TracedTensor] = {}

    def is_active(self, value: Any) -> bool:
        is_float = type(value) is TracedTensor and value.element.is_floating_point
        return is_float and not value.is_detached and value.location in self._active

    def record(self, inputs: Sequence[Any], outputs: Sequence[Any], reverse: Reverse | None, name: str) -> None:
        if any(map(self.is_active, leaves(inputs))) and self._trace.dialect.records_gradients():
            self._active.update(it.location for it in outputs if type(it) is TracedTensor)
            self._entries.append(_Entry(inputs, outputs, reverse, name, present_line()))

    def refuse(self, changed: TracedTensor, name: str, sources: Sequence[Any]) -> None:
        if changed.location in self._active and changed.element.is_floating_point:
            raise TraceError(_no_gradient(name))
        self.record(sources, [changed], None, name)

    def reverse(self) -> None:
        for entry in reversed(self._entries):
            grads = list(map(self.gradient_of, entry.outputs))
            if all(it is None for it in grads):
                continue
            if entry.reverse is None:
                raise TraceError(f"{_no_gradient(entry.name)} ({entry.line})")
            for given, grad in zip(entry.inputs, entry.reverse(*grads), strict=False):
                for tensor, its in zip(given, grad, strict=True) if isinstance(grad, list | tuple) else [(given, grad)]:
                    self.add(tensor, its)

    def gradient_of(self, view: Any) -> TracedTensor | None:
        whole = self._gradients.get(view.location) if self.is_active(view) else None
        return None if whole is None else _same_view(view, whole)

    def add(self, view: Any, grad: TracedTensor | None) -> None:
        if grad is None or not self.is_active(view):
            return
        if grad.ndim == view.ndim and not any(is_same(it, 1) for it in view.sizes):
            require(grad.sizes == view.sizes, f"a tensor of shape {view.sizes} has a gradient of shape {grad.sizes}")
        else:
            view = broadcast(view, grad.sizes)
        if repeated := [axis for axis, step in enumerate(view.steps) if is_same(step, 0)]:
            grad = total(grad, repeated, keepdim=True)
            view = view.laid_out(grad.sizes, view.steps, False, False)
        grad, shape = astype(grad, view.element), self._trace.wholes[view.location].sizes
        if view.is_whole or view.order:
            grad = _dense(grad.permuted(view.order or ()))
            whole = grad.laid_out(shape, row_major(shape), True, grad.is_whole)
        else:
            copy(_same_view(view, whole := fill(allocate(shape, view.element), 0)), grad)
        former = self._gradients.get(view.location)
        self._gradients[view.location] = whole if former is None else compute("add", former, whole)


def _no_gradient(name: str) -> str:
    return f"no gradient can be traced through {name} outside an autograd function; attach a backward op instead"


def _same_view(view: TracedTensor, whole: TracedTensor) -> TracedTensor:
    extent: dict[str, Any] = {
        "is_whole": view.is_whole and whole.is_whole,
        "order": view.order if whole.is_whole else None,
    }
    memory = {"location": whole.location, "start": whole.start + view.start, "is_writable": whole.is_writable}
    return dataclasses.replace(view, **memory, **extent, is_channels_last=False)


def _dense(x: TracedTensor) -> TracedTensor:
    """The tape does not record it."""
    return x if x.is_row_major else copy(allocate(x.sizes, x.element), x)


def apply(kind: Any, forward: Callable[[Context], Any], inputs: Sequence[Any]) -> Any:
    """`backward` returns a gradient for each of `inputs`."""
    trace = current()
    tape = trace.tape if not trace.open_functions and trace.dialect.records_gradients() else None
    context = Context(tuple(bool(tape and tape.is_active(it)) for it in inputs))
    dialect, older = trace.dialect, set(trace.wholes)
    trace.has_function = True

    def inside(function: Callable[..., Any], *arguments: Any) -> Any:
        former, trace.dialect = trace.dialect, dialect
        trace.open_functions += 1
        try:
            with dialect.grad_mode(False):
                return function(*arguments)
        finally:
            trace.dialect = former
            trace.open_functions -= 1

    def own(result: TracedTensor) -> TracedTensor:
        """Its gradient must not mix with that of an input, or of another result."""
        is_constant = any(result is it for it in context._constant)
        if result.location in older:
            result = copy(allocate(result.sizes, result.element), result)
        older.add(result.location)
        return dataclasses.replace(result, is_detached=is_constant)

    def reverse(*grads: Any) -> Sequence[Any]:
        given = [
            _dense(grad)
            if grad is not None
            else fill(allocate(it.sizes, it.element), 0)
            if type(it) is TracedTensor
            else None
            for it, grad in zip(outputs, grads, strict=True)
        ]
        returned = inside(kind.backward, context, *given)
        return returned if isinstance(returned, tuple | list) else [returned]

    results = inside(forward, context)
    if not tape:
        return results
    for changed in context._dirty:
        tape.refuse(changed, "mark_dirty", [])
    results = map_tensors(own, results)
    outputs = list(results) if isinstance(results, tuple | list) else [results]
    if dialect.name == "paddle":
        outputs = [it for it in outputs if type(it) is TracedTensor]
    tape.record(inputs, outputs, reverse, kind.__name__)
    return results


class Gradient:
    """The function of a backward op that is made from the autograd functions which the forward op applies."""

    def __init__(self, function: Callable[..., Any], parameters: Sequence[Parameter]) -> None:
        self.__wrapped__, self._parameters = function, parameters

    def __call__(self, *given: Any) -> tuple[Any, ...]:
        """Takes the forward op's arguments and a gradient for each of its results, which `None`s may follow."""
        arguments, grads = given[: len(self._parameters)], given[len(self._parameters) :]
        trace = current()
        tape = trace.tape = Tape(trace, arguments)
        first = len(trace.steps)
        with trace.dialect.grad_mode(True):
            results = flat_results(call(self._parameters, self.__wrapped__, arguments))
        trace.tape, last = None, len(trace.steps)
        for result, grad in zip(results, grads, strict=False):
            tape.add(result, grad)
        # So that the functions in the table record nothing, and `requires_grad` is as it was in `forward`.
        trace.tape, trace.open_functions = tape, 1
        tape.reverse()
        found = list(map(tape.gradient_of, arguments))
        drop_unused_steps(trace, range(first, last), [it.location for it in found if it is not None])
        return tuple(grad for grad, it in zip(found, self._parameters, strict=True) if it.kind == "tensor")
