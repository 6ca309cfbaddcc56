"""`oarlock optimize`, as users meet it."""

import importlib
import re
import subprocess
import sys

import blocks
import numpy as np
import pytest
from oarlock.paddle import optimize
from oarlock.paddle._optimizer import CheckError, terms
from paddle_models import EXAMPLES
from saved_models import DYNAMIC, HOST, STATIC, assert_same, save


def contents(folder):
    return {it.name: it.read_bytes() for it in folder.iterdir()}


def test_the_command(tmp_path, tmp_path_factory):
    chain = [(blocks.rms_norm, {}), (blocks.feed_forward, {}), (blocks.shared_result, {})]
    saved = save(tmp_path_factory.mktemp("old") / "model", [chain])
    before = contents(saved.parent)
    command = [sys.executable, "-m", "oarlock", "optimize", saved.parent, "-o", f"{tmp_path}/", "--target", *HOST]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert re.search(r"1  RMS norm\n", printed) and "tokens [2, 19, 48]" in printed
    wrong, right = map(float, re.findall(r"ms +error (\S+)", printed))
    assert wrong > 0.01 and right < 1e-5
    assert contents(saved.parent) == before
    assert {it.name for it in tmp_path.iterdir()} == {
        "model.json",
        "model.pdiparams",
        "model_package",
        "model_package.so",
    }
    assert_same(tmp_path / "model", saved, STATIC)


def test_a_wrong_rewrite_is_refused_and_named(tmp_path, monkeypatch):
    saved = save(tmp_path / "old", [[(blocks.feed_forward, {})]], DYNAMIC)
    monkeypatch.setitem(terms._DEFINITIONS, "gelu", lambda node, x: ("relu", x))
    np.savez(tmp_path / "inputs.npz", np.random.default_rng(0).standard_normal((1, 5, blocks.WIDTH)))
    with pytest.raises(CheckError, match=r"(?s)on tokens \[1, 5, 48\].*that differs is gelu.*Oarlock's linear"):
        optimize(saved, tmp_path / "out/model", targets=HOST, inputs=tmp_path / "inputs.npz")
    assert not list((tmp_path / "out").iterdir())


def test_for_a_gpu(tmp_path):
    """Its ops' CPU kernels show that the graph is right."""
    chain = [(blocks.rms_norm, {"residual": True}), (blocks.attention, {"mask": "padding", "repeat": "tile"})]
    old = save(tmp_path / "old", [chain])
    assert "has not been run" in str(optimize(old, tmp_path / "new", targets=[*HOST, "cuda:90"], check=False))
    assert_same(tmp_path / "new", old, STATIC)


def test_smollm2_picks_the_same_tokens(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "smollm2")
    example = importlib.import_module("saved")
    folder = example.find("HuggingFaceTB/SmolLM2-135M-Instruct")
    example.save(folder, tmp_path / "old")
    report = optimize(tmp_path / "old", tmp_path / "new", targets=HOST, check=False)
    assert (report.replacements["attention"], report.left_alone) == (30, {})
    tokenizer = example.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(example.CHAT.format("What is the capital of France?")).ids
    config = example.plain.read_config(folder)
    old, new = (
        example.Predictor(tmp_path / it, config, 1, it == "new").generate(prompt, 10)[0] for it in ("old", "new")
    )
    assert new == old and "Paris" in tokenizer.decode(new)
