//! Pointwise operations, guarded so that none gives poison. LLVM folds the guards away around constants.

use oarlock_abi::Level;
use oarlock_ir::{Binary, Cast, Compare, Elem, Folded, Pointwise, Type, Unary};

use crate::writer::{Ty, Val, Writer};

fn is_wide_float(elem: Elem) -> bool {
    matches!(elem, Elem::F32 | Elem::F64)
}

/// Folds lane by lane, which reveals the masks that are constant.
fn fold(op: Pointwise, operands: &[Val], ty: Type) -> Option<Val> {
    let known: Vec<&[u64]> = operands.iter().map(|operand| operand.known.as_deref()).collect::<Option<_>>()?;
    let lanes = (0..ty.lanes() as usize).map(|lane| {
        let constants: Vec<Option<u64>> = known.iter().map(|lanes| lanes.get(lane).copied()).collect();
        match op.fold(operands.first()?.ty.elem, ty.elem, &constants, false)? {
            Folded::Const(bits) => Some(bits),
            Folded::Operand(index) => constants[index],
        }
    });
    Some(Val::lanes(ty, lanes.collect::<Option<_>>()?))
}

impl Writer {
    /// `None` for what should have been expanded.
    pub fn pointwise(&mut self, op: Pointwise, operands: &[Val], ty: Type) -> Option<Val> {
        if let Some(constant) = fold(op, operands, ty) {
            return Some(constant);
        }
        let input = operands.first()?.ty.elem;
        Some(match (op, operands) {
            (Pointwise::Cast(op), [a]) => self.cast(op, a, ty)?,
            _ if input.is_float() && !is_wide_float(input) => return None,
            (Pointwise::Unary(op), [a]) => self.unary(op, a),
            (Pointwise::Binary(op), [a, b]) => self.arithmetic(op, a, b),
            (Pointwise::Compare(op), [a, b]) => self.compare(predicate(op), a, b),
            (Pointwise::Select, [condition, a, b]) => self.select(condition, a, b),
            (Pointwise::Fma, [_, _, _]) => self.intrinsic(ty, "fma", operands),
            (Pointwise::MulAdd, [_, _, _]) => self.intrinsic(ty, "fmuladd", operands),
            (Pointwise::AddPtr(scale), [pointer, offset]) => self.offset(pointer, offset, scale),
            _ => return None,
        })
    }

    fn unary(&mut self, op: Unary, a: &Val) -> Val {
        let name = match op {
            Unary::FNeg => return self.define(a.ty, format_args!("fneg {a}")),
            Unary::Abs => "abs",
            Unary::LeadingZeros => "ctlz",
            Unary::TrailingZeros => "cttz",
            Unary::CountOnes => "ctpop",
            Unary::ReverseBits => "bitreverse",
            Unary::FAbs => "fabs",
            Unary::Sqrt => "sqrt",
            Unary::Floor => "floor",
            Unary::Ceil => "ceil",
            Unary::Trunc => "trunc",
            Unary::RoundEven => "roundeven",
        };
        let may_be_poison = matches!(op, Unary::Abs | Unary::LeadingZeros | Unary::TrailingZeros);
        let no_poison = may_be_poison.then(|| Val::constant(Elem::I1, 0));
        self.intrinsic(a.ty, name, [a].into_iter().chain(&no_poison))
    }

