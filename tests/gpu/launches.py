"""Ops on the stand-in drivers. A process keeps its drivers for good, so test_gpu.py runs these in one of their own."""

import contextlib
import ctypes
import dataclasses
import gc
import json
import os
import shutil
import subprocess
import sys
import types
import weakref
import zipfile
from pathlib import Path

import arrays
import numpy as np
import oarlock
import pytest
from oarlock import _native
from oarlock._gpu.array import DeviceArray
from stand_in import Driver, recording
from subjects import (
    add_one,
    bump,
    describe_device,
    descriptor_matmul,
    expected_norm,
    norm,
    processors_as_constant,
    reversal,
)

TARGETS = {"cuda": "cuda:80", "hip": "hip:gfx942"}
CALLS = {
    "allocate": ("cuMemAllocFromPoolAsync", "hipMallocFromPoolAsync"),
    "zero": ("cuMemsetD8Async", "hipMemsetD8Async"),
    "copy": ("cuMemcpyDtoDAsync_v2", "hipMemcpyAsync"),
    "load": ("cuModuleLoadData", "hipModuleLoadData"),
    "find": ("cuModuleGetFunction", "hipModuleGetFunction"),
    "launch": ("cuLaunchKernel", "hipModuleLaunchKernel"),
    "event": ("cuEventCreate", "hipEventCreate"),
    "wait for event": ("cuEventSynchronize", "hipEventSynchronize"),
    "wait for stream": ("cuStreamSynchronize", "hipStreamSynchronize"),
}
X = np.random.default_rng(0).standard_normal((2, 4, 160), np.float32) + 1


@pytest.fixture(scope="session")
def drivers():
    with recording() as kernels:
        yield {backend: Driver(backend, os.environ["STAND_INS"], kernels) for backend in TARGETS}


@pytest.fixture(params=TARGETS)
def driver(request, drivers):
    """Each test must leave no memory or event behind, and the thread as it found it."""
    driver = drivers[request.param]
    driver.launches.clear()
    driver.cost = lambda kernel: 1

    def state():
        gc.collect()
        return driver.allocations(), driver.events(), driver.current(), driver.capture_mode()

    before = state()
    yield driver
    driver.heal()
    driver.allow_only(None)
    assert state() == before


@pytest.fixture(scope="session")
def exported(drivers, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "norm.oar"
    oarlock.export(norm, path, examples=[(X,)], targets=["cpu:baseline", *TARGETS.values()])
    return path


@pytest.fixture
def bundle(exported, tmp_path):
    """A copy that has not been tuned."""
    return Path(shutil.copy(exported, tmp_path))


def named(driver, call):
    return CALLS[call][driver.backend == "hip"].encode()


def put(driver, array, device=0, stream=None):
    return dataclasses.replace(DeviceArray.of(array, (driver.backend, device)), stream=stream.value if stream else 0)


def close(result, expected):
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)


def blocks(launches):
    return [list(kernel.src.constants.values())[-1] for kernel in launches]


@contextlib.contextmanager
def only_on(driver, stream):
    driver.allow_only(stream)
    try:
        yield
    finally:
        driver.allow_only(None)


def call_into(op, x, y, stream):
    """Unlike a call of the op, it makes no output, which would take the default stream and wait for it."""
    op._native.call(op._bind(dataclasses.replace(x, stream=stream.value)), lambda *_: y)


def test_a_tuned_group_norm_gives_checked_numbers(driver, bundle):
    driver.cost = lambda kernel: (
        1 if (kernel.name, *blocks([kernel])) in [("add_moments", 256), ("normalise", 64)] else 9
    )
    close(oarlock.load(bundle)(put(driver, X)), expected_norm(X))
    assert {*blocks(driver.launches)} == {64, 256}
    assert list(json.loads(Path(f"{bundle}.tuning").read_text())["results"]) == [
        f"Stand-in {TARGETS[driver.backend].split(':')[1]}, {TARGETS[driver.backend]}"
    ]
    driver.launches.clear()
    close(oarlock.load(bundle)(put(driver, X), eps=0.5), expected_norm(X, eps=0.5))
    assert blocks(driver.launches) == [256, 64]
    np.testing.assert_allclose(oarlock.load(bundle)(X), expected_norm(X), atol=1e-4)


