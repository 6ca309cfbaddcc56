"""The kernel with which `oarlock doctor` tries the CPU."""

import ctypes

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def _squares(y: tl.tensor, COUNT: tl.constexpr) -> None:
    i = tl.arange(0, COUNT)
    tl.store(y + i, i * i)


class _Integers:
    """NumPy may be missing."""

    dtype = tl.int32

    def __init__(self, count: int) -> None:
        self.values = (ctypes.c_int32 * count)()

    def data_ptr(self) -> int:
        return ctypes.addressof(self.values)


def run_a_kernel() -> None:
    triton.runtime.driver.set_active(triton.backends.backends["cpu"].driver())
    y = _Integers(64)
    _squares[(1,)](y, COUNT=64)
    if list(y.values) != [i * i for i in range(64)]:
        raise RuntimeError(f"a kernel that squares numbers gave {list(y.values)}")
