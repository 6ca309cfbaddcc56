"""Ops on CuPy's arrays, through DLPack."""

import numpy as np
import pytest
from gpu.subjects import bump, expected_norm, norm

cupy = pytest.importorskip("cupy")
X = np.random.default_rng(0).standard_normal((2, 4, 160), np.float32) + 1


def test_an_op_works_on_cupys_current_stream():
    source = cupy.asarray(X)
    norm(source)
    with cupy.cuda.Stream(non_blocking=True):
        x, busy = cupy.zeros_like(source), cupy.zeros(1 << 28, cupy.uint8)
        # On any other stream the op would run before its input is there.
        for _ in range(200):
            busy.fill(0)
        x[...] = source
        result = norm(x)
        assert type(result) is cupy.ndarray
        np.testing.assert_allclose(result.get(), expected_norm(X), atol=1e-4)


def test_a_view_is_written_in_place():
    x = cupy.zeros(6, cupy.float32)
    bump(x[::2])
    assert x.tolist() == [10, 0] * 3


def test_a_call_is_captured_in_a_graph():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(6, cupy.float32)
        bump(x)
        stream.begin_capture()
        bump(x)
        graph = stream.end_capture()
        graph.launch(stream)
        graph.launch(stream)
        assert x.tolist() == [30] * 6


def test_an_array_that_names_no_stream_gets_a_finished_result():
    class Bare:
        __dlpack__, __dlpack_device__ = (x := cupy.asarray(X)).__dlpack__, x.__dlpack_device__

    np.testing.assert_allclose(cupy.from_dlpack(norm(Bare())).get(), expected_norm(X), atol=1e-4)
