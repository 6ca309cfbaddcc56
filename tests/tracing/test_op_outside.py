"""A change to what an op's function reads takes effect at the next call, and what varies by itself is refused."""

import contextvars
import dataclasses
import functools
import itertools
import json
import os
import random
import secrets
import sys
import threading
import time
import types
import uuid
import weakref

import numpy as np
import oarlock
import paddle
import pytest
import torch
import triton
import triton.language as tl
from operators import multiply_add

ONES = np.ones(4, "f")


def measuring(read, traces=None):
    """An op whose result is as long as `read()` says. No kernel is needed to tell."""

    @oarlock.op
    def measure(x):
        if traces is not None:
            traces.append(1)
        return oarlock.zeros(int(read()), "int8")

    return measure


@dataclasses.dataclass
class Settings:
    size: int = 2
    shared = 2

    @property
    def doubled(self):
        return self.size * 2

    def method(self):
        return self.size


class Slotted:
    __slots__ = ("size",)


def setting(owner, name="size"):
    return functools.partial(setattr, owner, name)


def a_global():
    return lambda: SIZE, functools.partial(globals().__setitem__, "SIZE")  # noqa: F821


def a_global_by_its_name():
    return lambda: globals()["SIZE"], a_global()[1]


def a_helper():
    return lambda: HELPER(), lambda size: globals().update(HELPER=lambda: size)  # noqa: F821


def a_closure():
    size = 0

    def change(new):
        nonlocal size
        size = new

    return lambda: next(size for _ in range(1)), change


def a_librarys_callback():
    read, change = a_closure()
    ordered = functools.cmp_to_key(lambda a, b: read() - b)
    return lambda: next(size for size in range(9) if ordered(0) == ordered(size)), change


def a_module():
    module = sys.modules.setdefault("some_settings", types.ModuleType("some_settings"))
    return lambda: __import__("some_settings").size, setting(module)


def an_import():
    def read():
        from some_settings import size

        return size

    return read, a_module()[1]


def an_attribute():
    outer = types.SimpleNamespace(inner=Slotted())
    return lambda: outer.inner.size, setting(outer.inner)


def an_attribute_that_was_missing():
    settings = types.SimpleNamespace()
    return lambda: getattr(
        settings, "size", 2
    ), lambda size: vars(settings).clear() or size == 2 or setting(settings)(size)


def an_attribute_of_a_computed_name():
    module, unit = types.ModuleType("other_settings"), "rows"
    return lambda: getattr(module, f"size_in_{unit}"), setting(module, "size_in_rows")


def a_class_attribute():
    settings = Settings()
    return lambda: settings.shared, setting(Settings, "shared")


def a_property():
    settings = Settings()
    return lambda: settings.doubled // 2, setting(settings)


def a_bound_method():
    return (settings := Settings()).method, setting(settings)


def a_replaced_method():
    holder, twins = types.SimpleNamespace(), {size: Settings(size) for size in (2, 3)}
    return lambda: holder.method(), lambda size: setting(holder, "method")(twins[size].method)


def a_set_read_whole():
    items = set()
    return lambda: max(items), lambda size: items.clear() or items.add(size)


def a_partial_and_a_default():
    table = {}
    return functools.partial(lambda given, default=table: given["a"] + default["b"], table), (
        lambda size: table.update(a=1, b=size - 1)
    )


def an_object_read_whole():
    settings = Settings()
    return lambda: dataclasses.asdict(settings)["size"], setting(settings)


def an_objects_fields():
    settings = Settings()
    return lambda: vars(settings)["size"] + settings.__dict__["size"] - settings.size, setting(settings)


def a_layer():
    model = torch.nn.Sequential(torch.nn.Dropout())
    return lambda: 2 + next(iter(model.children())).training, lambda size: model.train(size == 3)


def a_paddle_layer():
    model = paddle.nn.Sequential(paddle.nn.Dropout())
    return lambda: 2 + model[0].training, lambda size: model.train() if size == 3 else model.eval()


def a_nested_item():
    table = {"sizes": [0, {"last": 0}]}
    return lambda: table.get("sizes")[-1]["last"], functools.partial(table["sizes"][1].__setitem__, "last")


def an_item_of_a_computed_index():
    objects, index = [Settings(), Settings()], 0
    return lambda: objects[index + 1].size, setting(objects[1])


def a_list():
    items = []
    return lambda: sum(item for item in items), lambda size: items.__setitem__(slice(None), [1] * size)


def a_set():
    items = set()
    return lambda: 3 if "a" in items else 2, lambda size: (items.add if size == 3 else items.discard)("a")


def keywords():
    options = {}
    return lambda: (lambda size: size)(**options), functools.partial(options.__setitem__, "size")


