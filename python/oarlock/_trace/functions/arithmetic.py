"""Functions of each element, with PyTorch's rules for broadcasting and dtypes. Paddle's agree where it has any."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ... import TraceError
from ..._dtypes import DType
from ..small_kernels import launch_map
from ..state import current
from ..tensor import TracedTensor, allocate
from .allocation import dtype_for, like, number
from .copying import apart_from, astype, broadcast, check_writable, clone, is_same, write
from .table import supports

arithmetic = functools.partial(supports, "Arithmetic")

_COMPARISONS = ("eq", "ne", "lt", "le")
_OF_FLOATS = ("div", "pow", "sqrt", "rsqrt", "exp", "exp2", "log", "log2", "sin", "cos", "tanh", "sigmoid")
_OF_INTEGERS = ("floordiv", "mod", "and", "or", "xor", "invert")
# Autocast computes these in float32.
_WIDENED = ("pow", "rsqrt", "exp", "log", "log2", "add reduction", "mean reduction", "cumsum reduction")
_SIGNED = ("int8", "int16", "int32", "int64")

# The gradient of each operand, from that of the result, the result and the operands.
_GRADIENTS: dict[str, Callable[..., list[Any]]] = {
    "add": lambda grad, out, a, b: [grad, clone(grad)],
    "sub": lambda grad, out, a, b: [grad, -grad],
    "mul": lambda grad, out, a, b: [grad * b, grad * a],
    "div": lambda grad, out, a, b: [grad / b, -grad * out / b],
    "where": lambda grad, out, a, b, mask: [compute("where", grad, 0, mask), compute("where", 0, grad, mask), None],
    "neg": lambda grad, out, a: [-grad],
    "exp": lambda grad, out, a: [grad * out],
    "log": lambda grad, out, a: [grad / a],
    "sqrt": lambda grad, out, a: [grad / (2 * out)],
    "rsqrt": lambda grad, out, a: [grad * out / (-2 * a)],
    "tanh": lambda grad, out, a: [grad * (1 - out * out)],
    "sigmoid": lambda grad, out, a: [grad * out * (1 - out)],
}


def _category(dtype: DType) -> int:
    return 2 if dtype.is_floating_point else int(dtype != "bool")


def promoted(first: DType, second: DType) -> DType:
    if first == second or _category(first) != _category(second):
        return max(first, second, key=_category)
    narrow, wide = sorted((first, second), key=lambda it: (it.itemsize, it in _SIGNED))
    if narrow == "uint8" and wide in _SIGNED:
        return DType("int16") if wide == "int8" else wide
    if (narrow.itemsize == 1 and narrow.is_floating_point) or "uint" in narrow + wide:
        raise TypeError(f"{first} and {second} have no common dtype")
    return DType("float32") if narrow.itemsize == wide.itemsize else wide


def result_dtype(operands: Sequence[Any]) -> DType:
    """A number counts only if it is of a higher category than every tensor, and so does a tensor with no axes."""
    result = None
    for rank in 2, 1, 0:
        peers = [it for it in operands if (1 + bool(it.ndim) if type(it) is TracedTensor else 0) == rank]
        if peers and (result is None or _category(result) < 2):
            found = functools.reduce(promoted, map(dtype_for, peers))
            result = found if result is None or _category(found) > _category(result) else result
    assert result
    return result


def working_dtype(dtype: DType) -> DType:
    if dtype.is_floating_point:
        return dtype if dtype.itemsize >= 4 else DType("float32")
    return DType("int8") if dtype == "bool" else dtype


def check_autocast(name: str, dtype: DType) -> None:
    trace = current()
    if name in _WIDENED and dtype in ("float16", "bfloat16") and trace.dialect.is_autocast(trace):
        raise TraceError(f"autocast may change the dtype of this {name}; cast its operand to float32 first")


def common_shape(shapes: Sequence[Sequence[Any]]) -> list[Any]:
    sizes: list[Any] = []
    for axis in range(-max(map(len, shapes)), 0):
        size = 1
        for other in (it[axis] for it in shapes if len(it) >= -axis):
            if is_same(size, 1) or not (is_same(other, 1) or is_same(other, size) or other == size or size != 1):
                size = other
        sizes.append(size)
    return sizes


def compute(name: str, *operands: Any, out: TracedTensor | None = None) -> TracedTensor:
    """`name` is one of `map_elements`. The third operand is a mask."""
    dtype = result_dtype(operands[:2])
    if name in _OF_FLOATS and not dtype.is_floating_point:
        dtype = dtype_for(0.0)
    if name in _OF_INTEGERS and dtype.is_floating_point:
        raise TraceError(f"`{name}` can be traced only on integers")
    check_autocast(name, dtype)
    working = dtype if name in ("invert", "where") else working_dtype(dtype)
    tensors = [it for it in operands if type(it) is TracedTensor]
    result = DType("bool") if name in _COMPARISONS else dtype
    # A number is compared as the tensor would hold it, and a tensor is rounded to the common dtype.
    if working != dtype and dtype.is_floating_point:
        operands = tuple(_rounded(it, dtype, name) for it in operands)
    if out is None:
        sizes = common_shape([it.sizes for it in tensors])
        passed = [broadcast(it, sizes) if type(it) is TracedTensor else it for it in operands]
        models = [it for it in passed if type(it) is TracedTensor]
        out = allocate(sizes, result) if all(it.is_row_major for it in tensors) else like(models, result)
        gradients = _GRADIENTS.get(name)
        out.trace.record(passed, [out], gradients and (lambda grad: gradients(grad, out, *passed)), name)
    else:
        check_writable(out, f"{name}_()")
        if _category(result) > _category(out.element):
            raise TypeError(f"a result of {result} cannot be written to a tensor of {out.element}")
        out.trace.refuse_gradient(out, "a write in place", *operands)
        passed = [apart_from(out, it) for it in operands]
    return launch_map(name, out, [it if type(it) is TracedTensor else number(it, working) for it in passed], working)


def _rounded(operand: Any, dtype: DType, name: str) -> Any:
    if type(operand) is TracedTensor:
        return (
            operand
            if operand.element == "bool" or not (operand.ndim or name in _COMPARISONS)
            else astype(operand, dtype)
        )
    return write(allocate([], dtype), operand) if name in _COMPARISONS else operand


def _register_unary(name: str, names: str) -> None:
    arithmetic(names)(lambda x: compute(name, x))
    arithmetic(f"x.{names.split()[0]}_")(lambda x: compute(name, x, out=x))


def _register_binary(name: str, names: str, operator: str) -> None:
    def scaled(y: Any, alpha: Any) -> Any:
        return y if is_same(alpha, 1) else y * alpha

    def in_place(x: TracedTensor, y: Any, *, alpha: Any = 1) -> TracedTensor:
        return compute(name, x, scaled(y, alpha), out=x)

    arithmetic(f"{names} x.__{operator}__")(lambda x, y, *, alpha=1: compute(name, x, scaled(y, alpha)))
    arithmetic(f"x.__r{operator}__")(lambda x, y: compute(name, y, x))
    arithmetic(" ".join(f"x.{it}_" for it in names.split()[:2]))(in_place)
    # Paddle has no operators in place: `x += y` makes a new tensor.
    arithmetic(f"x.__i{operator}__")(
        lambda x, y: compute(name, x, y) if x.trace.dialect.name == "paddle" else in_place(x, y)
    )


for _name in "abs", "sqrt", "rsqrt", "exp", "exp2", "log", "log2", "sin", "cos", "tanh":
    _register_unary(_name, _name)
_register_unary("neg", "neg x.__neg__")
_register_unary("invert", "bitwise_not x.__invert__")
_register_unary("sigmoid", "sigmoid *.nn.functional.sigmoid")
_register_binary("add", "add", "add")
_register_binary("sub", "sub subtract", "sub")
_register_binary("mul", "mul multiply", "mul")
_register_binary("div", "div divide true_divide", "truediv")
_register_binary("floordiv", "floor_divide", "floordiv")
_register_binary("mod", "remainder", "mod")
for _name in "and", "or", "xor":
    _register_binary(_name, f"bitwise_{_name}", _name)
    arithmetic(f"logical_{_name}")(functools.partial(lambda name, x, y: compute(name, x != 0, y != 0), _name))

arithmetic("x.__abs__")(lambda x: compute("abs", x))
arithmetic("x.__pos__")(lambda x: x)
arithmetic("eq paddle.equal x.__eq__")(lambda x, y: compute("eq", x, y))
arithmetic("ne not_equal x.__ne__")(lambda x, y: compute("ne", x, y))
arithmetic("lt less_than x.__lt__")(lambda x, y: compute("lt", x, y))
arithmetic("le less_equal x.__le__")(lambda x, y: compute("le", x, y))
arithmetic("gt greater_than x.__gt__")(lambda x, y: compute("lt", y, x))
arithmetic("ge greater_equal x.__ge__")(lambda x, y: compute("le", y, x))
arithmetic("logical_not")(lambda x: x == 0)
arithmetic("isnan")(lambda x: x != x)
arithmetic("isfinite")(lambda x: x - x == 0)
arithmetic("maximum")(lambda x, y: compute("maximum", x, y))
arithmetic("minimum")(lambda x, y: compute("minimum", x, y))
arithmetic("square")(lambda x: x * x)
arithmetic("reciprocal")(lambda x: 1 / x)
arithmetic("floor")(lambda x: compute("floor", x) if x.element.is_floating_point else clone(x))
arithmetic("ceil")(lambda x: compute("ceil", x) if x.element.is_floating_point else clone(x))


@arithmetic("*.nn.functional.silu")
def silu(x: TracedTensor, inplace: bool = False) -> TracedTensor:
    wide = astype(x, working_dtype(x.element))
    result = astype(compute("mul", wide, compute("sigmoid", wide)), x.element)
    return write(x, result) if inplace else result


@arithmetic("pow x.__pow__")
def power(x: Any, y: Any) -> TracedTensor:
    if type(y) is int and y == 2:
        check_autocast("pow", x.element)
        return compute("mul", x, x)
    if not result_dtype([x, y]).is_floating_point:
        raise TraceError("the only power of integers that can be traced is the square")
    return compute("pow", x, y)


arithmetic("x.__rpow__")(lambda x, y: power(y, x))


@arithmetic("*.where")
def where(condition: TracedTensor, x: Any, y: Any) -> TracedTensor:
    return compute("where", x, y, condition)


@arithmetic("relu *.nn.functional.relu")
def relu(x: TracedTensor, inplace: bool = False) -> TracedTensor:
    result = where(compute("le", x, 0), 0, x)
    return write(x, result) if inplace else result


@arithmetic("masked_fill")
def masked_fill(x: TracedTensor, mask: TracedTensor, value: Any) -> TracedTensor:
    value = astype(value, x.element) if type(value) is TracedTensor else number(value, x.element)
    return where(mask, value, x).contiguous()  # type: ignore[no-any-return]


arithmetic("x.masked_fill_")(lambda x, mask, value: write(x, masked_fill(x, mask, value)))


@arithmetic("clamp clip")
def clamp(x: TracedTensor, min: Any = None, max: Any = None) -> TracedTensor:
    x = x if min is None else compute("maximum", x, min)
    return x if max is None else compute("minimum", x, max)


arithmetic("x.clamp_ x.clip_")(lambda x, min=None, max=None: write(x, clamp(x, min, max)))
arithmetic("x.clamp_min torch.clamp_min")(lambda x, min: clamp(x, min))
arithmetic("x.clamp_max torch.clamp_max")(lambda x, max: clamp(x, None, max))
