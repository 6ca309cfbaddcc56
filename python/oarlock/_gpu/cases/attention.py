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

    # A head size that is no multiple of 8 is read element by element. With one query, the keys are split.
    return [
        (ops.attention, qkv(1600, 77, 40, "NHD")),
        (ops.attention, (*qkv(150, 300, 72, is_causal=True), -0.1, draw.normal(2, 1, 1, 300) > 0)),
        (ops.attention, (*qkv(150, 170, 53), None, draw.normal(150, 170))),
        (ops.attention, qkv(1, 1100, 128)),
        int8(*qkv(150, 300, 40, "NHD", True), None, True, True),
        int8(*qkv(33, 77, 53)),
    ]
