"""Fits calls of a Python function, with any signature, to ops whose parameters each have one kind.

A call is flattened to its leaves: tensors, numbers, strings, lists of ints and dtypes. Its template says what kind each
is, and how they are nested. Each template gets an op of its own, an overload, whose parameters are the leaves.
"""

import dataclasses
import enum
import functools
import inspect
import itertools
import numbers
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from . import TraceError
from ._dtypes import DType, dtype_of, is_dtype
from ._frameworks import behind_custom_op
from ._signature import REQUIRED, Parameter, constant_from_json, constant_to_json, declared_kind, make_binder

# A leaf's kind, or a tuple that starts with `tuple`, `list`, `dict`, `record` or `constant`.
Template = Any

_P = inspect.Parameter
_VARIADIC = (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)
_SCALARS = ("bool", "int", "float", "str")
# By class, the kinds of the leaves that are passed on as they are.
_LEAVES: dict[type, str] = {type(None): "none", bool: "bool", int: "int", float: "float", str: "str"}
_dtype_name = functools.lru_cache(256, typed=True)(lambda dtype: str(dtype_of(dtype)))


class _Stored(NamedTuple):
    """A default that a bundle knows only by its text."""

    text: str


class Formal(NamedTuple):
    """A parameter of the function."""

    name: str
    passing: int
    default: Any
    # The kind that its annotation or default suggests, and whether an annotation insists on it.
    kind: str
    is_annotated: bool
    is_optional: bool


class Interface:
    def __init__(self, name: str, formals: Sequence[Formal], options: dict[str, Collection[str]]) -> None:
        """`options` has, for each flag of a `Parameter`, the names that it is set for."""
        self.name, self.formals, self.options = name, tuple(formals), options
        self.signature = inspect.Signature([_P(it.name, it.passing, default=it.default) for it in formals])  # type: ignore[arg-type]
        self.bind = make_binder(name, self.signature)
        self.is_variadic = any(it.passing in _VARIADIC for it in formals)

    @classmethod
    def of(cls, function: Callable[..., Any], name: str, options: dict[str, Collection[str]]) -> "Interface":
        parameters = list(inspect.signature(wrapped := written_function(function)).parameters.values())
        if wrapped is not function and _takes_context(function):
            del parameters[: parameters[0].kind != _P.VAR_POSITIONAL]
        formals = [Formal(it.name, it.kind, it.default, *declared_kind(it)) for it in parameters]
        interface = cls(name, formals, options)
        tensors = [it.name for it in formals if it.kind == "tensor"]
        if not tensors:
            raise TypeError(
                f"{name} needs a tensor parameter, which says where it runs and what kind of tensor to return"
            )
        unknown = sorted({it for names in options.values() for it in names} - {*tensors})
        if unknown and not any(it.passing == _P.VAR_KEYWORD for it in formals):
            raise TypeError(f"{name} has no tensor parameter {unknown[0]!r}; it has {', '.join(tensors)}")
        if both := sorted({*options["strided"]} & {*options["channels_last"]}):
            raise TypeError(f"{name}: {both[0]} cannot be both strided and channels_last; the first takes any layout")
        return interface

    def declared(self) -> tuple[Parameter, ...] | None:
        """The parameters of the likeliest overload, if they can be the function's own."""
        has_object = any(
            it.kind == "tensor" and it.default is not None and it.default is not REQUIRED for it in self.formals
        )
        if self.is_variadic or has_object:
            return None
        parameters = []
        for it in self.formals:
            parameter = self._parameter(it.name, it.name, it.kind, it.is_optional, it.passing == _P.KEYWORD_ONLY)
            has_value = it.default is not REQUIRED and it.default is not None
            parameters.append(
                dataclasses.replace(parameter, default=parameter.convert(it.default) if has_value else it.default)
            )
        return tuple(parameters)

    def _parameter(self, name: str, owner: str, kind: str, is_optional: bool, is_keyword: bool) -> Parameter:
        flags = {flag: kind == "tensor" and (owner in names or name in names) for flag, names in self.options.items()}
        return Parameter(name, kind, is_optional, is_keyword, default=REQUIRED, **flags)

    def flatten(
        self, bound: Sequence[Any], constants: dict[str, Any] | None = None
    ) -> tuple[Template, tuple[Any, ...]]:
        """`constants` gains the objects that the template names."""
        leaves: list[Any] = []
        template = []
        for formal, value in zip(self.formals, bound, strict=True):
            if kind := _LEAVES.get(type(value)):
                leaves.append(value)
            elif formal.is_annotated and formal.kind == "ints" and isinstance(value, tuple | list):
                kind = "ints"
                leaves.append(value)
            else:
                kind = _flatten(value, leaves, constants, formal.passing != _P.VAR_POSITIONAL)
            template.append(kind)
        return tuple(template), tuple(leaves)

    def canonical(self, template: Template) -> Template:
        """That of the overload that takes the call. `None` passes for any leaf."""
        return tuple(_canonical(node, formal) for node, formal in zip(template, self.formals, strict=True))

    def is_declared(self, template: Template) -> bool:
        pairs = zip(self.formals, template, self.canonical(template), strict=True)
        return all(it.kind == canonical and (given != "none" or it.is_optional) for it, given, canonical in pairs)

    def parameters(self, template: Template) -> tuple[Parameter, ...]:
        found: dict[str, Parameter] = {}
        for formal, node in zip(self.formals, template, strict=True):
            for name, kind in _named_leaves(node, "" if formal.passing == _P.VAR_KEYWORD else formal.name):
                while name in found:
                    name += "_"
                found[name] = self._parameter(name, formal.name, "str" if kind == "dtype" else kind, True, False)
        return tuple(found.values())

    def describe(self, template: Template) -> str:
        return f"({', '.join(f'{it.name}: {node}' for it, node in zip(self.formals, template, strict=True))})"

    def call(self, function: Callable[..., Any], bound: Sequence[Any]) -> Any:
        call = inspect.BoundArguments(self.signature, dict(zip(self.signature.parameters, bound, strict=True)))
        # A bound method of a class would miss the tracer's replacement for it.
        is_apply = written_function(function) is not function and getattr(function, "__name__", "") == "apply"
        return (function.__self__.apply if is_apply else function)(*call.args, **call.kwargs)  # type: ignore[attr-defined]

    def to_json(self) -> dict[str, Any]:
        def default(value: Any) -> object:
            template, leaves = flatten_value(value)
            is_plain = "tensor" not in (kind for _, kind in _named_leaves(template, ""))
            return (
                [template, list(map(constant_to_json, leaves))] if is_plain and "record" not in str(template) else None
            )

        formals = [it._replace(default=None if it.default is REQUIRED else default(it.default)) for it in self.formals]
        return {"name": self.name, "formals": formals, "options": {key: sorted(it) for key, it in self.options.items()}}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Interface":
        def default(template: Template, leaves: list[Any]) -> Any:
            return unflatten(template, map(constant_from_json, leaves), _Stored, DType, [])

        formals = [Formal(*it) for it in stored["formals"]]
        return cls(
            stored["name"],
            [it._replace(default=default(*it.default) if it.default else REQUIRED) for it in formals],
            stored["options"],
        )


