//! PTX's registers, constants and types.

use oarlock_ir::{Binary, Builder, Cast, Elem, Shape, TileOp, Type, Value};
use rustc_hash::FxHashMap;

use super::integer_of;
use super::statement::Statement;
use crate::libdevice::bits;

/// The most registers that `name<count>` may declare.
const MAX_NUMBERED: u32 = 256;

/// Reads an instruction's source, by its position, as that type.
pub trait Read: FnMut(&mut Builder, usize, Elem) -> Option<Value> {}

impl<T: FnMut(&mut Builder, usize, Elem) -> Option<Value>> Read for T {}

/// A type, as an instruction names it.
#[derive(Clone, Copy)]
pub struct Format {
    pub elem: Elem,
    /// How many values a register holds.
    pub lanes: u32,
    pub signed: bool,
}

impl Format {
    pub fn named(name: &str) -> Option<Format> {
        let (single, lanes) = name.strip_suffix("x2").map_or((name, 1), |single| (single, 2));
        let elem = match (single, lanes) {
            ("f16", _) => Elem::F16,
            ("bf16", _) => Elem::BF16,
            ("e4m3", 2) => Elem::F8E4M3,
            ("e5m2", 2) => Elem::F8E5M2,
            ("f32", 1) => Elem::F32,
            ("f64", 1) => Elem::F64,
            ("pred", 1) => Elem::I1,
            (_, 1) => integer_of(name.strip_prefix(['b', 's', 'u'])?.parse().ok().filter(|&bits| bits > 1)?)?,
            _ => return None,
        };
        Some(Format { elem, lanes, signed: name.starts_with('s') })
    }

    /// The type of a register that holds it.
    pub fn whole(self) -> Elem {
        integer_of(self.elem.bits() * self.lanes).filter(|_| self.lanes > 1).unwrap_or(self.elem)
    }

    /// The values in a source, from the low bits up.
    pub fn lanes_of(self, b: &mut Builder, source: usize, read: &mut impl Read) -> Option<Vec<Value>> {
        let word = read(b, source, self.whole())?;
        let lanes = if self.lanes == 1 { vec![word] } else { split_bits(b, word, self.lanes)? };
        Some(lanes.into_iter().map(|lane| b.cast(Cast::Bitcast, lane, self.elem)).collect())
    }
}

/// The first part takes the low bits.
pub fn join_bits(b: &mut Builder, parts: &[Value]) -> Option<Value> {
    let ty = b.ty(*parts.first()?);
    let elem = integer_of(ty.elem.bits() * parts.len() as u32)?;
    let mut word = b.constant(ty.with_elem(elem), 0);
    for (index, &part) in (0..).zip(parts) {
        let part = bits(b, part);
        let wide = b.resize(Cast::ZExt, part, elem);
        let placed = b.binary_int(Binary::Shl, wide, index * i64::from(ty.elem.bits()));
        word = b.binary(Binary::Or, word, placed);
    }
    Some(word)
}

pub fn split_bits(b: &mut Builder, word: Value, count: u32) -> Option<Vec<Value>> {
    let width = b.ty(word).elem.bits();
    let (word, elem) = (bits(b, word), integer_of(width / count).filter(|_| width.is_multiple_of(count))?);
    let part = |index: u32| {
        let shifted = b.binary_int(Binary::LShr, word, (index * elem.bits()).into());
        b.resize(Cast::ZExt, shifted, elem)
    };
    Some((0..count).map(part).collect())
}

#[derive(Clone, Copy)]
struct Register {
    /// An integer type, whatever it holds.
    elem: Elem,
    value: Option<Value>,
}

pub struct Registers {
    shape: Shape,
    /// The innermost is last.
    scopes: Vec<FxHashMap<String, Register>>,
}

impl Registers {
    pub fn new(shape: Shape) -> Registers {
        Registers { shape, scopes: vec![FxHashMap::default()] }
    }

    pub fn open(&mut self) {
        self.scopes.push(FxHashMap::default());
    }

    pub fn close(&mut self) -> Option<()> {
        (self.scopes.len() > 1).then(|| drop(self.scopes.pop()))
    }

    pub fn declare(&mut self, name: String, elem: Elem, value: Option<Value>) {
        self.scopes.last_mut().expect("the outermost scope stays").insert(name, Register { elem, value });
    }

    /// From `.reg .b32 a, b<2>`, with or without the first space.
    pub fn declare_all(&mut self, statement: &Statement) -> Option<()> {
        let (format, names) = statement.text.strip_prefix(".reg")?.trim_start().split_once(char::is_whitespace)?;
        let elem = Format::named(format.strip_prefix('.')?)?.whole().as_int();
        for name in names.split(',').map(str::trim) {
            match name.strip_suffix('>').and_then(|name| name.split_once('<')) {
                Some((stem, count)) => (0..count.parse().ok().filter(|&count| count <= MAX_NUMBERED)?)
                    .for_each(|number| self.declare(format!("{stem}{number}"), elem, None)),
                None => self.declare(name.into(), elem, None),
            }
        }
        Some(())
    }

