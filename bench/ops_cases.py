"""The ops at real models' sizes, each with the same job in PyTorch and in Paddle."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from oarlock import ops

# After PyTorch, since importing it sets OMP_NUM_THREADS=1.
# isort: split
import paddle
import paddle.nn.functional as P

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


@dataclass(frozen=True)
class Case:
    name: str
    size: str
    inputs: Callable[[], tuple[torch.Tensor, ...]]
    ours: Callable
    torch: Callable
    paddle: Callable
    dtype: torch.dtype = F32
    # More ways to do it in PyTorch.
    others: dict[str, Callable] = field(default_factory=dict)
    # The largest error, as a share of the largest result, where that is not the dtype's.
    tolerance: float | None = None


def normal(*shapes, dtype=F32):
    return lambda: tuple(torch.randn(shape).to(dtype) for shape in shapes)


def size_of(model, *shape):
    return f"{model} {'×'.join(map(str, shape))}"  # noqa: RUF001


def group_norm(name, model, shape, layout="NCHW", activation="silu", dtype=F32):
    batch, channels, *pixels = shape
    last = layout == "NHWC"

    def with_torch(x, weight, bias):
        y = F.group_norm(x.permute(0, 3, 1, 2) if last else x, 32, weight, bias)
        y = F.silu(y, inplace=not y.requires_grad) if activation else y
        return y.permute(0, 2, 3, 1) if last else y

    def with_paddle(x, weight, bias):
        y = P.group_norm(x, 32, weight=weight, bias=bias, data_format=layout)
        return P.silu(y) if activation else y

    inputs = normal((batch, *pixels, channels) if last else shape, channels, channels, dtype=dtype)
    ours = functools.partial(ops.group_norm, num_group=32, data_format=layout, activation=activation)
    return Case(name, size_of(model, *shape), inputs, ours, with_torch, with_paddle, dtype)


def rms_norm(name, rows, dtype=F32):
    def with_torch(x, weight):
        return F.rms_norm(x, weight.shape, weight, 1e-5)

    def with_paddle(x, weight):
        return x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * weight

    inputs = normal((rows, 4096), 4096, dtype=dtype)
    return Case(name, size_of("7B", rows, 4096), inputs, ops.rms_norm, with_torch, with_paddle, dtype)


def adaptive(lib):
    return lambda x, scale, shift: lib.layer_norm(x, x.shape[-1:]) * (1 + scale[:, None]) + shift[:, None]


def adaptive_residual(lib):
    norm = adaptive(lib)

    def run(x, update, gate, scale, shift):
        residual = x + update * gate[:, None]
        return residual, norm(residual, scale, shift)

    return run


def adaptive_norms(suffix, dtype):
    x, row, size = (2, 4096, 1536), (2, 1536), size_of("SD3", 2, 4096, 1536)
    plain = normal(x, row, row, dtype=dtype), ops.adaptive_layer_norm, adaptive(F), adaptive(P)
    inputs = normal(x, x, row, row, row, dtype=dtype)
    fused = inputs, ops.fused_adaLN_scale_residual, adaptive_residual(F), adaptive_residual(P)
    return Case(f"adaptive_layer_norm{suffix}", size, *plain, dtype), Case(
        f"adaLN_residual{suffix}", size, *fused, dtype
    )


def split_concat(concat):
    return lambda x, y: tuple(concat(pair, 1) for pair in zip(x.chunk(3, 2), y.chunk(3, 2), strict=True))


def split(x):
    return x[:, :1024].contiguous(), x[:, 1024:].contiguous()


def fused_rotary(lib, stack):
    def run(x, q_weight, q_bias, k_weight, k_bias, matrices):
        q, k, v = x.chunk(3, 2)
        shape, results = [*x.shape[:2], -1, matrices.shape[2]], []
        for part, weight, bias in (q, q_weight, q_bias), (k, k_weight, k_bias):
            part = lib.layer_norm(part, part.shape[-1:], weight, bias).reshape(shape)
            even, odd = part[..., 0::2], part[..., 1::2]
            turned = [even * matrices[:, :, i::2, 0] + odd * matrices[:, :, i::2, 1] for i in (0, 1)]
            results.append(stack(turned, -1).flatten(3))
        return *results, v.reshape(shape).contiguous()

    return run


def partial_rotary(lib, stack, concat):
    def run(q, k, text, cos, sin, *norms):
        results = []
        for x, norm in (q, norms[:2]), (k, norms[2:]):
            x = lib.layer_norm(x, x.shape[-1:], *norm) if norm else x
            image = x[:, :, text.shape[0] :]
            partner = stack([-image[..., 1::2], image[..., 0::2]], -1).flatten(3)
            results.append(concat([x[:, :, : text.shape[0]], image * cos + partner * sin], 2))
        return tuple(results)

    return run


def rotary_cases():
    inputs = normal((2, 1024, 4608), 1536, 1536, 1536, 1536, (1024, 16, 96, 2))
    peers = fused_rotary(F, torch.stack), fused_rotary(P, paddle.stack)
    yield Case("fused_rotary_emb", size_of("DiT", 2, 1024, 16, 96), inputs, ops.fused_rotary_emb, *peers)
    q, table = (1, 30, 4276, 64), (4050, 64)
    shapes, size = (q, q, 226, table, table), size_of("CogVideoX", *q)
    peers = partial_rotary(F, torch.stack, torch.cat), partial_rotary(P, paddle.stack, paddle.concat)
    yield Case("partial_rotary_emb", size, normal(*shapes), ops.partial_rotary_emb, *peers)
    yield Case("ln_partial_rotary_emb", size, normal(*shapes, 64, 64, 64, 64), ops.ln_partial_rotary_emb, *peers)


def int8_linear(name, rows, outputs, dtype=F32):
    """The peers get the weight in the form that they want, made ahead of time."""

    def inputs():
        levels, scales = torch.randint(-127, 128, (outputs, 4096), dtype=torch.int8), torch.rand(outputs) / 8128
        x, scales = torch.randn(rows, 4096).to(dtype), scales.to(dtype)
        return x, (levels.int() + 128).to(torch.uint8), scales, levels, levels * scales.float()[:, None]

    return Case(
        name,
        size_of("7B", rows, 4096, outputs),
        inputs,
        lambda x, qweight, scales, levels, floats: ops.weight_only_int8(x, qweight, scales),
        lambda x, qweight, scales, levels, floats: F.linear(x.float(), floats).to(x.dtype),
        lambda x, qweight, scales, levels, floats: paddle.matmul(x, floats, transpose_y=True),
        dtype,
        # It takes seconds for many rows.
        {"torch int8": lambda x, _, scales, levels, floats: torch._weight_int8pack_mm(x, levels, scales)}
        if rows <= 16
        else {},
    )


def quantize(cast, transpose):
    def run(weight):
        scales = weight.abs().amax(0) / 127
        return transpose(cast((weight / scales).round() + 128)).contiguous(), scales

    return run


def attention(name, model, batch, heads, key_heads, queries, keys, dim, causal=False, dtype=F32, int8=False):
    sharing = heads // key_heads

    def with_torch(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=sharing > 1)

    def folded(q, k, v):
        return F.scaled_dot_product_attention(q.reshape(batch, key_heads, -1, dim), k, v).reshape(q.shape)

    def with_paddle(q, k, v):
        scores = paddle.matmul(q.reshape([batch, key_heads, -1, dim]) * dim**-0.5, k, transpose_y=True)
        scores = scores + paddle.full([queries, keys], -1e30).triu(1) if causal else scores
        return paddle.matmul(P.softmax(scores), v).reshape(q.shape)

    q, k = (batch, heads, queries, dim), (batch, key_heads, keys, dim)
    ours = functools.partial(ops.sageattn_qk_int8_pv_fp16_triton if int8 else ops.attention, is_causal=causal)
    size = size_of(model, *q) + (f", {key_heads} heads of {keys} keys" if q != k else "")
    others = {"torch folded": folded} if sharing > 1 else {}
    inputs = normal(q, k, k, dtype=dtype)
    return Case(name, size, inputs, ours, with_torch, with_paddle, dtype, others, 0.1 if int8 else None)


# Timed forward and backward.
TRAINING = group_norm("group_norm_training", "UNet", (2, 320, 64, 64))

CASES = [
    group_norm("group_norm_nchw", "UNet", (2, 320, 128, 128)),
    group_norm("group_norm_nhwc", "UNet", (2, 320, 128, 128), "NHWC"),
    group_norm("group_norm_deep", "UNet", (2, 1280, 16, 16)),
    group_norm("group_norm_no_silu", "UNet", (2, 640, 32, 32), activation=None),
    group_norm("group_norm_vae", "VAE", (1, 128, 512, 512)),
    group_norm("group_norm_vae_nhwc", "VAE", (1, 512, 128, 128), "NHWC", dtype=BF16),
    TRAINING,
    rms_norm("rms_norm", 2048),
    rms_norm("rms_norm_bf16", 2048, BF16),
    rms_norm("rms_norm_decode", 1),
    *adaptive_norms("", F32),
    *adaptive_norms("_f16", F16),
    Case(
        "split_concat",
        size_of("SD3", 2, "(1024+154)", 4608),
        normal((2, 1024, 4608), (2, 154, 4608)),
        ops.split_concat,
        split_concat(torch.cat),
        split_concat(paddle.concat),
    ),
    Case(
        "triton_split",
        size_of("SD3", 2, "(1024+154)", 1536),
        normal((2, 1178, 1536)),
        lambda x: ops.triton_split(x, [1024, 154]),
        split,
        split,
    ),
    *rotary_cases(),
    int8_linear("int8_decode", 1, 11008),
    int8_linear("int8_decode_bf16", 1, 11008, BF16),
    int8_linear("int8_batch", 16, 4096),
    int8_linear("int8_prefill", 512, 4096),
    Case(
        "quantize_weight_int8",
        size_of("7B", 4096, 4096),
        normal((4096, 4096)),
        ops.quantize_weight_int8,
        quantize(lambda x: x.to(torch.uint8), torch.t),
        quantize(lambda x: x.astype("uint8"), paddle.t),
        tolerance=0.005,
    ),
    attention("attention_unet", "UNet", 2, 8, 8, 1024, 1024, 80),
    attention("attention_sd3", "SD3", 1, 24, 24, 1178, 1178, 64),
    attention("attention_prefill", "7B", 1, 32, 32, 1024, 1024, 128, causal=True),
    attention("attention_decode", "7B", 1, 32, 32, 1, 2048, 128),
    attention("attention_decode_grouped", "7B", 1, 32, 8, 1, 4096, 128, dtype=BF16),
    attention("attention_int8", "SD3", 1, 24, 24, 1178, 1178, 64, dtype=F16, int8=True),
]
