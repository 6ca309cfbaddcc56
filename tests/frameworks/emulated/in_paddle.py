"""Paddle code that was written for a GPU. test_run.py runs these under `oarlock run -m pytest`."""

import numpy as np
import oarlock
import oarlock.ops
import paddle
import pytest
from small_kernels import add

ON_DEVICE = {
    "default": lambda: paddle.ones([3]) + 1,
    "place": lambda: paddle.to_tensor([1.0], place=paddle.CUDAPlace(0)),
    "name": lambda: paddle.to_tensor([1.0], place="gpu:0"),
    "device": lambda: paddle.zeros([3], device="cuda"),
    "like": lambda: paddle.empty([3], device=paddle.ones([3]).place),
    "pinned": lambda: paddle.ones([3]).cpu().pin_memory().cuda(),
    "to": lambda: paddle.ones([3]).cpu().to("gpu", "float64"),
    "layer": lambda: paddle.nn.Linear(2, 2).to("gpu")(paddle.ones([2])),
    "op": lambda: oarlock.ops.rms_norm(paddle.ones([2, 8]).cuda()),
}


@pytest.mark.parametrize("make", ON_DEVICE.values(), ids=ON_DEVICE)
def test_a_tensor_is_on_the_device(make):
    x = make()
    assert x.is_cuda and x.place.is_gpu_place() and str(x.place) == "Place(gpu:0)" and x.device.type == "cuda"
    assert x.cuda() is x and x.cpu().place.is_cpu_place()


def test_the_default_device_is_chosen():
    assert paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() == 1
    assert paddle.device.cuda.get_device_capability() == (8, 0)
    for name in "cpu", "gpu:0":
        paddle.set_device(name)
        assert paddle.get_device() == name and paddle.ones([1]).is_cuda == (name != "cpu")


def test_a_timed_launch_writes_only_the_copy_on_the_device():
    host = paddle.to_tensor(np.ones(16, np.float32), place=paddle.CPUPlace())
    x, (start, end) = host.cuda(), (paddle.device.Event(enable_timing=True) for _ in range(2))
    before = x.cpu()
    with paddle.device.stream_guard(side := paddle.device.Stream()):
        assert paddle.device.current_stream() is side
        start.record()
        add[(1,)](x, x, x, 16, BLOCK=16)
        end.record()
    paddle.device.cuda.synchronize()
    assert (host == 1).all() and (before == 1).all() and (x == 2).all() and start.elapsed_time(end) > 0


def test_gradients_pass_through_moves():
    x = paddle.to_tensor([2.0], stop_gradient=False)
    (x.cpu() * x.cpu().cuda()).backward()
    assert x.grad.item() == 4


@pytest.mark.parametrize("use", [lambda: paddle.set_device("gpu:1"), lambda: paddle.device.cuda.graphs.CUDAGraph()])
def test_what_needs_a_gpu_says_so(use):
    with pytest.raises(oarlock.EmulationError):
        use()
