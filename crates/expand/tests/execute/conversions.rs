//! Every conversion, on all values of the narrow types and around every rounding boundary for the wide ones.

use oarlock_ir::Elem::{self, *};
use oarlock_ir::{Cast, Pointwise};

use crate::harness::{Map, random};
use crate::reference::{NARROW, decode, nearest, nearest_to_integer, special_values, toward_zero};

const INTEGERS: [Elem; 5] = [I1, I8, I16, I32, I64];

fn floats() -> impl Iterator<Item = Elem> {
    NARROW.into_iter().chain([F32, F64])
}

/// Each value of `to`, and each point halfway between two.
fn boundaries(to: Elem) -> Vec<f64> {
    let codes: Vec<u64> = match to {
        F32 => random(1).take(4000).map(|word| word >> 32).chain([0, 1, 0x7f_ffff, 0x7f7f_ffff]).collect(),
        _ if to.is_float() && to != F64 => (0..to.ones()).collect(),
        _ => return (0..=64).flat_map(|log2| [1.0, -1.0].map(|sign| sign * f64::from(log2).exp2())).collect(),
    };
    let around = |code: u64| {
        let [before, value, after] = [code.saturating_sub(1), code, code + 1].map(|code| decode(to, code));
        [value, if after.is_finite() { (value + after) / 2.0 } else { value + (value - before) / 2.0 }]
    };
    codes.into_iter().flat_map(around).collect()
}

fn sources(from: Elem, to: Elem) -> Vec<u64> {
    if from.bits() <= 16 {
        return (0..=from.ones()).collect();
    }
    let encode = |value: f64| if from.is_float() { nearest(from, value) } else { value as i128 as u64 };
    let near =
        boundaries(to).into_iter().map(encode).flat_map(|bits| [bits.wrapping_sub(1), bits, bits.wrapping_add(1)]);
    let any_size = random(2).take(4000).map(|word| (word as i64 >> (word % 64)) as u64);
    let special = special_values(if from.is_float() { from } else { F64 });
    let mut all: Vec<u64> =
        near.chain(any_size).chain(random(3).take(4000)).chain(special).map(|bits| bits & from.ones()).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Scalars select other instructions, so the conversions that end at `f32` or `i32` are run on them too.
fn check(op: Cast, from: Elem, to: Elem, expected: impl Fn(u64) -> u64) {
    let sources = sources(from, to);
    let widths = if from.bits() == 32 || to.bits() == 32 { &[1, 16][..] } else { &[8] };
    for &lanes in widths {
        Map::of(Pointwise::Cast(op), &[from], to, lanes).check(op, &[&sources], |x| expected(x[0]));
    }
}

fn between_floats(op: Cast, round: fn(Elem, f64) -> u64) {
    for from in floats() {
        floats().filter(|&to| to != from).for_each(|to| check(op, from, to, |bits| round(to, decode(from, bits))));
    }
}

#[test]
fn floats_round_to_nearest_even() {
    between_floats(Cast::Float, nearest);
}

#[test]
fn floats_round_toward_zero() {
    between_floats(Cast::FloatTowardZero, toward_zero);
}

#[test]
fn integers_round_once() {
    for (from, to) in INTEGERS.into_iter().flat_map(|from| floats().map(move |to| (from, to))) {
        check(Cast::SignedToFloat, from, to, |bits| nearest_to_integer(to, from.signed(bits).into()));
        check(Cast::UnsignedToFloat, from, to, |bits| nearest_to_integer(to, bits.into()));
    }
}

#[test]
fn floats_saturate_into_integers() {
    for (from, to) in [F8E4M3, F16, BF16, F32, F64].into_iter().flat_map(|from| INTEGERS.map(|to| (from, to))) {
        let (whole, size) = (|bits| decode(from, bits) as i128, 1_i128 << to.bits());
        check(Cast::FloatToSigned, from, to, |bits| whole(bits).clamp(-size / 2, size / 2 - 1) as u64);
        check(Cast::FloatToUnsigned, from, to, |bits| whole(bits).clamp(0, size - 1) as u64);
    }
}

#[test]
fn a_round_trip_through_a_narrow_float_rounds() {
    for narrow in NARROW {
        let map = Map::new(&[F32], F32, 16, |b, x| {
            let rounded = b.cast(Cast::Float, x[0], narrow);
            b.cast(Cast::Float, rounded, F32)
        });
        map.check(narrow, &[&sources(F32, narrow)], |x| {
            nearest(F32, decode(narrow, nearest(narrow, decode(F32, x[0]))))
        });
    }
}
