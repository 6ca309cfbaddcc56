"""Liger's wrappers as ops, unedited, against their plain calls."""

import functools
import pickle

import numpy as np
import oarlock
import paddle
import pytest
import torch
from liger_wrappers import CALLS, NORMS, arguments, assert_same, gradients, training_arguments

OPS = {name: oarlock.op(call[0]) for name, call in CALLS.items()}


def plain(name):
    return CALLS[name][0](*arguments(name, torch.tensor))


@pytest.mark.parametrize("name", CALLS)
def test_from_each_framework(name):
    for convert in torch.tensor, paddle.to_tensor:
        assert_same(OPS[name](*arguments(name, convert)), plain(name))


@pytest.mark.parametrize("convert", [torch.tensor, paddle.to_tensor])
def test_rope_writes_in_place_to_a_models_transposed_heads(convert):
    def call(function, convert):
        given = arguments("rope", np.array)
        heads = [convert(it.swapaxes(1, 2).copy()).swapaxes(1, 2) for it in given[:2]]
        return *function(*heads, *map(convert, given[2:])), *heads

    rope = CALLS["rope"][0]
    assert_same(call(oarlock.op(mutates=["q", "k"])(rope), convert), call(rope, torch.tensor))


def test_from_a_bundle_with_neither_triton_nor_pytorch(script, tmp_path):
    examples = {op: [tuple(arguments(name, np.array))] for name, op in OPS.items()}
    oarlock.export(examples, tmp_path / "liger.oar", targets=["cpu:baseline"])
    (tmp_path / "calls").write_bytes(pickle.dumps({op.name: calls[0] for op, calls in examples.items()}))
    script("""
        import pathlib, pickle, sys
        sys.modules["triton"] = None
        import oarlock
        here = pathlib.Path(__file__).parent
        calls = pickle.loads((here / "calls").read_bytes())
        (here / "results").write_bytes(pickle.dumps([oarlock.load(here / "liger.oar", it)(*calls[it]) for it in calls]))
    """)
    for name, got in zip(OPS, pickle.loads((tmp_path / "results").read_bytes()), strict=True):
        assert_same(got, plain(name))


@pytest.mark.parametrize("name", NORMS)
def test_gradients_in_paddle(name):
    want = gradients(NORMS[name], training_arguments(name, functools.partial(torch.tensor, requires_grad=True)))
    given = training_arguments(name, functools.partial(paddle.to_tensor, stop_gradient=False))
    assert_same(gradients(oarlock.op(NORMS[name]), given), want)
