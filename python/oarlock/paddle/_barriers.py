"""Operators that pass a tensor on unchanged, and that Paddle's passes can neither see through nor remove.

Each also waits for a second tensor. One that has a `refusal` raises it in place of passing a gradient back.
"""

import itertools
from typing import Any

import paddle

from .._dtypes import dtype_of
from . import _operators, _words

_numbers = itertools.count()


def _add(initial: str, value: Any, other: Any, refusal: str = "") -> Any:
    if not value.shape and not value.stop_gradient:  # Paddle's backward pass would take it for a missing tensor.
        return paddle.reshape(_add(initial, paddle.reshape(value, [1]), other, refusal), [])
    # The number keeps Paddle from merging two barriers.
    words = ["barrier", f"@{next(_numbers)}", _words.result((value.shape, str(dtype_of(value.dtype))), typed=True)]
    if refusal:
        words.append(_words.text(refusal))
    form = f"{initial}gcT"
    _operators.register(f"oarlock_{form}", form)
    [result] = paddle._C_ops._run_custom_op(f"oarlock_{form}", value, other, " ".join(words))
    result.stop_gradient = value.stop_gradient
    return result


def share(value: Any, after: Any, refusal: str = "") -> Any:
    """The result has the memory of `value`."""
    return _add("S", value, after, refusal)


def duplicate(value: Any, after: Any, refusal: str = "") -> Any:
    """The result has memory of its own."""
    return _add("D", value, after, refusal)


def committed(operator: Any) -> Any:
    """The target of the operator, if it is a `commit`."""
    return operator.operand_source(1) if operator.name() == "custom_op.oarlock_CgcT" else None


def commit(value: Any, target: Any) -> Any:
    """The result has the memory of `target`, to which `value` is copied unless it is there already."""
    return _add("C", value, target)
