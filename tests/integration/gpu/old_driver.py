"""Follows the advice that a driver for CUDA 11 gets, and loads the result on a stand-in for one."""

import re
import subprocess
import sys

import numpy as np
import oarlock

CALL = """
    import numpy as np, oarlock
    from oarlock._gpu.array import DeviceArray
    from gpu import stand_in, subjects
    x = np.arange(1280, dtype=np.float32).reshape(2, 4, 160)
    with stand_in.recording() as kernels:
        driver = stand_in.Driver("cuda", {folder!r}, kernels)
        try:
            y = subjects.norm(DeviceArray.of(x, ("cuda", 0)))
            np.testing.assert_allclose(y.numpy(), subjects.expected_norm(x), atol=1e-3)
        except RuntimeError as error:
            print(error)
"""


def test_the_advice_works(script, stand_ins, tmp_path, monkeypatch):
    old_driver = stand_ins | {"STAND_IN_CUDA_VERSION": "11080"}
    call = CALL.format(folder=stand_ins["STAND_INS"])
    package = re.search(r"'(nvidia-cuda-nvcc-cu11==.*?)'", script(call, **old_driver))[1]
    subprocess.run(["uv", "pip", "install", "--quiet", "--target", tmp_path / "site", package], check=True)
    ptxas = str(tmp_path / "site/nvidia/cuda_nvcc/bin/ptxas")
    assert script(call, TRITON_PTXAS_PATH=ptxas, **old_driver) == ""
    monkeypatch.setenv("TRITON_PTXAS_PATH", ptxas)
    oarlock.export(
        oarlock.ops.attention, tmp_path / "a.oar", examples=[(np.ones((1, 2, 200, 64), "f2"),) * 3], targets=["cuda:80"]
    )
    assert "by ptxas 11.8" in subprocess.check_output(
        [sys.executable, "-m", "oarlock", "inspect", tmp_path / "a.oar"], text=True
    )
