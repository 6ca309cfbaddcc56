"""Bundles: what they cover, what they refuse, and that old ones still open."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import oarlock
import pytest
import triton
import triton.language as tl
from operators import (
    ROOT,
    accumulate,
    count_up,
    example_norm,
    multiply_add,
    reference_norm,
    reverse_into,
    row_sum,
    row_sum_kernel,
)

rng = np.random.default_rng(0)
ONE_LEVEL = ["cpu:baseline"]
pytestmark = pytest.mark.filterwarnings("error:.*the search for variants")


def spec(*shape, dtype="float32"):
    return SimpleNamespace(shape=shape, dtype=dtype)


def manifest(path):
    return json.loads(zipfile.ZipFile(path).read("manifest.json"))


@pytest.fixture
def exported(tmp_path):
    def export(op, *examples, **options):
        oarlock.export(op, tmp_path / "op.oar", examples=examples, **{"targets": ONE_LEVEL} | options)
        return oarlock.load(tmp_path / "op.oar")

    return export


@pytest.fixture(scope="module")
def norm_bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "norm.oar"
    oarlock.export(example_norm(), path, examples=[(spec(1, 32, 8, 8), spec(32))])
    return path


def test_every_level_runs_other_shapes(norm_bundle, monkeypatch):
    """The example has one channel a group, which is compiled in; these calls need the general build too."""
    runnable = ["baseline", "avx2", "avx512", "avx512bf16"]
    for level in runnable[: runnable.index(triton.runtime.driver.active.get_current_target().arch) + 1]:
        monkeypatch.setenv("OARLOCK_CPU", level)
        norm = oarlock.load(norm_bundle)
        for shape, groups in [((2, 32, 5, 7), 32), ((1, 6, 70, 71), 2), ((3, 4, 1, 1), 1)]:
            x, weight = rng.normal(size=shape).astype("f"), rng.normal(size=shape[1]).astype("f")
            np.testing.assert_allclose(norm(x, weight, groups=groups), reference_norm(x, weight, groups), atol=1e-4)
    assert norm(x[:0], weight, groups=2).shape == (0, 4, 1, 1)
    for kernel in manifest(norm_bundle)["kernels"].values():
        assert list(kernel["targets"]) == ["cpu:avx2", "cpu:avx512", "cpu:baseline"]
        assert [bool(build["assumes"]["ones"]) for build in kernel["targets"]["cpu:avx2"]] == [True, False]


def test_loading_imports_no_triton(norm_bundle, script):
    printed = script(f"""
        import sys, numpy as np, oarlock
        y = oarlock.load({str(norm_bundle)!r})(np.arange(4, dtype="f").reshape(1, 1, 2, 2), np.ones(1, "f"), groups=1)
        print(y.ravel().round(2), "triton" in sys.modules)
    """)
    assert printed == "[-1.34 -0.45  0.45  1.34] False\n"


def test_a_call_outside_names_the_size_and_what_is_covered(exported):
    loaded = exported(row_sum, (spec(2, 100),), (spec(2, 200),), (spec(2, 1000),))
    assert loaded(np.ones((7, 65), "f")).tolist() == [65] * 7
    assert loaded(np.ones((0, 5000), "f")).shape == (0,)
    with pytest.raises(ValueError, match=r"x.shape\[1\] is 300, but the bundle covers 0, or 65 to 256, or 513 to 1024"):
        loaded(np.ones((2, 300), "f"))
    with pytest.raises(ValueError, match="x is a 2-D float64 tensor, but the bundle covers a 2-D float32 tensor"):
        loaded(np.ones((2, 100)))


def test_conditions_are_checked_with_the_calls_own_sizes(norm_bundle):
    with pytest.raises(ValueError, match=r"^norm: 10 channels do not make 4 equal groups$"):
        oarlock.load(norm_bundle)(np.ones((1, 10, 2, 2), "f"), np.ones(10, "f"), groups=4)


@triton.jit
def put_kernel(out, VALUE: tl.constexpr):
    tl.store(out, VALUE)


def branch_number(n, m, k):
    if n * m > 300:
        return 1 if n % 7 == 3 else 2
    if m == k:
        return 3
    return 4 + (triton.cdiv(n, 8) > m) + 2 * min((n - 1).bit_length(), 2)


def test_ranges_cover_every_size_in_them(exported):
    @oarlock.op
    def branches(x, tied, k: int):
        oarlock.require(tied.shape == (x.shape[0], 2 * x.shape[1]), "tied has the wrong shape")
        out = oarlock.empty((), "int32")
        put_kernel[(1,)](out, branch_number(*x.shape, k))
        return out

    ranges = {"x.shape[0]": (1, 40), "branches:x.shape[-1]": (1, 12), "k": (3, 4)}
    loaded = exported(branches, (spec(2, 2), spec(2, 4), 3), ranges=ranges)
    for n, m, k in np.ndindex(40, 12, 2):
        n, m, k = n + 1, m + 1, k + 3
        assert loaded(np.empty((n, m), "f"), np.empty((n, 2 * m), "f"), k) == branch_number(n, m, k)


def test_a_size_in_range_that_breaks_the_op_is_warned_of(exported):
    @oarlock.op
    def looks_up(x):
        return oarlock.zeros({1: 1, 2: 4}[x.shape[0]], "int32")

    with pytest.warns(UserWarning, match=r"looks_up raises KeyError\(3\) at x.shape\[0\] = 3"):
        loaded = exported(looks_up, (spec(1),), ranges={"x.shape[0]": (1, 3)})
    assert loaded(np.ones(2, "f")).shape == (4,)


def test_an_open_size_covers_all_that_compiles(exported):
    @triton.jit
    def limited(out, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK <= 8)
        tl.store(out, BLOCK)

    @oarlock.op
    def block_of(x):
        out = oarlock.empty((), "int32")
        limited[(1,)](out, triton.next_power_of_2(x.shape[0]))
        return out

    loaded = exported(block_of, (spec(None),))
    assert [loaded(np.empty(size, "f")) for size in range(1, 9)] == [1, 2, 4, 4, 8, 8, 8, 8]
    with pytest.raises(ValueError, match=r"x.shape\[0\] is 9, but the bundle covers 0 to 8"):
        loaded(np.empty(9, "f"))
    with pytest.raises(triton.CompilationError):
        exported(block_of, (spec(2),), ranges={"x.shape[0]": (1, 9)})


def test_two_open_sizes_need_no_warning(exported):
    @oarlock.op
    def block_of(x):
        out, block = oarlock.empty((), "int32"), min(triton.next_power_of_2(x.numel()), 4)
        put_kernel[(triton.cdiv(x.numel(), block),)](out, block)
        return out

    loaded = exported(block_of, (spec(-1, -1),))
    assert [loaded(np.empty(shape, "f")) for shape in [(1, 1), (2, 1), (1, 3), (50, 9)]] == [1, 2, 4, 4]


def test_too_many_variants_names_the_size_to_narrow(exported):
    @oarlock.op
    def exact(x):
        row_sum_kernel[(1,)](x, oarlock.empty(1, x.dtype), min(x.shape[0], 2), x.shape[1])

    with pytest.raises(ValueError, match=r"more than 64 variants; narrow x.shape\[1\], now 1 to 500"):
        exported(exact, (spec(2, 4),), ranges={"x.shape[0]": (1, 9000), "x.shape[1]": (1, 500)})


def test_wrong_requests_are_named_and_keep_the_old_file(exported, tmp_path):
    exported(row_sum, (spec(2, 4),))
    before = (tmp_path / "op.oar").read_bytes()
    for options, error, message in [
        ({"ranges": {"y.shape[0]": (1, 2)}}, ValueError, r"y.shape\[0\], which no example has; there are x.shape\[0\]"),
        ({"ranges": {"x.shape[0]": range(1, 3)}}, TypeError, "must be two integers"),
        ({"ranges": {"x.shape[0]": (3, 2)}}, ValueError, "is empty"),
        ({"targets": ["avx2"]}, ValueError, "unknown target 'avx2'"),
    ]:
        with pytest.raises(error, match=message):
            exported(row_sum, (spec(2, 4),), **options)
    with pytest.raises(TypeError, match="needs a list of examples"):
        exported(row_sum)
    with pytest.raises(ValueError, match="b has the shape"):
        exported(multiply_add, (spec(2), spec(3)))
    assert os.listdir(tmp_path) == ["op.oar"] and (tmp_path / "op.oar").read_bytes() == before


def test_a_pickled_op_is_the_one_that_was_loaded(tmp_path):
    x, path = np.full(3, 2, "f"), tmp_path / "op.oar"
    oarlock.export(multiply_add, path, examples=[(x, x)], targets=ONE_LEVEL)
    loaded = oarlock.load(path)
    oarlock.export(oarlock.op(name="multiply_add")(lambda a, b: None), path, examples=[(x, x)], targets=ONE_LEVEL)
    pickled = pickle.dumps(loaded)
    assert pickle.loads(pickled)(x, x).tolist() == [4] * 3
    path.unlink()
    assert [it.tolist() for it in pickle.loads(pickled)._backward(x, x, x)[:2]] == [[4] * 3] * 2


@pytest.mark.parametrize("setting", ["1", "bounds"])
def test_checked_mode_refuses_a_bundle(norm_bundle, monkeypatch, setting):
    norm, arguments = oarlock.load(norm_bundle), (np.ones((1, 32, 2, 2), "f"), np.ones(32, "f"))
    norm(*arguments)
    monkeypatch.setenv("OARLOCK_CHECK", setting)
    with pytest.raises(ValueError, match="OARLOCK_CHECK is set, but a bundle has no checked code"):
        norm(*arguments)


def test_several_ops_in_place_arguments_and_overlap(tmp_path):
    x, path = np.arange(200, dtype="f"), tmp_path / "new/several.oar"
    ops = {reverse_into: [(x, x)], accumulate: [{"total": x, "a": x, "b": x}], count_up: [(x,)]}
    oarlock.export(ops, path, targets=ONE_LEVEL)
    oarlock.load(path, "reverse_into")(x, x)
    assert x.tolist() == list(range(199, -1, -1))
    assert oarlock.load(path, "accumulate")(x, x, x)[0] is x and x[0] == 199 * 200
    y = np.zeros(10, "f")
    assert pickle.loads(pickle.dumps(oarlock.load(path, "count_up")))(y[::-3]) == 4 and y.sum() == 4
    with pytest.raises(ValueError, match="name one of the bundle's ops: reverse_into, accumulate, count_up"):
        oarlock.load(path)
    with pytest.raises(ValueError, match='has no op "sum"'):
        oarlock.load(path, "sum")


def test_a_strided_argument_may_come_in_any_layout(exported):
    @oarlock.op(strided=["x"])
    def flatten(x):
        return x.reshape(-1)

    x = np.arange(12, dtype="f").reshape(3, 4)
    loaded = exported(flatten, (x,))
    assert [loaded(it).tolist() for it in (x, x.T)] == [x.ravel().tolist(), x.T.ravel().tolist()]


def test_unknown_sizes_are_inferred_only_where_no_branch_changes_them(exported):
    @oarlock.op
    def same(x):
        return oarlock.empty((x.shape[0], 3), x.dtype) if x.shape[0] > 4 else oarlock.zeros((x.shape[0], 3), x.dtype)

    @oarlock.op
    def different(x):
        return oarlock.empty((x.shape[0], 3 if x.shape[0] > 4 else 2), x.dtype)

    for op, shape in ((same, (-1, 3)), (different, (-1, -1))):
        for form in (op, exported(op, (spec(-1),))):
            assert form._infer((spec(-1),)) == [(shape, "float32")]
            assert form._infer((spec(9),)) == [((9, 3), "float32")]


def test_code_for_another_cpu_says_so(exported):
    with pytest.raises(ValueError, match=r"has row_sum for cpu:neon, but cpu runs .*cpu:baseline"):
        exported(row_sum, (spec(2, 4),), targets=["cpu:neon"])(np.ones((2, 4), "f"))


def test_the_same_source_gives_the_same_bytes(tmp_path, script):
    """From another folder, with another cache and other hashes."""
    for seed in "12":
        (tmp_path / seed).mkdir()
        source = (ROOT / "examples/group_norm/norm.py").read_text()
        (tmp_path / seed / "norm.py").write_text(
            source.replace("    total, squares =", "    assert pixels > 0\n    total, squares =")
        )
        script(
            f"""
            import sys, numpy as np, oarlock
            sys.path.insert(0, {str(tmp_path / seed)!r})
            from norm import norm
            examples = [(np.ones((1, 32, 2, 2), "f"), np.ones(32, "f"))]
            oarlock.export(norm, sys.path[0] + "/norm.oar", examples=examples, targets={ONE_LEVEL})
            """,
            PYTHONHASHSEED=seed,
            TRITON_DEBUG="1",
            TRITON_CACHE_DIR=str(tmp_path / seed / "cache"),
        )
    assert (tmp_path / "1/norm.oar").read_bytes() == (tmp_path / "2/norm.oar").read_bytes()


def test_damage_is_named(norm_bundle, tmp_path):
    whole, path = norm_bundle.read_bytes(), tmp_path / "damaged.oar"
    newer = whole[:-64].replace(b"oarlock-bundle 2 ", b"oarlock-bundle 3 ")
    cases = [(whole[:size], "is truncated") for size in (10, len(whole) // 2, len(whole) - 1)]
    for place in (0, 100, len(whole) // 2, len(whole) - 100, len(whole) - 1):
        cases.append((whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :], "checksum does not match"))
    cases += [(b"", "is empty"), (b"#!/bin/sh\n" * 20, "is not an Oarlock bundle")]
    cases.append((newer + hashlib.sha256(newer).hexdigest().encode(), "has format 3, but this Oarlock reads up to 2"))
    for contents, message in cases:
        path.write_bytes(contents)
        with pytest.raises(oarlock.BundleError, match=f"damaged.oar .*{message}"):
            oarlock.load(path)
    with pytest.raises(FileNotFoundError):
        oarlock.load(tmp_path / "missing.oar")


def test_inspect(norm_bundle):
    def inspect(path):
        return subprocess.run([sys.executable, "-m", "oarlock", "inspect", path], capture_output=True, text=True)

    printed = inspect(norm_bundle).stdout
    for line in (
        "op norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, groups: int = 32, eps: float = 1e-05)",
        "variant 1: sums_kernel (2 configs), apply_kernel (2 configs)",
        "x is a 4-D float32 tensor",
        "target cpu:avx512: 4 of 4 kernels",
    ):
        assert line in printed
    refused = inspect(__file__)
    assert (refused.returncode, refused.stderr) == (1, f"oarlock: {__file__} is not an Oarlock bundle\n")


def test_the_first_format_still_runs(tmp_path):
    """Never make this file again: it stands for what users have stored."""
    path = shutil.copy(ROOT / "tests/stored/format-1.oar", tmp_path)
    x, weight = rng.normal(size=(2, 6, 9, 5)).astype("f"), rng.normal(size=6).astype("f")
    np.testing.assert_allclose(oarlock.load(path, "norm")(x, weight, groups=3), reference_norm(x, weight, 3), atol=1e-4)
    assert oarlock.load(path, "row_sum")(np.ones((3, 7), "f")).tolist() == [7] * 3
    with pytest.raises(ValueError, match="covers 0, or 5 to 16"):
        oarlock.load(path, "row_sum")(np.ones((3, 17), "f"))
    product = oarlock.load(path, "multiply_add")
    np.testing.assert_array_equal(product(weight, weight, gain=2), weight * weight * 2)
    np.testing.assert_array_equal(product._backward(weight, weight, 0 * weight)[1], weight * weight)
    y = np.arange(9, dtype="f")
    oarlock.load(path, "reverse_into")(y, y)
    assert oarlock.load(path, "count_up")(y[::4]) == 15 and y.tolist() == [9, 7, 6, 5, 5, 3, 2, 1, 1]
    with pytest.raises(oarlock.KernelError, match="must be positive"):
        oarlock.load(path, "positive_erfinv")(np.array([-0.5], "f"))
    np.testing.assert_allclose(oarlock.load(path, "positive_erfinv")(np.array([0.5], "f")), [0.4769363], rtol=1e-6)
