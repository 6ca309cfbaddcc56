"""Paths that only large or particular launches take. Data are small integers, so that every sum is exact."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from oarlock import _native
from pages import before_a_forbidden_page


def integers(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape).to(dtype)


@triton.jit
def product(a, b, out, m, n, k, a_m, a_k, b_k, b_n, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    row = tl.program_id(0) * TM + tl.arange(0, TM)[:, None]
    col = tl.program_id(1) * TN + tl.arange(0, TN)[None, :]
    total = tl.zeros((TM, TN), out.dtype.element_ty)
    for done in range(0, k, TK):
        depth = done + tl.arange(0, TK)
        left = tl.load(a + row * a_m + depth[None, :] * a_k, (row < m) & (depth < k)[None, :], 0)
        right = tl.load(b + depth[:, None] * b_k + col * b_n, (col < n) & (depth < k)[:, None], 0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(out + row * n + col, total, (row < m) & (col < n))


def check_product(a, b, tile):
    (m, k), n = a.shape, b.shape[1]
    out = torch.full((m, n), 99, dtype=torch.float32 if a.is_floating_point() else torch.int32)
    product[(triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1]))](a, b, out, m, n, k, *a.stride(), *b.stride(), *tile)
    assert torch.equal(out.double(), a.double() @ b.double())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int8])
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_products_of_every_layout_and_few_rows(dtype, transposed):
    for m in (2, 3, 18, 70):
        a = integers(601, m, dtype=dtype).T if "a" in transposed else integers(m, 601, dtype=dtype)
        b = integers(150, 601, dtype=dtype).T if "b" in transposed else integers(601, 150, dtype=dtype)
        check_product(a, b, (16, 64, 32))


@pytest.mark.parametrize("depth", [700, 9001])
def test_kept_panels_do_not_outlast_a_launch_or_overflow(depth):
    a, b = integers(400, depth), integers(depth, 300)
    for _ in range(2):
        check_product(a.copy_(integers(*a.shape)), b.copy_(integers(*b.shape)), (128, 64, 32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
@pytest.mark.parametrize("tile", [(32, 32, 16), (32, 8, 16)])
def test_every_height_of_a_tile(dtype, tile):
    for m in range(1, 34):
        check_product(integers(m, 40, dtype=dtype), integers(40, 40, dtype=dtype), tile)


@triton.jit
def listed_products(a, b, jobs, out, k, T: tl.constexpr):
    job, i = jobs + 3 * tl.program_id(0), tl.arange(0, T)
    left, right = a + (tl.load(job) * T + i[:, None]) * k, b + tl.load(job + 1) * k * T + i[None, :]
    total = tl.zeros((T, T), tl.float32)
    for done in range(0, tl.load(job + 2), 16):
        depth = done + tl.arange(0, 16)
        total = tl.dot(tl.load(left + depth[None, :]), tl.load(right + depth[:, None] * T), total)
    tl.store(out + (tl.program_id(0) * T + i[:, None]) * T + i[None, :], total)


@pytest.mark.parametrize("order", ["rows", "groups", "random"])
@pytest.mark.parametrize(("tile", "k", "count"), [(64, 208, 12), (16, 48, 150), (64, 8208, 12)])
def test_kept_strips_in_any_order_and_of_any_length(order, tile, k, count):
    """The cases have room for all strips, too many to list, and too much to hold."""
    number = torch.arange(3 * count if k > 1000 else 900)
    pairs = {
        "rows": [number // count % count, number % count],
        "groups": [(number // (3 * count) * 3 + number % 3) % count, number // 3 % count],
        "random": torch.randint(count, (2, len(number))),
    }[order]
    a, b, out = torch.empty(count, tile, k), torch.empty(count, k, tile), torch.empty(len(number), tile, tile)
    for depths in (torch.full_like(number, k), 16 * torch.randint(k // 16 + 1, number.shape)):
        jobs = torch.stack([*pairs, depths], 1).int()
        listed_products[(len(jobs),)](a.copy_(integers(*a.shape)), b.copy_(integers(*b.shape)), jobs, out, k, tile)
        assert torch.equal(out, torch.stack([a[i, :, :depth] @ b[j, :depth] for i, j, depth in jobs.tolist()]))


@triton.jit
def repeated_product(a, b, iterations, T: tl.constexpr):
    tile = tl.arange(0, T)[:, None] * T + tl.arange(0, T)[None, :]
    for _ in range(iterations):
        total = tl.zeros((T, T), tl.float32)
        for _ in range(iterations):
            total = tl.dot(tl.load(a + tile), tl.load(b + tile), total)
        tl.store(a + tile, total)


@pytest.mark.parametrize("aliased", [False, True])
def test_an_operand_that_the_kernel_writes_is_packed_again(aliased):
    a = torch.randint(-1, 2, (16, 16)).float()
    b, want = (a if aliased else integers(16, 16)), a.clone()
    for _ in range(2):
        want = 2 * want @ (want if aliased else b)
    repeated_product[(1,)](a, b, 2, 16)
    assert torch.equal(a, want)


@triton.jit
def banded_product(a, b, out, shift, T: tl.constexpr):
    row, col, depth = tl.arange(0, T)[:, None], tl.arange(0, T)[None, :], tl.arange(0, 16)
    total = tl.dot(tl.load(a + row * 16 + depth[None, :]), tl.load(b + depth[:, None] * T + col))
    tl.store(out + row * T + col, tl.where(col > row + shift, 0.0, total))


@pytest.mark.parametrize("shift", [-300, -65, 0, 63, 300])
def test_blocks_beyond_a_causal_mask_are_not_missed(shift):
    a, b, out = integers(256, 16), integers(16, 256), torch.empty(256, 256)
    banded_product[(1,)](a, b, out, shift, 256)
    assert torch.equal(out, (a @ b).tril(shift))


@triton.jit
def increment_rows(x, out, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * width + col
    tl.store(out + at, tl.load(x + at, col < width) + 1, col < width)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_outputs_larger_than_the_cache_at_any_alignment(dtype):
    width = 1003
    rows = _native.last_level_cache_bytes() // (width * dtype().itemsize)
    x = np.resize(np.arange(100).astype(dtype), rows * width)
    out = np.zeros(x.size + 2, dtype)
    increment_rows[(rows,)](x, out[1:], width, 1024)
    assert np.array_equal(out[1:-1], x + 1)
    assert out[0] == out[-1] == 0


@triton.jit
def number_programs(out, BLOCK: tl.constexpr):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = ((x * tl.num_programs(1) + y) * tl.num_programs(2) + z) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(out + at) + 100 * x + 10 * y + z)


def test_each_program_runs_once_when_the_last_axis_goes_first():
    out = np.zeros((3, 5, 7, 2048), np.int32)
    number_programs[(3, 5, 7)](out, 2048)
    x, y, z, _ = np.indices(out.shape)
    np.testing.assert_array_equal(out, 100 * x + 10 * y + z)


@triton.jit(do_not_specialize=["start", "end", "step"])
def count_iterations(out, start, end, step, TEST: tl.constexpr, SUBTRACT: tl.constexpr):
    i, iterations, tile = start, 0, out + tl.arange(0, 2)
    while (i < end) if TEST == "<" else (i <= end) if TEST == "<=" else (i > end) if TEST == ">" else (i >= end):
        i = i - step if SUBTRACT else i + step
        iterations += 1
        tile += 2
    tl.store(tile, tl.where(tl.arange(0, 2) == 0, i, iterations))


@pytest.mark.parametrize("test", ["<", "<=", ">", ">="])
@pytest.mark.parametrize("subtract", [False, True])
def test_counting_while_loops(test, subtract):
    step = 3 if "<" in test else -3
    for start, end in [(0, 9), (9, 0), (-4, 7), (7, -4), (5, 5)]:
        iterations = len(range(start, end + ("=" in test) * step // 3, step))
        out = np.zeros((8, 2), np.int32)
        count_iterations[(1,)](out, start, end, -step if subtract else step, test, subtract)
        assert out[iterations].tolist() == [start + iterations * step, iterations]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("tile", [(16, 64, 32), (2, 2, 64)])
def test_few_rows_times_weights_that_run_along_the_depth(dtype, tile):
    # More iterations than a batch has, and a last one that is cut short.
    for m, k in ((5, 9001), (8, 33), (9, 257), (17, 4097)):
        check_product(integers(m, k, dtype=dtype), integers(70, k, dtype=dtype).T, tile)


@triton.jit
def grouped_int4_product(x, packed, scales, out, m, n, k, TN: tl.constexpr, GROUP: tl.constexpr):
    row, col = tl.arange(0, 16)[:, None], tl.program_id(0) * TN + tl.arange(0, TN)[None, :]
    total = tl.zeros((16, TN), tl.float32)
    for group in range(k // GROUP):
        depth = group * GROUP + tl.arange(0, GROUP)
        pairs = tl.load(packed + col * (k // 2) + group * (GROUP // 2) + tl.arange(0, GROUP)[:, None] // 2, col < n, 0)
        weights = (pairs >> (depth[:, None] % 2 * 4)) & 15
        scale = tl.load(scales + group * n + col, col < n, 0.0)
        total += tl.dot(tl.load(x + row * k + depth[None, :], row < m, 0.0), weights.to(tl.float32) * scale)
    tl.store(out + row * n + col, total, (row < m) & (col < n))


@pytest.mark.parametrize("m", [1, 3, 12])
def test_each_batched_iteration_keeps_its_own_scales(m):
    n, k = 37, 64 * 70
    x, weights, scales, out = integers(m, k), torch.randint(16, (n, k)), integers(70, n), torch.empty(m, n)
    packed = (weights[:, ::2] | weights[:, 1::2] << 4).to(torch.uint8)
    grouped_int4_product[(3,)](x, packed, scales, out, m, n, k, 16, 64)
    assert torch.equal(out, x @ (weights * scales.T.repeat_interleave(64, 1)).T)


@triton.jit
def look_up(table, ids, out, n, width, SPELLING: tl.constexpr):
    d = tl.arange(0, 128)
    if SPELLING == "flat":
        i = tl.program_id(0) * 128 + d
        word = tl.load(ids + i // width, i < n * width)
        tl.store(out + i, tl.load(table + word * width + i % width, i < n * width), i < n * width)
    elif SPELLING == "rows":
        i = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
        inside = (i < n) & (d < width)
        tl.store(out + i * width + d, tl.load(table + tl.load(ids + i, i < n) * width + d, inside), inside)
    elif SPELLING == "loop":
        for i in range(tl.program_id(0), n, tl.num_programs(0)):
            tl.store(out + i * width + d, tl.load(table + tl.load(ids + i) * width + d, d < width), d < width)
    else:
        i = tl.program_id(0)
        if SPELLING == "one" or i < n:
            tl.store(out + i * width + d, tl.load(table + tl.load(ids + i) * width + d, d < width), d < width)


@pytest.mark.parametrize(("spelling", "programs"), [("flat", 40), ("rows", 11), ("loop", 3), ("one", 37), ("if", 50)])
def test_fetching_looked_up_rows_reads_no_index_past_the_last(spelling, programs):
    table, ids = integers(60, 100).numpy(), before_a_forbidden_page(np.random.randint(60, size=37))
    out = np.zeros((37, 100), np.float32)
    look_up[(programs,)](table, ids, out, 37, 100, spelling)
    assert np.array_equal(out, table[ids])


@triton.jit
def add_rows(x, rows, out, width, step, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    terms = tl.load(x + tl.program_id(0) * width + column, column < width)
    tl.atomic_add(
        out + tl.load(rows + tl.program_id(0)) * width + column // step, terms, (column < width) & (terms != 3)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("width", "step"), [(64, 1), (61, 1), (64, 2)])
def test_atomic_sums_of_neighbours_lose_nothing(dtype, width, step):
    x, rows, out = integers(20000, width, dtype=dtype), torch.randint(3, (20000,)), torch.zeros(4, width, dtype=dtype)
    add_rows[(len(x),)](x, rows, out, width, step, 64)
    want = torch.zeros_like(out).index_put_((rows[:, None], torch.arange(width) // step), x * (x != 3), accumulate=True)
    assert torch.equal(out, want)


@triton.jit
def centre_rows(x, out, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (column < width)
    values = tl.load(x + row * width + column, inside, 1)
    tl.store(out + row * width + column, values - tl.sum(values, 1)[:, None], inside)


@pytest.mark.parametrize("width", [1, 49, 80, 128])
@pytest.mark.parametrize("elements", [999, 10_000_000])
def test_short_rows_with_padding(width, elements):
    x = integers(elements // width, width)
    out = torch.full((len(x) + 1, width), 99.0)
    centre_rows[(triton.cdiv(len(x), 4),)](x, out, *x.shape, 4, 128)
    assert torch.equal(out[:-1], x - x.sum(1, True) - (128 - width)) and (out[-1] == 99).all()


@triton.jit
def pad_rows(x, out, count, width, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    column = i % (width + 3) - 1
    inside = (i < count) & (column >= 0) & (column < width)
    tl.store(out + i, tl.load(x + i // (width + 3) * width + column, inside, 9), i < count)


@pytest.mark.parametrize("width", [2, 56, 1500])
def test_padding_by_flat_indices(width):
    x, out = integers(37, width), torch.empty(37, width + 3)
    pad_rows[(triton.cdiv(out.numel(), 1024),)](x, out, out.numel(), width, 1024)
    assert torch.equal(out, torch.nn.functional.pad(x, (1, 2), value=9))


@triton.jit
def row_totals(x, scales, out, m, n, SPELLING: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tile, line, history = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((ROWS,), tl.float32), 0.0
    for done in range(0, n, WIDTH):
        col = done + tl.arange(0, WIDTH)[None, :]
        term = tl.load(x + row[:, None] * n + col, (row < m)[:, None] & (col < n), 0).to(tl.float32)
        term *= tl.load(scales + done // WIDTH)
        if SPELLING == "tile":
            tile += term
        elif SPELLING == "greatest":
            line = tl.maximum(line, tl.max(term, 1))
        else:
            line += tl.sum(term, 1)
        if SPELLING == "watched":
            history += tl.sum(line)
    tl.store(out + row, tl.sum(tile, 1) + line + history, row < m)


@pytest.mark.parametrize("spelling", ["tile", "line", "greatest", "watched"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_loops_that_reduce_rows(spelling, dtype):
    # No iteration, one, exactly a batch, and more.
    for m, n in ((7, 0), (8, 20), (5, 32 * 128), (6, 9001)):
        x, scales, out = integers(m, n, dtype=dtype), integers(n // 32 + 1), torch.empty(m)
        row_totals[(1,)](x, scales, out, m, n, spelling, 8, 32)
        terms = x * scales.repeat_interleave(32)[:n]
        want = torch.cat([terms, torch.zeros(m, 1)], 1).amax(1) if spelling == "greatest" else terms.sum(1)
        if spelling == "watched":
            want += sum(terms[:, : done + 32].sum() for done in range(0, n, 32))
        assert torch.equal(out, want)


@triton.jit
def increment(x, stride, ROW: tl.constexpr, READ: tl.constexpr):
    row, col = tl.arange(0, 8)[:, None], tl.arange(0, 64)[None, :]
    at = x + row * (stride if ROW is None else ROW) + col
    tl.store(at, tl.load(at + READ) + 1)


@pytest.mark.parametrize(("stride", "read"), [(64, 0), (70, 0), (63, 0), (8, 0), (0, 0), (64, -1)])
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_store_in_place_sees_none_of_its_own_writes(stride, read, is_constant):
    x = torch.arange(1000.0)
    want, at = x.clone(), 1 + torch.arange(8)[:, None] * stride + torch.arange(64)
    want[at] = x[at + read] + 1
    increment[(1,)](x[1:], stride, stride if is_constant else None, read)
    assert torch.equal(x, want)


@triton.jit
def doubled_and_summed(x, y, sums, width):
    col = tl.arange(0, 128)
    doubled = 2 * tl.load(x + col, col < width, 0)
    tl.store(sums, tl.sum(doubled.to(tl.float32)))
    tl.store(x + col if y is None else y + col, doubled, col < width)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("in_place", [False, True])
def test_the_end_of_a_row_counts_once(dtype, in_place):
    for width in range(129):
        x, total = torch.randint(1, 4, (128,)).to(dtype), torch.empty(1)
        y = x if in_place else x.clone()
        want = torch.cat([2 * x[:width], x[width:]])
        doubled_and_summed[(1,)](x, None if in_place else y, total, width)
        assert torch.equal(y, want) and total == want[:width].sum(dtype=torch.float32)


@triton.jit
def joined(a, b, out, first, second, FILL: tl.constexpr):
    col = tl.arange(0, 256)
    left = tl.load(a + col, col < first, FILL)
    right = tl.load(b + col - first - 20, (col >= first + 20) & (col < first + 20 + second), 0)
    tl.store(out + col, left + right, col < 250)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8])
@pytest.mark.parametrize("fill", [0, 5])
def test_loads_that_are_off_where_the_store_is_on(dtype, fill):
    for first, second in ((0, 0), (1, 200), (70, 3), (101, 77), (230, 0)):
        a, b, out = integers(256, dtype=dtype), integers(256, dtype=dtype), torch.full((256,), 9, dtype=dtype)
        want = torch.cat([a[:first], torch.full((250 - first,), fill, dtype=dtype), out[250:]])
        want[first + 20 : first + 20 + second] += b[:second]
        joined[(1,)](a, b, out, first, second, fill)
        assert torch.equal(out, want)


@triton.jit
def swapped_pairs(x, out, low, high):
    col = tl.arange(0, 128)
    even, odd = tl.split(tl.reshape(tl.load(x + col, (low <= col) & (col < high), 0), (64, 2)))
    tl.store(out + col, tl.interleave(odd, even) + tl.load(x + col, col >= low, 0), col < high)


def test_bounds_that_fall_between_and_within_pairs():
    x = torch.arange(1.0, 129.0)
    for low, high in ((0, 128), (0, 96), (0, 97), (3, 70), (18, 19), (19, 20), (41, 127), (50, 0)):
        out, col = torch.full((128,), -1.0), torch.arange(128)
        swapped_pairs[(1,)](x, out, low, high)
        swapped = (x * (col >= low) * (col < high)).view(64, 2).flip(1).flatten()
        assert torch.equal(out, torch.where(col < high, swapped + x * (col >= low), -1))


@triton.jit
def narrow_copy(x, out, height, width, stride):
    row, col = tl.arange(0, 64)[:, None], tl.arange(0, 4)[None, :]
    inside = (row < height) & (col < width)
    tl.store(out + row * stride + col, tl.load(x + row * stride + col, inside) + 1, inside)


@pytest.mark.parametrize("width", [0, 2, 3, 4])
def test_narrow_rows_that_are_full_or_not(width):
    for height in (0, 7, 64):
        x, out, want = integers(64, 9), torch.zeros(64, 9), torch.zeros(64, 9)
        want[:height, :width] = x[:height, :width] + 1
        narrow_copy[(1,)](x, out, height, width, 9)
        assert torch.equal(out, want)


@triton.jit
def mixed_row_totals(x, y, z, out, n):
    row, total = tl.arange(0, 16), tl.zeros((16,), tl.float32)
    for done in range(0, n, 32):
        col = done + tl.arange(0, 32)[None, :]
        across = row[:, None] + col * 16
        total += tl.sum(tl.load(x + row[:, None] * n + col) * tl.load(y + across) * tl.load(z + across), 1)
    tl.store(out + row, total)


def test_row_sums_whose_loads_mostly_run_across_the_rows():
    x, y, z, out = integers(16, 320), integers(320, 16), integers(320, 16), torch.empty(16)
    mixed_row_totals[(1,)](x, y, z, out, 320)
    assert torch.equal(out, (x * y.T * z.T).sum(1))


@triton.jit
def narrow_sums(x, rows, columns, N: tl.constexpr):
    i = tl.arange(0, N)
    tile = tl.load(x + i[:, None] * N + i[None, :])
    tl.store(rows + i, tl.sum(tile, 1))
    tl.store(columns + i, tl.sum(tile, 0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_of_narrow_floats_round_once(dtype):
    x, rows, columns = torch.randint(100, (512, 512)).to(dtype), *torch.empty(2, 512, dtype=dtype)
    narrow_sums[(1,)](x, rows, columns, 512)
    assert torch.equal(rows, x.float().sum(1).to(dtype)) and torch.equal(columns, x.float().sum(0).to(dtype))
