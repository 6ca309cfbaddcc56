"""How the backend joins Triton, and its settings."""

import os
import platform
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import triton
import triton.language as tl
from oarlock import _native
from small_kernels import add, check_add, fresh


def test_importing_triton_loads_little(script):
    loaded = script("""
        import sys, triton
        print(*sorted(name for name in sys.modules if name.startswith(("oarlock", "paddle"))))
        assert not any(type(finder).__module__.startswith("oarlock") for finder in sys.meta_path)
    """)
    backend = [f"oarlock._backend.{name}" for name in ("compiler", "driver", "hooks", "names")]
    assert loaded.split() == ["oarlock", "oarlock._backend", *backend, "oarlock._frameworks"]


def test_the_backend_may_be_imported_before_triton(script):
    script("import oarlock._backend.driver, small_kernels; small_kernels.check_add()")


def test_beside_a_gpu_the_backend_is_inactive_unless_chosen(monkeypatch):
    backends = triton.backends.backends
    monkeypatch.delenv("TRITON_DEFAULT_BACKEND", raising=False)
    monkeypatch.setitem(backends, "gpu", SimpleNamespace(driver=SimpleNamespace(is_active=lambda: True)))
    assert not backends["cpu"].driver.is_active()
    monkeypatch.setenv("TRITON_DEFAULT_BACKEND", "cpu")
    assert backends["cpu"].driver.is_active()


def test_gpu_kernels_still_compile_and_cache(cache_dir):
    check_add()
    signature = {"a": "*fp32", "b": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(add, signature, {"BLOCK": 128})
    target = triton.backends.compiler.GPUTarget("hip", "gfx942", 64)
    written = []
    for _ in range(2):
        compiled = triton.compile(source, target, {"enable_fp_fusion": True})
        written.append(os.stat(compiled.metadata_group["add.hsaco"]).st_ino)
    assert written[0] == written[1]


def test_the_interpreter_still_tunes(script):
    script(
        """
        import triton
        from triton.runtime.interpreter import InterpretedFunction
        from small_kernels import add

        calls = []
        InterpretedFunction.run = lambda self, *args, **kwargs: calls.append(kwargs["BLOCK"])
        triton.autotune([triton.Config({"BLOCK": 4})], key=[])(add)[(1,)](0, 0, 0, 0)
        assert calls == [4] and "oarlock._native" not in __import__("sys").modules
        """,
        TRITON_INTERPRET="1",
    )


def test_each_level_up_to_the_hosts_runs(monkeypatch, cache_dir, compiles):
    levels = ["neon"] if platform.machine() == "aarch64" else ["baseline", "avx2", "avx512", "avx512bf16"]
    levels = levels[: levels.index(_native.selected_level()) + 1]
    for level in levels:
        monkeypatch.setenv("OARLOCK_CPU", level)
        check_add(kernel=fresh(add))
    assert [call["level"] for call in compiles] == levels


def test_other_levels_are_refused(monkeypatch):
    foreign = "avx2" if platform.machine() == "aarch64" else "neon"
    for level, reason in (foreign, f"this CPU cannot run {foreign}"), ("mmx", 'unknown CPU level "mmx"'):
        monkeypatch.setenv("OARLOCK_CPU", level)
        with pytest.raises(ValueError, match=f"OARLOCK_CPU: {reason}"):
            check_add(kernel=fresh(add))


def test_fp_fusion_can_be_turned_off():
    @triton.jit
    def kernel(x, out):
        v = tl.load(x)
        tl.store(out, v * v - 1.0)

    x, out = np.array([1 + 2**-13], np.float32), np.zeros(1, np.float32)
    kernel[(1,)](x, out, enable_fp_fusion=False)
    assert out[0] == 2**-12


@pytest.mark.parametrize("variable", ["OARLOCK_PERF_MAP", "PERF_BUILDID_DIR"])
def test_kernels_are_named_for_perf(script, variable):
    pid = script("import os, small_kernels; small_kernels.check_add(); print(os.getpid())", **{variable: "1"}).strip()
    path = Path(f"/tmp/perf-{pid}.map")
    start, size, name = path.read_text().split()
    path.unlink()
    assert int(start, 16) > 0 and int(size, 16) > 0 and name == "add"


def test_libdevice_is_found_under_the_targets_name():
    from triton.language.extra.cpu.libdevice import tanh

    @triton.jit
    def kernel(x):
        tl.store(x, tl.extra.cpu.libdevice.asin(tanh(tl.load(x))))

    kernel[(1,)](x := np.array([0.5], np.float32))
    assert x[0] == pytest.approx(np.arcsin(np.tanh(0.5)))


def test_tritons_own_tool_for_c_points_to_bundles(tmp_path):
    from oarlock import CompileError
    from triton.tools.compile import CompileArgs, compile_kernel

    source, signature = str(Path(__file__).parents[1] / "small_kernels.py"), "*fp32, *fp32, *fp32, i32, 16"
    with pytest.raises(CompileError, match=r"oarlock\.export"):
        compile_kernel(CompileArgs(source, "add", signature, "1,1,1", out_path=tmp_path / "add"))
