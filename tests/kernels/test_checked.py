"""Checked mode: the bugs that a GPU hides are named before they do damage, and sound kernels are left alone."""

import mmap

import numpy as np
import oarlock
import paddle
import pytest
import torch
import triton
import triton.language as tl
from small_kernels import add, check_add, place_of, shift

MAP_NORESERVE = 0x4000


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
def slow_then_store(out, iterations):
    value = tl.program_id(0).to(tl.float32)
    for _ in range(iterations):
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


@triton.jit
def copy_block(source, target, first, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + first + i))


@triton.jit
def shift_in_place(x, first, BLOCK: tl.constexpr):
    i = BLOCK + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    moved = tl.load(x + first + i)
    tl.store(x + i, moved)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.int64])
def test_a_read_that_races_with_a_write_is_named_in_either_order(dtype):
    load, store = place_of(shift_in_place, "tl.load"), place_of(shift_in_place, "tl.store")
    assert message_of(lambda: shift_in_place[(2,)](np.arange(64, dtype=dtype), -1, 16)) == (
        f"{load}: race on argument x at offset 31: program (1, 0, 0) reads the value that program (0, 0, 0) stored "
        f"at {store}"
    )
    assert message_of(lambda: shift_in_place[(2,)](np.arange(64, dtype=dtype), 2, 16)) == (
        f"{store}: race on argument x at offset 32: program (1, 0, 0) changes the value that program (0, 0, 0) read "
        f"at {load}"
    )


def test_a_read_races_through_another_argument_only_if_they_overlap():
    x = np.arange(80.0)
    copy_block[(2,)](x, x, 0, 16)
    copy_block[(2,)](x, x, 32, 16)
    assert "changes the value that" in message_of(lambda: copy_block[(2,)](x, x, 2, 16))


def test_a_read_of_what_every_program_stores_alike_is_no_race():
    @triton.jit
    def publish(shared, out):
        tl.store(shared, 5)
        tl.debug_barrier()
        tl.store(out + tl.program_id(0), tl.load(shared))

    out = np.zeros(8, np.int32)
    publish[(8,)](np.zeros(1, np.int32), out)
    assert (out == 5).all()
    shift_in_place[(2,)](np.ones(64), 2, 16)


@triton.jit
def look_up(table, ids, out, width, WIDE: tl.constexpr):
    row, i = tl.load(ids), tl.arange(0, 4)
    tl.store(out + i, tl.load(table + (row.to(tl.int64) if WIDE else row) * width + i))


@pytest.mark.parametrize(("row", "wrapped"), [(1 << 15, -(1 << 31)), (1 << 16, 0)])
def test_a_32_bit_offset_that_wraps_is_named_wherever_it_lands(row, wrapped):
    table = np.frombuffer(mmap.mmap(-1, (1 << 32) + 4, mmap.MAP_PRIVATE | MAP_NORESERVE), np.int8)
    ids, out = np.array([row], np.int32), np.zeros(4, np.int8)
    table[row << 16] = 9
    assert message_of(lambda: look_up[(1,)](table, ids, out, 1 << 16, False)).startswith(
        f"{place_of(look_up, 'tl.store')}: a 32-bit offset into argument table wrapped in program (0, 0, 0), lane (0): "
        f"it is {wrapped} and not {row << 16};"
    )
    look_up[(1,)](table, ids, out, 1 << 16, True)
    assert out[0] == 9


def test_an_offset_that_wraps_in_a_loop_is_named_and_a_hash_is_not():
    @triton.jit
    def stride_along(table, out, steps, stride):
        offset = 0
        for step in range(steps):
            key = step * 1_640_531_527 * 7
            tl.store(out, tl.load(table + offset) + tl.load(table + (key & 0xFFFF)))
            offset += stride

    table, out = np.frombuffer(mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE | MAP_NORESERVE), np.int8), np.zeros(1, np.int8)
    stride_along[(1,)](table, out, 8, 1 << 28)
    assert f"it is {-(1 << 31)} and not {1 << 31};" in message_of(lambda: stride_along[(1,)](table, out, 9, 1 << 28))


@triton.jit
def sum_into(x, total, BLOCK: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.arange(0, BLOCK))))


def test_an_atomic_on_an_empty_buffer_is_named():
    def total(x, allocate):
        out = allocate(1, x.dtype)
        sum_into[(2,)](x, out, 16)
        return out

    x = np.ones(16, np.float32)
    assert message_of(lambda: oarlock.op(lambda x: total(x, oarlock.empty), name="from_empty")(x)).startswith(
        f"{place_of(sum_into, 'atomic_add')}: read of argument total in program "
    )
    assert oarlock.op(lambda x: total(x, oarlock.zeros), name="from_zeros")(x) == 32


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
def test_what_no_launch_wrote_can_be_neither_read_nor_returned(dtype, monkeypatch):
    @oarlock.op
    def twice(x, filled: int, copied: int):
        between, out = oarlock.empty_like(x), oarlock.empty_like(x)
        copy_block[(filled,)](x, between, 0, 16)
        copy_block[(copied,)](between, out, 0, 16)
        return out

    x = np.arange(64, dtype=dtype)
    np.testing.assert_array_equal(twice(x, 4, 4), x)
    assert "source in program (3, 0, 0), lane (0): nothing has written offset 48 yet" in message_of(
        lambda: twice(x, 3, 4)
    )
    assert "no launch wrote 32 of the 64 elements of result 0, the first at offset 32;" in message_of(
        lambda: twice(x, 3, 2)
    )
    monkeypatch.setenv("OARLOCK_CHECK", "bounds")
    np.testing.assert_array_equal(twice(x, 3, 2)[:32], x[:32])


def test_a_trial_of_tuning_leaves_a_buffer_unwritten():
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (8, 16)], [])(copy_block)

    @oarlock.op
    def copy(x):
        out = oarlock.empty_like(x)
        tuned[(1,)](x, out, 0)
        return out

    assert "elements of result 0" in message_of(lambda: copy(np.ones(32)))


def test_a_write_through_an_address_counts_as_written():
    @triton.jit
    def by_address(out):
        tl.store((out.to(tl.int64) + 4 * tl.arange(0, 4)).to(tl.pointer_type(tl.int32)), 3)

    @oarlock.op
    def threes(x):
        out = oarlock.empty_like(x)
        by_address[(1,)](out)
        return out

    assert (threes(np.zeros(4, np.int32)) == 3).all()
