"""The bundles that the hardware tests run. As a script it exports them, which needs no GPU.

    python tests/hardware/bundles.py FOLDER cuda:90

That is how code from another Triton reaches a machine: `make test-gpu BUNDLES=FOLDER`.
"""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import oarlock
from oarlock import _native, ops
from oarlock._gpu import cases

sys.path.append(str(Path(__file__).parents[1]))
from gpu import subjects

MATMUL = subjects.matmul_with((128, 128, 64), (128, 256, 64), num_warps=8, num_stages=3)
NAMES = [*ops.__all__, "matmul", "norm", "earlier_gpu"]


def own_target():
    import torch

    return _native.gpus("hip" if torch.version.hip else "cuda")[0][1]


def calls_of(name):
    """Those of `oarlock selftest`, which reach every kernel. The ops take turns with the 16-bit types."""
    dtype = (np.float16, ml_dtypes.bfloat16)[ops.__all__.index(name) % 2]
    return [arguments for op, arguments in cases.calls(dtype) if op is getattr(ops, name)]


def export(name, folder, target):
    path, images = Path(folder) / f"{name}.oar", [(np.ones((2, 4, 160), np.float32),)]
    if name == "matmul":
        oarlock.export(MATMUL, path, examples=[(np.ones((256, 64), np.float16),) * 2], targets=["cpu:avx2", target])
    elif name == "norm":
        oarlock.export(subjects.norm, path, examples=images, targets=[target])
    elif name == "earlier_gpu":
        examples = {subjects.norm: images, ops.attention: [(np.ones((1, 2, 200, 64), np.float16),) * 3]}
        oarlock.export(examples, path, targets=["cuda:80" if target.startswith("cuda") else target])
    else:
        oarlock.export(getattr(ops, name), path, examples=calls_of(name), targets=[target], max_variants=256)


if __name__ == "__main__":
    for each in sys.argv[3:] or NAMES:
        export(each, *sys.argv[1:3])
