"""Streams, graphs, memory, tuning, bundles and the C ABI, on the GPU."""

import concurrent.futures
import ctypes
import json
import shutil
import subprocess
import sys
from pathlib import Path

import bundles
import numpy as np
import oarlock
import pytest
import torch
import triton
from gpu import subjects
from gpu.subjects import add_one, bump, describe_device, expected_norm, norm
from oarlock import ops

X = np.random.default_rng(0).standard_normal((2, 4, 160), np.float32) + 1
HERE = Path(__file__).parent


def on_gpu(array):
    return torch.from_numpy(array).cuda()


def close(result, expected):
    np.testing.assert_allclose(result.cpu().numpy(), expected, atol=1e-4)


def test_a_plan_sees_the_card():
    card = torch.cuda.get_device_properties(0)
    shared = triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"]
    assert describe_device(on_gpu(X)).tolist() == [not torch.version.hip, card.multi_processor_count, shared]


def test_each_thread_works_on_its_own_stream():
    def work(seed):
        given = X * np.arange(160, dtype="f") ** (seed / 6)
        with torch.cuda.stream(torch.cuda.Stream()):
            x, source = torch.zeros(X.shape, device="cuda"), on_gpu(given)
            # On any other stream the op would run before its input is there.
            torch.cuda._sleep(50_000_000)
            results = [norm(x.copy_(source)) for _ in range(20)]
            for result in results:
                close(result, expected_norm(given))

    norm(on_gpu(X))
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_a_graph_replays_and_has_no_allocation_node():
    x, graph = on_gpu(X), torch.cuda.CUDAGraph(keep_graph=True)
    transposed = on_gpu(X.T.copy()).permute(2, 1, 0)
    norm(transposed)
    with torch.cuda.graph(graph):
        y = norm(x) + norm(transposed)
    x.copy_(on_gpu(X**2))
    graph.replay()
    close(y, expected_norm(X**2) + expected_norm(X))
    assert node_types(graph) == {KERNEL_NODE, MEMSET_NODE}


KERNEL_NODE, MEMSET_NODE = 0, 2


def node_types(graph):
    driver, count, kind = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(64), ctypes.c_int()
    nodes = (ctypes.c_void_p * 64)()
    assert driver.cuGraphGetNodes(ctypes.c_void_p(graph.raw_cuda_graph()), nodes, ctypes.byref(count)) == 0
    return {
        driver.cuGraphNodeGetType(ctypes.c_void_p(it), ctypes.byref(kind)) or kind.value for it in nodes[: count.value]
    }


@oarlock.op
def with_temporary(x, mebibytes: int):
    add_one(oarlock.zeros((mebibytes, 1 << 18), "float32"))
    return x.clone()


def test_temporaries_come_from_pytorchs_cache():
    x = on_gpu(X)
    with_temporary(x, 1)
    torch.empty(2 << 30, dtype=torch.uint8, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    held, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    with_temporary(x, 1024)
    assert torch.cuda.max_memory_allocated() - held >= 1 << 30
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (held, reserved)
    with pytest.raises(torch.OutOfMemoryError):
        with_temporary(x, 1 << 20)
    close(with_temporary(x, 1), X)


def test_a_default_device_changes_nothing():
    x = on_gpu(X)
    with torch.device("cuda"):
        close(norm(x), expected_norm(X))
        close(norm(torch.from_numpy(X)), expected_norm(X))


def test_pytorchs_compiler_captures_an_op():
    compiled = torch.compile(lambda x: norm(x + 1) * 2, mode="reduce-overhead", fullgraph=True)
    for power in range(1, 5):
        close(compiled(on_gpu(X**power)), 2 * expected_norm(X**power + 1))


def test_a_gradient_that_the_backward_op_ignores_needs_no_wait():
    @oarlock.op
    def twice(x):
        return x.clone(), x.clone()

    twice.backward(oarlock.op(lambda grad0: grad0.clone(), name="twice_backward"))
    x = on_gpu(X).requires_grad_()
    for mode in "default", "error":
        first, second = twice(x)
        torch.cuda.set_sync_debug_mode(mode)
        try:
            (gradient,) = torch.autograd.grad([first, second], x, [x.detach(), torch.zeros_like(x)])
        finally:
            torch.cuda.set_sync_debug_mode("default")
    close(gradient, X)


def test_a_missing_mutates_is_refused():
    x = torch.zeros(5, device="cuda")
    with pytest.raises(ValueError, match="add_each writes to x; say so"):
        oarlock.op(bump._function)(x)
    assert not x.any()


def test_clusters_cooperative_launches_and_strided_writes():
    x = torch.zeros(200, 3, device="cuda")
    bump(x[:, 1], clustered=bundles.own_target() == "cuda:90", cooperative=True)
    assert x.sum(0).tolist() == [0, 2000, 0]


def test_an_export_serves_its_examples_device_and_is_tuned_there(tmp_path):
    oarlock.export(norm, tmp_path / "norm.oar", examples=[(on_gpu(X),)])
    for x in on_gpu(X), torch.from_numpy(X):
        close(oarlock.load(tmp_path / "norm.oar")(x), expected_norm(X))
    models = json.loads((tmp_path / "norm.oar.tuning").read_text())["results"]
    assert f"{torch.cuda.get_device_name()}, {bundles.own_target()}" in models


def test_a_bundle_for_an_earlier_gpu_runs(bundle):
    path, (q, k, v) = bundle("earlier_gpu"), torch.randn(3, 1, 2, 200, 64, device="cuda").half()
    close(oarlock.load(path, "norm")(on_gpu(X)), expected_norm(X))
    torch.testing.assert_close(oarlock.load(path, "attention")(q, k, v), ops.attention(q, k, v), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["format-1-gpu.oar", "format-2.oar"])
def test_a_stored_bundle_runs(name, tmp_path):
    close(oarlock.load(shutil.copy(HERE.parent / "stored" / name, tmp_path), "norm")(on_gpu(X)), expected_norm(X))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_host_descriptors_in_each_float_type(dtype):
    a, b = (torch.randint(-1, 2, shape, device="cuda").to(dtype) for shape in [(70, 40), (24, 40)])
    assert torch.equal(subjects.descriptor_matmul(a, b), a @ b.T)
    assert torch.equal(subjects.descriptor_matmul(a[3:], b), a[3:] @ b.T)


def c_program(folder):
    from triton.backends.nvidia import driver

    flags = subprocess.check_output([sys.executable, "-m", "oarlock", "config", "--cflags", "--libs"], text=True)
    cuda = [f"-I{driver.include_dirs[0]}", *(f"-L{it}" for it in driver.libcuda_dirs()), "-l:libcuda.so.1"]
    subprocess.run(["cc", "-O2", HERE / "matmul.c", "-o", folder / "matmul", *flags.split(), *cuda], check=True)
    return folder / "matmul"


def test_a_c_program_runs_a_tma_matmul_and_lends_memory(bundle, tmp_path):
    assert subprocess.check_output([c_program(tmp_path), bundle("matmul"), bundle("norm")], text=True) == "right\n"
