"""Group norm and its gradients on a GPU."""

import harness
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from group_norm_promises import call_of, check_promises, with_grad
from harness import OPS, normal
from oarlock import ops
from oarlock._gpu.cases.group_norm import SHAPES

BACKWARD = OPS["group_norm_backward"]
# Each fills the card, with programs that wait for each other.
SPLIT = [
    ((2, 320, 128, 128), "NCHW"),
    ((2, 128, 128, 320), "NHWC"),
    ((5, 128, 256, 256), "NCHW"),
    ((13, 64, 64, 320), "NHWC"),
    ((3, 160, 160, 256), "NHWC"),
]


def run(name, call):
    return harness.from_torch(OPS[name], call, "cuda")


def drawn(shape, data_format, dtype=torch.float16):
    """A sample whose channels and samples have their own means, with a weight and a bias."""
    axis = 1 if data_format == "NCHW" else -1
    offsets = [size if index in (0, axis % len(shape)) else 1 for index, size in enumerate(shape)]
    sample, offsets, weight, bias = (
        torch.randn(it, device="cuda") for it in (shape, offsets, shape[axis], shape[axis])
    )
    return (sample + offsets).to(dtype), weight.to(dtype), bias.to(dtype)


def assert_close(got, want):
    tolerance = 1e-5 if got.dtype == torch.float32 else torch.finfo(got.dtype).eps
    assert (got - want).abs().max() <= tolerance * want.abs().max()


def check_with_gradients(sample, weight, bias, groups, data_format, activation="silu"):
    given = [it.requires_grad_() for it in (sample, weight, bias)]
    wide = [it.detach().double().requires_grad_() for it in given]
    axis = 1 if data_format == "NCHW" else -1
    out = ops.group_norm(*given, num_group=groups, data_format=data_format, activation=activation)
    want = F.group_norm(wide[0].movedim(axis, 1).contiguous(), groups, *wide[1:]).movedim(1, axis)
    want = F.silu(want) if activation else want
    grad = torch.randn_like(out)
    found = out, *torch.autograd.grad(out, given, grad)
    for got, wanted in zip(found, (want, *torch.autograd.grad(want, wide, grad.double())), strict=True):
        assert_close(got, wanted)
    return found


@pytest.mark.parametrize(
    ("case", "dtype"), [*((it, "float32") for it in SHAPES), *((it, "bfloat16") for it in SHAPES[:5:2])], ids=str
)
def test_promises(case, dtype):
    check_promises(run, *case, dtype)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("multiple", [1, 16])
