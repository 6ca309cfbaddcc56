"""Tensors on a GPU, for `oarlock selftest`, which cannot count on a framework. Ops take them like PyTorch's."""

import dataclasses
import math
from typing import Any

import numpy as np

from .. import _native
from .._op import Op


@dataclasses.dataclass(frozen=True)
class DeviceArray:
    """crates/python/src/values.rs reads it."""

    memory: _native.DeviceMemory
    # A backend and a device's number.
    place: tuple[str, int]
    dtype: Any
    shape: tuple[int, ...]
    # In elements.
    strides: tuple[int, ...]
    offset: int = 0
    stream: int = 0

    @staticmethod
    def of(array: Any, place: tuple[str, int]) -> "DeviceArray":
        strides = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
        return DeviceArray(_native.DeviceMemory(*place, array.tobytes()), place, array.dtype, array.shape, strides)

    def data_ptr(self) -> int:
        return self.memory.address + self.offset * int(self.dtype.itemsize)

    def stride(self) -> tuple[int, ...]:
        return self.strides

    def numpy(self) -> Any:
        size = self.dtype.itemsize
        return np.ndarray(
            self.shape, self.dtype, self.memory.read(), self.offset * size, [n * size for n in self.strides]
        )


def call(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    return op._native.call(arguments, _allocate)


def _allocate(shape: tuple[int, ...], dtype: str, like: DeviceArray) -> DeviceArray:
    # All bits set is a NaN, so an element that is never written shows.
    unwritten = np.full(math.prod(shape) * np.dtype(dtype).itemsize, 255, np.uint8).view(dtype).reshape(shape)
    return dataclasses.replace(DeviceArray.of(unwritten, like.place), stream=like.stream)
