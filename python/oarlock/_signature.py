"""An op's parameters: read from its function, and kept in a bundle as JSON."""

import dataclasses
import inspect
import operator
import re
import struct
from collections.abc import Callable, Sequence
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
        default: Any = REQUIRED if stored["default"] is None else constant_from_json(stored["default"])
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


def constant_from_json(stored: Any) -> object:
    if stored == "none":
        return None
    ((kind, value),) = stored.items()
    return from_float_bits(value) if kind == "float" else value


def declared_kind(parameter: inspect.Parameter) -> tuple[str, bool, bool]:
    """Its kind, whether an annotation gives that, and whether it may be `None`."""
    # Annotations are read as text, since they may be strings that name what is not imported.
    annotation, default = parameter.annotation, parameter.default
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    words = {word.rpartition(".")[2].lower() for word in re.findall(r"[\w.]+", text)}
    optional = default is None or bool(words & {"none", "optional", "nonetype"})
    words -= {"none", "optional", "nonetype", "union", ""}
    by_default = _KINDS.get(type(default), "tensor")
    if by_default == "ints" and not all(type(item) is int for item in default):
        by_default = "tensor"
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return "tensor", False, False
    if words & {"list", "tuple", "sequence"} and words <= {"list", "tuple", "sequence", "int"}:
        kind = "ints"
    elif words and words <= {"bool", "int", "float"}:
        kind = next(kind for kind in ("float", "int", "bool") if kind in words)
    else:
        kind = "str" if words == {"str"} else ""
    # An annotation that its own default contradicts, as in `eps: int = 1e-5`, says nothing.
    is_consistent = default is None or default is REQUIRED or by_default == kind
    if kind and (
        is_consistent or (by_default == "int" and (kind == "float" or (kind == "bool" and default in (0, 1))))
    ):
        # A bare `list` may hold anything.
        return kind, kind != "ints" or "int" in words, optional
    return by_default, False, optional


def python_signature(parameters: Sequence[Parameter]) -> inspect.Signature:
    passing = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [inspect.Parameter(it.name, passing[it.keyword_only], default=it.default) for it in parameters]
    )


class _Source(str):
    __repr__ = str.__str__


def make_binder(name: str, signature: inspect.Signature) -> Callable[..., tuple[Any, ...]]:
    """Python's own binding is several times as fast as any other, and has the errors that users know."""
    given = list(signature.parameters.values())
    scope: dict[str, Any] = {"_defaults": [parameter.default for parameter in given]}
    written = [
        it if it.default is REQUIRED else it.replace(default=_Source(f"_defaults[{at}]")) for at, it in enumerate(given)
    ]
    source = f"def bind{inspect.Signature(written)}: return ({''.join(f'{it.name}, ' for it in given)})"
    # Paddle's SOT leaves alone the code that comes from this folder.
    exec(compile(source, f"{__file__}.binder", "exec"), scope)
    bind: Callable[..., tuple[Any, ...]] = scope["bind"]
    bind.__name__ = bind.__qualname__ = name
    return bind
