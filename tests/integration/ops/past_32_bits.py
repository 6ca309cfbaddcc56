"""The ops on tensors of over 2³¹ elements. Each test needs up to 9 GB.

Inputs are zero but for their ends, so most of their pages are never made.
"""

import harness
import numpy as np
from oarlock import ops

WIDTH = 4096
ROWS = 2**31 // WIDTH + 8


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float16)


def ending_in(end, length, axis=0):
    whole = np.zeros((*end.shape[:axis], length, *end.shape[axis + 1 :]), end.dtype)
    whole.swapaxes(0, axis)[-end.shape[axis] :] = end.swapaxes(0, axis)
    return whole


def check_end(name, argument, length, call):
    """Where the first axis of one argument is a batch."""
    results = harness.from_numpy(harness.OPS[name], call | {argument: ending_in(call[argument], length)})
    ends = [result[-len(call[argument]) :] for result in results]
    harness.assert_matches(name, call, ends, harness.defined(name, call))


def test_rms_norm():
    check_end("rms_norm", "x", ROWS, {"x": normal(4, WIDTH)})


def test_group_norm_by_groups():
    check_end("group_norm", "sample", ROWS // 4, {"sample": normal(1, 4, WIDTH), "num_group": 2})


def test_one_group_and_channel_of_that_size():
    end, size = normal(1, 1, 1000), ROWS * WIDTH
    out = ops.group_norm(ending_in(end, size, 2), eps=1e-7)
    end = end.astype(np.float64)
    mean = end.sum() / size
    harness.assert_close(out[..., -1000:], (end - mean) / np.sqrt((end * end).sum() / size - mean * mean + 1e-7))


def test_fused_rotary_emb():
    norms = {f"{x}_norm_{part}": normal(WIDTH) for x in "qk" for part in ("weight", "bias")}
    call = {"x": normal(1, 2, 3 * WIDTH), **norms, "freqs_cis": normal(2, 1, 128, 2)}
    check_end("fused_rotary_emb", "x", ROWS // 6 + 1, call)


def test_triton_split():
    check_end("triton_split", "x", ROWS, {"x": np.arange(2 * WIDTH).astype(np.uint8).reshape(2, -1)})


def test_weight_only_int8():
    qweight, scales = np.random.default_rng(0).integers(0, 256, (4, WIDTH), np.uint8), normal(4) / 64
    for x in normal(1, WIDTH), normal(2, WIDTH):
        out = ops.weight_only_int8(x, ending_in(qweight, ROWS), ending_in(scales, ROWS))
        harness.assert_close(
            out[:, -4:], *harness.defined("weight_only_int8", dict(x=x, qweight=qweight, scales=scales))
        )


def test_attention_on_a_cache_of_that_size():
    keys = np.zeros((1, 2, 40, 2**25), np.float16)[..., :64]
    keys[...] = normal(*keys.shape)
    for name in "attention", harness.ROUNDS_TO_INT8:
        for queries in 1, 30:
            harness.check(name, {"q": normal(1, 2, queries, 64), "k": keys, "v": keys})
