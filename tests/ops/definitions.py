"""What each op computes, in float64 NumPy, under the op's own signature."""

import numpy as np


def _affine(x, weight, bias):
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def _layer_norm(x, weight, bias, epsilon):
    return _affine((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon), weight, bias)


def _per_sample(values, x):
    return np.expand_dims(values, tuple(range(1, x.ndim - 1)))


def _groups(x, num_group, data_format):
    """`x` as [batch, pixels, groups, members], and the way back."""
    axis = -1 if data_format.endswith("C") else 1
    last = np.moveaxis(x, axis, -1)
    grouped = last.reshape(len(x), -1, num_group, last.shape[-1] // num_group)
    return grouped, lambda y: np.moveaxis(y.reshape(last.shape), -1, axis)


def _normal_groups(x, weight, bias, eps):
    rstd = 1 / np.sqrt(x.var((1, 3), keepdims=True) + eps)
    normal = (x - x.mean((1, 3), keepdims=True)) * rstd
    weight, bias = (None if p is None else p.reshape(x.shape[2:]) for p in (weight, bias))
    return normal, _affine(normal, weight, bias), _affine(rstd, weight, None)


def group_norm(sample, weight=None, bias=None, eps=1e-5, num_group=1, data_format="NCHW", activation=None):
    x, restore = _groups(sample, num_group, data_format)
    y = _normal_groups(x, weight, bias, eps)[1]
    return restore(y / (1 + np.exp(-y)) if activation else y)


def group_norm_backward(
    grad, sample, weight=None, bias=None, eps=1e-5, num_group=1, data_format="NCHW", activation=None
):
    (x, restore), (g, _) = (_groups(t, num_group, data_format) for t in (sample, grad))
    normal, y, slope = _normal_groups(x, weight, bias, eps)
    if activation:
        g = g * (1 + np.exp(-y) * (1 + y)) / (1 + np.exp(-y)) ** 2
    direct = g * slope
    centred = direct - direct.mean((1, 3), keepdims=True) - normal * (direct * normal).mean((1, 3), keepdims=True)
    weight_grad = None if weight is None else (g * normal).sum((0, 1)).ravel()
    return restore(centred), weight_grad, None if bias is None else g.sum((0, 1)).ravel()


def rms_norm(x, weight=None, bias=None, epsilon=1e-5, residual=None):
    if residual is not None:
        return rms_norm(x + residual, weight, bias, epsilon), x + residual
    return _affine(x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon), weight, bias)


def layer_norm(x, weight=None, bias=None, epsilon=1e-5, residual=None):
    if residual is not None:
        return layer_norm(x + residual, weight, bias, epsilon), x + residual
    return _layer_norm(x, weight, bias, epsilon)


def adaptive_layer_norm(x, scale, shift, weight=None, bias=None, epsilon=1e-5):
    return _layer_norm(x, weight, bias, epsilon) * (1 + _per_sample(scale, x)) + _per_sample(shift, x)


def fused_adaLN_scale_residual(x, mha_out, gate_msa, scale_mlp, shift_mlp, weight=None, bias=None, epsilon=1e-5):
    residual = x + mha_out * _per_sample(gate_msa, x)
    return residual, adaptive_layer_norm(residual, scale_mlp, shift_mlp, weight, bias, epsilon)


def quantize_weight_int8(weight, bool_trans_w=True):
    # Which way a level rounds depends on the last bit of the quotient, so that is defined in f32.
    weight = weight.astype(np.float32)
    scales = np.abs(weight).max(0) / np.float32(127)
    levels = (np.rint(weight / np.where(scales > 0, scales, 1)) + 128).astype(np.uint8)
    return levels.T if bool_trans_w else levels, scales


def weight_only_int8(x, qweight, scales, bias=None, bool_trans_w=True):
    return _affine(x @ ((qweight.T if bool_trans_w else qweight) - 128.0), scales, bias)


def fused_rotary_emb(x, q_norm_weight, q_norm_bias, k_norm_weight, k_norm_bias, freqs_cis, epsilon=1e-5):
    q, k, v = np.split(x, 3, -1)
    tokens, (heads, dim) = x.shape[-2], freqs_cis.shape[1:3]
    matrices, shape = freqs_cis[:tokens].reshape(tokens, heads, dim // 2, 2, 2), (*x.shape[:-1], -1, dim)
    normal = _layer_norm(q, q_norm_weight, q_norm_bias, epsilon), _layer_norm(k, k_norm_weight, k_norm_bias, epsilon)
    q, k = ((matrices @ part.reshape(*shape[:-1], dim // 2, 2, 1)).reshape(shape) for part in normal)
    return q, k, v.reshape(shape)


def partial_rotary_emb(q, k, text_seq_length_tensor, cos, sin):
    def rotate(x):
        text, image = np.split(x, [len(text_seq_length_tensor)], -2)
        partner = np.stack([-image[..., 1::2], image[..., 0::2]], -1).reshape(image.shape)
        return np.concatenate([text, image * cos[: image.shape[-2]] + partner * sin[: image.shape[-2]]], -2)

    return rotate(q), rotate(k)


def ln_partial_rotary_emb(
    q, k, text_seq_length_tensor, cos, sin, q_norm_weight, q_norm_bias, k_norm_weight, k_norm_bias, norm_eps=1e-5
):
    q, k = _layer_norm(q, q_norm_weight, q_norm_bias, norm_eps), _layer_norm(k, k_norm_weight, k_norm_bias, norm_eps)
    return partial_rotary_emb(q, k, text_seq_length_tensor, cos, sin)


def split_concat(x, y):
    return tuple(np.split(np.concatenate([x, y], -2), 3, -1))


def triton_split(x, num_or_sections=(-1, -1), axis=1):
    first, second = num_or_sections
    at = first if first >= 0 else x.shape[axis] - second if second >= 0 else x.shape[axis] // 2
    return tuple(np.split(x, [at], axis))


def _attend(q, k, v, tensor_layout, is_causal, sm_scale, attn_mask=None):
    order = (0, 1, 2, 3) if tensor_layout == "HND" else (0, 2, 1, 3)
    q, k, v = (x.transpose(order) for x in (q, k, v))
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if sm_scale is None else sm_scale)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    if is_causal:
        queries, keys = scores.shape[2:]
        scores = np.where(np.tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)
    # A query that sees no key gives zeros.
    peak = scores.max(3, keepdims=True, initial=np.finfo(np.float64).min)
    weights = np.exp(scores - peak)
    total = np.maximum(weights.sum(3, keepdims=True), 1)
    return (weights / total @ v).transpose(order), (peak + np.log(total))[..., 0]


def attention(q, k, v, tensor_layout="HND", is_causal=False, sm_scale=None, attn_mask=None):
    return _attend(q, k, v, tensor_layout, is_causal, sm_scale, attn_mask)[0]


def sageattn_qk_int8_pv_fp16_triton(
    q,
    k,
    v,
    quant_gran="per_block",
    tensor_layout="HND",
    is_causal=False,
    sm_scale=None,
    smooth_k=True,
    return_lse=False,
):
    out, lse = _attend(q, k, v, tensor_layout, is_causal, sm_scale)
    return (out, lse) if return_lse else out
