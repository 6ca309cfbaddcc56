"""The object behind `@oarlock.op` and `oarlock.load`, which passes each call on by the kind of its tensors."""

import functools
import hashlib
import importlib
import inspect
import itertools
import json
import re
import sys
import weakref
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, overload

from . import _native
from ._frameworks import is_built_in, pytorch
from ._opaque import OpaqueToPaddle
from ._signature import REQUIRED, Parameter, make_binder, read_parameters
from ._trace.watches import States

Caller = Callable[["Op", tuple[Any, ...]], list[Any]]

# The module whose `call` takes each kind of tensor, by where one of its classes is defined.
_MODULES = {
    "oarlock._trace": "oarlock._trace.nested",
    "oarlock._gpu.array": "oarlock._gpu.array",
    "numpy": "oarlock._numpy",
    "torch": "oarlock.torch._call",
    "paddle": "oarlock.paddle._call",
}
_callers: dict[type, Caller] = {}
# By the class of a call's first argument, native code that does all the rest of `Op.__call__`.
shortcuts: dict[type, Callable[["Op", tuple[Any, ...], dict[str, Any]], Any]] = {}

# Graphs that PyTorch captures cannot hold an op, and would make a number symbolic.
by_id: weakref.WeakValueDictionary[str, "Op"] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Op(OpaqueToPaddle):
    """An operator. Call it as its function, with NumPy, PyTorch or Paddle tensors."""

    def __init__(self, name: str, parameters: tuple[Parameter, ...], function: Callable[..., Any] | None) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"an op's name must be an ASCII identifier, not {name!r}; give one with name=")
        self._bind = make_binder(name, parameters)
        defaults = {it.name: it.default for it in parameters if it.default is not REQUIRED}
        positional = sum(not it.keyword_only for it in parameters)
        self._binder = _native.Binder([it.name for it in parameters], positional, defaults)
        for field in ("__module__", "__doc__"):
            setattr(self, field, getattr(function, field, None))
        self.__module__ = self.__module__ or "oarlock"  # Paddle's SOT fails on None.
        self.__signature__ = inspect.signature(function or self._bind)
        self.name = self.__name__ = self.__qualname__ = name
        self._pickled_name: str = getattr(function, "__qualname__", name)
        self._parameters = parameters
        self._function = function
        self._tensors = tuple(index for index, parameter in enumerate(parameters) if parameter.kind == "tensor")
        self._mutated = tuple(index for index in self._tensors if parameters[index].mutated)
        self._backward: Op | None = None
        self._backward_sources: list[tuple[str, int]] = []
        # Of a loaded op's bundle.
        self._path: Path | None = None
        self._bundle = b""
        self._id = f"{name} {next(_numbers)}"
        by_id[self._id] = self
        self._states = States() if function and not is_built_in(function) else None
        self._name_in_graphs = _native.Probe(functools.partial(_name_in_graphs, self._id))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # PyTorch's tracer reads this code, and answers the last question itself. "torch" may be Paddle's proxy.
        if (dynamo := sys.modules.get("torch._dynamo")) is not None and dynamo.torch.compiler.is_dynamo_compiling():
            from .torch._capture import call_in_graph

            arguments = self._bind(*args, **kwargs)
            results = call_in_graph(self._id if self._states is None else self._name_in_graphs.value, *arguments)
        else:
            shortcut = shortcuts.get(type(args[0])) if args and self._tensors[0] == 0 else None
            if shortcut and (result := shortcut(self, args, kwargs)) is not NotImplemented:
                return result
            arguments = self._bind(*args, **kwargs)
            results = (_callers.get(type(arguments[self._tensors[0]])) or self._find_caller(arguments))(self, arguments)
        return results[0] if len(results) == 1 else tuple(results) or None

    def __repr__(self) -> str:
        return f"<oarlock op {self.name}{self.__signature__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickled by name if it is a decorated function, and otherwise by what it was made of."""
        from ._load import from_contents

        found: object = sys.modules.get(self.__module__)
        for name in self._pickled_name.split("."):
            found = getattr(found, name, None)
        if self._function is None:
            recipe: tuple[Any, ...] = from_contents, (self._bundle, self._path, self.name)
        elif found is self:
            return self._pickled_name
        else:
            recipe = _from_function, (self.name, [it.to_json() for it in self._parameters], self._function)
        return *recipe, self._backward, None, None, Op.backward

    def __copy__(self) -> "Op":
        return self

    def __deepcopy__(self, memo: object) -> "Op":
        return self

    def backward(self, function: "Op | Callable[..., Any]") -> "Op":
        """Attaches the op that computes this one's gradients, and returns it."""
        backward = function if isinstance(function, Op) else op(function)
        if self._mutated or backward._mutated:
            raise TypeError(f"{self.name} cannot have a backward op, since one of the two writes in place")
        self._backward_sources = [self._source_of(backward, parameter) for parameter in backward._parameters]
        self._backward = backward
        return backward

    def _source_of(self, backward: "Op", wanted: Parameter) -> tuple[str, int]:
        for index, parameter in enumerate(self._parameters):
            if parameter.name == wanted.name and parameter.kind != wanted.kind:
                raise TypeError(
                    f"{backward.name}: annotate {wanted.name} as {parameter.annotation}, like {self.name}'s"
                )
            if parameter.name == wanted.name:
                return "argument", index
        if (match := re.fullmatch(r"(grad|out)(\d*)", wanted.name)) and wanted.kind == "tensor":
            return match[1], int(match[2] or 0)
        raise TypeError(
            f"{backward.name}: {wanted.name} is neither a parameter of {self.name}, nor grad, out, grad1 or the like"
        )

    def _find_caller(self, arguments: tuple[Any, ...]) -> Caller:
        index = next((index for index in self._tensors if arguments[index] is not None), self._tensors[0])
        kind = type(arguments[index])
        if caller := _callers.get(kind):
            return caller
        for package, module in _MODULES.items():
            if any(f"{ancestor.__module__}.".startswith(f"{package}.") for ancestor in kind.__mro__):
                if package == "torch" and not pytorch():
                    raise TypeError(
                        f"{self.name} cannot take PyTorch's tensors while Paddle's compat mode hides PyTorch"
                    )
                found: Caller = importlib.import_module(module).call
                return _callers.setdefault(kind, found)
        name = self._parameters[index].name
        advice = f"; if it is an attribute, annotate it, as in `{name}: {kind.__name__}`"
        advice *= kind in (bool, int, float, str)
        raise TypeError(f"{self.name}: {name} must be a NumPy, PyTorch or Paddle tensor, not {kind.__name__}{advice}")

    def _signature_json(self) -> dict[str, Any]:
        return {"name": self.name, "parameters": [parameter.to_json() for parameter in self._parameters]}

    @functools.cached_property
    def _native(self) -> "_native.Op":
        """A loaded op has its own set."""
        from ._jit import Jit, tuning_file

        assert self._function
        jit = Jit(self.name, self._parameters, self._function, self._states)
        return _native.Op.traced(json.dumps(self._signature_json()), jit, tuning_file(self.name))

    @functools.cached_property
    def _checksum(self) -> str:
        """Of a loaded op's bundle."""
        return hashlib.sha256(self._bundle).hexdigest()

    def _infer(self, arguments: tuple[Any, ...]) -> list[Any]:
        """For each result, `None`, the index of an in-place argument, or a shape and a dtype. -1 is not known."""
        return self._native.infer(tuple(arguments))


