"""Adds a call of an op to the graph that Paddle is building."""

import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import paddle

from .._op import Op
from .._signature import Spec
from . import _barriers, _hooks, _operators, _writes
from ._operators import Call


class Site(NamedTuple):
    op: Op
    specs: tuple[Any, ...]
    call: Call


# By their attribute, which is all that a saved graph tells of them.
sites: dict[str, Site] = {}


def _has_symbolic_number() -> bool:
    """Whether SOT is passing a Python number that has varied, which it does as a tensor with no axes."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "paddle.jit.sot.opcode_translator.executor.function_graph":
            given = paddle.utils.flatten([frame.f_locals.get("args"), frame.f_locals.get("kwargs")])
            parts = (part for it in given for part in getattr(it, "flatten_inner_vars", list)())
            return any(type(it).__name__ == "SymbolicVariable" for it in (*given, *parts))
    return False


def call(op: Op, arguments: Sequence[Any]) -> list[Any]:
    if not paddle.framework.in_pir_mode():
        raise RuntimeError(f"{op.name}: Oarlock's ops need Paddle's PIR graphs, which FLAGS_enable_pir_api turns off")
    specs = _operators.specs_of(op, arguments, (paddle.Tensor, paddle.pir.Value))
    if any(specs[i] and not specs[i].shape for i in op._tensors) and _has_symbolic_number():
        raise TypeError(f"{op.name} needs the value of a number")  # SOT then tries again with constants.
    values = {i: paddle.pir.core._convert_into_value(arguments[i]) for i in op._tensors if specs[i] is not None}
    frozen = [index for index, value in values.items() if value.stop_gradient and "float" in specs[index].dtype]
    op._infer(tuple(specs))  # Tracing may give it a backward op.
    lacking = _without_gradient(op, specs) if frozen else []
    inputs, words = {}, {}
    for index, value in values.items():
        spec, parameter = specs[index], op._parameters[index]
        role = "g" if "float" in spec.dtype else "c"
        # Paddle's backward pass takes a tensor with no axes for a missing one.
        if spec.shape or role == "c":
            view = ""
        elif parameter.mutated and value.stop_gradient:
            role, view = "c", ""
        else:
            # Only a reshape carries a write back, but Paddle refuses its own writes to what has been reshaped.
            value, view = paddle.reshape(value, [1]) if parameter.mutated else paddle.stack([value]), " v"
        if index in frozen and index in lacking:
            # It may come to need a gradient after all, as in the second iteration of a loop.
            refusal = f"the backward op of {op.name} returns no gradient for `{parameter.name}`"
            role, value = "p", _barriers.share(value, value, refusal)
        inputs[index] = value
        words[index] = f"{role}{'u' * parameter.mutated}{view} #{spec.dtype}{list(spec.shape)}".replace(", ", ",")

    prepared = _operators.prepare(op, specs, words, in_graph=True)
    sites[prepared.attribute] = Site(_operators.kept(op), tuple(specs), prepared)
    outputs = paddle._C_ops._run_custom_op(prepared.operator, *inputs.values(), prepared.attribute)
    written = [index for index in inputs if op._parameters[index].mutated]
    if not paddle.is_grad_enabled():
        for output in outputs:
            output.stop_gradient = True
    for result, index in enumerate(written, len(outputs) - len(written)):
        if not inputs[index].stop_gradient:
            outputs[result].stop_gradient = False
        operator, operand = outputs[result].get_defining_op(), list(inputs).index(index)
        _hooks.record(_writes.Write(operator, operand, result, op.name, op._parameters[index].name))
    if op._native.has_structure:
        op._infer(tuple(specs))  # The nesting that is left must be this call's.
    return prepared.arrange(outputs, [values.get(index) for index in range(len(arguments))])


def _without_gradient(op: Op, specs: Sequence[Any]) -> list[int]:
    """The arguments for which the backward op returns None."""
    if not op._backward:
        return []
    results = dict(enumerate(op._infer(tuple(specs))))
    like = next(spec for spec in specs if isinstance(spec, Spec))
    new = {
        index: replace(like, shape=tuple(item[0]), dtype=item[1])
        for index, item in results.items()
        if isinstance(item, tuple)
    }
    arguments = [specs[index] if kind == "argument" else new.get(index) for kind, index in op._backward_sources]
    try:
        gradients = op._backward._infer(tuple(arguments))
    except Exception:  # Inference needs no backward op, and training will meet the same error.
        return []
    return [index for index, gradient in zip(op._tensors, gradients, strict=False) if gradient is None]