    fn arithmetic(&mut self, op: Binary, a: &Val, b: &Val) -> Val {
        let contract = if self.contract { " contract" } else { "" };
        match op {
            Binary::Add => self.binary("add", a, b),
            Binary::Sub => self.binary("sub", a, b),
            Binary::Mul => self.binary("mul", a, b),
            Binary::SDiv => self.divide("sdiv", true, a, b),
            Binary::UDiv => self.divide("udiv", false, a, b),
            Binary::SRem => self.divide("srem", true, a, b),
            Binary::URem => self.divide("urem", false, a, b),
            Binary::And => self.binary("and", a, b),
            Binary::Or => self.binary("or", a, b),
            Binary::Xor => self.binary("xor", a, b),
            Binary::Shl => self.logical_shift("shl", a, b),
            Binary::LShr => self.logical_shift("lshr", a, b),
            Binary::AShr => {
                let count = self.intrinsic(b.ty, "umin", [b, &Val::constant(b.ty, u64::from(b.ty.elem.bits() - 1))]);
                self.binary("ashr", a, &count)
            }
            Binary::SMin => self.intrinsic(a.ty, "smin", [a, b]),
            Binary::SMax => self.intrinsic(a.ty, "smax", [a, b]),
            Binary::UMin => self.intrinsic(a.ty, "umin", [a, b]),
            Binary::UMax => self.intrinsic(a.ty, "umax", [a, b]),
            Binary::UMulHigh => self.multiply_high(a, b),
            Binary::FAdd => self.binary(&format!("fadd{contract}"), a, b),
            Binary::FSub => self.binary(&format!("fsub{contract}"), a, b),
            Binary::FMul => self.binary(&format!("fmul{contract}"), a, b),
            Binary::FDiv => self.binary("fdiv", a, b),
            Binary::FMinNum => self.extreme_number(false, a, b),
            Binary::FMaxNum => self.extreme_number(true, a, b),
            Binary::FMinimum => self.intrinsic(a.ty, "minimum", [a, b]),
            Binary::FMaximum => self.intrinsic(a.ty, "maximum", [a, b]),
        }
    }

    /// The guards look at the divisor alone, so that they can leave a loop. Dividing by -1 could trap, so it negates.
    fn divide(&mut self, op: &str, signed: bool, a: &Val, b: &Val) -> Val {
        let elem = a.ty.elem;
        if elem == Elem::I1 {
            return if op.ends_with("div") { a.clone() } else { Val::constant(a.ty, 0) };
        }
        let (one, is_zero) = (Val::constant(b.ty, 1), self.compare_int("icmp eq", b, 0));
        let divisor = self.select(&is_zero, &one, b);
        if !signed {
            return self.binary(op, a, &divisor);
        }
        let negates = self.compare_int("icmp eq", b, elem.ones());
        let divisor = self.select(&negates, &one, &divisor);
        let result = self.binary(op, a, &divisor);
        if op.ends_with("rem") {
            return result;
        }
        let sign = self.select(&negates, b, &one);
        self.binary("mul", &result, &sign)
    }

    fn logical_shift(&mut self, op: &str, a: &Val, count: &Val) -> Val {
        let in_range = self.compare_int("icmp ult", count, a.ty.elem.bits().into());
        let shifted = self.binary(op, a, count);
        self.select(&in_range, &shifted, &Val::constant(a.ty, 0))
    }

    fn multiply_high(&mut self, a: &Val, b: &Val) -> Val {
        let bits = a.ty.elem.bits();
        let wide = spelled_like(a.ty, &format!("i{}", 2 * bits));
        let [x, y] = [a, b].map(|value| self.define(a.ty, format_args!("zext {value} to {wide}")).name);
        let product = self.define(a.ty, format_args!("mul {wide} {x}, {y}")).name;
        let count = if a.ty.is_scalar() { bits.to_string() } else { format!("splat (i{} {bits})", 2 * bits) };
        let high = self.define(a.ty, format_args!("lshr {wide} {product}, {count}")).name;
        self.define(a.ty, format_args!("trunc {wide} {high} to {}", Ty(a.ty)))
    }

    fn extreme_number(&mut self, greatest: bool, a: &Val, b: &Val) -> Val {
        let (a, b) = if a.known.is_some() { (b, a) } else { (a, b) };
        // These machines' instructions let a signalling NaN beat a number. An ordinary constant beats any NaN below.
        let is_number = |&bits: &u64| {
            !(if a.ty.elem == Elem::F64 { f64::from_bits(bits).is_nan() } else { f32::from_bits(bits as u32).is_nan() })
        };
        let has_bound = b.known.as_ref().is_some_and(|lanes| lanes.iter().all(is_number));
        let quietens = self.machine == Level::Neon || (self.machine.is_avx512() && !has_bound);
        let [a, b] =
            &[a, b].map(|x| if quietens && !x.quiet { self.intrinsic(x.ty, "canonicalize", [x]) } else { x.clone() });
        if self.machine == Level::Neon {
            return self.intrinsic(a.ty, if greatest { "maxnum" } else { "minnum" }, [a, b]);
        }
        if b.known.is_none() {
            return self.x86_extreme_number(greatest, a, b);
        }
        // Beside a constant, these fold into one instruction.
        let beats = self.compare(if greatest { "fcmp ogt" } else { "fcmp olt" }, a, b);
        let winner = self.select(&beats, a, b);
        let is_nan = self.compare("fcmp uno", b, b);
        self.select(&is_nan, a, &winner)
    }

