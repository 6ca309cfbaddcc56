"""PyTorch gets a wrapper's transposed result as it is. Every other caller gets a row-major copy."""

import numpy as np
import oarlock
import paddle
import pytest
import torch
from oarlock._trace.plan import plan_of

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def turned(x: torch.Tensor):
    return (x + torch.ones(1)).permute(2, 0, 1)


def test_each_caller_gets_the_same_values(tmp_path):
    oarlock.export(oarlock.op(turned), tmp_path / "op.oar", examples=[(X,)], targets=["cpu:baseline"])
    for op in oarlock.op(turned), oarlock.load(tmp_path / "op.oar"):
        for x in X, X[:1, :2], X[:0]:
            want = turned(torch.tensor(x))
            assert op(x).tolist() == op(paddle.to_tensor(x)).tolist() == op(torch.tensor(x)).tolist() == want.tolist()
            assert op(x).flags.c_contiguous
        assert op(torch.tensor(X)).stride() == (1, 12, 4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_graph_knows_the_strides(dynamic):
    op = oarlock.op(turned)
    compiled = torch.compile(lambda x: op(x).permute(1, 2, 0).view(-1) * 2, fullgraph=True, dynamic=dynamic)
    assert compiled(torch.tensor(X)).tolist() == (2 * X.ravel() + 2).tolist()


def test_results_share_no_memory():
    @oarlock.op
    def thrice(x: torch.Tensor):
        y, z = x + torch.ones(1), x * 2
        return y.mT, y, z.mT, z.transpose(0, 1)

    results = thrice(x := torch.tensor(X))
    assert [it.tolist() for it in results] == [it.tolist() for it in thrice.function(x)]
    assert len({it.data_ptr() for it in results}) == 4


def test_oarlocks_own_dialect_keeps_them_row_major():
    result, same = oarlock.op(lambda x: (x.clone().permute(2, 0, 1), x), name="own")(x := torch.tensor(X))
    assert result.is_contiguous() and same.data_ptr() != x.data_ptr()


def test_a_module_that_knows_only_pytorch_gets_its_views():
    scope = {"torch": torch, "__name__": "library"}
    exec("def wrapper(x):\n    return x.clone().permute(2, 0, 1), x", scope)
    result, same = oarlock.op(scope["wrapper"])(x := torch.tensor(X))
    assert (result.tolist(), result.stride()) == (x.permute(2, 0, 1).tolist(), (1, 12, 4)) and same is x


def test_a_function_that_imports_oarlock_itself_keeps_that_dialect():
    scope = {"torch": torch, "__name__": "script"}
    exec("def make():\n    import oarlock\n    return lambda x: (oarlock.zeros_like(x).permute(2, 0, 1), x)", scope)
    result, same = oarlock.op(scope["make"](), name="own")(x := torch.tensor(X))
    assert result.is_contiguous() and same.data_ptr() != x.data_ptr()


@pytest.mark.parametrize("damage", [{"result": 1}, {"buffer": 99}, {"order": [0, 0, 1]}, {"order": [0, 1]}])
def test_a_damaged_plan_is_refused(damage, monkeypatch):
    def damaged(*args):
        plan = plan_of(*args)
        return plan | {"transposed": [it | damage for it in plan["transposed"]]}

    monkeypatch.setattr("oarlock._jit.plan_of", damaged)
    with pytest.raises(RuntimeError, match="malformed"):
        oarlock.op(turned)(X)
