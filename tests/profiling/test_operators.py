"""The frameworks' operators in a recording, and Oarlock's ops and ranges in the frameworks' own tools."""

import json
import runpy
from pathlib import Path

import numpy as np
import oarlock
import pytest
from oarlock import nvtx
from traces import Trace, compile_c, python, record, run

EXAMPLE = Path(__file__).parents[2] / "examples" / "group_norm" / "norm.py"
X, WEIGHT = np.ones((1, 64, 4, 4), np.float32), np.ones(64, np.float32)


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("NVTX", raising=False)


@pytest.fixture(scope="module")
def norm():
    return runpy.run_path(str(EXAMPLE))["norm"]


def test_both_frameworks_need_no_edit(tmp_path):
    source = """
        import paddle, torch
        from paddle.base import core
        with nvtx.range("warm-up"):
            x, y = paddle.ones([2, 2]), torch.ones(2, requires_grad=True)
            x.stop_gradient = False
        core.nvprof_start()
        core.nvprof_enable_record_event()
        with nvtx.range("paddle"), paddle.profiler.RecordEvent("event"):
            paddle.matmul(x, x).backward()
        core.nvprof_stop()
        nvtx.mark("between")
        with torch.cuda.profiler.profile(), torch.autograd.profiler.emit_nvtx():
            with nvtx.range("torch"), torch.profiler.record_function("function"):
                assert nvtx.range_push("inner") == 1
                y.sin().sum().backward()
                nvtx.range_pop()
        y.cos()
    """
    trace = record(tmp_path, source, "--capture-range")
    paths = trace.paths()
    assert {path.split(" > ")[0] for path in paths} == {"paddle", "torch"} and not trace.of_phase("i")
    assert paths.count("paddle > event > matmul") == paths.count("torch > function > inner > aten::sin") == 1
    assert any(path.startswith("paddle > event") and path.endswith("MatmulGradNode") for path in paths)
    assert any(path.endswith("SinBackward0 > aten::cos") for path in paths)
    assert [trace.named(name)[0]["cat"] for name in ("event", "function", "matmul")] == ["user", "user", "operator"]
    assert "unfinished" not in trace.table and trace.other["notes"] == []


def test_a_predictors_operators_are_inside_its_run(tmp_path):
    import paddle

    layer = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.Softmax())
    paddle.jit.save(layer, str(tmp_path / "m"), input_spec=[paddle.static.InputSpec([1, 3, 8, 8])])
    config = paddle.inference.Config(str(tmp_path / "m.json"), str(tmp_path / "m.pdiparams"))
    predictor, x = paddle.inference.create_predictor(config), paddle.ones([1, 3, 8, 8])
    with oarlock.profile(tmp_path / "run.json"), nvtx.range("run"):
        predictor.run([x])
    paths = Trace(tmp_path / "run.json").paths()
    assert [any(path.startswith("run > ") and name in path for path in paths) for name in ("conv2d", "softmax")] == [
        True
    ] * 2


def test_operators_can_be_left_out_and_never_crowd_out_ranges(tmp_path, capsys):
    import paddle
    import torch

    x, y = paddle.ones([2]), torch.ones(2)

    def recorded(**options):
        with oarlock.profile(tmp_path / "run.json", **options):
            for _ in range(30):
                with nvtx.range("step"):
                    x.tanh(), y.tanh()
        paths = Trace(tmp_path / "run.json").paths()
        return [paths.count(path) for path in ("step", "step > tanh", "step > aten::tanh")]

    assert recorded() == [30, 30, 30]
    assert recorded(operators=False) == [30, 0, 0]
    assert recorded(max_ranges=40) == [30, 20, 20]
    assert "20 of the frameworks' operators were dropped" in capsys.readouterr().err
    assert recorded(window="aten::tanh", skip=28) == [1, 1, 1]


