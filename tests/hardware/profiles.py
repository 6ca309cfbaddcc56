"""`oarlock profile` on a real GPU. These compare times, so `make profile-gpu` runs them with the card to themselves."""

import collections
import json
import sys
from pathlib import Path

import pytest
import torch
from test_runtime import c_program

sys.path.append(str(Path(__file__).parents[1] / "profiling"))
from traces import Trace, python, record, run

UNET = [sys.executable, Path(__file__).parents[2] / "examples" / "profile" / "unet.py", "--steps", "10"]
ON_CUDA = pytest.mark.skipif(bool(torch.version.hip), reason="it is about CUPTI")
KERNEL = """
    import torch
    def work():
        torch.ones(1 << 20, device="cuda").sin_()
        torch.cuda.synchronize()
"""


def kernels_in(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event.get("cat") == "kernel"]


@pytest.mark.parametrize("mode", [[], ["--graph"]], ids=["eager", "graph"])
def test_a_unets_kernels_and_their_time_are_those_of_torchs_profiler(tmp_path, mode):
    done = run(*UNET, *mode, "--torch-profiler", tmp_path / "torch.json")
    assert done.returncode == 0, done.stderr
    theirs = kernels_in(tmp_path / "torch.json")
    trace = record(tmp_path, [*UNET, *mode], "--capture-range")
    print(trace.table)
    assert trace.other["notes"] == []
    ours = [(path, work) for path, work, _ in trace.launches() if work["cat"] == "gpu_kernel"]
    times = sum(work["dur"] for _, work in ours), sum(event["dur"] for event in theirs)
    print(f"kernels: {len(ours)} against {len(theirs)}; time: {times[0]:.0f} against {times[1]:.0f} us")
    print(f"the least time from a launch to its work: {trace.least_delay():.1f} us")
    assert len(ours) == len(theirs) > 1000, collections.Counter(event["name"][:40] for event in theirs)
    # CUPTI converts the GPU's times to the host's by interpolation.
    assert -20 < trace.least_delay() < 1000
    assert times[0] == pytest.approx(times[1], rel=0.03)
    assert all(path.startswith("step ") for path, _ in ours)
    assert trace.rows()[0]["range"] == "step *"
    if not mode:
        assert any("> group_norm > launch " in path and work["args"]["bytes"] for path, work in ours)
        assert any("aten::conv2d" in path for path, _ in ours)


@ON_CUDA
def test_a_c_programs_kernels_are_timed(bundle, tmp_path):
    trace = record(tmp_path, [c_program(tmp_path), bundle("matmul"), bundle("norm")])
    assert (trace.output, trace.other["notes"]) == ("right\n", [])
    works = {work["name"]: work for _, work, _ in trace.launches()}
    assert {"multiply_tiles", "add_moments", "normalise", "copy host to device", "copy device to host"} <= set(works)
    assert 0.5 < works["multiply_tiles"]["dur"] < 1000 and works["multiply_tiles"]["args"]["flops"]


def test_a_kernels_time_is_that_of_cudas_events_and_counts_for_backward(tmp_path):
    source = """
        import torch
        x = torch.randn(8192, 8192, device="cuda", requires_grad=True)
        (x @ x).sum().backward()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.profiler.profile():
            start.record()
            with nvtx.range("forward"):
                loss = (x @ x).sum()
            with nvtx.range("backward"):
                loss.backward()
            end.record(), end.synchronize()
        print(start.elapsed_time(end))
    """
    trace = record(tmp_path, source, "--capture-range")
    elapsed = float(trace.output)
    assert sum(work["dur"] for _, work, _ in trace.launches()) / 1000 == pytest.approx(elapsed, rel=0.1)
    # It has two of the three products.
    (backward,) = (row["GPU"] for row in trace.rows() if row["range"] == "backward")
    assert float(backward.removesuffix(" ms")) == pytest.approx(elapsed * 2 / 3, rel=0.1)


@ON_CUDA
def test_blocks_record_and_leave_cupti_to_torchs_profiler(tmp_path):
    source = f"""{KERNEL}
    os.chdir({str(tmp_path)!r})
    for name in "starts", "again":
        with oarlock.profile(f"{{name}}.json"):
            work()
    with torch.profiler.profile() as profiler:
        work()
    profiler.export_chrome_trace("torch.json")
    """
    assert (done := run(*python(tmp_path, source))).returncode == 0, done.stderr
    counts = [len(Trace(tmp_path / f"{name}.json").launches()) for name in ("starts", "again")]
    assert [*counts, len(kernels_in(tmp_path / "torch.json"))] == [2, 2, 2]


def test_torchs_profiler_works_inside_a_recording(tmp_path):
    source = f"""{KERNEL}
    work()
    with torch.profiler.profile() as profiler:
        work()
    profiler.export_chrome_trace({str(tmp_path / "torch.json")!r})
    """
    trace = record(tmp_path, source)
    assert len(kernels_in(tmp_path / "torch.json")) == 2
    assert torch.version.hip or (len(trace.launches()) == 2 and "GPU times end where torch.profiler" in trace.table)


@ON_CUDA
@pytest.mark.parametrize("before", ["", "work()"], ids=["first", "after CUDA has started"])
def test_proton_works_inside_a_recording(tmp_path, before):
    source = f"""{KERNEL}
    {before}
    import triton.profiler as proton
    work()
    proton.start({str(tmp_path / "proton")!r})
    work()
    proton.finalize()
    """
    assert "Proton" in record(tmp_path, source).table
    assert "sin_kernel" in (tmp_path / "proton.hatchet").read_text()
