"""`oarlock.paddle.optimize`."""

import copy
import functools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oarlock.paddle
import paddle
import pytest
from oarlock.paddle import _layout
from paddle import nn
from paddle.static import InputSpec
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op
from paddle_models import predictor


def random_norm(*args, **options):
    random = paddle.ParamAttr(initializer=nn.initializer.Normal())
    return nn.GroupNorm(*args, weight_attr=random, bias_attr=random, **options)


class Doubled(nn.GroupNorm):
    def forward(self, x):
        return 2 * super().forward(x)


class Norms(nn.Layer):
    def __init__(self):
        super().__init__()
        shared, hooked = random_norm(2, 4, epsilon=0.1), nn.GroupNorm(2, 4, affine=False)
        hooked.register_forward_post_hook(lambda layer, inputs, output: output - 1)
        self.fused = nn.Sequential(shared, nn.Silu(), random_norm(2, 4, data_format="NHWC"), nn.Swish())
        self.unfused = nn.Sequential(hooked, nn.Silu(), Doubled(2, 4), nn.Silu(), shared, nn.ReLU())
        self.norm, self.silu = random_norm(2, 4), nn.Silu()

    def forward(self, x):
        return self.fused(x) + self.unfused(x) + self.norm(x) * self.silu(x)


def assert_close(got, want, tolerance=1e-5):
    np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=0, atol=tolerance * float(want.abs().max()))


def test_group_norms_are_swapped_with_the_same_results_gradients_and_state():
    paddle.seed(0)
    stock, model, x = Norms(), Norms(), paddle.randn([2, 4, 3, 4])
    before = dict(model.named_sublayers(remove_duplicate=False))
    replaced = oarlock.paddle.optimize(model)
    assert sorted(replaced) == ["fused.0", "fused.1", "fused.2", "fused.3", "norm", "unfused.0", "unfused.4"]
    assert all(layer is before[name] for name, layer in replaced.items())
    assert oarlock.paddle.optimize(model) == {}
    assert model.set_state_dict(stock.state_dict()) == ([], [])
    assert_close(model(x), stock(x))
    for layer in model, stock:
        layer(x).sin().sum().backward()
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, 1e-4)
    assert_close(model.to(dtype="float64")(x.astype("float64")), stock(x))


def linears():
    bias = paddle.ParamAttr(initializer=nn.initializer.Normal())
    return nn.Sequential(
        nn.Linear(24, 40, bias_attr=bias), nn.Tanh(), nn.Linear(40, 24, bias_attr=False), nn.Linear(24, 3)
    )


def test_quantized_layers_keep_the_state_dict_of_linear_ones(tmp_path):
    paddle.seed(0)
    stock, model, x = linears(), linears(), paddle.randn([2, 5, 24])
    assert oarlock.paddle.optimize(model) == {}
    assert sorted(oarlock.paddle.optimize(model, quantize=lambda name: name != "3")) == ["0", "2"]
    assert model.set_state_dict(stock.state_dict()) == ([], [])
    assert_close(model(x), stock(x), 0.02)

    # What it gives is what it computes with.
    paddle.save(model.state_dict(), str(tmp_path / "rounded.pdparams"))
    rounded = paddle.load(str(tmp_path / "rounded.pdparams"))
    assert list(rounded) == list(stock.state_dict())
    assert stock.set_state_dict(rounded) == ([], [])
    assert_close(model(x), stock(x))
    assert_close(copy.deepcopy(model)(x), stock(x))

    oarlock.paddle.save(model, tmp_path / "model", [InputSpec([2, 5, 24])], targets=["cpu:baseline"])
    assert_close(predictor(tmp_path / "model").run([x])[0], stock(x))


def test_a_quantized_layer_can_be_set_cast_and_moved(monkeypatch):
    # Before AVX-512, Paddle's `bfloat16()` would leave every layer as it is.
    monkeypatch.setattr(paddle.amp, "is_bfloat16_supported", lambda: True)
    stock, model, x = linears(), linears(), paddle.randn([2, 24])
    oarlock.paddle.optimize(model, quantize=True)
    for index, setter, *blocking in (0, "set_value"), (2, "copy_", True), (3, "set_value"):
        getattr(model[index].weight, setter)(stock[index].weight, *blocking)
        if stock[index].bias is not None:
            model[index].bias.set_value(stock[index].bias)
    assert_close(model.to(device="cpu")(x), stock(x), 0.03)
    for cast in (lambda it: it.to(dtype="bfloat16"), lambda it: it.bfloat16()):
        half = cast(copy.deepcopy(model))
        assert {value.dtype for value in half.state_dict().values()} == {paddle.bfloat16}
        assert_close(half[2:](model[:2](x).astype("bfloat16")).astype("float32"), stock(x), 0.05)


