"""A function that was written for PyTorch or for Paddle does inside an op what it does outside, whoever calls it."""

import functools
import threading
from pathlib import Path

import einops
import numpy as np
import oarlock
import paddle
import pytest
import torch
import triton
import triton.language as tl
from expressions import TORCH, X, Y, check
from oarlock._trace.functions import table

EINOPS = """
    einops.rearrange(x, "a (b c) -> c (a b)", c=n // 2); einops.repeat(y, "a -> (a b) c", b=2, c=n)
    einops.reduce(x, "a b -> b", "max"); einops.rearrange([x, x], "c a b -> a c b")
"""
PADDLE = {
    "allocation": """
        paddle.zeros([n, 2], "int32"); paddle.ones(shape=[n], dtype=y.dtype); paddle.full([2], n); paddle.arange(n)
        paddle.zeros_like(x.T); paddle.full_like(x, 2, dtype=paddle.int64); paddle.to_tensor([1.5, 2])
        paddle.empty_like(x).fill_(2); paddle.zeros(x.shape[:1] + [3])
    """,
    "views": """
        x.reshape([0, 2, -1]); x.transpose([1, 0]); x.split(2, axis=1); paddle.split(x, [1, -1], 1); x.chunk(3, 1)
        y.expand([n, 6]); x.unbind(0); x.view("int32"); x.unsqueeze([0, 2]).squeeze([0]); x.T.reshape([3, 2, 4])
    """,
    "computing": """
        x.T.astype("float64"); paddle.cast(y, paddle.float32); x.T.clone(); x.T * 2; paddle.concat([x, x], axis=1)
        x.sum(0, "float64", True); y.sum(); x.max(axis=1); y / 2; paddle.assign(x); rebound(x)
        paddle.matmul(x, x, transpose_y=True); paddle.nn.functional.linear(x, x.T); paddle.index_select(x, y - 1, 1)
    """,
    "queries": """
        x.size; x.size(0); x.shape; isinstance(x.shape, list); isinstance(x, paddle.Tensor); x.T.strides
        x.dtype is paddle.float32; str(x.dtype); x.place.is_cpu_place(); paddle.is_tensor(x); x.numel().item()
    """,
}


def rebound(x):
    same = x
    same += 1
    return x - same


@pytest.mark.parametrize("text", [*TORCH.values(), EINOPS], ids=[*TORCH, "einops"])
def test_values_dtypes_and_strides_are_pytorchs(text):
    check(f"torch.zeros(1); {text}", globals() | {"einops": einops}, torch.tensor, np.array)


@pytest.mark.parametrize("text", PADDLE.values(), ids=PADDLE)
def test_values_dtypes_and_strides_are_paddles(text):
    check(f"paddle.zeros([1]); {text}", globals(), paddle.to_tensor, np.array)


@triton.jit
def scale_kernel(x, y, gain, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, gain * tl.load(x + at, at < count), at < count)


def torch_scale(x, gain):
    y = torch.empty(x.shape[0], x.shape[1], dtype=x.dtype, device=x.device)
    scale_kernel[(triton.cdiv(x.numel(), 64),)](x, y, gain, x.numel(), 64)
    return y


def paddle_scale(x, gain):
    y = paddle.empty(x.shape, dtype=x.dtype)
    scale_kernel[(triton.cdiv(x.size, 64),)](x, y, gain, x.size, 64)
    return y


@pytest.mark.parametrize("function", [torch_scale, paddle_scale])
def test_one_variant_serves_every_size_and_every_caller(function, tmp_path):
    oarlock.export(oarlock.op(function), tmp_path / "op.oar", examples=[(X, 2.0)], targets=["cpu:baseline"])
    for op in oarlock.op(function), oarlock.load(tmp_path / "op.oar"):
        for convert in np.array, torch.tensor, paddle.to_tensor:
            x = convert(X[:3, :5].copy())
            assert type(y := op(x, 3.0)) is type(x) and y.tolist() == (x * 3).tolist()


