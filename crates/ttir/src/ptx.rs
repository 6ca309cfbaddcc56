//! The one-instruction forms of inline PTX that have a meaning on any machine.

use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, MathFn, Pointwise, Type, Unary, Value};

use crate::libdevice::rounding::{self, Mode};
use crate::libdevice::{bits, compare_magnitude, copy_sign, saturate};

/// `None` if the text is not understood. Operands and results have one shape, and the text handles `pack` lanes
/// at a time.
pub fn inline_asm(b: &mut Builder, text: &str, pack: u32, operands: &[Value], results: &[Type]) -> Option<Vec<Value>> {
    let statement = text.trim_matches(|c: char| c.is_whitespace() || "{};".contains(c));
    let (mnemonic, arguments) = statement.split_once(char::is_whitespace)?;
    let arguments: Vec<&str> = arguments.split(',').map(str::trim).collect();
    let (instruction, ["$0", sources @ ..], &[result]) = (Instruction::parse(mnemonic)?, &arguments[..], results)
    else {
        return None;
    };
    let ty = result.with_elem(instruction.elem);
    let register_bits = instruction.elem.bits() * instruction.lanes;
    let source = |source: &&str| match source.strip_prefix('$') {
        Some(number) => operands.get(number.parse::<usize>().ok()?.checked_sub(1)?).copied(),
        None => immediate(b, source, ty),
    };
    let sources: Vec<Value> = sources.iter().map(source).collect::<Option<_>>()?;
    let fills_register = |ty: &Type| ty.elem.bits().checked_mul(pack) == Some(register_bits);
    if !fills_register(&result) || !b.types(&sources).iter().all(fills_register) {
        return None;
    }
    let value = match result.elem.bits() / instruction.elem.bits() {
        1 => {
            let sources: Vec<Value> = sources.iter().map(|&source| b.cast(Cast::Bitcast, source, ty.elem)).collect();
            instruction.apply(b, &sources)?
        }
        2 => instruction.apply_to_halves(b, &sources)?,
        _ => return None,
    };
    Some(vec![b.cast(Cast::Bitcast, value, result.elem)])
}

/// PTX writes a float's bits after `0f` or `0d`, and has no constants of narrower types.
fn immediate(b: &mut Builder, text: &str, ty: Type) -> Option<Value> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    match (text.split_at_checked(2), ty.elem) {
        (Some(("0f" | "0F", digits)), Elem::F32) if digits.len() == 8 => Some(b.constant(ty, hex(digits)?)),
        (Some(("0d" | "0D", digits)), Elem::F64) if digits.len() == 16 => Some(b.constant(ty, hex(digits)?)),
        (_, Elem::F32 | Elem::F64) if text.contains('.') => Some(b.float(ty, text.parse().ok()?)),
        _ => None,
    }
}

struct Instruction<'a> {
    name: &'a str,
    elem: Elem,
    /// How many values a register holds.
    lanes: u32,
    mode: Option<Mode>,
    flushes: bool,
    saturates: bool,
    passes_nan: bool,
}

