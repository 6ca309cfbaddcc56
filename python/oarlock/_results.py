"""Nests an op's tensors as its function did, with the numbers and the views of arguments that it returned."""

import collections
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ._signature import from_float_bits

# Takes the op's flat results, its arguments and the plan's numbers.
Builder = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]
# PyTorch's plain classes, whose sizes are never symbolic.
eager_tensors: set[type] = set()


class _Unknown:
    """Stands for a result that depends on a size which a graph learns only when it runs."""

    def _refuse(self, *args: object) -> NoReturn:
        raise TypeError("this result of an op depends on a size that the graph does not know; give that size a value")

    __bool__ = __eq__ = __index__ = __float__ = _refuse
    __hash__ = object.__hash__


def nest(nesting: tuple[str, Sequence[Any], bool], results: Sequence[Any], arguments: Sequence[Any]) -> Any:
    text, numbers, is_certain = nesting
    return builder(text, is_certain)(results, arguments, numbers)


@functools.lru_cache(1024)
def builder(text: str, is_certain: bool) -> Builder:
    """One expression is several times as fast as a walk of the tree. Only checked integers go into its source."""
    scope: dict[str, Any] = {"_float": _float, "_reshape": _reshape, "_Unknown": _Unknown}

    def named(value: Any) -> str:
        scope[name := f"_{len(scope)}"] = value
        return name

    def source(node: list[Any]) -> str:
        match node:
            case "result" | "argument" as kind, index:
                return f"{kind}s[{index:d}]"
            case "reshape", index, sizes:
                return f"_reshape(arguments[{index:d}], ({''.join(f'numbers[{it:d}], ' for it in sizes)}))"
            case "int" | "bool" | "float" | "constant", _ if not is_certain:
                return "_Unknown()"
            case "int" | "bool" | "float" as kind, index:
                return {"int": "{}", "bool": "{} != 0", "float": "_float({})"}[kind].format(f"numbers[{index:d}]")
            case "constant", value:
                return named(value)
            case "tuple", items, (name, fields):
                return f"{named(collections.namedtuple(name, fields))}({listed(items)})"
            case "tuple" | "list" as kind, items:
                return f"({listed(items)})" if kind == "tuple" else f"[{listed(items)}]"
            case "dict", items, keys:
                return f"dict(zip({named(keys)}, [{listed(items)}]))"
        raise ValueError(f"a plan has a result of an unknown kind: {node}")

    def listed(items: list[Any]) -> str:
        return "".join(f"{source(item)}, " for item in items)

    # Paddle's SOT leaves alone the code that comes from this folder.
    code = compile(f"lambda results, arguments, numbers: {source(json.loads(text))}", f"{__file__}.builder", "eval")
    made: Builder = eval(code, scope)
    return made


def _float(number: Any) -> Any:
    return from_float_bits(number) if type(number) is int else _Unknown() if number is None else number


def _reshape(tensor: Any, sizes: tuple[Any, ...]) -> Any:
    if type(tensor) in eager_tensors and None not in sizes:
        return tensor if tensor.shape == sizes else tensor.reshape(*sizes or [()])
    unknown = [size for size in sizes if size is None]
    if len(unknown) > 1:
        return _Unknown()
    shape = [-1 if size is None else size for size in sizes]
    if hasattr(tensor, "reshape"):
        return tensor.reshape(shape)
    if hasattr(tensor, "__array_namespace__"):
        return tensor.__array_namespace__().reshape(tensor, tuple(shape))
    raise TypeError(f"the op returns a reshaped argument, but a {type(tensor).__name__} has no reshape")
