"""Ops as PyTorch operators: autograd, `torch.compile`, `torch.export` and distributed training."""

import gc
import io
import itertools
import os
import runpy
import socket
import subprocess
import sys
import weakref

import oarlock
import pytest
import torch
import torch._dynamo.testing
import torch._inductor.config
from operators import ROOT, accumulate, example_norm, multiply_add, reverse_into, row_sum
from torch.utils._python_dispatch import TorchDispatchMode


def tensors(count, *shape, dtype=torch.float64, **options):
    return [torch.randn(shape, dtype=dtype, **options) for _ in range(count)]


def test_layouts_dtypes_and_devices():
    norm, x, weight = example_norm(), torch.randn(2, 8, 5, 7), torch.randn(8)
    want = torch.nn.functional.group_norm(x, 4, weight)
    torch.testing.assert_close(norm(x.to(memory_format=torch.channels_last), weight, groups=4), want)
    a, b = tensors(2, 9, dtype=torch.bfloat16)
    torch.testing.assert_close(multiply_add(a, b), a * b)
    negated = torch.randn(9, dtype=torch.complex64).conj().imag
    torch.testing.assert_close(multiply_add(negated, negated.abs()), negated * negated.abs())
    assert row_sum(torch.empty(3, 5, device="meta")).shape == (3,)
    with pytest.raises(TypeError, match="b must be a PyTorch tensor like the first, not ndarray"):
        multiply_add(x, x.numpy())
    with pytest.raises(TypeError, match=r"argument b of multiply_add: it is a torch.Tensor, unlike the first"):
        multiply_add(x.numpy(), x)


def test_a_tensor_with_no_memory_is_refused():
    x, meta = torch.ones(4, 8), torch.empty(4, 8, device="meta")
    for arguments in (x, meta), (meta, x), (x, x, meta), (x, torch.nn.Parameter(meta)):
        with pytest.raises(ValueError, match="meta"):
            multiply_add(*arguments)
    for size, trained in itertools.product([0, 64], [False, True]):
        sharded = torch.ones(4, 8, requires_grad=trained)
        last_row, turned = sharded[3], sharded.T
        multiply_add(x, sharded)
        sharded.untyped_storage().resize_(size)
        for arguments in (x, sharded), (sharded, x), (x[3], last_row), (x.T, turned):
            with pytest.raises(ValueError, match=rf"128 bytes into a storage of {size}; .* gather it first"):
                multiply_add(*arguments)


def test_every_load_of_a_bundle_shares_one_operator(tmp_path):
    oarlock.export(multiply_add, tmp_path / "op.oar", examples=[tensors(2, 3)], targets=["cpu:baseline"])
    a, b = tensors(2, 3, requires_grad=True)
    operators, loads = set(), weakref.WeakSet()
    for _ in range(3):
        loads.add(loaded := oarlock.load(tmp_path / "op.oar"))
        loaded(a.to("meta"), b.to("meta"))
        operators.add(oarlock.torch.custom_op(loaded))
    loaded.backward(oarlock.op(name="passed_on")(lambda grad: (grad, grad, None)))
    torch.testing.assert_close(torch.autograd.grad(oarlock.torch.custom_op(loaded)(a, b, None, 1.0).sum(), a)[0], a / a)
    del loaded
    gc.collect()
    assert (len(operators), len(loads)) == (1, 0)
    torch.testing.assert_close(torch.autograd.grad(operators.pop()(a, b, None, 1.0).sum(), a)[0], b)


def test_an_attribute_takes_no_tensor_whose_gradient_would_be_lost():
    gain = torch.tensor(2.0, requires_grad=True)
    for trained in False, True:
        a, b = tensors(2, 3, requires_grad=trained)
        with pytest.raises(TypeError, match=r"gain.* cannot be a tensor that needs a gradient"):
            multiply_add(a, b, gain=gain)
        torch.testing.assert_close(multiply_add(a, b, gain=gain.detach()), 2 * a * b)