def flatten_value(value: Any) -> tuple[Template, list[Any]]:
    leaves: list[Any] = []
    return _flatten(value, leaves, None), leaves


def written_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """The `forward` behind an autograd function's `apply`, or a module's, or the function of PyTorch's custom op."""
    owner = getattr(function, "__self__", None)
    is_apply = getattr(function, "__name__", "") == "apply" and isinstance(owner, type)
    written: Callable[..., Any] = behind_custom_op(getattr(owner if is_apply else function, "forward", function))
    return written


def _takes_context(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    setters = [it for it in getattr(owner, "__mro__", ()) if "setup_context" in vars(it)]
    return owner is not None and all(it.__module__.startswith("torch.autograd") for it in setters)


def _flatten(value: Any, leaves: list[Any], constants: dict[str, Any] | None, may_be_ints: bool = True) -> Template:
    kind = type(value)
    if leaf := _LEAVES.get(kind):
        leaves.append(value)
        return leaf
    if kind is dict and all(type(key) is str for key in value):
        return "dict", tuple(value), *[_flatten(item, leaves, constants) for item in value.values()]
    if issubclass(kind, tuple | list) and not hasattr(kind, "_fields"):
        if may_be_ints and all(_leaf_kind(item) == "int" for item in value):
            leaves.append(value)
            return "ints"
        return "list" if issubclass(kind, list) else "tuple", *[_flatten(item, leaves, constants) for item in value]
    if leaf := _leaf_kind(value):
        leaves.append(_dtype_name(str(value) if isinstance(value, str) else value) if leaf == "dtype" else value)
        return leaf
    is_frozen = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
    if kind is not _Stored and (is_frozen or issubclass(kind, tuple)):
        names = tuple(it.name for it in dataclasses.fields(value) if it.init) if is_frozen else value._fields
        return (
            "record",
            _constant(kind, constants),
            names,
            *[_flatten(getattr(value, it), leaves, constants) for it in names],
        )
    return "constant", _constant(value, constants)


def _leaf_kind(value: Any) -> str | None:
    kind = type(value)
    if leaf := _LEAVES.get(kind):
        return leaf
    if isinstance(value, enum.Enum):
        return None
    # A kernel can take Triton's dtypes as they are.
    if isinstance(value, DType) or (is_dtype(value) and not kind.__module__.startswith("triton")):
        return (
            "dtype"
            if isinstance(value, type) or (not isinstance(value, numbers.Number) and kind.__name__ != "bool")
            else _number_kind(value)
        )
    if hasattr(kind, "__dlpack__") or (hasattr(value, "shape") and hasattr(value, "dtype")):
        return _LEAVES.setdefault(kind, "tensor")
    return _number_kind(value)


def _number_kind(value: Any) -> str | None:
    """Symbols count, Oarlock's and PyTorch's."""
    name: str = value.__class__.__name__.lower().removeprefix("sym")
    if name in _SCALARS:
        return name
    return "int" if isinstance(value, numbers.Integral) else "float" if isinstance(value, numbers.Real) else None


def _constant(value: Any, constants: dict[str, Any] | None) -> str:
    """A text that no other value has, and that is the same in another process if the value can be."""
    kind = type(value)
    if kind is _Stored:
        return str(value.text)
    if kind.__name__ in ("device", "Place", "CPUPlace", "CUDAPlace") and kind.__module__.startswith(
        ("torch", "paddle")
    ):
        return "device"
    if isinstance(value, enum.Enum) or is_dtype(value) or kind.__name__ == "memory_format":
        text = f"{kind.__module__}.{kind.__qualname__} {value!r}"
    else:
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
        is_named = getattr(sys.modules.get(str(module)), name, None) is value
        text = f"{module}.{name}" if is_named else f"a {kind.__name__} at {id(value):#x}"
    if constants is not None:
        constants[text] = value
    return text


def _canonical(node: Template, formal: Formal | None) -> Template:
    declared = formal.kind if formal and formal.passing not in _VARIADIC else "tensor"
    if type(node) is not str:
        head = _HEADS[node[0]]
        return *node[:head], *(_canonical(item, None) for item in node[head:])
    is_insisted = formal and formal.is_annotated and node != "dtype"
    return declared if node == "none" or is_insisted or (declared, node) == ("float", "int") else node


# How many items come before the children.
_HEADS = {"tuple": 1, "list": 1, "dict": 2, "record": 3, "constant": 2}


def _named_leaves(node: Template, name: str) -> Iterator[tuple[str, str]]:
    if type(node) is str:
        yield name, node
        return
    head = _HEADS[node[0]]
    for key, child in zip(node[head - 1] if head > 1 else itertools.count(), node[head:], strict=False):
        yield from _named_leaves(
            child, re.sub(r"\W|^(?=\d)", "_", f"{name}_{key}" if name else str(key), flags=re.ASCII)
        )


def accepts(overload: Template, call: Template) -> bool:
    """Whether an overload can take a call whose own is missing from a bundle."""
    if type(overload) is str or type(call) is str:
        return type(overload) is str and (call in (overload, "none") or (overload, call) == ("float", "int"))
    return len(overload) == len(call) and all(map(accepts, overload, call))


def as_template(stored: Any) -> Template:
    return tuple(map(as_template, stored)) if isinstance(stored, list) else stored


def unflatten(
    node: Template, leaves: Iterator[Any], constant: Callable[[str], Any], dtype: Callable[[str], Any], made: list[Any]
) -> Any:
    """`made` gains each list and dict."""
    if type(node) is str:
        leaf = next(leaves)
        return dtype(leaf) if node == "dtype" and leaf is not None else leaf
    children = [unflatten(child, leaves, constant, dtype, made) for child in node[_HEADS[node[0]] :]]
    if node[0] in ("constant", "record"):
        return (
            constant(node[1])(**dict(zip(node[2], children, strict=True))) if node[0] == "record" else constant(node[1])
        )
    if node[0] == "tuple":
        return tuple(children)
    made.append(children if node[0] == "list" else dict(zip(node[1], children, strict=True)))
    return made[-1]


class Overload:
    """The function of an overload's op. It takes the leaves, and calls the user's."""

    def __init__(
        self, function: Callable[..., Any], interface: Interface, template: Template, constants: dict[str, Any]
    ) -> None:
        self.__wrapped__, self.__doc__ = written_function(function), function.__doc__
        self.fn, self.value, self.constants = function, repr(template), constants
        self._interface, self._template = interface, template

    def __call__(self, *leaves: Any) -> Any:
        from ._trace.state import current

        trace, remaining = current(), iter(leaves)
        made: list[Any] = []

        def constant(text: str) -> Any:
            return trace.dialect.device(trace) if text == "device" else self.constants[text]

        bound = [
            unflatten(it, remaining, constant, lambda it: trace.dialect.dtype(DType(it)), made) for it in self._template
        ]
        before = [list(map(id, it.values() if type(it) is dict else it)) for it in made]
        try:
            results = self._interface.call(self.fn, bound)
        except AttributeError as error:
            for formal, value in zip(self._interface.formals, bound, strict=True):
                if value is None and f"{error}".startswith("'NoneType'") and not formal.is_optional:
                    raise TypeError(
                        f"{self._interface.name}: {formal.name} must be a {formal.kind}, not None"
                    ) from error
            raise
        if before != [list(map(id, it.values() if type(it) is dict else it)) for it in made]:
            raise TraceError(
                f"{self._interface.name} changes a list or dict that it is given, which its caller would not see"
            )
        return results
