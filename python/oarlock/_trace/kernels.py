"""Turns a kernel's arguments into its types, its constexprs and the operands that a plan passes."""

import numbers
from typing import Any, NamedTuple

import triton.language as tl
from triton import knobs
from triton.runtime.jit import JITCallable, TensorWrapper

from .. import TraceError
from .._backend.options import Options
from .._dtypes import DType, dtype_of
from .._kernel import KernelSource, Path, like
from .descriptors import Descriptor, is_descriptor, read_descriptor
from .expr import INT64, Expr
from .kernel_globals import watch_globals
from .numbers import Number, as_float, expr_of, pin, plain, plain_text, split_text, truth, value_of
from .shadow import leaves
from .state import Condition, Place, Role, current
from .tensor import TracedTensor

_INT32 = (-(2**31), 2**31 - 1)
# Masks have 64 bits.
_MASKED_OPERANDS = 64


class Wide(NamedTuple):
    """A number that is passed in 64 bits, and so needs no guard."""

    number: Any


class Operand(NamedTuple):
    path: Path
    # Triton's name, such as `*fp32` or `i64`.
    type: str
    # A pointer's value is its offset in bytes.
    value: Expr
    place: Place | None
    may_be_one: bool
    may_be_aligned: bool
    descriptor: Descriptor | None = None
    tensor: TracedTensor | None = None


class Config(NamedTuple):
    label: str
    kernel: KernelSource
    grid: tuple[Expr, ...]
    operands: list[Operand]
    zeroed: list[Place]

    def mask(self, field: str) -> int:
        return sum(getattr(operand, field) << bit for bit, operand in enumerate(self.operands[:_MASKED_OPERANDS]))


class Launch(NamedTuple):
    name: str
    id: str
    key: list[Expr]
    configs: list[Config]
    # The user's file and line.
    origin: str


def constexpr(value: Any) -> Any:
    """Gives every number in it its value, under a guard."""
    if type(value) is Number:
        return pin(value, Role.CONSTEXPR)
    if isinstance(value, tl.constexpr):
        return constexpr(value.value)
    if isinstance(value, DType):
        return tl.str_to_ty(value.triton_name, None)
    if isinstance(value, str):
        for number in split_text(value, current())[1::2]:
            pin(number, Role.CONSTEXPR)
        return plain_text(value)
    if isinstance(value, TracedTensor):
        raise TraceError("a tensor cannot be a tl.constexpr")
    if isinstance(value, tuple | list):
        items = list(map(constexpr, value))
        return items if isinstance(value, list) else like(value, items)
    return value


def bind(function: Any, named: dict[str, Any], options: dict[str, Any]) -> tuple[KernelSource, list[Operand]]:
    if unknown := sorted(options.keys() - Options.__dataclass_fields__.keys()):
        raise TypeError(f"{function.__name__} has no parameter or launch option {unknown[0]}")
    options = {name: constexpr(value) for name, value in options.items() if value is not None}
    options["debug"] = bool(options.get("debug", function.debug) or knobs.runtime.debug)
    binder = _Binder(function.__name__)
    signature = {param.name: binder.add(param, (param.num,), named[param.name]) for param in function.params}
    paths = [operand.path for operand in binder.operands]
    source = KernelSource(function, signature, binder.constexprs, options, paths)
    if outside := current().outside:
        functions = [function, *(it for it in leaves(list(binder.constexprs.values())) if isinstance(it, JITCallable))]
        source.global_values = [text for it in functions for text in watch_globals(it, outside)]
    return source, binder.operands


class _Binder:
    """Types arguments as Triton's own launch does."""

    def __init__(self, kernel: str) -> None:
        self.kernel = kernel
        self.constexprs: dict[Path, Any] = {}
        self.operands: list[Operand] = []

    def add(self, param: Any, path: Path, value: Any) -> Any:
        """Returns the type."""
        if isinstance(value, Wide):
            is_float = isinstance(number := plain(value.number), float)
            return self._scalar(param, path, number, "fp64" if is_float else "i64", not is_float)
        if param.is_constexpr or value is None or isinstance(value, str | tl.constexpr | tl.dtype | JITCallable):
            self.constexprs[path] = constexpr(value)
            return "constexpr"
        if isinstance(value, tuple):
            return like(value, [self.add(param, (*path, index), item) for index, item in enumerate(value)])
        if isinstance(value, numbers.Real):
            return self._number(param, path, plain(value))
        tensor = tensor_in(value)
        if not isinstance(tensor, TracedTensor) or tensor.trace is not current():
            raise TraceError(f"argument {param.name} of {self.kernel} {_why_not(tensor)}")
        offset = expr_of(tensor.start * tensor.element_size())
        if is_descriptor(value):
            block = constexpr(list(value.block_shape))
            kind, descriptor = read_descriptor(value, block)
            self.operands.append(Operand(path, kind, offset, tensor.location, False, False, descriptor, tensor))
            return kind
        kind = param.annotation_type or "*" + "k" * param.is_const + dtype_of(value.dtype).triton_name
        if not kind.startswith("*"):
            raise TypeError(f"argument {param.name} of {self.kernel} is a tensor, but is annotated {kind}")
        self.operands.append(Operand(path, kind, offset, tensor.location, False, self._may_align(param), None, tensor))
        return kind

    def _may_align(self, param: Any) -> bool:
        return not param.do_not_specialize and not param.do_not_specialize_on_alignment

    def _number(self, param: Any, path: Path, number: Any) -> str:
        kind: str = param.annotation_type
        if kind.startswith("*") or (kind[:1] in ("i", "u") and isinstance(number, float)):
            raise TypeError(f"argument {param.name} of {self.kernel} is {number}, but is annotated {kind}")
        if kind == "u1" or (not kind and isinstance(number, bool)):
            return self._scalar(param, path, truth(number), "u1", False)
        if kind[:2] in ("fp", "bf") or isinstance(number, float):
            return self._scalar(param, path, as_float(number), kind or "fp32", False)
        if kind:
            return self._scalar(param, path, number, kind, False)
        value = value_of(number)
        low, high = (
            (INT64[0], _INT32[0] - 1)
            if value < _INT32[0]
            else (_INT32[1] + 1, INT64[1])
            if value > _INT32[1]
            else _INT32
        )
        if type(number) is Number:
            current().assume(Condition(number.expr, low, high, Role.WIDTH))
        return self._scalar(param, path, number, "i32" if (low, high) == _INT32 else "i64", not param.do_not_specialize)

    def _scalar(self, param: Any, path: Path, number: Any, kind: str, may_be_one: bool) -> str:
        if may_be_one and type(number) is int and number == 1:
            self.constexprs[path] = 1
            return "constexpr"
        may_align = kind[0] in "iu" and kind != "u1" and self._may_align(param)
        self.operands.append(Operand(path, kind, expr_of(number), None, may_be_one, may_align))
        return kind


def tensor_in(value: Any) -> Any:
    """What a descriptor or a `triton.reinterpret` refers to, or else the value itself."""
    return tensor_in(value.base) if isinstance(value, TensorWrapper) or is_descriptor(value) else value


def _why_not(value: object) -> str:
    if hasattr(value, "shape"):
        return "is a tensor from outside the op; make it a parameter, or allocate it inside"
    return f"is a {type(value).__name__}, which a plan cannot pass"
