"""Models for the tests of saving, and Paddle Inference as its users call it."""

import runpy
from pathlib import Path

import paddle
from paddle import inference, nn
from paddle.static import InputSpec
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

EXAMPLES = Path(__file__).parents[1] / "examples"
ANY_IMAGES = [InputSpec([None, 3, None, None], "float32")]
IMAGE_SHAPES = (1, 3, 8, 8), (3, 3, 37, 45), (2, 3, 1, 1)

MODES = {
    "dygraph": lambda function: function,
    "graph": lambda function: paddle.jit.to_static(function, full_graph=True, backend=None),
    "sot": lambda function: paddle.jit.to_static(function, full_graph=False, backend=None),
}

norm = runpy.run_path(str(EXAMPLES / "group_norm/norm.py"))["norm"]


class TritonNorm(nn.GroupNorm):
    def forward(self, x):
        return norm(x, self.weight, self.bias, groups=self._num_groups)


def convolutions(norm_layer):
    """Enough channels for oneDNN to reorder them."""
    paddle.seed(0)
    random = paddle.ParamAttr(initializer=nn.initializer.Normal())
    middle = norm_layer(4, 32, weight_attr=random, bias_attr=random)
    return nn.Sequential(nn.Conv2D(3, 32, 3, padding=1), middle, nn.Conv2D(32, 5, 3, padding=1))


def predictor(path):
    load_op_meta_info_and_register_op(f"{path}_package.so")
    config = inference.Config(f"{path}.json", f"{path}.pdiparams")
    config.disable_glog_info()
    return inference.create_predictor(config)