def test_each_op_keeps_its_own_dialect_inside_another():
    @oarlock.op
    def own(x):
        assert x.dtype == "float32"
        return oarlock.zeros_like(x) + x

    @oarlock.op
    def outer(x):
        assert x.dtype is torch.float32
        y = oarlock.op(paddle_scale)(own(x), 2.0)
        assert isinstance(y, torch.Tensor)
        return y

    assert (outer(X) == 2 * X).all()


def test_a_write_in_place_follows_the_callers_strides():
    @oarlock.op(mutates=["x"])
    def turn(x: torch.Tensor):
        dense = x.T.contiguous()
        scale_kernel[(1,)](dense, dense, 2.0, dense.numel(), 64)
        return dense

    for convert in torch.tensor, paddle.to_tensor:
        rows, columns = convert(X), convert(X.T.copy()).T
        assert turn(rows).tolist() == turn(columns).tolist() == (2 * X.T).tolist()
        assert (rows.tolist(), columns.tolist()) == (X.tolist(), (2 * X).tolist())


@functools.cache
def capability():
    return torch.cuda.get_device_capability()


def test_queries_answer_for_the_target(tmp_path):
    seen = set()

    def ask_torch(x):
        if x.is_cuda:
            with torch.cuda.device(x.device):
                count = torch.cuda.get_device_properties(x.device).multi_processor_count
                seen.add((x.device.type, capability(), torch.cuda.is_available()))
                torch.empty(count, device="cuda")
        triton.set_allocator(lambda size, *_: x.new_empty(size))

    def ask_paddle(x):
        if x.place.is_gpu_place():
            seen.add((paddle.is_compiled_with_rocm(), paddle.device.cuda.get_device_capability()))

    allocator, ops = (
        triton.runtime._allocation._allocator.get(),
        {oarlock.op(it): [(X,)] for it in (ask_torch, ask_paddle)},
    )
    oarlock.export(ops, tmp_path / "op.oar", targets=["cpu:baseline", "cuda:80", "cuda:90"])
    assert seen == {("cuda", (8, 0), True), ("cuda", (9, 0), True), (False, (8, 0)), (False, (9, 0))}
    assert capability.cache_info().currsize == 0 and triton.runtime._allocation._allocator.get() is allocator


def test_the_cpu_answers_questions_about_a_gpu():
    def ask(x):
        with torch.cuda.device(x.device.index):
            torch.cuda.synchronize()
            return torch.cuda.get_device_properties(x.device).multi_processor_count, torch.cuda.get_device_capability()

    assert oarlock.op(ask)(X) == (oarlock.get_num_threads(), (8, 0))


def test_an_index_outside_its_tensor_is_an_error():
    with pytest.raises(oarlock.KernelError, match="outside its tensor"):
        oarlock.op(lambda x, y: x[y])(X, Y)


def test_a_wrapper_that_reads_best_config_gets_the_one_that_ran():
    kernel = triton.autotune([triton.Config({"BLOCK": it}) for it in (4, 64)], [])(scale_kernel)

    def first_block(x):
        kernel[(1,)](x, y := torch.zeros_like(x), 2.0, x.numel())
        return y, kernel.best_config.kwargs["BLOCK"]

    kernel.best_config = kernel.configs[1]
    y, block = oarlock.op(first_block)(X)
    assert np.count_nonzero(y) == block == 4


def test_a_plan_follows_the_default_dtype():
    op = oarlock.op(lambda x: torch.zeros(2))
    try:
        for dtype in "float32", "float64":
            torch.set_default_dtype(getattr(torch, dtype))
            assert op(X).dtype == dtype
    finally:
        torch.set_default_dtype(torch.float32)


def test_other_threads_and_later_calls_get_the_frameworks_own_functions():
    stock, made = (paddle.zeros, torch.cuda.device, vars(torch.autograd.Function).get("apply")), []

    def waits(x):
        thread = threading.Thread(target=lambda: made.extend([paddle.zeros([1]), torch.zeros(1)]))
        thread.start()
        thread.join()

    oarlock.op(waits)(X)
    assert {type(it) for it in made} == {paddle.Tensor, torch.Tensor}
    assert stock == (paddle.zeros, torch.cuda.device, vars(torch.autograd.Function).get("apply"))


