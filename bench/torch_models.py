"""Times diffusers' VAE decoder and UNet, with random weights, before and after `oarlock.torch.optimize`.

It uses a GPU in float16 if there is one, and else the CPU in float32 on smaller images. It needs diffusers.
"""

import copy
import statistics
import time
from collections.abc import Callable

import oarlock.torch
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel

ON_GPU = torch.cuda.is_available()
TURNS = 7

Made = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


def decoder() -> Made:
    down, up, side = ["DownEncoderBlock2D"] * 4, ["UpDecoderBlock2D"] * 4, 128 if ON_GPU else 16
    whole = AutoencoderKL(3, 3, down, up, block_out_channels=(128, 256, 512, 512), layers_per_block=2)
    return whole.decoder, (torch.randn(1, 4, side, side),)


def unet() -> Made:
    down, up, side = ["CrossAttnDownBlock2D"] * 2, ["CrossAttnUpBlock2D"] * 2, 64 if ON_GPU else 32
    model = UNet2DConditionModel(
        down_block_types=down, up_block_types=up, block_out_channels=(320, 640), cross_attention_dim=768
    )
    return model, (torch.randn(2, 4, side, side), torch.tensor([500.0]), torch.randn(2, 77, 768))


def milliseconds(call: Callable[..., object], inputs: tuple[torch.Tensor, ...]) -> float:
    wait = torch.cuda.synchronize if ON_GPU else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    call(*inputs)
    wait()
    return (time.perf_counter() - start) * 1e3


@torch.no_grad()
def main() -> None:
    place = {"device": "cuda", "dtype": torch.float16} if ON_GPU else {}
    for make in decoder, unet:
        plain, inputs = make()
        plain, inputs = plain.eval().to(**place, memory_format=torch.channels_last), [it.to(**place) for it in inputs]
        ours = copy.deepcopy(plain)
        oarlock.torch.optimize(ours)
        expected = plain(*inputs)[0].float()
        for mode, sides in (
            ("eager", (plain, ours)),
            ("compiled", [torch.compile(it, dynamic=False) for it in (plain, ours)]),
        ):
            for side in sides:
                error = (side(*inputs)[0] - expected).norm() / expected.norm()
                assert error < (2e-2 if ON_GPU else 1e-4), f"{make.__name__}, {mode}, is off by {error}"
            turns = [[milliseconds(side, inputs) for side in sides] for _ in range(TURNS)]
            before, after = map(statistics.median, zip(*turns, strict=True))
            print(
                f"{make.__name__:8} {mode:9} PyTorch {before:7.1f} ms  ours {after:7.1f} ms  {before / after:.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