def test_a_negative_size_is_an_error_on_the_meta_device():
    x = torch.ones(2)
    with pytest.raises(ValueError, match=r"no tensor can have the shape \[-1\]"):
        oarlock.op(name="f")(lambda x: oarlock.empty(x.shape[0] - 3, x.dtype))(x.to("meta"))


NAMED = """
import oarlock, triton, triton.language as tl
EXTRA = 1
@triton.jit
def inner(out): tl.store(out, 3)
@triton.autotune([triton.Config({})], key=[])
@triton.jit
def kernel(out): inner(out)
def helper(x): return oarlock.empty(x.numel() + EXTRA, "int32")
@oarlock.op
def named(x):
    kernel[(1,)](out := helper(x))
    return out
"""


def test_the_operators_name_follows_all_of_its_code_and_not_its_place(tmp_path):
    def name(source):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.py").write_text(source)
        return oarlock.torch.custom_op(runpy.run_path(str(path))["named"]).name().rstrip("x")

    edits = [("EXTRA = 1", "EXTRA = 2"), ("+ EXTRA", "* EXTRA"), ("out, 3", "out, 4")]
    assert len({name(NAMED), *(name(NAMED.replace(*edit)) for edit in edits)}) == 4
    # Saved programs hold this name.
    assert name("\n\n" + NAMED) == name(NAMED) == "oarlock::named_7b40c659"


def test_ops_of_the_same_code_are_named_by_their_settings_and_not_by_their_order():
    class Layer:
        def __init__(self, size):
            self.sizes = [size]

        def forward(self, x):
            return oarlock.zeros(self.sizes, x.dtype)

    def closing_over(settings):
        return lambda x: oarlock.zeros(settings["size"], x.dtype)

    for make in (lambda size: Layer(size).forward), (lambda size: closing_over({"size": size})):
        names = [oarlock.torch.custom_op(oarlock.op(make(size), name="f")).name().rstrip("x") for size in (1, 2, 1)]
        assert names[0] == names[2] != names[1]


def test_opcheck():
    a, b, c = tensors(3, 4, 5, requires_grad=True)
    torch.library.opcheck(oarlock.torch.custom_op(multiply_add), (a, b, c, 2.0))
    torch.library.opcheck(
        oarlock.torch.custom_op(example_norm()), (torch.randn(2, 8, 5, 7), torch.randn(8), None, 4, 0.1)
    )
    torch.library.opcheck(oarlock.torch.custom_op(accumulate), tuple(tensors(3, 4, 5)))
    torch.library.opcheck(oarlock.torch.custom_op(reverse_into, results=0), tuple(tensors(2, 20)))


def test_gradients_match_finite_differences(tmp_path):
    a, b, c = tensors(3, 3, 4, requires_grad=True)
    oarlock.export(multiply_add, tmp_path / "op.oar", examples=[(a, b), (a, b, c)], targets=["cpu:baseline"])
    for op in (multiply_add, oarlock.load(tmp_path / "op.oar")):
        assert torch.autograd.gradcheck(lambda a, b, c, op=op: op(a, b, c, gain=0.5), (a, b, c))
        assert torch.autograd.gradcheck(op, tensors(2, 5, 2, requires_grad=True))


def test_a_backward_op_is_exported_over_the_forward_ops_ranges(tmp_path):
    @oarlock.op
    def total(x):
        return row_sum(x)

    @total.backward
    def total_backward(grad, out, x):
        row_sum(x)
        return x

    ranges = {"x.shape[1]": (1, 16)}
    oarlock.export(total, tmp_path / "op.oar", examples=[(torch.ones(2, 4),)], ranges=ranges, targets=["cpu:baseline"])
    for width in range(1, 17):
        x = torch.randn(3, width, requires_grad=True)
        assert torch.equal(torch.autograd.grad(oarlock.load(tmp_path / "op.oar")(x).sum(), x)[0], x)


