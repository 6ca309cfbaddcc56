//! Instructions that LLVM reaches only through a target's intrinsics.

use oarlock_abi::Level;
use oarlock_ir::{Elem, Native, Type};

use crate::writer::{Ty, Val, Writer, list};

/// `vreduceps`: round down, and raise no exception.
const REDUCE_DOWN: u32 = 0b1001;
/// `vgetmantps`: into `[0.75, 1.5)`, and NaN for a negative operand.
const MANTISSA_AROUND_ONE: u32 = 0b1011;
/// `vfpclassps`.
const CLASS_SUBNORMAL: u32 = 0x20;
/// `vrangeps`: the sign comes from the operand that is picked; the lowest bit picks the greater.
const RANGE_SIGNED: u32 = 0b0100;

fn vector_bits(value: &Val) -> u32 {
    value.ty.lanes() * value.ty.elem.bits()
}

impl Writer {
    /// `None` where the machine lacks an instruction that has no plain form.
    pub fn native(&mut self, op: Native, operands: &[Val], ty: Type) -> Option<Val> {
        let has_bf16 = self.machine == Level::Avx512Bf16;
        Some(match (op, operands) {
            (Native::Rarely, [condition]) => Val { rare: true, ..condition.clone() },
            (Native::DotPairsBf16, [_, _, _]) if has_bf16 => self.fitted([4, 16], operands, &Writer::dpbf16ps),
            (Native::DotPairsBf16, [sum, a, b]) => self.plain_dot_bf16(sum, a, b),
            (Native::DotPairsI16, [sum, a, b]) if self.machine == Level::Neon => {
                self.plain_dot_int(sum, [(a, "sext"), (b, "sext")], Elem::I16)
            }
            (Native::DotQuadsI8, [_, _, _]) if has_bf16 => self.fitted([4, 16], operands, &Writer::vpdpbusd),
            (Native::DotQuadsI8, [sum, a, b]) => self.plain_dot_int(sum, [(a, "zext"), (b, "sext")], Elem::I8),
            (Native::DotPairsI16, [_, _, _]) => {
                self.fitted([4, self.machine.vector_bytes() / 4], operands, &Writer::pmaddwd)
            }
            _ if !self.machine.is_avx512() => return None,
            (Native::Scale, [_, _]) => self.avx512("avx512.mask.scalef", operands, None, true),
            (Native::Fraction, [_]) => self.avx512("avx512.mask.reduce", operands, Some(REDUCE_DOWN), true),
            (Native::Exponent, [_]) => self.avx512("avx512.mask.getexp", operands, None, true),
            (Native::Mantissa, [_]) => self.avx512("avx512.mask.getmant", operands, Some(MANTISSA_AROUND_ONE), true),
            (Native::RsqrtEstimate, [_]) => self.avx512("avx512.rsqrt14", operands, None, false),
            (Native::IsSubnormal, [_]) => self.fitted([4, 16], operands, &|w, x| {
                let name = format!("x86.avx512.fpclass.ps.{}", vector_bits(&x[0]));
                w.intrinsic(
                    x[0].ty.with_elem(ty.elem),
                    &name,
                    [&x[0], &Val::constant(Elem::I32, CLASS_SUBNORMAL.into())],
                )
            }),
            (Native::FlushToBf16, [_]) if has_bf16 => self.fitted([8, 16], operands, &Writer::cvtneps2bf16),
            _ => return None,
        })
    }

    /// A minimum or maximum that ignores a quiet NaN.
    pub fn x86_extreme_number(&mut self, greatest: bool, a: &Val, b: &Val) -> Val {
        let operands = [a.clone(), b.clone()];
        if self.machine.is_avx512() {
            return self.avx512("avx512.mask.range", &operands, Some(RANGE_SIGNED | u32::from(greatest)), true);
        }
        let (bits, op) = (a.ty.elem.bits(), if greatest { "max" } else { "min" });
        self.fitted([128 / bits, self.machine.vector_bytes() * 8 / bits], &operands, &|w, operands| {
            let name = match (vector_bits(&operands[0]), bits) {
                (128, 32) => format!("x86.sse.{op}.ps"),
                (128, _) => format!("x86.sse2.{op}.pd"),
                (_, 32) => format!("x86.avx.{op}.ps.256"),
                _ => format!("x86.avx.{op}.pd.256"),
            };
            // The instruction gives its second operand if either is NaN.
            let winner = w.intrinsic(operands[0].ty, &name, operands);
            let is_nan = w.compare("fcmp uno", &operands[1], &operands[1]);
            w.select(&is_nan, &operands[0], &winner)
        })
    }

