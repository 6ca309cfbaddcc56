"""A function that was written for PyTorch or for Paddle does inside an op what it does outside, whoever calls it."""

import functools
import re
import threading
from pathlib import Path

import numpy as np
import oarlock
import paddle
import pytest
import torch
import triton
import triton.language as tl
from oarlock._trace.functions import table

X = np.linspace(-3, 4, 24, dtype="f").reshape(4, 6)
Y = np.arange(1, 7, dtype="i4")

# Each group is one op. `x` and `y` are the two above, and `n` is 4, but symbolic.
TORCH = {
    "allocation": """
        torch.zeros(n, n + 1); torch.ones((2, n), dtype=torch.int16, device=x.device); torch.full((n,), n / 8)
        torch.full([2], n); torch.arange(n); torch.arange(1, n, 0.5); torch.arange(n, -3, -2, dtype=torch.int32)
        torch.zeros_like(x.T); torch.ones_like(x[:, ::2].T, dtype=torch.bool); torch.full_like(y, 2.7)
        torch.zeros_like(x.T, memory_format=torch.contiguous_format); x.new_zeros(n, 2); y.new_ones([n])
        x.new_full((2,), n); x.new_empty(n, 3).fill_(1); torch.empty_strided((n, 2), (1, n)).zero_()
        torch.tensor([[1, n], [3, 4]]); torch.tensor(0.5, device=x.device); torch.zeros(size=(n,))
        torch.zeros_like(x.view(2, 2, 6).permute(2, 0, 1)[::2]); torch.zeros_like(y.expand(n, 6))
    """,
    "views": """
        y.expand(n, -1); x[:, :1].expand_as(x); x.chunk(4, 1); x.chunk(2); x.split(4, dim=-1); x.split([1, n - 1])
        x.unbind(1); x.narrow(1, -4, 3); x.view(torch.int32); x.view(torch.uint8)[1]; x.view(torch.int64)
        x.view_as(x.T); x.T.unflatten(0, (2, -1)); x.detach().mT; x[:, :4].view(4, 2, 2); x.T.reshape(3, 2, n)
        x.T.reshape(-1); x[:, ::2].flatten(); x.T.unsqueeze(1); x.select(1, 2); x[None].movedim(0, -1)
        torch.transpose(x, 0, 1); torch.reshape(x, (n, 2, 3)); x.clone().as_strided((2, 2), (7, 2)); x[n - 1, 1:]
    """,
    "copies": """
        x.T.clone(); x.T.to(torch.float16); x.to(y); y.float(); x.bool(); x.to(x.device, torch.float64)
        x.to(torch.float8_e5m2).float(); x.T.contiguous(); x.clone().copy_(y); x.clone().T[1:].fill_(n)
        torch.cat([x, y[None]]); torch.cat((x.T, x.T), dim=1); torch.stack([x, -x], 1); y.repeat(2, 2)
        x.repeat_interleave(2, dim=0); torch.nn.functional.pad(x, (1, 2, 0, n), value=3.0); assigned(x.clone(), y)
    """,
    "arithmetic": """
        x + y; 1 - x.T; x * n; y / 4; -y // n; -y % n; y * 0.5; x.half() * 1.1; x.half() + x; x ** 2; x.abs() ** 0.3
        (x > 0) & (y != 3); ~(x <= y); x.clone().mul_(y).add_(x, alpha=2); torch.where(x > 0, x, 0.5); y.sqrt()
        x.clamp(-1, n / 2); x.masked_fill(y > 3, -torch.inf); x.exp().log(); x.sigmoid(); x.tanh(); x.T * x.T
        torch.add(x, 1, out=torch.empty_like(x)); y * x.sum(); x.half() == 0.1; torch.maximum(x, y); x.double() / 3
    """,
    "reductions": """
        x.sum(); x.sum(0); x.T.sum(dim=-1, keepdim=True); y.sum(); (x > 0).sum(1); x.half().sum(1, dtype=torch.float32)
        x.view(2, 2, 6).sum((0, 2)); x.mean(1); x.amax(0); y.min(); (x > 3).any(1); (x > -3).all(); x.cumsum(0)
        y.cumsum(-1); x.repeat(20, 400).sum(0); y.repeat(400).cumsum(0); x[:0].sum(0)
    """,
    "queries": """
        isinstance(x, torch.Tensor); torch.is_tensor(x); isinstance(x, paddle.Tensor); isinstance(x + 1, torch.Tensor)
        x.dtype is torch.float32; {torch.float32: 1}[x.dtype]; str(y.dtype); x.dtype == "float32"; x.dtype.is_signed
        x.device == torch.device("cpu"); x.device.type; x.is_cuda; torch.finfo(x.dtype).max; x.size(); x.size(-1)
        x.shape == [4, 6]; x.is_floating_point(); x.to(x.dtype) is x; x.nbytes; len(x); hasattr(x, "is_cuda")
        all(map(torch.is_tensor, [x, y])); isinstance(x, np.ndarray); x.T.is_contiguous()
    """,
}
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
    """,
    "queries": """
        x.size; x.size(0); x.shape; isinstance(x.shape, list); isinstance(x, paddle.Tensor); x.T.strides
        x.dtype is paddle.float32; str(x.dtype); x.place.is_cpu_place(); paddle.is_tensor(x); x.numel().item()
    """,
}


def assigned(x, y):
    x[0] = y
    x[1:, 2] = 7
    x[2] += x[1]
    return x


def rebound(x):
    same = x
    same += 1
    return x - same


def described(value):
    """With its strides, which a result itself would lose."""
    if isinstance(value, tuple | list) and not isinstance(value[0], int):
        return [described(item) for item in value]
    if not hasattr(value, "stride"):
        return list(value) if isinstance(value, tuple | list) else value + 0 if hasattr(value, "imag") else value
    return value, [step for size, step in zip(value.shape, value.stride(), strict=True) if size > 1]


def assert_same(got, want, source):
    if isinstance(want, tuple | list):
        assert (type(got), len(got)) == (type(want), len(want)), source
        for pair in zip(got, want, strict=True):
            assert_same(*pair, source)
    elif hasattr(want, "numpy"):
        tolerance = 1e-3 if "float16" in str(want.dtype) else 1e-6
        np.testing.assert_allclose(got, want.numpy(), rtol=tolerance, atol=1e-6, err_msg=source, strict=True)
    else:
        assert got == want, source


@pytest.mark.parametrize(
    ("framework", "group"),
    [*((torch, it) for it in TORCH), *((paddle, it) for it in PADDLE)],
    ids=lambda it: getattr(it, "__name__", it),
)
def test_values_dtypes_and_strides_are_the_frameworks(framework, group):
    sources = [it.strip() for it in re.split("[;\n]", (TORCH if framework is torch else PADDLE)[group].strip())]
    first = f"{framework.__name__}.zeros([1])"
    function = eval(f"lambda x, y, n: [{first}, {', '.join(f'described({it})' for it in sources)}]")
    convert = torch.tensor if framework is torch else paddle.to_tensor
    for source, got, want in zip(
        [first, *sources], oarlock.op(function)(X, Y, 4), function(convert(X), convert(Y), 4), strict=True
    ):
        assert_same(got, want, source)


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


KEPT, WEIGHT = {}, torch.ones(6)
workspace = functools.cache(lambda: torch.zeros(4))


def keeps(x):
    KEPT["workspace"] = torch.zeros(4)


def under_autocast(x):
    with torch.autocast("cpu"):
        return x.half().sum()


REFUSED = [
    (lambda x: torch.sort(x), "`torch.sort` cannot be traced"),
    (lambda x: paddle.sort(x), "framework's function"),
    (lambda x: torch.div(x, 2, rounding_mode="floor"), "this call of `div`"),
    (lambda x: torch.max(x, 0), "also gives indices"),
    (lambda x: WEIGHT * x, "tensor from outside"),
    (lambda x: torch.zeros(1) + paddle.zeros([1]), "of one framework"),
    (lambda x: torch.ones_like(x) if x.requires_grad else None, "bool parameter"),
    (lambda x: isinstance(x, torch.nn.Parameter), "not by class"),
    (lambda x: x.add_(torch.ones(6)), "mutates"),
    (lambda x: workspace(), "cannot keep a tensor"),
    (keeps, "cannot keep a tensor"),
    (under_autocast, "autocast"),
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
    page = (Path(__file__).parents[1] / "docs/wrappers.md").read_text()
    assert table.markdown() in page, f"docs/wrappers.md should have this table:\n{table.markdown()}"
