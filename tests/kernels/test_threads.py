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
from small_kernels import add, check_add, fresh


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
        import small_kernels
        try:
            small_kernels.check_add()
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


def test_ctrl_c_ends_a_kernel_that_waits(script):
    script("""
        import os, signal, threading, time, small_kernels, numpy as np, oarlock, triton, triton.language as tl

        @triton.jit
        def wait(flags, first_waiter, HOW: tl.constexpr):
            tl.atomic_xchg(flags, 1)
            if tl.program_id(0) >= first_waiter:
                if HOW == "atomic":
                    while tl.atomic_add(flags + 1, 0) == 0:
                        pass
                elif HOW == "plain":
                    flag = 0
                    while flag == 0:
                        flag = tl.load(flags + 1)
                    tl.store(flags + 2, flag)
                else:
                    while tl.load(flags + 1, volatile=True) == 0:
                        tl.store(flags + 2, 1)

        @oarlock.op(mutates=["flags"])
        def waiting(flags):
            wait[(2,)](flags, 0, "atomic")

        def interrupt(flags):
            while not flags[0]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        def launch(programs, first_waiter, how):
            return lambda flags: wait[(programs,)](flags, first_waiter, how)

        def handler(*_):
            small_kernels.check_add(300_000)  # A handler may launch too.
            raise KeyboardInterrupt

        small_kernels.check_add()
        oarlock.set_num_threads(2)
        signal.signal(signal.SIGINT, handler)
        signal.alarm(200)
        launches = launch(1, 0, "atomic"), launch(9, 2, "atomic"), launch(2, 0, "plain"), launch(3, 0, "busy")
        for call in *launches, waiting:
            flags = np.zeros(3, np.int32)
            threading.Thread(target=interrupt, args=(flags,)).start()
            try:
                call(flags)
            except KeyboardInterrupt:
                continue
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
        from small_kernels import add, check_add, fresh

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
def read_under_lock(counts):
    while tl.atomic_cas(counts + 1, 0, 1) != 0:
        pass
    arrived = tl.load(counts, volatile=True)
    tl.atomic_xchg(counts + 1, 0)
    return arrived


@triton.jit
def barrier(counts, seen, HOW: tl.constexpr = "atomic"):
    everyone = tl.num_programs(0) * tl.num_programs(1)
    for passed in range(1, 3):
        tl.atomic_add(counts, 1)
        if HOW == "atomic":
            while tl.atomic_add(counts, 0) < passed * everyone:
                pass
        elif HOW == "locked":
            while read_under_lock(counts) < passed * everyone:
                pass
        else:
            patience = 2**31 - 1
            while (tl.load(counts, volatile=True) < passed * everyone) & (patience > 0):
                patience -= 1
    tl.store(seen + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.atomic_add(counts, 0))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ((3, 1), {}),
        ((12, 11), {}),
        ((9, 1), {"HOW": "locked"}),
        ((9, 1), {"HOW": "bounded"}),
        ((33, 1), {"launch_cooperative_grid": True}),
    ],
)
def test_a_barrier_of_more_programs_than_threads(two_threads, threads, grid, options):
    oarlock.set_num_threads(threads)
    seen = np.zeros(grid, np.int32)
    barrier[grid](np.zeros(2, np.int32), seen, **options)
    assert (seen == 2 * seen.size).all()


def test_a_barrier_runs_up_to_1024_programs_and_is_refused_beyond(two_threads):
    seen = np.zeros(1025, np.int32)
    with pytest.raises(ValueError, match=r"1025 programs running at once.*at most 1024"):
        barrier[(1025,)](np.zeros(2, np.int32), seen, launch_cooperative_grid=True)
    with pytest.raises(ValueError, match="barrier is deadlocked: 1024 of its 1025 programs are waiting"):
        barrier[(1025,)](np.zeros(2, np.int32), seen)
    barrier[(1024,)](np.zeros(2, np.int32), seen)
    assert (seen[:1024] == 2048).all()


def test_any_number_of_programs_may_take_a_lock_or_wait_for_earlier_ones(two_threads):
    @triton.jit
    def chain(counts):
        while read_under_lock(counts) != tl.program_id(0):
            pass
        tl.atomic_add(counts, 1)

    counts = np.zeros(2, np.int32)
    chain[(5000,)](counts)
    assert counts[0] == 5000


def test_a_launch_may_wait_for_a_later_one(two_threads):
    @triton.jit
    def meet(count):
        tl.atomic_add(count, 1)
        while tl.atomic_add(count, 0) < 6:
            pass

    meet[(6,)](np.zeros(1, np.int32))
    count = np.zeros(1, np.int32)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(meet[(3,)], [count, count]))
    assert count[0] == 6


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
            import small_kernels
            for _ in range(20):
                small_kernels.check_add(1_000_000)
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
        import small_kernels, oarlock
        small_kernels.check_add(1_000_000)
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
