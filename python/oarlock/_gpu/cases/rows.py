"""Norms over the last axis, rotary embeddings and splits."""

from ... import ops
from .draw import Call, Draw


def calls(draw: Draw) -> list[Call]:
    normal, several = draw.normal, draw.several
    rotary = (*several(2, 2, 3, 21, 64), normal(5), *several(2, 16, 64))
    return [
        (ops.rms_norm, (normal(3, 7, 320), normal(320))),
        (ops.adaptive_layer_norm, (normal(2, 7, 320), *several(2, 2, 320))),
        (ops.fused_adaLN_scale_residual, (*several(2, 2, 7, 320), *several(3, 2, 320))),
        (ops.fused_rotary_emb, (normal(2, 5, 3 * 128), *several(4, 128), normal(5, 1, 64, 2))),
        (ops.partial_rotary_emb, rotary),
        (ops.ln_partial_rotary_emb, (*rotary, *several(4, 64))),
        (ops.split_concat, (normal(2, 5, 96), normal(2, 3, 96))),
        (ops.triton_split, (normal(2, 9, 48), (4, 5))),
    ]
