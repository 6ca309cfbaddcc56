"""Attention's masks, and its scores at the ends of the range."""

import definitions
import harness
import numpy as np
import pytest
from harness import normal
from oarlock import ops

# Few rows split the keys among programs, and many do not.
QUERIES = [1, 40]


def defined(q, k, v, attn_mask=None, is_causal=False):
    wide = (x.astype(np.float64) for x in (q, k, v))
    return definitions.attention(*wide, is_causal=is_causal, attn_mask=attn_mask)


def inputs(queries, keys):
    return normal(2, 4, queries, 24), normal(2, 2, keys, 24), normal(2, 2, keys, 24, seed=1)


@pytest.mark.parametrize("queries", QUERIES)
@pytest.mark.parametrize("additive", [False, True])
def test_a_mask_broadcasts(queries, additive, monkeypatch):
    monkeypatch.setenv("OARLOCK_CHECK", "1")
    q, k, v = inputs(queries, 600)
    masks = [
        normal(*shape) for shape in [(2, 4, queries, 600), (2, 1, 1, 600), (1, 4, queries, 1), (queries, 600), (600,)]
    ]
    for mask in *masks, normal(600, queries).T, np.broadcast_to(normal(2, 1, 1, 600), (2, 4, queries, 600)):
        mask = mask if additive else mask > 0
        harness.assert_close(ops.attention(q, k, v, is_causal=True, attn_mask=mask), defined(q, k, v, mask, True))


def test_a_mask_has_heads_before_tokens_in_either_layout():
    (q, k, v), mask = inputs(40, 70), normal(2, 4, 40, 70)
    got = ops.attention(*(x.swapaxes(1, 2) for x in (q, k, v)), "NHD", True, None, mask)
    harness.assert_close(got.swapaxes(1, 2), defined(q, k, v, mask, True))


@pytest.mark.parametrize("queries", QUERIES)
@pytest.mark.parametrize("hidden", [False, -np.inf, np.finfo(np.float32).min])
def test_padded_and_wholly_masked_rows_are_as_in_pytorch(queries, hidden):
    q, k, v = inputs(queries, 600)
    padding = np.arange(600) < np.array([550, 600]).reshape(2, 1, 1, 1)
    mask = ~padding if hidden is False else np.where(padding, hidden, 0).astype(np.float32)
    got = ops.attention(q, k, v, is_causal=True, attn_mask=mask)
    harness.assert_close(got, defined(q, k, v, mask, True))
    assert got[1].any() == (hidden == np.finfo(np.float32).min)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((3, 7), bool), r"attn_mask must broadcast to .*\[2, 4, 5, 7\], not \[3, 7\]"),
        (np.ones((1, 1, 1, 1, 7), bool), "attn_mask must broadcast"),
        (np.ones(7, np.int32), "attn_mask must be bool, float32, float16 or bfloat16, not int32"),
    ],
)
def test_a_bad_mask_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        ops.attention(*inputs(5, 7), attn_mask=mask)


@pytest.mark.parametrize("queries", QUERIES)
@pytest.mark.parametrize("hidden", [slice(1), slice(700), slice(64, 1100), slice(None)])
def test_scores_of_minus_infinity_count_for_nothing(queries, hidden):
    q, k, v = inputs(queries, 1100)
    q[..., 0], k[:, :, hidden, 0] = 1, -np.inf
    want = defined(q, k, v)
    harness.assert_close(ops.attention(q, k, v), want)
    assert np.linalg.norm(ops.sageattn_qk_int8_pv_fp16_triton(q, k, v) - want) <= 0.03 * np.linalg.norm(want)


@pytest.mark.parametrize("queries", QUERIES)
@pytest.mark.parametrize("size", [3e4, -3e4, 1e15])
def test_large_tied_scores_weigh_the_same(queries, size):
    q, k, v = inputs(queries, 1100)
    q[:], k[:] = 0, 0
    q[..., 0], k[..., 0] = abs(size), size
    want = defined(q * 0, k, v)
    harness.assert_close(ops.attention(q, k, v), want)
    harness.assert_close(ops.sageattn_qk_int8_pv_fp16_triton(q, k, v, smooth_k=False), want)


@pytest.mark.parametrize("op", [ops.attention, ops.sageattn_qk_int8_pv_fp16_triton])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_key_spoils_only_the_queries_that_see_it(op, value):
    q, k, v = inputs(40, 40)
    q[..., 3], k[0, 0, 30, 3] = 1, value
    spoilt = np.zeros(q.shape, bool)
    spoilt[0, :2, 30:] = True
    assert np.array_equal(np.isnan(op(q, k, v, is_causal=True)), spoilt)


@pytest.mark.parametrize("quant_gran", ["per_block", "per_thread"])
def test_a_large_int8_key_costs_its_neighbours_no_precision(quant_gran):
    q, k, v = inputs(40, 256)
    q[..., 0], k[:, :, 5, 0] = 2, -200
    got, want = ops.sageattn_qk_int8_pv_fp16_triton(q, k, v, quant_gran), defined(q, k, v)
    assert np.linalg.norm(got - want) <= 0.015 * np.linalg.norm(want)
