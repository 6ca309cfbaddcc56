"""The object behind `@oarlock.op` and `oarlock.load`, which passes each call on by the kind of its tensors."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import inspect
import itertools
import json
import re
import sys
import typing
import warnings
import weakref
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from . import _native
from ._frameworks import behind_custom_op, is_built_in, pytorch
from ._opaque import OpaqueToPaddle
from ._overloads import Interface, Overload, Template, accepts, written_function
from ._results import nest
from ._routes import add_route, native_callers
from ._signature import REQUIRED, Parameter, make_binder, python_signature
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

# By the class of a tensor that may have symbolic sizes, what gives the numbers among the results in their terms.
_symbolic_nestings: dict[type, Callable[["Op", tuple[Any, ...]], Any]] = {}
_MANY_OVERLOADS = 200

# Graphs that PyTorch captures cannot hold an op, and would make a number symbolic.
by_id: weakref.WeakValueDictionary[str, "Op"] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Op(OpaqueToPaddle):
    """An operator. Call it as its function, with NumPy, PyTorch or Paddle tensors."""

    def __init__(
        self,
        name: str,
        parameters: tuple[Parameter, ...],
        function: Callable[..., Any] | None,
        interface: Interface | None = None,
    ) -> None:
        """Calls that `parameters` do not fit go to overloads, if there is an `interface`."""
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"an op's name must be an ASCII identifier, not {name!r}; give one with name=")
        self._bind = interface.bind if interface else make_binder(name, python_signature(parameters))
        for field in ("__module__", "__doc__"):
            setattr(self, field, getattr(function, field, None))
        self.__module__ = self.__module__ or "oarlock"  # Paddle's SOT fails on None.
        self.__signature__ = inspect.signature(function if inspect.isfunction(function) else self._bind)
        self.name = self.__name__ = self.__qualname__ = name
        self._pickled_name: str = getattr(function, "__qualname__", name)
        self._parameters = parameters
        self._function = function
        self._tensors = tuple(index for index, parameter in enumerate(parameters) if parameter.kind == "tensor")
        self._mutated = tuple(index for index in self._tensors if parameters[index].mutated)
        self._backward: Op | None = None
        self._backward_sources: list[tuple[str, int]] = []
        self._is_backward = False
        # Whether it is a backward op that was made from autograd functions.
        self._is_derived = False
        self._interface = interface
        # By their own templates, and by those of the calls that they have taken.
        self._overloads: dict[Template, Op] = {}
        self._by_call: dict[Template, Op] = {}
        self._routes = _native.Routes()
        # The classes and keywords of calls that have no route, so that none is looked for again.
        self._unrouted: set[tuple[object, ...]] = set()
        self._is_overloaded = not parameters
        # Of an overload.
        self._template: Template = None
        # Of a loaded op's bundle.
        self._path: Path | None = None
        self._bundle = b""
        self._id = f"{name} {next(_numbers)}"
        by_id[self._id] = self
        self._states = States() if function and not is_built_in(function) else None
        self._name_in_graphs = _native.Probe(functools.partial(_name_in_graphs, self._id))

    @property
    def function(self) -> Callable[..., Any] | None:
        """What the op was made of, to call or to step through as plain Python. A loaded op has none."""
        return self._function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # PyTorch's tracer reads this code, and answers the last question itself. "torch" may be Paddle's proxy.
        if (dynamo := sys.modules.get("torch._dynamo")) is not None and dynamo.torch.compiler.is_dynamo_compiling():
            from .torch._capture import call_in_graph

            name = self._id if self._states is None else self._name_in_graphs.value
            return call_in_graph(name, *self._bind(*args, **kwargs))
        # Trying costs a warm call nothing, and an argument of the wrong kind is refused before any kernel runs.
        try:
            if (result := self._routes.call(self, args, kwargs)) is not NotImplemented:
                return result
            if not self._is_overloaded:
                return self._call(self, self._bind(*args, **kwargs), args, kwargs)
        except TypeError as error:
            interface = self._interface
            if not interface or interface.is_declared(interface.flatten(_bound(self, args, kwargs, error))[0]):
                raise
        overload, leaves = self._resolve(self._bind(*args, **kwargs))
        self._is_overloaded = True
        return self._call(overload, leaves, args, kwargs)

    def _call(self, overload: "Op", leaves: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        caller = _callers.get(type(leaves[overload._tensors[0]])) or overload._find_caller(leaves)
        results = caller(overload, leaves)
        is_plain = len(results) == 1 and not overload._native.has_structure
        result = results[0] if is_plain else overload._nest(leaves, results)
        if type(leaves[overload._tensors[0]]) in native_callers:
            add_route(self, overload, leaves, args, kwargs)
        return result

    def _nest(self, arguments: tuple[Any, ...], results: list[Any]) -> Any:
        """Directly after the call."""
        nesting = self._native.take_nesting()
        if nesting and (symbolic := _symbolic_nestings.get(type(arguments[self._tensors[0]]))):
            nesting = symbolic(self, arguments) or nesting
        if nesting:
            return nest(nesting, results, arguments)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _resolve(self, bound: tuple[Any, ...]) -> tuple["Op", tuple[Any, ...]]:
        """The op that takes a call, and its arguments."""
        if not (interface := self._interface):
            return self, bound
        template, leaves = interface.flatten(bound)
        if overload := self._by_call.get(template):
            return overload, leaves
        if self._parameters and interface.is_declared(template):
            return self, leaves
        if not any(hasattr(leaf, "shape") or hasattr(leaf, "__dlpack__") for leaf in leaves):
            raise TypeError(f"{self.name} needs a NumPy, PyTorch or Paddle tensor, which says where it runs")
        if self._function:
            constants: dict[str, Any] = {}
            interface.flatten(bound, constants)
            overload = self._overload(interface.canonical(template), constants)
        else:
            fitting = (it for own, it in self._overloads.items() if accepts(own, template))
            if not (overload := self._overloads.get(interface.canonical(template)) or next(fitting, None)):
                known = " or ".join(map(interface.describe, self._overloads))
                raise TypeError(f"{self.name} was exported for {known}, and not for {interface.describe(template)}")
        return self._by_call.setdefault(template, overload), leaves

    def _overload(self, template: Template, constants: dict[str, Any]) -> "Op":
        assert self._interface and self._function
        if template not in self._overloads:
            function = Overload(self._function, self._interface, template, constants)
            overload = Op(self.name, self._interface.parameters(template), function)
            overload._template, overload._states, overload._is_backward = template, self._states, self._is_backward
            if self._backward and not self._has_derived_backward():
                overload._follow_backward(self, self._backward)
            self._overloads.setdefault(template, overload)
            if len(self._overloads) == _MANY_OVERLOADS:
                warnings.warn(
                    f"{self.name} has been traced for {_MANY_OVERLOADS} kinds of call; an argument that is no tensor, "
                    "number or string counts by its identity, so pass the same object each time",
                    stacklevel=4,
                )
        return self._overloads[template]

    def __repr__(self) -> str:
        return f"<oarlock op {self.name}{self.__signature__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickled by name if it is a decorated function, and otherwise by what it was made of."""
        from ._load import from_contents

        found: object = sys.modules.get(self.__module__)
        for name in self._pickled_name.split("."):
            found = getattr(found, name, None)
        if self._function is None:
            rebuild: tuple[Any, ...] = from_contents, (self._bundle, self._path, self.name)
        elif found is self:
            return self._pickled_name
        else:
            flags = ("mutated", "strided", "channels_last")
            options = {flag: [it.name for it in self._parameters if getattr(it, flag)] for flag in flags}
            rebuild = (
                _from_function,
                (self._function, self.name, self._interface.options if self._interface else options),
            )
        return *rebuild, None if self._has_derived_backward() else self._backward, None, None, Op.backward

    def __copy__(self) -> "Op":
        return self

    def __deepcopy__(self, memo: object) -> "Op":
        return self

    def backward(self, function: "Op | Callable[..., Any]") -> "Op":
        """Attaches the op that computes this one's gradients, and returns it."""
        backward = function if isinstance(function, Op) else op(function)
        if self._mutated or backward._mutated:
            raise TypeError(f"{self.name} cannot have a backward op, since one of the two writes in place")
        backward._is_backward = True
        if self._parameters:
            self._backward_sources = [self._source_of(backward, parameter) for parameter in backward._parameters]
        for overload in self._overloads.values() if not backward._is_derived else ():
            overload._follow_backward(self, backward)
        self._backward = backward
        return backward

    def _follow_backward(self, owner: "Op", backward: "Op") -> None:
        """Attaches to an overload the like overload of its owner's backward op."""
        assert owner._interface
        if backward._interface and backward._function:
            kinds = dict(zip(owner._interface.signature.parameters, self._template, strict=True))
            backward = backward._overload(tuple(kinds.get(it.name, it.kind) for it in backward._interface.formals), {})
        self.backward(backward)

    def _has_derived_backward(self) -> bool:
        return self._backward is not None and self._backward._is_derived

    def _derive_backward(self, results: int) -> None:
        """For an op that applies an autograd function. Its variants may differ in how many results they have."""
        from ._trace.autograd import Gradient

        assert self._function
        count = len(self._parameters)
        has_enough = self._backward and (
            not self._has_derived_backward() or len(self._backward_sources) >= count + results
        )
        if has_enough or self._mutated or self._is_backward:
            return
        plain = {"optional": True, "keyword_only": False, "strided": False, "channels_last": False, "default": REQUIRED}
        own = [dataclasses.replace(it, **plain) for it in self._parameters]
        grads = [dataclasses.replace(own[self._tensors[0]], name=f"grad_of_result{index}") for index in range(results)]
        backward = Op(f"{self.name}_backward", (*own, *grads), Gradient(self._function, self._parameters))
        backward._is_derived = True
        self.backward(backward)

    def _source_of(self, backward: "Op", wanted: Parameter) -> tuple[str, int]:
        for index, parameter in enumerate(self._parameters):
            if parameter.name == wanted.name and parameter.kind != wanted.kind:
                raise TypeError(
                    f"{backward.name}: annotate {wanted.name} as {parameter.annotation}, like {self.name}'s"
                )
            if parameter.name == wanted.name:
                return "argument", index
        if (match := re.fullmatch(r"(grad|out)(?:_of_result)?(\d*)", wanted.name)) and wanted.kind == "tensor":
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
                if package == "torch" and kind not in native_callers:
                    _symbolic_nestings[kind] = importlib.import_module("oarlock.torch._shapes").nesting
                return _callers.setdefault(kind, found)
        if hasattr(kind, "__dlpack__"):
            return _callers.setdefault(kind, importlib.import_module("oarlock._dlpack").call)
        name = self._parameters[index].name
        raise TypeError(f"{self.name}: {name} must be a NumPy, PyTorch or Paddle tensor, not {kind.__name__}")

    def _signature_json(self) -> dict[str, Any]:
        return {"name": self.name, "parameters": [parameter.to_json() for parameter in self._parameters]}

    @functools.cached_property
    def _native(self) -> "_native.Op":
        """A loaded op has its own set."""
        from ._jit import Jit, tuning_file

        assert self._function
        jit = Jit(self)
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


def _bound(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], error: TypeError) -> tuple[Any, ...]:
    """Raises `error` if the call does not bind, since that is what it says."""
    with contextlib.suppress(TypeError):
        return op._bind(*args, **kwargs)
    raise error


def _from_function(function: Callable[..., Any], name: str, options: dict[str, Collection[str]]) -> Op:
    interface = Interface.of(function, name, options)
    # The function of an autograd function's `apply` is reached only through an overload.
    declared = interface.declared() if written_function(function) is function else None
    made = Op(name, declared or (), function, interface)
    if is_built_in(function):
        made._interface = None
    return made


def _default_name(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _default_name(function.func)
    name = getattr(behind_custom_op(function), "__name__", type(function).__name__)
    is_apply = name == "apply" and written_function(function) is not function
    return re.sub(r"\W", "", function.__self__.__name__ if is_apply else name, flags=re.ASCII)


@typing.overload
def op(function: Callable[..., Any], /) -> Op: ...
@typing.overload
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
        lists = ([names] if isinstance(names, str) else names for names in (mutates, strided, channels_last))
        options = dict(zip(("mutated", "strided", "channels_last"), lists, strict=True))
        return _from_function(function, name or _default_name(function), options)

    return decorate if function is None else decorate(function)
