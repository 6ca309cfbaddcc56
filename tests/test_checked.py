"""Checked mode: stray accesses and races are named before they do damage, and sound kernels are left alone."""

import numpy as np
import oarlock
import paddle
import pytest
import torch
import triton
import triton.language as tl
from kernels import add, check_add, place_of, shift


@pytest.fixture(autouse=True)
def checked(monkeypatch, two_threads):
    monkeypatch.setenv("OARLOCK_CHECK", "1")


def message_of(launch):
    with pytest.raises(oarlock.KernelError) as caught:
        launch()
    return str(caught.value)


@triton.jit
def fill_tile(out, first, row_stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    tl.store(out + first + row * row_stride + tl.arange(0, COLUMNS)[None, :], 7)


def test_a_stray_write_is_named_and_never_made():
    memory = bytearray(4 * 200)
    out = np.frombuffer(memory, np.int32, count=100)
    message = message_of(lambda: fill_tile[(1, 2)](out, 0, 16, 4, 16))
    assert message == (
        f"{place_of(fill_tile, 'tl.store')}: out-of-bounds write to argument out in program (0, 1, 0), lane (2, 4): "
        "offset 100, but its storage has offsets 0 to 99"
    )
    assert not any(memory[4 * 64 :])


def test_a_stray_read_is_named():
    a, short, out = np.ones(1000, np.float32), np.ones(999, np.float32), np.zeros(1000, np.float32)
    message = message_of(lambda: add[(8,)](a, short, out, 1000, 128))
    assert message.startswith(place_of(add, "tl.load"))
    assert "read of argument b in program (7, 0, 0), lane (103): offset 999," in message


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_a_view_may_reach_all_of_its_storage_and_no_further(zeros):
    whole = zeros(64)
    fill_tile[(1, 1)](whole[40:42], -40, 16, 4, 16)
    assert (whole == 7).all()
    message = message_of(lambda: fill_tile[(1, 1)](whole[40:42], -41, 16, 4, 16))
    assert message.endswith("offset -41, but its storage has offsets -40 to 23")


def test_a_paddle_view_may_reach_all_of_its_storage_and_no_further():
    whole = paddle.zeros([4096])
    fill_tile[(1, 1)](whole[40:42], -40, 16, 4, 16)
    assert (whole[:64] == 7).all()
    for first, offset in (-41, -41), (4000, 4056):
        message = message_of(lambda first=first: fill_tile[(1, 1)](whole[40:42], first, 16, 4, 16))
        assert message.endswith(f"offset {offset}, but its storage has offsets -40 to 4055")


def test_tuning_checks_every_config_and_keeps_no_timings(cache_dir, monkeypatch):
    def launch(size):
        configs = [triton.Config({"BLOCK": block}) for block in (16, 64)]
        tuned = triton.autotune(configs, [], do_bench=lambda call, quantiles: [call(), 1][1])(shift)
        tuned[(1,)](np.zeros(64)[:16], np.zeros(size)[:16])

    launch(64)
    assert not list(cache_dir.rglob("tuning.bin"))
    monkeypatch.setenv("OARLOCK_CHECK", "0")
    launch(64)
    monkeypatch.setenv("OARLOCK_CHECK", "1")
    assert "write to argument target" in message_of(lambda: launch(16))


def test_an_empty_tensor_has_no_element_to_reach():
    assert message_of(lambda: fill_tile[(1, 1)](torch.zeros(0), 0, 1, 1, 1)).endswith("its storage is empty")


def test_an_offset_that_wraps_is_caught():
    assert "offset -2147483648," in message_of(lambda: fill_tile[(1, 1)](np.zeros(8), 0, -(2**31), 2, 4))


def test_another_argument_is_no_excuse():
    memory = bytearray(4 * 64)
    first, second = (np.frombuffer(memory, np.float32, count=32, offset=at) for at in (0, 128))
    assert "argument source" in message_of(lambda: shift[(1,)](first, second, 64))


@triton.jit
def count_into(bins, values, BLOCK: tl.constexpr):
    tl.atomic_add(bins + tl.load(values + tl.arange(0, BLOCK)), 1)


def test_gathered_atomics_are_checked():
    bins, values = np.zeros(4, np.int32), np.array([0, 3, 4, 1], np.int32)
    assert "argument bins in program (0, 0, 0), lane (2): offset 4," in message_of(
        lambda: count_into[(1,)](bins, values, 4)
    )
    assert not bins.any()


@triton.jit
def walk(a, b, out, steps, pick_b):
    tile = (b if pick_b else a) + tl.arange(0, 8)
    total = tl.zeros((8,), tl.float32)
    for _ in range(steps):
        total += tl.load(tile)
        tile += 8
    tl.store(out + tl.arange(0, 8), total)


def test_pointers_are_followed_through_branches_and_loops():
    a, b, out = np.ones(1 << 16, np.float32), np.frombuffer(bytearray(4 << 16), np.float32, 16), np.zeros(8, np.float32)
    walk[(1,)](a, b, out, 3, False)
    assert (out == 3).all()
    assert "argument b in program (0, 0, 0), lane (0): offset 16," in message_of(lambda: walk[(1,)](a, b, out, 3, True))


@triton.jit
def through_table(table, out):
    source = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.arange(0, 4), tl.load(source + tl.arange(0, 4)))


def test_pointers_from_memory_are_not_checked():
    source, out = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    through_table[(1,)](np.array([source.ctypes.data]), out)
    np.testing.assert_array_equal(out, source)


@triton.jit
def two_stores(out, first, second):
    i = tl.arange(0, 16)
    if tl.program_id(0) == 0:
        tl.store(out + i, first)
    else:
        tl.store(out + 15 + i, second)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_a_race_is_named_with_both_lines(dtype):
    message = message_of(lambda: two_stores[(2,)](np.zeros(31, dtype), 2, 3))
    assert "race on argument out at offset 15" in message
    for part in (place_of(two_stores, "first)"), place_of(two_stores, "15 + i"), "(0, 0, 0)", "(1, 0, 0)"):
        assert part in message


@triton.jit
def slow_then_store(out, turns):
    value = tl.program_id(0).to(tl.float32)
    for _ in range(turns):
        value = tl.sqrt(value * value)
    tl.store(out + tl.arange(0, 4096), value)


def test_a_race_between_threads_in_step_is_never_missed():
    for _ in range(200):
        assert "race" in message_of(lambda: slow_then_store[(2,)](np.zeros(4096, np.float32), 20_000))


def test_equal_values_and_later_launches_are_no_race():
    out = np.zeros(31, np.int32)
    for value in (2, 3):
        two_stores[(2,)](out, value, value)
        assert (out == value).all()


def test_bounds_can_be_checked_alone(monkeypatch):
    monkeypatch.setenv("OARLOCK_CHECK", "bounds")
    two_stores[(2,)](np.zeros(31, np.int32), 2, 3)
    assert "offset 30," in message_of(lambda: two_stores[(2,)](np.zeros(30, np.int32), 2, 3))


@triton.jit
def add_under_lock(total, lock):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + 1)
    tl.atomic_xchg(lock, 0)


def test_stores_under_a_lock_are_no_race():
    total = np.zeros(1, np.int32)
    add_under_lock[(100,)](total, np.zeros(1, np.int32))
    assert total[0] == 100


def test_masked_off_lanes_may_point_anywhere():
    check_add(1001)


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("OARLOCK_CHECK", "yes")
    with pytest.raises(ValueError, match="OARLOCK_CHECK must be 0, 1 or bounds"):
        check_add()
