"""`oarlock.torch.optimize` changes a model's speed, and nothing that it computes."""

import copy
import functools
import pickle

import oarlock.torch
import pytest
import torch
from oarlock import ops
from oarlock.torch import _fusion
from torch import nn
from torch._inductor import compile_fx, config
from torch.nn import functional


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.group = nn.Conv2d(8, 16, 1), nn.GroupNorm(4, 16)
        self.layer, self.rms = nn.LayerNorm(16), nn.RMSNorm(16)
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        tokens = functional.silu(self.group(self.conv(x))).flatten(2).transpose(1, 2)
        return self.rms(self.layer(tokens))


def pair(make=Block):
    torch.manual_seed(0)
    plain = make()
    ours = copy.deepcopy(plain)
    oarlock.torch.optimize(ours)
    return plain, ours


def images(memory_format=torch.channels_last):
    return torch.randn(2, 8, 31, 35).contiguous(memory_format=memory_format)


@pytest.fixture(autouse=True)
def no_pass_is_left():
    with config.patch(pre_grad_custom_pass=None):
        yield


@pytest.fixture
def calls(monkeypatch):
    """The names of the ops that layers and passes have called."""
    names = []

    def spy(op, *args, **kwargs):
        names.append(f"{op.name} silu" if kwargs.get("activation") else op.name)
        return op(*args, **kwargs)

    for op in ops.group_norm, ops.layer_norm, ops.rms_norm, ops.attention:
        monkeypatch.setattr(ops, op.name, functools.partial(spy, op))
    return names


@pytest.fixture
def passed(calls):
    """Runs a model's graph after the passes that come before autograd, which takes no C++ compiler."""

    def backend(graph, inputs):
        graph = compile_fx.run_pre_grad_passes(graph, inputs)
        calls.clear()
        return graph

    def run(model, *inputs, **options):
        torch.compiler.reset()
        with torch.no_grad():
            got = torch.compile(model, backend=backend, fullgraph=True, **options)(*inputs)
        return got, list(calls)

    return run


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_eager_inference_uses_our_norms(calls, memory_format):
    (plain, ours), x = pair(), images(memory_format)
    with torch.no_grad():
        torch.testing.assert_close(ours(x), plain(x), check_stride=True)
        assert calls == ["group_norm", "layer_norm", "rms_norm"]
        assert ours.group(ours.conv(x)).is_contiguous(memory_format=memory_format)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rms_norms_default_epsilon(calls, dtype):
    plain, ours = pair(lambda: nn.RMSNorm(16, dtype=dtype))
    x = torch.randn(3000, 16, dtype=dtype) * 3e-4
    with torch.no_grad():
        torch.testing.assert_close(ours(x), plain(x))
    assert calls == ["rms_norm"]


def test_state_hooks_and_copies_stay(calls):
    model, seen = Block(), []
    before = dict(model.state_dict(keep_vars=True))
    model.group.register_forward_hook(lambda *_: seen.append(1))
    assert list(oarlock.torch.optimize(model)) == ["group", "layer", "rms"]
    assert oarlock.torch.optimize(model) == {}
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before) and all(after[name] is before[name] for name in before)
    with torch.no_grad():
        model(images())
        assert seen == [1]
        (plain, ours), x = pair(), images()
        torch.testing.assert_close(pickle.loads(pickle.dumps(ours))(x), plain(x))
    assert calls.count("group_norm") == 2


def test_layers_that_may_compute_something_else_are_left():
    class Shifted(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x) + 1

    patched = nn.LayerNorm(4)
    patched.forward = lambda x: x
    assert oarlock.torch.optimize(nn.Sequential(Shifted(4), patched)) == {}
    with pytest.raises(TypeError, match=r"expected a torch\.nn\.Module, not dict"):
        oarlock.torch.optimize({})


def second_derivative(model, x):
    (slope,) = torch.autograd.grad(model(x.requires_grad_()).sin().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), list(model.parameters()))


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return model(x)


