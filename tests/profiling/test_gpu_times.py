"""The times of a GPU's work, on stand-ins for the drivers, CUPTI and rocprofiler-sdk. tests/hardware has a real GPU."""

import json
import re
from pathlib import Path

import pytest
from traces import OARLOCK, Trace, compile_c, python, record, run, tracing_stand_ins

START = """
    import ctypes, threading, time
    from foreign import ADD, Gpu, cupti
"""
STEPS = f"""{START}
    gpu = Gpu(sys.argv[1] if sys.argv[1:] else "cuda")
    side = gpu.driver.stand_in_stream(0)
    for step in range(3):
        with nvtx.range(f"step {{step}}"):
            with nvtx.range("short"):
                gpu.launch(ADD, 1)
                time.sleep(0.02)
            with nvtx.range("long"):
                gpu.launch("gemm", 8)
                gpu.launch("reduce", 4, side)
        gpu.wait()
    print("done")
"""
SHORT_ADD = "vectorized_elementwise_kernel<CUDAFunctor_add<float>>"


@pytest.fixture(scope="module")
def variables(stand_ins, tmp_path_factory):
    return tracing_stand_ins(stand_ins, tmp_path_factory.mktemp("tracing"))


def milliseconds(event):
    return pytest.approx(event["dur"] / 1000, rel=0.003)


@pytest.mark.parametrize("backend", ["cuda", "hip"])
def test_work_is_on_its_stream_and_counts_for_the_ranges_that_launched_it(tmp_path, variables, backend):
    trace = record(tmp_path, [*python(tmp_path, STEPS), backend], **variables)
    assert trace.other == {"oarlock_format": 2, "dropped": 0, "notes": []}
    call = "cuLaunchKernel" if backend == "cuda" else "dispatch"
    add = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>"
    expected = [("short", add, 7, 1), ("long", "gemm", 7, 8), ("long", "reduce", 8, 4)]
    found = [(path, work["name"][: len(add)], lane, milliseconds(work)) for path, work, lane in trace.launches()]
    assert found == [
        (f"step {step} > {phase} > {call}", name, f"GPU 0 stream {stream}", time)
        for step in range(3)
        for phase, name, stream, time in expected
    ]
    assert 0 < trace.least_delay() < 1000
    rows = [(row["range"], row["calls"], row["GPU"]) for row in trace.rows()]
    assert rows[:4] == [
        ("step *", "3", "39.0 ms"),
        ("long", "3", "36.0 ms"),
        ("gemm", "3", "24.0 ms"),
        ("reduce", "3", "12.0 ms"),
    ]
    assert rows[4:] == [("short", "3", "3.00 ms"), (SHORT_ADD[:47] + "…", "3", "3.00 ms"), (call, "9", "")]
    # The two streams overlap, so the GPU is busy for 9 ms of each step.
    works = [work for _, work, _ in trace.launches()]
    extent = max(work["ts"] + work["dur"] for work in works) - works[0]["ts"]
    idle = re.search(r"GPU 0 ran 9 kernels and 0 copies over .*, and was idle for (\d+)%", trace.table)[1]
    assert 100 * (1 - 39_000 / extent) - 1 < int(idle) < 100 * (1 - 27_000 / extent) + 1

    again = run(*OARLOCK, "report", trace.path, "-o", tmp_path / "copy.json")
    assert again.stdout.splitlines()[:-1] == trace.table.splitlines()[:-1]
    assert (tmp_path / "copy.json").read_text() == trace.path.read_text()


