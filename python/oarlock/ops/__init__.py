"""Fused operators for diffusion and language models, under the names and signatures of PaddleMIX's `triton_ops`."""

from ._attention import attention, sageattn_qk_int8_pv_fp16_triton
from ._group_norm import group_norm
from ._int8_linear import quantize_weight_int8, weight_only_int8
from ._rotary import fused_rotary_emb, ln_partial_rotary_emb, partial_rotary_emb
from ._row_norms import adaptive_layer_norm, fused_adaLN_scale_residual, layer_norm, rms_norm
from ._split import split_concat, triton_split

__all__ = [
    "adaptive_layer_norm",
    "attention",
    "fused_adaLN_scale_residual",
    "fused_rotary_emb",
    "group_norm",
    "layer_norm",
    "ln_partial_rotary_emb",
    "partial_rotary_emb",
    "quantize_weight_int8",
    "rms_norm",
    "sageattn_qk_int8_pv_fp16_triton",
    "split_concat",
    "triton_split",
    "weight_only_int8",
]
