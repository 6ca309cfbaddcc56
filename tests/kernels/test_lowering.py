"""Valid kernels that take the lowering into its corners. Data are small integers, so that every sum is exact."""

import pytest
import torch
import triton
import triton.language as tl


def integers(*shape):
    return torch.randint(-3, 4, shape).float()


def test_a_transposed_load_under_a_mask_that_is_loaded_along_the_rows():
    @triton.jit
    def kernel(x, a, b, out, stride):
        row, col = tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
        at = row * stride + col
        mask = (tl.load(a + at) > 0) & (tl.load(b + at) > 0)
        tl.store(out + at, tl.load(x + col * stride + row, mask, 9.0))

    x, a, b, out = integers(64, 64), integers(4, 64), integers(4, 64), torch.zeros(4, 64)
    kernel[(1,)](x, a, b, out, 64)
    assert torch.equal(out, torch.where((a > 0) & (b > 0), x.T[:4], 9.0))


@triton.jit
def add_by_counting(a, b):
    for _ in range(b):
        a += 1
    return a


@pytest.mark.parametrize("scans", [False, True])
def test_a_fold_of_one_element_keeps_what_was_loaded(scans):
    @triton.jit
    def kernel(x, out, SCANS: tl.constexpr):
        row = tl.arange(0, 16)[:, None]
        if SCANS:
            folded = tl.associative_scan(tl.load(x + row), 1, add_by_counting)
        else:
            folded = tl.reduce(tl.load(x + row), 1, add_by_counting, keep_dims=True)
        tl.store(x + row, 0)
        tl.store(out + row, folded)

    x, out = torch.arange(16, dtype=torch.int32), torch.zeros(16, dtype=torch.int32)
    kernel[(1,)](x, out, scans)
    assert out.tolist() == list(range(16))


@triton.jit
def hadamard(x, out, STAGES: tl.constexpr):
    at = tl.arange(0, 1 << STAGES)
    v = tl.load(x + at)
    for k in tl.static_range(STAGES):
        a, b = tl.split(tl.permute(tl.reshape(v, [1 << (STAGES - k - 1), 2, 1 << k]), (0, 2, 1)))
        v = tl.reshape(tl.permute(tl.join(a + b, a - b), (0, 2, 1)), [1 << STAGES])
    tl.store(out + at, v)


def test_the_code_of_a_butterfly_does_not_double_with_each_stage():
    sizes = []
    for stages in (6, 12):
        x, out = integers(1 << stages), torch.zeros(1 << stages)
        sizes.append(len(hadamard[(1,)](x, out, stages).kernel))
        for k in range(stages):
            a, b = x.reshape(-1, 2, 1 << k).unbind(1)
            x = torch.stack([a + b, a - b], 1)
        assert torch.equal(out, x.flatten())
    assert sizes[1] < 8 * sizes[0]


def test_the_code_of_a_tournament_does_not_double_with_each_round():
    @triton.jit
    def kernel(out, factor, ROUNDS: tl.constexpr):
        v = tl.arange(0, 1 << ROUNDS) * factor % 100003
        for k in tl.static_range(ROUNDS):
            v = tl.max(tl.reshape(v, [1 << (ROUNDS - k - 1), 2]), 1)
        tl.store(out + tl.arange(0, 1), v)

    sizes, out = [], torch.zeros(1, dtype=torch.int32)
    for rounds in (8, 13):
        sizes.append(len(kernel[(1,)](out, 77, rounds).kernel))
        assert out.item() == max(i * 77 % 100003 for i in range(1 << rounds))
    assert sizes[1] < 8 * sizes[0]


def test_an_unused_reduction_of_a_product_that_an_earlier_branch_stored():
    @triton.jit
    def kernel(a, counts, out, iterations):
        row, col = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
        tile = tl.load(a + row * 32 + col)
        product = tl.dot(tile, tile)
        if iterations > 0:
            tl.store(out + row * 32 + col, product, row < tl.load(counts))
        unused = tl.zeros([32], tl.float32)
        for iteration in range(iterations):
            unused = tl.maximum(unused, tl.max(product, 1))
            tl.store(counts + 1 + iteration, iteration)

    a, counts, out = integers(32, 32), torch.full((4,), 5, dtype=torch.int32), torch.zeros(32, 32)
    kernel[(1,)](a, counts, out, 3)
    assert torch.equal(out[:5], (a @ a)[:5]) and not out[5:].any()
    assert counts.tolist() == [5, 0, 1, 2]


def test_the_padding_of_a_table_is_not_looked_up_when_there_is_none():
    @triton.jit
    def kernel(table, x, out, n):
        at = tl.arange(0, 256)
        index = tl.load(table + at, at < n, -(1 << 30))
        tl.store(out + at, tl.exp2(tl.load(x + index)))

    table, x, out = torch.randperm(256, dtype=torch.int32), integers(256), torch.zeros(256)
    kernel[(1,)](table, x, out, 256)
    torch.testing.assert_close(out, x[table].exp2())
