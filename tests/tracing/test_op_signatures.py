"""Parameters and results as people write them."""

import collections
import dataclasses
import enum
import functools
import pickle
import sys

import numpy as np
import oarlock
import paddle
import pytest
import torch
from paddle.jit.sot.utils import min_graph_size_guard, strict_mode_guard

X = np.arange(6, dtype="f").reshape(2, 3)
CONVERTERS = [np.array, torch.tensor, paddle.to_tensor]
Pair = collections.namedtuple("Pair", ["low", "high"])


class Mode(enum.Enum):
    UP = 1
    DOWN = -1


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float
    bias: object = None


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*(it.contiguous() if isinstance(it, torch.Tensor) else it for it in args), **kwargs)

    return wrapper


@logged
def anything(x, gain, /, *others, shift=0, dtype=torch.float32, mode=Mode.UP, limits=(-9.0, 99.0), **options):
    gain = {"twice": 2, None: 1}[gain] if gain is None or isinstance(gain, str) else gain
    y = torch.cat([x, *others, *options.get("more", [])]) * gain * mode.value + shift
    return y.clamp(*limits).to(dtype) * (-1 if options.get("negate") else 1)


CALLS = [
    lambda x, kinds: ((x, 2), {}),
    lambda x, kinds: ((x, 0.5), {"shift": 0.25}),
    lambda x, kinds: ((x, "twice", x, x), {"dtype": kinds.int32}),
    lambda x, kinds: ((x, None), {"mode": Mode.DOWN, "negate": True, "dtype": kinds.float64}),
    lambda x, kinds: ((x, x[0]), {"more": [x[:0], x], "limits": [1, 7]}),
]


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    path, op = tmp_path_factory.mktemp("bundle") / "op.oar", oarlock.op(anything)
    examples = [(*args, kwargs) for args, kwargs in (call(X, np) for call in CALLS)]
    oarlock.export(op, path, examples=examples, targets=["cpu:baseline"])
    return op, pickle.loads(pickle.dumps(oarlock.load(path)))


@pytest.mark.parametrize(
    ("convert", "kinds"), [*zip(CONVERTERS, [np, torch, paddle], strict=True)], ids=["numpy", "torch", "paddle"]
)
def test_any_signature(ops, convert, kinds):
    for call in CALLS * 2:
        args, kwargs = call(torch.tensor(X), torch)
        want = anything(*args, **kwargs).numpy()
        args, kwargs = call(convert(X), kinds)
        for op in ops:
            np.testing.assert_array_equal(np.asarray(op(*args, **kwargs)), want, strict=True)


def test_a_bundle_names_the_calls_that_it_takes(ops):
    with pytest.raises(TypeError, match=r"anything was exported for \(x: tensor, gain: int.* and not for .*gain: bool"):
        ops[1](X, True)


def test_unannotated_numbers_are_symbolic():
    traces = []
    op = oarlock.op(lambda x, gain, bias=None: (traces.append(1), x * gain if bias is None else x + bias)[1])
    assert op(X, X)[1, 2] == 25
    traces.clear()
    assert [op(X, gain)[1, 2] for gain in (0.5, 1.5, 2.5)] == [2.5, 7.5, 12.5] and len(traces) == 1
    assert (op(X, X)[1, 2], op(X, None, 3)[1, 2]) == (25, 8)


@pytest.mark.parametrize("convert", [torch.tensor, paddle.to_tensor])
def test_warm_calls_keep_to_the_overloads_of_their_arguments(convert):
    op, x = oarlock.op(lambda x, other, scale=1: x * scale if other is None else x * scale + other, name="mix"), [1.0]
    for _ in range(3):
        for other, added in (2, 2), (0.5, 0.5), (convert([4.0]), 4), (None, 0):
            assert op(convert(x), other).tolist() == [1 + added]
            assert op(convert(x), scale=3, other=other).tolist() == [3 + added]


@pytest.mark.parametrize(("convert", "kinds"), [(torch.tensor, torch), (paddle.to_tensor, paddle)])
def test_warm_calls_tell_dtypes_constants_sequences_and_keywords_apart(convert, kinds):
    @oarlock.op
    def mix(x, terms=(1,), *more, dtype=torch.float32, mode=Mode.UP, **digits):
        number = sum(digit * 10**place for place, digit in enumerate([*more, *digits.values()]))
        return (x * mode.value + sum(terms) + number).to(dtype)

    x = convert([1.5])
    calls = [
        ((), {}, 2.5),
        (((2, 3),), {}, 6.5),
        (((2, 3, 4),), {}, 10.5),
        (((2, 0.25),), {}, 3.75),
        (((x, 2),), {}, 5),
        (([], 1, 2), {}, 22.5),
        ((), {"dtype": kinds.int32}, 2),
        ((), {"dtype": kinds.float64}, 2.5),
        ((), {"mode": Mode.DOWN}, -0.5),
        ((), {"mode": Mode.UP}, 2.5),
        ((), {"a": 1, "b": 2}, 23.5),
        ((), {"b": 2, "a": 1}, 14.5),
    ]
    for _ in range(3):
        assert [mix(x, *args, **kwargs).item() for args, kwargs, _ in calls] == [want for *_, want in calls]
    assert len(mix._routes) >= 9


