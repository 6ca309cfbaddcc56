"""What a launch accepts as an argument, and what it refuses."""

from types import SimpleNamespace

import numpy as np
import paddle
import pytest
import torch
import triton
import triton.language as tl
from small_kernels import add, fresh, shift, store_scalar

FRAMEWORKS = pytest.mark.parametrize(
    "make", [np.array, torch.tensor, paddle.to_tensor], ids=["numpy", "torch", "paddle"]
)


@FRAMEWORKS
def test_views_are_written_in_place(make):
    a, out = make(np.arange(10, dtype=np.float32)), make(np.zeros(8, np.float32))
    add[(1,)](a[1:], a[2:], out[3:], 4, 16)
    assert out.tolist() == [0, 0, 0, 3, 5, 7, 9, 0]


@FRAMEWORKS
def test_empty_tensors_and_grids(make):
    empty, out = make(np.zeros(0, np.float32)), make(np.ones(2, np.float32))
    add[(1,)](empty, empty, empty, 0, 16)
    store_scalar[(0,)](out, 5.0)
    assert out.tolist() == [1, 1]


def test_frameworks_mix_in_one_launch():
    out = np.zeros(3, np.float32)
    add[(1,)](torch.ones(3, dtype=torch.bfloat16), paddle.full([3], 2.0), out, 3, 16)
    assert out.tolist() == [3, 3, 3]


@FRAMEWORKS
def test_overlapping_views_keep_tile_order(make):
    x = make(np.arange(257, dtype=np.float32))
    shift[(1,)](x, x[1:], 256)
    assert x.tolist() == [0, *range(256)]


def test_overlap_is_seen_across_frameworks_and_through_foreign_objects():
    def foreign(array):
        return SimpleNamespace(data_ptr=lambda: array.ctypes.data, dtype=array.dtype)

    for view in torch.from_numpy, foreign, lambda array: triton.reinterpret(torch.from_numpy(array), tl.float32):
        x = np.arange(257, dtype=np.float32)
        shift[(1,)](x, view(x[1:]), 256)
        assert x.tolist() == [0, *range(256)]


def test_a_kernel_may_reach_past_its_view_into_the_base():
    x = np.arange(257, dtype=np.float32)
    shift[(1,)](x[:1], x[1:2], 256)
    assert x.tolist() == [0, *range(256)]


def test_the_aliased_build_is_made_on_first_need_and_kept(cache_dir, compiles):
    x = np.zeros(1025, np.float32)
    kernel = fresh(shift)
    kernel[(1,)](x, x.copy(), 1024)
    assert [call["assume_disjoint"] for call in compiles] == [True]
    for launcher in kernel, kernel, fresh(shift):
        launcher[(1,)](x, x[1:], 1024)
    assert [call["assume_disjoint"] for call in compiles] == [True, False]


def test_an_output_larger_than_the_caches_is_complete():
    from oarlock import _native

    n = _native.last_level_cache_bytes() // 4 + 1001
    a, out = np.ones(n, np.float32), np.zeros(n + 2, np.float32)
    add[(triton.cdiv(n, 1024),)](a, a, out[1:], n, 1024)
    assert (out[1:-1] == 2).all() and out[0] == out[-1] == 0


@FRAMEWORKS
def test_reinterpreted_tensor(make):
    out = make(np.zeros(1, np.int32))
    store_scalar[(1,)](triton.TensorWrapper(out, tl.float32), 1.0)
    assert out.tolist() == [0x3F800000]


@pytest.mark.parametrize("size", [1, 5, 16])
def test_paddle_numel_is_a_count(size):
    a, out = paddle.ones([size]), paddle.zeros([20])
    add[(triton.cdiv(a.numel(), 4),)](a, a, out, a.numel(), 4)
    assert out.tolist() == [2] * size + [0] * (20 - size)


def test_storing_to_a_paddle_count_says_how_to_pass_a_pointer():
    total = paddle.zeros([], "int64")
    with pytest.raises(triton.CompilationError, match=r"tensor out has no axes.*pass triton\.reinterpret"):
        store_scalar[(1,)](total, 5)
    store_scalar[(1,)](triton.reinterpret(total, tl.int64), 5)
    assert total.item() == 5


def test_a_divided_paddle_count_is_never_a_silent_pointer():
    @triton.jit
    def last_of(out, sizes):
        tl.store(out, sizes[1] - 1)

    a, out = paddle.ones([8]), np.zeros(1, np.int64)
    half = a.numel() // 2
    with pytest.raises(triton.CompilationError, match=r"tensor n has one axis.*pass \.item\(\)"):
        add[(1,)](a, a, a, half, 4)
    with pytest.raises(TypeError, match=r"argument value of store_scalar: .*pass \.item\(\)"):
        store_scalar[(1,)](out, half)
    with pytest.raises(TypeError, match=r"argument sizes\[1\] of last_of"):
        last_of[(1,)](out, (7, half))
    pointer = triton.reinterpret(half, tl.int64)
    store_scalar[(1,)](out, pointer)
    assert out.item() == pointer.data_ptr()


