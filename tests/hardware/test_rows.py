"""The norms over the last axis, the rotary ops and the splits, on the GPU. test_ops.py has more random shapes."""

import calls
import harness
import numpy as np
import pytest
import torch
from checks import check, check_non_finite, on_gpu, require_memory
from harness import DTYPES, OPS, normal
from oarlock import ops
from oarlock.ops._held_rows import TILES

NORMS = "rms_norm", "layer_norm", "adaptive_layer_norm", "fused_adaLN_scale_residual"
ROTARY = "fused_rotary_emb", "partial_rotary_emb", "ln_partial_rotary_emb"
SPLITS = "split_concat", "triton_split"
# The widest row of each tile, and one that fits none.
WIDTHS = [*(tile.pieces * tile.block for tile in TILES), 20_000]


def call_of(name, width, dtype, tokens=37, dim=8):
    seeds = iter(range(100))

    def drawn(shape, *names):
        return {name: normal(*shape, seed=next(seeds)).astype(DTYPES[dtype]) for name in names}

    whole, per_sample = (3, tokens, width), (3, width)
    norms = drawn([width], *(f"{x}_norm_{part}" for x in "qk" for part in ("weight", "bias")))
    if name in ("rms_norm", "layer_norm"):
        return drawn(whole, "x", *["residual"] * (name == "layer_norm")) | drawn([width], "weight", "bias")
    if name == "adaptive_layer_norm":
        return drawn(whole, "x") | drawn(per_sample, "scale", "shift")
    if name == "fused_adaLN_scale_residual":
        return drawn(whole, "x", "mha_out") | drawn(per_sample, "gate_msa", "scale_mlp", "shift_mlp")
    if name == "fused_rotary_emb":
        return drawn((2, tokens, 3 * width), "x") | norms | drawn((tokens, 1, dim, 2), "freqs_cis")
    if name in ROTARY:
        call = drawn((2, *whole), "q") | drawn(whole, "k") | drawn((tokens - 5, width), "cos", "sin")
        return call | {"text_seq_length_tensor": np.zeros(5, np.uint8)} | (norms if name.startswith("ln") else {})
    if name == "split_concat":
        return drawn((3, tokens, 3 * width), "x") | drawn((3, 5, 3 * width), "y")
    return drawn(whole, "x") | {"num_or_sections": (5, -1)}


@pytest.mark.parametrize("turn", range(len(WIDTHS)))
def test_each_tile_of_the_norms(turn):
    """Full, ragged in whole vectors, and ragged in single elements."""
    for step, short in enumerate((0, 24, 3)):
        name = NORMS[(turn + step) % 4]
        check(name, call_of(name, WIDTHS[turn] - short, list(DTYPES)[(turn + 2 * step) % 3]))


@pytest.mark.parametrize("turn", range(WIDTHS.index(1024), WIDTHS.index(8192) + 2))
def test_each_tile_of_fused_rotary_emb(turn):
    dim = (24, 64, 6)[turn % 3]
    check(
        "fused_rotary_emb", call_of("fused_rotary_emb", WIDTHS[turn] // dim * dim, list(DTYPES)[turn // 2 % 3], 9, dim)
    )


@pytest.mark.parametrize(
    ("dim", "dtype"),
    [
        (40, "float16"),
        (64, "bfloat16"),
        (126, "float16"),
        (128, "bfloat16"),
        (200, "float32"),
        (512, "float16"),
        (520, "bfloat16"),
    ],
)
def test_each_tile_of_the_partial_rotations(dim, dtype):
    for name in ROTARY[1:]:
        check(name, call_of(name, dim, dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_splits_of_each_element_size(dtype):
    for name in SPLITS:
        for width in 7, 208:
            call = call_of(name, width, "float32")
            check(name, harness.convert(call, lambda x: np.abs(x * 40).astype(dtype)))


@pytest.mark.parametrize("name", NORMS + ROTARY + SPLITS)
def test_unaligned_views(name):
    check(name, call_of(name, 128, "float16"), offset=1)


@pytest.mark.parametrize("name", NORMS + ROTARY)
def test_inf_and_nan_stay_in_their_rows(name):
    call = call_of(name, 128, "float16")
    x = next(iter(call.values()))
    x[1, ..., 7, 3] = x[0, ..., 2, 127] = np.nan
    # The definition of `rms_norm` would leave zeros beside an infinity, where the op gives NaN.
    if name != "rms_norm":
        x[0, ..., 9, 0], x[1, ..., -1, 100] = np.inf, -np.inf
    check_non_finite(name, call)


@pytest.mark.parametrize("name", calls.ROW_NORMS)
def test_a_row_whose_sums_overflow_is_nan(name):
    call = call_of(name, 128, "bfloat16")
    next(iter(call.values()))[:] *= 1e30
    assert np.isnan(on_gpu(OPS[name], call)[calls.ROW_NORMS[name]]).all()


def test_a_mean_of_a_hundred_deviations_and_mixed_dtypes():
    check("layer_norm", {"x": normal(5, 1100) + 100, "weight": normal(1100).astype(np.float16)})
    call = call_of("rms_norm", 1104, "bfloat16") | {"residual": normal(3, 37, 1104, seed=9)}
    for got, want in zip(on_gpu(ops.rms_norm, call), harness.defined("rms_norm", call), strict=True):
        harness.assert_close(got, want)


@pytest.mark.parametrize("name", NORMS + ROTARY + SPLITS)
def test_empty_tensors(name):
    call = call_of(name, 128, "float16")
    results = on_gpu(OPS[name], call)
    batched = {key for key, x in call.items() if np.ndim(x) > 1 and key not in ("cos", "sin", "freqs_cis")}
    empty = {key: x[:0] if key in batched else x for key, x in call.items()}
    assert [x.shape for x in on_gpu(OPS[name], empty)] == [(0, *x.shape[1:]) for x in results]


def test_each_call_waits_for_the_one_before():
    """A kernel may start before the last has ended, and the allocator hands it memory that the last still reads."""
    start = torch.randn(2, 2048, 1536, device="cuda").half()

    def chain(after_each):
        x = start
        for _ in range(10):
            x = ops.layer_norm(ops.triton_split(x, (x.shape[1] - 1, 1))[0])
            after_each()
        return x

    assert torch.equal(chain(lambda: None), chain(torch.cuda.synchronize))


def test_past_2_to_the_31_elements():
    """In one test, so that one worker holds the memory. The last sample must come out as it does alone."""
    require_memory(40)
    x = torch.empty(88, 8192, 3072, dtype=torch.float16, device="cuda").normal_()
    per_sample, weight, table = x[:, 0].clone(), x[0, 0, :1024].clone(), x[0, :, :128].clone()
    marker = torch.zeros(5, device="cuda")
    jobs = [
        lambda x, vectors: ops.adaptive_layer_norm(x, vectors, vectors),
        lambda x, _: ops.fused_rotary_emb(x, weight, weight, weight, weight, table.view(8192, 1, 64, 2)),
        lambda x, _: ops.partial_rotary_emb(
            x.view(-1, 24, 8192, 128), x[-1:].view(-1, 8192, 128), marker, table, table
        )[0],
        lambda x, _: ops.split_concat(x, x[:, :3]),
        lambda x, _: ops.triton_split(x, (8190, 2)),
    ]
    for job in jobs:
        last = [result[-1].clone() for result in harness.as_tuple(job(x, per_sample))]
        for got, want in zip(last, harness.as_tuple(job(x[-1:], per_sample[-1:])), strict=True):
            assert torch.equal(got, want[0])
