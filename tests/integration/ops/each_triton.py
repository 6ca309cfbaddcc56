"""Every op runs on this version of Triton, with no framework, and each of its GPU kernels compiles."""

import concurrent.futures

import harness
import ml_dtypes
import pytest
from oarlock import _builds
from oarlock._export.compile import specialisations
from oarlock._trace.kernels import Launch
from selftest_traces import traced


@pytest.mark.parametrize("name", harness.OPS)
def test_from_numpy(name):
    for call in harness.draw(name, 0, "float16", 2):
        harness.check(name, call)


@pytest.mark.parametrize("target", ["cuda:90", "hip:gfx942"])
def test_each_gpu_kernel_compiles(target):
    """With the first arguments that reach it. Between them, these two targets take every kernel."""
    builds = {}
    for *_, trace in traced(target, ml_dtypes.bfloat16):
        for config in (step.configs[0] for step in trace.steps if isinstance(step, Launch)):
            assumes = next(specialisations(config, trace.values))
            builds.setdefault(config.kernel.function, _builds.prepare(config.kernel, target, assumes))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert {build.code[:4] for build in pool.map(lambda run: run(), builds.values())} == {b"\x7fELF"}
