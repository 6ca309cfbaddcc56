"""The attention kernels that any GPU can run, run on the CPU."""

import harness
import numpy as np
import oarlock
import pytest
from harness import normal
from oarlock.ops._attention import gpu, gpu_int8
from oarlock.ops._attention.problem import Problem

# So many programs to a thread that long keys are always split.
FEW, MANY = gpu.Tile(16, 32, 4, 2, occupancy=64), gpu.Tile(32, 16, 4, 2, occupancy=64)


@oarlock.op(strided=["q", "k", "v", "attn_mask"])
def attention(q, k, v, is_causal: bool = False, sm_scale: float | None = None, attn_mask=None):
    problem, out = Problem(q, k, v, "HND", is_causal, sm_scale, attn_mask), oarlock.empty_like(q)
    gpu.attend(problem, MANY if problem.rows > 16 else FEW, out)
    return out


@oarlock.op
def int8_attention(q, k, v, is_causal: bool, return_lse: bool):
    problem, out = Problem(q, k, v, "HND", is_causal, None), oarlock.empty_like(q)
    lse = oarlock.empty(q.shape[:3], "float32")
    gpu.attend(problem, MANY, out, lse, gpu_int8.quantize(problem, smooth=True, shares=True))
    return out, lse


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("OARLOCK_CHECK", "1")


def inputs(queries, keys, dim=24):
    return {"q": normal(2, 4, queries, dim), "k": normal(2, 2, keys, dim), "v": normal(2, 2, keys, dim, seed=1)}


@pytest.mark.parametrize("queries", [3, 45])
def test_ragged_lengths_and_any_scale(queries):
    for keys, scale in (queries, 0.2), (queries + 70, -0.2), (2500, 0.2), (300, 0.0):
        harness.check("attention", inputs(queries, keys) | {"is_causal": True, "sm_scale": scale}, op=attention)


@pytest.mark.parametrize("queries", [3, 45])
def test_scores_at_the_ends_of_the_range(queries):
    call = inputs(queries, 700) | {"is_causal": True, "sm_scale": 0.2}
    call["q"][..., 0], call["k"][0, :, :500, 0], call["k"][1, ..., 0] = 1, -np.inf, -np.inf
    harness.check("attention", call, op=attention)
    call["q"][:], call["k"][:] = 0, 0
    (tied,) = harness.defined("attention", call)
    for size in 300, 3e4, -1e15:
        call["q"][..., 0], call["k"][..., 0] = abs(size), size
        harness.assert_close(attention(**call), tied)


def test_masks_and_unaligned_heads():
    for mask in normal(2, 1, 1, 300) > 0, normal(45, 300):
        harness.check("attention", inputs(45, 300, dim=23) | {"attn_mask": mask}, op=attention)


def test_int8():
    call = inputs(45, 300) | {"is_causal": True, "return_lse": True}
    harness.check(harness.ROUNDS_TO_INT8, call | {"k": call["k"] + 20}, op=int8_attention)
