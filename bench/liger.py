"""Kernels of the `liger-kernel` package, unmodified."""

import rows
import torch
import torch.nn.functional as F
from case import Case, randn
from liger_kernel.ops.geglu import geglu_forward
from liger_kernel.ops.layer_norm import layer_norm_forward
from liger_kernel.ops.rms_norm import rms_norm_forward


def rms_norm(x, weight):
    return rms_norm_forward(x, weight, 1e-6, 0.0, "gemma", None)[0]


def layer_norm(x, weight, bias):
    return layer_norm_forward(x, weight, bias, 1e-5)[0]


def geglu(gate, up):
    return geglu_forward(gate, up)[2]


def rms_torch(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def layer_torch(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def geglu_torch(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.gelu(gate, approximate="tanh") * up


def layer_inputs(height, width):
    return randn(height, width), *rows.two(width)


CASES = [
    Case("liger_rms_norm", "liger", rms_norm, rms_torch, rows.rms_inputs, (2048, 4096), (5, 96), 2e-2),
    Case("liger_layer_norm", "liger", layer_norm, layer_torch, layer_inputs, (4096, 1280), (5, 96)),
    Case("liger_geglu", "liger", geglu, geglu_torch, rows.two, (512, 5632), (3, 100)),
]
