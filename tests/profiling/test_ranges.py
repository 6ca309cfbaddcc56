"""`oarlock.nvtx`, and its way to other tools."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from oarlock import nvtx
from traces import LIBRARY, Trace, compile_c, python, record, run

CALLS = """
    with nvtx.range("step {}", 1):
        nvtx.mark("a\\0b")
        nvtx.range_end(nvtx.range_start("job"))
"""


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listener")
    library = compile_c(folder, "listener.c", "-shared", "-fPIC")
    (folder / "lib").mkdir()
    for name in ("librocprofiler-sdk-roctx.so.1", "libroctx64.so.4"):
        shutil.copy(library, folder / "lib" / name)
    return library


def heard(tool, range_id):
    return [f"{tool} {call}" for call in ("push step 1", "mark a\ufffdb", "start job", f"end {range_id}", "pop")]


def test_depths_count_from_zero_on_each_thread():
    assert [nvtx.range_pop(), nvtx.range_push("a"), nvtx.range_push(msg="b")] == [-1, 0, 1]
    with ThreadPoolExecutor() as pool:
        assert pool.submit(nvtx.range_push, "c").result() == 0
    assert [nvtx.range_pop(), nvtx.range_pop(), nvtx.range_pop(), nvtx.range_pop()] == [1, 0, -1, -1]


def test_ids_differ_and_any_may_be_ended():
    first, second = nvtx.range_start("a"), nvtx.range_start("a")
    assert first != second
    assert [nvtx.range_end(first), nvtx.range_end(range_id=first), nvtx.range_end(0), nvtx.mark("\ud800")] == [None] * 4


def test_a_decorated_function_is_a_range_each_time_even_if_it_raises():
    @nvtx.range("{not formatted}")
    def depth(calls):
        if calls < 0:
            raise KeyError
        return depth(calls - 1) if calls else (nvtx.range_push(""), nvtx.range_pop())

    with pytest.raises(KeyError):
        depth(-1)
    assert (depth(0), depth(2), depth.__name__) == ((1, 1), (3, 3), "depth")
    with pytest.raises(TypeError):
        nvtx.range_push(3)
    assert nvtx.range_pop() == -1


def test_an_nvtx_tool_hears_ranges(tmp_path, listener):
    command = python(tmp_path, CALLS)
    assert run(*command, NVTX_INJECTION64_PATH=listener).stdout.splitlines() == heard("nvtx", 7)
    missing = run(*command, NVTX_INJECTION64_PATH=tmp_path / "missing.so")
    assert (missing.returncode, missing.stdout, missing.stderr) == (0, "", "")


@pytest.mark.parametrize("variable", ["ROCP_TOOL_LIBRARIES", "ROCTRACER_DOMAIN"])
def test_roctx_is_loaded_only_under_a_profiler(tmp_path, listener, variable):
    command = python(tmp_path, CALLS)
    assert run(*command, ROCM_PATH=listener.parent).stdout == ""
    assert run(*command, ROCM_PATH=listener.parent, **{variable: "x"}).stdout.splitlines() == heard("roctx", 9)


def test_two_tools_and_a_recording_all_hear(tmp_path, listener):
    source = f"with oarlock.profile({str(tmp_path / 'run.json')!r}):{CALLS}"
    variables = {"NVTX_INJECTION64_PATH": listener, "ROCM_PATH": listener.parent, "ROCP_TOOL_LIBRARIES": "x"}
    lines = run(*python(tmp_path, source), **variables).stdout.splitlines()
    assert (lines[::2], lines[1::2]) == (heard("nvtx", 7), heard("roctx", 9))
    trace = Trace(tmp_path / "run.json")
    assert [event["name"] for event in trace.events if event["ph"] != "M"] == ["step 1", "job", "job", "a\0b"]


def test_every_kind_of_nvtx_call_is_recorded(tmp_path):
    trace = record(tmp_path, [compile_c(tmp_path, "nvtx_user.c")])
    assert trace.output.split() == ["0", "1", "2", "0", "0", "-1", "2", "1", "0"]
    outer = "outer \ufffd"
    assert trace.paths() == [
        outer,
        *(f"{outer} > {path}" for path in ["宽", "宽 > narrow", "宽 > narrow > registered", ""]),
    ]
    assert trace.named("registered")[0]["args"] == {"domain": "域"}
    assert [event["name"] for event in trace.of_phase("b")] == ["широкий", "a", "w", "narrow", "registered"]
    assert [event["name"] for event in trace.of_phase("i")] == ["a", "w", "широкий", "registered"]
    assert [event["args"]["name"] for event in trace.of_phase("M")] == ["nvtx_user", "conductor"]
    assert "unfinished" not in trace.table
    assert "域: registered" in trace.table


@pytest.mark.parametrize("in_process", [False, True])
def test_copies_of_the_library_share_one_stack(tmp_path, in_process):
    """As saved models bring. One has been used before an in-process recording begins, and one is loaded after."""
    copies = [str(shutil.copy(LIBRARY, tmp_path / name)) for name in ("early.so", "late.so")]
    source = f"""
        import contextlib, ctypes
        early = ctypes.CDLL({copies[0]!r})
        early.oarlock_range_pop()
        with oarlock.profile({str(tmp_path / "run.json")!r}) if {in_process} else contextlib.nullcontext():
            late = ctypes.CDLL({copies[1]!r})
            print(nvtx.range_push("a"), early.oarlock_range_push(b"b"), late.oarlock_range_push(None))
            print(nvtx.range_pop(), late.oarlock_range_pop(), early.oarlock_range_pop())
    """
    if in_process:
        result = run(*python(tmp_path, source))
        trace = Trace(tmp_path / "run.json", result)
    else:
        trace = record(tmp_path, source)
    assert trace.output.split() == ["0", "1", "2", "2", "1", "0"]
    assert trace.paths() == ["a", "a > b", "a > b > "]


def test_frameworks_and_the_nvtx_package_need_no_edit(tmp_path):
    source = """
        import importlib, nvtx as package, paddle, torch
        from paddle.base import core
        core.nvprof_start()
        core.nvprof_enable_record_event()
        core.nvprof_nvtx_push("core")
        paddle.cuda.nvtx.range_push("paddle")
        assert torch.cuda.nvtx.range_push("torch") == 2
        with package.annotate("package", domain="domain"), package.annotate("plain"), nvtx.range("ours"):
            package.end_range(package.start_range("free"))

        # What a CPU-only PyTorch has.
        del torch._C._nvtx, sys.modules["torch.cuda.nvtx"]
        stubbed = importlib.import_module("torch.cuda.nvtx")
        with stubbed.range("stub"):
            stubbed.range_end(stubbed.range_start("free too"))
            stubbed.mark("mark")
        assert stubbed.range_pop() == 2
        paddle.cuda.nvtx.range_pop()
        core.nvprof_nvtx_pop()
        core.nvprof_stop()
    """
    trace = record(tmp_path, source)
    assert trace.paths()[-2:] == [f"core > paddle > torch > {path}" for path in ["package > plain > ours", "stub"]]
    assert [event["name"] for event in trace.of_phase("e") + trace.of_phase("i")] == ["free", "free too", "mark"]
    assert "unfinished" not in trace.table


def test_install_supplies_frameworks_that_are_already_imported(monkeypatch):
    import paddle
    import torch

    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    monkeypatch.setattr(torch.cuda.nvtx, "_nvtx", type("Stub", (), {})())
    nvtx.install()
    assert paddle.cuda.nvtx.range_push("a") is None
    assert (torch.cuda.nvtx.range_push("b"), torch.cuda.nvtx.range_pop(), nvtx.range_pop()) == (1, 1, 0)


def test_a_decorator_with_no_name_is_an_error():
    with pytest.raises(TypeError, match="a range needs a name"):
        nvtx.range(print)


SUSPENDED = """
    import asyncio, contextlib, inspect

    async def pause(turns):
        for _ in range(turns):
            await asyncio.sleep(0)

    async def block(name, turns):
        with nvtx.range(name):
            try:
                1 / 0
            except ZeroDivisionError:
                await pause(turns)
            with nvtx.range("nested"), nvtx.range("inner"):
                nvtx.mark(name)
        await pause(9)

    @contextlib.contextmanager
    def helper(name):
        with nvtx.range(name):
            yield

    async def helped(name, turns):
        with helper(name):
            await pause(turns)
            with helper("nested"), helper("inner"):
                nvtx.mark(name)

    async def stacked(name, turns):
        with contextlib.ExitStack() as stack:
            stack.enter_context(nvtx.range(name))
            await pause(turns)
            nvtx.mark(name)

    async def decorated(name, turns):
        @nvtx.range(name)
        async def work():
            await pause(turns)
            nvtx.mark(name)
            return 7
        assert inspect.iscoroutinefunction(work) and await work() == 7

    async def streamed(name, turns):
        @nvtx.range(name)
        async def items():
            try:
                yield (yield 1)
            except KeyError:
                await pause(turns)
                nvtx.mark(name)
                yield 3
        it = items()
        assert [await anext(it), await it.asend(2), await it.athrow(KeyError()), await anext(it, 4)] == [1, 2, 3, 4]

    def yielding(name):
        with nvtx.range(name):
            yield
            nvtx.mark(name)

    def generated(name):
        @nvtx.range(name)
        def items():
            yield
            nvtx.mark(name)
        return items()

    async def serve():
        for task in block, helped, stacked, decorated, streamed:
            await asyncio.gather(task(f"short {task.__name__}", 1), task(f"long {task.__name__}", 5))
    asyncio.run(serve())
    for generator in yielding, generated:
        both = generator(f"short {generator.__name__}"), generator(f"long {generator.__name__}")
        for it in both * 2:
            next(it, None)
    assert nvtx.range_pop() == -1
"""


def test_ranges_that_are_suspended_keep_their_own_times(tmp_path):
    trace = record(tmp_path, SUSPENDED)
    starts, ends, marks = ({event["name"]: event["ts"] for event in trace.of_phase(phase)} for phase in "bei")
    for kind in "block", "helped", "stacked", "decorated", "streamed", "yielding", "generated":
        short, long = f"short {kind}", f"long {kind}"
        times = [starts[short], starts[long], marks[short], ends[short], marks[long], ends[long]]
        assert times == sorted(times), kind
    assert trace.paths() == ["nested", "nested > inner"] * 4
    assert "long block" in trace.table
