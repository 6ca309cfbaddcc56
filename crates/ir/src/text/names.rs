//! How ops and constants are spelt.

use std::fmt::Debug;

use oarlock_abi::{Helper, SiteKind};

use crate::{Atomic, Binary, Cast, Compare, Elem, LoopOp, MathFn, Native, Op, Ordering, Pointwise, TileOp, Unary};

/// A variant's name in snake case, without its fields: `FMinNum` is `fmin_num`.
fn snake(variant: impl Debug) -> String {
    let mut name = String::new();
    let mut after_lower = false;
    for c in format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if after_lower && c.is_ascii_uppercase() {
            name.push('_');
        }
        after_lower = !c.is_ascii_uppercase();
        name.push(c.to_ascii_lowercase());
    }
    name
}

fn named<T: Debug + Copy>(name: &str, variants: &[T]) -> Option<T> {
    variants.iter().copied().find(|variant| snake(variant) == name)
}

pub fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// Undoes [`quote`].
pub fn unquote(text: &str) -> Option<String> {
    let mut chars = text.strip_prefix('"')?.strip_suffix('"')?.chars();
    let mut plain = String::new();
    while let Some(c) = chars.next() {
        plain.push(if c == '\\' { chars.next().map(|c| if c == 'n' { '\n' } else { c })? } else { c });
    }
    Some(plain)
}

/// An op's name and settings. A constant's value is left to [`spell_constant`].
pub fn spell(op: &Op) -> String {
    let name = match op {
        Op::Map(Pointwise::Unary(op)) => snake(op),
        Op::Map(Pointwise::Binary(op)) => snake(op),
        Op::Map(Pointwise::Compare(op)) => snake(op),
        Op::Map(Pointwise::Cast(op)) => format!("cast.{}", snake(op)),
        Op::Map(Pointwise::Math(op)) => format!("math.{}", op.name()),
        Op::Map(op) => snake(op),
        Op::Tile(TileOp::Report(kind)) => snake(kind),
        Op::Tile(op) => snake(op),
        Op::Loop(op) => format!("vec.{}", snake(op)),
        _ => snake(op),
    };
    let settings = settings(op);
    if settings.is_empty() { name } else { format!("{name}[{}]", settings.join(", ")) }
}

fn settings(op: &Op) -> Vec<String> {
    use {LoopOp as L, TileOp as T};
    fn numbers(list: &[impl ToString]) -> Vec<String> {
        list.iter().map(ToString::to_string).collect()
    }
    let flag = |set: bool, name: &str| if set { vec![name.to_string()] } else { vec![] };
    match op {
        Op::Map(Pointwise::AddPtr(n)) | Op::Loop(L::Buffer(n)) => numbers(&[n]),
        Op::Tile(T::ProgramId(axis) | T::NumPrograms(axis) | T::Reduce { axis } | T::Gather { axis }) => {
            numbers(&[axis])
        }
        Op::Tile(T::Permute(order)) => numbers(order),
        Op::Tile(T::Scan { axis, reverse }) => [numbers(&[axis]), flag(*reverse, "reverse")].concat(),
        Op::Tile(T::Load { volatile }) | Op::Loop(L::Load { volatile }) => flag(*volatile, "volatile"),
        Op::Tile(T::Atomic(kind, ordering)) | Op::Loop(L::Atomic(kind, ordering)) => {
            vec![if let Atomic::Update(op) = kind { snake(op) } else { snake(kind) }, snake(ordering)]
        }
        Op::Tile(T::Report(SiteKind::Assert { message })) => vec![quote(message)],
        Op::Tile(T::Report(SiteKind::Print { prefix, hex, signed })) => {
            let signs = signed.iter().map(|&signed| if signed { "signed" } else { "unsigned" }.into());
            [vec![quote(prefix)], flag(*hex, "hex"), signs.collect()].concat()
        }
        Op::Tile(T::Report(SiteKind::OutOfBounds { params, write, bytes })) => {
            [vec![if *write { "write" } else { "read" }.into()], numbers(&[bytes]), numbers(params)].concat()
        }
        Op::Tile(T::Report(SiteKind::Race { param, access, write, bytes })) => {
            [numbers(&[param, access, bytes]), flag(*write, "write")].concat()
        }
        Op::Tile(T::Report(SiteKind::Unwritten { param, bytes })) => numbers(&[param, bytes]),
        Op::Loop(L::Lanes(lanes)) => numbers(lanes),
        Op::Loop(L::Shuffle(lanes)) => numbers(lanes),
        Op::Loop(L::Prefetch { level, write }) => [numbers(&[level]), flag(*write, "write")].concat(),
        Op::Loop(L::Call(helper)) => vec![snake(helper)],
        Op::Loop(L::Native(native)) => vec![snake(native)],
        _ => vec![],
    }
}

