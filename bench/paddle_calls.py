"""What a warm call of an op costs in dygraph beside an empty custom operator, and whether memory stays flat."""

import os
import subprocess
import tempfile
import timeit
from pathlib import Path

import oarlock
import paddle
import triton
import triton.language as tl

EMPTY_OPERATOR = """
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"
using paddle::Tensor;
std::vector<Tensor> Empty(const Tensor &x, const Tensor &, const paddle::optional<Tensor> &, int, float) {
    return {paddle::experimental::empty(x.shape(), x.dtype(), x.place())};
}
PD_BUILD_OP(empty_norm).Inputs({"x", "weight", paddle::Optional("bias")}).Outputs({"y"})
    .Attrs({"groups: int", "eps: float"}).SetKernelFn(PD_KERNEL(Empty));
"""


@triton.jit
def touch(x, y):
    tl.store(y, tl.load(x))


@oarlock.op
def with_oarlock(x, weight, bias=None, *, groups: int = 32, eps: float = 1e-5):
    y = oarlock.empty_like(x)
    touch[(1,)](x, y)
    return y


def with_paddle(x, weight, bias=None, *, groups: int = 32, eps: float = 1e-5):
    return paddle._C_ops._run_custom_op("empty_norm", x, weight, bias, groups, eps)[0]


def register_empty_operator() -> None:
    home = Path(paddle.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        build = ["g++", "-std=c++17", "-O2", "-fPIC", "-shared", f"-I{home}/include", "-xc++", "-", f"-L{home}/libs"]
        build += ["-l:libphi_core.so", "-l:libcommon.so", "-o", f"{folder}/empty.so"]
        subprocess.run(build, input=EMPTY_OPERATOR, text=True, check=True)
        paddle.base.core.load_op_meta_info_and_register_op(f"{folder}/empty.so")


def resident_kb() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024


def main() -> None:
    paddle.set_device("cpu")
    register_empty_operator()
    x, weight = paddle.ones([1, 4, 2, 2]), paddle.ones([4])
    calls = [lambda op=op: op(x, weight, weight, groups=2) for op in (with_paddle, with_oarlock)]
    rounds = [[timeit.timeit(call, number=1000) * 1e3 for call in calls] for _ in range(50)]
    empty, ours = (min(times) for times in zip(*rounds, strict=True))
    print(f"An empty custom operator: {empty:.1f} µs; an op with one small kernel: {ours:.1f} µs", flush=True)
    before = resident_kb()
    timeit.timeit(calls[1], number=1_000_000)
    print(f"A million calls grew resident memory by {resident_kb() - before} kB")


if __name__ == "__main__":
    main()