def test_each_call_gets_a_build_whose_alignments_hold(driver, bundle):
    op, promises = oarlock.load(bundle), []
    # With one element for each thread, the builds would be alike.
    driver.cost = lambda kernel: 1 / blocks([kernel])[0]
    shifted = dataclasses.replace(
        put(driver, np.append(np.float32(0), X)), shape=X.shape, strides=(640, 160, 1), offset=1
    )
    for x in put(driver, X), put(driver, X[:, :, :157]), shifted:
        close(op(x), expected_norm(x.numpy()))
        promises.append(sum(["tt.divisibility", 16] in it for it in driver.launches[-1].src.attrs.values()))
    # For NVIDIA, aligned pointers alone give the general code.
    assert promises == [4, 3 if driver.backend == "hip" else 0, 0]


def test_a_warm_call_stays_on_the_callers_device_and_stream_and_never_waits(driver, bundle):
    op, stream = oarlock.load(bundle), driver.stream(1)
    x, y = put(driver, X, 1), put(driver, X, 1)
    op(put(driver, X))
    counts = [[driver.calls(named(driver, call)) for call in CALLS]]
    with only_on(driver, stream):
        for _ in range(2):
            call_into(op, x, y, stream)
            counts.append([driver.calls(named(driver, call)) for call in CALLS])
    warm = {call: after - before for call, before, after in zip(CALLS, *counts[1:], strict=True) if after != before}
    assert warm == {"allocate": 1, "zero": 1, "launch": 2}
    close(y, expected_norm(X))


def test_another_librarys_array_is_worked_on_in_its_stream_with_no_wait(driver, bundle, monkeypatch):
    op, stream = oarlock.load(bundle), driver.stream(1)
    x, y = (arrays.Array(X, (driver.backend, 1)) for _ in range(2))
    op(put(driver, X, 1))
    monkeypatch.setattr(arrays, "stream", stream.value)
    arrays.spare.append(y)
    waits = driver.calls(named(driver, "wait for stream"))
    with only_on(driver, stream):
        assert op(x) is y
    assert driver.calls(named(driver, "wait for stream")) == waits and x.ordered_before == [stream.value]
    close(y.memory, expected_norm(X))


def test_an_array_that_names_no_stream_is_waited_for_and_its_library_is_handed_the_result(driver, bundle):
    op, x = oarlock.load(bundle), arrays.Array(X, (driver.backend, 1))
    op(x)
    waits = driver.calls(named(driver, "wait for stream"))
    result, address, *device = op(x)
    assert driver.calls(named(driver, "wait for stream")) == waits + 1
    assert x.ordered_before == [int(driver.backend == "cuda")] * 2 and tuple(device) == x.__dlpack_device__()
    found = np.empty_like(X)
    read = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: ctypes.memmove(found.ctypes.data, address, X.nbytes))
    driver.library.stand_in_run(read, None)
    np.testing.assert_allclose(found, expected_norm(X), atol=1e-4)
    assert result.shape == X.shape


def test_another_devices_stream_or_tensor_is_an_error(driver, bundle):
    with pytest.raises(OSError, match="the stream belongs to another context"):
        oarlock.load(bundle)(put(driver, X, 0, driver.stream(1)))
    with pytest.raises(OSError, match=r"there is no (NVIDIA|AMD) GPU number 9: the driver finds 4"):
        oarlock.load(bundle)(put(driver, X, 9))


def test_a_graph_is_captured_cold_with_no_tuning(driver, bundle):
    op, stream = oarlock.load(bundle), driver.stream(0)
    x, y = put(driver, X), put(driver, X)
    driver.capture(stream, 1)
    call_into(op, x, y, stream)
    driver.capture(stream, 0)
    assert driver.launches == [] and not Path(f"{bundle}.tuning").exists()
    assert driver.replay(stream) == driver.replay(stream) == 0
    assert len(driver.launches) == 4
    close(y, expected_norm(X))
    driver.forget_graph(stream)
    op(x)
    assert Path(f"{bundle}.tuning").exists()


def test_tuning_spoils_no_capture_on_another_stream(driver, bundle):
    other = driver.stream(0)
    driver.capture(other, 1)
    try:
        close(oarlock.load(bundle)(put(driver, X)), expected_norm(X))
    finally:
        driver.capture(other, 0)


def test_a_lesser_device_with_no_memory_pool_runs_it_too(driver, bundle):
    close(oarlock.load(bundle)(put(driver, X, 2)), expected_norm(X))


