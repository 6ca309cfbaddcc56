"""Ops that write in place, in Paddle's graphs. test_paddle_random_writes.py mixes them with Paddle's operators."""

import numpy as np
import oarlock
import oarlock.paddle
import paddle
import paddle_ops as ops
import pytest
from paddle import nn
from paddle.static import InputSpec
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op
from paddle_models import MODES, predictor

graph = MODES["graph"]


class Stateful(nn.Layer):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("state", paddle.ones([2, 2]))

    def forward(self, x):
        return self.step(self.state, x)


def write_then_use(state, x):
    ops.increase(state)
    return state * 10 + x


def use_then_write(state, x):
    old = state.clone()
    ops.increase(state)
    return old + x


def write_to_a_clone(state, x):
    total = state + x
    copy = total.clone()
    ops.increase(copy)
    return total + copy


def write_to_a_constant(state, x):
    return ops.increase(paddle.zeros([2, 2])) + state + x


def write_to_rows(state, x):
    flat = state.flatten()
    ops.increase(state[1])
    ops.copy_into(state[1], state[0])
    return flat.reshape([2, 2]) + x


def read_in_a_loop(state, x):
    ops.increase(state)
    while x.sum() < 30:
        x = x + state
    ops.increase(state)
    return x


# What three runs on ones return, and what they leave in the state.
STEPS = {
    write_then_use: ([21, 31, 41], 4),
    use_then_write: ([2, 3, 4], 4),
    write_to_a_clone: ([5, 5, 5], 1),
    write_to_a_constant: ([3, 3, 3], 1),
    write_to_rows: ([3, 4, 5], 4),
    read_in_a_loop: ([9, 9, 13], 7),
}


def thrice(run):
    return [float(run(paddle.ones([2, 2])).mean()) for _ in range(3)]


@pytest.mark.parametrize("step", STEPS)
def test_a_buffer_under_to_static(mode, step):
    model = mode(Stateful(step))
    assert (thrice(model), float(model.state.mean())) == STEPS[step]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    class All(nn.LayerList):
        def forward(self, x):
            return [layer(x) for layer in self]

    path = tmp_path_factory.mktemp("saved") / "model"
    (model := All(map(Stateful, STEPS))).eval()
    oarlock.paddle.save(model, path, [InputSpec([2, 2])], targets=["cpu:baseline"])
    return path


@pytest.mark.parametrize("route", ["predictor", "jit.load"])
def test_a_saved_model_remembers_its_buffers(saved, route):
    load_op_meta_info_and_register_op(f"{saved}_package.so")
    if route == "predictor":
        running = predictor(saved)
        runs = ([it.mean().item() for it in running.run([paddle.ones([2, 2])])] for _ in range(3))
    else:
        model = paddle.jit.load(str(saved))
        runs = ([it.mean().item() for it in model(paddle.ones([2, 2]))] for _ in range(3))
    assert np.transpose(list(runs)).tolist() == [results for results, _ in STEPS.values()]


def test_the_inference_decorator_keeps_a_write_that_nothing_reads(tmp_path):
    class Step(nn.Layer):
        @paddle.incubate.jit.inference(save_model_dir=str(tmp_path), enable_new_ir=True)
        def forward(self, cache, x):
            ops.increase(cache)
            return x * 2

    step = Step()
    cache = paddle.zeros([2])
    for _ in range(3):
        step(cache, paddle.ones([2]))
    assert cache.tolist() == [3, 3]


def test_a_function_that_only_writes(mode):
    def step(count):
        ops.copy_into(count + 2, count)

    step, count = mode(step), paddle.zeros([2], "int64")
    assert [step(count) for _ in range(3)] == [None] * 3
    assert count.tolist() == [6, 6]


def test_caches_however_a_layer_holds_them(mode):
    class Caches(nn.Layer):
        def __init__(self):
            super().__init__()
            self.assigned, self.listed = paddle.zeros([2]), [paddle.zeros([2]), paddle.zeros([2])]
            self.parameter = self.create_parameter([2], default_initializer=nn.initializer.Constant(0))

        def forward(self, x):
            self.assigned = ops.increase(self.assigned)
            for cache in self.listed:
                ops.increase(cache, by=10)
            with paddle.no_grad():
                ops.increase(self.parameter, by=100)
            return x * (self.assigned + self.listed[0] + self.listed[1] + self.parameter)

    assert thrice(mode(Caches())) == [121, 242, 363]


def test_auto_cast_leaves_a_cache_alone(mode):
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
        (model := mode(Stateful(write_to_rows)))(paddle.ones([2, 2]))
    assert model.state.dtype == paddle.float32 and model.state.tolist() == [[2, 2]] * 2


def test_a_tensor_that_is_returned_twice_stays_one(mode):
    def step(cache):
        ops.increase(cache)
        made = cache * 2
        return made, ops.increase(made)

    made, returned = mode(step)(paddle.zeros([2]))
    ops.increase(made)
    assert returned.tolist() == [4, 4]