def test_our_kernels_have_their_configs_and_rates_also_in_a_graph(tmp_path, variables):
    source = f"""{START}
    import dataclasses, numpy
    from gpu.stand_in import Driver, recording
    from gpu.subjects import descriptor_matmul, norm
    from oarlock._gpu.array import DeviceArray

    with recording() as kernels:
        driver, gpu = Driver("cuda", os.environ["STAND_INS"], kernels), Gpu()
        driver.cost = lambda kernel: 0.004
        x, y = (DeviceArray.of(numpy.ones((2, 4, 160), "f"), ("cuda", 0)) for _ in range(2))
        stream = driver.stream(0)
        call = lambda: norm._native.call(norm._bind(dataclasses.replace(x, stream=stream.value)), lambda *_: y)
        with nvtx.range("cold"):
            call()
        with nvtx.range("warm"):
            call()
        driver.capture(stream, 1), call(), driver.capture(stream, 0)
        with nvtx.range("replay"):
            driver.replay(stream)
        # Only the last of these devices has tensor maps.
        for device in 0, 3:
            a, b = (DeviceArray.of(numpy.ones((rows, 192), "e"), ("cuda", device)) for rows in (128, 256))
            descriptor_matmul(a, b)
        gpu.wait()
    """
    trace = record(tmp_path, source, **variables)
    launches = [(path, work["name"]) for path, work, _ in trace.launches()]
    assert launches[:2] == [("cuMemcpyHtoDAsync_v2", "copy host to device")] * 2
    assert [it for it in launches if it[0].startswith(("warm", "replay"))] == [
        ("warm > norm > cuMemsetD8Async", "fill"),
        *((f"warm > norm > launch {name} > cuLaunchKernel", name) for name in ("add_moments", "normalise")),
        *(("replay > cuGraphLaunch", name) for name in ("fill", "add_moments", "normalise")),
    ]
    # The stand-in runs each kernel on the CPU, which gives it a second, later row.
    rows = {row["range"]: row for row in trace.rows()[::-1]}
    # It reads x and the sums, and writes y. The trials' launches are not counted.
    row, moved = rows["normalise"], 2 * 2 * 4 * 160 * 4 + 2 * 2 * 2 * 4
    assert (row["calls"], row["mean"], row["GB/s"]) == ("3", "4.00 µs", f"{moved / 4000:.2f}")
    assert row["config"].startswith("BLOCK=")
    assert (rows["launch normalise"]["GPU"], rows["launch normalise"]["GB/s"]) == ("", "")

    flops = {(lane[:5], work["args"]["flops"]) for _, work, lane in trace.launches() if "flops" in work["args"]}
    assert flops == {(device, 2 * 128 * 256 * 192) for device in ("GPU 0", "GPU 3")}

    untimed = record(tmp_path, source, "--no-gpu", **variables)
    assert "A launch row shows only the time to queue a kernel" in untimed.table
    assert not untimed.launches() and untimed.named("launch normalise")


def test_a_window_keeps_the_work_that_was_launched_in_it(tmp_path, variables):
    trace = record(tmp_path, STEPS, "--window", "long", "--skip", "1", "--count", "1", **variables)
    found = [(path, work["name"]) for path, work, _ in trace.launches()]
    assert found == [("long > cuLaunchKernel", "gemm"), ("long > cuLaunchKernel", "reduce")]


def test_the_drivers_switch_bounds_a_capture_range(tmp_path, variables):
    source = f"""{START}
    gpu = Gpu()
    for name in "abcde":
        gpu.launch(name)
        (gpu.driver.cuProfilerStart if name in "ac" else gpu.driver.cuProfilerStop)()
    gpu.wait()
    """
    trace = record(tmp_path, source, "--capture-range", **variables)
    assert [work["name"] for _, work, _ in trace.launches()] == ["b", "d"]


def test_autograds_threads_launch_for_the_range_that_waits(tmp_path, variables):
    source = f"""{START}
    def work(name):
        ctypes.CDLL(None).prctl(15, name.encode())
        Gpu().launch(name, 5)
    gpu = Gpu()
    with nvtx.range("backward"):
        for name in "pt_autograd_0", "loader":
            thread = threading.Thread(target=work, args=[name])
            thread.start(), thread.join()
    gpu.wait()
    """
    rows = {row["range"]: row["GPU"] for row in record(tmp_path, source, **variables).rows()}
    assert rows == {"backward": "5.00 ms", "pt_autograd_0": "5.00 ms", "loader": "5.00 ms", "cuLaunchKernel": ""}