    fn cast(&mut self, op: Cast, a: &Val, to: Type) -> Option<Val> {
        let from = a.ty.elem;
        Some(match op {
            Cast::Trunc => self.convert("trunc", a, to),
            Cast::SExt => self.convert("sext", a, to),
            Cast::ZExt => self.convert("zext", a, to),
            Cast::Bitcast => self.bitcast(a, to),
            Cast::Float => self.resize_float(a, to)?,
            Cast::FloatToSigned if is_wide_float(from) => self.saturate(true, a, to),
            Cast::FloatToUnsigned if is_wide_float(from) => self.saturate(false, a, to),
            Cast::SignedToFloat if is_wide_float(to.elem) => self.convert("sitofp", a, to),
            Cast::UnsignedToFloat if is_wide_float(to.elem) => self.convert("uitofp", a, to),
            _ => return None,
        })
    }

    pub fn bitcast(&mut self, a: &Val, to: Type) -> Val {
        let words = to.with_elem(Elem::I64);
        if a.ty.elem == Elem::Ptr && to.elem != Elem::Ptr {
            let address = self.convert("ptrtoint", a, words);
            return self.convert("bitcast", &address, to);
        }
        if to.elem == Elem::Ptr && a.ty.elem != Elem::Ptr {
            let address = self.convert("bitcast", a, words);
            return self.convert("inttoptr", &address, to);
        }
        self.convert("bitcast", a, to)
    }

    fn resize_float(&mut self, a: &Val, to: Type) -> Option<Val> {
        let half = spelled_like(to, "half");
        Some(match (a.ty.elem, to.elem) {
            (Elem::F32, Elem::F64) => self.convert("fpext", a, to),
            (Elem::F64, Elem::F32) => self.convert("fptrunc", a, to),
            (Elem::F16, Elem::F32) => {
                let narrow = self.define(to, format_args!("bitcast {a} to {half}")).name;
                self.define(to, format_args!("fpext {half} {narrow} to {}", Ty(to)))
            }
            (Elem::F32, Elem::F16) => {
                let narrow = self.define(to, format_args!("fptrunc {a} to {half}")).name;
                self.define(to, format_args!("bitcast {half} {narrow} to {}", Ty(to)))
            }
            _ => return None,
        })
    }

    /// LLVM's saturating conversions go lane by lane on x86.
    fn saturate(&mut self, signed: bool, a: &Val, to: Type) -> Val {
        let bits = to.elem.bits();
        if self.machine == Level::Neon && bits >= 32 {
            return self.intrinsic(to, if signed { "fptosi.sat" } else { "fptoui.sat" }, [a]);
        }
        let wide = if bits < 32 { to.with_elem(Elem::I32) } else { to };
        let limit = 1_i128 << (bits - u32::from(signed));
        let least = if signed { -limit } else { 0 };
        let mut result = self.convert(if signed || bits < 32 { "fptosi" } else { "fptoui" }, a, wide);
        let too_large = self.compare("fcmp oge", a, &Val::float(a.ty, limit as f64));
        result = self.select(&too_large, &Val::constant(wide, (limit - 1) as u64), &result);
        let above_least = self.compare("fcmp ogt", a, &Val::float(a.ty, least as f64));
        result = self.select(&above_least, &result, &Val::constant(wide, least as u64));
        if signed {
            let is_nan = self.compare("fcmp uno", a, a);
            result = self.select(&is_nan, &Val::constant(wide, 0), &result);
        }
        self.convert("trunc", &result, to)
    }
}

/// The shape of `ty`, with an element that loop IR lacks.
fn spelled_like(ty: Type, elem: &str) -> String {
    if ty.is_scalar() { elem.into() } else { format!("<{} x {elem}>", ty.lanes()) }
}

fn predicate(op: Compare) -> &'static str {
    match op {
        Compare::Eq => "icmp eq",
        Compare::SLt => "icmp slt",
        Compare::ULt => "icmp ult",
        Compare::FEq => "fcmp oeq",
        Compare::FLt => "fcmp olt",
        Compare::FLe => "fcmp ole",
        Compare::FUnordered => "fcmp uno",
    }
}