@pytest.mark.parametrize(
    ("call", "status"),
    [("allocate", 2), ("zero", 700), ("copy", 700), ("launch", 719), ("event", 2), ("wait for event", 719)],
)
def test_a_failure_at_any_point_is_an_error_and_leaks_nothing(driver, bundle, call, status):
    op, stream, x, y = oarlock.load(bundle), driver.stream(0), put(driver, X), put(driver, X)
    held = driver.allocations()
    for earlier in range(1 if call == "zero" else 3):
        driver.fail(named(driver, call), ctypes.c_long(earlier), status)
        with pytest.raises(OSError, match=rf"{named(driver, call).decode()} failed: injected \(.* status {status}\)"):
            call_into(op, x, y, stream)
        assert (driver.allocations(), driver.events()) == (held, 0)
    driver.heal()
    call_into(op, x, y, stream)
    close(y, expected_norm(X))


def test_a_bad_image_is_explained_and_leaks_nothing(driver):
    x, modules = put(driver, np.zeros(5, np.float64), 1), driver.modules()
    driver.fail(named(driver, "load"), ctypes.c_long(0), 200)
    explained = {
        "cuda": r"ptxas of CUDA 12\.\d+, but the driver supports only CUDA 12\.4",
        "hip": "code object version",
    }
    with pytest.raises(RuntimeError, match=explained[driver.backend]):
        bump(x)
    driver.fail(named(driver, "find"), ctypes.c_long(0), 500)
    with pytest.raises(OSError, match="status 500"):
        bump(x)
    assert driver.modules() == modules
    bump(x)
    assert x.numpy().tolist() == [10] * 5


def altered(bundle, change):
    """The bundle after `change(kernel, objects)` for each of its kernels."""
    with zipfile.ZipFile(bundle) as archive:
        objects = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(objects.pop("manifest.json"))
    for kernel in manifest["kernels"].values():
        change(kernel["targets"], objects)
    bundle.write_bytes(_native.Bundle.pack(json.dumps(manifest), list(objects.items())))
    return oarlock.load(bundle)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("threads", 16, "wrong block size"),
        ("shared_bytes", 4000, "wrong shared memory size"),
        (
            "parameters",
            [8, 8, 8],
            r"takes parameters of \[8, 8, 4, 8, 8\] bytes, but a launch would pass \[8, 8, 8, 8, 8\]",
        ),
    ],
)
def test_a_wrong_launch_is_refused(driver, bundle, field, value, message):
    def change(targets, objects):
        for build in targets[TARGETS[driver.backend]]:
            build["info"][field] = value

    with pytest.raises((OSError, RuntimeError), match=message):
        altered(bundle, change)(put(driver, X))


def test_the_stand_in_itself_refuses_a_wrong_layout_or_context(driver, bundle):
    """Oarlock's own check comes first, so these launches go around it."""
    oarlock.load(bundle)(put(driver, X))
    kernel, x, before = driver.launches[0], put(driver, X), driver.current()
    library, module = driver.library, ctypes.c_void_p()
    driver.set_current(0)
    assert library[named(driver, "load").decode()](ctypes.byref(module), kernel.kernel) == 0

    def refusal(*words):
        values = [ctypes.c_uint64(word) for word in words]
        parameters = (ctypes.c_void_p * 8)(*map(ctypes.addressof, values))
        block = kernel.metadata.num_warps * kernel.metadata.warp_size, 1, 1, kernel.metadata.shared
        status = library[named(driver, "launch").decode()](module, 1, 1, 1, *block, None, parameters, None)
        return status and driver.reason().decode()

    at = x.data_ptr()
    assert refusal(at, at, 16, 0, 0) == 0
    assert refusal(at, at, 16) == "wrong layout: too few parameters"
    assert refusal(at, at, 16, 0, 0, 0) == "wrong layout: too many parameters"
    assert refusal(at, at, at, 0, 0) == "wrong layout: a parameter is too wide"
    assert refusal(at, X.ctypes.data, 16, 0, 0) == "not the device's memory"
    driver.set_current(1)
    assert refusal(at, at, 16, 0, 0) == "the function belongs to another context"
    driver.set_current(before)


