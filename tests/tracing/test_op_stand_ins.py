"""What an op's function asks of its symbolic sizes, dtypes and tensors gets Python's own answer, or an error."""

import contextlib
import fractions
import functools
import json
import logging
import operator
import re

import numpy as np
import oarlock
import paddle
import pytest
import torch
import triton.language as tl
from oarlock._trace.state import active


def deciding(condition):
    """Whether `condition(x, y)` holds inside an op. No kernel is needed to tell."""
    op = oarlock.op(name="decide")(lambda x, y: oarlock.zeros(1 if condition(x, y) else 2, "int8"))
    return lambda x, y: len(op(x, y)) == 1


TILES = {"4": 1, "4x2": 2, "(4, 2)": 3}


def matches_class(value):
    match value:
        case int():
            return True
    return False


def matches_text(x, y):
    match f"{x.shape[0]}":
        case "4":
            return True
    return False


def matches_shape(x, y):
    match x.shape, x.shape[0] > 4:
        case (4, 2), _:
            return True
        case _, True:
            return True
    return False


def text_in_a_message_and_a_key(x, y):
    key = "x".join(str(size) for size in x.shape)
    if active.get():
        oarlock.require(x.shape[0] < 100, f"no tile for {key}")
    return TILES.get(key)


def catches_a_failed_view(x, y):
    try:
        x.reshape(8)
    except (ValueError, RuntimeError):
        return False
    return True


def catches_a_division_by_zero(x, y):
    with contextlib.suppress(ZeroDivisionError):
        return 1 // (x.shape[0] - 5) < 9
    return False


AS_IN_PYTHON = [
    lambda x, y: f"{x.shape[0]}" in {"4"},
    lambda x, y: f"{x.shape[0]}x{x.shape[1]}" in TILES,
    lambda x, y: TILES.get("{}x{}".format(*x.shape)),
    lambda x, y: TILES.get("%s" % x.shape[0]),  # noqa: UP031
    lambda x, y: repr(tuple(x.shape)) in TILES,
    lambda x, y: str(x.shape[0]) == "4",
    lambda x, y: len(str(x.numel())) == 1,
    lambda x, y: f"{x.numel()}".endswith("0"),
    lambda x, y: f"{x.numel()}"[0] == "8",
    lambda x, y: re.fullmatch(r"[0-4]", f"{x.shape[0]}"),
    lambda x, y: int(f"{x.shape[0]}1") == 41,
    lambda x, y: sum(map(int, f"{x.numel()}")) == 8,
    lambda x, y: hasattr(tl, f"int{x.numel()}"),
    lambda x, y: (text := f"{x.shape[0] / 8:.1f}") and text == "0.5",
    text_in_a_message_and_a_key,
    matches_text,
    lambda x, y: type(x.shape[0]) is int and x.shape[0] > 4,
    lambda x, y: type(x.shape[0] / 2) in (float,),
    lambda x, y: type(x.numel()).__name__ == "int",
    lambda x, y: set(map(type, x.shape)) == {int},
    lambda x, y: {int: True}.get(type(x.stride(0))),
    lambda x, y: matches_class(x.shape[0]),
    lambda x, y: (x.shape[0] > 4) is True,
    lambda x, y: (x.shape[0] == y.shape[0]) is not False,
    lambda x, y: hasattr(x.shape[0], "denominator") and not hasattr(x.shape[0] / 2, "bit_length"),
    lambda x, y: (x.shape[0] / 2).is_integer(),
    lambda x, y: x.shape[0] * fractions.Fraction(1, 49) * 49 == 4,
    matches_shape,
    catches_a_failed_view,
    catches_a_division_by_zero,
    lambda x, y: x.dtype is y.dtype,
    lambda x, y: x.dtype in (torch.float16, torch.float32),
    lambda x, y: x.contiguous() is x,
    lambda x, y: x.T.contiguous() is x,
    lambda x, y: isinstance(x.shape, tuple | list) and not isinstance(x, int | np.integer),
]


@pytest.mark.parametrize("condition", AS_IN_PYTHON, ids=lambda it: it.__code__.co_firstlineno)
def test_a_condition_takes_pythons_branch(condition):
    decide, y = deciding(condition), torch.ones(4, 2)
    for x in torch.ones(5, 2), torch.ones(4, 2), torch.ones(6, 2), torch.ones(4, 2, dtype=torch.float64):
        assert decide(x, y) == bool(condition(x, y)), x.shape


@pytest.mark.parametrize("library", [tl, paddle, torch, np])
def test_a_dtype_is_equal_from_either_side(library):
    single, half = library.float32, library.float16
    for condition in [
        lambda x, y: x.dtype in (single, library.int8),
        lambda x, y: single == x.dtype,
        lambda x, y: half != x.dtype,
        lambda x, y: [half, single].index(x.dtype),
        lambda x, y: (single, single) == (x.dtype, y.dtype),
    ]:
        decide = deciding(condition)
        assert [decide(np.ones(1, dtype), np.ones(1, "f4")) for dtype in ("f4", "f2")] == [True, False]
    assert (tl.float32 == "float32", paddle.float32 == "float32") == (False, False)


def test_numpys_other_names_for_a_dtype():
    assert deciding(lambda x, y: x.dtype == "f4" and y.dtype == float and y.dtype != "half")(
        np.ones(1, "f"), np.ones(1)
    )
    with pytest.raises(TypeError, match="one dtype to NumPy and another to Triton"):
        deciding(lambda x, y: oarlock.empty(1, "i8"))(np.ones(1), np.ones(1))