    fn find(&mut self, name: &str) -> Option<&mut Register> {
        self.scopes.iter_mut().rev().find_map(|scope| scope.get_mut(name))
    }

    /// Of a result. One that was never written, as beside an instruction that has none, is zero.
    pub fn last_value(&mut self, b: &mut Builder, name: &str, elem: Elem) -> Option<Value> {
        Some(match self.find(name)?.value {
            Some(value) => b.resize(Cast::ZExt, value, elem),
            None => b.constant(Type { elem, shape: self.shape }, 0),
        })
    }

    /// An integer may be the low part of a wider register.
    pub fn read(&mut self, b: &mut Builder, operand: &str, elem: Elem) -> Option<Value> {
        let ty = Type { elem, shape: self.shape };
        if let Some(names) = vector(operand) {
            let part = integer_of(elem.bits() / names.len() as u32)?;
            let parts: Vec<Value> = names.iter().map(|name| self.read(b, name, part)).collect::<Option<_>>()?;
            let word = join_bits(b, &parts)?;
            return Some(b.cast(Cast::Bitcast, word, elem));
        }
        if let (Some(name), Elem::I1) = (operand.strip_prefix('!').filter(|name| !name.starts_with('!')), elem) {
            let value = self.read(b, name, elem)?;
            return Some(b.not(value));
        }
        if (operand, elem) == ("%globaltimer", Elem::I64) {
            let now = b.op(TileOp::Clock, &[], elem);
            return Some(b.op(TileOp::Broadcast, &[now], ty));
        }
        let Some(&mut register) = self.find(operand) else { return immediate(b, operand, ty) };
        fits(elem, register.elem)?;
        let word = b.resize(Cast::ZExt, register.value?, elem.as_int());
        Some(b.cast(Cast::Bitcast, word, elem))
    }

    /// Lanes where `guard` is false keep their value.
    pub fn write(
        &mut self,
        b: &mut Builder,
        operand: &str,
        value: Value,
        signed: bool,
        guard: Option<Value>,
    ) -> Option<()> {
        if let Some(names) = vector(operand) {
            let parts = split_bits(b, value, names.len() as u32)?;
            let mut wanted = names.into_iter().zip(parts).filter(|(name, _)| *name != "_");
            return wanted.try_for_each(|(name, part)| self.write(b, name, part, false, guard));
        }
        let register = self.find(operand)?;
        fits(b.ty(value).elem, register.elem)?;
        let word = bits(b, value);
        let word = b.resize(if signed { Cast::SExt } else { Cast::ZExt }, word, register.elem);
        register.value = Some(guard.zip(register.value).map_or(word, |(guard, old)| b.select(guard, word, old)));
        Some(())
    }
}

fn fits(elem: Elem, register: Elem) -> Option<()> {
    let may_be_narrower = elem.is_int() && elem != Elem::I1;
    (elem.bits() == register.bits() || (may_be_narrower && elem.bits() < register.bits())).then_some(())
}

fn vector(operand: &str) -> Option<Vec<&str>> {
    let inner = operand.strip_prefix('{')?.strip_suffix('}').filter(|inner| !inner.contains('{'))?;
    Some(inner.split(',').map(str::trim).collect::<Vec<_>>()).filter(|names| matches!(names.len(), 1 | 2 | 4))
}

/// PTX writes a float's bits after `0f` or `0d`, and has no constants of narrower floats.
fn immediate(b: &mut Builder, text: &str, ty: Type) -> Option<Value> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    match (text.split_at_checked(2), ty.elem) {
        (Some(("0f" | "0F", digits)), Elem::F32 | Elem::I32) if digits.len() == 8 => Some(b.constant(ty, hex(digits)?)),
        (Some(("0d" | "0D", digits)), Elem::F64 | Elem::I64) if digits.len() == 16 => {
            Some(b.constant(ty, hex(digits)?))
        }
        (_, Elem::F32 | Elem::F64) if text.contains(['.', 'e', 'E']) => Some(b.float(ty, text.parse().ok()?)),
        (_, elem) if elem.is_int() => {
            let digits = text.strip_prefix('-').unwrap_or(text).trim_end_matches('U');
            let magnitude = match digits.split_at_checked(2) {
                Some(("0x" | "0X", digits)) => hex(digits)?,
                Some(("0b" | "0B", digits)) => u64::from_str_radix(digits, 2).ok()?,
                _ => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }).ok()?,
            };
            let value = if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude };
            Some(b.constant(ty, if elem == Elem::I1 { (value != 0).into() } else { value }))
        }
        _ => None,
    }
}
