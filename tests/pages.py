"""Arrays that fault if a kernel goes past their end."""

import ctypes
import mmap

import numpy as np


def before_a_forbidden_page(values):
    end = (values.nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + end), mmap.PAGESIZE, 0) == 0
    copy = pages[end - values.nbytes : end].view(values.dtype)
    copy[:] = values
    return copy
