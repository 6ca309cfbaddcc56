"""Saved Paddle models. tests/integration/paddle runs them with no Oarlock, and with no Python."""

import shutil
from pathlib import Path

import numpy as np
import oarlock
import oarlock.paddle
import paddle
import paddle_ops as ops
import pytest
import triton
import triton.language as tl
from oarlock.paddle import _save, _shim
from paddle import nn
from paddle.static import InputSpec
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op
from paddle_models import ANY_IMAGES, IMAGE_SHAPES, TritonNorm, convolutions, predictor

ANY_ROWS = [InputSpec([None, None], "float32")]
SAMPLE = Path(__file__).parents[1] / "stored/paddle-1"


class Calling(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = self.create_parameter([1], default_initializer=nn.initializer.Constant(1))

    def forward(self, x):
        return self.function(x * self.weight)


def save(layer, path, input_spec=ANY_ROWS, **options):
    """One level of CPU is a third of the work."""
    oarlock.paddle.save(layer, path, input_spec, targets=["cpu:baseline"], **options)
    return path


def predict(path, x):
    return [output.numpy() for output in predictor(path).run([paddle.to_tensor(x)])]


def rows(*shape):
    return np.random.default_rng().normal(size=shape).astype(np.float32)


def assert_matches_paddles_layers(run):
    stock = convolutions(nn.GroupNorm)
    for images in map(paddle.randn, IMAGE_SHAPES):
        np.testing.assert_allclose(run(images).numpy(), stock(images).numpy(), rtol=1e-4, atol=1e-4)


def test_a_moved_model_matches_paddles_layers_in_the_default_predictor(tmp_path):
    save(convolutions(TritonNorm), tmp_path / "saved/model", ANY_IMAGES)
    moved = (tmp_path / "saved").rename(tmp_path / "moved")
    names = ["model.json", "model.pdiparams", "model_package", "model_package.so"]
    assert sorted(file.name for file in moved.iterdir()) == names
    running = predictor(moved / "model")
    assert_matches_paddles_layers(lambda images: running.run([images])[0])


def test_the_inference_decorator(tmp_path):
    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.layers = convolutions(TritonNorm)

        @paddle.incubate.jit.inference(save_model_dir=str(tmp_path), enable_new_ir=True)
        def forward(self, images):
            return self.layers(images)

    assert_matches_paddles_layers(Model())


def every_kind_of_call(x):
    seen = ops.echo(x, count=2**40 + 3, real=1 + 2**-40, flag=True, text='é {} "\\', sizes=[5, -2])
    square, _, double = ops.square_and_double(ops.scale(x, gain=0.5))
    ops.increase(square, by=2)
    return paddle.stack(seen), square, ops.scale(double, x), *ops.multiples(x, gains=[2, 3])


def assert_every_kind_of_call(path):
    for x in rows(3, 5), rows(40, 1), rows(0, 2):
        want = [3, 1, 1, 1, 1, 3, -1], x * x / 4 + 2, x * x, 2 * x, 3 * x
        for got, wanted in zip(predict(path, x), want, strict=True):
            np.testing.assert_allclose(got, np.float32(wanted), rtol=1e-6, strict=True)


def test_every_kind_of_call(tmp_path):
    assert_every_kind_of_call(save(Calling(every_kind_of_call), tmp_path / "model"))


def test_a_model_of_format_1_still_runs(tmp_path):
    """The sample is that of the test above, as first released, without its two libraries. Never make it anew."""
    shutil.copytree(SAMPLE, tmp_path / "old")
    oarlock.paddle.repackage(tmp_path / "old/model")
    assert_every_kind_of_call(tmp_path / "old/model")


def test_a_model_of_format_2_still_runs(tmp_path):
    """It returns twice its buffer, a count of its earlier runs, plus three times its input. Never make it anew."""
    shutil.copytree(SAMPLE.with_name("paddle-2"), tmp_path / "old")
    oarlock.paddle.repackage(tmp_path / "old/model")
    running, x = predictor(tmp_path / "old/model"), paddle.ones([1, 2])
    assert [running.run([x])[0].tolist() for _ in range(3)] == [[[3, 3]], [[5, 5]], [[7, 7]]]


def test_a_write_to_what_a_convolution_made(tmp_path):
    def brighten(x):
        ops.copy_into(ops.scale(x, x), x)
        return x

    paddle.seed(0)
    model = nn.Sequential(nn.Conv2D(3, 32, 3), Calling(brighten), nn.Conv2D(32, 2, 1))
    images = paddle.randn([2, 3, 9, 7])
    want = model[2](model[0](images) ** 2).numpy()
    np.testing.assert_allclose(predict(save(model, tmp_path / "model", ANY_IMAGES), images)[0], want, atol=1e-4)


def times(gain):
    @oarlock.op
    def same_name(x):
        return ops.product(x, gain=gain)

    return same_name


def test_different_ops_of_one_name_in_one_process(tmp_path):
    double, triple, x = times(2.0), times(3.0), rows(2, 3)
    models = {2: Calling(double), 3: Calling(triple), 6: nn.Sequential(Calling(double), Calling(triple))}
    for gain, model in models.items():
        save(model, tmp_path / str(gain))
    predictors = {gain: predictor(tmp_path / str(gain)) for gain in models}
    for gain, running in predictors.items():
        np.testing.assert_allclose(running.run([paddle.to_tensor(x)])[0].numpy(), gain * x, rtol=1e-6)
    np.testing.assert_array_equal(triple(paddle.to_tensor(x)).numpy(), 3 * x)

    # Saved again under a path that is loaded, and again the same.
    for _ in range(2):
        np.testing.assert_array_equal(predict(save(Calling(times(4.0)), tmp_path / "2"), x)[0], 4 * x)
    assert len(list((tmp_path / "2_package").glob("*.oar"))) == 1


def test_a_loaded_op(tmp_path):
    oarlock.export(ops.scale, tmp_path / "scale.oar", examples=[(rows(2, 3),)], targets=["cpu:baseline"])
    loaded, x = oarlock.load(tmp_path / "scale.oar"), paddle.to_tensor(rows(4, 5), stop_gradient=False)
    (tmp_path / "scale.oar").unlink()
    loaded(x, gain=3).sum().backward()
    assert (x.grad == 3).all()
    with pytest.raises(ValueError, match="float64"):
        loaded(x.astype("float64"))
    np.testing.assert_array_equal(predict(save(Calling(loaded), tmp_path / "model"), x)[0], x.numpy())


def test_a_saved_model_can_be_trained_and_saved_again(tmp_path):
    def square(x):
        return ops.scale(x, x)

    load_op_meta_info_and_register_op(f"{save(Calling(square), tmp_path / 'model')}_package.so")
    model, x = paddle.jit.load(str(tmp_path / "model")), rows(3, 4)
    model.train()
    model(paddle.to_tensor(x)).sum().backward()
    np.testing.assert_allclose(model.parameters()[0].grad.numpy(), 2 * (x * x).sum(), rtol=1e-5)
    model.parameters()[0].set_value(paddle.to_tensor([3.0]))
    np.testing.assert_allclose(predict(save(model, tmp_path / "again/model"), x)[0], 9 * x * x, rtol=1e-6)


def test_a_loaded_model_trains_beside_a_gradient_that_is_missing_and_not_needed(tmp_path):
    class Frozen(Calling):
        def forward(self, x):
            return ops.half_gradient(self.weight, x)

    path = save(Frozen(None), tmp_path / "model", [InputSpec([1], stop_gradient=True)])
    load_op_meta_info_and_register_op(f"{path}_package.so")
    model = paddle.jit.load(str(path))
    model.train()
    model(paddle.full([1], 3.0)).backward()
    assert model.parameters()[0].grad.tolist() == [3]


def test_paddles_options_and_several_functions(tmp_path):
    class Two(nn.Layer):
        @paddle.jit.to_static(input_spec=ANY_ROWS, full_graph=True)
        def forward(self, x):
            return ops.no_gradient(x)

        @paddle.jit.to_static(input_spec=ANY_ROWS, full_graph=True)
        def other(self, x):
            return ops.scale(x, gain=5) if x.sum() > 0 else x

    save(Two(), tmp_path / "model", None, skip_prune_program=True)
    load_op_meta_info_and_register_op(str(tmp_path / "model_package.so"))
    x = paddle.ones([1, 2])
    assert paddle.jit.load(str(tmp_path / "model"))(x).tolist() == [[2, 2]]
    assert paddle.jit.load(str(tmp_path / "model.other"))(x).tolist() == [[5, 5]]
    with pytest.raises(ValueError, match="no_such_option"):
        save(Two(), tmp_path / "model", None, no_such_option=True)


@triton.jit
def sum_rows(x, out, width, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * width + i, i < width)))


