"""A copy that is made for a tensor's layout loses no write and hides none, or the op refuses."""

import numpy as np
import oarlock
import pytest
import triton
import triton.language as tl
from operators import multiply_add_kernel


def square(x, out=None):
    """Of the first `numel` elements in memory."""
    out = oarlock.empty(x.shape, x.dtype) if out is None else out
    multiply_add_kernel[(triton.cdiv(x.numel(), 64),)](x, x, None, out, 1.0, x.numel(), 64)
    return out


@oarlock.op(mutates=["out"])
def square_into(x, out):
    square(x, out)


def matrix():
    return np.arange(2, 26, dtype="f").reshape(4, 6)


@pytest.mark.parametrize("name", ["reshape", "flatten", "contiguous"])
@pytest.mark.parametrize("mutates", [["x"], []])
def test_a_write_to_a_copy_of_an_argument_is_refused(name, mutates, tmp_path):
    @oarlock.op(mutates=mutates, strided=["x"])
    def in_place(x):
        flat = getattr(x, name)(*[-1] * (name == "reshape"))
        square(flat, flat)

    x = matrix()
    for view in x.T, x[:, ::2]:
        with pytest.raises(
            oarlock.TraceError, match=rf"copies.py:\d+: {name}\(\) copies .* pass the kernel its strides"
        ):
            in_place(view)
    if mutates and name == "reshape":
        oarlock.export(in_place, tmp_path / "op.oar", examples=[(x,)], targets=["cpu:baseline"])
        oarlock.load(tmp_path / "op.oar")(x)
        assert (x == matrix() ** 2).all()


def test_a_write_to_a_copy_of_a_result_is_refused():
    @oarlock.op
    def turned(x):
        out = oarlock.empty(x.shape[::-1], x.dtype)
        square(x, out.T.reshape(-1))
        return out

    with pytest.raises(oarlock.TraceError, match="a write to the copy would not reach it"):
        turned(matrix())


def test_a_copy_may_be_read_kept_or_copied_back():
    @oarlock.op(mutates=["x"], strided=["x"])
    def careful(x):
        before = square(x.reshape(-1))
        kept = before.reshape(x.shape).T.contiguous()
        square(kept, kept)
        dense = x.contiguous()
        square(dense, dense)
        if dense is not x:
            oarlock.op(mutates=["to"], name="copy")(lambda to, source: _copy(to, source))(x, dense)
        return before, kept

    for turn in np.asarray, np.transpose:
        before, kept = careful(x := turn(matrix()))
        want = turn(matrix()) ** 2
        assert (before == want.flatten()).all() and (kept == want.T**2).all() and (x == want).all()


def _copy(to, source):
    multiply_add_kernel[(1,)](oarlock.zeros_like(to), source, source, to, 1.0, to.numel(), 64)


def test_a_copy_that_python_would_have_made_a_view_does_not_miss_a_write():
    @oarlock.op(mutates=["part"], strided=["whole"])
    def late(part, whole):
        flat = whole.reshape(-1)
        square(part, part)
        return square(flat)

    x = matrix()
    assert (late(x[3], x[:3, ::2]) == matrix()[:3, ::2].flatten() ** 2).all()
    with pytest.raises(ValueError, match=r"copies.py:\d+: reshape\(\) copies .* call it after the write"):
        late(x[0], x[:3, ::2])


def test_an_inner_op_refuses_the_overlaps_that_a_call_of_its_own_would():
    @oarlock.op(mutates=["x"])
    def within(x, shift: int):
        square_into(x[:, :3], x[:, shift : shift + 3])

    @oarlock.op(mutates=["out"], strided=["x", "out"])
    def between(x, out):
        square_into(x, out)

    for call in (within, lambda x, shift: between(x[:, :3], x[:, shift : shift + 3])):
        call(x := matrix(), 3)
        assert (x[:, 3:] == x[:, :3] ** 2).all()
        with pytest.raises(ValueError, match="x and out of square_into share memory that it writes"):
            call(x, 2)


def test_an_inner_op_may_get_one_view_twice_but_must_declare_its_writes():
    @oarlock.op(mutates=["x"])
    def twice(x):
        square_into(view := x[:, ::2], view)

    twice(x := matrix())
    assert (x[:, ::2] == matrix()[:, ::2] ** 2).all() and (x[:, 1::2] == matrix()[:, 1::2]).all()
    careless = oarlock.op(name="careless")(lambda x: square(x, x))
    with pytest.raises(oarlock.TraceError, match=r'mutates=\["x"\] of careless'):
        oarlock.op(name="outer")(lambda x: (careless((mine := x.clone()).T), mine))(x)


@triton.jit
def negate_alike(x, y, down, across, ROWS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * down
    at += tl.arange(0, ROWS) * across
    tl.store(y + at, -tl.load(x + at))


@triton.jit
def negate_to_row_major(x, y, down, across, ROWS: tl.constexpr):
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, ROWS)
    value = -tl.load(x + rows * down + columns * across)
    tl.store(y + rows * ROWS + columns, value)


@pytest.mark.parametrize("like", [oarlock.empty_like, oarlock.zeros_like, lambda x: x.clone()])
def test_a_tensor_made_like_another_is_not_taken_to_have_its_layout(like):
    def negating(kernel):
        return oarlock.op(strided=["x"], name="negate")(lambda x: (kernel[(1,)](x, y := like(x), *x.stride(), 4), y)[1])

    x = matrix()[:, :4].copy()
    alike, to_row_major = negating(negate_alike), negating(negate_to_row_major)
    assert (alike(x) == -x).all() and (to_row_major(x.T) == -x.T).all()
    flat = oarlock.op(name="flat")(lambda x: square(x.T, like(x.T)))
    for call in (lambda: alike(x.T), lambda: flat(x)):
        with pytest.raises(oarlock.TraceError, match=r"itself row-major; pass the kernel its own stride\(\)"):
            call()
