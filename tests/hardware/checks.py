"""What the tests of the row ops and of the int8 layer ask of a call."""

import harness
import numpy as np
import pytest
import torch


def on_gpu(op, call):
    return harness.from_torch(op, call, "cuda")


def moved(x, offset):
    """A copy that starts `offset` elements into its memory. NaNs or the top level lie before and after it."""
    memory = x.new_full((x.numel() + 64,), float("nan") if x.is_floating_point() else 255)
    return memory[offset : offset + x.numel()].view(x.shape).copy_(x)


def through_views(offset):
    def way(op, call):
        def on_views(**tensors):
            return op(**{name: moved(x, offset) if torch.is_tensor(x) else x for name, x in tensors.items()})

        return on_gpu(on_views, call)

    return way


def check(name, call, offset=16):
    """Compares with the definition, and the bits of three runs with each other."""
    first, *others = (through_views(offset)(harness.OPS[name], call) for _ in range(3))
    harness.assert_matches(name, call, first, harness.defined(name, call))
    for other in others:
        assert [x.tobytes() for x in other] == [x.tobytes() for x in first]


def check_non_finite(name, call):
    """The same results are finite as in the definition, and those are right."""
    with np.errstate(all="ignore"):
        wanted = harness.defined(name, call)
    assert not all(np.isfinite(want).all() for want in wanted)
    for got, want in zip(on_gpu(harness.OPS[name], call), wanted, strict=True):
        finite = np.isfinite(want)
        assert np.array_equal(np.isfinite(got), finite)
        harness.assert_close(got[finite], want[finite])


def require_memory(gigabytes):
    if torch.cuda.get_device_properties().total_memory < gigabytes * 1e9:
        pytest.skip(f"needs a GPU with {gigabytes} GB")
