"""Small ops for the tests of Paddle. They share two kernels, so that little is compiled."""

import oarlock
import triton
import triton.language as tl


@triton.jit
def multiply_add(x, y, out, n, gain, shift):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    value = gain * tl.load(x + i, i < n)
    if y is not None:
        value *= tl.load(y + i, i < n)
    tl.store(out + i, value + shift, i < n)


@triton.jit
def put(out, value):
    tl.store(out, value)


@triton.jit
def put_address(out, x):
    tl.store(out, x.to(tl.int64))


def product(x, y=None, gain=1.0, shift=-0.0, out=None):
    out = oarlock.empty_like(x) if out is None else out
    multiply_add[(triton.cdiv(x.numel(), 16),)](x, y, out, x.numel(), gain, shift)
    return out


@oarlock.op
def scale(x, y=None, *, gain: float = 1.0):
    if y is not None:
        oarlock.require(y.shape == x.shape, "y must have the shape of x")
    return product(x, y, gain)


@scale.backward
def scale_backward(grad, x, y=None, *, gain: float = 1.0):
    return product(grad, y, gain), None if y is None else product(grad, x, gain)


@oarlock.op
def no_gradient(x):
    return product(x, gain=2.0)


@oarlock.op
def half_gradient(x, y):
    return product(x, y)


@half_gradient.backward
def half_gradient_backward(grad, y):
    return product(grad, y), None


@oarlock.op
def square_and_double(x):
    """A None, and a backward op that reads a result."""
    return product(x, x), None, product(x, gain=2.0)


@square_and_double.backward
def square_and_double_backward(grad0, grad2, out2):
    total = oarlock.empty_like(grad0)
    add_products[(grad0.numel(),)](grad0, out2, grad2, total)
    return total


@triton.jit
def add_products(a, b, c, out):
    i = tl.program_id(0)
    tl.store(out + i, tl.load(a + i) * tl.load(b + i) + 2 * tl.load(c + i))


@oarlock.op
def multiples(x, *, gains: list[int]):
    return tuple(product(x, gain=gain * 1.0) for gain in gains)


@oarlock.op
def one_for_each_axis(x):
    return tuple(product(x, gain=axis + 2.0) for axis in range(x.ndim))


@oarlock.op(mutates=["total"])
def increase(total, *, by: float = 1.0):
    return product(total, shift=by, out=total)


@oarlock.op(mutates=["target"])
def copy_into(source, target=None):
    if target is not None:
        product(source, out=target)
    return product(source, gain=-1.0)


@oarlock.op
def echo(
    x,
    *,
    count: int = 0,
    real: float = 1.0,
    flag: bool = False,
    text: str = "",
    sizes: list[int] = (),
    maybe: int | None = None,
):
    """Shows what arrived. A kernel gets a float in 32 bits, so `real` is magnified first."""
    seen = (
        count - 2**40,
        (real - 1) * 2.0**40,
        1 / real,
        flag,
        text == 'é {} "\\',
        sum(sizes),
        -1 if maybe is None else maybe,
    )
    outputs = tuple(oarlock.empty((), "float32") for _ in seen)
    for output, value in zip(outputs, seen, strict=True):
        put[(1,)](output, value * 1.0)
    return outputs


@oarlock.op
def cloned(x):
    return x.clone()
