"""Ops that write, in random Paddle programs: both kinds of `to_static` and the predictor must agree with dygraph.

OARLOCK_SEEDS=100:400 tries more programs.
"""

import math
import os
import random
import re
import runpy
from dataclasses import dataclass

import numpy as np
import oarlock
import oarlock.paddle
import paddle
import paddle_ops
import pytest
from paddle.jit.sot.utils import min_graph_size_guard
from paddle.static import InputSpec
from paddle_models import predictor

SEEDS = range(*map(int, os.environ.get("OARLOCK_SEEDS", "0:10").split(":")))
RUNS = 3
SOURCE = """
import paddle

class Model(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", paddle.arange(16.0).reshape([4, 4]))
        self.register_buffer("count", paddle.zeros([]))

    def forward(self, x, y):
{body}
"""


@dataclass
class Variable:
    name: str
    shape: tuple
    memory: str  # The name of the variable that it is a view of, or its own.
    is_contiguous: bool = True
    is_view: bool = False


class Program:
    """Only one that has a view that is not contiguous may be refused."""

    def __init__(self, seed):
        self.random, self.lines, self.written = random.Random(seed), [], set()
        self.may_be_refused = False
        self.variables = [Variable(name, (4, 4), name) for name in ("x", "y", "self.cache")]
        self.variables.append(Variable("self.count", (), "self.count"))
        steps = [self.compute] * 4 + [self.write] * 4 + [self.view] * 2 + [self.assign, self.branch]
        if seed % 3 == 0:
            steps.append(self.strided_view)
        for _ in range(self.random.randint(4, 16)):
            self.random.choice(steps)()
        # Paddle saves `return x, x[0:]` with one output, whatever ops it has.
        returned = {
            it.name if it.memory in self.written else it.memory: it.name for it in self.random.sample(self.variables, 3)
        }
        self.lines.append(f"return {', '.join(returned.values())}, x.sum() + y.sum()")
        self.source = SOURCE.format(body="\n".join(f"        {line}" for line in self.lines))

    def pick(self, condition=lambda it: True):
        return self.random.choice([it for it in self.variables if condition(it)])

    def define(self, text, shape, base=None, is_contiguous=True, is_view=False):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.variables.append(Variable(name, shape, base.memory if base else name, is_contiguous, is_view))

    def compute(self):
        """Most are what Paddle's passes remove, fold, merge or do in place."""
        a = self.pick()
        b = self.pick(lambda it: it.shape == a.shape)
        forms = ["{a}.clone()", "{a} * 1", "{a} + 0", "{a} * 0.5", "paddle.cast({a}, 'float32')", "{a} + {b}"]
        forms += ["paddle.nn.functional.relu({a})", "scale({a}, gain=0.5)"]
        forms += [f"paddle.ones({list(a.shape)})", "{a} - self.count"]
        if a.shape == (4, 4):
            forms += ["paddle.add_n([{a}, {b} * 2])", "paddle.concat([{a}])"]
            forms += ["paddle.matmul({a}, {b}) / 64", "paddle.concat(paddle.split({a}, 2))"]
        text = self.random.choice(forms).format(a=a.name, b=b.name)
        for _ in range(self.random.choice([1, 1, 2])):
            self.define(text, a.shape)

    def view(self):
        a = self.pick(lambda it: it.is_contiguous and it.shape)
        row, size = self.random.randrange(a.shape[0]), math.prod(a.shape)
        forms = {f"[{row}]": a.shape[1:], f"[{row}:]": (a.shape[0] - row, *a.shape[1:])}
        forms |= {".flatten()": (size,), ".reshape([1, -1])": (1, size), ".detach()": a.shape}
        text = self.random.choice(list(forms))
        self.define(a.name + text, forms[text], a, is_view=True)

    def strided_view(self):
        a = self.pick(lambda it: it.shape == (4, 4))
        text, shape = self.random.choice([(".T", (4, 4)), ("[:, 1]", (4,)), ("[:, 2]", (4,)), ("[::2]", (2, 4))])
        self.define(a.name + text, shape, a, is_contiguous=False, is_view=True)
        self.may_be_refused = True

    def write(self):
        a = self.pick()
        self.written.add(a.memory)
        sources = [it for it in self.variables if it.shape == a.shape and it.memory != a.memory]
        match self.random.randrange(3):
            case 0 if sources:
                self.define(f"copy_into({self.random.choice(sources).name}, {a.name})", a.shape)
            case 1:
                self.define(f"increase({a.name}, by=2.0)", a.shape, a, a.is_contiguous, a.is_view)
            case _:
                self.lines.append(f"increase({a.name})")

    def assign(self):
        """Paddle's own writes are only as right as Paddle makes them, unless an op writes the same memory."""
        if targets := [it for it in self.variables if it.memory in self.written and it.is_contiguous and it.shape]:
            a = self.random.choice(targets)
            # Paddle refuses `assign` to what has views.
            is_whole = self.random.random() < 0.5 and not any(
                re.search(r"\[|\.(T|flat|resh|det)", it) for it in self.lines
            )
            self.lines.append(f"paddle.assign({a.name} * 0.5, {a.name})" if is_whole else f"{a.name}[0] = 7.0")

    def branch(self):
        """SOT breaks its graph here, and what any graph of Paddle's returns is no view. So older views are dropped."""
        self.variables = [it for it in self.variables if not it.is_view]
        a = self.pick()
        self.define(f"{a.name} * 2 if x[0, 0] + self.count > -4 else increase({a.name} - 1)", a.shape)


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    """Loaded from bundles, so that saving a model compiles nothing."""
    folder, loaded = tmp_path_factory.mktemp("ops"), {}
    for op, tensors in (paddle_ops.increase, 1), (paddle_ops.copy_into, 2), (paddle_ops.scale, 1):
        examples = [[np.ones([4] * rank, np.float32) for _ in range(tensors)] for rank in range(3)]
        oarlock.export(op, folder / op.name, examples=list(map(tuple, examples)), targets=["cpu:baseline"])
        loaded[op.name] = oarlock.load(folder / op.name)
    return loaded


