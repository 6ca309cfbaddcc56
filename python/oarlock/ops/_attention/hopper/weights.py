"""From a block of scores in a warp group's registers to the weights that multiply the values."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .ring import Ring


@gluon.constexpr_function
def mma_layout(columns: int, depth: int = 16) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, depth])


@gluon.jit
def by_row(factor: gl.tensor, x: gl.tensor) -> gl.tensor:
    return gl.convert_layout(factor, gl.SliceLayout(1, x.type.layout), assert_trivial=True)[:, None]


@gluon.jit
def pack(weight: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    """Rounds to `dtype`. In pairs, which a loop would otherwise take apart."""
    TEXT: gl.constexpr = "cvt.rn.f16x2.f32 $0, $2, $1;" if dtype == gl.float16 else "cvt.rn.bf16x2.f32 $0, $2, $1;"
    even, odd = weight.reshape((64, weight.shape[1] // 2, 2)).split()
    return gl.inline_asm_elementwise(TEXT, "=r,f,f", [even, odd], gl.int32, True, 1)


@gluon.jit
def unpack(pairs: gl.tensor, v: Ring) -> gl.tensor:
    even, odd = gl.inline_asm_elementwise("mov.b32 {$0, $1}, $2;", "=h,=h,r", [pairs], (gl.int16, gl.int16), False, 1)
    weight = gl.join(even, odd).reshape((64, 2 * pairs.shape[1])).to(v.panels[0].dtype, bitcast=True)
    return gl.convert_layout(weight, gl.DotOperandLayout(0, mma_layout(v.panels[0].shape[4]), 2), assert_trivial=True)


@gluon.jit
def partial_sums(weight: gl.tensor) -> gl.tensor:
    """In eight parts a row, which need no word between threads."""
    return gl.sum(weight.reshape((64, weight.shape[1] // 8, 8)), 1)


@gluon.jit
def partial_sums_of_pairs(pairs: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    """The same in half the instructions. Adding in a tree keeps the error far below that of int8 scores."""
    ADD: gl.constexpr = "add.rn.f16x2 $0, $1, $2;" if dtype == gl.float16 else "add.rn.bf16x2 $0, $1, $2;"
    for _ in gl.static_range(4):
        if pairs.shape[1] > 4:
            first, second = pairs.reshape((64, 2, pairs.shape[1] // 2)).permute((0, 2, 1)).split()
            pairs = gl.inline_asm_elementwise(ADD, "=r,r,r", [first, second], gl.int32, True, 1)
    even, odd = gl.inline_asm_elementwise("mov.b32 {$0, $1}, $2;", "=h,=h,r", [pairs], (gl.int16, gl.int16), True, 1)
    return gl.join(even, odd).reshape((64, 8)).to(dtype, bitcast=True).to(gl.float32)


@gluon.jit
def weigh(score: gl.tensor, gain: gl.tensor, row_max: gl.tensor) -> gl.tensor:
    return gl.exp2(score * gain[:, None] - row_max[:, None])


@gluon.constexpr_function
def _paced_ptx(count: int) -> str:
    """Operands come in runs of `count`: weights, scores, gains and maxima. Two of one row follow two of the other."""
    lines = []
    starts: list[int] = []
    for first in range(0, count, 8):
        for start in first, first + 2:
            row = start % 4
            lines.append(f"neg.f32 m, ${3 * count + row};")
            if len(starts) >= 2:
                lines.append(f"fma.rn.f32 m, ${starts[-2]}, 0f00000000, m;")
            for at in start, start + 1, start + 4, start + 5:
                lines.append(f"fma.rn.f32 x, ${count + at}, ${2 * count + row}, m;")
                lines.append(f"ex2.approx.ftz.f32 ${at}, x;")
            starts.append(start)
    return "{ .reg .f32 m, x; " + " ".join(lines) + " }"


@gluon.constexpr_function
def _paced_constraints(count: int) -> str:
    return ",".join(["=&f"] * count + ["f"] * (3 * count))


@gluon.jit
def weigh_paced(score: gl.tensor, gain: gl.tensor, row_max: gl.tensor) -> gl.tensor:
    """As `weigh`, except that a weight which overflows may turn later ones into NaN.

    ptxas would put all the arithmetic before the exponentials, which take longest and could have hidden it. So every
    four scores wait for an earlier weight, by adding zero times it.
    """
    COUNT: gl.constexpr = score.shape[1] // 2
    operands = [score, gain[:, None], row_max[:, None]]
    return gl.inline_asm_elementwise(_paced_ptx(COUNT), _paced_constraints(COUNT), operands, gl.float32, False, COUNT)
