"""Attention, in floats and in int8."""

from ... import ops
from .draw import Call, Draw


def calls(draw: Draw) -> list[Call]:
    def qkv(queries: int, keys: int, dim: int, layout: str = "HND", is_causal: bool = False) -> tuple[object, ...]:
        q, k = (
            (2, heads, tokens) if layout == "HND" else (2, tokens, heads) for heads, tokens in ((6, queries), (2, keys))
        )
        return draw.normal(*q, dim), *draw.several(2, *k, dim), layout, is_causal

    def int8(*arguments: object) -> Call:
        return ops.sageattn_qk_int8_pv_fp16_triton, (*arguments[:3], "per_block", *arguments[3:])

    # Each head size has tiles of its own, and one that is no multiple of 8 is read element by element. With few queries
    # and many keys, the keys are split.
    return [
        (ops.attention, qkv(150, 170, 64, is_causal=True)),
        (ops.attention, qkv(200, 77, 40, "NHD")),
        (ops.attention, (*qkv(150, 300, 72), -0.1, draw.normal(2, 1, 1, 300) > 0)),
        (ops.attention, qkv(130, 270, 128, "NHD", True)),
        (ops.attention, qkv(70, 150, 160)),
        (ops.attention, qkv(70, 150, 256, is_causal=True)),
        (ops.attention, (*qkv(150, 170, 53), None, draw.normal(150, 170))),
        (ops.attention, qkv(1, 1100, 72)),
        (ops.attention, qkv(9, 1100, 128, "NHD", True)),
        int8(*qkv(150, 170, 40)),
        int8(*qkv(150, 300, 128, "NHD", True), None, True, True),
        int8(*qkv(33, 77, 53)),
    ]
