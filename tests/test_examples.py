"""The examples give right answers, also on awkward shapes."""

import runpy
from pathlib import Path

import numpy as np
import paddle


def test_group_norm_with_ragged_chunks_and_a_large_mean():
    group_norm = runpy.run_path(str(Path(__file__).parents[1] / "examples/group_norm/group_norm.py"))["group_norm"]
    rng = np.random.default_rng(0)
    x, (weight, bias) = (
        rng.normal(100, 1, (2, 6, 67, 71)).astype(np.float32),
        rng.normal(size=(2, 6)).astype(np.float32),
    )
    groups = x.astype(np.float64).reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    got = group_norm(paddle.to_tensor(x), 2, paddle.to_tensor(weight), paddle.to_tensor(bias))
    want = normal.reshape(x.shape) * weight[:, None, None] + bias[:, None, None]
    np.testing.assert_allclose(got.numpy(), want, atol=1e-4)
