"""`weight_only_int8` on the GPU. Each test runs with the card's own kernels, and with the portable ones."""

import harness
import numpy as np
import oarlock
import pytest
import torch
from checks import check, check_non_finite, on_gpu, require_memory
from harness import DTYPES, normal
from oarlock import ops
from oarlock.ops._int8_linear import hopper

NAME = "weight_only_int8"
# For each tile: rows, inputs and outputs. The first of each pair has its inputs split, and the second has not.
SIZES = [
    ((1, 4112, 528), (8, 272, 1040)),
    ((16, 2064, 272), (9, 144, 35_008)),
    ((17, 2064, 272), (32, 528, 1040)),
    ((64, 2064, 272), (33, 528, 1040)),
    ((65, 2064, 272), (200, 528, 1040)),
    ((128, 8208, 4096), (380, 528, 11_008)),
    ((380, 4112, 4112), (760, 272, 4112)),
    ((250, 11_008, 4080), (2040, 528, 4080)),
]
layouts = pytest.mark.parametrize("transposed", [True, False], ids=["outputs_first", "inputs_first"])


@pytest.fixture(params=["own", "portable"], autouse=True)
def kernels(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(hopper, "takes", lambda *_: False)
        monkeypatch.setitem(harness.OPS, NAME, oarlock.op(ops.weight_only_int8._function))


def call_of(rows, inputs, outputs, dtype, transposed):
    rng = np.random.default_rng([rows, inputs, outputs])
    return {
        "x": normal(rows, inputs).astype(DTYPES[dtype]),
        "qweight": rng.integers(0, 256, (outputs, inputs) if transposed else (inputs, outputs), np.uint8),
        "scales": (rng.uniform(0.5, 1, outputs) / 64 / max(inputs, 1) ** 0.5).astype(np.float32),
        "bias": normal(outputs).astype(DTYPES[dtype]),
        "bool_trans_w": transposed,
    }


@layouts
@pytest.mark.parametrize("tile", range(len(SIZES)))
def test_each_tile(tile, transposed):
    for turn, sizes in enumerate(SIZES[tile]):
        check(NAME, call_of(*sizes, ("float16", "bfloat16")[(tile + turn + transposed) % 2], transposed))


@layouts
def test_random_sizes(transposed):
    """Multiples of 16 share their builds, so many are cheap."""
    rng = np.random.default_rng(transposed)
    for _ in range(20):
        rows, inputs, outputs = (int(2 ** rng.uniform(0, bits)) for bits in (9, 8, 7))
        check(NAME, call_of(rows, 16 * inputs, 16 * outputs, "float16", transposed))


@layouts
def test_rows_that_are_not_aligned(transposed):
    check(NAME, call_of(3, 1201, 77, "float16", transposed))
    check(NAME, call_of(300, 208, 1001, "bfloat16", transposed))
    check(NAME, call_of(40, 1000, 400, "float16", transposed))
    check(NAME, call_of(12, 256, 128, "bfloat16", transposed), offset=1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_level_is_exact(dtype):
    levels = (np.arange(256)[:, None] + np.arange(16) * 17).astype(np.uint8)
    x = np.eye(16, dtype=DTYPES[dtype]) * DTYPES[dtype](1 + 2**-16 + 2**-9 if dtype == "float32" else 1)
    call = call_of(16, 16, 256, dtype, True) | {"x": x, "qweight": levels, "scales": np.ones(256, np.float32)}
    call["bias"][:] = 0
    assert np.array_equal(on_gpu(harness.OPS[NAME], call)[0], harness.defined(NAME, call)[0])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_inf_and_nan_stay_in_their_rows_and_columns(dtype):
    call = call_of(16, 2064, 272, dtype, True)
    call["x"][[1, 5, 15], [0, 2063, 700]] = np.nan, np.inf, -np.inf
    call["scales"][100] = np.nan
    check_non_finite(NAME, call)


@pytest.mark.parametrize("rows", [2, 40, 1100])
def test_f32_keeps_its_precision_over_long_sums(rows):
    """Terms of one sign show a sum that is always rounded the same way."""
    call = call_of(rows, 16_400, 48, "float32", rows != 40)
    check(NAME, call | {"x": np.abs(call["x"]), "qweight": call["qweight"] | 128})


def test_empty_tensors():
    for sizes in (16, 256, 128), (0, 256, 128), (16, 0, 128), (16, 256, 0), (16, 2048, 128), (0, 2048, 128):
        check(NAME, call_of(*sizes, "float16", True))


def test_past_2_to_the_31_elements():
    """Of `x`, of the result, and of the weight in each layout."""
    require_memory(40)
    huge = (1 << 19) + 16
    for rows, inputs, outputs, transposed in (
        (huge, 4096, 16, True),
        (huge, 16, 4096, True),
        (16, 4096, huge, True),
        (16, 4096, huge, False),
    ):
        x = torch.empty(rows, inputs, dtype=torch.float16, device="cuda").normal_()
        shape = (outputs, inputs) if transposed else (inputs, outputs)
        levels = torch.randint(0, 256, shape, dtype=torch.uint8, device="cuda")
        scales, bias = torch.full((outputs,), 2**-12, device="cuda"), x.new_zeros(outputs)
        got = harness.OPS[NAME](x, levels, scales, bias, transposed)[-16:, -16:]
        want = x[-16:].double() @ ((levels.T if transposed else levels)[:, -16:].double() - 128) * 2**-12
        harness.assert_close(got.cpu().numpy(), want.cpu().numpy())
        del x, levels, got