USES = {
    "second derivative": torch.enable_grad()(second_derivative),
    "autocast": under_autocast,
    "float64": lambda model, x: model.double()(x.double()),
    "empty": lambda model, x: model(x[:0]),
    "meta": lambda model, x: model.to("meta")(x.to("meta")).shape,
    "jvp": lambda model, x: torch.func.jvp(model, (x.contiguous(),), (x.contiguous(),)),
    "vmap": lambda model, x: torch.vmap(model)(x.contiguous()[:, None]),
    "script": lambda model, x: torch.jit._script.script(model)(x),
    "trace": lambda model, x: torch.jit._trace.trace(model, x, check_trace=False)(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module()(x),
}


@pytest.mark.parametrize("use", USES)
def test_every_other_use_is_pytorchs_own(calls, use):
    (plain, ours), x = pair(), images()
    with torch.no_grad():
        torch.testing.assert_close(USES[use](ours, x.clone()), USES[use](plain, x.clone()), rtol=0, atol=0)
    assert calls == []


def test_a_wrong_width_is_still_an_error():
    _, ours = pair(lambda: nn.LayerNorm(16, elementwise_affine=False))
    with pytest.raises(RuntimeError, match="normalized_shape"):
        ours(torch.ones(9000, 8))


class Around(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.norm, self.use = nn.GroupNorm(2, 8), use

    def forward(self, x):
        return self.use(self.norm(x))


@pytest.mark.parametrize(
    ("use", "op"),
    [
        (nn.SiLU(), "group_norm silu"),
        (nn.SiLU(inplace=True), "group_norm silu"),
        (lambda y: functional.silu(y) + y, "group_norm"),
        (lambda y: functional.silu(y.mul_(2)), "group_norm"),
        (lambda y: (functional.silu(y), y), "group_norm"),
    ],
)
def test_silu_is_fused_if_it_is_the_only_user(passed, use, op):
    (plain, ours), x = pair(lambda: Around(use)), images()
    got, called = passed(ours, x)
    torch.testing.assert_close(got, plain(x), check_stride=True)
    assert called == [op]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16)

    def forward(self, q, k, v, options):
        k = self.norm(k)
        return functional.scaled_dot_product_attention(q, k, v, **options)


def heads(count=4, tokens=9, dim=16, batch=2):
    return torch.randn(batch, count, tokens, dim)


def interleaved(tokens):
    return torch.randn(2, tokens, 4, 16).transpose(1, 2)


ATTENTION = {
    "plain": (lambda: (heads(), heads(tokens=5), heads(tokens=5), {"scale": 0.3}), True),
    "tokens first": (lambda: (interleaved(9), interleaved(7), interleaved(7), {}), True),
    "causal": (lambda: (heads(), heads(2), heads(2), {"is_causal": True, "enable_gqa": True}), True),
    "causal, more keys": (lambda: (heads(tokens=3), heads(), heads(), {"is_causal": True}), False),
    "mask": (lambda: (heads(), heads(), heads(), {"attn_mask": torch.randn(9, 9)}), False),
    "wider values": (lambda: (heads(), heads(), heads(dim=24), {}), False),
    "broadcast batch": (lambda: (heads(), heads(batch=1), heads(batch=1), {}), False),
    "broadcast queries": (lambda: (heads(1), heads(), heads(), {}), False),
    "no keys": (lambda: (heads(), heads(tokens=0), heads(tokens=0), {}), False),
}


@pytest.mark.parametrize("case", ATTENTION)
def test_attention_is_replaced_where_it_means_the_same(passed, monkeypatch, case):
    monkeypatch.setattr(_fusion, "_attention_pays", lambda q: True)
    (plain, ours), (make, is_replaced) = pair(Attention), ATTENTION[case]
    inputs = make()
    got, called = passed(ours, *inputs)
    torch.testing.assert_close(got, plain(*inputs), check_stride=True)
    assert called == ["attention"] * is_replaced


def test_attention_after_a_node_that_inductor_has_made(passed, monkeypatch):
    class Joined(Attention):
        def forward(self, q, k, v):
            return super().forward(torch.cat([q, q], 2).tanh(), k, v, {})

    monkeypatch.setattr(_fusion, "_attention_pays", lambda q: True)
    (plain, ours), inputs = pair(Joined), (heads(), heads(), heads())
    torch.testing.assert_close(passed(ours, *inputs)[0], plain(*inputs))


def test_other_graphs_and_passes_are_left_alone(passed, monkeypatch):
    (plain, ours), inputs, seen = pair(Attention), (heads(), heads(), heads(), {}), []
    config.pre_grad_custom_pass = seen.append
    assert passed(ours, *inputs)[1] == []  # On a CPU ours is no faster.
    monkeypatch.setattr(_fusion, "_attention_pays", lambda q: True)
    assert passed(ours, *inputs)[1] == ["attention"] and passed(plain, *inputs)[1] == []
    assert len(seen) == 3


def test_inductor_runs_the_fused_op():
    (plain, ours), x = pair(lambda: Around(nn.SiLU())), images()
    with torch.no_grad():
        got, (code,) = torch._inductor.utils.run_and_get_code(torch.compile(ours, fullgraph=True, dynamic=True), x)
    torch.testing.assert_close(got, plain(x))
    assert "oarlock.group_norm" in code and "'silu'" in code
