"""Turns the text of a formula into a Triton function, and its tensors into that function's operands.

A formula is Python: `t = y + a; t * sigmoid(t)`. The kernel supplies `y` and `z`, and `a` to `j` are tensors that
broadcast. Kernels see a result as rows and columns, and give the function each row's index along every other axis.
"""

import ast
import functools
import hashlib
import linecache
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor, show
from ._functions import FUNCTIONS

OPERANDS = "abcdefghij"
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


@triton.jit
def load_operand(operand: tl.tuple, position: tl.tuple, column: tl.tensor, mask: tl.tensor) -> tl.tensor:
    pointer, strides = operand[0], operand[1]
    for axis in tl.static_range(len(strides)):
        pointer += position[len(position) - len(strides) + axis] * strides[axis]
    return tl.load(pointer + column * operand[2] + tl.zeros(mask.shape, tl.int64), mask, other=0).to(tl.float32)


@triton.jit
def unravel(row: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    """The index along each axis. `sizes` has all the axes but the first."""
    position = ()
    for axis in tl.static_range(len(sizes)):
        position = (row % sizes[len(sizes) - 1 - axis],) + position  # type: ignore[assignment]  # noqa: RUF005
        row //= sizes[len(sizes) - 1 - axis]
    return (row,) + position  # noqa: RUF005


def _translate(node: ast.expr, names: set[str]) -> str:
    def inner(part: ast.expr) -> str:
        return _translate(part, names)

    match node:
        case ast.Name(name) if name in names:
            return f"_{name}"
        case ast.Name("inf" | "nan" as number) | ast.Constant(int() | float() as number):
            return f"tl.full((), float('{float(number)}'), tl.float32)"
        case ast.Name(name):
            raise ValueError(f"the formula reads {name}, which is not given")
        case ast.UnaryOp(ast.USub(), operand):
            return f"({inner(operand)} * -1.0)"
        case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
            return f"({inner(left)} {_ARITHMETIC[type(operator)]} {inner(right)})"
        case ast.Compare(left, [operator], [right]) if type(operator) in _COMPARISONS:
            return f"({inner(left)} {_COMPARISONS[type(operator)]} {inner(right)}).to(tl.float32)"
        case ast.Call(ast.Name(name), arguments, []) if FUNCTIONS.get(name, (None, -1))[1] == len(arguments):
            return f"{name}({', '.join(map(inner, arguments))})"
    raise ValueError(f"a formula cannot have `{ast.unparse(node)}`; its functions are {', '.join(sorted(FUNCTIONS))}")


@functools.cache
def _compile(text: str, supplied: str, given: str, results: int) -> Any:
    try:
        *assignments, last = ast.parse(text.strip()).body
    except (SyntaxError, ValueError):
        raise ValueError(f"{text!r} is not a formula") from None
    names = {*supplied, *given}
    lines = [f"_{name} = load_operand(operands[{at}], position, column, mask)" for at, name in enumerate(given)]
    for statement in assignments:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                lines.append(f"_{name} = {_translate(value, names)}")
                names.add(name)
            case _:
                raise ValueError(f"`{ast.unparse(statement)}` in a formula must assign to one name")
    parts = [] if not isinstance(last, ast.Expr) else getattr(last.value, "elts", [last.value])
    if len(parts) != results:
        raise ValueError(f"the formula must end in {'an expression' if results == 1 else 'two expressions'}: {text!r}")
    lines.append(f"return {', '.join(f'tl.broadcast_to({_translate(it, names)}, mask.shape)' for it in parts)}")
    source = ["def formula(_y, _z, operands, position, column, mask):\n", *(f"    {line}\n" for line in lines)]

    # Triton reads a function's source through `inspect`, which looks here first.
    file = f"<formula {hashlib.sha256(''.join(source).encode()).hexdigest()[:16]}>"
    linecache.cache[file] = (0, None, source, file)
    scope = {"__name__": __name__, "tl": tl, "load_operand": load_operand} | {k: v[0] for k, v in FUNCTIONS.items()}
    exec(compile("".join(source), file, "exec"), scope)
    return triton.jit(scope["formula"])


def require_cpu() -> None:
    oarlock.require(oarlock.device().kind == "cpu", "the ops of oarlock.ops.cpu run on the CPU only")


def broadcast(*shapes: Sequence[Any]) -> list[Any]:
    """It adds no guard. Whether the shapes do broadcast is checked with their strides."""
    result: list[Any] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = size + (result[axis] - 1) * (size == 1)
    return result


def broadcast_strides(name: str, tensor: Tensor, shape: Sequence[Any]) -> list[Any]:
    message = f"{name} must broadcast to {show(shape)}, but has shape {show(tensor.shape)}"
    oarlock.require(tensor.ndim <= len(shape), message)
    for size, wanted in zip(tensor.shape[::-1], shape[::-1], strict=False):
        oarlock.require((size == 1) | (size == wanted), message)
    return [stride * (size > 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]


def column_step(tensor: Tensor) -> Any:
    """A constant if it can be, since that decides between vector loads, a broadcast and a gather."""
    step = tensor.stride(-1)
    return tl.constexpr(1) if step == 1 else tl.constexpr(2) if step == 2 else step


def bind(text: str, supplied: str, tensors: Sequence[Tensor], shape: Sequence[Any], results: int = 1) -> Any:
    """The function, and its `operands` for a result of this shape."""
    given = {name: tensor for name, tensor in zip(OPERANDS, tensors, strict=False) if tensor is not None}
    operands = []
    for name, tensor in given.items():
        is_known = tensor.dtype in ("float32", "float16", "bfloat16", "bool")
        oarlock.require(is_known, f"{name} must be float32, float16, bfloat16 or bool, not {tensor.dtype}")
        strides = broadcast_strides(name, tensor, shape)
        is_uniform = tensor.ndim == 0 or (tensor.shape[-1] == 1) & (shape[-1] != 1)
        operands.append((tensor, tuple(strides[:-1]), tl.constexpr(0) if is_uniform else column_step(tensor)))
    return _compile(text, supplied, "".join(given), results), tuple(operands)
