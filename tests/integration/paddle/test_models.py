"""The example models. Each script compares Oarlock's results with Paddle's, and fails if they differ."""

import re
import subprocess
import sys

from paddle_models import EXAMPLES


def run(script, *options):
    return subprocess.run(
        [sys.executable, EXAMPLES / script, *options], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_diffusion_blocks():
    printed = run(
        "diffusion/blocks.py", "--channels=64", "--width=128", "--side=14", "--runs=1", "--targets=cpu:baseline"
    )
    assert re.findall(r"^(\w+) +\[", printed, re.MULTILINE) == ["ResNet", "DiT"]


def test_smollm2(tmp_path):
    (tmp_path / "text").write_text((EXAMPLES.parent / "README.md").read_text()[:600])
    printed = run(
        "smollm2/generate.py", "What is the capital of France?", "--tokens=16", f"--perplexity={tmp_path}/text"
    )
    assert printed.count("Paris") >= 3 and "chose the same" in printed
    plain, fused, quantized = map(float, re.findall(r"perplexity ([\d.]+)", printed))
    assert abs(fused / plain - 1) < 1e-3 and abs(quantized / plain - 1) < 0.05