    /// A float instruction with all lanes on. `rounds` tells whether its 512-bit form takes a rounding mode.
    fn avx512(&mut self, name: &str, operands: &[Val], immediate: Option<u32>, rounds: bool) -> Val {
        const CURRENT_MODE: u64 = 4;
        let bits = operands[0].ty.elem.bits();
        self.fitted([128 / bits, 512 / bits], operands, &|w, operands| {
            let (ty, width) = (operands[0].ty, vector_bits(&operands[0]));
            let mut arguments = operands.to_vec();
            arguments.extend(immediate.map(|immediate| Val::constant(Elem::I32, immediate.into())));
            arguments.push(Val::constant(ty, 0));
            arguments.push(Val::constant(if ty.lanes() == 16 { Elem::I16 } else { Elem::I8 }, u64::MAX));
            arguments.extend((rounds && width == 512).then(|| Val::constant(Elem::I32, CURRENT_MODE)));
            w.intrinsic(ty, &format!("x86.{name}.{}.{width}", if bits == 32 { "ps" } else { "pd" }), arguments)
        })
    }

    fn cvtneps2bf16(&mut self, operands: &[Val]) -> Val {
        let x = &operands[0];
        let (ty, narrow) = (x.ty.with_elem(Elem::BF16), format!("<{} x bfloat>", x.ty.lanes()));
        let call = format!("call {narrow} @llvm.x86.avx512bf16.cvtneps2bf16.{}({x})", vector_bits(x));
        let rounded = self.define(ty, call).name;
        self.define(ty, format_args!("bitcast {narrow} {rounded} to {}", Ty(ty)))
    }

    fn dpbf16ps(&mut self, operands: &[Val]) -> Val {
        let sum = &operands[0];
        let pairs = format!("<{} x bfloat>", 2 * sum.ty.lanes());
        let factors = list(operands[1..].iter().map(|factor| {
            format!("{pairs} {}", self.define(factor.ty, format_args!("bitcast {factor} to {pairs}")).name)
        }));
        self.intrinsic(sum.ty, &format!("x86.avx512bf16.dpbf16ps.{}", vector_bits(sum)), [sum.to_string(), factors])
    }

    fn pmaddwd(&mut self, operands: &[Val]) -> Val {
        let sum = &operands[0];
        let [a, b] = [1, 2].map(|i| self.convert("bitcast", &operands[i], Type::vector(Elem::I16, 2 * sum.ty.lanes())));
        let name = match vector_bits(sum) {
            bits if self.machine == Level::Avx512Bf16 => {
                return self.intrinsic(sum.ty, &format!("x86.avx512.vpdpwssd.{bits}"), [sum, &a, &b]);
            }
            128 => "x86.sse2.pmadd.wd",
            256 => "x86.avx2.pmadd.wd",
            _ => "x86.avx512.pmaddw.d.512",
        };
        let products = self.intrinsic(sum.ty, name, [a, b]);
        self.binary("add", sum, &products)
    }

    fn vpdpbusd(&mut self, operands: &[Val]) -> Val {
        let sum = &operands[0];
        let [a, b] = [1, 2].map(|i| self.convert("bitcast", &operands[i], Type::vector(Elem::I8, 4 * sum.ty.lanes())));
        self.intrinsic(sum.ty, &format!("x86.avx512.vpdpbusd.{}", vector_bits(sum)), [sum, &a, &b])
    }

    /// Adds the high pair first, as the instruction does.
    fn plain_dot_bf16(&mut self, sum: &Val, a: &Val, b: &Val) -> Val {
        [("and", 0xffff_0000), ("shl", 16)].into_iter().fold(sum.clone(), |sum, (op, operand)| {
            let [x, y] = [a, b].map(|pairs| {
                let bits = self.binary_int(op, pairs, operand);
                self.bitcast(&bits, sum.ty)
            });
            self.intrinsic(sum.ty, "fmuladd", [&x, &y, &sum])
        })
    }

    /// Each factor comes with the way to extend its parts.
    fn plain_dot_int(&mut self, sum: &Val, factors: [(&Val, &str); 2], part: Elem) -> Val {
        (0..32).step_by(part.bits() as usize).fold(sum.clone(), |sum, shift| {
            let [x, y] = factors.map(|(words, extend)| {
                let shifted = self.binary_int("lshr", words, shift);
                let narrow = self.convert("trunc", &shifted, sum.ty.with_elem(part));
                self.convert(extend, &narrow, sum.ty)
            });
            let product = self.binary("mul", &x, &y);
            self.binary("add", &sum, &product)
        })
    }
}