def test_a_warm_call_runs_no_python_but_the_ops_own_frame():
    class Backend:
        def gain(self):
            return len(names)

    backend, names, frames = Backend(), {"a", "b"}, []

    @oarlock.op(mutates=["out"])
    def scale(x, out, sizes, dtype=torch.float16, **options):
        out.copy_(x.to(dtype) * backend.gain() * sum(sizes))

    x, out = torch.ones(2), torch.zeros(2)
    scale(x, out, (1, 1), verbose=False)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    scale(x, out, (1, 2), verbose=False)
    sys.setprofile(None)
    assert out.tolist() == [6, 6]
    assert set(frames) <= {"__call__", "is_dynamo_compiling"}


def test_records_objects_and_devices_as_arguments(tmp_path):
    class Box:
        gain = 2

    def scale(x, settings, box, device):
        return (
            x * settings.gain * box.gain
            + torch.zeros(1, device=device)
            + (settings.bias if settings.bias is not None else 0)
        )

    op, box = oarlock.op(scale), Box()
    assert op(X, Settings(0.5), box, torch.device("cpu"))[1, 2] == 5
    box.gain = 4
    assert op(X, Settings(2.0, X), box, "cpu")[1, 2] == 45
    assert op(X, Settings(0.5), box, torch.device("cpu"))[1, 2] == 10
    with pytest.raises(TypeError, match="no other process has that object"):
        oarlock.export(op, tmp_path / "op.oar", examples=[(X, Settings(0.5), box, "cpu")])
    with pytest.raises(oarlock.TraceError, match="changes a list or dict"):
        oarlock.op(lambda x, found: found.append(x))(X, [X])


def test_a_backward_op_follows_each_overload():
    scale = oarlock.op(lambda x, gain: x * gain, name="scale")
    scale.backward(lambda grad, gain: (grad * gain, *[None] * (not isinstance(gain, int | float))))
    for gain in 2, 0.5, torch.tensor(3.0):
        scale(x := torch.ones(3, requires_grad=True), gain).sum().backward()
        assert x.grad.tolist() == [float(gain)] * 3


def nested(x):
    y, rows = torch.ones_like(x), x.shape[0]
    return (
        y,
        [x, x.view(-1, 1), x[0]],
        (rows, rows / 4, rows > 2, "text", None, True),
        Pair(y * 2, 8),
        {"n": (x.shape[1],)},
    )


def plain(value):
    if isinstance(value, tuple | list | dict):
        return type(value).__name__, [plain(it) for it in (value.items() if isinstance(value, dict) else value)]
    return value.tolist() if hasattr(value, "tolist") else (type(value), value)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_nested_results(convert, tmp_path):
    oarlock.export(oarlock.op(nested), tmp_path / "op.oar", examples=[(X,)], targets=["cpu:baseline"])
    for op in oarlock.op(nested), oarlock.load(tmp_path / "op.oar"):
        for x in X, X.T.copy(), X:
            got = op(given := convert(x))
            assert plain(got) == plain(nested(torch.tensor(x))) and got[3].high == 8
            got[1][1][0, 0] = 7
            assert got[1][0] is given and given[0, 0] == 7


def test_results_with_no_new_tensor():
    op = oarlock.op(lambda x: (torch.flatten(x), x.numel()))
    assert [plain(op(convert(X))) for convert in CONVERTERS] == [plain((X.flatten(), 6))] * 3


def test_a_view_of_an_argument_passes_its_gradient():
    x = torch.ones(2, 3, requires_grad=True)
    oarlock.op(lambda x: (torch.flatten(x), 1))(x)[0].sum().backward()
    assert x.grad.tolist() == [[1] * 3] * 2


def sized(x, gain, **options):
    return torch.mul(x, gain), x.view(-1), 4 if x.shape[0] < 3 else 8, x.shape[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_under_torch_compile(dynamic):
    op = oarlock.op(sized)

    def model(function, x):
        y, flat, warps, rows = function(x, 2.0, unused=1)
        return y.flatten() + flat * warps + rows

    torch.compiler.reset()
    compiled = torch.compile(functools.partial(model, op), fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for x in torch.randn(2, 5), torch.randn(4, 5), torch.randn(7, 5):
        torch.testing.assert_close(compiled(x), model(sized, x))


def test_in_a_paddle_graph(mode):
    op = oarlock.op(sized)

    def model(x):
        y, flat, warps, rows = op(x, 2.0)
        return y.flatten() + flat * warps + rows

    assert mode(model)(paddle.to_tensor(X)).tolist() == (X.flatten() * 6 + 2).tolist()


def test_an_unannotated_number_may_vary_under_sot():
    op = oarlock.op(lambda x, count, start=0: x[start:count] * 2)
    model = paddle.jit.to_static(lambda x, count: op(x + 1, count, start=count - 2), full_graph=False)
    with min_graph_size_guard(0), strict_mode_guard(True):
        for count in range(2, 7):
            assert model(paddle.arange(9), count).tolist() == [2 * count - 2, 2 * count]


def test_a_number_that_a_graph_cannot_know_is_not_guessed():
    op, spec = oarlock.op(sized), [paddle.static.InputSpec([None, 3])]

    def flat(x):
        return op(x, 2.0)[1]

    def warps(x):
        return x * range(op(x, 2.0)[2]).stop

    assert paddle.jit.to_static(flat, input_spec=spec, full_graph=True)(paddle.ones([5, 3])).shape == [15]
    with pytest.raises(TypeError, match="a size that the graph does not know"):
        paddle.jit.to_static(warps, input_spec=spec, full_graph=True)(paddle.ones([5, 3]))
