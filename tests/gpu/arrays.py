"""A library of arrays on the stand-in devices. Like CuPy, it has a current stream, an allocator and DLPack."""

import ctypes

import numpy as np
from oarlock._gpu.array import DeviceArray

DEVICE_TYPES = {"cuda": 2, "hip": 10}
# Where a `DLManagedTensor` has its address, and the type and number of its device.
FIELDS = (ctypes.c_uint64, 0), (ctypes.c_int, 8), (ctypes.c_int, 12)
# The tests set these.
stream, spare = None, []


def _managed(capsule):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")


class Array:
    def __init__(self, content, place):
        self.memory, self.ordered_before = DeviceArray.of(content, place), []

    @property
    def __cuda_array_interface__(self):
        return {"stream": stream} if stream else {}

    def __dlpack_device__(self):
        return DEVICE_TYPES[self.memory.place[0]], self.memory.place[1]

    def __dlpack__(self, stream):
        """NumPy makes the capsule, which is then pointed at the device."""
        self.ordered_before.append(stream)
        capsule = np.empty(self.memory.shape, self.memory.dtype).__dlpack__()
        for (kind, offset), value in zip(FIELDS, (self.memory.data_ptr(), *self.__dlpack_device__()), strict=True):
            kind.from_address(_managed(capsule) + offset).value = value
        return capsule


def empty(shape, dtype):
    """Making an array here would use the default stream."""
    return spare.pop()


def from_dlpack(array):
    capsule = array.__dlpack__(stream=1)
    return array, *(kind.from_address(_managed(capsule) + offset).value for kind, offset in FIELDS)
