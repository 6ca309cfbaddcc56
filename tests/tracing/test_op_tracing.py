"""An op's function, traced once, does on every call what it would have done in Python."""

import copy
import functools
import math
import pickle
import random
import threading

import numpy as np
import oarlock
import pytest
import triton
import triton.language as tl
from operators import (
    accumulate,
    count_up_kernel,
    example_norm,
    multiply_add,
    reference_norm,
    reverse_into,
    row_sum,
    row_sum_kernel,
)

rng = np.random.default_rng(0)


@triton.jit
def put_integer(out, value: tl.int64):
    tl.store(out, value)


@triton.jit
def put_float(out, value: tl.float64):
    tl.store(out, value)


@triton.jit
def put_any(out, value):
    tl.store(out, value)


def computing(formula, traces=None):
    """An op that returns `formula(a, b, c)`."""

    @oarlock.op
    def compute(x, a: int, b: int, c: float = 0.0):
        if traces is not None:
            traces.append(1)
        value = formula(a, b, c)
        out = oarlock.empty((), "float64" if isinstance(value, float) else "int64")
        (put_float if isinstance(value, float) else put_integer)[(1,)](out, value)
        return out

    return functools.partial(compute, np.zeros(1))


def test_the_two_kernel_norm():
    norm = example_norm()
    for shape, groups in [((2, 64, 17, 9), 32), ((1, 6, 70, 71), 2), ((3, 4, 1, 1), 1)]:
        x, weight = rng.normal(size=shape).astype("f"), rng.normal(size=shape[1]).astype("f")
        np.testing.assert_allclose(norm(x, weight, groups=groups), reference_norm(x, weight, groups), atol=1e-4)
    with pytest.raises(ValueError, match=r"^norm: 4 channels do not make 3 equal groups$"):
        norm(x, weight, groups=3)


FORMULAS = [
    "a + b, a - b, a * b, -a, ~a, abs(a), 7 - a",
    "a // b, a % b, 100 // b, 100 % b, divmod(a, b)[1], triton.cdiv(a, b)",
    "a & b, a | b, a ^ b, a << abs(b), a >> abs(b), a ** 2, a.bit_length(), triton.next_power_of_2(a)",
    "min(a, b), max(a, 3), (a < b) + (a >= 2) + (a != b), (a > 0) & (b > 0) | (a == -1), (a > 0) ^ True",
    "math.ceil(a / b), math.floor(a * c), int(c * 3), round(c), len(range(a)), math.prod((a, b, 2))",
    "a / b, a * c + 1, c ** 2, abs(a) ** 0.5, math.sqrt(abs(a)), c // 2, b ** -1, 1.5 if c > a else 2.5",
]


@pytest.mark.parametrize("formulas", FORMULAS)
def test_arithmetic_is_pythons(formulas):
    scope, draw = {"math": math, "triton": triton}, random.Random(0)
    cases = [(draw.randint(-20, 20), draw.choice([-7, -2, -1, 1, 2, 5]), draw.uniform(-3, 3)) for _ in range(25)]
    for index in range(len(eval(formulas, scope, {"a": 1, "b": 1, "c": 1.0}))):
        formula = eval(f"lambda a, b, c: ({formulas})[{index}]", scope)
        compute = computing(formula)
        assert [compute(*case).item() for case in cases] == [formula(*case) for case in cases]


def test_only_a_failed_guard_traces_again():
    traces = []
    compute = computing(lambda a, b, c: a * b + c if a > 10 else a + c, traces)
    assert [compute(a, 3, a / 2).item() for a in (1, 5, 10, 11, 500, 2)] == [1.5, 7.5, 15, 38.5, 1750, 3]
    assert len(traces) == 2


def test_a_size_kept_from_an_earlier_trace_is_a_constant():
    block = functools.cache(triton.next_power_of_2)
    first, second = (computing(lambda a, b, c: block(a) + b) for _ in range(2))
    assert [first(5, 1), second(5, 2), second(9, 2)] == [9, 10, 18]


