"""A linear layer whose weight is stored as int8 + 128, with a scale for each output."""

import math
from types import ModuleType

import triton

import oarlock

from .._checks import Tensor, require_axes, require_dtype, require_float, require_floats_of_shape
from .._devices import runs_hopper_kernels
from . import cpu, gpu
from .quantize import quantize_columns


@oarlock.op(strided=["weight"])
def quantize_weight_int8(weight: Tensor, bool_trans_w: bool = True) -> tuple[Tensor, Tensor]:
    """The `qweight` and `scales` that `weight_only_int8` takes, for a `weight` of [inputs, outputs]."""
    require_float(weight=weight)
    require_axes("inputs, outputs", weight=weight)
    inputs, outputs = weight.shape
    qweight = oarlock.empty((outputs, inputs) if bool_trans_w else (inputs, outputs), "uint8")
    scales = oarlock.empty((outputs,), "float32")
    grid = (triton.cdiv(outputs, 64),)
    quantize_columns[grid](weight, qweight, scales, outputs, inputs, *weight.stride(), bool_trans_w, BLOCK=64)
    return qweight, scales


def _kernels(x: Tensor, qweight: Tensor, transposed: bool) -> ModuleType:
    if oarlock.device().kind == "cpu":
        return cpu
    if runs_hopper_kernels() and not gpu.streams_weight(math.prod(x.shape[:-1]), transposed):
        from . import hopper

        if hopper.takes(x, qweight):
            return hopper
    return gpu


@oarlock.op
def weight_only_int8(
    x: Tensor, qweight: Tensor, scales: Tensor, bias: Tensor = None, bool_trans_w: bool = True
) -> Tensor:
    """`x @ ((qweight - 128) * scales) + bias`. `qweight` is [outputs, inputs], or the reverse if not `bool_trans_w`."""
    require_float(x=x)
    require_axes("..., inputs", x=x)
    require_dtype("uint8", qweight=qweight)
    require_axes("outputs, inputs" if bool_trans_w else "inputs, outputs", qweight=qweight)
    outputs, inputs = qweight.shape if bool_trans_w else qweight.shape[::-1]
    message = f"x has {x.shape[-1]} inputs, but qweight has {inputs} with bool_trans_w={bool_trans_w}"
    oarlock.require(x.shape[-1] == inputs, message)
    require_floats_of_shape([outputs], scales=scales, bias=bias)
    out = oarlock.empty((*x.shape[:-1], outputs), x.dtype)
    _kernels(x, qweight, bool_trans_w).multiply(x, qweight, scales, bias, out, bool_trans_w)
    return out