def observe(run, model=None):
    """The results of each run, then its inputs, then the model's buffers."""
    x, y = paddle.arange(16.0).reshape([4, 4]) - 5, paddle.ones([4, 4])
    seen = []
    for _ in range(RUNS):
        seen.append([it.numpy().copy() for it in [*run(x, y), x, y, *(model.buffers() if model else [])]])
    return seen


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs_agree_with_dygraph(seed, ops, tmp_path):
    program = Program(seed)
    (tmp_path / "model.py").write_text(program.source)
    print(program.source)

    def make():
        model = runpy.run_path(str(tmp_path / "model.py"), ops)["Model"]()
        model.train() if seed % 2 else model.eval()
        return model

    def converted(full_graph):
        model = paddle.jit.to_static(make(), full_graph=full_graph, backend=None)
        with min_graph_size_guard(0):
            return observe(model, model)

    def predicted():
        oarlock.paddle.save(
            make(), tmp_path / "model", [InputSpec([None if seed % 4 == 1 else 4, 4]), InputSpec([4, 4])]
        )
        running = predictor(tmp_path / "model")
        return observe(lambda *inputs: running.run(list(inputs)))

    want = observe(model := make(), model)
    for name, route in {
        "sot": lambda: converted(False),
        "graph": lambda: converted(True),
        "predictor": predicted,
    }.items():
        try:
            got = route()
        except RuntimeError as error:
            if not (program.may_be_refused and name != "sot" and "through a view that is not contiguous" in str(error)):
                raise
            continue
        for run, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            for index, (a, b) in enumerate(zip(ours, theirs, strict=name != "predictor")):
                np.testing.assert_allclose(a, b, rtol=1e-5, err_msg=f"{name}, run {run}, item {index}", strict=True)