def test_a_block_takes_cupti_only_while_it_lasts(tmp_path, variables):
    source = f"""{START}
    os.chdir({str(tmp_path)!r})
    with oarlock.profile("starts.json"):
        gpu = Gpu()
        gpu.launch("first")
    print(cupti().stand_in_is_in_use(), "CUDA_INJECTION64_PATH" in os.environ)
    gpu.launch("between")
    with oarlock.profile("outer.json"):
        gpu.launch("second", 20)
        with oarlock.profile("inner.json"):
            gpu.launch("third")
        if not os.fork():
            sys.exit()
        os.wait()
        gpu.launch("fourth")
    print(cupti().stand_in_is_in_use())
    try:
        with oarlock.profile("fails.json"):
            gpu.launch("stuck", 3_600_000), 1 / 0
    except ZeroDivisionError:
        pass
    """
    result = run(*python(tmp_path, source), **variables)
    assert result.stdout == "0 False\n0\n", result.stderr
    traces = [Trace(tmp_path / f"{name}.json") for name in ("starts", "outer", "inner")]
    names = [[work["name"] for path, work, _ in trace.launches() if path] for trace in traces]
    assert names == [["first"], ["second", "third", "fourth"], ["third"]]
    assert [trace.other["notes"] for trace in traces] == [[], [], []]
    assert "1 kernels and copies have no time" in Trace(tmp_path / "fails.json").other["notes"][0]


@pytest.fixture(scope="module")
def c_program(variables, tmp_path_factory):
    folders = [f"-L{variables[name]}" for name in ("STAND_INS", "FLAGS_cupti_dir")]
    # Its table of imports is read-only, as in hardened builds.
    flags = *folders, "-l:libcuda.so.1", "-l:libcupti.so.13", "-Wl,-z,relro,-z,now"
    return compile_c(tmp_path_factory.mktemp("program"), "cupti_user.c", *flags)


def test_a_c_program_is_timed_until_it_takes_cupti_itself(tmp_path, variables, c_program):
    trace = record(tmp_path, [c_program], **variables)
    assert [(path, work["name"], milliseconds(work)) for path, work, _ in trace.launches()] == [
        ("before > cuLaunchKernel", "first", 2),
        ("after > cuLaunchKernel", "second", 2),
    ]
    trace = record(tmp_path, [c_program, "subscribe"], **variables)
    assert trace.output == "0\n"
    assert [work["name"] for _, work, _ in trace.launches()] == ["first"]
    assert "GPU times end where torch.profiler or another profiler in the program began" in trace.table


def test_a_buffer_of_an_earlier_client_is_left_alone(tmp_path, variables):
    source = f"{START}\n    gpu = Gpu()\n    cupti().stand_in_return_foreign_buffer()\n    gpu.launch('a'), gpu.wait()"
    assert [work["name"] for _, work, _ in record(tmp_path, source, **variables).launches()] == ["a"]


def test_proton_gets_cupti(tmp_path, variables):
    source = f"{START}\n    import triton.profiler\n    Gpu().launch('a')\n    print(cupti().stand_in_is_in_use())"
    trace = record(tmp_path, source, **variables)
    assert trace.output == "0\n"
    assert trace.other["notes"] == ["There are no GPU times: CUPTI serves one profiler, and was left to Proton."]


@pytest.mark.parametrize("in_block", [False, True])
def test_proton_is_led_to_the_copy_of_cupti_that_has_subscribed(tmp_path, variables, in_block):
    source = f"""{START}
    gpu = Gpu()
    {"with oarlock.profile(): " * in_block}gpu.launch('a'), gpu.wait()
    import ctypes, triton.profiler
    theirs = ctypes.CDLL(os.path.join(folder := triton.knobs.proton.cupti_lib_dir, "libcupti.so"))
    with oarlock.profile(): pass
    assert triton.knobs.proton.cupti_lib_dir == folder
    print(theirs._handle == cupti()._handle, theirs.stand_in_is_in_use(), folder)
    """
    done = (
        run(*python(tmp_path, source), **variables).stdout if in_block else record(tmp_path, source, **variables).output
    )
    *answers, folder = done.split()
    assert answers == ["True", "0"] and not Path(folder).exists()


