"""Lets an op read views of its tensors, for a framework that passes only row-major ones."""

import inspect
import json
from typing import Any

import oarlock

from ._checks import Tensor


def _view(x: Tensor, kind: str, how: list[Any]) -> Tensor:
    if kind == "permute":
        return x.permute(*how)
    if kind == "reshape":
        return x.reshape([x.shape[size[0]] if isinstance(size, list) else size for size in how])
    return x[tuple(item if isinstance(item, int) else slice(*item or [None]) for item in how)]


def through_views(op: Any, name: str) -> Any:
    """`op` with one more argument, `views`: JSON that lists, by a tensor's name, the steps to take from it.

    A step is ["permute", axes], ["index", items] or ["reshape", sizes]. An item is null, an index or
    [start, end, step]. A size is a number, -1, or [axis] for the size of that axis. The new op has no gradient.
    """
    views = inspect.Parameter("views", inspect.Parameter.KEYWORD_ONLY, default="{}", annotation=str)
    signature = inspect.signature(op._function)
    signature = signature.replace(parameters=[*signature.parameters.values(), views])

    def function(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        for tensor, steps in json.loads(arguments.pop("views")).items():
            for step in steps:
                arguments[tensor] = _view(arguments[tensor], *step)
        return op(**arguments)

    function.__signature__ = signature  # type: ignore[attr-defined]
    return oarlock.op(name=name)(function)