def test_what_cannot_be_optimized_is_refused():
    with pytest.raises(ValueError, match="Sequential"):
        oarlock.paddle.optimize(nn.GroupNorm(2, 4))
    with pytest.raises(TypeError, match="not function"):
        oarlock.paddle.optimize(linears)
    with pytest.raises(TypeError, match="quantize must be True, False or a function"):
        oarlock.paddle.optimize(linears(), quantize=["0"])


class InParts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(random_norm(2, 4), nn.Silu(), random_norm(1, 4), nn.Swish())

    def forward(self, x):
        modulated = self.layers[1:](self.layers[0](x) * 2 + 1)
        return self.layers(x) + modulated + self.layers[:3](x) + sum(layer(x) for layer in self.layers)


def test_a_fused_sequential_can_be_called_in_parts_hooked_and_edited(monkeypatch):
    paddle.seed(0)
    stock, x = InParts(), paddle.randn([2, 4, 5, 5])
    oarlock.paddle.optimize(model := copy.deepcopy(stock))
    activations, group_norm = [], oarlock.ops.group_norm
    with monkeypatch.context() as patch:
        patch.setattr(oarlock.ops, "group_norm", lambda *args: activations.append(args[-1]) or group_norm(*args))
        model.layers(x)
    assert activations == ["silu", "silu"]
    for full_graph in True, False:
        assert_close(paddle.jit.to_static(copy.deepcopy(model).layers, full_graph=full_graph)(x), stock.layers(x))
    for edit in (
        lambda layers: None,
        lambda layers: layers[0].register_forward_post_hook(lambda layer, inputs, output: output - 1),
        lambda layers: layers[2].register_forward_pre_hook(lambda layer, inputs: (inputs[0].sin(),)),
        lambda layers: layers[3].register_forward_pre_hook(lambda layer, inputs: (inputs[0] * 3,)),
        lambda layers: layers.insert(1, nn.Tanh()),
        lambda layers: layers.__setitem__(3, nn.ReLU()),
    ):
        ours, theirs = copy.deepcopy(model), copy.deepcopy(stock)
        edit(ours.layers), edit(theirs.layers)
        assert_close(ours(x), theirs(x))


WRITES = """
layer.weight.add_(delta)
layer.weight.scale_(-2).subtract_(delta)
layer.weight[:, :9] += delta[:, :9]
layer.weight[3].add_(9 * delta[3])
layer.weight.T.add_(delta.T)
layer.weight.detach().set_value(delta)
layer.weight.data.copy_(delta, True)
layer.weight.data = delta.clone()
paddle.assign(delta, layer.weight)
nn.initializer.Constant(2)(layer.weight)
nn.initializer.Assign(delta.numpy())(layer.weight)
layer.state_dict()["weight"].add_(delta)
layer.set_state_dict({"weight": delta, "bias": layer.bias})
weight = layer.weight; run(); weight.copy_(delta, True); run(); weight.add_(delta)
rows = paddle.reshape(layer.weight, [-1]); run(); rows.add_(delta.flatten())
weight = layer.weight.detach(); run(); layer.weight.add_(delta); weight.scale_(3)
weight = layer.weight; layer.to(dtype="float16"); layer.to(dtype="float32"); weight.add_(delta)
"""


@pytest.mark.parametrize("full_graph", [None, True, False])
def test_every_write_to_a_quantized_weight_counts(full_graph):
    paddle.seed(0)
    stock, x = nn.Sequential(nn.Linear(24, 40)), paddle.randn([5, 24])
    oarlock.paddle.optimize(model := copy.deepcopy(stock), quantize=True)
    if full_graph is not None:
        model = paddle.jit.to_static(model, full_graph=full_graph)
    with paddle.no_grad():
        for write in WRITES.strip().splitlines():
            delta, before = paddle.randn([24, 40]), model(x)
            for it in stock, model:
                names = {"layer": it[0], "run": lambda it=it: it(x), "delta": delta, "paddle": paddle, "nn": nn}
                exec(write, names)
            assert not model(x).allclose(before), write
            assert_close(model(x), stock(x), 0.04)
            names.clear()


def test_reading_a_quantized_weight_changes_nothing_and_keeps_no_memory(tmp_path):
    for dtype in "float32", "bfloat16":
        model, x = linears()[2:].to(dtype=dtype), paddle.randn([2, 40]).astype(dtype)
        oarlock.paddle.optimize(model, quantize=True)
        before, copies = model(x).numpy(), [weakref.ref(it) for it in model.state_dict().values() if it.ndim == 2]
        np.testing.assert_allclose(model(x).numpy(), before, atol=1e-6)
        assert [it() for it in copies] == [None] * 2 and not model[0]._quantized.is_lent

    model, x = nn.Sequential(nn.Linear(24, 3)), paddle.ones([1, 24])
    oarlock.paddle.optimize(model, quantize=True)
    model[0].weight.fill_(1)
    assert_close(copy.deepcopy(model)(x), paddle.full([1, 3], 24.0))
    model[0].weight.fill_(2)
    oarlock.paddle.save(model, tmp_path / "model", [InputSpec([1, 24])], targets=["cpu:baseline"])
    assert_close(predictor(tmp_path / "model").run([x])[0], paddle.full([1, 3], 48.0))