def test_ranges_of_pytorch_may_cross_ours_and_end_on_other_threads(tmp_path):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with oarlock.profile(tmp_path / "run.json"):
            function = torch.profiler.record_function("crossing")
            with nvtx.range("first"):
                function.__enter__()
            with nvtx.range("second"):
                function.__exit__(None, None, None)
                for _ in range(3):
                    dist.all_reduce(torch.ones(2))
            with pytest.raises(RuntimeError), nvtx.range("fails"):
                torch.mm(torch.ones(2), torch.ones(2))
            dist.destroy_process_group()
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
    trace = Trace(tmp_path / "run.json")
    assert {"first", "second", "fails > aten::mm"} <= set(trace.paths())
    names = [event["name"] for event in trace.events if event["ph"] in "Xb"]
    assert (names.count("crossing"), names.count("gloo:all_reduce")) == (1, 3)
    assert not any(event.get("args", {}).get("unfinished") for event in trace.events)


def test_another_tool_hears_of_operators_when_the_program_asks(tmp_path):
    source = """
        nvtx.install()
        import paddle, torch
        x, y = paddle.ones([2]), torch.ones(2)
        with torch.autograd.profiler.emit_nvtx():
            y.tanh(), x.sin()
        paddle.base.core.nvprof_enable_record_event()
        y.cos(), x.exp()
        paddle.base.core.nvprof_disable_record_event()
        x.log()
    """
    listener = compile_c(tmp_path, "listener.c", "-shared", "-fPIC")
    result = run(*python(tmp_path, source), NVTX_INJECTION64_PATH=listener)
    assert result.stdout.splitlines() == ["nvtx push aten::tanh", "nvtx pop", "nvtx push exp", "nvtx pop"], (
        result.stderr
    )


def test_ops_are_named_in_torchs_profiler_beside_a_recording(tmp_path, norm):
    import torch

    x, weight = torch.tensor(X), torch.tensor(WEIGHT)
    expected = norm(x, weight)
    with oarlock.profile(tmp_path / "run.json"), torch.profiler.profile(record_shapes=True) as profiler:
        assert torch.equal(norm(x, weight), expected)
        norm(x.tanh().requires_grad_(), weight)
    events = [event for event in profiler.events() if event.name == "oarlock::norm"]
    assert [event.input_shapes for event in events] == [[[1, 64, 4, 4], [64]]] * 2
    assert "aten::tanh" in Trace(tmp_path / "run.json").paths()


def test_ops_are_named_in_paddles_profiler_beside_a_recording(tmp_path, norm):
    import paddle

    x, weight = paddle.to_tensor(X), paddle.to_tensor(WEIGHT)
    norm(x, weight)
    profiler = paddle.profiler.Profiler(on_trace_ready=lambda it: it.export(str(tmp_path / "paddle.json")))
    with oarlock.profile(tmp_path / "run.json"), profiler, paddle.profiler.RecordEvent("event"):
        norm(x.tanh(), weight)
    events = json.loads((tmp_path / "paddle.json").read_text())["traceEvents"]
    names = [event.get("name", "").partition("[")[0] for event in events]
    assert [names.count(name) for name in ("oarlock::norm", "tanh dygraph", "event")] == [1, 1, 1]
    assert len([path for path in Trace(tmp_path / "run.json").paths() if path.endswith("event > tanh")]) == 1


def test_ranges_leave_a_compiled_function_in_one_graph(tmp_path):
    import torch

    made_outside = nvtx.range("outside")

    @nvtx.range("decorated")
    def inner(x):
        return x.sin()

    def function(x, step):
        with nvtx.range("step {}", step), made_outside:
            nvtx.range_push("pushed"), nvtx.mark("mark"), nvtx.range_end(nvtx.range_start("free"))
            y = inner(x) + step
            nvtx.range_pop()
        return y

    x, graphs = torch.ones(3), []
    compiled = torch.compile(function, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert torch.equal(compiled(x, 1), function(x, 1))
    with oarlock.profile(tmp_path / "run.json"), nvtx.range("call"):
        assert torch.equal(compiled(x, 1), function(x, 1))
    assert len(graphs) == 1 and nvtx.range_pop() == -1
    assert "call > step 1 > outside > pushed > decorated > aten::sin" in Trace(tmp_path / "run.json").paths()
