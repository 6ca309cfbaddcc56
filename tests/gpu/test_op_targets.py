"""Plans that belong to a target: what an op and its kernels see of the device, descriptors, Gluon and formats."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import oarlock
import pytest
import torch
import triton
import triton.language as tl
from gpu.stand_in import check_layouts, recording
from gpu.subjects import describe_device, descriptor_matmul
from oarlock import _native
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

X = np.ones(4, np.float32)


def manifest(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("manifest.json"))


def plans(path):
    """By the targets of each plan, the constexprs of its configs."""
    return {
        " ".join(plan["targets"]): [it["constexprs"] for step in plan["steps"] for it in step["launch"]["configs"]]
        for plan in manifest(path)["ops"][0]["variants"]
        if plan["steps"]
    }


@triton.jit
def fill(y, VALUE: tl.constexpr):
    tl.store(y, VALUE)


@triton.jit
def mark_by_target(y):
    if tl.target_info.cuda_capability_geq(9, 0):
        tl.store(y, 0x0909)
    elif tl.target_info.is_cuda():
        tl.store(y, 0x0808)
    elif tl.target_info.is_hip():
        tl.store(y, 0x0707)
    else:
        tl.store(y, 0x0606)


def launching(launch, dtype="int32"):
    def function(x):
        y = oarlock.empty((1,), dtype)
        launch(y)
        return y

    return oarlock.op(function)


def test_a_kernel_sees_the_target_that_it_is_built_for(tmp_path):
    op, marks = launching(lambda y: mark_by_target[(1,)](y)), {80: 0x0808, 90: 0x0909, "gfx942": 0x0707}
    with recording() as kernels:
        oarlock.export(op, tmp_path / "f.oar", examples=[(X,)], targets=["cpu", "cuda:80", "cuda:90", "hip:gfx942"])
    marked = [it for it in kernels if it.name == "mark_by_target"]
    assert {it.metadata.target.arch for it in marked} == marks.keys()
    assert all(f"constant {marks[it.metadata.target.arch]} " in it.asm["ttir"] for it in marked)
    assert op(X)[0] == oarlock.load(tmp_path / "f.oar")(X)[0] == 0x0606
    assert triton.runtime.driver.active.get_current_target().backend == "cpu"


def backend():
    return triton.runtime.driver.active.get_current_target().backend


def of_backend(configs, *_, **__):
    return [it for it in configs if it.kwargs["VALUE"] == len(backend())]


PRUNED = triton.autotune([triton.Config({"VALUE": n}) for n in (3, 4)], [], {"early_config_prune": of_backend})(fill)
GUESSED = triton.heuristics({"VALUE": lambda _: len(backend())})(fill)
WAYS_TO_ASK = {
    "device": lambda y: fill[(1,)](y, len(oarlock.device().kind)),
    "driver": lambda y: fill[(1,)](y, len(backend())),
    "pruning": lambda y: PRUNED[(1,)](y),
    "heuristics": lambda y: GUESSED[(1,)](y),
}


@pytest.mark.parametrize("way", WAYS_TO_ASK)
def test_each_target_gets_its_own_plan_and_equal_plans_are_shared(way, tmp_path):
    targets = ["cpu:baseline", "cuda:80", "hip:gfx942"]
    oarlock.export(launching(WAYS_TO_ASK[way]), tmp_path / "f.oar", examples=[(X,)], targets=targets)
    assert plans(tmp_path / "f.oar") == {"cpu:baseline hip:gfx942": ["VALUE=3"], "cuda:80": ["VALUE=4"]}
    assert oarlock.load(tmp_path / "f.oar")(X)[0] == 3


def test_the_cpus_processors_are_its_threads(tmp_path):
    oarlock.export(describe_device, tmp_path / "f.oar", examples=[(X,)], targets=["cpu:baseline"])
    before = oarlock.get_num_threads()
    try:
        for threads in 1, 3:
            oarlock.set_num_threads(threads)
            assert describe_device(X)[1] == oarlock.load(tmp_path / "f.oar")(X)[1] == threads
    finally:
        oarlock.set_num_threads(before)
    assert launching(lambda y: fill[(1,)](y, oarlock.device().arch == _native.selected_level()))(X)[0] == 1


def test_results_must_agree_across_devices(tmp_path):
    @oarlock.op
    def by_kind(x):
        return oarlock.zeros((len(oarlock.device().kind),), "int32")

    with pytest.raises(oarlock.TraceError, match=r"returns \(int32\[3\]\) on cpu:avx2, but \(int32\[4\]\) on cuda:80"):
        oarlock.export(by_kind, tmp_path / "f.oar", examples=[(X,)], targets=["cpu:avx2", "cuda:80"])
    with pytest.raises(oarlock.TraceError, match="shape of a result cannot depend on the device"):
        oarlock.op(lambda x: oarlock.zeros((oarlock.device().processors,), "int32"), name="f")(X)


def test_minimum_and_maximum_need_no_variant(tmp_path):
    @oarlock.op
    def clamped(x):
        return oarlock.zeros((oarlock.minimum(oarlock.maximum(x.shape[0], 3), 9, 7),), "int32")

    oarlock.export(clamped, tmp_path / "f.oar", examples=[(X,)], targets=["cpu:baseline"])
    assert [len(oarlock.load(tmp_path / "f.oar")(np.ones(n, np.float32))) for n in (1, 5, 20)] == [3, 5, 7]


def test_a_launch_that_the_processor_count_leaves_empty_needs_no_variant(tmp_path):
    @oarlock.op
    def if_many(x):
        y = oarlock.zeros((1,), "int32")
        fill[(oarlock.minimum(x.shape[0] // oarlock.device().processors, 1),)](y, 7)
        return y

    oarlock.export(if_many, tmp_path / "f.oar", examples=[(X[:1],)], targets=["cpu:baseline"])
    assert [oarlock.load(tmp_path / "f.oar")(np.ones(n, np.float32))[0] for n in (0, 5000)] == [0, 7]


def test_alignment_is_a_guard(tmp_path):
    @oarlock.op
    def is_aligned(x):
        y = oarlock.empty((1,), "int32")
        fill[(1,)](y, bool(x[1:].data_ptr() % 16 == 0))
        return y

    x = torch.ones(16)
    oarlock.export(is_aligned, tmp_path / "f.oar", examples=[(x,)], targets=["cpu:baseline"])
    for op in is_aligned, oarlock.load(tmp_path / "f.oar"):
        assert [int(op(x[start:])) for start in range(5)] == [0, 0, 0, 1, 0]
        # The op sees its row-major copy.
        assert int(op(x[3::2])) == 0
    with pytest.raises(oarlock.TraceError, match="address is not known"):
        launching(lambda y: y.data_ptr() == 0)(X)


def test_host_descriptors_run_on_the_cpu_and_build_for_each_gpu(tmp_path):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in [(70, 40), (24, 40)])
    gpus = ["cuda:80", "cuda:90", "hip:gfx942"]
    with recording() as kernels:
        oarlock.export(descriptor_matmul, tmp_path / "f.oar", examples=[(a, b)], targets=gpus)
    assert check_layouts(tmp_path / "f.oar", kernels) == set(gpus)
    oarlock.export(descriptor_matmul, tmp_path / "f.oar", examples=[(a, b)], targets=["cpu:baseline"])
    np.testing.assert_array_equal(descriptor_matmul(a, b), a @ b.T)
    np.testing.assert_array_equal(oarlock.load(tmp_path / "f.oar")(a[:33], b), a[:33] @ b.T)
    with pytest.raises(ValueError, match=r"a\.data_ptr\(\) % 16"):
        oarlock.load(tmp_path / "f.oar")(a.ravel()[1:41].reshape(1, 40), b)


@gluon.jit
def fill_in_gluon(y):
    gl.store(y + gl.arange(0, 1, gl.BlockedLayout([1], [32], [4], [0])), 5)


def test_a_gluon_kernel_serves_the_targets_that_have_it(tmp_path):
    op = launching(lambda y: fill_in_gluon[(1,)](y) if oarlock.device().arch == 90 else fill[(1,)](y, 5))
    oarlock.export(op, tmp_path / "f.oar", examples=[(X,)], targets=["cpu:baseline", "cuda:90"])
    built = {it["name"]: list(it["targets"]) for it in manifest(tmp_path / "f.oar")["kernels"].values()}
    assert (built["fill_in_gluon"], built["fill"]) == (["cuda:90"], ["cpu:baseline"])
    with pytest.raises(oarlock.CompileError, match=r"Gluon kernels .* cannot run on a CPU"):
        launching(lambda y: fill_in_gluon[(1,)](y))(X)


@triton.jit(noinline=True)
def store_elsewhere(to, value):
    tl.store(to, value)


@triton.jit
def write_in_every_way(read, looped, chosen, other, atomic, called, described, cast, count):
    for _ in range(count):
        tl.store(looped, tl.load(read))
        looped += tl.load(read).to(tl.int32)
        read += 1
    while tl.load(read) > 0:
        read, chosen = read + 1, chosen + 1
    if count > 3:
        tl.atomic_add(atomic, 1.0)
        other = chosen
    store_elsewhere(called, tl.load(read))
    tl.store(other, 1.0)
    tl.make_tensor_descriptor(described, [count], [1], [16]).store([0], tl.zeros([16], tl.float32))
    tl.store((cast.to(tl.int64) + 4).to(cast.dtype), 1.0)


@pytest.mark.parametrize("target", ["cuda:90", "hip:gfx942"])
def test_what_gpu_code_writes_comes_from_its_ir(target, tmp_path):
    @oarlock.op
    def f(x):
        write_in_every_way[(1,)](x, *(oarlock.empty_like(x) for _ in range(7)), x.numel())

    oarlock.export(f, tmp_path / "f.oar", examples=[(X,)], targets=[target])
    (kernel,) = (it for it in manifest(tmp_path / "f.oar")["kernels"].values() if it["name"] == "write_in_every_way")
    assert {tuple(build["info"]["written"]) for build in kernel["targets"][target]} == {(1, 2, 3, 4, 5, 6, 7)}
    with pytest.raises(ValueError, match="fill writes to x; say so"):
        oarlock.export(
            oarlock.op(lambda x: fill[(1,)](x, 1), name="f"), tmp_path / "f.oar", examples=[(X,)], targets=[target]
        )


@triton.jit
def add_channel(x, y, count, step, channels):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(y + i, tl.load(x + i, i < count) + i // step % channels, i < count)


@oarlock.op(channels_last=["x"])
def numbered(x):
    """Adds each channel's number, in whichever format `x` has."""
    y = oarlock.empty_like(x)
    add_channel[(triton.cdiv(x.numel(), 64),)](x, y, x.numel(), x.stride(1), x.shape[1])
    return y


