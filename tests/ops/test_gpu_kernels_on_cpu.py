"""The portable GPU kernels of the row ops and the int8 layer, run by the CPU in checked mode."""

import types

import harness
import numpy as np
import oarlock
import pytest
from harness import OPS, normal

ROW_OPS = [
    "rms_norm",
    "layer_norm",
    "adaptive_layer_norm",
    "fused_adaLN_scale_residual",
    "fused_rotary_emb",
    "partial_rotary_emb",
    "ln_partial_rotary_emb",
    "split_concat",
    "triton_split",
]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Gives a new copy of an op, which picks the kernels of an A100."""
    monkeypatch.setenv("OARLOCK_CHECK", "1")
    monkeypatch.setattr(oarlock, "device", lambda: types.SimpleNamespace(kind="cuda", arch=80, processors=108))
    return lambda name: oarlock.op(OPS[name]._function)


@pytest.mark.parametrize("name", ROW_OPS)
def test_row_ops(name, as_on_a_gpu):
    op = as_on_a_gpu(name)
    for call in harness.draw(name, 0, harness.dtype_for(name, 0), 2):
        harness.check(name, call, op=op)


def test_a_row_in_three_pieces(as_on_a_gpu):
    call = {"x": normal(2, 3, 1100) + 10, "scale": normal(2, 1100), "shift": normal(2, 1100, seed=1)}
    harness.check("adaptive_layer_norm", call, op=as_on_a_gpu("adaptive_layer_norm"))


@pytest.mark.parametrize(
    ("rows", "inputs", "transposed", "dtype"),
    [(3, 2100, True, "float16"), (20, 1100, False, "float32"), (1100, 70, True, "bfloat16")],
)
def test_int8_layer(rows, inputs, transposed, dtype, as_on_a_gpu):
    """With groups of warps, with split inputs, and with the weight widened first."""
    levels = np.random.default_rng(0).integers(0, 256, (139, inputs) if transposed else (inputs, 139), np.uint8)
    x = normal(rows, inputs).astype(harness.DTYPES[dtype])
    call = {"x": x, "qweight": levels, "scales": normal(139) / 2000, "bias": normal(139), "bool_trans_w": transposed}
    harness.check("weight_only_int8", call, op=as_on_a_gpu("weight_only_int8"))
