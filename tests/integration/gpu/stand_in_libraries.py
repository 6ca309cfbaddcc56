"""The self-tests of `oarlock doctor` that need a device, on stand-ins that are built against the vendors' headers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import triton
from gpu import stand_in

EXPECTED = {
    "cuda": {"cuBLAS": "libcublas", "cuDNN": "libcudnn", "cuRAND": "libcurand", "NCCL": "libnccl"},
    "hip": {"rocBLAS": "librocblas", "MIOpen": "libMIOpen", "hipRAND": "libhiprand", "RCCL": "librccl"},
}
DONE = ["ran a GEMM", "ran an activation", "drew random numbers on the device", "ran a one-rank all-reduce"]


def test_each_self_test_knows_a_right_answer(tmp_path):
    variables = stand_in.build(tmp_path)
    folders = [*os.environ["VENDOR_HEADERS"].split(":"), Path(triton.__file__).parent / "backends/nvidia/include"]
    for backend, libraries in EXPECTED.items():
        flags = [f"-I{folder}" for folder in folders] + ["-D__HIP_PLATFORM_AMD__"] * (backend == "hip")
        source, driver = Path(__file__).with_name("libraries.cc"), tmp_path / stand_in.FILES[backend]
        subprocess.run(["g++", "-shared", "-fPIC", "-w", *flags, source, driver, "-o", tmp_path / backend], check=True)
        for file in libraries.values():
            (tmp_path / f"{file}.so").symlink_to(backend)
    (tmp_path / "librocrand.so").symlink_to("hip")
    # The stand-in drivers can run only Triton's kernels.
    (tmp_path / "libnvrtc.so").symlink_to("cuda")

    command = [sys.executable, "-m", "oarlock", "doctor", "--json"]
    report = json.loads(subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE).stdout)
    details = {library["name"]: library["detail"] for library in report["libraries"]}
    assert [[details[name] for name in libraries] for libraries in EXPECTED.values()] == [DONE, DONE]
    assert details["rocRAND"].startswith("of 4096 uniform numbers, the quarters")
