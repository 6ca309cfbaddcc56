"""Steps of diffusers' UNet with a few ranges, on a GPU if there is one. Its weights are random.

oarlock profile --capture-range -o unet.html -- python examples/profile/unet.py
"""

import argparse
import contextlib
from collections.abc import Callable

import oarlock.torch
import torch
from diffusers import UNet2DConditionModel
from oarlock import nvtx

ON_GPU = torch.cuda.is_available()
wait = torch.cuda.synchronize if ON_GPU else torch.cpu.synchronize


def make_step(batch: int, as_graph: bool) -> Callable[[], object]:
    """Returns one step of denoising, warmed up."""
    torch.manual_seed(0)
    widths, side, like = ((320, 640), 64, ("cuda", torch.float16)) if ON_GPU else ((64, 128), 16, ("cpu",))
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"] * 2, "up_block_types": ["CrossAttnUpBlock2D"] * 2}
    with torch.device(like[0]):
        model = UNet2DConditionModel(block_out_channels=widths, layers_per_block=1, cross_attention_dim=768, **blocks)
    oarlock.torch.optimize(model.to(*like).eval())
    for name, block in ("down", model.down_blocks), ("middle", [model.mid_block]), ("up", model.up_blocks):
        for part in block:
            part.forward = nvtx.range(name)(part.forward)
    latents, text = torch.randn(batch, 4, side, side).to(*like), torch.randn(batch, 77, 768).to(*like)
    time, result = torch.tensor([500.0], device=like[0]), torch.empty_like(latents)

    @torch.no_grad()
    def step() -> None:
        with nvtx.range("unet"):
            noise = model(latents, time, text).sample
        with nvtx.range("update"):
            result.copy_(latents - 0.1 * noise)

    for _ in range(3):
        step()
    wait()
    if not as_graph:
        return step
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    graph.replay(), wait()
    # A graph holds only addresses, so the function keeps the model and its tensors alive.
    return lambda owner=step: graph.replay()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--batch", type=int, default=8 if ON_GPU else 1)
    parser.add_argument("--graph", action="store_true", help="replay a CUDA graph")
    parser.add_argument("--torch-profiler", metavar="FILE", help="write torch.profiler's trace of the steps")
    args = parser.parse_args()
    # These switches work without a GPU too.
    nvtx.install()
    # It warms up while the graph is made. A profiler that starts later sees the graph's copies as kernels.
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=1)
    with torch.profiler.profile(schedule=schedule) if args.torch_profiler else contextlib.nullcontext() as profiler:
        step = make_step(args.batch, args.graph)
        if profiler:
            profiler.step()
        with torch.cuda.profiler.profile():
            for number in range(args.steps):
                with nvtx.range("step {}", number):
                    step()
            wait()
    if profiler:
        profiler.export_chrome_trace(args.torch_profiler)


if __name__ == "__main__":
    main()
