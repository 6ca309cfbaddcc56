"""Attention, in floats and in int8."""

from ... import ops
from .draw import Call, Draw


def calls(draw: Draw) -> list[Call]:
    def qkv(queries: int, keys: int, dim: int) -> tuple[object, ...]:
        return draw.normal(2, 6, queries, dim), *draw.several(2, 2, 2, keys, dim)

    # A head size that is no multiple of 16 is loaded and stored element by element, which is other code.
    return [
        (ops.attention, (*qkv(150, 170, 64), "HND", True)),
        (ops.attention, qkv(1, 1100, 72)),
        (ops.attention, (*qkv(150, 170, 40), "HND", False, None, draw.normal(150, 170))),
        (ops.sageattn_qk_int8_pv_fp16_triton, qkv(150, 170, 64)),
        (ops.sageattn_qk_int8_pv_fp16_triton, qkv(150, 77, 40)),
        (ops.sageattn_qk_int8_pv_fp16_triton, qkv(33, 77, 53)),
    ]
