//! Floating-point arithmetic.

use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, MathFn, Pointwise, Unary, Value};

use super::registers::Format;
use crate::libdevice::rounding::{self, Mode};
use crate::libdevice::{bits, compare_magnitude, copy_sign, saturate};

pub struct Instruction<'a> {
    name: &'a str,
    pub elem: Elem,
    /// How many values a register holds.
    pub lanes: u32,
    mode: Option<Mode>,
    flushes: bool,
    saturates: bool,
    passes_nan: bool,
}

impl<'a> Instruction<'a> {
    pub fn parse(mnemonic: &'a str) -> Option<Instruction<'a>> {
        let (rest, type_name) = mnemonic.rsplit_once('.')?;
        let Format { elem, lanes, .. } =
            Format::named(type_name).filter(|it| it.elem.is_float() && it.elem.bits() > 8)?;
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

    pub fn apply(&self, b: &mut Builder, sources: &[Value]) -> Option<Value> {
        // These two give 1 for a subnormal as for a zero.
        let flushes_sources = self.flushes && !matches!(self.name, "ex2" | "cos");
        let sources: Vec<Value> = sources.iter().map(|&x| if flushes_sources { flush(b, x) } else { x }).collect();
        let value = match (self.plain_op(sources.len()), self.name, &sources[..]) {
            (Some(op), _, &[first, ..]) if self.mode.is_none() => b.op(op, &sources, b.ty(first)),
            (_, TO_TF32, &[x]) => round_to_tf32(b, x),
            (_, "copysign", &[sign, magnitude]) => copy_sign(b, magnitude, sign),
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
pub fn flush(b: &mut Builder, x: Value) -> Value {
    let least_normal = match b.ty(x).elem {
        Elem::F16 => 1.0 / 16384.0,
        Elem::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    };
    let (tiny, zero) = (compare_magnitude(b, Compare::FLt, x, least_normal), b.constant(b.ty(x), 0));
    let signed_zero = copy_sign(b, zero, x);
    b.select(tiny, signed_zero, x)
}
