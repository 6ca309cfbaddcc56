"""Kernels of the `liger-kernel` package, unmodified, against PyTorch in float64: forward and backward."""

import pytest
import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction
from liger_kernel.ops.group_norm import LigerGroupNormFunction
from liger_kernel.ops.kl_div import LigerKLDivLossFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

ROWS, WIDTH = 7, 200
TARGET = torch.tensor([3, 199, -100, 0, 57, 57, 120])
# Exact in bfloat16, so that both sides see the same constants.
PROBABILITIES = torch.linspace(0, 1, ROWS * WIDTH).view(ROWS, WIDTH).softmax(-1).bfloat16()
ANGLES = torch.linspace(0, 9, 5 * 12).view(1, 5, 12).repeat(1, 1, 2)
COS, SIN = ANGLES.cos().bfloat16(), ANGLES.sin().bfloat16()


def rotate(x):
    low, high = x.chunk(2, -1)
    return x * COS + torch.cat([-high, low], -1) * SIN


# The shapes of the inputs, Liger's op, and PyTorch's.
OPS = {
    "rms_norm": (
        [(ROWS, WIDTH), (WIDTH,)],
        lambda x, w: LigerRMSNormFunction.apply(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
    ),
    "layer_norm": (
        [(ROWS, WIDTH), (WIDTH,), (WIDTH,)],
        lambda x, w, b: LigerLayerNormFunction.apply(x, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
    ),
    "group_norm": (
        [(2, 6, 50), (6,), (6,)],
        lambda x, w, b: LigerGroupNormFunction.apply(x, w, b, 6, 2, 1e-5),
        lambda x, w, b: F.group_norm(x, 2, w, b),
    ),
    "swiglu": ([(ROWS, WIDTH)] * 2, LigerSiLUMulFunction.apply, lambda a, b: F.silu(a) * b),
    "geglu": ([(ROWS, WIDTH)] * 2, LigerGELUMulFunction.apply, lambda a, b: F.gelu(a, approximate="tanh") * b),
    "rope": (
        [(2, 6, 5, 24), (2, 3, 5, 24)],
        lambda q, k: torch.cat(LigerRopeFunction.apply(q, k, COS.to(q.dtype), SIN.to(q.dtype)), 1),
        lambda q, k: torch.cat([rotate(q), rotate(k)], 1),
    ),
    "softmax": ([(ROWS, WIDTH)], LigerSoftmaxFunction.apply, lambda x: x.softmax(-1)),
    "kl_div": (
        [(ROWS, WIDTH)],
        lambda x: LigerKLDivLossFunction.apply(x, PROBABILITIES.to(x.dtype)),
        lambda x: F.kl_div(x, PROBABILITIES.double(), reduction="batchmean"),
    ),
    "cross_entropy": (
        [(ROWS, WIDTH)],
        lambda x: LigerCrossEntropyFunction.apply(x, TARGET, None)[0],
        lambda x: F.cross_entropy(x, TARGET),
    ),
    "fused_linear_cross_entropy": (
        [(ROWS, 4), (WIDTH, 4)],
        lambda x, w: LigerFusedLinearCrossEntropyFunction.apply(x, w, TARGET)[0],
        lambda x, w: F.cross_entropy(x @ w.T, TARGET),
    ),
}


def run(op, inputs, dtype):
    leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
    # Some of Liger's ops overwrite their inputs.
    out = op(*[leaf.clone() for leaf in leaves])
    result = out.detach().clone()
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out.dtype)
    return [result, *torch.autograd.grad(out, leaves, upstream)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)], ids=["f32", "bf16"])
@pytest.mark.parametrize("name", OPS)
def test_op(name, dtype, tolerance):
    shapes, liger, reference = OPS[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).bfloat16() for shape in shapes]
    for got, want in zip(run(liger, inputs, dtype), run(reference, inputs, torch.float64), strict=True):
        rms = want.square().mean().sqrt().item()
        torch.testing.assert_close(got.double(), want, rtol=tolerance, atol=tolerance * rms)