const UNARY: &[Unary] = {
    use Unary::*;
    &[Abs, LeadingZeros, TrailingZeros, CountOnes, ReverseBits, FNeg, FAbs, Sqrt, Floor, Ceil, Trunc, RoundEven]
};

#[rustfmt::skip]
const BINARY: &[Binary] = {
    use Binary::*;
    &[
        Add, Sub, Mul, SDiv, UDiv, SRem, URem, And, Or, Xor, Shl, LShr, AShr, SMin, SMax, UMin, UMax, UMulHigh,
        FAdd, FSub, FMul, FDiv, FMinNum, FMaxNum, FMinimum, FMaximum,
    ]
};

const COMPARE: &[Compare] = {
    use Compare::*;
    &[Eq, SLt, ULt, FEq, FLt, FLe, FUnordered]
};

const CAST: &[Cast] = {
    use Cast::*;
    &[
        Trunc,
        SExt,
        ZExt,
        Bitcast,
        Float,
        FloatTowardZero,
        FloatToSigned,
        FloatToUnsigned,
        SignedToFloat,
        UnsignedToFloat,
    ]
};

pub const ELEMS: &[Elem] = {
    use Elem::*;
    &[I1, I8, I16, I32, I64, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F16, BF16, F32, F64, Ptr]
};

fn numbers<T: std::str::FromStr>(settings: &[&str]) -> Option<Vec<T>> {
    settings.iter().map(|setting| setting.parse().ok()).collect()
}

fn atomic(kind: &str, ordering: &str) -> Option<(Atomic, Ordering)> {
    use {Atomic::*, Ordering::*};
    let kind = named(kind, &[Load, Store, Exchange, CompareExchange]).or_else(|| named(kind, BINARY).map(Update))?;
    Some((kind, named(ordering, &[Relaxed, Acquire, Release, AcquireRelease])?))
}

/// Undoes [`spell`].
pub fn op_named(name: &str, settings: &[&str]) -> Option<Op> {
    match (name.split_once('.'), settings) {
        (Some(("cast", name)), []) => Some(Pointwise::Cast(named(name, CAST)?).into()),
        (Some(("math", name)), []) => Some(Pointwise::Math(MathFn::from_name(name)?).into()),
        (Some(("vec", name)), _) => loop_op(name, settings).map(Op::Loop),
        _ => shared_op(name, settings).or_else(|| tile_op(name, settings).map(Op::Tile)),
    }
}

fn shared_op(name: &str, settings: &[&str]) -> Option<Op> {
    match (name, settings) {
        ("if", []) => Some(Op::If),
        ("for", []) => Some(Op::For),
        ("while", []) => Some(Op::While),
        ("add_ptr", [scale]) => Some(Pointwise::AddPtr(scale.parse().ok()?).into()),
        (_, []) => named(name, &[Pointwise::Select, Pointwise::Fma, Pointwise::MulAdd])
            .or_else(|| named(name, UNARY).map(Pointwise::Unary))
            .or_else(|| named(name, BINARY).map(Pointwise::Binary))
            .or_else(|| named(name, COMPARE).map(Pointwise::Compare))
            .map(Op::Map),
        _ => None,
    }
}