def test_overflow_and_division_by_zero_are_errors():
    compute = computing(lambda a, b, c: a * a // b)
    assert compute(2**31, 1) == 2**62
    with pytest.raises(ValueError, match=r"a \* a does not fit in 64 bits"):
        compute(2**32, 1)
    with pytest.raises(ValueError, match=r"a \* a // b divides by zero"):
        compute(3, 0)
    with pytest.raises(OverflowError):
        computing(lambda a, b, c: a * a)(2**32, 1)
    with pytest.raises(OverflowError, match="argument a of compute"):
        compute(2**64, 1)


def test_integers_widen_past_32_bits():
    @oarlock.op
    def put(x, value: int):
        out = oarlock.empty((), "int64")
        put_any[(1,)](out, value)
        return out

    values = [5, 1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 0]
    assert [put(np.zeros(1), value) for value in values] == values


def test_a_kernel_that_cannot_have_a_1_compiled_in(tmp_path):
    @triton.jit
    def widen(out, value):
        tl.store(out, value.to(tl.int64))

    @oarlock.op
    def size(x):
        out = oarlock.empty((), "int64")
        widen[(1,)](out, x.numel())
        return out

    oarlock.export(size, tmp_path / "size.oar", examples=[(np.zeros(1),)], targets=["cpu:baseline"])
    assert [op(np.zeros(1)) for op in (size, oarlock.load(tmp_path / "size.oar"))] == [1, 1]


def test_an_allocation_that_cannot_be_is_an_error():
    @oarlock.op
    def scratch(x, size: int):
        oarlock.zeros((size, 2**20), "float32")

    assert scratch(np.zeros(1), 1) is None
    for size in (-1, 2**50):
        with pytest.raises(ValueError, match=rf"no tensor can have the shape \[{size}, 1048576\]"):
            scratch(np.zeros(1), size)
    with pytest.raises(OSError, match="out of memory"):
        scratch(np.zeros(1), 2**38)


VIEWS = [
    "x", "x[1]", "x[-1, 1:]", "x[..., :-1]", "x[:, ::2, None]", "x[1:100]", "x[:, 5:2]", "x[0, 1, 2]", "x.T",
    "x.reshape(-1, 2)", "x.transpose((1, 0, 2)).reshape(-1)", "x[:1].squeeze()", "x.flatten()[3::4]",
    "x[:, : x.shape[1] // 2]",
]  # fmt: skip


@pytest.mark.parametrize("strided", [[], ["x"]])
def test_views_are_numpys(strided):
    view_all = oarlock.op(strided=strided, name="view_all")(lambda x: [eval(view, {"x": x}) for view in VIEWS])
    whole = np.arange(4 * 6 * 8, dtype=np.int32).reshape(4, 6, 8)
    for x in (whole, whole[::-2, :, 1:7], whole.transpose(2, 0, 1)[:2, :3, :4].copy()):
        for view, result in zip(VIEWS, view_all(x), strict=True):
            np.testing.assert_array_equal(result, eval(view), view, strict=True)
            assert not np.shares_memory(result, x)


def test_any_layout_of_an_input_gives_the_right_result():
    base = rng.normal(size=(12, 70)).astype("f")
    record = np.zeros((3, 5), [("flag", "u1"), ("value", "f4")])
    record["value"] = base[:3, :5]
    for x in (base.T, base[::-2, ::3], np.broadcast_to(base[0], (4, 70)), base.astype(">f4"), record["value"]):
        np.testing.assert_allclose(row_sum(x), x.sum(1), atol=1e-4)


def test_empty_tensors():
    assert row_sum(np.ones((0, 5), "f")).shape == (0,)
    assert row_sum(np.ones((3, 0), "f")).tolist() == [0, 0, 0]
    assert multiply_add(np.ones((2, 0)), np.ones((2, 0))).shape == (2, 0)


def test_in_place_arguments():
    base, a = np.ones((4, 6), "f"), np.full((4, 3), 2, "f")
    total = base[:, ::2]
    returned, product = accumulate(total, a, a)
    assert returned is total
    assert (product == 4).all() and base.tolist() == [[5, 1] * 3] * 4
    x = np.arange(200, dtype="f")
    assert reverse_into(x, x) is None
    assert x.tolist() == list(range(199, -1, -1))
    x.flags.writeable = False
    with pytest.raises(ValueError, match="argument out of reverse_into: the array is read-only"):
        reverse_into(x, x)
    with pytest.raises(ValueError, match="out is written in place, but is broadcast"):
        reverse_into(x, np.lib.stride_tricks.as_strided(np.zeros(1, "f"), (200,), (0,)))


def test_an_undeclared_write_is_refused_before_it_happens(tmp_path):
    @oarlock.op
    def careless(x, sums):
        row_sum_kernel[(x.shape[0],)](x, sums, x.shape[1], 4)

    x, sums = np.ones((2, 4), "f"), np.zeros(2, "f")
    with pytest.raises(ValueError, match=r'row_sum_kernel writes to sums; say so with mutates=\["sums"\]'):
        careless(x, sums)
    assert not sums.any()
    with pytest.raises(ValueError, match=r"test_op_tracing.py:\d+: row_sum_kernel writes to sums"):
        oarlock.export(careless, tmp_path / "careless.oar", examples=[(x, sums)])


@triton.heuristics({"IS_EVEN": lambda args: args["pair"][1] % 2 == 0})
@triton.jit
def kinds_kernel(pair, bits, flag, name, TYPE: tl.constexpr, IS_EVEN: tl.constexpr, EXTRA: tl.constexpr = 100):
    total = tl.load(bits).to(TYPE) + pair[1] + IS_EVEN * 1000 + EXTRA + flag.to(tl.int32) * 10000
    tl.store(pair[0], -total if name == "minus" else total)


def test_every_kind_of_argument():
    @oarlock.op
    def kinds(x, sizes=(1, 2), name: str | None = None, flag: "bool" = False):
        out = oarlock.empty(1, tl.int32)
        kinds_kernel[(1,)]((out, sum(sizes)), triton.reinterpret(x, tl.int8), flag, name, out.dtype, num_warps=8)
        return out

    x = np.array([255], np.uint8)
    assert kinds(x) == 102
    assert kinds(x, [3, 4, 5], "minus", flag=True) == -11111
    assert kinds(x, (np.int64(2), 2), flag=np.True_) == 11103


def test_dtypes_equal_any_librarys():
    @oarlock.op
    def check(x):
        assert x.dtype == "float16" == str(x.dtype) and x.dtype == np.float16 and x.dtype == tl.float16
        assert x.dtype in ("float16",) and x.dtype != np.dtype("float32") and isinstance(x.shape[0], int)
        return oarlock.zeros_like(x, np.uint8), oarlock.zeros(x.shape[0] + 1, "bool")

    assert [(it.dtype.name, it.tolist()) for it in check(np.ones(1, "f2"))] == [("uint8", [0]), ("bool", [False] * 2)]


OUTSIDE = np.ones(4, "f")
UNTRACEABLE = [
    (lambda x: x.sum().item(), "no data"),
    (lambda x: x.argsort(), "`argsort` cannot be traced"),
    (lambda x: x.split(2), "a size in PyTorch and a count in Paddle"),
    (lambda x: x + OUTSIDE, "tensor from outside"),
    (lambda x: row_sum_kernel[(1,)](x.chunk(2, 1)[0], x[0].clone(), 2, 4), "a view in PyTorch and a copy in Paddle"),
    (lambda x: x if x[0, 0] > 0 else None, "no data"),
    (lambda x: np.zeros_like(x), "no data|framework's function"),
    (lambda x: np.empty(x.shape), "only its own tensors"),
    (lambda x: x[x], "traced as an index"),
    (lambda x: x.device == "cpu", r"oarlock\.device\(\) says"),
    (lambda x: x.zero_(), "mutates"),
    (lambda x: x.dtype in {np.float32}, "no dict or set could find it"),
    (lambda x: x if isinstance(x, np.ndarray) else None, "not by class"),
    (lambda x: x.strides, "bytes in NumPy"),
    (lambda x: count_up_kernel.best_config, "only after the op has launched"),
    (lambda x: row_sum_kernel[(1,)](x, OUTSIDE, 4, 4), "argument sums of row_sum_kernel is a tensor from outside"),
    (lambda x: row_sum_kernel[(1,)](x, oarlock.empty_like(x), 4, x), "cannot be a tl.constexpr"),
]


@pytest.mark.parametrize(("body", "problem"), UNTRACEABLE)
def test_what_cannot_be_traced_is_an_error_at_its_line(body, problem):
    with pytest.raises(oarlock.TraceError, match=problem) as caught:
        oarlock.op(name="untraceable")(body)(np.ones((1, 4), "f"))
    assert f"test_op_tracing.py:{body.__code__.co_firstlineno}" in str(caught.value)


def test_the_ops_own_exceptions_pass_through():
    @oarlock.op
    def picky(x):
        if x.shape[0] > 2:
            raise KeyError(f"{x.shape[0]} rows")

    picky(np.ones(2))
    with pytest.raises(KeyError, match=r"^'3 rows'$"):
        picky(np.ones(3))


def test_wrong_arguments_are_named():
    x = np.ones(3, "f")
    for call, error, message in [
        (lambda: multiply_add(x), TypeError, r"multiply_add\(\) missing 1 required positional argument: 'b'"),
        (lambda: multiply_add(x, None), TypeError, "b must be a tensor, not None"),
        (lambda: multiply_add(x, x, gain="2"), TypeError, 'gain must be a float, not "2"'),
        (lambda: multiply_add(2.0, 3), TypeError, "needs a NumPy, PyTorch or Paddle tensor"),
        (
            lambda: multiply_add(x, x.astype(complex)),
            TypeError,
            "argument b of multiply_add: ops have no dtype complex",
        ),
        (lambda: multiply_add(x, x[:2]), ValueError, r"b has the shape \(2,\), but a has \(3,\)"),
        (lambda: oarlock.op(mutates=["y"], name="f")(lambda x: x), TypeError, "no tensor parameter 'y'"),
        (lambda: oarlock.op(row_sum_kernel), TypeError, "not on the kernel"),
        (lambda: row_sum.backward(oarlock.op(name="f")(lambda dy: dy)), TypeError, "dy is neither a parameter"),
    ]:
        multiply_add(x, x)
        with pytest.raises(error, match=message):
            call()


def test_checked_mode_sees_temporaries(monkeypatch):
    @oarlock.op
    def overrun(x):
        row_sum_kernel[(x.shape[0],)](x, oarlock.empty(x.shape[0] - 1, x.dtype), x.shape[1], 4)

    monkeypatch.setenv("OARLOCK_CHECK", "1")
    with pytest.raises(oarlock.KernelError, match=r"out-of-bounds write to argument sums.*offsets 0 to 1"):
        overrun(np.ones((3, 4), "f"))


def test_tracing_leaves_other_threads_launches_alone():
    sums = np.zeros(1, "f")

    @oarlock.op
    def waits(x):
        thread = threading.Thread(target=lambda: row_sum_kernel[(1,)](OUTSIDE, sums, 4, 4))
        thread.start()
        thread.join()

    waits(OUTSIDE)
    assert sums == 4


@oarlock.op(name="other")
def renamed(x): ...


def test_ops_pickle_as_their_functions_would():
    assert [pickle.loads(pickle.dumps(op)) for op in (row_sum, renamed)] == [row_sum, renamed]


def reverse(x, out, *, unused: float = 0.5):
    reverse_into(x, out)


def product(a, b):
    return multiply_add(a, b)


def product_backward(grad, a, b):
    return multiply_add(grad, b), multiply_add(grad, a)


def test_an_op_made_by_a_call_pickles_with_its_options_and_its_backward_op():
    made, differentiable = oarlock.op(reverse, mutates=["out"], name="other"), oarlock.op(product)
    differentiable.backward(product_backward)
    sent, sent_differentiable = pickle.loads(pickle.dumps([made, differentiable]))
    sent(np.arange(3, dtype="f"), out := np.zeros(3, "f"))
    assert (sent.name, out.tolist(), sent_differentiable._backward.name) == ("other", [2, 1, 0], "product_backward")
    assert copy.copy(made) is copy.deepcopy(made) is made


def test_views_take_the_keywords_of_both_frameworks():
    @oarlock.op
    def views(x):
        ours = x.flatten(start_dim=1, end_dim=2).t().unsqueeze(dim=0).squeeze(dim=0)
        return ours, x.flatten(start_axis=0, stop_axis=1).unsqueeze(axis=-1), x[: x.size(dim=0) - 1]

    assert [it.shape for it in views(np.ones((2, 3, 4)))] == [(12, 2), (6, 4, 1), (1, 3, 4)]


def test_an_inner_ops_results_are_its_own_and_row_major():
    same, turned = oarlock.op(name="same")(lambda x: x), oarlock.op(name="turned")(lambda x: x.clone().T)

    @oarlock.op
    def outer(x):
        mine, sums = x.clone(), oarlock.empty(x.shape[1], x.dtype)
        same(mine).zero_()
        row_sum_kernel[(x.shape[1],)](turned(x), sums, x.shape[0], 4)
        return mine, sums

    x = np.arange(6, dtype="f").reshape(2, 3)
    assert [it.tolist() for it in outer(x)] == [x.tolist(), [3, 5, 7]]


def test_a_plan_leaves_out_a_launch_with_nothing_to_write(monkeypatch):
    @oarlock.op
    def fixed_grid(x):
        out = oarlock.empty_like(x)
        put_any[(1,)](out, 7)
        return out

    monkeypatch.setenv("OARLOCK_CHECK", "1")
    assert [fixed_grid(np.ones(size, "f")).tolist() for size in (1, 0)] == [[7], []]


def test_one_copied_tensor_cannot_be_written_under_two_names():
    @oarlock.op(mutates=["a", "b"])
    def both(a, b):
        put_any[(1,)](a, 1)
        put_any[(1,)](b[1:], 2)

    x = np.zeros(4, "f")
    both(x, x)
    with pytest.raises(ValueError, match="a and b share memory that the op writes, so a cannot be copied"):
        both(x[::2], x[::2])
    assert x.tolist() == [1, 2, 0, 0]


def test_formatted_sizes_follow_the_call():
    @triton.jit
    def put_if_named(out, NAME: tl.constexpr):
        tl.store(out, 1 if NAME == "02" else 0)

    @oarlock.op
    def named(x):
        oarlock.require(len(x.shape) == 1 and x.shape[0] < 5, f"{x.shape[0]:3d} is too many")
        put_if_named[(1,)](out := oarlock.empty((), "int32"), f"{x.shape[0]:02d}")
        return out

    assert [named(np.ones(size)) for size in (2, 3)] == [1, 0]
    with pytest.raises(ValueError, match="9 is too many"):
        named(np.ones(9))


def test_endless_variants_are_warned_of():
    compute = computing(lambda a, b, c: int(a))
    with pytest.warns(UserWarning, match="compute has been traced 200 times"):
        assert all(compute(a, 1) == a for a in range(200))
