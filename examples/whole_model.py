"""Saves Paddle's VGG-16, less its classifier, and has `oarlock optimize` rewrite, check and time it."""

import subprocess
import sys
import tempfile

import paddle

paddle.set_device("cpu")
with tempfile.TemporaryDirectory() as folder:
    images = paddle.static.InputSpec([1, 3, 224, 224], "float32", "images")
    model = paddle.vision.models.vgg16(batch_norm=True, num_classes=0, with_pool=False)
    model.eval()
    paddle.jit.save(model, f"{folder}/in/model", [images])
    arguments = ["optimize", "in/model", "-o", "out/model", *sys.argv[1:]]
    print("VGG-16, with random weights:\n$ oarlock", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "oarlock", *arguments], cwd=folder, check=True)
