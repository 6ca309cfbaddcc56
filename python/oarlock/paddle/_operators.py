"""Registers this process's ops with Paddle, as the custom operators that their calls need."""

import ctypes
import functools
import secrets
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import paddle

from .. import _native
from .._dtypes import dtype_of
from .._op import Op
from .._signature import Spec
from . import _precision, _shim, _version, _words

_lock = threading.RLock()
# By op, and then by its backward op. Nothing may call the shim with a key whose op is gone.
_keys: weakref.WeakKeyDictionary[Op, dict[Op | None, str]] = weakref.WeakKeyDictionary()
# A graph or a pending gradient may outlive its op, and Paddle does not tell us when it ends. So those ops are kept for
# good, and one serves for all that were loaded from the same bundle.
_kept: dict[object, Op] = {}
_names: set[str] = set()


@functools.cache
def _library() -> ctypes.PyDLL:
    # Holding the GIL keeps Paddle from reading its table of operators while we add to it.
    library = ctypes.PyDLL(str(_shim.path()))
    text, address = ctypes.c_char_p, ctypes.c_void_p
    library.oarlock_shim_add_op.argtypes = [text, text, text, text, address, address, text]
    library.oarlock_shim_add_op.restype = library.oarlock_shim_add_operator.restype = ctypes.c_bool
    return library


def take_failure() -> tuple[int, str]:
    """The `oarlock_status` and message of what the shim last threw on this thread; the status is 0 if it did not."""
    message = ctypes.c_char_p()
    status = _library().oarlock_shim_take_failure(ctypes.byref(message))
    return status, (message.value or b"").decode(errors="replace")


def _check(succeeded: bool) -> None:
    if not succeeded:
        raise RuntimeError(take_failure()[1])


def make_key(op: Op, suffix: str) -> str:
    # Paddle takes any operator with "_grad" in its name for a gradient.
    return f"oarlock_{op.name}_{suffix}".replace("_grad", "_Grad")


def tensor_names(op: Op) -> str:
    return ",".join(parameter.name for parameter in op._parameters if parameter.kind == "tensor")


def backward_sources(op: Op) -> str:
    return ",".join(f"{kind[0]}{index}" for kind, index in op._backward_sources) if op._backward else ""


def _identity(op: Op) -> object:
    return op if op._function else (op.name, op._path, op._bundle, op._backward and _identity(op._backward))


def kept(op: Op) -> Op:
    found = _kept.setdefault(identity := _identity(op), op)
    # It may have been given another backward op since.
    return found if _identity(found) == identity else _kept.setdefault(op, op)


def _key(op: Op) -> str:
    with _lock:
        keys = _keys.setdefault(op, {})
        if op._backward not in keys:
            # Random, so that a model from plain `paddle.jit.save` cannot find some other op in another process.
            key = make_key(op, secrets.token_hex(8))
            texts = [text.encode() for text in (_native.__file__, key, op.name, tensor_names(op))]
            backward = op._backward._native.handle if op._backward else None
            _check(_library().oarlock_shim_add_op(*texts, op._native.handle, backward, backward_sources(op).encode()))
            weakref.finalize(op, _library().oarlock_shim_remove_op, key.encode()).atexit = False
            keys[op._backward] = key
        return keys[op._backward]


def register(name: str, form: str) -> None:
    with _lock:
        if name not in _names:
            _check(_library().oarlock_shim_add_operator(name.encode(), form.encode()))
            with _version.quietly():
                paddle.base.core.load_op_meta_info_and_register_op(_library()._name)
            _names.add(name)


