"""An op's parameters: read from its function, and kept in a bundle as JSON."""

import dataclasses
import inspect
import operator
import re
import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any

REQUIRED: Any = inspect.Parameter.empty

_KINDS = {bool: "bool", int: "int", float: "float", str: "str", list: "ints", tuple: "ints"}


@dataclasses.dataclass(frozen=True)
class Spec:
    """A tensor with no data. A size of -1 is not known."""

    shape: Sequence[int]
    dtype: str
    element_strides: Sequence[int] | None = None
    # Its address modulo 16.
    misalignment: int = 0
    # Whether the op takes it as it is, with axis 1 innermost.
    is_channels_last: bool = False
    # A backend and a device's number.
    op_device: tuple[str, int] = ("cpu", 0)


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    optional: bool
    keyword_only: bool
    mutated: bool
    strided: bool
    default: Any
    channels_last: bool = False

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"default": None if self.default is REQUIRED else constant_to_json(self.default)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Parameter":
        default: Any = REQUIRED if stored["default"] is None else _constant_from_json(stored["default"])
        return cls(**stored | {"default": default})

    def convert(self, value: Any) -> Any:
        """An attribute as the type that a trace takes."""
        if value is None and self.optional:
            return None
        if getattr(value, "requires_grad", False):
            raise TypeError(f"{self.name} is an attribute, so it cannot be a tensor that needs a gradient")
        try:
            if self.kind == "ints":
                return [operator.index(item) for item in value]
            if self.kind == "int":
                return operator.index(value)
            if self.kind == "float" and not isinstance(value, str):
                return float(value)
            if self.kind == "bool" and value in (False, True):
                return bool(value)
            if self.kind == "str" and isinstance(value, str):
                return str(value)
        except TypeError:
            pass
        raise TypeError(f"{self.name} must be of type {self.annotation}, not {value!r}")

    @property
    def annotation(self) -> str:
        return {"tensor": "Tensor", "ints": "list[int]"}.get(self.kind, self.kind) + " | None" * self.optional


def float_bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def from_float_bits(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


def constant_to_json(value: Any) -> object:
    if value is None:
        return "none"
    return {_KINDS[type(value)]: float_bits(value) if isinstance(value, float) else value}


def _constant_from_json(stored: Any) -> object:
    if stored == "none":
        return None
    ((kind, value),) = stored.items()
    return from_float_bits(value) if kind == "float" else value


def read_parameters(
    function: Callable[..., Any],
    name: str,
    mutates: Collection[str],
    strided: Collection[str],
    channels_last: Collection[str],
) -> tuple[Parameter, ...]:
    parameters = []
    for given in inspect.signature(function).parameters.values():
        if given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
            raise TypeError(f"{name}: an op's parameters must each have a name, so it cannot take {given}")
        kind, optional = _kind(given)
        is_keyword = given.kind == given.KEYWORD_ONLY
        parameter = Parameter(
            given.name,
            kind,
            optional,
            is_keyword,
            given.name in mutates,
            given.name in strided,
            None,
            given.name in channels_last,
        )
        default = given.default
        if default is not REQUIRED and default is not None:
            if kind == "tensor":
                raise TypeError(f"{name}: the default of {given.name} must be a number, string, list of ints or None")
            default = parameter.convert(default)
        parameters.append(dataclasses.replace(parameter, default=default))
    tensors = [parameter.name for parameter in parameters if parameter.kind == "tensor"]
    if not tensors:
        raise TypeError(f"{name} needs a tensor parameter, which says where it runs and what kind of tensor to return")
    if unknown := sorted({*mutates, *strided, *channels_last} - {*tensors}):
        raise TypeError(f"{name} has no tensor parameter {unknown[0]!r}; it has {', '.join(tensors)}")
    if both := sorted({*strided} & {*channels_last}):
        raise TypeError(f"{name}: {both[0]} cannot be both strided and channels_last; the first takes any layout")
    return tuple(parameters)


def _kind(parameter: inspect.Parameter) -> tuple[str, bool]:
    """Annotations are read as text, since they may be strings that name what is not imported."""
    annotation = parameter.annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    words = {word.rpartition(".")[2].lower() for word in re.findall(r"[\w.]+", text)}
    optional = parameter.default is None or bool(words & {"none", "optional", "nonetype"})
    words -= {"none", "optional", "nonetype", "union", ""}
    if words & {"list", "tuple", "sequence"} and words <= {"list", "tuple", "sequence", "int"}:
        return "ints", optional
    if words and words <= {"bool", "int", "float"}:
        return next(kind for kind in ("float", "int", "bool") if kind in words), optional
    return ("str" if words == {"str"} else _KINDS.get(type(parameter.default), "tensor")), optional


def python_signature(parameters: Sequence[Parameter]) -> str:
    """Defaults are named `_defaults[i]`."""
    words: list[str] = []
    for index, parameter in enumerate(parameters):
        if not parameter.name.isidentifier():
            raise ValueError(f"{parameter.name!r} is no name for a parameter")
        words += ["*"] * (parameter.keyword_only and "*" not in words)
        words.append(parameter.name + f"=_defaults[{index}]" * (parameter.default is not REQUIRED))
    return ", ".join(words)


def make_binder(name: str, parameters: Sequence[Parameter]) -> Callable[..., tuple[Any, ...]]:
    """Python's own binding is several times as fast as any other, and has the errors that users know."""
    scope: dict[str, Any] = {"_defaults": [parameter.default for parameter in parameters]}
    values = "".join(f"{parameter.name}, " for parameter in parameters)
    source = f"def bind({python_signature(parameters)}): return ({values})"
    # Paddle's SOT leaves alone the code that comes from this folder.
    exec(compile(source, f"{__file__}.binder", "exec"), scope)
    bind: Callable[..., tuple[Any, ...]] = scope["bind"]
    bind.__name__ = bind.__qualname__ = name
    return bind