class Entangled(nn.Layer):
    def __init__(self):
        super().__init__()
        self.free, self.tied, self.table = nn.Linear(8, 8), nn.Linear(8, 8), nn.Embedding(8, 8)
        self.again, self.table.weight = self.free, self.tied.weight
        self.listed = [self.add_sublayer("in_a_list", nn.Linear(8, 8))]
        captured = self.add_sublayer("in_a_closure", nn.Linear(8, 8))
        self.function = lambda x: captured(x)
        self.free.register_buffer("gain", paddle.ones([]))
        self.free.note = "kept"

    def forward(self, x):
        return self.function(self.listed[0](self.tied(self.again(self.free(x))))) + self.table(paddle.arange(2))


def test_weights_that_the_model_reaches_in_two_ways_stay_one():
    paddle.seed(0)
    stock, model, x = Entangled(), Entangled(), paddle.randn([2, 8])
    assert oarlock.paddle.optimize(model, quantize=lambda name: name != "again") == {}
    assert sorted(oarlock.paddle.optimize(model, quantize=True)) == ["again", "free"]
    assert model.again is model.free and isinstance(model.free, nn.Linear) and model.free.note == "kept"
    assert list(model.state_dict()) == list(stock.state_dict())
    assert model.set_state_dict(stock.state_dict()) == ([], [])
    assert_close(model(x), stock(x), 0.02)

    for it in stock, model:
        it.free.weight = it.tied.weight
        it.table.weight.set_value(paddle.eye(8))
    assert list(model.state_dict()) == list(stock.state_dict())
    assert_close(model(x), stock(x))


class UNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2D(3, 8, 3, padding=1), nn.Conv2D(16, 2, (3, 1), stride=2, padding=[1, 0])
        self.block = nn.Sequential(random_norm(2, 8), nn.Silu(), nn.Conv2D(8, 8, 3, padding="SAME", groups=2))
        self.norm, self.joined, self.time = random_norm(4, 8), random_norm(4, 16), self.create_parameter([1, 8, 1, 1])

    def forward(self, x):
        x = self.first(x)
        h = nn.functional.silu(self.norm(self.block(x) + self.time))
        return self.last(self.joined(paddle.concat([(x + h) / 1.5, x], axis=1)))


def on_its_own_thread(test):
    """Once a thread has run an NHWC graph on the CPU, Paddle's oneDNN kernels take all its later models for NHWC."""

    @functools.wraps(test)
    def run(**fixtures):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(test, **fixtures).result()

    return run


class Awkward(UNet):
    def forward(self, x):
        x = self.first(x)
        doubled = x * 2
        x[:, 0] = 1
        rows = self.norm(x + paddle.arange(8.0)) + self.norm(paddle.concat([x, x], axis=2))[:, :, 4:12]
        h = self.block(doubled)
        h[:, 1] = h[:, 2]
        if x.mean() > -9:
            h = self.block(h + doubled)
        return self.norm(h * rows) + self.norm(doubled.detach() + h)


@pytest.mark.parametrize("kind", [UNet, Awkward])
@on_its_own_thread
def test_a_graph_stays_channels_last_between_convolutions_and_norms(kind, tmp_path, monkeypatch):
    paddle.seed(0)
    stock, x = kind(), paddle.randn([2, 3, 8, 8])
    assert "first" in oarlock.paddle.optimize(copy.deepcopy(stock).to(dtype="float16"))
    assert "first" not in oarlock.paddle.optimize(copy.deepcopy(stock))
    monkeypatch.setattr(_layout, "DTYPES", [paddle.float32])  # The CPU has no float16 convolution.
    oarlock.paddle.optimize(model := copy.deepcopy(stock))
    assert_close(model(x), stock(x), 1e-4)
    # Paddle's own graphs and dygraph differ in the gradient of a tensor that was written to.
    static, theirs = (paddle.jit.to_static(copy.deepcopy(it), full_graph=True) for it in (model, stock))
    for layer in static, theirs:
        layer(x).sin().sum().backward()
    assert_close(static(x), stock(x), 1e-4)
    assert_close(static.first.weight.grad, theirs.first.weight.grad, 1e-3)
    if kind is UNet:
        oarlock.paddle.save(model, tmp_path / "model", [InputSpec([2, 3, 8, 8])], targets=["cpu:baseline"])
        load_op_meta_info_and_register_op(str(tmp_path / "model_package.so"))
        loaded = paddle.jit.load(str(tmp_path / "model"))
        assert_close(loaded(x), stock(x), 1e-4)
        operators = loaded.program().global_block().ops
        transposed = [it.operand_source(0).shape for it in operators if it.name() == "pd_op.transpose"]
        assert transposed == [[2, 3, 8, 8], [1, 8, 1, 1], [2, 4, 4, 2]]