@pytest.mark.parametrize("activation", ["silu", None])
def test_random_shapes(data_format, multiple, activation):
    rng = np.random.default_rng(multiple)
    torch.manual_seed(0)
    for _ in range(40):
        batch, groups, members, pixels = (int(most ** rng.random()) for most in (70, 40, 200, 100_000))
        pixels = max(min(pixels, 20_000_000 // (batch * groups * members * multiple)), 8)
        if data_format == "NCHW":
            shape = batch, groups * members, pixels * multiple
        else:
            groups *= multiple // np.gcd(multiple, members).item()
            shape = batch, pixels, groups * members
        print(shape, groups)
        check_with_gradients(*drawn(shape, data_format), groups, data_format, activation)


@pytest.mark.parametrize("activation", ["silu", None])
def test_large_tensors_and_full_registers(activation):
    held = [(3, 320, pixels) for pixels in (196, 1024, 2048, 4096)]
    many_groups = [(16, 256, 3136), (16, 512, 784), (17, 96, 4100), (16, 4096, 121), (16, 1024, 256), (16, 2048, 64)]
    for shape, data_format in [*SPLIT, *((it, "NCHW") for it in held + many_groups)]:
        check_with_gradients(*drawn(shape, data_format), 32, data_format, activation)


@pytest.mark.parametrize("shape", [(2, 320, 64, 64), (2, 1280, 8, 8), (1, 128, 5, 48, 40)])
def test_channels_last_is_kept_and_not_copied(shape):
    sample, weight, bias = drawn(shape, "NCHW")
    sample = sample.contiguous(memory_format=torch.channels_last if len(shape) == 4 else torch.channels_last_3d)
    out, sample_grad, *_ = check_with_gradients(sample, weight, bias, 32, "NCHW")
    assert out.stride() == sample_grad.stride() == sample.stride()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ops.group_norm(sample, weight, bias, num_group=32, activation="silu")
    assert torch.cuda.max_memory_allocated() - before < 1.5 * sample.nbytes


@pytest.mark.parametrize(("shape", "data_format"), SPLIT)
def test_streams_that_share_the_card_get_the_same_bits(shape, data_format):
    arguments = *drawn(shape, data_format), 1e-5, 32, data_format, "silu"

    def results():
        out = ops.group_norm(*arguments)
        return out, *BACKWARD(out, *arguments)

    alone, graphs = results(), []
    for priority in 0, 0, -1, -1:
        stream, graph = torch.cuda.Stream(priority=priority), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            graphs.append((stream, graph, [results() for _ in range(3)]))
    for _ in range(10):
        for stream, graph, _ in graphs:
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
        assert all(all(map(torch.equal, shared, alone)) for *_, calls in graphs for shared in calls)


@pytest.mark.parametrize(("shape", "data_format"), [*SPLIT[:2], ((2, 1280, 16, 16), "NCHW")])
def test_a_call_waits_for_the_one_whose_result_it_reads(shape, data_format):
    sample, *rest = *drawn(shape, data_format), 1e-5, 32, data_format, "silu"

    def chain(between):
        x = sample
        for _ in range(8):
            x = ops.group_norm(x, *rest)
            between()
        return x

    wanted, graph = chain(torch.cuda.synchronize), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = chain(lambda: None)
    graph.replay()
    assert torch.equal(found, wanted)


def test_empty_and_unaligned_tensors():
    for shape, data_format in ((0, 8, 3, 3), "NCHW"), ((2, 8, 0, 3), "NCHW"), ((2, 0, 3, 8), "NHWC"):
        call = call_of(normal(*shape), 4, data_format)
        assert run("group_norm", call)[0].shape == shape
        assert not np.any(run("group_norm_backward", with_grad(call))[1:])
    for shape, groups, data_format in SHAPES[0], SHAPES[2], SHAPES[4]:
        sample, weight, bias = drawn(shape, data_format)
        shifted = torch.cat([weight[:1], sample.flatten()])[1:].view(shape)
        check_with_gradients(shifted, weight, bias, groups, data_format)


def test_past_32_bits():
    """A sample that repeats a small one has its statistics. One test takes all the shapes, since each needs 9 GB."""

    def without_silu(x, *rest):
        return BACKWARD(x.sin(), x, *rest[:-1])[0]

    repeats = 2**31 // (64 * 1024) + 3
    for shape, groups, data_format, axis in [
        ((1, 64, 1024), 8, "NCHW", 0),
        ((1, 64, 1024), 1, "NCHW", 2),
        ((1, 1, 65535), 1, "NCHW", 2),
        ((1, 1024, 64), 2, "NHWC", 0),
        ((1, 1024, 64), 2, "NHWC", 1),
    ]:
        small, *rest = *drawn(shape, data_format), 1e-5, groups, data_format, "silu"
        sample = small.repeat([repeats if index == axis else 1 for index in range(3)])
        for op in ops.group_norm, lambda x, *it: BACKWARD(x, x, *it)[0], without_silu:
            found, wanted = op(sample, *rest), op(small, *rest).float()
            for start in 0, shape[axis] * (repeats // 2), -shape[axis]:
                assert_close(found.narrow(axis, start, shape[axis]), wanted)
            del found
        del sample
