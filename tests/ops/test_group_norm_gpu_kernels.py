"""Group norm's GPU kernels, run on the CPU.

Its threads start far fewer programs at once than the kernels launch, so those that wait must sum for the others.
"""

import harness
import numpy as np
import oarlock
import pytest
from group_norm_promises import call_of, check_promises, with_grad
from harness import OPS, normal
from oarlock._gpu.cases.group_norm import SHAPES
from oarlock.ops import _group_norm

FRESH = {name: oarlock.op(OPS[name]._function) for name in ("group_norm", "group_norm_backward")}


@pytest.fixture(autouse=True)
def gpu_kernels(monkeypatch, two_threads):
    monkeypatch.setattr(_group_norm, "on_cpu", lambda: False)


def run(name, call):
    return harness.from_numpy(FRESH[name], call)


@pytest.mark.parametrize("case", [SHAPES[0], SHAPES[2], SHAPES[4], SHAPES[8]], ids=str)
def test_promises(case):
    check_promises(run, *case)


@pytest.mark.parametrize("case", [SHAPES[1], SHAPES[3], SHAPES[5]], ids=str)
def test_half_precision_with_no_parameters(case):
    shape, groups, data_format = case
    call = call_of(normal(*shape), groups, data_format, "float16", None) | {"weight": None, "bias": None}
    harness.check("group_norm", call, op=FRESH["group_norm"])


@pytest.mark.parametrize("case", SHAPES[6:8], ids=str)
def test_vectors_that_span_two_channels(case):
    harness.check("group_norm", call_of(normal(*case[0]), *case[1:]), op=FRESH["group_norm"])


def test_many_groups_get_a_program_each(monkeypatch):
    monkeypatch.setattr(_group_norm.gpu_backward, "MANY_GROUPS", 4)
    call = with_grad(call_of(normal(2, 10, 51, 52), 2, "NCHW", activation=None))
    harness.check("group_norm_backward", call, op=oarlock.op(OPS["group_norm_backward"]._function))


def test_sums_that_keep_ahead_of_the_columns(monkeypatch):
    monkeypatch.setattr(_group_norm.gpu, "CACHED_BYTES", 1 << 20)
    op = oarlock.op(OPS["group_norm"]._function)
    harness.check("group_norm", call_of(normal(5, 29, 23, 240), 8, "NHWC"), op=op)


@pytest.mark.parametrize("case", [SHAPES[2], SHAPES[4]], ids=str)
def test_empty_tensors(case):
    shape, groups, data_format = case
    for empty in (0, *shape[1:]), (*shape[:2], 0, shape[3]):
        call = call_of(normal(*empty), groups, data_format)
        assert run("group_norm", call)[0].shape == empty
        for activation in "silu", None:
            assert not np.any(run("group_norm_backward", with_grad(call | {"activation": activation}))[1:])
