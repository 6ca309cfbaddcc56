"""Attention, in floats and in int8."""

from ... import ops
from .draw import Call, Draw


def calls(draw: Draw) -> list[Call]:
    return [
        (ops.attention, (*draw.several(3, 1, 2, 150, 64), "HND", True)),
        (ops.sageattn_qk_int8_pv_fp16_triton, tuple(draw.several(3, 1, 2, 150, 64))),
    ]