impl<'a> Instruction<'a> {
    fn parse(mnemonic: &'a str) -> Option<Instruction<'a>> {
        let (rest, type_name) = mnemonic.rsplit_once('.')?;
        let (elem, lanes) = match type_name {
            "f16" => (Elem::F16, 1),
            "f16x2" => (Elem::F16, 2),
            "bf16" => (Elem::BF16, 1),
            "bf16x2" => (Elem::BF16, 2),
            "f32" => (Elem::F32, 1),
            "f64" => (Elem::F64, 1),
            _ => return None,
        };
        let (name, modifiers) =
            if mnemonic == TO_TF32 { (TO_TF32, "") } else { rest.split_once('.').unwrap_or((rest, "")) };
        let mut parsed =
            Instruction { name, elem, lanes, mode: None, flushes: false, saturates: false, passes_nan: false };
        for modifier in modifiers.split_terminator('.') {
            match modifier {
                // The exact result is within what an approximate instruction promises.
                "approx" | "full" => {}
                "ftz" => parsed.flushes = true,
                "sat" => parsed.saturates = true,
                "NaN" => parsed.passes_nan = true,
                _ => {
                    parsed.mode =
                        Some(Mode::named(modifier).filter(|&mode| mode == Mode::Nearest || elem.bits() >= 32)?)
                }
            }
        }
        Some(parsed)
    }

    fn apply(&self, b: &mut Builder, sources: &[Value]) -> Option<Value> {
        // These two give 1 for a subnormal as for a zero.
        let flushes_sources = self.flushes && !matches!(self.name, "ex2" | "cos");
        let sources: Vec<Value> = sources.iter().map(|&x| if flushes_sources { flush(b, x) } else { x }).collect();
        let value = match (self.plain_op(sources.len()), self.name, &sources[..]) {
            (Some(op), _, &[first, ..]) if self.mode.is_none() => b.op(op, &sources, b.ty(first)),
            (_, TO_TF32, &[x]) => round_to_tf32(b, x),
            _ => rounding::arithmetic(b, self.name, self.mode.unwrap_or(Mode::Nearest), &sources)?,
        };
        let value = if self.flushes { flush(b, value) } else { value };
        Some(if self.saturates { saturate(b, value) } else { value })
    }

    fn plain_op(&self, sources: usize) -> Option<Pointwise> {
        Some(match (self.name, sources) {
            ("ex2", 1) => Pointwise::Math(MathFn::Exp2),
            ("lg2", 1) => Pointwise::Math(MathFn::Log2),
            ("sin", 1) => Pointwise::Math(MathFn::Sin),
            ("cos", 1) => Pointwise::Math(MathFn::Cos),
            ("tanh", 1) => Pointwise::Math(MathFn::Tanh),
            ("rsqrt", 1) => Pointwise::Math(MathFn::Rsqrt),
            ("abs", 1) => Pointwise::Unary(Unary::FAbs),
            ("neg", 1) => Pointwise::Unary(Unary::FNeg),
            ("min", 2) => Pointwise::Binary(if self.passes_nan { Binary::FMinimum } else { Binary::FMinNum }),
            ("max", 2) => Pointwise::Binary(if self.passes_nan { Binary::FMaximum } else { Binary::FMaxNum }),
            _ => return None,
        })
    }

    /// Where each 32-bit lane holds a pair.
    fn apply_to_halves(&self, b: &mut Builder, sources: &[Value]) -> Option<Value> {
        let [low, high] = [0, 16].map(|shift| {
            let half = |&pair: &Value| {
                let word = bits(b, pair);
                let shifted = b.binary_int(Binary::LShr, word, shift);
                let half = b.cast(Cast::Trunc, shifted, Elem::I16);
                b.cast(Cast::Bitcast, half, self.elem)
            };
            let halves: Vec<Value> = sources.iter().map(half).collect();
            let value = self.apply(b, &halves)?;
            let half = bits(b, value);
            let word = b.cast(Cast::ZExt, half, Elem::I32);
            Some(b.binary_int(Binary::Shl, word, shift))
        });
        Some(b.binary(Binary::Or, low?, high?))
    }
}

const TO_TF32: &str = "cvt.rna.tf32.f32";

/// To ten bits of mantissa, with ties away from zero.
fn round_to_tf32(b: &mut Builder, x: Value) -> Value {
    let (word, is_nan) = (bits(b, x), b.compare(Compare::FUnordered, x, x));
    let raised = b.binary_int(Binary::Add, word, 0x1000);
    let kept = b.binary_int(Binary::And, raised, !0x1fff);
    let rounded = b.cast(Cast::Bitcast, kept, Elem::F32);
    b.select(is_nan, x, rounded)
}

/// Turns a subnormal into a zero of its sign.
fn flush(b: &mut Builder, x: Value) -> Value {
    let least_normal = match b.ty(x).elem {
        Elem::F16 => 1.0 / 16384.0,
        Elem::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    };
    let (tiny, zero) = (compare_magnitude(b, Compare::FLt, x, least_normal), b.constant(b.ty(x), 0));
    let signed_zero = copy_sign(b, zero, x);
    b.select(tiny, signed_zero, x)
}
