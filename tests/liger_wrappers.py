"""Wrappers of the `liger-kernel` package that become ops with no edit, each with a call."""

import numpy as np
import torch
from liger_kernel.ops import geglu, group_norm, layer_norm, rms_norm, rope, softmax, swiglu

NORMS = {"rms_norm": rms_norm.LigerRMSNormFunction.apply, "layer_norm": layer_norm.LigerLayerNormFunction.apply}
# A tuple is a tensor's shape.
CALLS = {
    "rms_norm": (rms_norm.rms_norm_forward, (2, 3, 200), (200,), 1e-6, 0.0, "llama", None),
    "layer_norm": (layer_norm.layer_norm_forward, (2, 3, 200), (200,), (200,), 1e-5),
    "group_norm": (group_norm.group_norm_forward, (2, 6, 50), 6, 2, (6,), (6,), 1e-5),
    "swiglu": (swiglu.swiglu_forward, (7, 200), (7, 200)),
    "geglu": (geglu.geglu_forward, (7, 200), (7, 200)),
    "rope": (rope.rope_forward, (2, 6, 5, 24), (2, 3, 5, 24), (1, 5, 24), (1, 5, 24)),
    "softmax": (softmax._softmax_forward, (7, 200)),
}


def arguments(name, convert):
    draw = np.random.default_rng(0)
    return [convert(draw.standard_normal(it, "f")) if isinstance(it, tuple) else it for it in CALLS[name][1:]]


def training_arguments(name, convert):
    """Up to `eps`."""
    return arguments(name, convert)[: 3 if name == "rms_norm" else 4]


def gradients(function, given):
    y = function(*given)
    (y * y.detach().sin()).sum().backward()
    return [y.detach(), *(it.grad for it in given[:-1])]


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(theirs, torch.Tensor):
            ours = ours if isinstance(ours, np.ndarray) else ours.cpu().numpy()
            np.testing.assert_allclose(ours, theirs.cpu().numpy(), rtol=1e-5, atol=1e-5, strict=True)
        else:
            assert (type(ours), ours) == (type(theirs), theirs)
