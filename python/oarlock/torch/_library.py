"""Registers an op with `torch.library`."""

import functools
import threading
from typing import Any

import torch

from .._op import Op
from . import _gradients, _identity, _shapes

_SCHEMA_TYPES = {
    "tensor": "Tensor",
    "int": "SymInt",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "ints": "SymInt[]",
}

# PyTorch's graphs may outlive an op, so these keep theirs for good. One serves every load of a bundle.
_registered: dict[tuple[object, int, tuple[int, ...]], Any] = {}
_names: set[str] = set()
_lock = threading.RLock()


def custom_op(op: Op, results: int = 1) -> Any:
    """Returns the `torch.library` operator for calls of `op` that return that many new tensors.

    It takes every argument, by position, and returns the new tensors only.
    """
    if not isinstance(op, Op):
        raise TypeError(f"expected an op from @oarlock.op or oarlock.load, not {op!r}")
    if not op._parameters:
        raise TypeError(f"{op.name} has no one operator, since the kinds of its parameters depend on the call")
    return operator_for(op, results, ())


def operator_for(op: Op, count: int, aliased: tuple[int, ...]) -> Any:
    """`aliased` are further arguments to declare as written, since they share a storage with one that is."""
    if (key := (_key(op), count, aliased)) not in _registered:
        with _lock:
            if key not in _registered:
                _registered[key] = _register(op if op._function else _twin(op), count, aliased)
    return _registered[key]


def _key(op: Op) -> object:
    if op._function:
        return op
    backward = op._backward
    return op.name, op._checksum, backward and (backward if backward._function else (backward.name, backward._checksum))


def _twin(op: Op) -> Op:
    """It keeps the backward op that `op` has now, since other loads may come to share it."""
    twin = object.__new__(Op)
    vars(twin).update(vars(op))
    return twin


def _register(op: Op, count: int, aliased: tuple[int, ...]) -> Any:
    def packed(tensors: list[Any]) -> Any:
        if len(tensors) != count:
            raise ValueError(f"this call of {op.name} returns {len(tensors)} new tensors, not {count}")
        return tensors[0] if count == 1 else tuple(tensors) or None

    def real(*arguments: Any) -> Any:
        results = op._native.call_torch(arguments)
        return packed([it for it in results if it is not None and not any(it is arguments[at] for at in op._mutated)])

    name = _unique_name(op, count, aliased)
    written = [op._parameters[index].name for index in sorted(op._mutated + aliased)]
    definition = torch.library.custom_op(
        f"oarlock::{name}", real, mutates_args=written, schema=_schema(op, count, written)
    )
    definition.register_fake(lambda *arguments: packed(_shapes.new_results(op, arguments)))
    if count and not written:
        remember = functools.partial(_gradients.remember, op)
        definition.register_autograd(functools.partial(_gradients.backward, op), setup_context=remember)
    return getattr(torch.ops.oarlock, name).default


def _schema(op: Op, count: int, written: list[str]) -> str:
    parameters = (
        f"{_SCHEMA_TYPES[it.kind]}{f'(a{index}!)' * (it.name in written)}{'?' * it.optional} {it.name}"
        for index, it in enumerate(op._parameters)
    )
    return f"({', '.join(parameters)}) -> {'Tensor' if count == 1 else '(' + ', '.join(['Tensor'] * count) + ')'}"


def _unique_name(op: Op, count: int, aliased: tuple[int, ...]) -> str:
    """The same in every process, so that an exported program finds it, and new whenever the op's code is.

    Oarlock's own ops change their text between releases, but never their meaning, so theirs is left out.
    """
    is_ours = str(op.__module__).startswith("oarlock.ops")
    name = op.name + f"_{_identity.digest(op)}" * (not is_ours) + f"_{count}" * (count != 1)
    name += "".join(f"_a{index}" for index in aliased)
    while name in _names:
        name += "x"
    _names.add(name)
    return name
