"""Ops as Paddle's custom operators, in dygraph and under `to_static`."""

import gc
import shutil
from pathlib import Path

import numpy as np
import oarlock
import paddle
import paddle_ops as ops
import pytest
import triton
import triton.language as tl
from paddle.jit.sot.utils import min_graph_size_guard, strict_mode_guard
from paddle.static import InputSpec
from paddle_models import MODES


def random(*shape, dtype="float32", trained=False):
    return paddle.to_tensor(np.random.default_rng().normal(size=shape), dtype, stop_gradient=not trained)


def assert_close(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-6, atol=1e-6)


def scaled(x, y):
    return ops.scale(x, y)


def test_optional_tensors_of_any_shape(mode):
    def both(x, y):
        return ops.scale(x, gain=3), ops.scale(x, y) + 1

    both = mode(both)
    for shape in (3, 7), (5, 7), (6, 2), (), (0, 4):
        x, y = random(*shape), random(*shape)
        tripled, product = both(x, y)
        assert_close(tripled, x * 3)
        assert_close(product, x * y + 1)


def test_inputs_that_are_not_contiguous(mode):
    x, y = random(4, 6).T, random(6, 9)[:, 1::2]
    assert not x.is_contiguous() and not y.is_contiguous()
    assert_close(mode(scaled)(x, y), x * y)


def test_one_graph_serves_all_sizes():
    @paddle.jit.to_static(input_spec=[InputSpec([None, 5, None])], full_graph=True, backend=None)
    def doubled(x):
        return ops.scale(x, gain=2)

    for shape in (1, 5, 3), (4, 5, 40), (0, 5, 2):
        assert_close(doubled(x := random(*shape)), x * 2)
    [operator] = [
        op for op in doubled.main_program.global_block().ops if op.name().startswith("custom_op.oarlock_scale")
    ]
    assert operator.result(0).shape == [-1, 5, -1]


def test_sot_keeps_an_op_in_its_graph_as_sizes_and_attributes_vary():
    def chain(x, gain):
        return ops.multiples(x + 1, gains=[gain])

    checked = MODES["sot"](paddle.jit.sot.psdb.check_no_breakgraph(chain))
    with min_graph_size_guard(0), strict_mode_guard(True):
        for size in range(2, 7):
            assert_close(checked(x := random(size, 3), size), (x + 1) * size)


def test_every_kind_of_attribute(mode):
    def echo(x):
        given = ops.echo(x, count=2**40 + 3, real=1 + 2**-40, flag=True, text='é {} "\\', sizes=[5, -2], maybe=4)
        return given, ops.echo(x, count=2**40)

    echo = mode(echo)
    given, defaults = echo(random(1))
    assert [float(seen) for seen in given] == [3, 1, 1, 1, 1, 3, 4]
    assert [float(seen) for seen in defaults] == [0, 0, 1, 0, 0, 0, -1]


def test_a_warm_call_may_trace_again_and_return_other_types():
    """Paddle lets go of the GIL around an operator, and the tracer needs it back."""
    for shape, dtype in [
        ((2, 3), "float32"),
        ((3, 2), "float32"),
        ((3, 2), "float64"),
        ((6,), "float64"),
        ((0,), "float64"),
    ]:
        x = random(*shape, dtype=dtype)
        for _ in range(2):
            assert_close(ops.scale(x, gain=0.5), x * 0.5)


def test_attributes_that_compare_equal_are_told_apart():
    x = paddle.ones([])
    gains = 0.0, -0.0, np.float32(2), np.int32(2**30), np.float32(2)  # The last three have the same bytes.
    assert [repr(float(ops.scale(x, gain=gain))) for gain in gains] == [repr(float(gain)) for gain in gains]


def test_the_results_depend_on_attributes_and_tensors(mode):
    def run(x):
        return ops.multiples(x, gains=[2, 3]), ops.multiples(x, gains=[4, 5, 6]), ops.one_for_each_axis(x)

    run = mode(run)
    for shape in (2, 2), (1, 2, 2), (3, 1):
        two, three, axes = run(x := random(*shape))
        assert (len(two), len(three), len(axes)) == (2, 3, len(shape))
        for got, gain in zip([*two, *three, *axes], [2, 3, 4, 5, 6, 2, 3, 4], strict=False):
            assert_close(got, x * gain)