@oarlock.op
def row_sums(x):
    out = oarlock.empty(x.shape[:1], x.dtype)
    sum_rows[(x.shape[0],)](x, out, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


def test_ranges_bound_the_variants_and_a_failed_save_loses_nothing(tmp_path):
    path = save(Calling(row_sums), tmp_path / "model", ranges={"x.shape[1]": (5, 16)})
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    with pytest.raises(ValueError, match=r"x\.shape\[1\]"):
        save(Calling(row_sums), path, max_variants=3)
    with pytest.raises(ValueError, match=r"y\.shape\[0\]"):
        save(Calling(row_sums), path, ranges={"y.shape[0]": (1, 2)})
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before
    for x in rows(2, 5), rows(7, 16):
        np.testing.assert_allclose(predict(path, x)[0], x.sum(1), atol=1e-5)
    with pytest.raises(ValueError, match=r"row_sums(.|\n)*x\.shape\[1\]"):
        predict(path, rows(2, 17))


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("ops.txt", Path.unlink, "must stay beside"),
        ("ops.txt", cut_short, "cut short"),
        ("ops.txt", lambda file: file.write_text("oarlock-paddle 3\n"), "later release"),
        ("liboarlock.so", Path.unlink, "liboarlock.so"),
        ("*.oar", cut_short, "truncated|cut short|damaged"),
    ],
)
def test_a_damaged_package_is_an_error(tmp_path, pattern, damage, message):
    save(Calling(times(np.random.default_rng().random())), tmp_path / "model")
    damage(next((tmp_path / "model_package").glob(pattern)))
    with pytest.raises(RuntimeError, match=message):
        load_op_meta_info_and_register_op(str(tmp_path / "model_package.so"))


