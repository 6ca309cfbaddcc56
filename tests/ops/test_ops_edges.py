"""What the ops promise beyond random shapes."""

import calls
import definitions
import harness
import numpy as np
import oarlock
import pytest
from harness import OPS, grouped, normal
from oarlock import ops

# One program for each group, a group split over programs, and channels last.
GROUPED = [((2, 8, 30, 30), "NCHW"), ((1, 8, 150, 150), "NCHW"), ((2, 40, 40, 8), "NHWC")]


@pytest.mark.parametrize(("shape", "data_format"), GROUPED)
@pytest.mark.parametrize("outlier", [False, True])
def test_group_norm_with_a_mean_of_a_thousand_deviations(shape, data_format, outlier):
    sample = normal(*shape) + 1000
    if outlier:
        sample.flat[0] = 0
    call = grouped(sample, data_format)
    harness.check("group_norm", call)
    harness.check("group_norm_backward", {"grad": normal(*shape, seed=2), **call})


@pytest.mark.parametrize(("shape", "data_format"), GROUPED)
def test_group_norm_has_the_same_bits_on_any_threads(shape, data_format):
    call, results = grouped(normal(3 if shape[2] > 100 else 40, *shape[1:]), data_format), set()
    before = oarlock.get_num_threads()
    try:
        for threads in 1, 2, 3, 3:
            oarlock.set_num_threads(threads)
            out = ops.group_norm(**call)
            results.add(b"".join(x.tobytes() for x in (out, *OPS["group_norm_backward"](out, **call))))
    finally:
        oarlock.set_num_threads(before)
    assert len(results) == 1


@pytest.mark.parametrize(("shape", "data_format"), GROUPED)
def test_group_norm_of_a_constant_and_of_a_nan(shape, data_format):
    call = grouped(np.full(shape, 12345.678, np.float32), data_format)
    harness.check("group_norm", call)
    call["sample"].flat[0] = np.nan
    assert np.array_equal(np.isnan(ops.group_norm(**call)), np.isnan(harness.defined("group_norm", call)[0]))


def test_group_norm_of_a_matrix():
    harness.check("group_norm", grouped(normal(5, 8), "NCHW"))


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_group_norm_trains_as_the_framework_does(framework):
    lib = pytest.importorskip(framework)
    arrays, functional = (normal(2, 8, 5, 7), normal(8), normal(8, seed=1)), lib.nn.functional

    def gradients(norm):
        if framework == "torch":
            tensors = [lib.tensor(x, requires_grad=True) for x in arrays]
        else:
            tensors = [lib.to_tensor(x, stop_gradient=False) for x in arrays]
        norm(*tensors).square().sum().backward()
        return [x.grad.numpy() for x in tensors]

    ours = gradients(lambda x, weight, bias: ops.group_norm(x, weight, bias, num_group=2, activation="silu"))
    theirs = gradients(lambda x, weight, bias: functional.silu(functional.group_norm(x, 2, weight=weight, bias=bias)))
    for got, want in zip(ours, theirs, strict=True):
        harness.assert_close(got, want)


def test_half_precision_with_f32_parameters():
    harness.check("group_norm", grouped(normal(2, 8, 9, 9).astype(np.float16), "NCHW"))
    # The squares of these overflow f16.
    harness.check("rms_norm", {"x": (normal(3, 100) * 1000).astype(np.float16), "bias": normal(100)})


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_a_residual_keeps_its_precision(name):
    call = {"x": normal(3, 100).astype(np.float16), "residual": normal(3, 100, seed=1)}
    out, summed = OPS[name](**call)
    assert out.dtype == np.float16
    harness.assert_close(out, harness.defined(name, call)[0])
    assert np.array_equal(summed, call["x"] + call["residual"])


@pytest.mark.parametrize("name", calls.ROW_NORMS)
@pytest.mark.parametrize("size", [1e30, 5e37])
def test_a_row_whose_sums_overflow_is_nan(name, size):
    (call,) = harness.draw(name, 0, "float32", 1)
    first = next(iter(call))
    call[first] *= np.float32(size)
    results = harness.from_numpy(OPS[name], call)
    assert np.isnan(results[calls.ROW_NORMS[name]]).all()


@pytest.mark.parametrize("queries", [1, 5, 40])
@pytest.mark.parametrize("keys", [40, 512, 513, 516, 517, 1100])
def test_attention_on_views_of_a_cache(queries, keys, monkeypatch):
    monkeypatch.setenv("OARLOCK_CHECK", "1")
    cache = np.full((2, 2, 2, 1200, 24), np.nan, np.float32)
    cache[:, :, :, :keys] = normal(2, 2, 2, keys, 24)
    q = normal(2, queries, 6, 48)[..., ::2].transpose(0, 2, 1, 3)
    k, v = cache[:, :, :, :keys]
    harness.check("attention", {"q": q, "k": k, "v": v, "is_causal": True})


def test_attention_with_the_widest_head_and_large_scores():
    q, k, v = (normal(1, 1, 70, 512, seed=seed) for seed in range(3))
    harness.check("attention", {"q": q, "k": k, "v": v})
    harness.assert_close(ops.attention(q * 100, q, v), v)


def test_a_quantised_layer_is_close_to_the_original():
    x, weight = normal(3, 200), normal(50, 200)
    got, want = ops.weight_only_int8(x, *ops.quantize_weight_int8(weight.T)), x @ weight.T
    assert np.linalg.norm(got - want) < 0.01 * np.linalg.norm(want)


def test_quantising_hides_no_nan():
    weight = normal(20, 3)
    weight[7, 1] = np.nan
    out = ops.weight_only_int8(normal(1, 20), *ops.quantize_weight_int8(weight))
    assert np.isfinite(out).tolist() == [[True, False, True]]


def test_splits_take_any_dtype():
    x = np.arange(2 * 5 * 6).reshape(2, 5, 6) + 2**60
    assert all(map(np.array_equal, ops.split_concat(x, x[:, :2]), definitions.split_concat(x, x[:, :2])))
    assert all(map(np.array_equal, ops.triton_split(x, [2, 3]), (x[:, :2], x[:, 2:])))


def test_empty_tensors():
    for call in grouped(normal(0, 8, 3, 3), "NCHW"), grouped(normal(2, 0, 3, 8), "NHWC"):
        out = ops.group_norm(**call)
        assert out.shape == call["sample"].shape
        assert [x.tolist() for x in OPS["group_norm_backward"](out, **call)[1:]] == [[0] * 8] * 2
    assert ops.rms_norm(normal(0, 8), normal(8)).shape == (0, 8)
    assert ops.adaptive_layer_norm(normal(2, 0, 8), normal(2, 8), normal(2, 8)).shape == (2, 0, 8)
    k = normal(1, 2, 5, 8)
    assert ops.attention(normal(1, 2, 0, 8), k, k, is_causal=True).shape == (1, 2, 0, 8)
    bias = normal(4)
    assert np.array_equal(ops.weight_only_int8(normal(0), np.zeros((4, 0), np.uint8), normal(4), bias), bias)
