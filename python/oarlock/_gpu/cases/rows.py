"""Norms over the last axis, rotary embeddings and splits."""

from ... import ops
from .draw import Call, Draw


def calls(draw: Draw) -> list[Call]:
    normal, several = draw.normal, draw.several
    # Heads of 520, tokens of 8,240 and rows of 16,400 are too wide for registers.
    heads, wide_heads = ((*several(2, 1, 3, 21, dim), normal(5), *several(2, 16, dim)) for dim in (72, 520))
    return [
        (ops.rms_norm, (normal(3, 7, 100), normal(100))),
        (ops.rms_norm, (normal(3, 16_400), normal(16_400))),
        (ops.layer_norm, (normal(3, 7, 2600), *several(2, 2600), 1e-5, normal(3, 7, 2600))),
        (ops.adaptive_layer_norm, (normal(2, 7, 321), *several(2, 2, 321))),
        (ops.fused_adaLN_scale_residual, (*several(2, 3, 7, 1152), *several(3, 3, 1152))),
        (ops.fused_rotary_emb, (normal(2, 5, 3 * 1152), *several(4, 1152), normal(5, 1, 72, 2))),
        (ops.fused_rotary_emb, (normal(2, 3 * 8240), *several(4, 8240), normal(2, 103, 80, 2))),
        (ops.partial_rotary_emb, heads),
        (ops.partial_rotary_emb, wide_heads),
        (ops.ln_partial_rotary_emb, (*heads, *several(4, 72))),
        (ops.split_concat, (normal(2, 25, 3 * 40), normal(2, 3, 3 * 40))),
        (ops.triton_split, (normal(3, 19, 47), (4, 15))),
    ]
