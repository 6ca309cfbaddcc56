"""Turns stored levels into floats, exactly.

NVIDIA's conversion instructions are too slow to keep up with memory, so there a byte is put into the low bits of a
float, and what the other bits stand for is subtracted.
"""

import triton
import triton.language as tl


@triton.constexpr_function
def pair_ptx(dtype: tl.dtype, result: str, word: str, first: int, second: int) -> str:
    """PTX that widens two bytes of the register `word` into the halves of the register `result`."""
    spread = f"0x4{second}4{first}"
    if dtype.is_fp16():
        # 0x64uu is 1024 + u.
        return f"""{{.reg .b32 sum, offset;
            prmt.b32 sum, {word}, 0x64646464, {spread};
            mov.b32 offset, 0x64806480;
            sub.f16x2 {result}, sum, offset;}}"""
    # bf16 has room for seven bits, which give 128 + u % 128. The eighth picks -128 or -256 to add to that.
    return f"""{{.reg .b32 sum, offset, one;
        prmt.b32 sum, {word}, 0, {spread};
        lop3.b32 offset, sum, 0x00800080, 0xc380c380, 0x6a;
        lop3.b32 sum, sum, 0x007f007f, 0x43004300, 0xea;
        mov.b32 one, 0x3f803f80;
        fma.rn.bf16x2 {result}, sum, one, offset;}}"""


@triton.constexpr_function
def quad_ptx(dtype: tl.dtype, order: str = "0123") -> str:
    """PTX that widens the bytes of `$2`, in this order, into the halves of `$0` and `$1`."""
    pairs = pair_ptx(dtype, "$0", "word", *map(int, order[:2])), pair_ptx(dtype, "$1", "word", *map(int, order[2:]))
    return f"{{.reg .b32 word; mov.b32 word, $2; {pairs[0]} {pairs[1]}}}"


@triton.jit
def widen(levels: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """To f16 or bf16. Levels that are wide already pass through."""
    if levels.dtype != tl.uint8:
        return levels
    elif tl.target_info.cuda_capability_geq(8):
        bits = tl.inline_asm_elementwise(quad_ptx(dtype), "=r,=r,r", [levels], tl.int16, is_pure=True, pack=4)
        return bits.to(dtype, bitcast=True)
    else:
        return (levels.to(tl.float32) - 128).to(dtype)
