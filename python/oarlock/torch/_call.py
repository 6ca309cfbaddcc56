"""Calls an op on PyTorch tensors: directly, or through the dispatcher if anything there would take an interest."""

from typing import Any

import torch
from torch.autograd import forward_ad, profiler
from torch.utils._device import DeviceContext

from .. import _native
from .._op import Op
from .._results import eager_tensors
from .._routes import native_callers
from . import _gradients, _library, _shapes

PLAIN = (torch.Tensor, torch.nn.Parameter)
# `Function.apply` itself only adds what functorch needs, and takes as long as a call.
_record: Any = super(torch.autograd.Function, _gradients.Recorded).apply
_OBSERVERS: list[Any] = [
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
]


def is_observed() -> bool:
    """Whether a dispatch mode, a tracer or a transform is following PyTorch's operators."""
    for is_active in _OBSERVERS:
        if is_active():
            return True
    return forward_ad._current_level >= 0


def _call_slowly(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    if torch._C._is_torch_function_mode_enabled():
        return _call_in_mode(op, arguments)
    is_trained = False
    for index in op._tensors:
        if (it := arguments[index]) is not None:
            if type(it) not in PLAIN or it.is_meta or it.is_neg():
                return dispatch(op, arguments)
            is_trained |= it.requires_grad
    if is_observed():
        return dispatch(op, arguments)
    if is_trained and torch.is_grad_enabled():
        if op._mutated:
            return dispatch(op, arguments)
        if profiler._is_profiler_enabled:
            with _event(op, arguments):
                return list(_record(*arguments, op))
        return list(_record(*arguments, op))
    # So that autograd notices if it had saved one of them.
    for index in op._mutated:
        if arguments[index] is not None:
            torch.autograd.graph.increment_version(arguments[index])
    if profiler._is_profiler_enabled:
        with _event(op, arguments):
            return op._native.call_torch(arguments)
    return op._native.call_torch(arguments)


def _event(op: Op, arguments: tuple[Any, ...]) -> Any:
    """Names a call for `torch.profiler`. Going through the dispatcher would too, but adds to the time that it shows."""
    tensors = [arguments[index] for index in op._tensors if arguments[index] is not None]
    return torch._C._profiler._RecordFunctionFast(f"oarlock::{op.name}", tensors)


_caller = _native.TorchCaller(
    torch._C._is_torch_function_mode_enabled,
    is_observed,
    vars(forward_ad),
    vars(profiler),
    torch.is_grad_enabled,
    torch._C._increment_version,
    _call_slowly,
)
call = _caller.call
native_callers.update(dict.fromkeys(PLAIN, _caller))
eager_tensors.update(PLAIN)


def _call_in_mode(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    """`torch.set_default_device` is a mode too, but one that a call with tensors has no use for."""
    for depth in range(torch._C._len_torch_function_stack()):
        if type(torch._C._get_function_stack_at(depth)) is not DeviceContext:
            return dispatch(op, arguments)
    for index in op._tensors:
        if (it := arguments[index]) is not None and type(it) not in PLAIN:
            return dispatch(op, arguments)
    with torch._C.DisableTorchFunction():
        return call(op, arguments)


def dispatch(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    passed = [_checked(op, index, value) for index, value in enumerate(arguments)]
    results = op._infer(_shapes.hints(passed))
    count = sum(isinstance(result, tuple) for result in results)
    returned = _library.operator_for(op, count, _aliased(op, passed))(*passed)
    new = iter([returned] if count == 1 else returned or ())
    return [next(new) if isinstance(it, tuple) else None if it is None else arguments[it] for it in results]


def _aliased(op: Op, arguments: list[Any]) -> tuple[int, ...]:
    """A functional graph gives the op a copy of what it writes, and of no other view of that memory."""
    # A saved program may name only the operator that `custom_op` registers.
    if not op._mutated or torch.compiler.is_exporting():
        return ()
    written = [arguments[index] for index in op._mutated if arguments[index] is not None]
    read = (index for index in op._tensors if index not in op._mutated and arguments[index] is not None)
    is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
    return tuple(index for index in read if any(is_alias(arguments[index], it) for it in written))


def _checked(op: Op, index: int, value: Any) -> Any:
    parameter = op._parameters[index]
    if parameter.kind != "tensor":
        items = value if isinstance(value, tuple | list) else [value]
        return value if any(isinstance(item, _shapes.SYMBOLS) for item in items) else parameter.convert(value)
    if value is None:
        return None
    if not isinstance(value, torch.Tensor):
        raise TypeError(
            f"{op.name}: {parameter.name} must be a PyTorch tensor like the first, not {type(value).__name__}"
        )
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None:  # type: ignore[no-untyped-call]
        raise RuntimeError(f"{op.name} has no forward-mode derivative")
    if op._mutated and value.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            f"{op.name} writes in place, so it has no gradient, but {parameter.name} requires one; "
            "detach it, or call the op under torch.no_grad()"
        )
    return value
