"""What group norm's GPU kernels must get right, wherever they run."""

import harness
import numpy as np
from harness import normal


def call_of(sample, groups, data_format, dtype="float32", activation="silu"):
    channels = sample.shape[1 if data_format[1] == "C" else -1]
    arrays = {"sample": sample, "weight": normal(channels), "bias": normal(channels, seed=1)}
    call = harness.convert(arrays, lambda x: x.astype(harness.DTYPES[dtype]))
    return call | {"num_group": groups, "data_format": data_format, "activation": activation}


def with_grad(call, scale=1):
    sample = call["sample"]
    return {"grad": (normal(*sample.shape, seed=2) * scale).astype(sample.dtype), **call}


def check_promises(run, shape, groups, data_format, dtype="float32"):
    """`run(name, call)` gives the results of the op or of its backward op."""

    def check(name, call):
        harness.assert_matches(name, call, run(name, call), harness.defined(name, call))

    def call_on(sample, activation="silu"):
        return call_of(sample, groups, data_format, dtype, activation)

    def check_with_gradients(sample):
        check("group_norm", call_on(sample))
        for activation in "silu", None:
            check("group_norm_backward", with_grad(call_on(sample, activation)))

    far = normal(*shape) + 1000
    with_outlier = far.copy()
    with_outlier.flat[0] = 0
    for sample in normal(*shape), far, with_outlier:
        check_with_gradients(sample)

    constant = call_on(np.full(shape, 12345.678, np.float32))
    check("group_norm", constant)
    for spoiler in np.nan, np.inf:
        constant["sample"].flat[-1] = spoiler
        with np.errstate(invalid="ignore"):
            wanted = np.isnan(harness.defined("group_norm", constant)[0])
        assert np.array_equal(np.isnan(run("group_norm", constant)[0]), wanted)

    for scale in (1e4,) if dtype == "float16" else (3e18, 2e37):
        sample = np.clip(normal(*shape), -3, 3) + 3
        sample[-1] *= scale
        check_with_gradients(sample)
