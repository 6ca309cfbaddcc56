"""Norms over the last axis."""

import oarlock

from .._checks import Tensor, require_axes, require_float, require_floats_of_shape
from .._held_rows import fits_in_registers
from . import gpu, looped


def _normalise(x: Tensor, *tensors: Tensor, epsilon: float, centred: bool) -> None:
    kernels = gpu if fits_in_registers(x.shape[-1]) else looped
    kernels.normalise(x, *tensors, epsilon=epsilon, centred=centred)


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
