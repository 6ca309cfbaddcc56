"""The parts of plain.py that Oarlock replaces: two from `oarlock.ops`, and one op of the model's own."""

import oarlock
import paddle
import plain
import triton
import triton.language as tl
from oarlock import ops


@triton.jit
def rotate_kernel(qkv, cos, sin, q, keys, values, start, heads, kv_heads, HALF: tl.constexpr, BLOCK: tl.constexpr):
    token, i = tl.program_id(0), tl.arange(0, BLOCK)
    inside = i < HALF
    c, s = tl.load(cos + token * HALF + i, inside), tl.load(sin + token * HALF + i, inside)
    qkv += token * (heads + 2 * kv_heads) * 2 * HALF
    cached = (start + token) * kv_heads
    for head in range(heads + 2 * kv_heads):
        low, high = tl.load(qkv + 2 * head * HALF + i, inside), tl.load(qkv + (2 * head + 1) * HALF + i, inside)
        if head < heads:
            store_halves(q, token * heads + head, low * c - high * s, high * c + low * s, i, HALF)
        elif head < heads + kv_heads:
            store_halves(keys, cached + head - heads, low * c - high * s, high * c + low * s, i, HALF)
        else:
            store_halves(values, cached + head - heads - kv_heads, low, high, i, HALF)


@triton.jit
def store_halves(rows, row, low, high, i, HALF: tl.constexpr):
    tl.store(rows + 2 * row * HALF + i, low, i < HALF)
    tl.store(rows + (2 * row + 1) * HALF + i, high, i < HALF)


@oarlock.op(mutates=["keys", "values"])
def cached_attention(qkv, cos, sin, keys, values, *, start: int):
    """Rotates the queries and keys, appends to the cache, and attends. One op may call another."""
    (tokens, width), (capacity, kv_heads, size) = qkv.shape, keys.shape
    heads, end = width // size - 2 * kv_heads, start + tokens
    oarlock.require((start >= 0) & (end <= capacity), f"the cache holds {capacity} tokens, not {end}")
    q = oarlock.empty((1, tokens, heads, size), qkv.dtype)
    block = triton.next_power_of_2(size // 2)
    rotate_kernel[(tokens,)](qkv, cos, sin, q, keys, values, start, heads, kv_heads, size // 2, block)
    mixed = ops.attention(q, keys[None, :end], values[None, :end], tensor_layout="NHD", is_causal=True)
    return mixed.reshape(tokens, heads * size)


class Attention:
    def __init__(self, config, capacity: int) -> None:
        self.cache = [paddle.zeros([capacity, config.num_key_value_heads, config.head_size]) for _ in range(2)]

    def __call__(self, qkv, cos, sin, start: int):
        return cached_attention(qkv, cos, sin, *self.cache, start=start)


class Norm(plain.Norm):
    def forward(self, x):
        return ops.rms_norm(x, self.weight, epsilon=self.epsilon)
