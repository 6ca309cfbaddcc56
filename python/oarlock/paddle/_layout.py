"""Keeps a graph's images channels-last from one convolution or group norm to the next.

Paddle's layout pass cannot see into a custom operator, and would put a transpose on each side of it. So our layers work
channels-last themselves, and hand on a transposed result. The next one looks back through that transpose, and through
any pointwise operators since. What is then unused is pruned with the rest of the graph's dead code.
"""

import sys
import threading
from typing import Any

import paddle

# Where cuDNN gains by it. Such a graph cannot reach oneDNN, which miscomputes a transpose and an NHWC convolution.
DTYPES = [paddle.float16]
_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
_POINTWISE = {"add", "subtract", "multiply", "divide", "silu", "swish", "relu", "sigmoid", "tanh"}
_MOST_STEPS = 16

_building = threading.local()

paddle.jit.ignore_module([sys.modules[__name__]])


def is_image_in_graph(x: Any) -> bool:
    """Only the outermost block counts: what is made inside an `if` or a loop is out of reach after it."""
    if not isinstance(x, paddle.pir.Value) or x.ndim != 4:
        return False
    block = paddle.pir.get_current_insertion_point().block()
    return bool(block == paddle.static.default_main_program().global_block())


def _twins() -> dict[int, Any]:
    """The channels-last twin of an operator's result, or None, by the operator's id."""
    program = paddle.static.default_main_program()
    if getattr(_building, "program", None) is not program:
        _building.program, _building.twins = program, {}
    return _building.twins  # type: ignore[no-any-return]


def to_first(y: Any) -> Any:
    x = y.transpose(_TO_FIRST)
    _twins()[x.get_defining_op().id()] = y
    return x


def to_last(x: Any) -> Any:
    twin = twin_of(x)
    return x.transpose(_TO_LAST) if twin is None else twin


def twin_of(x: Any, steps: int = _MOST_STEPS) -> Any:
    """`x` with its channels last, if that takes no transpose of its own, or else None."""
    operator, twins = x.get_defining_op(), _twins()
    if not steps or operator is None or _may_be_written(x):
        return None
    if operator.id() not in twins:
        with paddle.amp.auto_cast(False):
            twins[operator.id()] = _repeat(operator, steps - 1)
    twin = twins[operator.id()]
    return twin if twin is not None and twin.stop_gradient == x.stop_gradient else None


def _may_be_written(x: Any) -> bool:
    names = [user.name() for user in x.all_used_ops()]
    return any(name.endswith("_") or not name.startswith(("pd_op.", "builtin.")) for name in names)


def _repeat(operator: Any, steps: int) -> Any:
    """Adds the same operator again, for channels-last operands."""
    name, operands = operator.name().removeprefix("pd_op."), operator.operands_source()
    if name == "concat":
        axis, images = operands[1].get_defining_op(), operands[0].get_defining_op()
        if axis.name() != "pd_op.full" or axis.attrs()["value"] not in (1, -3) or images.name() != "builtin.combine":
            return None
        operands = images.operands_source()
    elif name in ("scale", "cast"):
        operands = operands[:1]
    elif name not in _POINTWISE:
        return None
    if any(x.ndim != 4 or _may_be_written(x) for x in operands):
        return None
    twins = [twin_of(x, steps) for x in operands]
    if all(twin is None for twin in twins):
        return None
    last = [x.transpose(_TO_LAST) if twin is None else twin for x, twin in zip(operands, twins, strict=True)]
    attributes = operator.attrs()
    if name == "concat":
        return paddle.concat(last, axis=3)
    if name == "cast":
        return last[0].astype(operator.result(0).dtype)
    if name == "scale":
        factor = operator.operand_source(1)
        if _may_be_written(factor):
            return None
        return paddle._C_ops.scale(last[0], factor, attributes["bias"], attributes["bias_after_scale"])
    return getattr(paddle._C_ops, name)(*last)