def _name_in_graphs(op_id: str) -> str:
    from .torch._capture import name_in_graphs

    return name_in_graphs(op_id)


def _from_function(name: str, parameters: list[dict[str, Any]], function: Callable[..., Any]) -> Op:
    return Op(name, tuple(map(Parameter.from_json, parameters)), function)


@overload
def op(function: Callable[..., Any], /) -> Op: ...
@overload
def op(
    *,
    mutates: Collection[str] = (),
    strided: Collection[str] = (),
    channels_last: Collection[str] = (),
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Op]: ...
def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    mutates: Collection[str] = (),
    strided: Collection[str] = (),
    channels_last: Collection[str] = (),
    name: str | None = None,
) -> Op | Callable[[Callable[..., Any]], Op]:
    """Makes an operator of a function that allocates tensors and launches Triton kernels.

    `mutates` names the tensors that it writes in place, `strided` those whose strides it passes on, and
    `channels_last` those that it can also take in PyTorch's format of that name.
    """

    def decorate(function: Callable[..., Any]) -> Op:
        if hasattr(function, "arg_names"):
            raise TypeError("@oarlock.op goes on the function that launches a kernel, not on the kernel")
        title = name or str(getattr(function, "__name__", ""))
        lists = ([names] if isinstance(names, str) else names for names in (mutates, strided, channels_last))
        return Op(title, read_parameters(function, title, *lists), function)

    return decorate if function is None else decorate(function)