@pytest.mark.parametrize("shape", [(3, 2), ()])
def test_writes_in_place_are_seen_by_later_readers_and_the_caller(mode, shape):
    def run(total, source, target):
        before = total * 1
        ops.increase(total)
        returned = ops.increase(total, by=2)
        return before, total * 1, returned * 1, ops.copy_into(source, target), ops.copy_into(source)

    run = mode(run)
    total, source, target = paddle.zeros(shape), random(*shape), random(*shape)
    for start in 0, 3:
        *totals, negated, negated_again = run(total, source, target)
        assert [float(seen.max()) for seen in [*totals, total]] == [start, start + 3, start + 3, start + 3]
        assert_close(target, source)
        assert_close(negated, -source)
        assert_close(negated_again, -source)


def test_a_graph_writes_to_a_buffer(mode):
    class Counter(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", paddle.zeros([2]))

        def forward(self, x):
            ops.increase(self.count)
            return x * 2

    counter = mode(Counter())
    for _ in range(3):
        counter(random(2))
    assert counter.count.tolist() == [3, 3]


def test_a_write_to_a_view_reaches_its_tensor():
    whole, want = paddle.zeros([4, 6]), np.zeros((4, 6))
    for index in np.s_[1:, 2:5], np.s_[2:], np.s_[:, ::2], np.s_[:0, ::2]:
        view = whole[index]
        assert ops.increase(view) is view
        want[index] += 1
    np.testing.assert_array_equal(whole.numpy(), want)


def test_a_strided_argument_is_not_copied():
    @oarlock.op(strided=["x"])
    def row_stride(x):
        out = oarlock.empty((), "float32")
        ops.put[(1,)](out, x.stride(0) * 1.0)
        return out

    x = random(4, 6)
    assert [float(row_stride(view)) for view in (x, x[::2], x[:, :2], x.T)] == [6, 12, 6, 1]


def test_an_op_with_no_results(mode):
    @oarlock.op(mutates=["x"])
    def clear(x):
        x.zero_()

    @oarlock.op
    def check(x):
        oarlock.require(x.ndim == 1, "x must have one axis")

    def run(x):
        check(x)
        clear(x)
        return x + 1

    assert mode(run)(random(2)).tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16"])
def test_dtypes(mode, dtype):
    def run(x):
        return ops.cloned(x)

    x = paddle.to_tensor([0.0, 1.0, 100.0]).astype(dtype)
    y = mode(run)(x)
    assert y.dtype == x.dtype and y.astype("float32").tolist() == x.astype("float32").tolist()


def differences(loss, inputs, index, step=1e-6):
    slopes = np.zeros(inputs[index].shape)
    for at in np.ndindex(slopes.shape):
        nudge = np.zeros_like(slopes)
        nudge[at] = step
        up, down = (
            [x + paddle.to_tensor(sign * nudge) if i == index else x for i, x in enumerate(inputs)] for sign in (1, -1)
        )
        slopes[at] = float(loss(*up) - loss(*down)) / (2 * step)
    return slopes


@pytest.mark.parametrize("shape", [(2, 3), ()])
def test_gradients_match_finite_differences(mode, shape):
    def loss(x, y):
        square, nothing, double = ops.square_and_double(ops.scale(x, y, gain=0.5))
        assert nothing is None
        only_square, only_double = ops.square_and_double(y)[0], ops.square_and_double(x)[2]
        return (square.sin() + double.cos() + only_square + only_double * ops.scale(x, gain=3)).sum()

    inputs = [random(*shape, dtype="float64", trained=True) for _ in range(2)]
    mode(loss)(*inputs).backward()
    for index, x in enumerate(inputs):
        np.testing.assert_allclose(x.grad.numpy(), differences(loss, inputs, index), rtol=1e-6, atol=1e-7)


def test_a_missing_gradient_is_an_error_only_when_needed(mode):
    def blocked(x):
        return (ops.no_gradient(x) + x).sum()

    def half(x, y):
        return ops.half_gradient(x, y).sum()

    blocked, half = mode(blocked), mode(half)
    x, y = random(3, trained=True), random(3)
    loss = blocked(x)
    assert_close(loss, (3 * x).sum())
    with pytest.raises(RuntimeError, match="no_gradient has no gradient"):
        loss.backward()
    x.clear_gradient()
    half(x, y).backward()
    assert_close(x.grad, y)
    loss = half(x, random(3, trained=True))
    with pytest.raises(RuntimeError, match="half_gradient returns no gradient for `y`"):
        loss.backward()


def test_backward_through_a_written_tensor_is_an_error(mode):
    def overwritten(x, source):
        y = x * 2
        ops.copy_into(source, y)
        return (y + 1).sum()

    overwritten = mode(overwritten)
    for trained in (True, False), (False, True):
        x, source = (random(3, trained=flag) for flag in trained)
        loss = overwritten(x, source)
        assert_close(loss, (source + 1).sum())
        with pytest.raises(RuntimeError, match=r"copy_into .*has no gradient"):
            loss.backward()


def test_a_cache_can_be_written_again_and_again_without_no_grad():
    cache = paddle.zeros([3])
    for _ in range(3):
        ops.copy_into(source := random(3, trained=True), cache)
        assert_close(cache, source)


def test_backward_notices_that_its_input_was_written():
    x, y = random(3, trained=True), random(3)
    loss = ops.scale(x, y).sum()
    ops.increase(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class Frozen(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.trained, self.frozen = self.create_parameter([3]), self.create_parameter([3])
        self.frozen.stop_gradient = True

    def forward(self, x):
        return ops.half_gradient(self.trained, self.frozen) + ops.half_gradient(x, self.frozen * 2)


def test_unfreezing_what_has_no_gradient_gives_no_nan(mode):
    model = mode(Frozen())
    model(random(3)).sum().backward()
    assert_close(model.trained.grad, model.frozen)
    model.frozen.stop_gradient = False
    if mode is MODES["graph"]:  # Paddle does not build it again, so its own operators give none either.
        model(random(3)).sum().backward()
        assert model.frozen.grad is None
        return
    with pytest.raises(RuntimeError, match="half_gradient returns no gradient for `y`"):
        model(random(3)).sum().backward()


def test_a_missing_gradient_is_an_error_when_a_loop_comes_to_need_it():
    def run(x):
        y = paddle.ones([3])
        for _ in range(paddle.full([], 2, "int64")):
            y = ops.half_gradient(x, y)
        return y.sum()

    with pytest.raises(RuntimeError, match="half_gradient returns no gradient for `y`"):
        MODES["graph"](run)(random(3, trained=True)).backward()


def test_a_second_derivative_is_an_error():
    x = random(3, trained=True)
    [slope] = paddle.grad(ops.scale(x, x).sum(), x, create_graph=True)
    assert_close(slope, 2 * x)
    with pytest.raises(RuntimeError, match="scale has no second derivative"):
        (slope + x).sum().backward()


def test_no_grad_records_nothing():
    x = random(3, trained=True)
    assert not ops.scale(x).stop_gradient
    with paddle.no_grad():
        assert ops.scale(x).stop_gradient


def test_no_grad_stops_a_gradient_inside_a_graph(mode):
    def run(x):
        with paddle.no_grad():
            frozen = ops.scale(x, gain=2)
        return frozen * x

    mode(run)(x := random(3, trained=True)).sum().backward()
    assert_close(x.grad, 2 * x.detach())


def test_an_integer_tensor_does_not_cost_later_calls_their_gradients():
    counts = paddle.ones([3], "int32")
    counts.stop_gradient = False
    ops.scale(counts, gain=5.0)
    ops.scale(x := random(3, trained=True), gain=5.0).sum().backward()
    assert x.grad.tolist() == [5] * 3


def test_paddle_may_stand_in_for_pytorch(script):
    script("""
        import paddle, sys
        paddle.enable_compat()
        import oarlock, triton
        from operators import multiply_add
        triton.testing.do_bench(lambda: None, warmup=1, rep=2)
        assert type(sys.modules["torch"]).__name__ == "ProxyModule"
        triton.runtime.driver.active.get_active_torch_device()
        x = paddle.full([4], 2.0)
        assert multiply_add(x, x).tolist() == multiply_add(x.numpy(), x.numpy()).tolist() == [4] * 4
        try:
            oarlock.op(name="f")(lambda x: x[: sys.modules["torch"].randint(1, 2).item()])(x)
        except oarlock.TraceError as error:
            assert "random draw" in str(error)
        else:
            assert False
    """)


def test_a_backward_op_may_be_attached_late_and_must_fit():
    @oarlock.op
    def my_grad_op(x):
        return ops.product(x)

    x = random(3, trained=True)
    my_grad_op(x)

    @my_grad_op.backward
    def misshapen(grad):
        return oarlock.zeros((2,), grad.dtype)

    with pytest.raises(ValueError, match="a gradient of another shape for `x`"):
        my_grad_op(x).sum().backward()


@pytest.mark.parametrize("mode", ["dygraph", "sot"], indirect=True)  # A full graph takes it for a plain one.
def test_a_distributed_tensor_is_refused_for_what_it_is(mode):
    def run(x):
        return ops.scale(x)

    mesh = paddle.distributed.ProcessMesh([0], dim_names=["x"])
    whole = random(2, 2)
    spread = paddle.distributed.shard_tensor(whole.clone(), mesh, [paddle.distributed.Shard(0)])
    ops.scale(whole), ops.increase(whole.clone())  # A warm call checks less.
    for op in mode(run), ops.increase:
        with pytest.raises(Exception, match=r"is a distributed tensor.*unshard_dtensor"):
            op(spread)
    assert_close(ops.scale(paddle.distributed.unshard_dtensor(spread)), whole)


@pytest.mark.parametrize("use", ["plain", "trained"])
def test_loading_again_and_again_leaks_nothing(use, tmp_path):
    def mappings():
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    oarlock.export(ops.scale, tmp_path / "0", examples=[(np.ones(3, np.float32),)], targets=["cpu:baseline"])
    x, counts = random(3, trained=use == "trained"), []
    for number in range(40):
        # Only an op that Paddle cannot be holding is freed, so only there may each be a new one.
        path = shutil.copy(tmp_path / "0", tmp_path / f"copy{number * (use == 'plain')}")
        y = oarlock.load(path)(x, gain=2)
        if number in (9, 39):
            counts.append(mappings())
        if use == "trained":
            y.sum().backward()
        assert_close(y, x * 2)
    assert counts[1] - counts[0] < 20


def test_an_op_may_get_the_address_of_one_that_is_gone():
    def times(gain):
        return oarlock.op(name="f")(lambda x: ops.product(x, gain=gain * 1.0))

    x = random(3)
    for gain in range(6):
        op = times(gain)
        assert_close(op(x), x * gain)
        del op
        gc.collect(1)


def test_a_loaded_op_in_every_mode(mode, tmp_path):
    def run(x):
        return loaded(x + 1, gain=2)

    oarlock.export(ops.scale, tmp_path / "scale.oar", examples=[(np.ones(3, np.float32),)], targets=["cpu:baseline"])
    loaded = oarlock.load(tmp_path / "scale.oar")
    assert_close(mode(run)(x := random(3)), (x + 1) * 2)


def test_errors_name_their_cause():
    ops.scale(random(2), random(2))
    with pytest.raises(ValueError, match="y must have the shape of x") as caught:
        ops.scale(random(2), random(3))
    assert "InvalidArgument" not in str(caught.value)
    with pytest.raises(TypeError, match="`y` must be a Paddle tensor too, not ndarray"):
        ops.scale(random(2), np.ones(2, np.float32))
    with pytest.raises(TypeError, match="`gain` is an attribute"):
        ops.scale(random(2), gain=random())

    product = paddle.jit.to_static(scaled, [InputSpec([None]), InputSpec([None])], full_graph=True, backend=None)
    with pytest.raises(ValueError, match="y must have the shape of x"):
        product(random(2), random(3))
    assert_close(product(x := random(2), x), x * x)


@triton.jit
def failing(x, ASSEMBLY: tl.constexpr):
    if ASSEMBLY:
        tl.store(x, tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, False, 1))
    tl.device_assert(tl.load(x) == 1, "not one")


def test_a_kernels_errors_keep_their_types():
    @oarlock.op(mutates=["x"])
    def fail(x, *, assembly: bool):
        failing[(1,)](x, assembly, debug=True)

    for _ in range(2):
        with pytest.raises(oarlock.KernelError, match="not one"):
            fail(paddle.zeros([1]), assembly=False)
        with pytest.raises(oarlock.CompileError, match="assembly"):
            fail(paddle.zeros([1]), assembly=True)
