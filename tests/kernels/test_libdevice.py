"""Every function that Triton's libdevice module offers, with every signature, and inline PTX."""

import inspect
from collections import defaultdict

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import libdevice


@triton.jit
def apply(operands, out, NAMES: tl.constexpr):
    i = tl.arange(0, 64)
    values = [tl.load(operand + i) for operand in operands]
    for index in tl.static_range(len(NAMES)):
        tl.store(out + index * 64 + i, getattr(libdevice, NAMES[index])(*values))


class Signatures(Exception):
    pass


def functions_by_signature():
    """Asks each function for its table, by calling it with Triton's dispatcher taken out."""

    def dispatch(library, path, operands, table, **options):
        raise Signatures(table)

    found = defaultdict(list)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tl.core, "extern_elementwise", dispatch)
        for name, function in inspect.getmembers(libdevice, inspect.isfunction):
            with pytest.raises(Signatures) as raised:
                function(*[None] * (len(inspect.signature(function).parameters) - 1), _semantic=object())
            for types in raised.value.args[0]:
                found[tuple(str(ty).replace("fp", "float") for ty in types)].append(name)
    return found


SIGNATURES = functions_by_signature()

# Where PyTorch has the function under another name, or means another function by the name.
IN_PYTORCH = {
    "cyl_bessel_i0": torch.special.i0,
    "cyl_bessel_i1": torch.special.i1,
    "normcdf": lambda x: torch.erfc(-x / 2**0.5) / 2,
    "normcdfinv": torch.special.ndtri,
    "rint": torch.round,
    "round": lambda x: (x.abs() + 0.5).floor().copysign(x),
    "remainder": lambda x, y: x - (x / y).round() * y,
    "nextafter": None,
}


@pytest.mark.parametrize("types", SIGNATURES, ids="-".join)
def test_all_run_and_those_that_pytorch_has_agree(types):
    torch.manual_seed(0)
    operands = tuple((torch.randn(64) * (1.5 if "float" in ty else 4)).to(getattr(torch, ty)) for ty in types)
    names = tuple(SIGNATURES[types])
    out = torch.empty(len(names), 64, dtype=torch.float64)
    apply[(1,)](operands, out, names)
    exact = [operand.double() if operand.is_floating_point() else operand for operand in operands]
    for name, found in zip(names, out, strict=True):
        reference = IN_PYTORCH.get(name, getattr(torch, name, None) or getattr(torch.special, name, None))
        if reference:
            tolerance = 1e-6 if "float32" in types else 1e-13
            expected = reference(*exact).double()
            torch.testing.assert_close({name: found}, {name: expected}, rtol=tolerance, atol=0, equal_nan=True)


def test_inline_ptx_takes_lanes_in_pairs():
    @triton.jit
    def kernel(x, out):
        i = tl.arange(0, 16)
        power = tl.inline_asm_elementwise("ex2.approx.f16x2 $0, $1;", "=r,r", [tl.load(x + i)], tl.float16, True, 2)
        tl.store(out + i, power)

    x, out = torch.arange(-8, 8, dtype=torch.float16), torch.empty(16, dtype=torch.float16)
    kernel[(1,)](x, out)
    assert torch.equal(out, x.exp2())


@pytest.mark.parametrize("size", [4, 64])
def test_inline_ptx_unpacks_four_lanes_into_several_registers(size):
    @triton.jit
    def kernel(x, y, sums, low, SIZE: tl.constexpr):
        i = tl.arange(0, SIZE)
        text: tl.constexpr = """{
            .reg .b8 b<4>;
            .reg .f32 t;
            mov.b32 {b0, b1, b2, b3}, $5;
            cvt.rn.f32.s8 t, b0; add.f32 $0, t, $6;
            cvt.rn.f32.s8 t, b1; add.f32 $1, t, $7;
            cvt.rn.f32.s8 t, b2; add.f32 $2, t, $8;
            cvt.rn.f32.s8 t, b3; add.f32 $3, t, $9;
            and.b32 $4, $5, 0x0f0f0f0f;
        }"""
        operands = [tl.load(x + i), tl.load(y + i)]
        a, b = tl.inline_asm_elementwise(text, "=r,=r,=r,=r,=r,r,r,r,r,r", operands, (tl.float32, tl.int8), True, 4)
        tl.store(sums + i, a)
        tl.store(low + i, b)

    x, y = torch.randint(-128, 128, [size], dtype=torch.int8), torch.randn(size)
    sums, low = torch.empty_like(y), torch.empty_like(x)
    kernel[(1,)](x, y, sums, low, size)
    assert torch.equal(sums, x + y) and torch.equal(low, x & 15)


def test_tritons_own_ptx_reads_the_clock():
    @triton.jit
    def kernel(out):
        tl.store(out, tl.extra.cuda.globaltimer())

    times = torch.zeros(2, dtype=torch.int64)
    for index in range(2):
        kernel[(1,)](times[index:])
    assert 0 < times[0] < times[1]
