"""`oarlock.paddle.optimize`."""

import copy

import numpy as np
import oarlock.paddle
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec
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
    for index, setter in (0, "set_value"), (2, "copy_"), (3, "set_value"):
        getattr(model[index].weight, setter)(stock[index].weight)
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
