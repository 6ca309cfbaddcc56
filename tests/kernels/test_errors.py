"""What the user sees when a kernel cannot be compiled, fails, or prints."""

import re

import numpy as np
import oarlock
import pytest
import triton
import triton.language as tl
from oarlock import _native
from small_kernels import check_add, place_of


@triton.jit
def shuffle(x):
    v = tl.load(x)
    v = tl.inline_asm_elementwise("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "=r,r", [v], tl.int32, True, 1)
    tl.store(x, v)


def test_an_unsupported_op_is_named_with_its_line():
    with pytest.raises(oarlock.CompileError, match=re.escape(place_of(shuffle, "shfl")) + ".*inline"):
        shuffle[(1,)](np.zeros(1, np.int32))


def test_a_newer_triton_is_named_in_compile_errors(monkeypatch):
    check_add()
    monkeypatch.setattr("oarlock._backend.stages.TRITON", (4, 2))
    monkeypatch.setattr(triton, "__version__", "4.2.0")
    with pytest.raises(oarlock.CompileError, match=r"Triton 4\.2\.0; Oarlock knows up to 3\.9"):
        shuffle[(1,)](np.zeros(1, np.int32))


def test_text_that_is_not_ttir_is_an_ordinary_exception():
    with pytest.raises(oarlock.CompileError):
        _native.compile('"builtin.module"() ({', level=_native.selected_level(), assume_disjoint=True, contract=True)


def test_a_failed_assert_names_line_program_and_lane():
    @triton.jit(debug=True)
    def kernel(x):
        v = tl.load(x + (tl.program_id(1) * 3 + tl.program_id(0)) * 8 + tl.arange(0, 8))
        tl.device_assert(v >= 0, "negative input")

    x = np.zeros((2, 3, 8), np.int32)
    kernel[(3, 2)](x)
    x[1, 2, 5] = -1
    message = r": device assertion failed in program \(2, 1, 0\), lane \(5\): negative input"
    with pytest.raises(oarlock.KernelError, match=re.escape(place_of(kernel, "device_assert")) + message):
        kernel[(3, 2)](x)


def test_prints_look_as_on_a_gpu(capfd):
    @triton.jit
    def kernel(x):
        tl.device_print("x", tl.load(x + tl.arange(0, 2)))
        tl.device_print("id", tl.program_id(0) + 255, hex=True)

    kernel[(1,)](np.array([1.5, -2], np.float16))
    assert capfd.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) x: 1.500000",
        "pid (0, 0, 0) idx (1) x: -2.000000",
        "pid (0, 0, 0) idx () id: 0x000000ff",
    ]
