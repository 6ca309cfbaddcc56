"""A UNet's ResNet block and a DiT block, with random weights, in Paddle Inference with and without Oarlock's ops."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import oarlock
import oarlock.paddle
import paddle
import paddle.nn.functional as F
from oarlock import ops
from paddle import inference, nn
from paddle.static import InputSpec
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op


class ResnetBlock(nn.Layer):
    """Written for Paddle alone. `oarlock.paddle.optimize` makes the other version."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, channels), nn.Silu(), nn.Conv2D(channels, channels, 3, padding=1))
            for _ in range(2)
        )
        self.time = nn.Sequential(nn.Silu(), nn.Linear(4 * channels, channels))

    def forward(self, x, step):
        return x + self.second(self.first(x) + self.time(step).unsqueeze([2, 3]))


class DitBlock(nn.Layer):
    def __init__(self, width: int, head_size: int = 64) -> None:
        super().__init__()
        self.width, self.heads, self.head_size = width, width // head_size, head_size
        self.modulation = nn.Sequential(nn.Silu(), nn.Linear(width, 6 * width))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x, condition):
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(condition).chunk(6, axis=1)
        q, k, v = self.qkv(self.modulate(x, scale, shift)).reshape([0, 0, 3, self.heads, self.head_size]).unbind(2)
        attended = self.out(self.attend(q, k, v).reshape([0, 0, self.width]))
        x, normed = self.add_and_modulate(x, attended, gate, mlp_scale, mlp_shift)
        return x + mlp_gate.unsqueeze(1) * self.mlp(normed)

    def modulate(self, x, scale, shift):
        return F.layer_norm(x, [self.width], epsilon=1e-6) * (1 + scale.unsqueeze(1)) + shift.unsqueeze(1)

    def attend(self, q, k, v):
        q, k, v = q.transpose([0, 2, 1, 3]), k.transpose([0, 2, 1, 3]), v.transpose([0, 2, 1, 3])
        weights = F.softmax(paddle.matmul(q * self.head_size**-0.5, k, transpose_y=True))
        return paddle.matmul(weights, v).transpose([0, 2, 1, 3])

    def add_and_modulate(self, x, attended, gate, scale, shift):
        x = x + gate.unsqueeze(1) * attended
        return x, self.modulate(x, scale, shift)


class FusedDitBlock(DitBlock):
    def modulate(self, x, scale, shift):
        return ops.adaptive_layer_norm(x, scale, shift, epsilon=1e-6)

    def attend(self, q, k, v):
        return ops.attention(q, k, v, tensor_layout="NHD")

    def add_and_modulate(self, x, attended, gate, scale, shift):
        return ops.fused_adaLN_scale_residual(x, attended, gate, scale, shift, epsilon=1e-6)


def deploy(block: nn.Layer, path: Path, shapes: list[list[int | None]], targets: list[str]):
    oarlock.paddle.save(block, path, [InputSpec(shape, "float32") for shape in shapes], targets=targets)
    load_op_meta_info_and_register_op(f"{path}_package.so")
    config = inference.Config(f"{path}.json", f"{path}.pdiparams")
    config.set_cpu_math_library_num_threads(oarlock.get_num_threads())
    config.disable_glog_info()
    return inference.create_predictor(config)


def compare(name: str, plain, fused, shapes: list[list[int]], runs: int) -> None:
    inputs = [paddle.randn(shape) for shape in shapes]
    want, got = plain.run(inputs)[0].numpy(), fused.run(inputs)[0].numpy()
    difference = abs(got - want).max() / abs(want).max()
    np.testing.assert_array_less(difference, 1e-4)
    times = {plain: [], fused: []}
    for predictor in [plain, fused] * runs:
        start = time.perf_counter()
        predictor.run(inputs)
        times[predictor].append(time.perf_counter() - start)
    before, after = (statistics.median(seconds) * 1e3 for seconds in times.values())
    print(f"{name:8}{shapes[0]!s:20}{before:8.1f} ms{after:8.1f} ms   {difference:.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, default=320, help="of the ResNet block; a multiple of 32")
    parser.add_argument("--width", type=int, default=768, help="of the DiT block; a multiple of 64")
    parser.add_argument("--side", type=int, default=64, help="of the latent image, which the DiT cuts into 2x2 patches")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--targets", nargs="+", default=["cpu"])
    options = parser.parse_args()
    channels, width, side = options.channels, options.width, options.side
    paddle.set_device("cpu")
    paddle.seed(0)

    with tempfile.TemporaryDirectory() as temporary:
        folder, block = Path(temporary), ResnetBlock(channels)
        shapes = [[None, channels, None, None], [None, 4 * channels]]
        resnets = [deploy(block, folder / "resnet", shapes, options.targets)]
        twin = ResnetBlock(channels)
        oarlock.paddle.optimize(twin)
        twin.set_state_dict(block.state_dict())
        resnets.append(deploy(twin, folder / "fused_resnet", shapes, options.targets))

        block, twin = DitBlock(width), FusedDitBlock(width)
        twin.set_state_dict(block.state_dict())
        shapes = [[None, None, width], [None, width]]
        dits = [deploy(block, folder / "dit", shapes, options.targets)]
        dits.append(deploy(twin, folder / "fused_dit", shapes, options.targets))

        print(f"Paddle Inference on {oarlock.get_num_threads()} threads; medians of {options.runs} runs")
        print(f"{'Block':8}{'Input':20}{'Paddle':>11}{'Oarlock':>11}   Difference, as a share of the largest output")
        compare("ResNet", *resnets, [[2, channels, side, side], [2, 4 * channels]], options.runs)
        compare("DiT", *dits, [[2, (side // 2) ** 2, width], [2, width]], options.runs)


if __name__ == "__main__":
    main()