fn tile_op(name: &str, settings: &[&str]) -> Option<TileOp> {
    use TileOp::*;
    Some(match (name, settings) {
        ("program_id", [axis]) => ProgramId(axis.parse().ok()?),
        ("num_programs", [axis]) => NumPrograms(axis.parse().ok()?),
        ("permute", order) => Permute(numbers(order)?),
        ("load", [] | ["volatile"]) => Load { volatile: !settings.is_empty() },
        ("atomic", [kind, ordering]) => atomic(kind, ordering).map(|(kind, ordering)| Atomic(kind, ordering))?,
        ("reduce", [axis]) => Reduce { axis: axis.parse().ok()? },
        ("scan", [axis] | [axis, "reverse"]) => Scan { axis: axis.parse().ok()?, reverse: settings.len() == 2 },
        ("gather", [axis]) => Gather { axis: axis.parse().ok()? },
        ("assert", [message]) => Report(SiteKind::Assert { message: unquote(message)? }),
        ("out_of_bounds", [way @ ("read" | "write"), bytes, params @ ..]) => Report(SiteKind::OutOfBounds {
            params: numbers(params)?,
            write: *way == "write",
            bytes: bytes.parse().ok()?,
        }),
        ("race", [param, access, bytes, rest @ ..]) if matches!(rest, [] | ["write"]) => Report(SiteKind::Race {
            param: param.parse().ok()?,
            access: access.parse().ok()?,
            write: !rest.is_empty(),
            bytes: bytes.parse().ok()?,
        }),
        ("unwritten", [param, bytes]) => {
            Report(SiteKind::Unwritten { param: param.parse().ok()?, bytes: bytes.parse().ok()? })
        }
        ("lock", []) => Report(SiteKind::Lock),
        ("unlock", []) => Report(SiteKind::Unlock),
        ("failed_guard", []) => Report(SiteKind::FailedGuard),
        ("print", [prefix, rest @ ..]) => {
            let hex = rest.first() == Some(&"hex");
            let sign = |&word: &&str| matches!(word, "signed" | "unsigned").then_some(word == "signed");
            let signed = rest[hex.into()..].iter().map(sign).collect::<Option<_>>()?;
            Report(SiteKind::Print { prefix: unquote(prefix)?, hex, signed })
        }
        (_, []) => [Iota, Broadcast, Reshape, Join, Split, Store, Dot, Histogram, ForEachLane, Clock]
            .into_iter()
            .find(|op| snake(op) == name)?,
        _ => return None,
    })
}

fn loop_op(name: &str, settings: &[&str]) -> Option<LoopOp> {
    use LoopOp::*;
    Some(match (name, settings) {
        ("lanes", lanes) => Lanes(numbers(lanes)?),
        ("shuffle", lanes) => Shuffle(numbers(lanes)?),
        ("buffer", [index]) => Buffer(index.parse().ok()?),
        ("load", [] | ["volatile"]) => Load { volatile: !settings.is_empty() },
        ("prefetch", [level] | [level, "write"]) => Prefetch { level: level.parse().ok()?, write: settings.len() == 2 },
        ("atomic", [kind, ordering]) => atomic(kind, ordering).map(|(kind, ordering)| Atomic(kind, ordering))?,
        ("call", [helper]) => Call(named(helper, &Helper::ALL)?),
        ("native", [native]) => Native(named(native, NATIVE)?),
        (_, []) => {
            let stores = [Store, StreamingStore, MaskedStore, Scatter];
            [Splat, Reinterpret, Any, MaskedLoad, Gather, StopIf]
                .into_iter()
                .chain(stores)
                .find(|op| snake(op) == name)?
        }
        _ => return None,
    })
}

const NATIVE: &[Native] = &[
    Native::DotPairsBf16,
    Native::DotPairsI16,
    Native::DotQuadsI8,
    Native::Rarely,
    Native::Scale,
    Native::Fraction,
    Native::Exponent,
    Native::Mantissa,
    Native::RsqrtEstimate,
    Native::IsSubnormal,
    Native::FlushToBf16,
];

/// Decimal where that is exact, and otherwise the bits in hexadecimal.
pub fn spell_constant(elem: Elem, bits: u64) -> String {
    match elem {
        Elem::I1 => bits.to_string(),
        _ if elem.is_int() => elem.signed(bits).to_string(),
        Elem::F32 if !f32::from_bits(bits as u32).is_nan() => format!("{:?}", f32::from_bits(bits as u32)),
        Elem::F64 if !f64::from_bits(bits).is_nan() => format!("{:?}", f64::from_bits(bits)),
        _ => format!("{bits:#x}"),
    }
}

/// Undoes [`spell_constant`].
pub fn constant_named(elem: Elem, word: &str) -> Option<u64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok().filter(|&bits| bits <= elem.ones());
    }
    match elem {
        Elem::F32 => word.parse::<f32>().ok().map(|value| value.to_bits().into()),
        Elem::F64 => word.parse::<f64>().ok().map(f64::to_bits),
        _ if elem.is_float() => matches!(word, "0" | "0.0").then_some(0),
        _ => {
            let range = -(1 << (elem.bits() - 1))..=i128::from(elem.ones());
            word.parse::<i128>().ok().filter(|value| range.contains(value)).map(|value| value as u64 & elem.ones())
        }
    }
}