def test_a_gradient_that_cannot_be_had_is_an_error():
    @oarlock.op
    def pair(a, b):
        return multiply_add(a, b), None, multiply_add(b, b)

    @pair.backward
    def pair_backward(grad0, b):
        return multiply_add(grad0, b), None

    a, b = tensors(2, 2, 3, requires_grad=True)
    for run in (row_sum, torch.compile(lambda x: row_sum(x) * 2, fullgraph=True, backend="aot_eager")):
        sums = run(a)
        with pytest.raises(RuntimeError, match="row_sum has no backward op"):
            sums.sum().backward()
    torch.testing.assert_close(torch.autograd.grad(pair(a, b.detach())[0].sum(), a)[0], b)
    with pytest.raises(RuntimeError, match="pair_backward returns None for b, which needs a gradient"):
        pair(a, b)[0].sum().backward()
    with pytest.raises(RuntimeError, match="pair_backward takes no grad2"):
        pair(a, b.detach())[2].sum().backward()
    with pytest.raises(RuntimeError, match="multiply_add_backward has no backward op"):
        torch.autograd.grad(multiply_add(a, b).sum(), a, create_graph=True)[0].sum().backward()
    with pytest.raises(RuntimeError, match="accumulate writes in place, so it has no gradient, but a requires one"):
        accumulate(torch.zeros(2, 3), a, b)
    with pytest.raises(RuntimeError, match="no forward-mode derivative"), torch.autograd.forward_ad.dual_level():
        row_sum(torch.autograd.forward_ad.make_dual(a.detach(), a.detach()))


def test_a_warm_call_is_seen_by_a_mode_and_right_under_vmap():
    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args, kwargs=None):
            seen.append(function.namespace)
            return function(*args, **kwargs or {})

    (a, b), seen = tensors(2, 3), []
    multiply_add(a, b)
    with Listing():
        multiply_add(a, b)
    assert seen == ["oarlock"]
    torch.testing.assert_close(torch.vmap(lambda scale: multiply_add(a, b) * scale)(torch.ones(1))[0], a * b)


def test_a_pytorch_whose_library_cannot_be_asked_directly(script):
    """As with releases before 2.10."""
    source = """
        import oarlock, pytest, torch
        from torch.utils._python_dispatch import TorchDispatchMode
        twice, x = oarlock.op(lambda x: torch.mul(x, 2), name="twice"), torch.ones(4)
        parse = torch._C._parse_dispatch_key
        del torch._C._parse_dispatch_key
        assert twice(x).tolist() == twice(x).tolist() == [2] * 4
        torch._C._parse_dispatch_key = parse
        assert twice(torch.tensor([3j]).conj().imag).tolist() == [-6]
        assert twice(torch.ones(4, requires_grad=True)).requires_grad
        class Refusing(TorchDispatchMode):
            def __torch_dispatch__(self, function, *_):
                raise LookupError(function.namespace)
        with pytest.raises(LookupError, match="oarlock"), Refusing():
            twice(x)
        x.untyped_storage().resize_(8)
        with pytest.raises(ValueError, match="16 bytes into a storage of 8"):
            twice(x)
    """
    script(source, torch=True)


