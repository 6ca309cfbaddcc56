"""Norms over the last axis."""

import math

import triton
import triton.language as tl

import oarlock

from ._checks import Tensor, require_axes, require_float, require_floats_of_shape
from ._rows import affine, gated_sum, inverse_rms, load_float, program_rows, row_tile


@triton.jit
def norm_rows(
    x: tl.tensor,
    update: tl.tensor,
    gate: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    summed: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    tokens: tl.int64,
    width: tl.int64,
    epsilon: tl.float32,
    CENTRED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Normalises `x`, or `x + update * gate`, which is then also stored in `summed`."""
    row = program_rows(ROWS)
    first, sample_first = row * width, row // tokens * width
    total = tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (column < width)
        value = gated_sum(x, update, gate, first + column, sample_first + column, inside)
        total += tl.sum(value if CENTRED else value * value, 1, keep_dims=True)
        if summed is not None:
            tl.store(summed + first + column, value, inside)
    if CENTRED:
        mean = total / width
        total = tl.zeros((ROWS, 1), tl.float32)
        for start in range(0, width, BLOCK):
            column = start + tl.arange(0, BLOCK)[None, :]
            inside = (row < rows) & (column < width)
            value = tl.where(
                inside, gated_sum(x, update, gate, first + column, sample_first + column, inside) - mean, 0
            )
            total += tl.sum(value * value, 1, keep_dims=True)
    gain = inverse_rms(total, width, epsilon)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        at, sample_at, inside = first + column, sample_first + column, (row < rows) & (column < width)
        value = gated_sum(x, update, gate, at, sample_at, inside)
        if CENTRED:
            value -= mean
        value = affine(value * gain, weight, bias, column, column < width)
        if scale is not None:
            value = value * (1 + load_float(scale + sample_at, inside)) + load_float(shift + sample_at, inside)
        tl.store(out + at, value, inside)


def _normalise(x: Tensor, *tensors: Tensor, epsilon: float, centred: bool) -> None:
    """Takes the tensors of `norm_rows`."""
    rows, tokens, width = math.prod(x.shape[:-1]), math.prod(x.shape[1:-1]), x.shape[-1]
    tile = row_tile(width)
    norm_rows[(triton.cdiv(rows, tile[0]),)](x, *tensors, rows, tokens, width, epsilon, centred, *tile)


def _norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float, residual: Tensor, centred: bool) -> Tensor:
    require_float(x=x)
    require_axes("..., width", x=x)
    require_floats_of_shape([x.shape[-1]], weight=weight, bias=bias)
    require_floats_of_shape(x.shape, residual=residual)
    out, summed = oarlock.empty_like(x), None if residual is None else oarlock.empty_like(residual)
    _normalise(x, residual, None, None, None, weight, bias, summed, out, epsilon=epsilon, centred=centred)
    return out if residual is None else (out, summed)


@oarlock.op
def rms_norm(
    x: Tensor, weight: Tensor = None, bias: Tensor = None, epsilon: float = 1e-5, residual: Tensor = None
) -> Tensor:
    """`x / sqrt(mean(x²) + epsilon) * weight + bias`, over the last axis.

    With a `residual`, returns the norm of `x + residual`, and that sum in the residual's dtype.
    """
    return _norm(x, weight, bias, epsilon, residual, centred=False)


@oarlock.op
def layer_norm(
    x: Tensor, weight: Tensor = None, bias: Tensor = None, epsilon: float = 1e-5, residual: Tensor = None
) -> Tensor:
    """`(x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias`, over the last axis.

    With a `residual`, returns the norm of `x + residual`, and that sum in the residual's dtype.
    """
    return _norm(x, weight, bias, epsilon, residual, centred=True)


def _require_modulated(x: Tensor, weight: Tensor, bias: Tensor, **per_sample: Tensor) -> None:
    require_float(x=x)
    require_axes("batch, ..., width", x=x)
    require_floats_of_shape([x.shape[0], x.shape[-1]], **per_sample)
    require_floats_of_shape([x.shape[-1]], weight=weight, bias=bias)


@oarlock.op
def adaptive_layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor, weight: Tensor = None, bias: Tensor = None, epsilon: float = 1e-5
) -> Tensor:
    """`layer_norm(x) * (1 + scale) + shift`. `x` is [batch, ..., width]; `scale` and `shift` are [batch, width]."""
    _require_modulated(x, weight, bias, scale=scale, shift=shift)
    out = oarlock.empty_like(x)
    _normalise(x, None, None, scale, shift, weight, bias, None, out, epsilon=epsilon, centred=True)
    return out


@oarlock.op
def fused_adaLN_scale_residual(
    x: Tensor,
    mha_out: Tensor,
    gate_msa: Tensor,
    scale_mlp: Tensor,
    shift_mlp: Tensor,
    weight: Tensor = None,
    bias: Tensor = None,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """Returns `x + mha_out * gate_msa`, and its `adaptive_layer_norm`."""
    _require_modulated(x, weight, bias, gate_msa=gate_msa, scale_mlp=scale_mlp, shift_mlp=shift_mlp)
    require_floats_of_shape(x.shape, mha_out=mha_out)
    summed, out = oarlock.empty_like(x), oarlock.empty_like(x)
    _normalise(x, mha_out, gate_msa, scale_mlp, shift_mlp, weight, bias, summed, out, epsilon=epsilon, centred=True)
    return summed, out
