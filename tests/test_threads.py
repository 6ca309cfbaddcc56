"""Threads: settings, the GIL, concurrent launches, `fork` and OpenMP."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oarlock
import pytest
import torch
import triton
import triton.language as tl
from kernels import add, check_add, fresh


def test_the_thread_count_follows_affinity_the_environment_and_the_call(script):
    source = "import os, oarlock; os.sched_setaffinity(0, [{}]); print(oarlock.get_num_threads())"
    source = source.format(min(os.sched_getaffinity(0)))
    assert script(source, OARLOCK_NUM_THREADS="") == "1\n"
    then_set = "; oarlock.set_num_threads(5); print(oarlock.get_num_threads())"
    assert script(source + then_set, OARLOCK_NUM_THREADS="3") == "3\n5\n"


def test_bad_thread_counts_are_refused(script):
    for threads in 0, -1, 10**6:
        with pytest.raises(ValueError, match="from 1 to 1024"):
            oarlock.set_num_threads(threads)
    source = """
        import kernels
        try:
            kernels.check_add()
        except ValueError as error:
            print(error)
    """
    assert "OARLOCK_NUM_THREADS must be a whole number" in script(source, OARLOCK_NUM_THREADS="many")


def test_a_launch_releases_the_gil():
    @triton.jit
    def handshake(flags):
        tl.atomic_xchg(flags, 1)
        turns = 0
        while (tl.load(flags + 1, volatile=True) == 0) & (turns < 2_000_000_000):
            turns += 1
        tl.store(flags + 2, tl.load(flags + 1, volatile=True))

    flags = np.zeros(3, np.int32)
    launch = threading.Thread(target=handshake[(1,)], args=(flags,))
    launch.start()
    while launch.is_alive() and not flags[0]:
        launch.join(0.001)
    flags[1] = 1
    launch.join()
    assert flags[2] == 1


def test_ctrl_c_is_raised_once_the_launch_has_ended(script):
    script("""
        import os, signal, threading, time, numpy as np, triton, triton.language as tl

        @triton.jit
        def wait(flags):
            tl.atomic_xchg(flags, 1)
            while tl.atomic_add(flags + 1, 0) == 0:
                pass
            tl.store(flags + 2, 1)

        def interrupt():
            while not flags[0]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.05)
            flags[1] = 1

        signal.signal(signal.SIGINT, signal.default_int_handler)
        flags = np.zeros(3, np.int32)
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            wait[(1,)](flags)
        except KeyboardInterrupt:
            raise SystemExit(not flags[2])
        raise SystemExit("the interrupt was lost")
    """)


def test_python_threads_compile_and_launch_at_once(cache_dir, two_threads):
    kernel = fresh(add)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check_add(n, kernel), [100, 300_000] * 50))


@pytest.mark.parametrize(
    "work",
    [
        "list(ThreadPoolExecutor(4).map(lambda n: check_add(n, fresh(add)), [1, 16, 100, 1000]))",
        "oarlock.export(bump, folder + '/bump.oar', examples=[(np.zeros(3, np.float32),)], targets=targets)",
    ],
    ids=["launches", "export"],
)
def test_no_two_threads_parse_kernels_at_once(work, script, cache_dir, tmp_path):
    script(f"""
        import ast, os, time
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, oarlock
        from gpu.subjects import bump
        from kernels import add, check_add, fresh

        check_add()
        folder, targets = {str(tmp_path)!r}, ["cpu:baseline", "cuda:80", "hip:gfx90a"]
        stock, inside, crowds = ast.parse, [], []

        def parse(*args):
            inside.append(args)
            time.sleep(0.05)  # As a finaliser may, when the parser's allocations start a collection.
            crowds.append(len(inside))
            inside.pop()
            return stock(*args)

        ast.parse = parse
        os.sched_getaffinity = lambda _: {{0, 1, 2, 3}}
        {work}
        assert len(crowds) >= 4 and max(crowds) == 1, crowds
    """)


@triton.jit
def barrier(arrived, seen):
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < tl.num_programs(0):
        pass
    tl.store(seen + tl.program_id(0), tl.atomic_add(arrived, 0))


def test_a_cooperative_grid_runs_if_the_threads_suffice(two_threads):
    seen = np.zeros(3, np.int32)
    barrier[(2,)](np.zeros(1, np.int32), seen, launch_cooperative_grid=True)
    assert seen.tolist() == [2, 2, 0]
    with pytest.raises(ValueError, match="3 programs running at once, but there are 2 threads"):
        barrier[(3,)](np.zeros(1, np.int32), seen, launch_cooperative_grid=True)


def test_flush_to_zero_in_the_caller_changes_nothing(two_threads):
    tiny, out = np.ones(1 << 20, np.int32).view(np.float32), np.zeros(1 << 20, np.float32)
    torch.set_flush_denormal(True)
    try:
        add[(1024,)](tiny, tiny, out, 1 << 20, 1024)
        assert (tiny[:1] + tiny[:1]).view(np.int32)[0] == 0, "the caller's mode was not restored"
    finally:
        torch.set_flush_denormal(False)
    assert (out.view(np.int32) == 2).all()


def test_openmp_threads_are_borrowed_except_after_fork(script):
    script(
        """
        import glob, os, signal, torch

        def has_our_pool():
            return any(open(path).read() == "oarlock-0\\n" for path in glob.glob("/proc/self/task/*/comm"))

        def launch():
            import kernels
            for _ in range(20):
                kernels.check_add(1_000_000)
            return has_our_pool()

        def in_child():
            if (child := os.fork()) == 0:
                signal.alarm(120)
                os._exit(0 if launch() else 1)
            assert os.waitpid(child, 0)[1] == 0

        torch.set_num_threads(2)
        torch.ones(1_000_000).exp()
        in_child()  # The parent has not even loaded Oarlock.
        assert not launch()
        in_child()
        """,
        torch=True,
        OARLOCK_NUM_THREADS="2",
    )


def test_paddle_does_not_leave_us_one_thread(script):
    source = """
        import os
        os.environ.pop("OMP_NUM_THREADS", None)
        {}
        import kernels, oarlock
        kernels.check_add(1_000_000)
        print(oarlock.get_num_threads())
    """
    assert script(source.format("import paddle")) == script(source.format(""))


def test_ten_million_programs_allocate_nothing_each(script):
    script("""
        import resource, numpy as np, triton, triton.language as tl

        @triton.jit
        def mark(seen):
            tl.store(seen + tl.program_id(0), 1)

        seen = np.full(10_000_000, 0, np.int8)
        mark[(100_000,)](seen)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        mark[(10_000_000,)](seen)
        # One byte a program would touch some 2400 new pages.
        assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 200
        assert seen.all()
    """)
