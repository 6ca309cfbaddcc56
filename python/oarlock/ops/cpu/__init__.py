"""Ops for the CPU alone, most fused with a pointwise formula. `oarlock optimize` builds models out of them."""

from ._attention import attention
from ._convolution import conv2d
from ._linear import linear, pack_linear
from ._pointwise import pointwise
from ._pool import max_pool

__all__ = ["attention", "conv2d", "linear", "max_pool", "pack_linear", "pointwise"]
