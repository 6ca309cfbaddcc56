"""The shim in Paddle's GPU builds. gpu_paddle.cc and mixed_precision.cc stand in for what the CPU build lacks."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import oarlock.paddle
import paddle
import paddle_ops as ops
import pytest
from oarlock.paddle import _shim
from paddle.static import InputSpec

HERE, HOME = Path(__file__).parent, Path(paddle.__file__).parent

EXPECTED = """
== not the current device
allocate 4 on a3
allocate 1000 on a3
5 on a3, devices {0}:3 {0}:3 {0}:3
free 1000
gives Place(gpu:3)
== another predictor
allocate 4 on b3
allocate 1000 on b3
5 on b3, devices {0}:3 {0}:3 {0}:3
free 1000
gives Place(gpu:3)
== the first again, in place
5 on a3, devices {0}:3 {0}:3 {0}:3
gives Place(gpu:3)
== pinned first
allocate 4 on a3
copy on a3
wait on a3
allocate 4 on a3
5 on a3, devices {0}:3 {0}:3 {0}:3
gives Place(gpu:3)
== only pinned
allocate 4 on a1
copy on a1
wait on a1
allocate 4 on a1
copy on a1
allocate 4 on a1
5 on a1, devices {0}:1 {0}:1 {0}:1
gives Place(gpu:1)
== written and pinned
5 on 0, devices 1:0 1:0 1:0
gives Place(gpu_pinned)
== written and elsewhere
(InvalidArgument) add: a tensor that it writes, or takes with its strides, is on Place(gpu_pinned) and others are on \
a GPU; move it there first, with .cuda()
== two devices
(InvalidArgument) add: its tensors are on Place(gpu:3) and on Place(gpu:1)
== no memory
allocate 4 on a3
Paddle is out of memory
"""


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build(source, library, *flags):
    includes = [f"-isystem{HOME}/include", f"-I{Path(oarlock.__file__).parent}/include"]
    libraries = [f"-L{HOME}/libs", "-lphi_core", "-lcommon", "-ldl"]
    run("g++", "-std=c++17", "-fPIC", "-shared", *includes, HERE / source, *flags, *libraries, "-o", library)
    return library


def test_paddles_headers_declare_what_the_stand_in_defines():
    text = " ".join(
        (HOME / f"include/paddle/phi/backends/gpu/gpu_{name}.h").read_text() for name in ("context", "info")
    )
    functions = "gpuStream_t stream() const;", "void Wait() const", "int GetCurrentDeviceId();", "SetDeviceId(int "
    for declaration in "GPUContext : public DeviceContext,", *functions:
        assert declaration in text


PLAY = """
import ctypes, os, sys
import paddle

sys.exit(ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL).play(*map(os.fsencode, sys.argv[1:])))
"""


@pytest.mark.parametrize(("vendor", "device_type"), [("CUDA", 2), ("ROCM", 10)])
def test_the_stream_and_allocator_are_those_of_the_tensors_device_and_the_thread(vendor, device_type, tmp_path):
    library = build("gpu_paddle.cc", tmp_path / "libphi_gpu.so", f"-DFOR_{vendor}")
    assert run(sys.executable, "-c", PLAY, _shim.path(), library).strip() == EXPECTED.format(device_type).strip()


@oarlock.op
def only_float32(x):
    oarlock.require(x.dtype == "float32", "x must be float32")
    return ops.product(x, shift=2.0**-14)


@oarlock.op
def widened(x):
    return ops.product(x, out=oarlock.empty(x.shape, "float32"), shift=2.0**-14)


class Mixed(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", paddle.zeros([4]))

    def forward(self, x, total):
        y = ops.scale(x, gain=1 / 3)
        ops.copy_into(y + self.cache, self.cache)
        ops.copy_into(y, total)
        return y, only_float32(y), widened(y), self.cache * 2


IN_HALF = """
import ctypes, json, sys
import paddle
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

library = ctypes.CDLL(sys.argv[1])
load_op_meta_info_and_register_op("./model_package.so")
library.to_half(b"model.json", b"half.json")
predictor = paddle.inference.create_predictor(paddle.inference.Config("half.json", "model.pdiparams"))
x, total = paddle.ones([4]), paddle.zeros([4])
outputs = [predictor.run([x, total]) for _ in range(2)][-1]
print(json.dumps([[it.numpy().dtype.name, float(it.numpy()[0])] for it in [*outputs, total]]))
"""


@pytest.fixture(scope="module")
def mixed_precision(tmp_path_factory):
    library = tmp_path_factory.mktemp("pass") / "libphi_gpu.so"
    return build("mixed_precision.cc", library, f"-L{HOME}/base", "-lpaddle")


@pytest.mark.parametrize("targets", [["cpu:baseline", "cuda:80"], ["cpu:baseline"]])
def test_mixed_precision(mixed_precision, targets, tmp_path):
    """Paddle's own operators have no GPU kernels here, so only ours go to float16. The result runs on the CPU."""
    oarlock.paddle.save(Mixed().eval(), tmp_path / "model", [InputSpec([4]), InputSpec([4])], targets=targets)
    bundle = next(tmp_path.glob("model_package/oarlock_scale_*.oar"))
    if len(targets) == 1:  # Then it runs in float32, and its results are cast to what the graph declares.
        with pytest.raises(ValueError, match="float16"):
            oarlock.load(bundle)(np.ones(4, np.float16))
    else:
        oarlock.load(bundle)(np.ones(4, np.float16))
    third = float(np.float16(1 / 3))
    want = [third, third + 2**-14, third + 2**-14, 4 * third, third]
    seen = json.loads(run(sys.executable, "-c", IN_HALF, mixed_precision, cwd=tmp_path).splitlines()[-1])
    assert seen == [["float32", value] for value in want]
