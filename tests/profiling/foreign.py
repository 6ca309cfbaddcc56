"""Gives a stand-in driver the work of some other library, whose times are made up."""

import ctypes
import os
from pathlib import Path

ADD = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_"


class Gpu:
    def __init__(self, backend="cuda"):
        file = "libcuda.so.1" if backend == "cuda" else "libamdhip64.so.7"
        self.driver, self.prefix = ctypes.CDLL(str(Path(os.environ["STAND_INS"], file))), backend.removesuffix("da")
        self.driver.stand_in_stream.restype = type("Stream", (ctypes.c_void_p,), {})
        assert getattr(self.driver, f"{self.prefix}Init")(0) == 0
        self.driver.stand_in_set_current(0)

    def launch(self, name, milliseconds=1, stream=None):
        assert self.driver.stand_in_launch_foreign(stream, name.encode(), ctypes.c_double(milliseconds)) == 0

    def wait(self):
        assert getattr(self.driver, f"{self.prefix}StreamSynchronize")(None) == 0


def cupti():
    return ctypes.CDLL("libcupti.so.13")
