"""Gluon's functions that Triton has renamed since 3.6."""

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
group_barrier = getattr(gl, "barrier", None) or gl.thread_barrier
