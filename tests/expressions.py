"""Expressions that a wrapper for PyTorch may hold, and the check that an op gives them the same values."""

import re

import numpy as np
import oarlock

X = np.linspace(-3, 4, 24, dtype="f").reshape(4, 6)
Y = np.arange(1, 7, dtype="i4")

# Each group is one op. `x` and `y` are the two above, and `n` is 4, but symbolic.
TORCH = {
    "allocation": """
        torch.zeros(n, n + 1); torch.ones((2, n), dtype=torch.int16, device=x.device); torch.full((n,), n / 8)
        torch.full([2], n); torch.arange(n); torch.arange(1, n, 0.5); torch.arange(n, -3, -2, dtype=torch.int32)
        torch.zeros_like(x.T); torch.ones_like(x[:, ::2].T, dtype=torch.bool); torch.full_like(y, 2.7)
        torch.zeros_like(x.T, memory_format=torch.contiguous_format); x.new_zeros(n, 2); y.new_ones([n])
        x.new_full((2,), n); x.new_empty(n, 3).fill_(1); torch.empty_strided((n, 2), (1, n)).zero_()
        torch.tensor([[1, n], [3, 4]]); torch.tensor(0.5, device=x.device); torch.zeros(size=(n,))
        torch.zeros_like(x.view(2, 2, 6).permute(2, 0, 1)[::2]); torch.zeros_like(y.expand(n, 6))
        x.new_tensor(range(n)); torch.tensor(range(300, n, -3)); torch.tensor(range(n, 2), dtype=torch.int8)
    """,
    "views": """
        y.expand(n, -1); x[:, :1].expand_as(x); x.chunk(4, 1); x.chunk(2); x.split(4, dim=-1); x.split([1, n - 1])
        x.unbind(1); x.narrow(1, -4, 3); x.view(torch.int32); x.view(torch.uint8)[1]; x.view(torch.int64)
        x.view_as(x.T); x.T.unflatten(0, (2, -1)); x.detach().mT; x[:, :4].view(4, 2, 2); x.T.reshape(3, 2, n)
        x.T.reshape(-1); x[:, ::2].flatten(); x.T.unsqueeze(1); x.select(1, 2); x[None].movedim(0, -1)
        torch.transpose(x, 0, 1); torch.reshape(x, (n, 2, 3)); x.clone().as_strided((2, 2), (7, 2)); x[n - 1, 1:]
    """,
    "copies": """
        x.T.clone(); x.T.to(torch.float16); x.to(y); y.float(); x.bool(); x.to(x.device, torch.float64)
        x.to(torch.float8_e5m2).float(); x.T.contiguous(); x.clone().copy_(y); x.clone().T[1:].fill_(n)
        torch.cat([x, y[None]]); torch.cat((x.T, x.T), dim=1); torch.stack([x, -x], 1); y.repeat(2, 2)
        x.flip([-1]); x.T[1:].flip(0, 1)
        x.repeat_interleave(2, dim=0); torch.nn.functional.pad(x, (1, 2, 0, n), value=3.0); assigned(x.clone(), y)
    """,
    "arithmetic": """
        x + y; 1 - x.T; x * n; y / 4; -y // n; -y % n; y * 0.5; x.half() * 1.1; x.half() + x; x ** 2; x.abs() ** 0.3
        (x > 0) & (y != 3); ~(x <= y); x.clone().mul_(y).add_(x, alpha=2); torch.where(x > 0, x, 0.5); y.sqrt()
        x.clamp(-1, n / 2); x.masked_fill(y > 3, -torch.inf); x.exp().log(); x.sigmoid(); x.tanh(); x.T * x.T
        torch.add(x, 1, out=torch.empty_like(x)); y * x.sum(); x.half() == 0.1; torch.maximum(x, y); x.double() / 3
    """,
    "reductions": """
        x.sum(); x.sum(0); x.T.sum(dim=-1, keepdim=True); y.sum(); (x > 0).sum(1); x.half().sum(1, dtype=torch.float32)
        x.view(2, 2, 6).sum((0, 2)); x.mean(1); x.amax(0); y.min(); (x > 3).any(1); (x > -3).all(); x.cumsum(0)
        y.cumsum(-1); x.abs().repeat(20, 400).sum(0); y.repeat(400).cumsum(0); x[:0].sum(0)
    """,
    "products": """
        x @ x.T; x[0] @ x.T; x.view(2, 2, 6) @ x[1]; torch.matmul(x.view(2, 1, 2, 6), x.T.expand(3, 6, 4))
        torch.nn.functional.linear(x.view(2, 2, 6), x, x[:, 0]); torch.addmm(x / 0, x[:, :n], x, beta=0, alpha=2)
        torch.einsum("b...i,bj->ji...", x.view(2, 2, 6), x[:2]).contiguous()
        y.float().repeat(70, 7) @ y.float().repeat(66, 7).T
        x[y - 3]; x[..., y.view(2, 3) - 1]; x.index_select(1, y - 1); x.logsumexp(1); x.softmax(0); x.relu()
    """,
    "queries": """
        isinstance(x, torch.Tensor); torch.is_tensor(x); isinstance(x, paddle.Tensor); isinstance(x + 1, torch.Tensor)
        x.dtype is torch.float32; {torch.float32: 1}[x.dtype]; str(y.dtype); x.dtype == "float32"; x.dtype.is_signed
        x.device == torch.device("cpu"); x.device.type; x.is_cuda; torch.finfo(x.dtype).max; x.size(); x.size(-1)
        x.shape == [4, 6]; x.is_floating_point(); x.to(x.dtype) is x; x.nbytes; len(x); hasattr(x, "is_cuda")
        all(map(torch.is_tensor, [x, y])); isinstance(x, np.ndarray); x.T.is_contiguous()
        x.data_ptr() == x.T.data_ptr(); x.data_ptr() != x[1].data_ptr(); x.data_ptr() == x.clone().data_ptr()
    """,
}


def assigned(x, y):
    x[0] = y
    x[1:, 2] = 7
    x[2] += x[1]
    return x


def described(value):
    """With its strides, which a result itself would lose."""
    if isinstance(value, tuple | list) and not isinstance(value[0], int):
        return [described(item) for item in value]
    if not hasattr(value, "stride"):
        return list(value) if isinstance(value, tuple | list) else value + 0 if hasattr(value, "imag") else value
    return value, [step for size, step in zip(value.shape, value.stride(), strict=True) if size > 1]


def assert_same(got, want, source):
    if isinstance(want, tuple | list):
        assert (type(got), len(got)) == (type(want), len(want)), source
        for pair in zip(got, want, strict=True):
            assert_same(*pair, source)
    elif hasattr(want, "numpy"):
        tolerance = 1e-3 if "float16" in str(want.dtype) else 1e-6
        got = got if isinstance(got, np.ndarray) else got.cpu().numpy()
        np.testing.assert_allclose(got, want.cpu().numpy(), rtol=tolerance, atol=1e-6, err_msg=source, strict=True)
    else:
        assert got == want, source


def check(text, scope, plain, passed):
    """`plain` and `passed` make the plain call's tensors and the op's. The first expression sets the dialect."""
    sources = [it.strip() for it in re.split("[;\n]", text) if it.strip()]
    source = f"lambda x, y, n: [{', '.join(f'described({it})' for it in sources)}]"
    function = eval(source, scope | {"described": described, "assigned": assigned})
    results = oarlock.op(function)(passed(X), passed(Y), 4), function(plain(X), plain(Y), 4)
    for source, got, want in zip(sources, *results, strict=True):
        assert_same(got, want, source)
