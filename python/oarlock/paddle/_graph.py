"""Adds a call of an op to the graph that Paddle is building."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import paddle
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map
from paddle.jit.sot.opcode_translator.executor.opcode_executor import OpcodeExecutorBase
from paddle.jit.sot.utils.exceptions import SotExtraInfo

from .._op import Op
from .._signature import Spec
from . import _operators
from ._operators import Call


class Site(NamedTuple):
    op: Op
    specs: tuple[Any, ...]
    call: Call


# By their attribute, which is all that a saved graph tells of them.
sites: dict[str, Site] = {}


def call(op: Op, arguments: Sequence[Any]) -> list[Any]:
    if not paddle.framework.in_pir_mode():
        raise RuntimeError(f"{op.name}: Oarlock's ops need Paddle's PIR graphs, which FLAGS_enable_pir_api turns off")
    specs = _operators.specs_of(op, arguments, (paddle.Tensor, paddle.pir.Value))
    arguments = list(arguments)
    inputs, words = {}, {}
    for index, spec in enumerate(specs):
        if isinstance(spec, Spec):
            value = arguments[index] = _latest(arguments[index])
            role = "c" if "float" not in spec.dtype else "p" if value.stop_gradient else "g"
            # Paddle takes a tensor with no axes for a missing one. A view of it could not be written back.
            inputs[index] = value if spec.shape else paddle.stack([value])
            written, view = "w" * op._parameters[index].mutated, "" if spec.shape else " v"
            words[index] = f"{role}{written}{view} #{spec.dtype}{list(spec.shape)}".replace(", ", ",")
    written_indices = [index for index in inputs if op._parameters[index].mutated]
    if written_indices and OpcodeExecutorBase.call_stack:
        # SOT would go on using the value from before the write.
        error = RuntimeError(f"{op.name} writes in place")
        SotExtraInfo(need_breakgraph=True).attach(error)
        raise error
    for index in written_indices:
        if not _is_of_this_block(arguments[index]):
            raise RuntimeError(
                f"{op.name} writes to {op._parameters[index].name} inside an `if` or a loop on a tensor, and Paddle "
                "would lose a write to what was made outside it; call the op outside, or on a copy that you assign"
            )

    prepared = _operators.prepare(op, specs, words, in_graph=True)
    sites[prepared.attribute] = Site(op, tuple(specs), prepared)
    outputs = paddle._C_ops._run_custom_op(prepared.operator, *inputs.values(), prepared.attribute)
    if not paddle.is_grad_enabled():
        for output in outputs[: len(outputs) - len(written_indices)]:
            output.stop_gradient = True
    for index, after in zip(written_indices, outputs[len(outputs) - len(written_indices) :], strict=True):
        if not specs[index].shape:
            after = paddle.assign(paddle.gather(after, paddle.zeros([], "int64")), arguments[index])
        # Later readers must depend on the write, or saving would prune it.
        _global_inplace_map.add(paddle.static.default_main_program(), arguments[index], after)
        arguments[index] = after
    return prepared.arrange(outputs, arguments)


def _latest(tensor: Any) -> Any:
    value = paddle.pir.core._convert_into_value(tensor)
    written = _global_inplace_map.get(paddle.static.default_main_program(), value)
    return value if written is None else written


def _is_of_this_block(value: Any) -> bool:
    block = paddle.pir.get_current_insertion_point().block()
    if block == paddle.static.default_main_program().global_block():
        return True
    return any(result.is_same(value) for operator in block.ops for result in operator.results())
