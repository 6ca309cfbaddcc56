"""Calls an op on Paddle's tensors. Dygraph is handled here, and graphs in `_graph.py`."""

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import paddle
from paddle import Tensor

from .. import CompileError, KernelError, _native
from .._op import Op
from .._routes import native_callers
from . import _graph, _operators, _words

_run_operator = paddle._C_ops._run_custom_op
_has_grad = paddle.base.core._has_grad

# Where SOT leaves a call to Python, it would translate our frames next, and through them Triton's.
paddle.base.core.eval_frame_skip_file_prefix((f"{Path(__file__).parents[1]}/",))

_MOST_CACHED = 4096
# By `oarlock_status`.
_EXCEPTIONS: dict[int, type[Exception]] = {1: ValueError, 2: ValueError, 4: KernelError, 5: OSError}
_COMPILE_ERROR = f"{CompileError.__name__}: "


class _CachedCall(NamedTuple):
    call: _operators.Call
    inputs: list[int]
    # The inputs that are passed as they are. The attribute has a `{}` for each, for its view.
    uncopied: list[int]
    all_new: bool
    owner: int = 0  # The id of the op.


# By `PaddleCaller`'s key, for the last such call. If other tensors give other results, the shim refuses it.
_cached_calls: dict[bytes, _CachedCall] = {}
# The operator and attribute of those cached calls that only run their operator.
_shortcuts: dict[bytes, tuple[str, str]] = {}
_watched: weakref.WeakSet[Op] = weakref.WeakSet()


def _forget(owner: int) -> None:
    """A key holds its op's address, which another op may get next."""
    for key, cached in _cached_calls.copy().items():
        if cached.owner == owner:
            _shortcuts.pop(key, None)
            _cached_calls.pop(key, None)


def _call_slowly(op: Op, arguments: Sequence[Any], key: bytes | None, failure: BaseException | None) -> list[Any]:
    """`failure` is what the call's shortcut raised, if it has one."""
    if not paddle.in_dynamic_mode():
        return _graph.call(op, arguments)
    try:
        if failure:
            _raise_for(failure)
        if key and (cached := _cached_calls.get(key)):
            return _run_cached(cached, arguments)
    except ValueError:
        pass  # A refusal comes before any kernel, so the call can be made again, with all checks.
    return _call_anew(op, arguments, key)


_caller = _native.PaddleCaller(Tensor, paddle.in_dynamic_mode, _has_grad, _run_operator, _shortcuts, _call_slowly)
# Returns the op's results, Nones and in-place arguments included.
call = _caller.call
native_callers[Tensor] = _caller


def _raise_for(failure: BaseException) -> NoReturn:
    """Paddle turns whatever the shim throws into its own exception."""
    status, message = _operators.take_failure()
    if not status:
        raise failure
    if message.startswith(_COMPILE_ERROR):
        raise CompileError(message.removeprefix(_COMPILE_ERROR)) from None
    raise _EXCEPTIONS.get(status, RuntimeError)(message) from None


def _run_cached(cached: _CachedCall, arguments: Sequence[Any]) -> list[Any]:
    call, inputs, uncopied, all_new, _ = cached
    attribute, passed = call.attribute, arguments
    if uncopied:
        passed, views = list(arguments), []
        for index in uncopied:
            passed[index], view = _as_it_is(arguments[index])
            views.append(view)
        attribute = attribute.format(*views)
    try:
        outputs: list[Any] = _run_operator(call.operator, *[passed[index] for index in inputs], attribute)
    except Exception as failure:
        _raise_for(failure)
    return outputs if all_new else call.arrange(outputs, arguments)


def _as_it_is(tensor: Any) -> tuple[Any, str]:
    """Paddle would hand the operator a copy of a view, and drop what is written to it. One element is never copied."""
    if not tensor.stop_gradient:  # No gradient is being recorded, yet Paddle would refuse a write to a parameter.
        tensor = tensor.detach()
    if tensor.is_contiguous() or 0 in (shape := tensor.shape):
        return tensor, ""
    return paddle._C_ops.as_strided(tensor, [1], [1], tensor.offset), f"v{_words.listed([*shape, *tensor.strides])}"


def _call_anew(op: Op, arguments: Sequence[Any], key: bytes | None) -> list[Any]:
    specs = _operators.specs_of(op, arguments, Tensor)
    inputs = [index for index, value in enumerate(arguments) if isinstance(value, Tensor)]
    wanted = [i for i in inputs if _has_grad() and not arguments[i].stop_gradient and "float" in specs[i].dtype]
    written = [i for i in inputs if op._parameters[i].mutated]
    if wanted and written:
        return _write_with_history(op, arguments, wanted, written)

    # The runtime must see whether a written tensor overlaps another, whatever their strides.
    uncopied = [i for i in inputs if written or (op._parameters[i].strided and not wanted)]
    words = {i: ("g" if i in wanted else "c") + "w" * (i in written) + " {}" * (i in uncopied) for i in inputs}
    prepared = _operators.prepare(op, specs, words, in_graph=False)
    cached = _CachedCall(prepared, inputs, uncopied, not written and None not in prepared.results, id(op))
    if key:
        if len(_cached_calls) >= _MOST_CACHED:
            _cached_calls.clear()
            _shortcuts.clear()
        if op not in _watched:
            _watched.add(op)
            weakref.finalize(op, _forget, id(op)).atexit = False
        _cached_calls[key] = cached
        _shortcuts.pop(key, None)
        if cached.all_new and not uncopied:
            _shortcuts[key] = prepared.operator, prepared.attribute
    return _run_cached(cached, arguments)


def _write_with_history(op: Op, arguments: Sequence[Any], wanted: list[int], written: list[int]) -> list[Any]:
    """A custom operator leaves a written tensor its old history, which would give gradients as if it were unwritten.

    So the operator writes to a stand-in, and assigning that back brings the operator's history along.
    """
    passed, words = list(arguments), {}
    for index, x in enumerate(arguments):
        if isinstance(x, Tensor):
            words[index] = ("g" if index in wanted else "c") + "w" * (index in written)
            if index in written:
                passed[index] = x.detach() if x.stop_gradient and x.is_contiguous() else x.clone()
    prepared = _operators.prepare(op, _operators.specs_of(op, arguments, Tensor), words, in_graph=False)
    outputs = _run_cached(_CachedCall(prepared, list(words), [], all_new=True), passed)
    for index, after in zip(written, outputs[-len(written) :], strict=True):
        paddle.assign(after, arguments[index])
    return prepared.arrange(outputs, arguments)
