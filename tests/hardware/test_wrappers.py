"""Wrappers for PyTorch as ops on a GPU: Liger's, and the kernels that do a wrapper's small computations."""

import functools

import oarlock
import pytest
import torch
from expressions import TORCH, check

pytest.importorskip("liger_kernel")
from liger_wrappers import CALLS, NORMS, arguments, assert_same, gradients, training_arguments

on_gpu = functools.partial(torch.tensor, device="cuda")


@pytest.mark.parametrize("name", CALLS)
def test_a_wrapper_and_its_bundle_match_the_plain_call(name, tmp_path):
    op, want = oarlock.op(CALLS[name][0]), CALLS[name][0](*arguments(name, on_gpu))
    oarlock.export(op, tmp_path / "op.oar", examples=[tuple(arguments(name, on_gpu))])
    for each in op, oarlock.load(tmp_path / "op.oar"):
        assert_same(each(*arguments(name, on_gpu)), want)


@pytest.mark.parametrize("name", NORMS)
def test_gradients_match(name):
    leaf = functools.partial(on_gpu, requires_grad=True)
    assert_same(*(gradients(it, training_arguments(name, leaf)) for it in (oarlock.op(NORMS[name]), NORMS[name])))


@pytest.mark.parametrize("group", [it for it in TORCH if it != "queries"])
def test_small_computations_are_pytorchs(group):
    # An op makes every tensor on its own device.
    with torch.device("cuda"):
        check(f"torch.zeros(1); {TORCH[group]}", {"torch": torch, "__name__": __name__}, on_gpu, on_gpu)