def test_another_tool_keeps_its_places(tmp_path, variables):
    tools = {
        "CUDA_INJECTION64_PATH": "/nsys.so",
        "NVTX_INJECTION64_PATH": "/nsys.so",
        "ROCP_TOOL_LIBRARIES": "/rocprof.so",
    }
    source = f"{START}\n    print(*map(os.environ.get, {list(tools)}))\n    Gpu(), nvtx.mark('a')"
    trace = record(tmp_path, source, **variables, **tools)
    assert re.fullmatch(r"/nsys.so /nsys.so /rocprof.so:/.*/liboarlock_recorder.so:\n", trace.output)
    assert "There are no GPU times: CUPTI serves one profiler, and was left to /nsys.so." in trace.other["notes"]


def test_a_block_that_comes_too_late_for_rocm_says_so(tmp_path, variables):
    source = f"{START}\n    gpu = Gpu('hip')\n    with oarlock.profile(): gpu.launch('a')"
    assert "rocprofiler-sdk did not start the recorder" in run(*python(tmp_path, source), **variables).stderr


@pytest.mark.parametrize(
    ("failure", "note"),
    [
        ("cuptiSubscribe 39", "another has it, such as nsys"),
        ("cuptiGetVersion 15", "cuptiGetVersion failed: a stand-in's failure (CUPTI status 15), in /"),
        ("cuptiActivityRegisterCallbacks 1", "cuptiActivityRegisterCallbacks failed"),
        ("cuptiGetCallbackName 15", "names none of the driver's functions"),
        ("cuptiActivityEnable 35", "cuptiActivityEnable failed"),
        ("cuptiActivityGetNextRecord 999", "Some GPU times are missing: cuptiActivityGetNextRecord failed"),
        ("cuptiActivityFlushAll 999", "Some GPU times may be missing: cuptiActivityFlushAll failed"),
    ],
)
def test_a_failure_of_cupti_is_named_and_spares_the_program(tmp_path, variables, c_program, failure, note):
    trace = record(tmp_path, [c_program], STAND_IN_CUPTI_FAILS=failure, **variables)
    assert note in trace.table
    assert {"before", "after"} <= set(trace.paths()) and not trace.launches()


def test_other_ways_to_lose_times_are_named(tmp_path, variables):
    def notes(ending, *words, status=0, **more):
        source = f"{START}\n    gpu = Gpu(*sys.argv[1:])\n    gpu.launch('a'), gpu.wait()\n    {ending}"
        trace = record(tmp_path, [*python(tmp_path, source), *words], status=status, **variables, **more)
        return [work["name"] for _, work, _ in trace.launches()], json.dumps(trace.other["notes"])

    names, said = notes("gpu.launch('b', 60_000)")
    assert names == ["a"] and "1 kernels and copies have no time" in said
    # It ends once the periodic flush has put the kernel's name in the spool.
    spool = "open(os.environ['_OARLOCK_SPOOLS'], 'rb').read()"
    waits = f"gpu.launch('flushed')\n    while b'flushed' not in {spool}: time.sleep(0.05)"
    names, said = notes(f"{waits}\n    os._exit(3)", status=3)
    assert names[0] == "a" and "its last kernels may be missing" in said
    assert "GPU times end where CUPTI failed, with status 8: no room" in notes("cupti().stand_in_fail_fatally()")[1]
    assert notes("", STAND_IN_CUPTI_VERSION="140000")[1].count("CUPTI has version 140000") == 1
    assert "rocprofiler_start_context failed" in notes("", "hip", STAND_IN_ROCPROFILER_FAILS="1")[1]
