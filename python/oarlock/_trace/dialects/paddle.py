"""Paddle's dialect. Paddle has no extension point for its functions, so they are replaced during a trace."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import paddle

from ... import _targets
from ..._dtypes import DType
from ..._frameworks import package_of
from .. import autograd
from ..device import TracedDevice, seems_gpu
from ..dialect_choice import choose
from ..functions import Entry, framework_functions
from ..shadow import leaves
from ..state import Trace, current
from ..tensor import Shape, TracedTensor
from . import gpu
from .own import Dialect
from .patches import Patch, patched


class _Size(list[Any]):
    """As Paddle's own, it is a list that also equals a tuple."""

    __hash__ = None

    def __eq__(self, other: object) -> Any:
        return Shape(self) == other

    def __ne__(self, other: object) -> Any:
        return Shape(self) != other

    def __getitem__(self, index: Any) -> Any:
        return _Size(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def __add__(self, other: Any) -> Any:
        return _Size((*self, *other))

    def __radd__(self, other: Any) -> Any:
        return _Size((*other, *self))

    def numel(self) -> Any:
        return Shape(self).numel()


class _GpuPlace:
    """A build of Paddle for the CPU cannot make the real thing."""

    type, index = "cuda", 0

    def __getattr__(self, name: str) -> Any:
        getattr(paddle.base.core.Place, name)
        return lambda: 0 if name == "gpu_device_id" else name == "is_gpu_place"

    def __eq__(self, other: Any) -> bool:
        return hasattr(other, "is_gpu_place") and other.is_gpu_place()

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "Place(gpu:0)"


class _Paddle(Dialect):
    name = "paddle"
    tensor_class = paddle.Tensor

    def dtype(self, element: DType) -> Any:
        return getattr(paddle, element)

    def shape(self, sizes: Sequence[Any]) -> Any:
        return _Size(sizes)

    def device(self, trace: Trace) -> Any:
        if seems_gpu(trace):
            return _GpuPlace()
        place = paddle.base.core.Place()
        place.set_place(paddle.CPUPlace())
        return place

    def default_dtype(self, trace: Trace) -> Any:
        return trace.setting(paddle.get_default_dtype)

    def is_autocast(self, trace: Trace) -> bool:
        return bool(trace.setting(_is_autocast))

    def records_gradients(self) -> bool:
        return bool(paddle.is_grad_enabled())

    def grad_mode(self, is_enabled: bool) -> contextlib.AbstractContextManager[Any]:
        return paddle.set_grad_enabled(is_enabled)  # type: ignore[no-any-return]

    def intercepting(self) -> contextlib.AbstractContextManager[Any]:
        return patched(_patches())


def _is_autocast() -> bool:
    return bool(paddle.base.core._get_amp_attrs()._amp_level != paddle.base.core.AmpLevel.O0)


@functools.cache
def _patches() -> list[Patch]:
    patches: list[Patch] = [(*it[:2], functools.partial(_call, it[2])) for it in framework_functions(paddle)]
    patches += gpu.patches(paddle.device.cuda, *filter(None, [getattr(paddle, "cuda", None)]))
    for name, kinds in ("is_compiled_with_cuda", ("cuda", "hip")), ("is_compiled_with_rocm", ("hip",)):
        patches += [(owner, name, functools.partial(_is_built_for, kinds)) for owner in (paddle, paddle.device)]
    # The op's function runs eagerly, even while a graph is being built around it.
    patches += [(paddle, "in_dynamic_mode", lambda stock: not _is_called_by_paddle() or stock())]
    return [*patches, (paddle.autograd.PyLayer, "apply", _apply)]


def _is_called_by_paddle() -> bool:
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame.f_globals.get("__name__")) == "oarlock":
        frame = frame.f_back
    return package_of(frame.f_globals.get("__name__")) == "paddle"


def _is_built_for(kinds: tuple[str, ...], stock: Callable[[], bool]) -> bool:
    if _is_called_by_paddle() or TracedDevice(current()).kind == "cpu":
        return stock()
    return _targets.kind_of(current().target) in kinds


def _call(entry: Entry, stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    is_traced = any(type(it) is TracedTensor for it in leaves([*args, *kwargs.values()]))
    if not is_traced and (not entry.is_factory or _is_called_by_paddle()):
        return stock(*args, **kwargs)
    choose(current(), "paddle")
    return entry(*args, **kwargs)


def _apply(stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    choose(current(), "paddle")
    kind = stock.__self__
    tensors = [it for it in (*args, *kwargs.values()) if any(type(leaf) is TracedTensor for leaf in leaves([it]))]
    return autograd.apply(kind, lambda context: kind.forward(context, *args, **kwargs), tensors)


DIALECT = _Paddle()
