"""Saves Paddle's own ResNet-34 with plain Paddle, and has `oarlock optimize` rewrite, check and time it."""

import subprocess
import sys
import tempfile

import paddle

paddle.set_device("cpu")
with tempfile.TemporaryDirectory() as folder:
    images = paddle.static.InputSpec([4, 3, 224, 224], "float32", "images")
    paddle.jit.save(paddle.vision.models.resnet34(), f"{folder}/in/model", [images])
    arguments = ["optimize", "in/model", "-o", "out/model", *sys.argv[1:]]
    print("ResNet-34, with random weights:\n$ oarlock", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "oarlock", *arguments], cwd=folder, check=True)
