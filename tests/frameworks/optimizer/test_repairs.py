"""What `oarlock.paddle.save` and `oarlock optimize` reword is right in the default predictor."""

import shutil

import blocks
import paddle
import paddle.nn.functional as F
import pytest
from oarlock.paddle._optimizer import repair_saved
from saved_models import DYNAMIC, STATIC, assert_same, save

UNARY = [getattr(paddle, name) for name in "abs ceil cos erf exp floor neg round sin square tanh".split()]  # noqa: SIM905
UNARY += [F.elu, F.gelu, F.hardsigmoid, F.hardswish, F.hardtanh, F.leaky_relu, F.log_softmax, F.mish, F.relu, F.relu6]
UNARY += [F.sigmoid, F.silu, F.softmax, F.softplus, F.swish, paddle.tril, paddle.sqrt, paddle.rsqrt, paddle.log]
UNARY += [lambda y: y.clip(0, 1), lambda y: y**2, lambda y: y**1.5, lambda y: y * 3 + 1, lambda y: y.cumsum(-1)]
UNARY += [lambda y: y.unsqueeze(0).sin().squeeze(0), lambda y: y.flatten(1).cos().reshape(paddle.shape(y))]
UNARY += [lambda y: y.reshape([0, 0, 6, 8]).sin().flatten(2), lambda y: F.dropout(y, training=False).sin()]
BINARY = paddle.add, paddle.subtract, paddle.multiply, paddle.divide, paddle.maximum, paddle.pow


def read_again(draw, x):
    """Each operation reads a result of oneDNN's, which is read again after it."""
    with_row = [lambda y, op=op: op(y, y.mean(-1, keepdim=True)) for op in BINARY]
    with_whole = [lambda y, op=op: op(y, x.abs() + 1) for op in BINARY]
    for index, operation in enumerate(UNARY + with_row + with_whole):
        y = x.abs() + (0.1 + index / 100)
        draw.outputs.append(operation(y) + y)
    return x


def computed_twice(draw, x):
    return (x - x.mean(1, keepdim=True)).sin() + (x - x.mean(1, keepdim=True))


def broadcast_products(draw, x):
    for bias in True, False:
        for after in (lambda y: y), F.relu, (lambda y: y * 2):
            draw.outputs.append(x + after(draw.linear(x[:, :1], blocks.WIDTH, bias)))
            draw.outputs.append(after(draw.linear(x[0], blocks.WIDTH, bias)) + x)
    image = x.unsqueeze(1).tile([1, 4, 1, 1])
    draw.outputs.append(image + draw.conv(image.mean([2, 3], keepdim=True), 4, kernel=1))
    return x


@pytest.mark.parametrize("shapes", [STATIC, DYNAMIC], ids=["static", "dynamic"])
@pytest.mark.parametrize("block", [read_again, computed_twice, broadcast_products], ids=lambda it: it.__name__)
def test_right_in_the_default_predictor(block, shapes, tmp_path):
    old = save(tmp_path / "old", [[(block, {})]], shapes)
    for suffix in ".json", ".pdiparams":
        shutil.copy(f"{old}{suffix}", tmp_path / f"new{suffix}")
    repair_saved(tmp_path / "new.json")
    assert_same(tmp_path / "new", old, STATIC)
