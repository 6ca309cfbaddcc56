"""What a formula may call. Every value is an f32, and a truth value is 0 or 1."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def silu(x: tl.tensor) -> tl.tensor:
    return x / (1 + tl.exp(-x))


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@triton.jit
def gelu_tanh(x: tl.tensor) -> tl.tensor:
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    return x / (1 + tl.exp(x * (-1.5957691216057308 - 0.07135481627260025 * x * x)))


@triton.jit
def maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return libdevice.tanh(x)


@triton.jit
def where(condition: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where(condition != 0, x, y)


# By name: the function, and how many arguments it takes.
FUNCTIONS = {
    **{name: (getattr(tl, name), 1) for name in ("abs", "cos", "erf", "exp", "floor", "log", "rsqrt", "sin", "sqrt")},
    **{it.__name__: (it, 1) for it in (gelu, gelu_tanh, relu, sigmoid, silu, tanh)},
    **{it.__name__: (it, 2) for it in (maximum, minimum)},
    "where": (where, 3),
}
