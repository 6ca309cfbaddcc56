"""An autograd function's `backward` becomes the gradient of the op that applies it."""

import numpy as np
import oarlock
import paddle
import pytest
import torch
import triton
import triton.language as tl

X, W = np.linspace(0.5, 3, 12, dtype="f").reshape(3, 4), np.arange(1, 5, dtype="f")


@triton.jit
def product_kernel(a, b, out, gain, count):
    at = tl.arange(0, 64)
    tl.store(out + at, gain * tl.load(a + at, at < count) * tl.load(b + at, at < count), at < count)


def product(a, b, out, gain):
    product_kernel[(1,)](a, b, out, gain, int(a.numel()))
    return out


class Square(torch.autograd.Function):
    """Its gradient is wrong on purpose, so that no other could pass for it, and is written over its input."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, x, gain=1.0):
        assert not torch.is_grad_enabled()
        ctx.save_for_backward(x := x.contiguous())
        ctx.gain = gain
        return product(x, x, torch.empty_like(x), gain)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        grad = grad.clone(memory_format=torch.contiguous_format)
        return product(grad, ctx.saved_tensors[0], grad, 3 * ctx.gain), None


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.view_as(x), x * 2, x > 1

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_non_differentiable(output[2])

    @staticmethod
    def backward(ctx, same, twice, _):
        return twice - same


class PaddleSquare(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, gain, x):
        ctx.save_for_backward(x)
        ctx.gain = gain
        return product(x, x, paddle.empty_like(x), gain)

    @staticmethod
    def backward(ctx, grad):
        return product(grad.contiguous(), ctx.saved_tensor()[0], paddle.empty_like(grad), 3 * ctx.gain)


square = Square.apply


@torch.library.triton_op("test_op_autograd_functions::times", mutates_args=())
def times(x: torch.Tensor, y: torch.Tensor, gain: float = 2.0) -> torch.Tensor:
    torch.library.wrap_triton(product_kernel)[(1,)](x, y, out := torch.empty(x.shape), gain, x.numel())
    return out


times.register_autograd(
    lambda ctx, grad: (grad * ctx.saved_tensors[0], grad, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
)
halved = torch.compile(lambda x: x / 2, backend="eager")


def unrecorded(x, w):
    with torch.no_grad():
        constant = Square.apply(x) * 2
    return Square.apply(x) + constant * w


WRAPPERS = [
    lambda x, w: Square.apply(x, 2.0) * w,
    lambda x, w: square(square(x.T.double() / w[:, None]).reshape(-1)[2:]).sum(),
    lambda x, w: Square.apply(torch.cat([x[:, ::2], w.expand(3, 4)], 1)).mean(0) + x.detach().sum(),
    lambda x, w: (x * w, 3, *Reverse.apply(x)),
    lambda x, w: Reverse.apply(x)[0] * x + w,
    unrecorded,
    lambda x, w: times(x, halved(x)) @ torch.nn.functional.linear(x.T, x.T, w),
]


def gradients(function, framework):
    if framework is torch:
        inputs = [torch.tensor(it, requires_grad=True) for it in (X, W)]
    else:
        inputs = [paddle.to_tensor(it, stop_gradient=False) for it in (X, W)]
    results = function(*inputs)
    results = [
        it for it in (results if isinstance(results, tuple) else [results]) if "float" in str(getattr(it, "dtype", ""))
    ]
    sum((it * it.detach()).sum() for it in results).backward()
    assert inputs[0].tolist() == X.tolist()
    return [it.detach().numpy() for it in (*results, *(it.grad for it in inputs))]


@pytest.mark.parametrize(
    "wrapper", [*WRAPPERS, lambda x, w: PaddleSquare.apply(2.0, x * w)], ids=lambda it: it.__code__.co_firstlineno
)
def test_gradients_are_the_plain_calls(wrapper):
    op, want = oarlock.op(wrapper), gradients(wrapper, torch if wrapper in WRAPPERS else paddle)
    for framework in paddle, torch:
        for pair in zip(gradients(op, framework), want, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-5, strict=True)


def test_in_a_bundle_and_in_graphs(tmp_path, mode):
    oarlock.export(oarlock.op(square), tmp_path / "op.oar", examples=[(X, 2.0)], targets=["cpu:baseline"])
    for op in oarlock.op(square), oarlock.load(tmp_path / "op.oar"):

        def model(x):
            return op(x, gain=2.0)  # noqa: B023

        mode(model)(x := paddle.to_tensor(X, stop_gradient=False)).sum().backward()
        np.testing.assert_allclose(x.grad.numpy(), 6 * X)


def test_under_torch_compile():
    op = oarlock.op(square)
    torch.compile(lambda x: op(x), fullgraph=True, backend="aot_eager")(
        x := torch.tensor(X, requires_grad=True)
    ).sum().backward()
    np.testing.assert_allclose(x.grad, 3 * X)


def test_a_custom_op_and_a_module_are_functions_too():
    assert (oarlock.op(times)(X, X, gain=3.0) == 3 * X * X).all() and oarlock.op(times).name == "times"
    assert (oarlock.op(torch.nn.ReLU())(1 - X) == np.maximum(1 - X, 0)).all()


class Sorted(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: grad.sort().values)


@pytest.mark.parametrize(
    ("wrapper", "problem"),
    [
        (lambda x: Sorted.apply(x), "`sort` cannot be traced"),
        (lambda x: product(x, square(x), torch.empty_like(x), 1.0), "through a launch"),
        (lambda x: square(x).mul_(2), "through a write in place"),
        (lambda x: square(x).amax(), "through maximum"),
    ],
    ids=lambda it: "",
)
def test_a_gradient_that_cannot_be_traced_is_an_error_only_when_it_is_needed(wrapper, problem, tmp_path):
    op = oarlock.op(wrapper)
    y = op(x := torch.tensor(X, requires_grad=True))
    torch.testing.assert_close(y, wrapper(x))
    with pytest.raises(oarlock.TraceError, match=problem):
        y.sum().backward()
    with pytest.warns(UserWarning, match=f"no gradients.*{problem}"):
        oarlock.export(op, tmp_path / "op.oar", examples=[(X,)], targets=["cpu:baseline"])
    np.testing.assert_array_equal(oarlock.load(tmp_path / "op.oar")(X), y.detach())