def test_code_for_another_architecture_is_explained(driver, bundle):
    ours, theirs = TARGETS[driver.backend], {"cuda": "cuda:90", "hip": "hip:gfx90a"}[driver.backend]
    oarlock.export(bump, bundle, examples=[(X,)], targets=[theirs])
    with pytest.raises(ValueError, match=f"the bundle has bump for {theirs}, but .* runs {ours}; export it with"):
        oarlock.load(bundle)(put(driver, X))
    oarlock.export(bump, bundle, examples=[(X,)], targets=[ours, theirs])
    mislabelled = altered(bundle, lambda targets, objects: targets.update({ours: targets[theirs]}))
    with pytest.raises(RuntimeError, match=rf'built for {theirs}, but .* is {ours}; .* targets=\["{ours}"\]'):
        mislabelled(put(driver, X))


def test_a_later_gpu_runs_the_ptx_of_an_earlier_target(drivers, bundle):
    close(oarlock.load(bundle)(put(drivers["cuda"], X, 3)), expected_norm(X))
    assert drivers["cuda"].launches[-1].metadata.target.arch == 80


def test_only_tensors_within_2_gib_get_amds_buffer_instructions(drivers, bundle):
    driver, op = drivers["hip"], oarlock.load(bundle)
    driver.cost = lambda kernel: 1 / blocks([kernel])[0]
    op(put(driver, X))
    assert "buffer_store" in driver.launches[-1].asm["amdgcn"]
    driver.cost = lambda kernel: 1
    with pytest.MonkeyPatch.context() as patch:
        # Nothing runs, so one small allocation can stand for the tensors.
        patch.setattr(driver, "run", lambda *_: None)
        one, size = put(driver, X), 2**27
        large = dataclasses.replace(one, shape=(1, 4, size), strides=(4 * size, size, 1))
        add_one(large)
        assert "pointer_range" not in driver.launches[-1].asm["ttir"]
        add_one(one)
        assert "pointer_range" in driver.launches[-1].asm["ttir"]


def test_a_plan_sees_its_device(driver, tmp_path):
    oarlock.export(describe_device, tmp_path / "device.oar", examples=[(X,)], targets=[TARGETS[driver.backend]])
    is_cuda = driver.backend == "cuda"
    for op in describe_device, oarlock.load(tmp_path / "device.oar"):
        seen = [op(put(driver, X, device)).numpy().tolist() for device in (0, 1)]
        assert seen == [[is_cuda, it, 166912 if is_cuda else 65536] for it in ((108, 60) if is_cuda else (304, 240))]


def test_a_bundle_has_plans_for_a_branch_on_the_processor_count(drivers, tmp_path):
    oarlock.export(processors_as_constant, tmp_path / "count.oar", examples=[(X,)], targets=["cuda:80"])
    loaded, cuda = oarlock.load(tmp_path / "count.oar"), drivers["cuda"]
    assert [processors_as_constant(put(cuda, X, device)).numpy()[1] for device in range(4)] == [108, 60, 82, 132]
    assert [loaded(put(cuda, X, device)).numpy()[1] for device in range(4)] == [108, 56, 56, 108]


def test_an_export_with_no_targets_serves_its_examples_device(driver, tmp_path):
    x = put(driver, np.zeros(5, np.int16), 3)
    oarlock.export(bump, tmp_path / "bump.oar", examples=[(x,)])
    on_cpu = np.zeros(5, np.int16)
    for tensor in x, on_cpu:
        oarlock.load(tmp_path / "bump.oar")(tensor)
    assert x.numpy().tolist() == on_cpu.tolist() == [10] * 5


def test_an_export_with_no_targets_leaves_out_the_cpu_if_the_op_refuses_it(driver, tmp_path):
    @oarlock.op(mutates=["x"])
    def gpu_only(x):
        assert oarlock.device().kind != "cpu", "it needs a GPU"
        bump(x)

    x, path = put(driver, np.zeros(5, np.int16), 3), tmp_path / "bump.oar"
    with pytest.warns(UserWarning, match=f"serves only {driver.backend}.*it needs a GPU"):
        oarlock.export(gpu_only, path, examples=[(x,)])
    oarlock.load(path)(x)
    assert x.numpy().tolist() == [10] * 5
    with pytest.raises(ValueError, match="export it with one of those"):
        oarlock.load(path)(np.zeros(5, np.int16))
    with pytest.raises(AssertionError, match=r"(?s)it needs a GPU.*traced for cpu"):
        oarlock.export(gpu_only, path, examples=[(x,)], targets=["cpu", "cuda:90"])


