"""An int8 weight that can be read and written as floats.

Paddle has many ways to write to a tensor, and tells of few. So the float copy that a user is given stands for the
weight as long as it, or any view of it, is alive: each use of the weight quantises it again.
"""

import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer
from paddle.utils import dlpack

from .. import ops

paddle.jit.ignore_module([sys.modules[__name__]])

_lock = threading.RLock()
_lent: "weakref.WeakSet[QuantizedWeight]" = weakref.WeakSet()

_DLTENSOR_BYTES = 48
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Memory(np.ndarray[Any, Any]):
    """Owns a tensor, and has a reference from each of the aliases that it has made, until their last view is gone."""

    tensor: Any

    def alias(self) -> Any:
        # Only the description is the tensor's. The deleter stays NumPy's, and so releases this object.
        described, owned = dlpack.to_dlpack(self.tensor), self.__dlpack__()
        ctypes.memmove(_capsule_pointer(owned, b"dltensor"), _capsule_pointer(described, b"dltensor"), _DLTENSOR_BYTES)
        return dlpack.from_dlpack(owned)


def _is_shared(holder: list[Any]) -> bool:
    """Whether anything else refers to this list's item."""
    alone = [object()]
    return sys.getrefcount(holder[0]) > sys.getrefcount(alone[0])


class QuantizedWeight:
    def __init__(self, weight: Any) -> None:
        self.name, self.dtype = weight.name, weight.dtype
        self.qweight, self.scales = ops.quantize_weight_int8(weight.detach())
        self.is_lent = False
        # Each has one item or none. The copy is kept because `copy.data = x` gives it other memory.
        self._memory: list[_Memory] = []
        self._copy: list[Any] = []

    def dequantized(self, qweight: Any, scales: Any) -> Any:
        return ((qweight.astype("float32").T - 128) * scales).astype(self.dtype).contiguous()

    def lend(self) -> Any:
        with _lock:
            self.refresh()
            if not self._memory:
                self._own(self.dequantized(self.qweight, self.scales))
            if not self._copy:
                self._copy = [self._memory[0].alias()]
                self._copy[0].name = self.name
            _watch_graphs()
            _lent.add(self)
            self.is_lent = True
            return self._copy[0]

    def _own(self, tensor: Any) -> None:
        self._memory = [_Memory([1])]
        self._memory[0].tensor = tensor

    def refresh(self) -> None:
        """Takes in what has been written to the copy, and frees that once no one else has it."""
        if not self.is_lent:
            return
        with _lock, paddle.base.dygraph.guard(), paddle.no_grad():
            if not self._memory:
                return
            if self._copy and self._copy[0].data_ptr() != self._memory[0].tensor.data_ptr():
                self._own(self._copy[0].detach())
            if self._copy and not _is_shared(self._copy):
                self._copy = []
            # Asked first, since another thread may write and then let go.
            is_held = bool(self._copy) or _is_shared(self._memory)
            self._quantize(self._memory[0].tensor)
            if not is_held:
                self._forget_copy()

    def _forget_copy(self) -> None:
        self._memory, self._copy, self.is_lent = [], [], False
        _lent.discard(self)

    def _quantize(self, weight: Any) -> None:
        if list(weight.shape) != (shape := list(self.qweight.shape)[::-1]):
            raise ValueError(f"the quantised weight {self.name} must keep its shape, {shape}; it is now {weight.shape}")
        for kept, new in zip((self.qweight, self.scales), ops.quantize_weight_int8(weight), strict=True):
            kept.copy_(new, True)

    def convert(self, move: Callable[[Any], Any], cast: Callable[[Any], Any], dtype: Any) -> None:
        """Both functions change a tensor in place, as `Layer.to` does a parameter."""
        with _lock:
            self.refresh()
            move(self.qweight)
            move(self.scales)
            self.dtype = dtype or self.dtype
            if self._copy:
                cast(self._copy[0])
                self._own(self._copy[0].detach())
            elif self._memory:
                cast(self._memory[0].tensor)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"is_lent": False, "_memory": [], "_copy": []}


@functools.cache
def _watch_graphs() -> None:
    """A graph runs none of a layer's Python, so Paddle's runner has to refresh the weights."""

    def refreshing(run: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(run)
        def call(*args: Any, **kwargs: Any) -> Any:
            if _lent:
                with _lock:
                    for weight in list(_lent):
                        weight.refresh()
            return run(*args, **kwargs)

        return call

    for name in "__call__", "sot_call":
        setattr(PartialProgramLayer, name, refreshing(getattr(PartialProgramLayer, name)))