def test_a_cache_is_not_copied():
    @oarlock.op
    def address(x):
        out = oarlock.empty((), "int64")
        ops.put_address[(1,)](out, x)
        return out

    def step(cache):
        before = address(cache)
        ops.increase(cache)
        return before, address(cache), cache

    before, after, returned = graph(step)(cache := paddle.zeros([4]))
    assert int(before) == int(after) == returned.data_ptr() == cache.data_ptr()


def test_an_input_that_is_a_strided_view(mode):
    def step(left, right):
        ops.increase(left)
        return left + right

    whole = paddle.zeros([3, 2])
    assert mode(step)(whole[:, 0], whole[:, 1]).tolist() == [1, 1, 1]
    assert whole.tolist() == [[1, 0]] * 3


def test_a_strided_input_of_a_saved_model(tmp_path):
    def step(state, x):
        return ops.increase(x) + state

    oarlock.paddle.save(Stateful(step), tmp_path / "model", [InputSpec([2])], targets=["cpu:baseline"])
    whole = paddle.zeros([2, 2])
    with pytest.raises(ValueError, match=r"strided view; pass a clone"):
        predictor(tmp_path / "model").run([whole[:, 0]])
    paddle.jit.load(str(tmp_path / "model"))(whole[:, 0])
    assert whole.tolist() == [[1, 0]] * 2


def test_inputs_that_overlap():
    def step(cache, other):
        ops.increase(cache)
        return other * 1

    cache = paddle.zeros([2, 2])
    with pytest.raises(RuntimeError, match="increase writes to total, which shares memory with another input"):
        graph(step)(cache, cache[1])
    with paddle.jit.sot.utils.min_graph_size_guard(0):
        assert MODES["sot"](step)(cache, cache[1]).tolist() == [1, 1]


def column(x):
    ops.increase(x[:, 0])
    return x * 1


def older_transpose(x):
    transposed = x.T
    ops.increase(x)
    return transposed * 1


def in_a_branch(x):
    if x.sum() > 0:
        ops.increase(x)
    return x * 1


def after_a_branch(x):
    y = x if x.sum() > 0 else x * 2
    ops.increase(y)
    return x * 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (column, "not contiguous.*clone"),
        (older_transpose, "take other views after the write"),
        (in_a_branch, "inside an `if` or a loop"),
        (after_a_branch, "the result of an `if` or a loop"),
    ],
)
def test_what_a_full_graph_would_lose_is_refused_and_sot_leaves_to_dygraph(step, message):
    with pytest.raises(RuntimeError, match=f"increase writes to total.*{message}"):
        graph(step)(paddle.ones([2, 2]))
    with paddle.jit.sot.utils.min_graph_size_guard(0):
        assert MODES["sot"](step)(paddle.ones([2, 2])).tolist() == step(paddle.ones([2, 2])).tolist()


def test_the_spellings_that_those_errors_advise(mode):
    def step(x):
        part = x[:, 0].clone()
        ops.increase(part)
        x[:, 0] = part
        y = x
        if x.sum() > 0:
            y = ops.increase(x.clone())
        return y * 1

    assert mode(step)(x := paddle.ones([2, 2])).tolist() == [[3, 2]] * 2
    assert x.tolist() == [[2, 1]] * 2


def test_strided_views_of_a_temporary_that_is_not_used_again(mode):
    def step(x):
        both = x * 2
        left = ops.increase(both[:, :1])
        return left + ops.increase(both[:, 1:].T).T

    assert mode(step)(paddle.ones([2, 2])).tolist() == [[6], [6]]


def test_a_static_program_is_refused():
    paddle.enable_static()
    try:
        with (
            paddle.static.program_guard(paddle.static.Program()),
            pytest.raises(RuntimeError, match=r"total.*to_static"),
        ):
            ops.increase(paddle.static.data("x", [2]))
    finally:
        paddle.disable_static()


def test_a_gradient_reads_what_the_buffer_held_at_the_time():
    def step(state, x):
        before = state * x
        ops.increase(state)
        return (before + state * x).sum()

    model, x = graph(Stateful(step)), paddle.ones([2, 2])
    x.stop_gradient = False
    (model(x) + model(x)).backward()
    assert x.grad.tolist() == [[1 + 2 + 2 + 3] * 2] * 2


def test_an_input_that_a_graph_wrote_has_no_gradient_of_its_old_value():
    def step(source, target):
        ops.copy_into(source, target)

    x = paddle.ones([2])
    x.stop_gradient = False
    for source, target in (paddle.ones([2]), x * 2), (x, paddle.ones([2])):
        graph(step)(source, target)
        with pytest.raises(RuntimeError, match="copy_into writes to target, which has no gradient"):
            target.sum().backward()

    loss = (x * (target := paddle.ones([2]))).sum()
    graph(step)(paddle.zeros([2]), target)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
