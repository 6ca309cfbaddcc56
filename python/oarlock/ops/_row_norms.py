"""Norms over the last axis."""

import math

import triton
import triton.language as tl

import oarlock

from ._checks import Tensor, require_axes, require_float, require_floats_of_shape
from ._rows import affine, load_float, program_rows, row_tile


@triton.jit
def rms_norm_rows(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    width: tl.int64,
    epsilon: tl.float32,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = program_rows(ROWS)
    squares = tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        value = load_float(x + row * width + column, (row < rows) & (column < width))
        squares += tl.sum(value * value, 1, keep_dims=True)
    gain = tl.rsqrt(squares / width + epsilon)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        at, inside = row * width + column, (row < rows) & (column < width)
        tl.store(out + at, affine(load_float(x + at, inside) * gain, weight, bias, column, column < width), inside)


@oarlock.op
def rms_norm(x: Tensor, weight: Tensor = None, bias: Tensor = None, epsilon: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x²) + epsilon) * weight + bias`, over the last axis."""
    require_float(x=x)
    require_axes("..., width", x=x)
    rows, width = math.prod(x.shape[:-1]), x.shape[-1]
    require_floats_of_shape([width], weight=weight, bias=bias)
    out = oarlock.empty_like(x)
    tile = row_tile(width)
    rms_norm_rows[(triton.cdiv(rows, tile[0]),)](x, weight, bias, out, rows, width, epsilon, *tile)
    return out


@triton.jit
def gated_sum(
    x: tl.tensor, update: tl.tensor, gate: tl.tensor, at: tl.tensor, gate_at: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    value = load_float(x + at, inside)
    if update is not None:
        value += load_float(update + at, inside) * load_float(gate + gate_at, inside)
    return value


@triton.jit
def adaptive_norm_rows(
    x: tl.tensor,
    update: tl.tensor,
    gate: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    tokens: tl.int64,
    width: tl.int64,
    epsilon: tl.float32,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Normalises `x`, or `x + update * gate`, which is then also stored in `residual`."""
    row = program_rows(ROWS)
    first, sample_first = row * width, row // tokens * width
    total = tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (column < width)
        value = gated_sum(x, update, gate, first + column, sample_first + column, inside)
        total += tl.sum(value, 1, keep_dims=True)
        if residual is not None:
            tl.store(residual + first + column, value, inside)
    mean = total / width
    squares = tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (column < width)
        centred = tl.where(inside, gated_sum(x, update, gate, first + column, sample_first + column, inside) - mean, 0)
        squares += tl.sum(centred * centred, 1, keep_dims=True)
    gain = tl.rsqrt(squares / width + epsilon)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        at, sample_at, inside = first + column, sample_first + column, (row < rows) & (column < width)
        value = (gated_sum(x, update, gate, at, sample_at, inside) - mean) * gain
        value = affine(value, weight, bias, column, column < width)
        value = value * (1 + load_float(scale + sample_at, inside)) + load_float(shift + sample_at, inside)
        tl.store(out + at, value, inside)


def _require_modulated(x: Tensor, weight: Tensor, bias: Tensor, **per_sample: Tensor) -> None:
    require_float(x=x)
    require_axes("batch, ..., width", x=x)
    require_floats_of_shape([x.shape[0], x.shape[-1]], **per_sample)
    require_floats_of_shape([x.shape[-1]], weight=weight, bias=bias)


def _launch_adaptive_norm(x: Tensor, *tensors: Tensor, epsilon: float) -> None:
    rows, tokens, width = math.prod(x.shape[:-1]), math.prod(x.shape[1:-1]), x.shape[-1]
    tile = row_tile(width)
    adaptive_norm_rows[(triton.cdiv(rows, tile[0]),)](x, *tensors, rows, tokens, width, epsilon, *tile)


@oarlock.op
def adaptive_layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor, weight: Tensor = None, bias: Tensor = None, epsilon: float = 1e-5
) -> Tensor:
    """`layer_norm(x) * (1 + scale) + shift`. `x` is [batch, ..., width]; `scale` and `shift` are [batch, width]."""
    _require_modulated(x, weight, bias, scale=scale, shift=shift)
    out = oarlock.empty_like(x)
    _launch_adaptive_norm(x, None, None, scale, shift, weight, bias, None, out, epsilon=epsilon)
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
    residual, out = oarlock.empty_like(x), oarlock.empty_like(x)
    _launch_adaptive_norm(x, mha_out, gate_msa, scale_mlp, shift_mlp, weight, bias, residual, out, epsilon=epsilon)
    return residual, out