def an_array():
    array = np.zeros(2, "i")
    return lambda: array[1], array.fill


def a_tensor():
    weight = torch.nn.Parameter(torch.zeros(()))
    return lambda: weight.item(), lambda size: weight.data.fill_(size)


def a_cached_object():
    settings = functools.cache(Settings)
    return lambda: settings().size, lambda size: setting(settings())(size)


def a_cleared_cache():
    sizes = []
    cached = functools.cache(lambda: sizes[-1])
    return lambda: cached(), lambda size: sizes.append(size) or cached.cache_clear()


def a_weak_reference():
    reference = weakref.ref(settings := Settings())
    return lambda: reference().size, setting(settings)


def a_thread_local():
    local = threading.local()
    return lambda: local.size, setting(local)


def a_context_variable():
    variable = contextvars.ContextVar("size")
    return lambda: variable.get(), variable.set


def the_environment():
    return lambda: os.environ.get("SOME_SIZE", "0"), lambda size: os.environ.update(SOME_SIZE=str(size))


def getenv():
    return lambda: os.getenv("SOME_SIZE"), the_environment()[1]


def a_frameworks_flag():
    flags = torch.backends.mkldnn
    return lambda: 2 if flags.enabled else 3, lambda size: setting(flags, "enabled")(size == 2)


def a_frameworks_setting():
    return (
        lambda: 2 if torch.get_default_dtype() == torch.float32 else 3,
        lambda size: torch.set_default_dtype(torch.float32 if size == 2 else torch.float64),
    )


SOURCES = [value for name, value in list(globals().items()) if name.startswith(("a_", "an_"))]
SOURCES += [keywords, the_environment, getenv]


@pytest.mark.parametrize("source", SOURCES)
def test_a_change_takes_effect_for_all_shapes(source):
    (read, change), traces = source(), []
    measure = measuring(read, traces)
    for size, shapes in (2, [(4,)]), (3, [(4,), (2, 2)]), (2, [(2, 2), (4,)]):
        change(size)
        assert [len(measure(ONES.reshape(shape))) for shape in shapes] == [size] * len(shapes)
    traces.clear()
    measure(ONES)
    assert not traces


def test_a_changed_file(tmp_path):
    def read():
        with open(tmp_path / "size.json") as file:
            return json.load(file)

    measure = measuring(read)
    for size in 2, 30:
        (tmp_path / "size.json").write_text(str(size))
        assert len(measure(ONES)) == size


def test_only_what_was_read_is_watched_and_old_plans_come_back():
    table, layer, traces = {"size": 2, "step": 0}, torch.nn.Dropout(), []
    measure = measuring(lambda: table["size"] + layer.training, traces)
    for step in range(10):
        table["step"], layer.p = step, step / 10
        layer.train(step % 2 == 0)
        assert len(measure(ONES)) == 2 + layer.training
    assert len(traces) == 2


def test_an_op_may_fill_a_cache_count_its_runs_and_make_objects():
    cache, count = {}, 0

    @oarlock.op
    def cached(x):
        nonlocal count
        count += 1
        if x.ndim not in cache:
            cache[x.ndim] = x.ndim + 1
        settings = Settings(np.random.default_rng(0).integers(1, 2) + random.Random(1).randrange(1))
        settings.size += cache[x.ndim]
        return oarlock.zeros(settings.size, "int8")

    assert [len(cached(x)) for x in (ONES, ONES[None], ONES)] == [3, 4, 3]
    before = count
    assert [len(cached(x)) for x in (ONES, ONES[None])] == [3, 4] and count == before


def test_what_an_op_sets_before_it_reads_it_is_not_watched():
    settings, traces = Settings(), []

    @oarlock.op
    def remembering(x):
        traces.append(1)
        settings.size = x.numel()
        with torch.autocast("cpu"):
            return oarlock.zeros(settings.size + torch.is_autocast_enabled("cpu"), "int8")

    for _ in range(2):
        traces.clear()
        assert [len(remembering(x)) for x in (ONES, ONES[None, 1:])] == [5, 4]
    assert not traces


GENERATOR, TORCH_GENERATOR, COUNTER, QUEUE = np.random.default_rng(0), torch.Generator(), itertools.count(1), [2] * 9
STEP = 0


def warming_up():
    global STEP
    STEP += 1
    return 2 if STEP < 100 else 3


