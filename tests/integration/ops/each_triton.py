"""Every op runs on this version of Triton, with no framework, and each of its GPU kernels compiles."""

import concurrent.futures
import re

import harness
import ml_dtypes
import numpy as np
import oarlock
import pytest
import triton
from oarlock import _builds, ops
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


def test_triton_leaves_attention_its_named_barriers(tmp_path):
    """Ours come as operands, and Triton's as literals. See `first_barrier`."""
    q = np.ones((1, 2, 256, 64), np.float16)
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path)
        oarlock.export(ops.attention, tmp_path / "op.oar", examples=[(q, q, q)], targets=["cuda:90"])
    texts = [path.read_text() for path in tmp_path.glob("*/warp_specialized_attention.ptx")]
    groups = {3 if re.search(r"\.maxnreg\s+128", text) else 2: text for text in texts}
    assert sorted(groups) == [2, 3]
    for count, text in groups.items():
        assert 2 <= max(map(int, re.findall(r"\bbar(?:rier)?\.sync\s+(\d+)", text))) < 2 + count
