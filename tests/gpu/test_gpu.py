"""Compiling for GPUs, and launching on stand-ins for their drivers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import oarlock
import pytest
import triton
from gpu.stand_in import check_layouts, recording
from gpu.subjects import bump

EXAMPLES = [(np.zeros(3, np.float32),)]
BUNDLED = sorted(Path(triton.__file__).parent.glob("backends/nvidia/bin/ptxas*"))


def inspect(path):
    return subprocess.check_output([sys.executable, "-m", "oarlock", "inspect", path], text=True)


def release(ptxas):
    return triton.knobs.NvidiaTool.from_path(str(ptxas)).version


def test_launches_on_the_stand_in_drivers(stand_ins):
    suite = Path(__file__).with_name("launches.py")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", suite], env=os.environ | stand_ins)
    assert done.returncode == 0


def test_parameters_match_each_targets_own_list(tmp_path):
    targets = ["cuda:80", "cuda:90", "cuda:100", "hip:gfx90a", "hip:gfx942", "hip:gfx1100"]
    with recording() as kernels:
        oarlock.export(bump, tmp_path / "bump.oar", examples=EXAMPLES, targets=targets)
    assert check_layouts(tmp_path / "bump.oar", kernels) == set(targets)


def test_the_oldest_ptxas_is_chosen_unless_another_is_named(tmp_path, monkeypatch):
    from triton.backends.nvidia import compiler

    path, tritons_own = tmp_path / "bump.oar", compiler.get_ptxas(90).path
    for named, used in (None, BUNDLED[0]), (BUNDLED[-1], BUNDLED[-1]):
        with monkeypatch.context() as patch, recording() as kernels:
            patch.setenv("TRITON_PTXAS_PATH", str(named or ""))
            oarlock.export(bump, path, examples=EXAMPLES, targets=["cuda:90"])
        assert f"ptxas {release(used)}" in inspect(path)
        # The cubin's own record of its toolkit.
        record = b"\x04\x37\x04\x00" + int(release(used).replace(".", "")).to_bytes(4, "little")
        assert kernels and all(record in kernel.kernel for kernel in kernels)
    assert compiler.get_ptxas(90).path == tritons_own


@pytest.mark.parametrize(
    ("target", "ptxas", "message"),
    [
        ("cuda:80", "/no/ptxas", "TRITON_PTXAS_PATH is /no/ptxas, which is no working ptxas"),
        ("cuda:81", "", "no ptxas knows cuda:81; set TRITON_PTXAS_PATH"),
        ("hip:gfx999", "", "unknown target 'hip:gfx999'"),
        ("cuda", "", "unknown target 'cuda'.* cuda:80"),
        ("cuda:8.0", "", "unknown target"),
    ],
)
def test_a_target_that_cannot_be_built_is_an_error(tmp_path, monkeypatch, target, ptxas, message):
    monkeypatch.setenv("TRITON_PTXAS_PATH", ptxas)
    with pytest.raises((ValueError, oarlock.CompileError), match=message):
        oarlock.export(bump, tmp_path / "bump.oar", examples=EXAMPLES, targets=[target])
    assert not list(tmp_path.iterdir())


def test_a_gpu_bundle_is_reproducible(tmp_path, monkeypatch):
    for name in "ab":
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / name))
        oarlock.export(bump, tmp_path / f"{name}.oar", examples=EXAMPLES, targets=["cuda:80", "hip:gfx942"])
    assert (tmp_path / "a.oar").read_bytes() == (tmp_path / "b.oar").read_bytes()


def test_the_cpu_path_loads_no_vendor_library(tmp_path, script, stand_ins):
    oarlock.export(bump, tmp_path / "bump.oar", examples=EXAMPLES, targets=["cpu:baseline", "cuda:80", "hip:gfx942"])
    call = f"""
        import numpy as np, oarlock
        x = np.zeros(3, np.float32)
        oarlock.load("{tmp_path}/bump.oar")(x)
        assert (x == 10).all()
        print(open("/proc/self/maps").read())
    """
    maps = script(call, **stand_ins)
    assert "_native" in maps and "libcuda" not in maps and "libamdhip64" not in maps