def test_autograd_notices_a_write_in_place():
    a, saved = torch.ones(3, requires_grad=True), torch.arange(3.0)
    for _ in "cold", "warm":
        product = a * saved
        reverse_into(saved.clone(), saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()
    with torch.inference_mode():
        reverse_into(saved, unversioned := torch.zeros(3))
    assert unversioned.tolist() == saved.flip(0).tolist()


# Inductor's C++ backend takes a minute to start.
@torch._inductor.config.patch(cpu_backend="triton")
def test_compile_makes_one_graph_for_all_sizes():
    @oarlock.op
    def unused_so_far(x, *, repeat: int = 1):
        return oarlock.zeros((x.shape[0] * repeat,), x.dtype), row_sum(x)

    def model(a, b, total):
        zeros, sums = unused_so_far(b, repeat=b.shape[1])
        return multiply_add(a.sin(), b, gain=2).sum(1) + sums + zeros.sum(), accumulate(total, b, b)[0] + 1

    counter = torch._dynamo.testing.CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for shape in [(3, 5), (4, 70)]:
        a, b, total = torch.randn(shape, requires_grad=True), torch.randn(shape), torch.ones(shape)
        loss, updated = compiled(a, b, total)
        torch.testing.assert_close(loss, (2 * a.sin() * b + b).sum(1))
        torch.testing.assert_close((total, updated), (1 + b * b, 2 + b * b))
        torch.testing.assert_close(torch.autograd.grad(loss.sum(), a)[0], 2 * a.cos() * b)
    assert counter.frame_count == 1


@torch._inductor.config.patch(cpu_backend="triton")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_op_reads_what_it_wrote_through_another_argument(backend):
    @oarlock.op(mutates=["part"])
    def write_then_read(part, whole):
        accumulate(part, part, part)
        return multiply_add(whole, whole)

    def model(x):
        own = x + 1
        return write_then_read(own[:2], own), write_then_read(x[1:], x), own

    compiled, x, y = torch.compile(model, fullgraph=True, backend=backend), torch.ones(4, 3), torch.ones(4, 3)
    torch.testing.assert_close((compiled(x), x), (model(y), y))


def test_compile_guards_a_branch_that_changes_a_shape():
    @oarlock.op
    def clipped(x):
        return oarlock.zeros(min(x.shape[0], 4), x.dtype)

    compiled = torch.compile(lambda x: x.new_ones(clipped(x).shape), fullgraph=True, dynamic=True, backend="aot_eager")
    assert [len(compiled(torch.ones(size))) for size in (3, 9, 2)] == [3, 4, 2]


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_sizes(strict):
    @oarlock.op
    def either_way(x):
        return row_sum(x) if x.shape[1] > 16 else row_sum(x.clone())

    class Model(torch.nn.Module):
        def forward(self, x):
            return multiply_add(x, x).sum(1) + either_way(x)

    sizes = ({0: torch.export.Dim("rows"), 1: torch.export.Dim("width", min=2)},)
    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(), (torch.ones(3, 5),), dynamic_shapes=sizes, strict=strict), file)
    program, x = torch.export.load(file), torch.randn(6, 40)
    assert "oarlock.either_way" in str(program.graph)
    torch.testing.assert_close(program.module()(x), (x * x + x).sum(1))


RANK = """
import torch, torch.distributed as dist
from operators import count_up, multiply_add

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(100))

    def forward(self, x):
        return multiply_add(self.weight, x)

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(Scale())
optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
x = torch.full((100,), 2.0 * dist.get_rank())
dist.barrier()
assert count_up(x) == 100 + 200 * dist.get_rank()
model(x).sum().backward()
optimizer.step()
assert model.module.weight.tolist() == [1 - 0.25 * (1 + 3) / 2] * 100
print("trained", flush=True)
dist.destroy_process_group()
"""


def test_two_ranks_train_with_one_cold_cache(tmp_path, cache_dir):
    (tmp_path / "rank.py").write_text(RANK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        loopback = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback, tmp_path / "rank.py"]
    # PyTorch asks DNS for the names of loopback addresses, which is slow with no network.
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    assert (
        subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, timeout=600, check=True).stdout.count(
            "trained"
        )
        == 2
    )
    assert len(list(cache_dir.glob("oarlock-tuning/count_up-*"))) == 1


def test_a_warm_call_binds_its_arguments_as_python_does():
    @oarlock.op
    def sized(x, rows: int = 2, *, columns: int):
        return oarlock.zeros((rows, columns), x.dtype)

    x = torch.ones(1)
    for _ in range(2):
        assert [sized(x, columns=3).shape, sized(x, columns=1, rows=4).shape] == [(2, 3), (4, 1)]
    for given, keywords, message in [
        ((x, 1, 2), {}, "positional arguments but 3 were given"),
        ((x, 1), {"rows": 1, "columns": 1}, "multiple values for argument 'rows'"),
        ((x,), {"colums": 1}, "unexpected keyword argument 'colums'"),
        ((x,), {}, "missing 1 required keyword-only argument"),
    ]:
        with pytest.raises(TypeError, match=message):
            sized(*given, **keywords)
