"""Ops on the arrays of libraries that Oarlock knows only through DLPack. gpu/launches.py has those on a device."""

import sys

import array_api_strict as xp
import numpy as np
import oarlock
import pytest
import torch
from gpu.subjects import bump, expected_norm, norm
from oarlock import ops

X = np.random.default_rng(0).standard_normal((2, 4, 160), np.float32)


class Bare:
    """It has the protocol's first version, and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Tracer:
    """Like JAX's under `jit`, it has half of the protocol and no memory."""

    __dlpack__ = None


@pytest.mark.parametrize("view", [X, X[:, ::-1, 1::2], X[:0]], ids=["dense", "strided", "empty"])
def test_the_result_is_of_the_arguments_kind(view):
    x = xp.asarray(view)
    result = norm(x)
    assert type(result) is type(x)
    np.testing.assert_array_equal(np.from_dlpack(result), norm(view), strict=True)


def test_a_view_of_an_argument_is_made_by_its_library():
    @oarlock.op
    def flattened(x: torch.Tensor):
        return torch.zeros_like(x), x.reshape(-1, 160)

    x = xp.asarray(X)
    view = flattened(x)[1]
    assert type(view) is type(x) and view.shape == (8, 160) and np.shares_memory(np.from_dlpack(view), X)
    with pytest.raises(TypeError, match="a Bare has no reshape"):
        flattened(Bare(X))


def test_a_bundle_takes_them_as_examples_and_arguments(tmp_path):
    oarlock.export(norm, tmp_path / "norm.oar", examples=[(xp.asarray(X),)], targets=["cpu:baseline"])
    result = oarlock.load(tmp_path / "norm.oar")(xp.asarray(X))
    np.testing.assert_allclose(np.from_dlpack(result), expected_norm(X), atol=1e-4)


def test_with_no_library_the_result_has_dlpack_itself():
    x, weight = torch.randn(3, 40).bfloat16(), torch.randn(40).bfloat16()
    result = ops.rms_norm(ops.rms_norm(Bare(x)), Bare(weight))
    assert (result.shape, result.dtype) == ((3, 40), "bfloat16")
    taken = torch.from_dlpack(result)
    del result
    assert torch.equal(taken, ops.rms_norm(ops.rms_norm(x), weight))


def test_an_array_is_written_in_place_and_then_let_go():
    memory = np.zeros(6, np.float32)
    view = memory[::2]
    references = sys.getrefcount(view)
    bump(Bare(view))
    assert memory.tolist() == [10, 0] * 3 and sys.getrefcount(view) == references


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bump(xp.asarray(np.broadcast_to(np.float32(0), 3))), ValueError, "x of bump: .* read-only"),
        (lambda: norm(xp.zeros((2, 2, 2), dtype=xp.complex64)), TypeError, "x of norm: ops take no DLPack type"),
        (lambda: ops.rms_norm(xp.asarray(X), [1.0] * 160), TypeError, "weight"),
        (lambda: norm(Tracer()), TypeError, "x of norm: it is a Tracer, which shares no memory"),
    ],
)
def test_what_cannot_be_passed_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