def test_a_package_for_another_paddle_says_how_to_mend_it(tmp_path):
    path, version = save(Calling(ops.no_gradient), tmp_path / "saved/model"), paddle.version.full_version
    library = tmp_path / "saved/model_package.so"
    library.write_bytes(library.read_bytes().replace(version.encode(), b"9" + version[1:].encode()))
    with pytest.raises(RuntimeError, match=f"built for Paddle 9{version[1:]}, and this is {version}.*repackage"):
        predictor(path)
    oarlock.paddle.repackage(path)
    (tmp_path / "saved").rename(tmp_path / "mended")  # This process has the old library under the old path.
    assert predict(tmp_path / "mended/model", np.ones((1, 1), np.float32))[0] == 2
    with pytest.raises(FileNotFoundError, match="pass the path"):
        oarlock.paddle.repackage(tmp_path / "mended")


def test_the_shim_is_compiled_once_and_a_missing_compiler_is_explained(tmp_path, monkeypatch):
    whole = _shim.path()
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    copy = shutil.copytree(whole.parent, tmp_path / whole.parent.name) / whole.name
    monkeypatch.setattr(_shim, "_found", None)
    assert _shim.path() == copy
    cut_short(copy)
    with pytest.raises(RuntimeError, match=r"cannot run no-such-compiler.*Install g\+\+"):
        _shim.path()


class TwoFunctions(Calling):
    @paddle.jit.to_static(input_spec=[InputSpec([2, 3])], full_graph=True)
    def forward(self, x):
        return self.function(x * self.weight)

    @paddle.jit.to_static(input_spec=[InputSpec([2, 3])], full_graph=True)
    def other(self, x):
        return ops.no_gradient(x * self.weight)


def test_paddles_own_save_gives_a_model_that_another_process_can_load(tmp_path, script):
    paddle.jit.save(TwoFunctions(times(3.0)), str(tmp_path / "model"))
    assert paddle.jit.load(str(tmp_path / "model"))(paddle.ones([2, 3])).sum() == 18
    source = f"""
        import paddle
        paddle.base.core.load_op_meta_info_and_register_op("{tmp_path}/model_package.so")
        model, x = paddle.jit.load("{tmp_path}/model"), paddle.ones([2, 3])
        print(int(model(x).sum()), int(model.other(x).sum()))
    """
    assert script(source).split() == ["18", "12"]


def test_paddles_own_save_says_when_it_cannot_export_an_op(tmp_path, monkeypatch):
    monkeypatch.setattr(_save, "_MAX_VARIANTS", 2)
    with pytest.warns(RuntimeWarning, match=r"only in this process.*oarlock\.paddle\.save(.|\n)*x\.shape\[1\]"):
        paddle.jit.save(Calling(row_sums), str(tmp_path / "model"), ANY_ROWS)
    assert paddle.jit.load(str(tmp_path / "model"))(paddle.ones([1, 3])) == 3


def test_saving_again_removes_a_function_that_is_gone(tmp_path):
    """Paddle would load its parameters over the new ones."""
    model = TwoFunctions(ops.no_gradient)
    save(model, tmp_path / "model", None)
    save(Calling(ops.no_gradient), tmp_path / "model.v2")
    save(Calling(ops.no_gradient), tmp_path / "model")
    assert sorted(file.name for file in tmp_path.glob("*.json")) == ["model.json", "model.v2.json"]
