"""What the vendors' own libraries say to `oarlock doctor` on a machine with no GPU. run.sh has unpacked them."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

VENDOR = Path(os.environ["VENDOR"])
LIBRARIES = f"usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
NEEDS_A_DEVICE = "untested", "needs a device"
# The release whose C library each runs on, and its self-test's outcome.
EXPECTED = {
    "CUDA driver": ("sid", "untested", "it finds no device"),
    "NVRTC": ("sid", "ok", "compiled a kernel for cuda:80"),
    "cuBLAS": ("sid", *NEEDS_A_DEVICE),
    "cuDNN": ("sid", *NEEDS_A_DEVICE),
    "cuRAND": ("sid", "ok", "drew random numbers on the host"),
    "NCCL": ("sid", *NEEDS_A_DEVICE),
    "HIP": ("sid", "untested", "it finds no device"),
    "hiprtc": ("sid", "ok", "compiled a kernel for hip:gfx90a"),
    "ROCTX": ("sid", "ok", "pushed and popped a range"),
}
if os.environ.get("VENDOR_LARGE"):
    EXPECTED |= dict.fromkeys(["rocBLAS", "MIOpen", "hipRAND", "rocRAND"], ("sid", *NEEDS_A_DEVICE))
    EXPECTED["RCCL"] = ("trixie", *NEEDS_A_DEVICE)


@functools.cache
def report(release):
    """Runs the doctor in a copy of this environment's Python that uses the release's own C library."""
    libraries, prefix = VENDOR / release / LIBRARIES, VENDOR / f"python-{release}"
    shutil.rmtree(prefix, ignore_errors=True)
    (prefix / "bin").mkdir(parents=True)
    (prefix / "lib").symlink_to(Path(sys.prefix) / "lib")
    shutil.copy(Path(sys.prefix) / "pyvenv.cfg", prefix)
    python = shutil.copy(Path(sys.executable).resolve(), prefix / "bin/python")
    folders = f"{libraries}:{sysconfig.get_config_var('LIBDIR')}:/{LIBRARIES}"
    loader = next(libraries.glob("ld-linux*"))
    subprocess.run(
        ["patchelf", "--set-interpreter", loader, "--force-rpath", "--set-rpath", folders, python], check=True
    )
    # A library with a run path of its own ignores Python's, and libpython may be one.
    subprocess.run(["patchelf", "--add-needed", "libm.so.6", python], check=True)
    # ptxas must keep the host's C library.
    (prefix / "others").mkdir()
    for library in libraries.glob("lib*.so.*"):
        if not re.match(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so", library.name):
            (prefix / "others" / library.name).symlink_to(library)
    flags = {
        "LD_LIBRARY_PATH": prefix / "others",
        "FLAGS_rocm_dir": libraries,
        "FLAGS_cuda_dir": next((VENDOR / "trixie").rglob("libcuda.so.1")).parent,
        "FLAGS_curand_dir": next((VENDOR / "site-packages").rglob("libcurand.so*")).parent,
    }
    done = subprocess.run([python, "-m", "oarlock", "doctor", "--json"], env=os.environ | flags, stdout=subprocess.PIPE)
    found = json.loads(done.stdout)
    assert (done.returncode, found["devices"]) == (0, []), "\n".join(found["problems"])
    return {library["name"]: library for library in found["libraries"]}


@pytest.mark.parametrize("folder", ["nvidia/*/lib", "triton/backends/nvidia/lib/cupti"])
def test_the_real_driver_starts_the_recorder_and_cuptis_refusal_is_named(folder):
    cupti = next(Path(sysconfig.get_path("purelib")).glob(f"{folder}/libcupti.so.1?")).parent
    flags = {"LD_LIBRARY_PATH": next((VENDOR / "trixie").rglob("libcuda.so.1")).parent, "FLAGS_cupti_dir": cupti}
    program = [sys.executable, "-c", "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"]
    command = [sys.executable, "-m", "oarlock", "profile", "--", *program]
    done = subprocess.run(command, env=os.environ | flags, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "100\n")
    assert re.search(
        f"There are no GPU times: cuptiSubscribe failed: CUPTI_ERROR_.*, in {re.escape(str(cupti))}", done.stderr
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_library_answers(name):
    release, status, detail = EXPECTED[name]
    library = report(release)[name]
    print(f"| {name} | {library['version']} | {library['detail']} |")
    assert library["status"] == status and detail in library["detail"]
    assert re.match(r"[1-9]\d?\.\d+", library["version"])
    assert library["missing_functions"] == []
