"""Random wrappers do the same as ops as they do on PyTorch's own tensors, or the op refuses."""

import collections
import os
import random
import types

import oarlock
import pytest
import torch
import triton
import triton.language as tl

# Each of PyTorch's computations takes a compile, so its dialect gets fewer.
SEEDS = {False: "0:30", True: "12:18"}


@triton.jit(do_not_specialize=range(2, 9))
def affine_kernel(x, y, rows, columns, x_down, x_across, y_down, y_across, shift):
    """It loads everything before it stores anything, so the two may overlap."""
    row, column = tl.arange(0, 64)[:, None], tl.arange(0, 64)
    inside = (row < rows) & (column < columns)
    value = tl.load(x + row * x_down + column * x_across, inside)
    tl.debug_barrier()
    tl.store(y + row * y_down + column * y_across, (value * 3 + shift) % 1009, inside)


def affine(x, y, shift):
    affine_kernel[(1,)](x, y, min(x.shape[0], y.shape[0]), min(x.shape[1], y.shape[1]), *x.stride(), *y.stride(), shift)


def affine_alike(x, y):
    """It takes the two to have one layout."""
    affine_kernel[(1,)](x, y, *x.shape, *x.stride(), *x.stride(), 1)


def inner(x, y):
    affine(x, y, 5)
    affine(x, y, 7)


def library(allocator, decorate):
    return {
        "affine": affine,
        "affine_alike": affine_alike,
        "lib": allocator,
        "torch": torch,
        "inner": decorate(inner, mutates=["y"]),
        "strided_inner": decorate(inner, mutates=["y"], strided=["x"]),
    }


PLAIN = library(
    types.SimpleNamespace(zeros=lambda shape, dtype: torch.zeros(shape, dtype=dtype), zeros_like=torch.zeros_like),
    lambda function, **options: function,
)
TRACED = library(oarlock, oarlock.op)

VIEWS = [
    "{}.T", "{}[1:]", "{}[:, ::2]", "{}[::2, :2]", "{}[:, -2:]", "{}.unsqueeze(1).squeeze(1)", "{}.permute(1, 0)",
    "{0}[: {0}.shape[0] // 2 + 1]", "{}[None].transpose(0, 1).flatten(1)",
]  # fmt: skip
VIEWS_OR_COPIES = [
    "{}.reshape(-1, 1)",
    "{}.flatten()[None]",
    "{0}.reshape({0}.shape[1], {0}.shape[0])",
    "{}.contiguous()",
]
# PyTorch gives the first two the layout of their model, which only `affine_alike` is to rely on.
NEW = ["{}.clone().contiguous()", "lib.zeros_like({}).contiguous()", "lib.zeros(({0}.shape[1], 3), dtype={0}.dtype)"]
CONDITIONS = [
    "{}.shape[0] > 2", "{}.numel() % 2", "{0}.shape[0] == {0}.shape[1]", "{}.dtype == torch.int32",
    "{}.dtype in (torch.int64, torch.int8)", "{}.dtype is a.dtype", "{}.element_size() == 4",
    "f'{{{}.shape[1]}}' in ('2', '3')", "type({}.numel()) is int", "({}.shape[1] < 3) is True",
]  # fmt: skip
# What a wrapper for PyTorch adds to each of those.
TORCH_VIEWS = [
    "{}.chunk(2, 1)[-1]", "{}.split(2)[0]", "{0}.narrow(1, {0}.shape[1] // 2, {0}.shape[1] // 2)", "{}.detach().mT",
    "{}[None].unbind()[0]", "{0}.unflatten(1, (1, {0}.shape[1])).movedim(1, 0)[0]", "{0}.view_as({0})",
    "{0}.to({0}.dtype)", "{}.int()", "{}.view(torch.int32)",
]  # fmt: skip
TORCH_NEW = [
    "{}.clone()", "torch.ones_like({})", "torch.full_like({}, n)", "{}.new_full((n, 2), 5)", "{}.double().long()",
    "{} * n - 7", "{0} // 3 + {0}[:1].sum(0)", "{0}.sum(1, keepdim=True) % 100 - {0}", "torch.cat([{0}, -{0}], 1)",
    "torch.where({0} > 9, {0}, n)", "{}.cumsum(0).clamp(max=99)", "torch.arange(n).expand(3, n).clone()",
    "{}.sum(0)[None].expand(2, -1) + 1", "torch.stack([{}.flatten()] * 2)",
]  # fmt: skip
TORCH_CONDITIONS = ["{}.dtype is torch.int32", "{}.is_contiguous()", "isinstance({}, torch.Tensor)"]
TORCH_WRITES = [
    "{1}.fill_(n)", "{1}.copy_({0}.sum() % 50)", "{1} += {1}[:1].sum(0) % 7", "{1}[:, ::2] = n", "{1}.mul_(2).sub_(n)",
    "{1}[1:] = {1}[:-1].clone()",
]  # fmt: skip


