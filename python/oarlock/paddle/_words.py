"""Writes the one attribute of each operator, which `shim/call.h` reads. Paddle's own attributes have no None, and round
floats when they are saved.

The first word is the op's key. Then come its arguments and its results:

    c g p   The next input. Its gradient is never wanted, is needed, or may be. `cw`, `cu`: it is written.
    v3,2    The tensor before is passed with these sizes and then strides, not its own.
    o n     A tensor, or an attribute, that is None.
    i b f   An int, a bool, and the bits of a float.
    s l     The bytes of a string, and a list of ints.
    N A1 T  A result that is None, argument 1, or new. In a graph a new one has its type: `Tfloat32:-1,8`.
    W       The type of the next input that is written, in a graph: `Wfloat32:-1,8`.
    H       The dtype of the result before, if the op runs in float16: `Hfloat16`.
    #       The type of the tensor before, in a graph: `#float32[-1,8]`.
    @       A remark.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from .._signature import Parameter, Spec, float_bits

Result = None | int | tuple[Sequence[int], str]


def listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def text(value: str) -> str:
    return f"s{listed(value.encode())}"


def attribute(parameter: Parameter, value: Any) -> str:
    if (value := parameter.convert(value)) is None:
        return "n"
    match parameter.kind:
        case "int":
            return f"i{value:d}"
        case "bool":
            return f"b{value:d}"
        case "float":
            return f"f{float_bits(value)}"
        case "str":
            return text(value)
        case _:
            return f"l{listed(value)}"


def written(spec: Spec, *, is_view: bool) -> str:
    return f"W{spec.dtype}:{listed([1] if is_view else spec.shape)}"


def result(item: Result, *, typed: bool) -> str:
    if item is None:
        return "N"
    if isinstance(item, int):
        return f"A{item}"
    shape, dtype = item
    return f"T{dtype}:{listed(shape)}" if typed else "T"