def test_a_missing_mutates_is_refused(driver):
    x = put(driver, np.zeros(5, np.float32))
    with pytest.raises(ValueError, match=r'add_each writes to x; say so with mutates=\["x"\]'):
        oarlock.op(bump._function)(x)
    assert not x.numpy().any()


@pytest.mark.parametrize("device", [0, 3])
def test_host_descriptors_reach_the_kernel(driver, device):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in [(70, 40), (24, 40)])
    close(descriptor_matmul(put(driver, a, device), put(driver, b, device)), a @ b.T)
    has_tma = (driver.backend, device) == ("cuda", 3)
    assert ("cp.async.bulk.tensor" in driver.launches[-1].asm.get("ptx", "")) == has_tma


def test_a_cut_image_never_reaches_the_driver(driver, bundle):
    def change(targets, objects):
        for build in targets[TARGETS[driver.backend]]:
            objects[build["object"]] = objects[build["object"]][:-40]

    loads = driver.calls(named(driver, "load"))
    with pytest.raises(RuntimeError, match="no whole ELF file"):
        altered(bundle, change)(put(driver, X))
    assert driver.calls(named(driver, "load")) == loads


def test_a_cubin_too_new_for_the_driver_is_explained(bundle, script):
    call = f"""
        import numpy as np, oarlock, pytest
        from oarlock._gpu.array import DeviceArray
        with pytest.raises(RuntimeError) as caught:
            oarlock.load("{bundle}")(DeviceArray.of(np.ones((2, 4, 160), np.float32), ("cuda", 0)))
        print(caught.value)
    """
    message = script(call, STAND_IN_CUDA_VERSION="11080")
    assert "the ptxas of CUDA 12." in message and "supports only CUDA 11.8" in message
    assert "'nvidia-cuda-nvcc-cu11==11.8.*' && export TRITON_PTXAS_PATH=" in message


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_an_eager_op_writes_through_any_view(driver, dtype):
    base = np.arange(2 * 3 * 2 * 3 * 2 * 3 * 8).astype("int8").astype(dtype).reshape(2, 3, 2, 3, 2, 3, 8) // 2
    views = [lambda x: x, lambda x: x.T, lambda x: x[..., :4], lambda x: x[:, ::-1, :, 1:, :, :, 1::3]]
    for view in views:
        whole, expected = put(driver, base), base.copy()
        part = view(expected)
        strides = tuple(step // part.itemsize for step in part.strides)
        offset = (part.ctypes.data - expected.ctypes.data) // part.itemsize
        bump(dataclasses.replace(whole, shape=part.shape, strides=strides, offset=offset))
        part += 10
        np.testing.assert_array_equal(whole.numpy(), expected)


def test_a_bundle_takes_strided_and_empty_tensors(driver, bundle):
    transposed = dataclasses.replace(put(driver, X.T), shape=X.shape, strides=(1, 2, 8))
    close(oarlock.load(bundle)(transposed), expected_norm(X))
    assert oarlock.load(bundle)(put(driver, X[:0])).shape == (0, 4, 160)


def test_clusters_and_cooperative_launches(driver):
    # The stand-in knows a kernel by its code, which a cooperative launch does not change. No other test bumps f16.
    x = put(driver, np.zeros(200, np.float16), 3)
    bump(x, clustered=driver.backend == "cuda", cooperative=True)
    assert (x.numpy() == 10).all()


def test_a_grid_beyond_the_device_rules_out_a_config(drivers, bundle):
    driver, op = drivers["cuda"], oarlock.load(bundle)
    # No launch is made, so one element can stand for the tensors.
    stream, one = driver.stream(0), put(driver, X)
    x, y = (
        dataclasses.replace(one, shape=(1, 2, 2**22 + 16), strides=(0, 2**22 + 16, 1), offset=n << 30) for n in (0, 1)
    )
    driver.fail(b"cuLaunchKernel", ctypes.c_long(0), 719)
    with pytest.raises(OSError, match="injected"):
        call_into(op, x, y, stream)
    x, y = (dataclasses.replace(it, shape=(1, 2, 2**24), strides=(0, 2**24, 1)) for it in (x, y))
    with pytest.raises(ValueError, match="262144 programs on axis 1 of its grid, but NVIDIA's GPUs allow 65535"):
        call_into(op, x, y, stream)


def test_configs_beyond_shared_memory_are_dropped(drivers, tmp_path):
    x, path = np.arange(100.0), tmp_path / "reverse.oar"
    oarlock.export(reversal(128, 64, 1), path, examples=[(x,)], targets=TARGETS.values())
    for backend, device, tried in ("cuda", 0, {128, 64, 1}), ("cuda", 2, {64, 1}), ("hip", 0, {64, 1}), ("hip", 2, {1}):
        driver = drivers[backend]
        driver.launches.clear()
        Path(f"{path}.tuning").unlink(missing_ok=True)
        close(oarlock.load(path)(put(driver, x, device)), x[::-1])
        assert {kernel.metadata.shared >> 10 for kernel in driver.launches} == tried
    with pytest.raises(oarlock.CompileError, match="needs 131072 bytes of shared memory, but hip:gfx942 has 65536"):
        oarlock.export(reversal(128), path, examples=[(x,)], targets=["hip:gfx942"])


def test_the_c_abi_passes_its_stream(driver, bundle, tmp_path):
    source, built = Path(__file__).with_name("call.c"), tmp_path / "call.so"
    flags = subprocess.check_output(
        [sys.executable, "-m", "oarlock", "config", "--cflags", "--libs"], text=True
    ).split()
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", built, *flags], check=True)
    call, stream = ctypes.CDLL(built).call, driver.stream(1)
    call.restype = ctypes.c_char_p
    x, y = put(driver, X, 1), put(driver, X, 1)
    addresses = (ctypes.c_void_p(it.data_ptr()) for it in (x, y))
    with only_on(driver, stream):
        assert call(bytes(bundle), driver.backend == "hip", 1, *addresses, stream) is None
    close(y, expected_norm(X))


def test_pytorchs_device_stream_and_allocator_are_used(driver, bundle, monkeypatch):
    """PyTorch's own runtime needs a real driver, so a subclass answers as its GPU tensors do."""
    import torch

    class OnGpu(torch.Tensor):
        is_cpu, is_cuda = False, True

        def get_device(self):
            return 1

        def data_ptr(self):
            return self.array.data_ptr()

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            if function is torch.Tensor.new_empty_strided:
                result.array = cached.pop()
            return result

    x, stream = torch.empty(X.shape).as_subclass(OnGpu), driver.stream(1)
    arrays = [put(driver, X, 1) for _ in range(3)]
    x.array, *cached = arrays
    monkeypatch.setenv("OARLOCK_TUNE", "0")
    assert hasattr(torch._C, "_cuda_getCurrentRawStream")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", {1: stream.value}.__getitem__)
    monkeypatch.setattr(torch.version, "hip", "7.1" if driver.backend == "hip" else None)
    op = oarlock.load(bundle)
    with only_on(driver, stream):
        allocations = driver.calls(named(driver, "allocate"))
        (y,) = op._native.call_torch(op._bind(x))
    assert driver.calls(named(driver, "allocate")) == allocations and not cached
    close(y.array, expected_norm(X))
    del x.array, y.array


def test_selftest_tells_a_right_device_from_a_wrong_one(drivers, monkeypatch, capsys):
    from oarlock._gpu import selftest

    every = selftest.calls
    # A stand-in holds its lock while it waits for Python, so it can take one thread only.
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(selftest, "calls", lambda dtype: [it for it in every(dtype) if it[0].name == "rms_norm"])
    monkeypatch.setattr(selftest, "_native", types.SimpleNamespace(gpus=lambda backend: _native.gpus(backend)[:1]))
    assert selftest.selftest() == 0
    passed = capsys.readouterr().out.count("ok, within")
    assert passed >= 4
    monkeypatch.setattr(drivers["hip"], "run", lambda *_: None)
    assert selftest.selftest() == 1
    assert capsys.readouterr().out.count("FAILED: result 0 differs from the CPU's") == passed // 2


def test_a_first_call_keeps_none_of_its_arguments(drivers):
    """CUDA graphs in `torch.compile` refuse a tensor that outlives the call. The first config here does not compile."""

    def call(op, array):
        x = DeviceArray.of(array, ("hip", 0))
        op(x)
        return weakref.ref(x)

    kept = call(oarlock.op(norm.function), X), call(reversal(128, 1), np.arange(100.0))
    gc.collect()
    assert [it() for it in kept] == [None, None]