@dataclass(frozen=True, slots=True)
class Call:
    """How one kind of call of an op is put to Paddle."""

    key: str
    form: str  # See `add_operator` in shim/operators.h.
    operator: str
    attribute: str
    results: list[_words.Result]
    half_specs: tuple[Any, ...] | None  # The arguments under Paddle's mixed precision, if the op takes them.

    def arrange(self, outputs: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
        new = iter(outputs)
        return [
            item if item is None else arguments[item] if isinstance(item, int) else next(new) for item in self.results
        ]


def prepare(op: Op, specs: Sequence[Any], tensor_words: dict[int, str], *, in_graph: bool) -> Call:
    """`specs` are the arguments with a `Spec` for each tensor, and `tensor_words` has each tensor's words."""
    results = op._infer(tuple(specs))
    words, form = [], ""
    for index, (parameter, value) in enumerate(zip(op._parameters, specs, strict=True)):
        if parameter.kind != "tensor":
            words.append(_words.attribute(parameter, value))
        elif value is None:
            words.append("o")
        else:
            words.append(tensor_words[index])
            form += words[-1].split()[0].replace("p", "g")
    half = _precision.in_half(op, specs, results) if in_graph else None
    for index, item in enumerate(results):
        words.append(_words.result(item, typed=in_graph))
        if half and isinstance(item, tuple):
            words.append(f"H{half.results[index][1]}")
    if in_graph:
        written = [index for index in op._mutated if specs[index] is not None]
        words += [_words.written(specs[index], is_view="v" in tensor_words[index].split()) for index in written]
    form += "".join("T" for item in results if isinstance(item, tuple))
    if "g" in form and op._backward:
        form += "k" * any(kind == "out" for kind, _ in op._backward_sources)
    elif "g" in form and not in_graph:  # A graph takes the shapes of gradients from the inputs.
        form += "x"
    key = _key(kept(op) if in_graph or "g" in form else op)
    if half:
        form += f"_{half.letters}"
    # Dygraph copies its whole table of custom operators at each call. So ops share operators there.
    operator = f"{key if in_graph else 'oarlock'}_{form}"
    register(operator, form)
    return Call(key, form, operator, " ".join([key, *words]), results, half.specs if half else None)


def _device_of(tensors: list[Any]) -> tuple[str, int]:
    """Where the op will run, since it may have no plan for another device. The shim chooses likewise."""
    if paddle.in_dynamic_mode():
        places = [tensor.place for tensor in tensors]
        number = next((place.gpu_device_id() for place in places if place.is_gpu_place()), None)
        follows_default = number is None and any(place.is_cuda_pinned_place() for place in places)
    else:
        number, follows_default = None, True
    if follows_default and (default := paddle.get_device()).startswith("gpu:"):
        number = int(default.removeprefix("gpu:"))
    return ("cpu", 0) if number is None else ("hip" if paddle.is_compiled_with_rocm() else "cuda", number)


def specs_of(op: Op, arguments: Sequence[Any], tensor_types: Any) -> list[Any]:
    """Replaces each tensor with its `Spec`."""
    specs, device = list(arguments), _device_of([it for it in arguments if isinstance(it, tensor_types)])
    for index, (parameter, value) in enumerate(zip(op._parameters, arguments, strict=True)):
        if parameter.kind != "tensor":
            items = value if isinstance(value, list | tuple) else [value]
            # SOT takes a TypeError as its cue to try again with constants.
            if any(isinstance(item, paddle.Tensor | paddle.pir.Value) for item in items):
                raise TypeError(
                    f"{op.name}: `{parameter.name}` is an attribute, so it cannot be a tensor, or a size that a graph "
                    "learns only when it runs. Take the size from a tensor inside the op."
                )
        elif isinstance(value, tensor_types):
            if value.is_dist():
                raise TypeError(
                    f"{op.name}: `{parameter.name}` is a distributed tensor, and an op cannot know how to divide its "
                    "work. Pass it through paddle.distributed.unshard_dtensor first."
                )
            specs[index] = Spec(tuple(value.shape), str(dtype_of(value.dtype)), op_device=device)
        elif value is not None:
            raise TypeError(f"{op.name}: `{parameter.name}` must be a Paddle tensor too, not {type(value).__name__}")
    return specs
