"""The ops of `oarlock.ops.cpu` match their definitions in float64, with every access checked."""

import numpy as np
import pytest
from harness import assert_close, normal
from oarlock.ops import cpu


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("OARLOCK_CHECK", "bounds")


def test_pointwise():
    for shape in (3, 17, 1100), (1, 1, 2):
        x, row, column = normal(*shape[::-1]).T, normal(shape[2]), normal(shape[1], 1) > 0
        got = cpu.pointwise(x, row, column, formula="t = a * b; where(c, silu(t), -t / 2)")
        assert_close(got, np.where(column, x * row / (1 + np.exp(-x * row, dtype=float)), -x * row / 2))
    x = normal(5, 2100)
    got = cpu.pointwise(x[:, ::2], x[:, 1::2], formula="-b, a", join="interleave")
    assert np.array_equal(got, np.stack([-x[:, 1::2], x[:, ::2]], -1).reshape(x.shape))


def test_linear():
    for rows, inputs, outputs in (1, 70, 1), (300, 129, 130):
        x, weight, gate = normal(2, rows, inputs), normal(inputs, outputs), normal(inputs, outputs, seed=1)
        residual = normal(2, rows, outputs)
        got = cpu.linear(x, cpu.pack_linear(weight, gate), residual, outputs=outputs, formula="relu(y) * z + a")
        assert_close(got, np.maximum(x.astype(float) @ weight, 0) * (x.astype(float) @ gate) + residual)


def test_attention_skips_only_what_has_no_weight():
    q, k, v = normal(2, 4, 150, 24), normal(1, 2, 200, 24), normal(1, 2, 200, 10)
    mask = np.triu(np.full((150, 200), np.finfo(np.float32).min), 1)
    mask[3], mask[70, 190] = mask.min(), 0
    scores = (q @ k.repeat(2, 1).transpose(0, 1, 3, 2) / 4 + mask).astype(float)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    want = (weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 1)).transpose(0, 2, 1, 3)
    assert_close(cpu.attention(q, k, v, mask, formula="y / 4 + a", skips_hidden=True), want)


@pytest.mark.parametrize(
    ("shape", "outputs", "options"),
    [
        ((2, 37, 30, 70), 65, {"padding": (1, 1, 1, 1)}),
        ((1, 1, 3, 16), 200, {"padding": (2, 0, 0, 3)}),
        ((1, 5, 3, 16), 3, {"padding": (1, 1, 1, 1), "upsample": True}),
        ((2, 20, 17, 3), 70, {"kernel": (7, 5), "stride": (2, 3), "padding": (3, 2, 1, 0)}),
        ((1, 9, 9, 70), 8, {"dilation": (1, 2), "padding": (2, 2, 2, 2)}),
    ],
)
def test_conv2d(shape, outputs, options):
    (down, across), (high, wide) = options.get("stride", (1, 1)), options.get("dilation", (1, 1))
    x, weight = normal(*shape), normal(*options.get("kernel", (3, 3)), shape[3], outputs)
    image = x.repeat(2, 1).repeat(2, 2) if options.get("upsample") else x
    image = np.pad(image.astype(float), [(0, 0), options["padding"][:2], options["padding"][2:], (0, 0)])
    span = (weight.shape[0] - 1) * high + 1, (weight.shape[1] - 1) * wide + 1
    windows = np.lib.stride_tricks.sliding_window_view(image, span, (1, 2))[:, ::down, ::across, :, ::high, ::wide]
    want = np.einsum("bhwcij,ijco->bhwo", windows, weight, optimize=True)
    residual, packed = normal(*want.shape), cpu.pack_linear(weight.reshape(-1, outputs))
    assert_close(cpu.conv2d(x, packed, residual, outputs=outputs, formula="y + a", **options), want + residual)


def test_max_pool():
    x = normal(2, 9, 8, 70)
    padded = np.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)], constant_values=-np.inf)
    want = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))[:, ::2, ::3].max((4, 5))
    assert np.array_equal(cpu.max_pool(x, kernel=(3, 2), stride=(2, 3), padding=(1, 0)), want)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a + b", "reads b, which is not given"),
        ("a +", "is not a formula"),
        ("a ** 2", r"cannot have `a \*\* 2`"),
        ("print(a)", "cannot have `print"),
        ("import os; a", "must assign to one name"),
        ("a, a", "must end in an expression"),
    ],
)
def test_a_bad_formula(formula, message):
    with pytest.raises(ValueError, match=message):
        cpu.pointwise(normal(3), formula=formula)


def test_bad_shapes():
    with pytest.raises(ValueError, match="must broadcast to"):
        cpu.pointwise(normal(3), normal(4), formula="a + b")
    with pytest.raises(ValueError, match=r"was not packed from \[5, 4\]"):
        cpu.linear(normal(2, 5), cpu.pack_linear(normal(3, 4)), outputs=4)
