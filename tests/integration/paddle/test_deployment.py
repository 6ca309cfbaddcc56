"""A saved model where there is only Paddle, or not even Python."""

import os
import subprocess
from pathlib import Path

import numpy as np
import oarlock.paddle
import paddle
import pytest
from paddle_models import ANY_IMAGES, EXAMPLES, IMAGE_SHAPES, TritonNorm, convolutions

HERE = Path(__file__).parent
# Made by run.sh.
PADDLE_ALONE = Path(os.environ["PADDLE_ALONE"])

PREDICT = """
import importlib.util, sys
import numpy as np
import paddle
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

assert not any(importlib.util.find_spec(name) for name in ("oarlock", "triton"))
load_op_meta_info_and_register_op("moved/model_package.so")
config = paddle.inference.Config("moved/model.json", "moved/model.pdiparams")
predictor = paddle.inference.create_predictor(config)
np.savez("results", *[predictor.run([paddle.to_tensor(x)])[0].numpy() for x in np.load("images.npz").values()])
"""


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    oarlock.paddle.save(convolutions(TritonNorm), folder / "saved/model", ANY_IMAGES)
    (folder / "saved").rename(folder / "moved")
    return folder


@pytest.fixture(scope="module")
def cases():
    stock = convolutions(paddle.nn.GroupNorm)
    return [(x.numpy(), stock(x).numpy()) for x in map(paddle.randn, IMAGE_SHAPES)]


def test_python_with_paddle_alone(folder, cases):
    np.savez(folder / "images", *[images for images, _ in cases])
    run(
        PADDLE_ALONE / "bin/python", "-I", "-c", PREDICT, cwd=folder, env={"HOME": str(folder), "PATH": "/usr/bin:/bin"}
    )
    for got, (_, want) in zip(np.load(folder / "results.npz").values(), cases, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_cpp_with_no_python(folder, cases):
    [home] = PADDLE_ALONE.glob("lib/python*/site-packages/paddle")
    # The wheel's library is also a Python module. Any use of Python in it aborts.
    symbols = run("nm", "-Du", "--format=just-symbols", home / "base/libpaddle.so", text=True).split()
    stand_ins = [f"void {name}(void) {{ __builtin_abort(); }}" for name in symbols if name.lstrip("_").startswith("Py")]
    run("gcc", "-c", "-xc", "-", "-o", folder / "no_python.o", input="\n".join(stand_ins), text=True)
    sources = [EXAMPLES / "group_norm/predict.cc", folder / "no_python.o"]
    libraries = [f"-L{home}/base", "-lpaddle", "-ldl", f"-Wl,-rpath,{home}/base:{home}/libs,--allow-shlib-undefined"]
    run("g++", "-std=c++17", "-Wall", "-Werror", f"-I{HERE}", *sources, *libraries, "-o", folder / "predict")
    environment = {"LD_LIBRARY_PATH": f"{home}/libs"}
    assert b"libpython" not in run("ldd", folder / "predict", env=os.environ | environment)
    for images, want in cases[:2]:
        got = run(
            "./predict", "moved/model", *map(str, images.shape), input=images.tobytes(), cwd=folder, env=environment
        )
        np.testing.assert_allclose(np.frombuffer(got, np.float32).reshape(want.shape), want, rtol=1e-4, atol=1e-4)