def test_channels_last_is_kept_for_pytorch_and_copied_for_others(tmp_path):
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    expected = x + torch.arange(3)[:, None, None]
    oarlock.export(numbered, tmp_path / "last.oar", examples=[(x,)], targets=["cpu:baseline"])
    oarlock.export(numbered, tmp_path / "first.oar", examples=[(x.contiguous(),)], targets=["cpu:baseline"])
    nested = oarlock.op(lambda x: numbered(x), channels_last="x", name="nested")
    compiled = torch.compile(numbered, backend="aot_eager", fullgraph=True, dynamic=True)
    for op in numbered, nested, compiled, oarlock.load(tmp_path / "last.oar"):
        for given in x, x.contiguous():
            assert torch.equal(op(given), expected) and op(given).stride() == given.stride()
    assert numbered(x.to("meta")).stride() == x.stride()
    for result in oarlock.load(tmp_path / "first.oar")(x), torch.from_numpy(numbered(x.numpy())):
        assert torch.equal(result, expected) and result.is_contiguous()


def test_the_second_format_still_runs(tmp_path, two_threads):
    """Never make this file again: it stands for what users have stored."""
    path = shutil.copy(Path(__file__).parents[1] / "stored/format-2.oar", tmp_path)
    a = np.random.default_rng(0).integers(-3, 4, (40, 24)).astype(np.float16)
    np.testing.assert_array_equal(oarlock.load(path, "matmul")(a[:33], a), a[:33] @ a.T)
    assert oarlock.load(path, "processors_as_constant")(a)[1] == 2
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    y = oarlock.load(path, "numbered")(x)
    assert torch.equal(y, x + torch.arange(3)[:, None, None]) and y.stride() == x.stride()


def test_a_kernel_that_is_freed_during_a_trace_goes_to_the_real_driver(monkeypatch):
    from oarlock._active_target import TargetDriver

    @triton.jit
    def idle(x):
        pass

    unloaded = []
    monkeypatch.setattr(triton.runtime.driver.active.utils, "unload_module", unloaded.append)
    kernel = idle[(1,)](X)
    module = kernel.module
    with TargetDriver("cuda:90").active():
        kernel.__del__()
    assert module in unloaded
