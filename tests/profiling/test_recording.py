"""`oarlock profile` and `oarlock.profile`: processes, endings, windows and limits."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import time

import oarlock
import pytest
from oarlock import nvtx
from traces import OARLOCK, Trace, environment, python, record, run

WAITS = """
    for _ in range(3000):
        with nvtx.range("done"):
            pass
    nvtx.range_push("open")
    print("ready", flush=True)
    sys.stdin.read()
"""
STEPS = """
    nvtx.range_push("run")
    for step in range(10):
        with nvtx.range(f"step {step}"), nvtx.range("inner"):
            nvtx.mark("mark")
        nvtx.range_push(f"after {step}")
        nvtx.range_pop()
"""


def start_waiting(folder, in_process):
    output = str(folder / "run.json")
    if in_process:
        command = python(folder, f"with oarlock.profile({output!r}):{WAITS}")
    else:
        command = [*OARLOCK, "profile", "-o", output, "--", *python(folder, WAITS)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A test run in the background may have inherited an ignored Ctrl-C.
    process = subprocess.Popen(
        command, env=environment(), start_new_session=True, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL), **pipes
    )
    assert process.stdout.readline() == b"ready\n"
    return process


def assert_complete(path):
    trace = Trace(path)
    assert trace.paths() == ["done"] * 3000 + ["open"]
    assert [event["name"] for event in trace.ranges if "args" in event] == ["open"]
    assert trace.named("open")[0]["args"] == {"unfinished": True}


@pytest.mark.parametrize("in_process", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_trace_is_complete_when_a_signal_has_ended_the_process(tmp_path, in_process, number):
    with start_waiting(tmp_path, in_process) as process:
        process.send_signal(number)
        assert process.wait(60) == -number
        assert_complete(tmp_path / "run.json")


@pytest.mark.parametrize("in_process", [False, True])
def test_killing_every_process_loses_nothing(tmp_path, in_process):
    with start_waiting(tmp_path, in_process) as process:
        (spool,) = tmp_path.glob("run.json.*.spool")
        shutil.copy(spool, tmp_path / "cut.json.0.spool")
        os.killpg(process.pid, signal.SIGKILL)
        # The pipe ends when the watcher has written the trace.
        assert b"3001 ranges (1 unfinished)" in process.stderr.read()
    assert_complete(tmp_path / "run.json")
    # What would be left if the watcher had died too.
    assert run(*OARLOCK, "report", tmp_path / "cut.json", "-o", tmp_path / "saved.json").returncode == 0
    assert_complete(tmp_path / "saved.json")


def test_ctrl_c_at_a_terminal_reaches_the_command_once(tmp_path):
    source = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready", flush=True)
        signal.sigwait([signal.SIGINT])
        nvtx.mark("interrupted")
        sys.exit(5 if signal.sigtimedwait([signal.SIGINT], 0.5) is None else 6)
    """
    terminal, other_end = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *OARLOCK, "profile", "-o", tmp_path / "run.json", "--"]
    with subprocess.Popen([*command, *python(tmp_path, source)], stdin=other_end, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        os.write(terminal, b"\x03")
        assert process.wait(60) == 5
    os.close(terminal)
    os.close(other_end)
    assert len(Trace(tmp_path / "run.json").of_phase("i")) == 1


@pytest.mark.parametrize(
    ("ending", "status"),
    [("sys.exit(3)", 3), ("os._exit(4)", 4), ("1 / 0", 1), ("os.abort()", -6), ("os.kill(os.getpid(), 9)", -9)],
)
def test_the_exit_status_passes_through(tmp_path, ending, status):
    source = WAITS.replace(
        "sys.stdin.read()", f"import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); {ending}"
    )
    assert record(tmp_path, source, status=status).output == "ready\n"
    assert_complete(tmp_path / "run.json")


def test_times_are_the_clocks(tmp_path):
    with oarlock.profile(tmp_path / "run.json"):
        before = time.monotonic()
        with nvtx.range("sleep"):
            inside = time.monotonic()
            time.sleep(0.2)
            inside = time.monotonic() - inside
        outside = time.monotonic() - before
    assert 0.999 * inside < Trace(tmp_path / "run.json").ranges[0]["dur"] / 1e6 < 1.001 * outside


def test_threads_children_and_ranks_merge(tmp_path):
    source = """
        import subprocess, threading
        def work(name, count=5000):
            for _ in range(count):
                with nvtx.range(name):
                    pass
        if sys.argv[1:]:
            work(sys.argv[1])
            sys.exit()
        with nvtx.range("parent"):
            job = nvtx.range_start("job")
            command = [sys.executable, __file__, "rank"]
            ranks = [subprocess.Popen(command, env=os.environ | {"RANK": rank}, cwd="/") for rank in "01"]
            if not os.fork():
                work("forked")
                sys.exit()
            threads = [threading.Thread(target=work, args=["thread"]) for _ in range(3)]
            threads.append(threading.Thread(target=nvtx.range_end, args=[job]))
            for thread in threads:
                thread.start()
            work("inner")
            for thread in threads:
                thread.join()
            for _ in range(3):
                os.wait()
    """
    trace = record(tmp_path, source)
    paths = trace.paths()
    counts = {"parent": 1, "parent > inner": 5000, "forked": 5000, "rank": 10000, "thread": 15000}
    assert {path: paths.count(path) for path in set(paths)} == counts
    assert "unfinished" not in trace.table
    assert "on 7 threads of 4 processes" in trace.table
    program = f"{os.path.basename(sys.executable)} program.py"
    names = [event["args"]["name"] for event in trace.events if event["name"] == "process_name"]
    assert sorted(names) == [program, program, f"rank 0: {program}", f"rank 1: {program}"]
    (parent,) = trace.named("parent")
    assert all(parent["ts"] < event["ts"] < parent["ts"] + parent["dur"] for event in trace.ranges if event != parent)


def test_the_users_own_startup_and_environment_are_kept(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("value = 7")
    source = "import sitecustomize; print(sitecustomize.value, os.environ.get('NVTX'), '_profile' in str(sys.path))"
    trace = record(tmp_path, source, PYTHONPATH=tmp_path / "site")
    assert trace.output == "7 None False\n"
    assert trace.table.startswith("No range was recorded.")


def test_a_window_skips_and_then_counts(tmp_path):
    trace = record(tmp_path, STEPS, "--window", "step *", "--skip", "3", "--count", "2")
    assert trace.paths() == ["step 3", "step 3 > inner", "after 3", "step 4", "step 4 > inner"]
    assert (len(trace.of_phase("i")), trace.other["dropped"]) == (2, 0)
    assert record(tmp_path, STEPS, "--window", "inner", "--skip", "9").paths() == ["inner", "after 9"]


def test_a_window_counts_nothing_inside_its_own_range_or_in_trials(tmp_path):
    source = """
        for step in range(3):
            with nvtx.range(f"step {step}"), nvtx.range("step part"):
                pass
    """
    trace = record(tmp_path, source, "--window", "step *", "--skip", "1", "--count", "1")
    assert trace.paths() == ["step 1", "step 1 > step part"]
    source = f"""
        sys.path.insert(0, {os.path.dirname(os.path.dirname(__file__))!r})
        import numpy, operators
        for step in range(3):
            operators.count_up(numpy.zeros(1000, "f"))
            nvtx.range_push(f"after {{step}}"), nvtx.range_pop()
    """
    window = "--window", "count_up_kernel", "--skip", "1", "--count", "2"
    paths = record(tmp_path, source, *window, TRITON_CACHE_DIR=str(tmp_path / "cache")).paths()
    assert [path for path in paths if path.startswith("after")] == ["after 1"]


def test_a_block_leaves_no_child_to_wait_for_and_keeps_its_own_paths(tmp_path):
    source = """
        with oarlock.profile():
            os.environ["PYTHONPATH"] += ":/added"
            try:
                os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                print("no child")
        print(os.environ["PYTHONPATH"])
    """
    assert run(*python(tmp_path, source), PYTHONPATH="/before").stdout == "no child\n/before:/added\n"


def test_a_window_that_never_opens_says_why(tmp_path):
    assert 'no range matched "step"' in record(tmp_path, STEPS, "--window", "step").table
    assert "capture range never began" in record(tmp_path, STEPS, "--capture-range").table
    assert "occurred 10 times, and 10 were" in record(tmp_path, STEPS, "--window", "inner", "--skip", "10").table


def test_a_rank_follows_its_own_window_and_a_loader_the_others(tmp_path):
    source = """
        def in_child(*names):
            if not os.fork():
                for name in names:
                    nvtx.range_end(nvtx.range_start(name))
                os._exit(0)
            os.wait()
        for step in range(3):
            with nvtx.range("step"):
                in_child(f"load {step}")
                if step == 1:
                    in_child("warm-up", "step", "skipped", "step", "late")
    """
    trace = record(tmp_path, source, "--window", "step", "--skip", "1", "--count", "1")
    assert trace.paths() == ["step"]
    assert sorted(event["name"] for event in trace.of_phase("b")) == ["load 1", "step"]


def test_ranges_past_the_limit_are_counted_and_take_no_room(tmp_path):
    source = """
        import resource, threading
        def spend(count):
            for step in range(count):
                nvtx.range_push(f"step {step}")
                nvtx.range_end(nvtx.range_start("free"))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, os.path.getsize(os.environ["_OARLOCK_SPOOLS"])
        for _ in range(200):
            thread = threading.Thread(target=nvtx.mark, args=["mark"])
            thread.start()
            thread.join()
        (memory, disk), (more_memory, more_disk) = spend(10_000), spend(300_000)
        assert more_memory - memory < 1024 and more_disk == disk < 2 << 20, (memory, more_memory, disk, more_disk)
    """
    trace = record(tmp_path, source, "--max-ranges", "1000")
    kept = sum(event["ph"] in "Xbi" for event in trace.events)
    assert 900 < kept <= 1000
    assert trace.other["dropped"] == 620_200 - kept
    assert f"{620_200 - kept} ranges and marks were dropped" in trace.table


def test_a_full_disk_drops_ranges_and_spares_the_program(tmp_path):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        for _ in range(20_000):
            nvtx.mark("mark")
    """
    trace = record(tmp_path, source)
    assert 0 < len(trace.of_phase("i")) == 20_000 - trace.other["dropped"] < 20_000
    assert "could not be written: File too large" in trace.table


def test_an_output_that_cannot_be_written_leaves_the_recording(tmp_path):
    command = python(tmp_path, f"nvtx.mark('kept'); os.mkdir({str(tmp_path / 'run.json')!r})")
    result = run(*OARLOCK, "profile", "-o", tmp_path / "run.json", "--", *command)
    (spool,) = tmp_path.glob("run.json.*")
    assert result.returncode == 1
    assert f"`oarlock report {spool}`" in result.stderr
    assert "and 1 mark" in run(*OARLOCK, "report", spool).stdout


def test_blocks_nest_repeat_and_leave_the_process_as_it_was(tmp_path, capsys):
    before = dict(os.environ), signal.getsignal(signal.SIGTERM)
    nvtx.range_push("begun before")
    with oarlock.profile(tmp_path / "outer.json"):
        assert nvtx.range_pop() == 0
        with nvtx.range("a"), pytest.raises(KeyError), oarlock.profile(tmp_path / "inner.json"), nvtx.range("b"):
            subprocess.run(python(tmp_path, "nvtx.range_push('child')"), check=True)
            raise KeyError
    with nvtx.range("between"):
        pass
    with oarlock.profile(tmp_path / "again.json", window="c", skip=1, count=1):
        for _ in range(3):
            with nvtx.range("c"):
                pass
    paths = [sorted(Trace(tmp_path / f"{name}.json").paths()) for name in ("outer", "inner", "again")]
    assert paths == [["a", "a > b", "child"], ["b", "child"], ["c"]]
    assert capsys.readouterr().err.count("The trace is in") == 3
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before
    assert not list(tmp_path.glob("*.spool"))


def test_a_native_handler_of_sigterm_still_runs(tmp_path):
    source = f"""
        import faulthandler, signal
        faulthandler.register(signal.SIGTERM, chain=True)
        with oarlock.profile({str(tmp_path / "run.json")!r}):
            signal.raise_signal(signal.SIGTERM)
    """
    result = run(*python(tmp_path, source))
    assert result.returncode == -signal.SIGTERM
    assert "most recent call first" in result.stderr.partition("The trace is in")[2]


def test_a_forked_child_does_not_end_its_parents_block(tmp_path):
    source = f"""
        with oarlock.profile({str(tmp_path / "run.json")!r}):
            if not os.fork():
                nvtx.mark("child")
                sys.exit()
            os.wait()
            nvtx.mark("parent")
    """
    trace = Trace(tmp_path / "run.json", run(*python(tmp_path, source)))
    assert sorted(event["name"] for event in trace.of_phase("i")) == ["child", "parent"]
    assert trace.table.count("2 marks") == 1


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "name a command to run"),
        (["-o", "run.txt", "true"], 2, "must end in .json or .html"),
        (["-o", "missing/run.json", "true"], 2, "missing: No such file"),
        (["--skip", "1", "true"], 2, "need a window"),
        (["--window", "a", "--count", "0", "true"], 2, "count must be a whole number from 1"),
        (["--window", "a", "--capture-range", "true"], 2, "cannot both bound"),
        (["-o", "run.json", "no-such-program"], 127, "cannot run no-such-program"),
        (["-o", "run.json", "/"], 126, "cannot run /"),
    ],
)
def test_bad_arguments_are_named_and_leave_nothing(tmp_path, monkeypatch, words, status, message):
    monkeypatch.chdir(tmp_path)
    result = run(*OARLOCK, "profile", *words)
    assert (result.returncode, list(tmp_path.iterdir())) == (status, [])
    assert message in result.stderr
