"""Takes the operator of norm.py the rest of the way: into a Paddle model, a saved folder, and Paddle Inference."""

import tempfile
import time
from pathlib import Path

import numpy as np
import oarlock
import oarlock.paddle
import paddle
from group_norm import keep_freed_memory, median_ms
from norm import norm
from paddle import inference, nn
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

CHANNELS, GROUPS = 320, 32
ANY_IMAGES = [paddle.static.InputSpec([None, 4, None, None], "float32", "images")]


class TritonNorm(nn.GroupNorm):
    def forward(self, x):
        return norm(x, self.weight, self.bias, groups=GROUPS)


def make_model(norm_layer: type[nn.GroupNorm]) -> nn.Layer:
    paddle.seed(0)
    random = paddle.ParamAttr(initializer=nn.initializer.Normal())
    middle = norm_layer(GROUPS, CHANNELS, weight_attr=random, bias_attr=random)
    return nn.Sequential(nn.Conv2D(4, CHANNELS, 3, padding=1), middle, nn.Conv2D(CHANNELS, 4, 1))


def predictor(path: Path, threads: int):
    """Uses nothing but Paddle."""
    if (package := path.with_name(f"{path.name}_package.so")).exists():
        load_op_meta_info_and_register_op(str(package))
    config = inference.Config(f"{path}.json", f"{path}.pdiparams")
    config.set_cpu_math_library_num_threads(threads)
    config.disable_glog_info()
    return inference.create_predictor(config)


def main() -> None:
    paddle.set_device("cpu")
    keep_freed_memory()
    threads = oarlock.get_num_threads()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        paddle.jit.save(make_model(nn.GroupNorm), str(folder / "stock/model"), ANY_IMAGES)
        start = time.perf_counter()
        oarlock.paddle.save(make_model(TritonNorm), folder / "saved/model", ANY_IMAGES)
        print(f"Saved Conv2D, Triton group norm, Conv2D for any image size, in {time.perf_counter() - start:.1f} s:")
        moved = (folder / "saved").rename(folder / "moved")
        for file in sorted(file for file in moved.rglob("*") if file.is_file()):
            print(f"{file.stat().st_size / 1000:10,.0f} kB  {file.relative_to(moved)}")
        stock, ours = predictor(folder / "stock/model", threads), predictor(moved / "model", threads)

        print(f"\nPaddle Inference on {threads} threads, from the moved folder; medians of 20 runs")
        print(f"{'Images':20}{'Paddle':>10}{'Oarlock':>13}   Largest difference")
        for shape in [1, 4, 33, 47], [2, 4, 64, 64], [2, 4, 128, 128]:
            images = [paddle.randn(shape)]
            got, want = ours.run(images)[0].numpy(), stock.run(images)[0].numpy()
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
            before, after = (median_ms(lambda model=model, x=images: model.run(x)) for model in (stock, ours))
            print(f"{shape!s:20}{before:7.1f} ms{after:10.1f} ms   {abs(got - want).max():.1e}")


if __name__ == "__main__":
    main()