def write_wrapper(draw, is_torch):
    """Its source, and the options of its op."""
    mutates, strided = ([name for name in "ab" if draw.random() < 0.6] for _ in range(2))
    # For each tensor, whether it may be written.
    names = {name: name in mutates for name in "ab"}
    lines = ["torch.empty(0)"] * is_torch
    views, new = VIEWS + TORCH_VIEWS * is_torch, NEW + TORCH_NEW * is_torch

    def write():
        source, shift = draw.choice([*names]), draw.choice(["2", "n", "n % 3", "a.shape[0] * 2"])
        if not (target := draw.choice([name for name in names if names[name]] or [None])):
            return "pass"
        forms = [f"affine({source}, {target}, {shift})"] * 4 + [f"{target}.zero_()"]
        forms += [it.format(source, target) for it in TORCH_WRITES] * is_torch
        return draw.choice([*forms, f"inner({source}, {target})", f"strided_inner({source}, {target})"])

    for index in range(draw.randint(3, 8)):
        kind, source, name = draw.random(), draw.choice([*names]), f"t{index}"
        condition = draw.choice(CONDITIONS + TORCH_CONDITIONS * is_torch).format(draw.choice([*names]))
        if kind < 0.4:
            first, second = (draw.choice(draw.choice([views, views, VIEWS_OR_COPIES])).format(source) for _ in "12")
            lines.append(f"{name} = {first}" + f" if {condition} else {second}" * (kind < 0.15))
            names[name] = names[source]
        elif kind < 0.55:
            lines.append(f"{name} = {draw.choice(new).format(source)}")
            names[name] = True
        elif kind < 0.6:
            # Only of a tensor with no gaps, or the kernel would leave the new one.
            lines += [f"{name} = {source}.clone().contiguous(){draw.choice(['', '.T'])}"]
            lines += [f"affine_alike({name}, {name} := lib.zeros_like({name}))"]
            names[name] = True
        else:
            lines += [f"if {condition}: {write()}", f"else: {write()}"] if kind < 0.75 else [write()]
    lines.append(f"return {', '.join(draw.sample([*names], 2))}")
    return "\n    ".join(["def wrapper(a, b, n: int):", *lines]), {"mutates": mutates, "strided": strided}


def make_arguments(seed):
    """Two views of one tensor, in any layout. They may overlap."""
    draw = random.Random(seed)
    memory = torch.arange(200, dtype=draw.choice([torch.int32, torch.int32, torch.int64]))

    def view(start):
        rows, columns = (draw.choice([0, *[1, 2, 2, 3, 3, 4, 4, 5] * 4]) for _ in range(2))
        strides = draw.choice([(columns, 1), (columns, 1), (1, rows), (columns + 2, 1), (2 * columns, 2)])
        return memory.as_strided((rows, columns), strides, start + draw.randrange(4))

    return memory, view(0), view(draw.choice([0, 100, 100])), draw.randint(2, 9)


def outcome(function, seed):
    memory, *arguments = make_arguments(seed)
    results = function(*arguments)
    return memory.tolist(), [(it.dtype, it.shape, it.tolist()) for it in results]


def on_row_major(plain, strided):
    """An op sees each argument that is not `strided` as row-major, so that `reshape` gives a view and keeps a write."""

    def call(a, b, n):
        passed = [it if name in strided else it.contiguous() for name, it in (("a", a), ("b", b))]
        before = [it.clone() for it in passed]
        results = plain(*passed, n)
        for given, used, former in zip((a, b), passed, before, strict=True):
            if used is not given and not used.equal(former):
                given.copy_(used)
        return results

    return call


def overlap(seed):
    return bool(set.intersection(*(set(it.flatten().tolist()) for it in make_arguments(seed)[1:3])))


def defined(source, scope):
    exec(source, scope := scope | {"__name__": "wrappers"})
    return scope["wrapper"]


@pytest.mark.parametrize("is_torch", [False, True], ids=["own dialect", "torch"])
def test_random_wrappers_agree_or_are_refused(is_torch):
    counts, wrong = collections.Counter(), []
    for seed in range(*map(int, os.environ.get("WRAPPER_SEEDS", SEEDS[is_torch]).split(":"))):
        source, options = write_wrapper(random.Random(seed), is_torch)
        scope = {"lib": torch} if is_torch else {}
        plain, op = defined(source, PLAIN | scope), oarlock.op(defined(source, TRACED | scope), **options)
        # Later calls meet the plans of earlier ones.
        for call in range(6 * seed, 6 * seed + 6):
            # In PyTorch's dialect, an argument that is written may come with its own strides.
            kept = [[*options["strided"], *it] for it in ("", "a", "b", "ab") if {*it} <= {*options["mutates"]}]
            try:
                is_shared = overlap(call) and options["mutates"]
                wanted = [outcome(plain if is_shared else on_row_major(plain, it), call) for it in kept]
            except RuntimeError as error:
                assert "to view Long as Int" in str(error), source
                continue
            try:
                is_right = outcome(op, call) in wanted
            except (oarlock.TraceError, ValueError) as error:
                assert any(it in str(error) for it in ("cannot be copied", "copies a tensor", "row-major order")), (
                    source
                )
                counts["refused"] += 1
                continue
            counts["agreed"] += is_right
            if not is_right:
                layouts = [(tuple(it.shape), it.stride(), it.storage_offset()) for it in make_arguments(call)[1:3]]
                wrong.append(f"seed {seed}, call {call}: {options} {layouts}\n{source}")
    print(counts)
    assert not wrong, f"{len(wrong)} calls differ:\n" + "\n".join(sorted(wrong, key=len)[:8])
    assert counts["agreed"] > 2 * counts["refused"]
