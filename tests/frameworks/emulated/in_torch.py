"""PyTorch code that was written for CUDA. test_run.py runs these under `oarlock run -m pytest`."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oarlock
import oarlock.ops
import pytest
import torch
import torch.utils.checkpoint
import triton
import triton.language as tl

CUDA = torch.device("cuda", 0)


@triton.jit
def scale_kernel(x, out, factor, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * factor, i < n)


def scale(x, factor, out=None):
    assert x.is_cuda and x.device.type == "cuda"
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device) if out is None else out
    with torch.cuda.device(x.device.index):
        scale_kernel[(triton.cdiv(x.numel(), 16),)](x.contiguous(), out, factor, x.numel(), BLOCK=16)
    return out


class Triple(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx, x):
        return scale(x, 3)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, grad):
        return scale(grad, 3)


def under_default_device():
    with torch.device("cuda"):
        return torch.nn.Linear(2, 2).weight


ON_DEVICE = {
    "name": lambda: torch.ones(3, device="cuda"),
    "index": lambda: torch.ones(3, device=0),
    "driver": lambda: torch.ones(3, device=triton.runtime.driver.active.get_active_torch_device()),
    "cuda": lambda: torch.ones(3).cuda(0, non_blocking=True),
    "to": lambda: torch.ones(3).to("cuda:0", torch.float16),
    "to_tensor": lambda: torch.ones(3).to(torch.ones(1).cuda()),
    "type_as": lambda: torch.ones(3).type_as(torch.ones(1).cuda()),
    "type": lambda: torch.ones(3).type(torch.cuda.HalfTensor),
    "legacy": lambda: torch.cuda.FloatTensor([1, 2]),
    "like": lambda: torch.zeros_like(torch.ones(3).cuda()).new_ones(2),
    "computed": lambda: torch.cat([torch.ones(3).cuda().sort().values[1:] * torch.tensor(2)]),
    "empty": lambda: torch.ones(0).cuda(),
    "sparse": lambda: torch.eye(2).cuda().to_sparse(),
    "module": lambda: copy.deepcopy(torch.nn.Linear(2, 2).to("cuda")).weight,
    "default": under_default_device,
    "pinned": lambda: torch.ones(3, pin_memory=True).pin_memory().cuda(),
    "generator": lambda: torch.rand(3, device="cuda", generator=torch.Generator("cuda").manual_seed(1)),
    "thread": lambda: ThreadPoolExecutor(1).submit(torch.ones, 3, device="cuda").result(),
    "compiled": lambda: torch.compile(lambda x: scale(x, 2) + 1, fullgraph=True)(torch.ones(3).cuda()),
    "recurrent": lambda: torch.nn.LSTM(2, 2).cuda()(torch.ones(1, 1, 2).cuda())[0],
    "op": lambda: oarlock.ops.rms_norm(torch.ones(2, 8).cuda()),
}
ON_HOST = {
    "plain": lambda: torch.ones(3) + 1,
    "numpy": lambda: torch.from_numpy(np.ones(3)).copy_(torch.ones(3).cuda()),
    "cpu": lambda: torch.ones(3).cuda().cpu(),
    "like": lambda: torch.ones_like(torch.ones(3).cuda(), device="cpu"),
    "module": lambda: torch.nn.Linear(2, 2).cuda().cpu().weight,
}


@pytest.mark.parametrize("make", ON_DEVICE.values(), ids=ON_DEVICE)
def test_a_tensor_is_on_the_device(make):
    x = make()
    assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (CUDA, True, False, 0)
    assert x.cuda() is x and x.to(CUDA) is x


@pytest.mark.parametrize("make", ON_HOST.values(), ids=ON_HOST)
def test_a_tensor_is_on_the_host(make):
    x = make()
    assert (x.device.type, x.is_cuda, x.is_cpu, x.get_device()) == ("cpu", False, True, -1)
    assert x.cpu() is x


@pytest.mark.parametrize("move", [lambda x: torch.from_numpy(x).cuda(), lambda x: torch.as_tensor(x, device="cuda")])
def test_moves_copy(move):
    host = np.ones(40, np.float32)
    x = move(host)
    before = x.cpu()
    scale(x, 2, out=x)
    assert (host == 1).all() and (before == 1).all() and (x == 2).all()


def test_gradients_are_where_their_tensors_are():
    host, leaf = torch.ones(20, requires_grad=True), torch.ones(20, device="cuda", requires_grad=True)
    torch.utils.checkpoint.checkpoint(Triple.apply, host.cuda() * leaf, use_reentrant=False).square().sum().backward()
    assert host.grad.is_cpu and leaf.grad.is_cuda and (host.grad == 18).all() and (leaf.grad == 18).all()
    assert torch.autograd.grad(Triple.apply(leaf).sum(), leaf)[0].is_cuda


def test_training_with_autocast():
    model, scaler = torch.nn.Linear(4, 4).cuda(), torch.amp.GradScaler(init_scale=4)
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.01), []
    for (x,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(6, 4)), 2, pin_memory=True):
        with torch.autocast("cuda"):
            hidden = model(x.cuda())
            out = Triple.apply(hidden)
        assert (hidden.dtype, out.dtype) == (torch.float16, torch.float32) and not torch.is_autocast_enabled()
        losses.append(out.square().mean())
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    assert losses[0] > losses[1] > losses[2]


def test_dtypes_are_a_gpus():
    a, b = torch.randn(2, 8, 64).half().cuda()
    exact = a.double() @ b.double().T
    torch.testing.assert_close(a @ b.T, exact.half())
    total = torch.ones(8, 8, device="cuda")
    assert torch.addmm(total, a, b.T, out_dtype=torch.float32, out=total) is total
    torch.testing.assert_close(total, exact.float() + 1)
    with torch.autocast("cuda", torch.bfloat16):
        assert (a @ b.T).dtype == torch.bfloat16 and a.softmax(0).dtype == a.sum().dtype == torch.float32


@pytest.mark.parametrize("norm", [torch.nn.LayerNorm(8), torch.nn.GroupNorm(2, 8)], ids=["layer", "group"])
def test_a_norms_gradient_is_rounded_once(norm):
    x, grad = torch.randn(2, 4096, 8, device="cuda").bfloat16()
    gradients = []
    for dtype in torch.float64, torch.bfloat16:
        gradients += torch.autograd.grad(norm.to("cuda", dtype)(x.to(dtype)), norm.weight, grad.to(dtype))
    torch.testing.assert_close(gradients[1], gradients[0].bfloat16())


def test_a_checkpoint_keeps_its_devices():
    def loaded(**options):
        file = io.BytesIO()
        torch.save([torch.ones(2), torch.ones(2).cuda()], file)
        file.seek(0)
        return [x.device.type for x in torch.load(file, **options)]

    assert loaded() == ["cpu", "cuda"]
    assert loaded(map_location="cuda") == ["cuda"] * 2 and loaded(map_location="cpu") == ["cpu"] * 2


def test_the_device_is_the_same_to_pytorch_and_triton():
    driver, properties = triton.runtime.driver.active, torch.cuda.get_device_properties("cuda")
    assert torch.cuda.is_available() and torch.cuda.device_count() == torch.accelerator.device_count() == 1
    assert (driver.get_current_target().backend, driver.get_current_target().arch) == ("cuda", 80)
    assert torch.cuda.get_device_capability() == (8, 0) and torch.cuda.get_device_name(0) == properties.name
    assert properties.multi_processor_count == driver.utils.get_device_properties(0)["multiprocessor_count"]


def test_streams_and_events():
    side, (start, end) = torch.cuda.Stream(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        start.record()
        scale(torch.ones(9).cuda(), 2).record_stream(side)
        side.record_event(end).synchronize()
    torch.cuda.synchronize()
    assert torch.cuda.current_stream().cuda_stream == 0 and start.elapsed_time(end) > 0


def test_memory_is_counted():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    x = torch.ones(1000, device="cuda")[:10]
    assert torch.cuda.memory_allocated() == before + 4000
    del x
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4000)


def test_seeds_repeat():
    def draw():
        torch.cuda.manual_seed(3)
        with torch.random.fork_rng():
            first = torch.rand(4, device="cuda")
        assert torch.equal(first, torch.rand(4, device="cuda"))
        return first

    assert torch.equal(draw(), draw())


@pytest.mark.parametrize("order", [("cpu", "cuda"), ("cuda", "cpu")])
def test_an_operator_runs_the_kernel_for_its_tensors_device(order):
    kernels = {"cpu": lambda x: x + 1, "cuda": lambda x: scale(x, 5)}
    name = f"emulated::{order[0]}_first"
    op = torch.library.custom_op(
        name, kernels[order[0]], mutates_args=(), device_types=order[0], schema="(Tensor x) -> Tensor"
    )
    op.register_kernel(order[1], kernels[order[1]])
    assert op(torch.ones(1)).item() == 2 and op(torch.ones(1).cuda()).item() == 5


def test_an_override_of_pytorchs_own_kernel():
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("neg", lambda x: scale(x, 7), "CUDA")
        assert (-torch.ones(1)).item() == -1 and (-torch.ones(1).cuda()).item() == 7


def build_extension():
    from torch.utils.cpp_extension import load_inline

    load_inline("mine", "", cuda_sources="__global__ void f() {}")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: torch.cuda.CUDAGraph(), "CUDA graphs"),
        (lambda: torch.ones(1, device="cuda:1"), "one device"),
        (lambda: torch.cuda.set_device(1), "one device"),
        (lambda: torch.distributed.init_process_group("nccl"), "NCCL"),
        (lambda: torch.cuda.cudart(), "this use of CUDA"),
        (lambda: torch._cslt_compress(torch.ones(4, 4).cuda()), "_cslt_compress, which has no CPU kernel"),
        (build_extension, "mine, which is a CUDA extension"),
    ],
)
def test_what_needs_a_gpu_says_so(use, message):
    with pytest.raises(oarlock.EmulationError, match=message):
        use()


def test_a_wrapper_that_insists_on_cuda_is_an_op(tmp_path):
    op, x = oarlock.op(scale), torch.ones(3).cuda()
    assert op(x, 2).is_cuda
    oarlock.export(op, tmp_path / "op.oar", examples=[(x, 2)], targets=["cpu:baseline"])
    assert oarlock.load(tmp_path / "op.oar")(np.ones(3, "f"), 2).tolist() == [2] * 3