SINGLE, TENSOR = torch.float32, torch.Tensor
by_class = functools.singledispatch(lambda value: False)
by_class.register(TENSOR, lambda value: True)


def is_among(dtype, choices):
    return any(dtype is choice for choice in choices)


def swallows(x, y):
    try:
        return x.argmax() > 0
    except Exception:
        return False


def swallows_a_frameworks_error(x, y):
    with contextlib.suppress(TypeError):
        return torch.empty_like(x) is not None


def keeps_the_text(x, y):
    name = f"{x.dtype}"
    return name in ("torch.float16", "torch.float32")


IN_PYTORCH = [
    lambda x, y: x.dtype is torch.float32,
    lambda x, y: SINGLE is not x.dtype,
    lambda x, y: operator.is_(x.dtype, SINGLE),
    lambda x, y: isinstance(x.dtype, torch.dtype),
    lambda x, y: type(x.dtype) is torch.dtype,
    lambda x, y: str(x.dtype) == str(SINGLE),
    lambda x, y: isinstance(x, TENSOR),
    lambda x, y: by_class(x),
    lambda x, y: torch.is_tensor(x),
    lambda x, y: getattr(x, "is_cpu", False),
    swallows_a_frameworks_error,
]
IN_PADDLE = [
    lambda x, y: is_among(x.dtype, [tl.float16, paddle.float32]),
    lambda x, y: x.place._equals(paddle.CPUPlace()),
]


@pytest.mark.parametrize("condition", IN_PYTORCH + IN_PADDLE, ids=lambda it: it.__code__.co_firstlineno)
def test_a_condition_that_names_a_framework_gets_its_answer(condition):
    framework = paddle if condition in IN_PADDLE else torch
    for dtype in "float32", "float64":
        x = framework.ones([4, 2], dtype=getattr(framework, dtype))
        assert deciding(condition)(*[np.ones((4, 2), dtype)] * 2) == bool(condition(x, x))


REFUSED = [
    (lambda x, y: x.dtype is np.dtype("float32"), "compare it with =="),
    (lambda x, y: isinstance(x.dtype, str), "compare it with =="),
    (lambda x, y: str(x.dtype) == "torch.float32", 'bare name, "float32"'),
    (lambda x, y: {"paddle.float32": 1}.get(str(x.dtype)), 'bare name, "float32"'),
    (lambda x, y: str(x.dtype).startswith("torch.float"), 'bare name, "float32"'),
    (lambda x, y: str(x.dtype)[6:] == "float32", 'bare name, "float32"'),
    (keeps_the_text, 'bare name, "float32"'),
    (lambda x, y: getattr(x.dtype, "is_signed", False), "no `is_signed`"),
    (lambda x, y: f"{x.shape}" == "torch.Size([4, 2])", "compare the shape itself"),
    (lambda x, y: type(x) is TENSOR, "not by class"),
    (lambda x, y: type(x).__module__ == "torch", "not by class"),
    (lambda x, y: isinstance(x.shape, torch.Size), r"isinstance\(..., tuple\)"),
    (lambda x, y: hasattr(x, "requires_grad"), "bool parameter"),
    (lambda x, y: getattr(x.device, "type", None) == "cpu", r"oarlock\.device\(\)"),
    (lambda x, y: x.size == 8, r"numel\(\)"),
    (lambda x, y: x is y, "bool parameter"),
    (lambda x, y: torch.is_grad_enabled(), "bool parameter"),
    (swallows, "`argmax` cannot be traced"),
]


@pytest.mark.parametrize(("condition", "advice"), REFUSED, ids=lambda it: "")
def test_what_has_no_one_answer_is_an_error_at_its_line(condition, advice):
    with pytest.raises(oarlock.TraceError, match=advice) as caught:
        deciding(condition)(torch.ones(4, 2), torch.ones(4, 2))
    assert re.match(r"\S*test_op_stand_ins.py:\d+: ", str(caught.value))


def check(condition, message):
    if not condition:
        raise ValueError(message)


def test_text_that_is_only_shown_keeps_a_size_symbolic(tmp_path):
    @oarlock.op
    def shown(x):
        sizes = ", ".join([f"{size}" for size in x.shape])
        oarlock.require(x.shape[0] < 1000, "too many rows: [" + sizes + f"] of {x.dtype}")
        check(x.ndim == 2, f"{x.shape} is no matrix, but a {type(x)}")
        assert x.shape[1] < 2000, f"{x.shape[1]} columns"
        logging.getLogger(__name__).debug(f"rows {x.shape[0]}")
        print("columns", x.shape[1], f"of {x.numel()}")
        return oarlock.zeros(
            x.shape[0] * {"float32": 2, "torch.float32": 2}[str(x.dtype).removeprefix("torch.")], "int8"
        )

    ranges = {"x.shape[0]": (1, 5000), "x.shape[1]": (1, 5000)}
    oarlock.export(shown, tmp_path / "op.oar", examples=[(np.ones((2, 2), "f"),)], ranges=ranges, max_variants=1)
    loaded = oarlock.load(tmp_path / "op.oar")
    assert len(loaded(np.ones((777, 3), "f"))) == 1554
    with pytest.raises(ValueError, match=r"too many rows: \[1001, 3\] of float32"):
        loaded(np.ones((1001, 3), "f"))


def test_text_that_leaves_the_op_is_plain():
    seen, last = [], {}

    @oarlock.op
    def records(x):
        seen.append(f"{x.shape[0]}")
        last["shape"] = json.dumps(f"{x.shape[1]}")

    records(np.ones((3, 4)))
    assert (seen[-1], last) == ("3", {"shape": '"4"'})
