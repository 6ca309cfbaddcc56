"""The Python forms of `oarlock optimize`, and what it refuses."""

import json
import shutil

import blocks
import numpy as np
import oarlock.paddle
import paddle
import pytest
from oarlock.paddle import optimize
from oarlock.paddle._optimizer import ModelError
from paddle import nn
from paddle.static import InputSpec
from saved_models import DYNAMIC, HOST, STATIC, assert_same, predictor, run, save


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    chain = [(blocks.rms_norm, {}), (blocks.feed_forward, {})]
    return save(tmp_path_factory.mktemp("old") / "model", [chain])


def damaged_graph(model):
    graph = json.loads(model.with_suffix(".json").read_text())
    del graph["program"]["regions"][0]["blocks"][0]["ops"][0]
    model.with_suffix(".json").write_text(json.dumps(graph))


def changed(suffix, change):
    return lambda model: model.with_suffix(suffix).write_bytes(change(model.with_suffix(suffix).read_bytes()))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model: model.with_suffix(".json").rename(model.with_suffix(".pdmodel")), "format of Paddle 2"),
        (lambda model: model.with_suffix(".json").unlink(), "model.json is missing"),
        (lambda model: model.with_suffix(".pdiparams").unlink(), "model.pdiparams is missing"),
        (changed(".json", lambda data: data[:500]), "model.json is damaged"),
        (changed(".json", lambda data: b'{"hidden_size": 8}'), "not a graph that Paddle saved"),
        (damaged_graph, "model.json is damaged"),
        (changed(".pdiparams", lambda data: data[:-2]), "cut short"),
        (changed(".pdiparams", lambda data: data + data), "more weights than the graph"),
        (changed(".pdiparams", lambda data: b"version https://git-lfs" + data), "damaged"),
    ],
)
def test_a_model_that_cannot_be_read(saved, spoil, message, tmp_path):
    model = shutil.copytree(saved.parent, tmp_path / "old") / "model"
    spoil(model)
    with pytest.raises(ModelError, match=message):
        optimize(model, tmp_path / "new")
    assert [it.name for it in tmp_path.iterdir()] == ["old"]


def test_bad_arguments(saved, tmp_path):
    (tmp_path / "link").symlink_to(saved.parent)
    for output in saved, saved.parent, f"{saved}.json", tmp_path / "link/model":
        with pytest.raises(ModelError, match="is the model itself"):
            optimize(saved, output)
    for options, message in (
        ({"inputs": {"x": np.ones(3)}}, "inputs are tokens, and those given are x"),
        ({"inputs": {"tokens": np.ones(3)}}, r"tokens is float32\[2, 19, 48\], not float64\[3\]"),
        ({"inputs": f"{saved}.json"}, "must be from numpy.savez"),
        ({"targets": ["gpu"]}, "unknown target 'gpu'"),
        ({"quantize": "int4"}, "quantize must be"),
    ):
        with pytest.raises(ValueError, match=message):
            optimize(saved, tmp_path / "new", **options)


def test_nothing_to_gain(tmp_path):
    old = save(tmp_path / "old", [[(blocks.convolution, {"kind": "grouped"})]])
    assert str(optimize(old, tmp_path / "new", check=False)).startswith("Nothing to gain")
    assert_same(tmp_path / "new", old, STATIC)


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(blocks.WIDTH, 8)

    def forward(self, tokens):
        return self.lstm(tokens)[0]


def test_a_recurrent_layer_has_a_parameter_that_is_not_stored(tmp_path):
    paddle.jit.save(Recurrent(), str(tmp_path / "old"), [InputSpec(DYNAMIC["tokens"], name="tokens")])
    optimize(tmp_path / "old", tmp_path / "new", targets=HOST, check=False)
    assert_same(tmp_path / "new", tmp_path / "old", STATIC)


class Faults(nn.Layer):
    """The default predictor gets each of these wrong, or cannot run it."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(blocks.CHANNELS, 4, 1), nn.LayerNorm([22, 19])

    def forward(self, images):
        y = self.conv(images).reshape([0, 4, 418]) * 0.5
        resized = [nn.functional.interpolate(images, scale_factor=it) for it in (2, 1.5)]
        smooth = nn.functional.interpolate(images, [13, 9], mode="bilinear", align_corners=True)
        spread = (y - y.mean(-1, keepdim=True)) ** 2, (y - y.mean(-1, keepdim=True)) * 3
        broadcast = y + paddle.matmul(y[:, :1], y[0].T @ y[0] / 418)
        return paddle.concat([y.cos(), y.sin(), *spread, broadcast]), *resized, smooth, self.norm(images)


def test_save_is_right_in_the_default_predictor_and_can_be_trained(tmp_path):
    layer, spec = Faults(), [InputSpec([None, *STATIC["images"][1:]], "float32", "images")]
    paddle.jit.save(layer, str(tmp_path / "old"), spec)
    oarlock.paddle.save(layer, tmp_path / "new", spec)
    assert_same(tmp_path / "new", tmp_path / "old", STATIC)
    gradients = []
    for model in layer, paddle.jit.load(str(tmp_path / "new")):
        model.train()
        images = paddle.to_tensor(
            np.random.default_rng(0).standard_normal(STATIC["images"], np.float32), stop_gradient=False
        )
        sum(it.tanh().sum() for it in model(images)).backward()
        gradients.append(images.grad.numpy())
    np.testing.assert_allclose(*gradients, atol=1e-4)


def test_save_with_int8_weights(tmp_path):
    layer = nn.Sequential(nn.Linear(blocks.WIDTH, 400), nn.GELU(), nn.Linear(400, 8))
    report = oarlock.paddle.save(
        layer, tmp_path / "new", [InputSpec(DYNAMIC["tokens"], name="tokens")], quantize=True, targets=HOST
    )
    assert report.replacements == {"linear layer with int8 weights": 1, "linear layer": 1}
    assert report.error < 1e-5 < report.error_of_rounding < 0.02
    [got] = run(predictor(tmp_path / "new"), STATIC).values()
    want = layer(paddle.to_tensor(np.random.default_rng(1).standard_normal(STATIC["tokens"], np.float32))).numpy()
    assert np.abs(got - want).max() < 0.02 * np.abs(want).max()


def test_the_inference_decorator(tmp_path, monkeypatch):
    monkeypatch.setattr(oarlock.paddle._save, "default_targets", lambda: HOST)
    monkeypatch.setenv("TRITON_KERNEL_CACHE_DIR", "")  # Paddle sets it.

    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(8, 8), nn.GELU())

        @oarlock.paddle.inference(save_model_dir=str(tmp_path), check=False)
        def forward(self, x):
            return self.layers(x)

    model = Model()
    for rows in 3, 5:
        x = paddle.randn([rows, 8])
        np.testing.assert_allclose(model(x).numpy(), model.layers(x).numpy(), atol=1e-5)
    assert "oarlock_linear" in (tmp_path / "forward/infer.json").read_text()


def test_optimize_of_a_layer_says_what_it_skipped(caplog):
    replaced = optimize(nn.Sequential(nn.GroupNorm(2, 4), nn.Linear(4, 4), nn.LayerNorm(4)))
    assert (list(replaced), list(replaced.skipped)) == (["0"], ["1", "2"])
    assert "skipped 1, as a float Linear is fused only in a saved model" in caplog.text