@pytest.mark.parametrize("value", [True, -7, 2**40, np.int64(1), np.uint8(200), np.float32(0.25), 1.5])
def test_plain_scalars(value):
    out = np.zeros(1, np.float64)
    store_scalar[(1,)](out, value)
    assert out[0] == value


def test_annotated_scalars_round_once():
    @triton.jit
    def kernel(out, half: tl.float16, brain: tl.bfloat16, double: tl.float64, byte: tl.int8, huge):
        tl.store(out, half)
        tl.store(out + 1, brain)
        tl.store(out + 2, double)
        tl.store(out + 3, byte)
        tl.store(out + 4, huge)

    out = np.zeros(5, np.float64)
    kernel[(1,)](out, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 0.1, -128, 2**63)
    assert out.tolist() == [1 + 2**-10, 1 + 2**-7, 0.1, -128, 2**63]
    with pytest.raises(OverflowError, match="argument byte of kernel: 300 does not fit in 8 bits"):
        kernel[(1,)](out, 0.0, 0.0, 0.0, 300, 2**63)


def test_a_read_only_array_may_be_read_but_not_written():
    frozen, out = np.frombuffer(np.ones(4, np.float32).tobytes(), np.float32), np.zeros(4, np.float32)
    add[(1,)](frozen, frozen, out, 4, 16)
    assert out.tolist() == [2] * 4
    with pytest.raises(ValueError, match="argument out of add: the array is read-only"):
        add[(1,)](out, out, frozen, 4, 16)


def test_tensors_on_other_devices_are_refused():
    gpu = SimpleNamespace(data_ptr=lambda: 4096, dtype=torch.float32, device="cuda:0")
    for tensor, device in (torch.empty(4, device="meta"), "meta"), (gpu, "cuda:0"):
        with pytest.raises(ValueError, match=f"argument out of store_scalar: the tensor is on {device}"):
            store_scalar[(1,)](tensor, 1.0)


@pytest.mark.parametrize("dtype", [">f4", "complex64", "object"])
def test_arrays_of_types_that_triton_lacks_are_refused(dtype):
    with pytest.raises(TypeError, match=f"no type for an array of {dtype}"):
        store_scalar[(1,)](np.zeros(1, dtype), 1.0)


@pytest.mark.parametrize(("size", "error"), [(-1, ValueError), (2**31, ValueError), (1.5, TypeError)])
def test_bad_grids_are_refused(size, error):
    with pytest.raises(error, match="grid"):
        store_scalar[(size,)](np.zeros(1, np.float32), 1.0)


def test_launch_hooks_surround_the_launch(monkeypatch):
    out, seen = np.zeros(1, np.float32), []
    for hook in triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook:
        monkeypatch.setattr(hook, "calls", [lambda metadata: seen.append((metadata.get()["name"], out[0]))])
    store_scalar[(1,)](out, 3.0)
    assert seen == [("store_scalar", 0), ("store_scalar", 3)]


def test_paddle_tensors_on_a_gpu_are_refused(monkeypatch):
    class GpuPlace:
        def is_cpu_place(self):
            return False

        def __str__(self):
            return "Place(gpu:0)"

    members = {"place": GpuPlace(), "dtype": paddle.float32, "data_ptr": lambda self: 4096, "__module__": "paddle"}
    monkeypatch.setattr(paddle.device, "is_compiled_with_cuda", lambda: True)
    with pytest.raises(ValueError, match=r"the tensor is on Place\(gpu:0\)"):
        store_scalar[(1,)](type("Tensor", (), members)(), 1.0)


def resized(tensor, size):
    tensor.untyped_storage().resize_(size)
    return tensor


def cleared(tensor):
    tensor._clear_dataptr()
    return tensor


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: resized(torch.ones(16), 0), "storage was freed"),
        (lambda: resized(torch.ones(32)[16:], 0), "storage was freed"),
        (lambda: resized(torch.ones(16), 60), "span 64 bytes, but its storage has only 60"),
        (lambda: resized(torch.ones(4, 8)[1:, ::2], 120), "span 92 bytes, but its storage has only 88"),
        (lambda: triton.reinterpret(resized(torch.ones(16, dtype=torch.int32), 0), tl.float32), "storage was freed"),
        (lambda: torch.ones(16, device="meta"), "on meta"),
        (lambda: cleared(paddle.ones([16])), "storage was freed"),
    ],
)
def test_a_tensor_without_its_memory_is_refused(make, cause):
    good = torch.ones(16)
    for arguments, name in ((make(), good, good), "a"), ((good, good, make()), "out"):
        with pytest.raises(ValueError, match=f"argument {name} of add.*{cause}"):
            add[(1,)](*arguments, 16, 16)
    add[(1,)](torch.ones(1).expand(4, 4), good.view(4, 4).T, good, 1, 16)