VARYING = [
    # Most of these draw the same number twice.
    (lambda: random.random() < 2, "random draw"),
    (lambda: random.randint(1, 1), "random draw"),
    (lambda: random.Random().random() < 2, "random draw"),
    (lambda: np.random.rand() < 2, "random draw"),
    (lambda: np.random.default_rng().random() < 2, "random draw"),
    (lambda: GENERATOR.random() < 2, "random draw"),
    (lambda: torch.randint(1, 2, ()), "random draw"),
    (lambda: torch.empty(()).uniform_() < 2, "random draw"),
    (lambda: torch.rand((), generator=TORCH_GENERATOR) < 2, "random draw"),
    (lambda: paddle.rand([]) < 2, "random draw"),
    (lambda: len(os.urandom(2)), "random draw"),
    (lambda: secrets.randbelow(1), "random draw"),
    (lambda: uuid.uuid4().version, "random draw"),
    (lambda: next(COUNTER), "run again"),
    (lambda: time.perf_counter_ns() % 1000003, "run again"),
    (lambda: QUEUE.pop(), "changes it each time"),
    (warming_up, "reads `STEP` and changes it each time"),
]


@pytest.mark.parametrize(("read", "problem"), VARYING, ids=lambda it: "")
def test_what_varies_by_itself_is_refused(read, problem):
    with pytest.raises(oarlock.TraceError, match=rf"test_op_outside.py:\d+.*{problem}.*parameter"):
        measuring(read)(ONES)


OFFSET = tl.constexpr(1)
CONSTANTS = types.ModuleType("constants")
CONSTANTS.GAIN = tl.constexpr(10)


@triton.jit
def offset():
    return OFFSET


@triton.jit
def put_constants(out):
    tl.store(out, offset() * CONSTANTS.GAIN)


def test_a_kernels_globals(monkeypatch):
    @oarlock.op
    def constants(x):
        put_constants[(1,)](out := oarlock.empty((), "int32"))
        return out

    assert constants(ONES) == 10
    monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(2))
    assert constants(ONES) == constants(ONES[None]) == 20
    monkeypatch.setattr(CONSTANTS, "GAIN", tl.constexpr(7))
    assert constants(ONES) == 14
    monkeypatch.undo()
    assert constants(ONES[None]) == 10


@pytest.mark.parametrize("caller", ["torch", "torch.compile", "paddle", "paddle.to_static"])
def test_every_caller_sees_a_change_forward_and_backward(caller):
    settings = Settings()

    @oarlock.op
    def scaled_square(x):
        return multiply_add(x, x, gain=settings.size)

    @scaled_square.backward
    def scaled_square_backward(grad, x):
        return multiply_add(grad, x, gain=2 * settings.size)

    def model(x):
        return scaled_square(x).sum()

    if caller == "torch.compile":
        model = torch.compile(model, fullgraph=True, backend="aot_eager")
    if caller == "paddle.to_static":
        model = paddle.jit.to_static(model, full_graph=True)
    for settings.size in 2, 3, 2:
        x = torch.ones(4, requires_grad=True) if "torch" in caller else paddle.to_tensor(ONES, stop_gradient=False)
        (loss := model(x)).backward()
        assert (loss.item(), x.grad[0].item()) == (4 * settings.size, 2 * settings.size)


def test_a_change_of_a_results_shape_in_paddle():
    settings, x = Settings(), paddle.ones([4])
    measure = measuring(lambda: settings.size)

    def model(x):
        return measure(x)

    graph = paddle.jit.to_static(model, full_graph=True)
    assert len(graph(x)) == 2
    for settings.size in 2, 3:
        assert len(measure(x)) == settings.size
    for _ in range(3):
        with pytest.raises(Exception, match=r"shape \[3\]|build the graph again"):
            graph(x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_is_compiled_again_only_if_a_change_alters_a_result(dynamic):
    settings, graphs = Settings(), []

    @oarlock.op
    def repeated(x):
        return oarlock.zeros(x.shape[0] * (settings.size // 2), "int8")

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda x: x.new_ones(repeated(x).shape), fullgraph=True, dynamic=dynamic, backend=backend)
    sizes = []
    for settings.size in 2, 3, 4:
        sizes.append(len(compiled(torch.ones(4))))
    assert (sizes, len(graphs)) == ([4, 4, 8], 2)


def test_a_debugger_sees_the_function_and_keeps_its_hook():
    names, measure, former = set(), measuring(lambda: 2), sys.gettrace()

    def hook(frame, event, argument):
        names.add(frame.f_code.co_name)

    sys.settrace(hook)
    try:
        measure(ONES)
        assert sys.gettrace() is hook and "measure" in names
    finally:
        sys.settrace(former)


def test_a_function_that_could_not_be_followed_is_traced_at_each_call():
    settings, former = Settings(), sys.gettrace()
    measure = measuring(lambda: sys.settrace(former) or settings.size)
    for settings.size in 2, 3:
        assert len(measure(ONES)) == settings.size