def test_a_trace_leaves_the_class_that_pytorch_finds_a_gpu_by():
    """`torch.cuda.current_stream` and most of its neighbours begin in this way."""
    found = []

    def find():
        found.append(torch.cuda._utils._get_device_index(torch.device("cuda", 1)))

    def waits(x):
        with torch.cuda.device_of(x), torch.accelerator.device_index(0):
            thread = threading.Thread(target=lambda: (find(), found.append(torch.cuda.device(2).idx)))
            thread.start()
            thread.join()
            find()

    oarlock.op(waits)(X)
    assert found[-3:] == [1, 2, 1]


KEPT, WEIGHT = {}, torch.ones(6)
workspace = functools.cache(lambda: torch.zeros(4))


def keeps(x):
    KEPT["workspace"] = torch.zeros(4)


def under_autocast(x):
    with torch.autocast("cpu"):
        return x.half().sum()


@torch.library.custom_op("oarlock_tests::widened", mutates_args=())
def widened(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


widened.register_autocast("cpu", torch.float32)

REFUSED = [
    (lambda x: torch.sort(x), "`torch.sort` cannot be traced"),
    (lambda x: paddle.sort(x), "framework's function"),
    (lambda x: torch.div(x, 2, rounding_mode="floor"), "this call of `div`"),
    (lambda x: torch.max(x, 0), "also gives indices"),
    (lambda x: torch.nn.functional.softmax(x), "an axis that is given"),
    (lambda x: WEIGHT * x, "tensor from outside"),
    (lambda x: torch.zeros(1) + paddle.zeros([1]), "of one framework"),
    (lambda x: torch.ones_like(x) if x.requires_grad else None, "bool parameter"),
    (lambda x: isinstance(x, torch.nn.Parameter), "not by class"),
    (lambda x: x.add_(torch.ones(6)), "mutates"),
    (lambda x: workspace(), "cannot keep a tensor"),
    (keeps, "cannot keep a tensor"),
    (under_autocast, "autocast"),
    (torch.autocast("cpu")(lambda x: torch.mm(x, x.T)), "autocast"),
    (torch.autocast("cpu")(lambda x: widened(x.bfloat16())), "autocast"),
]


@pytest.mark.parametrize(("function", "problem"), REFUSED, ids=lambda it: "")
def test_the_rest_is_an_error_at_its_line(function, problem):
    with pytest.raises(oarlock.TraceError, match=rf"^\S*test_op_dialects.py:\d+: .*{problem}"):
        oarlock.op(function)(X)
    assert not KEPT and not workspace.cache_info().currsize


@pytest.mark.parametrize("convert", [np.array, torch.tensor, paddle.to_tensor])
def test_an_ops_function_runs_as_plain_python(convert):
    @oarlock.op
    def scale(x):
        oarlock.require(x.ndim == 2, "x must be a matrix")
        y, count = oarlock.empty_like(x), oarlock.maximum(x.shape[0] * x.shape[1], 1)
        scale_kernel[(1,)](x, y, 2.0, count, 64)
        return y, oarlock.zeros(oarlock.device().processors * 0 + 2, "int8")

    y, zeros = scale.function(x := convert(X))
    assert (type(y), y.dtype, y.tolist()) == (type(x), x.dtype, (2 * X).tolist())
    assert type(zeros) is type(x) and "int8" in str(zeros.dtype) and zeros.tolist() == [0, 0]
    with pytest.raises(ValueError, match="must be a matrix"):
        scale.function(x[0])


def test_the_docs_list_what_can_be_traced():
    page = (Path(__file__).parents[2] / "docs/wrappers.md").read_text()
    assert table.markdown() in page, f"docs/wrappers.md should have this table:\n{table.markdown()}"


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_a_cast_to_float8_overflows_as_pytorchs_does(name):
    def narrow(x):
        return x.to(getattr(torch, f"float8_{name}")).float()

    x = torch.tensor([0.3, 240, 247, 248, 448, 57344, 61439, 61440, 1e9, torch.inf, torch.nan])
    # Whether the type with no infinity saturates depends on PyTorch's version.
    x = torch.cat([x, -x]).clamp(-448, 448) if name == "e4m3fn" else torch.cat([x, -x])
    torch.testing.assert_close(oarlock.op(narrow)(x), narrow(x), rtol=0, atol=0, equal_nan=True)
