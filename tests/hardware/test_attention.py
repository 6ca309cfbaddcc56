"""Every kernel and tile that attention can choose on this GPU, against the definition in float64."""

import random

import pytest
import torch
from oarlock import ops

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
int8_attention = ops.sageattn_qk_int8_pv_fp16_triton
# With two heads of queries to each of keys: a step of decoding, a few queries whose keys are split, and many.
QUERIES = [1, 20, 200]


def normal(*shape, dtype=F16):
    return torch.randn(shape, device="cuda").to(dtype)


def inputs(queries, keys, dim, dtype=F16, batch=2, heads=4, key_heads=2):
    return [normal(batch, *it, dim, dtype=dtype) for it in ((heads, queries), (key_heads, keys), (key_heads, keys))]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scores_of(q, k, is_causal=False, sm_scale=None, attn_mask=None):
    scores = q.double() @ k.double().repeat_interleave(q.shape[1] // k.shape[1], 1).mT
    scores *= q.shape[3] ** -0.5 if sm_scale is None else sm_scale
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -torch.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    if is_causal:
        hidden = scores.new_ones(scores.shape[2:], dtype=torch.bool).triu(k.shape[2] - q.shape[2] + 1)
        scores = scores.masked_fill(hidden, -torch.inf)
    return scores


def defined(q, k, v, **options):
    return scores_of(q, k, **options).softmax(3).nan_to_num() @ v.double().repeat_interleave(
        q.shape[1] // v.shape[1], 1
    )


def assert_close(got, want, context=None):
    """Within 1e-5 of the largest result in f32, and two units in its last place in f16 and bf16."""
    largest = want.abs().max().clamp(min=1e-30)
    bound = 1e-5 * largest if got.dtype == F32 else 2 * torch.finfo(got.dtype).eps * 2 ** largest.log2().floor()
    assert (got - want).abs().max() <= bound, context


def assert_int8_close(got, want, context=None):
    assert (got - want).norm() <= 0.02 * want.norm(), context


def check(q, k, v, **options):
    got = ops.attention(q, k, v, **options)
    assert_close(got, defined(q, k, v, **options), (q.shape, k.shape))
    assert torch.equal(got, ops.attention(q, k, v, **options))


def random_shapes(is_causal):
    """Queries, keys, batch, heads and heads of keys. Some leave most of the card idle, and some fill it many times."""
    draw = random.Random(0)
    for most_queries, most_keys, most_batch in 3 * [(2, 3000, 40), (40, 3000, 2), (700, 700, 12), (300, 100, 20)]:
        queries, key_heads = draw.randint(1, most_queries), draw.randint(1, 3)
        keys = (queries - 1) * is_causal + draw.randint(1, most_keys)
        yield queries, keys, draw.randint(1, most_batch), key_heads * draw.randint(1, 5), key_heads
    yield from [(1, 1, 1, 1, 1), (128, 128, 1, 2, 2), (384, 512, 30, 8, 2), (1153, 1153, 5, 9, 3)]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dim", [40, 72, 96, 128, 160, 256, 320])
def test_random_shapes(dim, is_causal):
    dtype = (F16, BF16)[(dim // 32 + is_causal) % 2]
    for queries, keys, *heads in random_shapes(is_causal):
        check(*inputs(queries, keys, dim, dtype, *heads), is_causal=is_causal)


@pytest.mark.parametrize("dim", [24, 128, 200, 512])
def test_random_shapes_in_f32(dim):
    for queries, keys, *heads in random_shapes(True):
        check(*inputs(queries, keys, dim, F32, *heads), is_causal=True)


@pytest.mark.parametrize(
    ("dim", "dtype", "is_causal"),
    [
        (40, F16, False),
        (64, BF16, True),
        (72, BF16, False),
        (128, F16, True),
        (200, F16, True),
        (53, F16, False),
        (24, F32, True),
        (320, F16, False),
    ],
)
def test_random_shapes_in_int8(dim, dtype, is_causal):
    for queries, keys, *heads in random_shapes(is_causal):
        q, k, v = inputs(queries, keys, dim, dtype, *heads)
        # Rounding these keys as they are would lose them.
        k += 20
        options = {"is_causal": is_causal, "sm_scale": -(dim**-0.5) if dim == 64 else None}
        got = int8_attention(q, k, v, return_lse=is_causal, **options)
        if is_causal:
            got, lse = got
            assert (lse - scores_of(q, k, **options).logsumexp(3)).abs().max() < 0.1
        else:
            assert torch.equal(got, int8_attention(q, k, v))
        assert_int8_close(got, defined(q, k, v, **options), (q.shape, k.shape))


@pytest.mark.parametrize(("dim", "dtype"), [(64, F16), (128, F16), (128, BF16), (256, F16)])
def test_int8_is_close_where_rounding_loses_nothing(dim, dtype):
    """At small and large gains, and with keys that share a scale or do not."""
    for most, scale in (127, 2e-5), (127, 1e-3), (3, 0.01), (3, 0.05):
        for has_outliers in False, True:
            q, k, v = inputs(400, 1000, dim, dtype, batch=6, heads=12)
            for x, column in (q, 0), (k, 1):
                x.copy_(torch.randint_like(x, -most, most + 1))
                x[..., :2] = 0
                x[..., column] = 127
            if has_outliers:
                k[:, :, 300:700:50] *= 4
            got, want = int8_attention(q, k, v, sm_scale=scale, smooth_k=False), defined(q, k, v, sm_scale=scale)
            assert (got - want).norm() <= 0.005 * want.norm(), (most, scale, has_outliers)


VIEWS = {
    "cache": lambda x: torch.cat([x, torch.full_like(x, torch.nan)], 2)[:, :, : x.shape[2]],
    "wider": lambda x: torch.cat([x, torch.full_like(x, torch.nan)], 3)[..., : x.shape[3]],
    "unaligned": lambda x: torch.cat([x[..., :1], x], 3)[..., 1:],
    "transposed": lambda x: x.mT.contiguous().mT,
    "expanded": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize("queries", QUERIES)
def test_views_and_layouts(queries):
    q, k, v = inputs(queries, 1100, 72, heads=12)
    for view in VIEWS.values():
        check(view(q), view(k), view(v))
        check(q, k, view(v))
    got = ops.attention(*(x.transpose(1, 2).contiguous() for x in (q, k, v)), "NHD")
    assert_close(got.transpose(1, 2), defined(q, k, v))
    assert ops.attention(q[:0], k[:0], v[:0]).shape == q[:0].shape


@pytest.mark.parametrize("scale", [0.0, -0.2])
def test_a_scale_need_not_be_positive(scale):
    for queries in QUERIES:
        check(*inputs(queries, 300, 72), sm_scale=scale, is_causal=True)


@pytest.mark.parametrize(("dim", "dtype"), [(64, torch.bool), (128, torch.bool), (64, F16), (128, F32), (256, F32)])
def test_masks(dim, dtype):
    for queries, keys in (1, 1104), (200, 1104), (200, 208):
        q, k, v = inputs(queries, keys, dim, heads=12)
        for shape in (2, 1, 1, keys), (2, 12, 1, keys), (2, 1, queries, keys):
            mask = normal(*shape) > 0 if dtype == torch.bool else normal(*shape, dtype=dtype)
            check(q, k, v, attn_mask=mask, is_causal=dim == 128)


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(F32).min])
def test_padded_and_wholly_masked_rows(hidden):
    mask = torch.zeros(3, 1, 1, 1104, device="cuda")
    mask[0, ..., :1000] = mask[1, ..., 100:] = mask[2] = hidden
    for queries in QUERIES:
        check(*inputs(queries, 1104, 128, batch=3, heads=12), attn_mask=mask, is_causal=True)


@pytest.mark.parametrize("dim", [64, 128])
def test_scores_at_the_ends_of_the_range(dim):
    for queries in QUERIES:
        for hidden in slice(700), slice(64, None), slice(None):
            q, k, v = inputs(queries, 1100, dim, BF16, heads=12)
            q[..., 0], k[:, :, hidden, 0] = 1, -torch.inf
            check(q, k, v)
            assert_int8_close(int8_attention(q, k, v), defined(q, k, v))
        for size in 300, 3e4, -3e4, 1e15:
            q[:], k[:] = 0, 0
            q[..., 0], k[..., 0] = abs(size), size
            assert_close(ops.attention(q, k, v), defined(q * 0, k, v), size)
            assert_close(int8_attention(q, k, v), defined(q * 0, k, v), size)
        # Maxima that climb, or fall, by a little or a lot with each block.
        for slope in 0.02, -0.02, 0.5, -0.5, 30, -30:
            q, k, v = inputs(queries, 1100, dim, BF16, heads=12)
            q[..., 0], k[..., 0] = 1, slope * torch.arange(1100)
            check(q, k, v)


@pytest.mark.parametrize("op", [ops.attention, int8_attention])
def test_a_bad_key_spoils_only_the_queries_that_see_it(op):
    for value in torch.nan, torch.inf:
        q, k, v = inputs(400, 400, 128)
        q[..., 3], k[0, 0, 130, 3] = 1, value
        spoilt = torch.zeros_like(q, dtype=torch.bool)
        spoilt[0, :2, 130:] = True
        assert torch.equal(op(q, k, v, is_causal=True).isnan(), spoilt)


@pytest.mark.parametrize("queries", [1, 130])
def test_tensors_past_32_bits(queries):
    """The keys are that large with one query, and the queries and the result with many."""
    batch, keys = (2**31 // (128 * 4096) + 2, 2048) if queries == 1 else (2**31 // (4 * 130 * 128) + 2, 8)
    q = torch.empty(batch, 4, queries, 128, dtype=F16, device="cuda").normal_()
    k = torch.empty(batch, 2, keys, 128, dtype=F16, device="cuda").normal_()
    want = defined(q[-2:], k[-2:], k[-2:])
    assert_close(ops.attention(q, k, k)[-2:], want)
    assert_int8_close(int8_attention(q, k, k)[-2:], want)
