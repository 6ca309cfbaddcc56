"""`oarlock.paddle.patch_paddlemix`. tests/integration/paddle has ppdiffusers' own models."""

import importlib
import sys

import numpy as np
import oarlock.paddle
import paddle
import pytest
from oarlock import ops
from paddle.nn import functional


@pytest.fixture(autouse=True)
def unpatched(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    yield
    vars(functional).pop("scaled_dot_product_attention_", None)
    for name in [name for name in sys.modules if name.startswith(("paddlemix", "mix_model"))]:
        del sys.modules[name]


def test_paddlemix_need_not_be_installed():
    for _ in range(2):
        oarlock.paddle.patch_paddlemix()
    import paddlemix
    from paddlemix.triton_ops import split_concat

    assert split_concat is ops.split_concat and paddlemix.triton_ops.rms_norm is ops.rms_norm


@pytest.mark.parametrize("imported_first", [False, True])
def test_each_way_to_name_an_op_gives_ours(imported_first, tmp_path, monkeypatch):
    files = {
        "paddlemix/__init__.py": "from .triton_ops import *",
        "paddlemix/triton_ops/__init__.py": "from .kernels import *\n__all__ = ['rms_norm', 'get_dtype_str']",
        "paddlemix/triton_ops/kernels.py": "def rms_norm(): ...\ndef get_dtype_str(): return 'theirs'",
        "mix_model.py": "from paddlemix.triton_ops import rms_norm as norm",
    }
    (tmp_path / "paddlemix/triton_ops").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    if imported_first:
        importlib.import_module("mix_model")
    oarlock.paddle.patch_paddlemix()
    import mix_model
    import paddlemix

    package = paddlemix.triton_ops
    assert mix_model.norm is paddlemix.rms_norm is package.rms_norm is package.kernels.rms_norm is ops.rms_norm
    assert package.triton_split is ops.triton_split and paddlemix.get_dtype_str() == "theirs"


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_takes_ppdiffusers_arguments(is_causal):
    oarlock.paddle.patch_paddlemix()
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, 2, 5, 3, 16), np.float32)
    mask = rng.standard_normal((2, 1, 5, 5), np.float32)
    scores = np.einsum("bqhd,bkhd->bhqk", q, k, dtype=np.float64) * 0.3
    weights = np.tril(np.exp(scores)) if is_causal else np.exp(scores + mask)
    expected = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    tensors = [paddle.to_tensor(it) for it in (q, k, v, mask)]
    found = functional.scaled_dot_product_attention_(*tensors, 0.1, is_causal, 0.3, training=False)
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)
    with pytest.raises(ValueError, match="no dropout"):
        functional.scaled_dot_product_attention_(*tensors, dropout_p=0.1)
