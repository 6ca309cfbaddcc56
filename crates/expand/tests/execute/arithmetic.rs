//! Arithmetic at its edges, where LLVM's own operations would give poison or trap.

use oarlock_ir::Elem::{self, *};
use oarlock_ir::{Binary, Compare, LoopOp, Native, Pointwise, Unary};

use crate::harness::{Map, pairs, random};
use crate::reference::{decode, nearest, special_values};

fn integer_edges(elem: Elem) -> Vec<u64> {
    let (width, least) = (u64::from(elem.bits()), 1 << (elem.bits() - 1));
    let edges = [0, 1, 2, 3, 7, width - 1, width, width + 1, least - 1, least, least + 1, !1, !0];
    edges.into_iter().chain(random(4).take(40).map(|word| word >> (word % 64))).map(|bits| bits & elem.ones()).collect()
}

fn integer(op: Binary, elem: Elem, a: u64, b: u64) -> u64 {
    let (signed, divisor) = (|bits| i128::from(elem.signed(bits)), b.max(1));
    match op {
        Binary::SDiv => (signed(a) / signed(divisor)) as u64,
        Binary::SRem => (signed(a) % signed(divisor)) as u64,
        Binary::UDiv => a / divisor,
        Binary::URem => a % divisor,
        Binary::Shl => (u128::from(a) << b.min(64)) as u64,
        Binary::LShr => (u128::from(a) >> b.min(64)) as u64,
        Binary::AShr => (signed(a) >> b.min(64)) as u64,
        Binary::UMulHigh => ((u128::from(a) * u128::from(b)) >> elem.bits()) as u64,
        _ => unreachable!(),
    }
}

#[test]
fn division_and_shifts_are_total() {
    use Binary::*;
    for (elem, lanes) in [(I1, 8), (I8, 16), (I16, 8), (I32, 1), (I32, 16), (I64, 1), (I64, 4)] {
        let [a, b] = pairs(&integer_edges(elem), &integer_edges(elem));
        for op in [SDiv, SRem, UDiv, URem, Shl, LShr, AShr, UMulHigh] {
            let map = Map::of(Pointwise::Binary(op), &[elem; 2], elem, lanes);
            map.check(op, &[&a, &b], |x| integer(op, elem, x[0], x[1]));
        }
    }
}

#[test]
fn bit_counts_take_zero_and_the_least_integer() {
    for (elem, lanes) in [(I8, 16), (I32, 1), (I64, 4)] {
        let check = |op, expected: &dyn Fn(u64) -> u64| {
            Map::of(Pointwise::Unary(op), &[elem], elem, lanes).check(op, &[&integer_edges(elem)], |x| expected(x[0]));
        };
        let unused = 64 - elem.bits();
        check(Unary::Abs, &|x| elem.signed(x).unsigned_abs());
        check(Unary::LeadingZeros, &|x| (x.leading_zeros() - unused).into());
        check(Unary::TrailingZeros, &|x| x.trailing_zeros().min(elem.bits()).into());
        check(Unary::CountOnes, &|x| x.count_ones().into());
        check(Unary::ReverseBits, &|x| x.reverse_bits() >> unused);
    }
}

const FLOAT_SHAPES: [(Elem, u32); 8] =
    [(F8E4M3Fnuz, 4), (F16, 1), (F16, 16), (BF16, 32), (F32, 1), (F32, 32), (F64, 1), (F64, 4)];

fn float_edges(elem: Elem) -> Vec<u64> {
    let ordinary = random(5).take(40).map(|word| nearest(elem, f64::from(word as i32) / 1e8));
    special_values(elem).into_iter().chain(ordinary).collect()
}

#[test]
fn unary_float_operations_are_exact() {
    for (elem, lanes) in FLOAT_SHAPES {
        let check = |op, exact: fn(f64) -> f64| {
            let map = Map::of(Pointwise::Unary(op), &[elem], elem, lanes);
            map.check(op, &[&float_edges(elem)], |x| nearest(elem, exact(decode(elem, x[0]))));
        };
        check(Unary::Floor, f64::floor);
        check(Unary::Ceil, f64::ceil);
        check(Unary::Trunc, f64::trunc);
        check(Unary::RoundEven, f64::round_ties_even);
        check(Unary::Sqrt, f64::sqrt);
        check(Unary::FAbs, f64::abs);
        check(Unary::FNeg, |x| -x);
    }
}

#[test]
fn binary_float_operations_round_once() {
    for (elem, lanes) in FLOAT_SHAPES {
        let [a, b] = pairs(&float_edges(elem), &float_edges(elem));
        let check = |op, exact: fn(f64, f64) -> f64| {
            let map = Map::of(Pointwise::Binary(op), &[elem; 2], elem, lanes);
            map.check(op, &[&a, &b], |x| nearest(elem, exact(decode(elem, x[0]), decode(elem, x[1]))));
        };
        check(Binary::FAdd, |a, b| a + b);
        check(Binary::FMul, |a, b| a * b);
        check(Binary::FDiv, |a, b| a / b);
        check(Binary::FMaximum, |a, b| if a.is_nan() || !b.is_nan() && a.total_cmp(&b).is_gt() { a } else { b });
        check(Binary::FMinimum, |a, b| if a.is_nan() || !b.is_nan() && a.total_cmp(&b).is_lt() { a } else { b });
        let less = Map::of(Pointwise::Compare(Compare::FLt), &[elem; 2], I1, lanes);
        less.check("less", &[&a, &b], |x| (decode(elem, x[0]) < decode(elem, x[1])).into());
    }
}

#[test]
fn minimum_and_maximum_ignore_a_nan() {
    for (elem, lanes) in FLOAT_SHAPES {
        // Of two zeros, either may win.
        let edges: Vec<u64> = float_edges(elem).into_iter().filter(|&bits| bits != nearest(elem, -0.0)).collect();
        let [a, b] = pairs(&edges, &edges);
        for (op, exact) in [(Binary::FMaxNum, f64::max as fn(f64, f64) -> f64), (Binary::FMinNum, f64::min)] {
            let expected = |a, b| nearest(elem, exact(decode(elem, a), decode(elem, b)));
            Map::of(Pointwise::Binary(op), &[elem; 2], elem, lanes).check(op, &[&a, &b], |x| expected(x[0], x[1]));
            let with_constant = Map::new(&[elem], elem, lanes, |b, x| {
                let one = b.float(b.ty(x[0]), 1.0);
                b.binary(op, one, x[0])
            });
            with_constant.check(op, &[&edges], |x| expected(x[0], nearest(elem, 1.0)));
        }
    }
}

#[test]
fn fused_multiply_add_keeps_the_low_half_of_the_product() {
    for (elem, lanes) in [(F32, 1), (F32, 8), (F64, 4)] {
        let [a, b] = pairs(&float_edges(elem), &float_edges(elem));
        let c: Vec<u64> = a.iter().zip(&b).map(|(&a, &b)| nearest(elem, -decode(elem, a) * decode(elem, b))).collect();
        Map::of(Pointwise::Fma, &[elem; 3], elem, lanes).check("fma", &[&a, &b, &c], |x| {
            let [a, b, c] = [0, 1, 2].map(|index| decode(elem, x[index]));
            nearest(elem, if elem == F32 { (a as f32).mul_add(b as f32, c as f32).into() } else { a.mul_add(b, c) })
        });
    }
}

#[test]
fn packed_dot_products_add_every_part() {
    let words = |seed| random(seed).take(300).map(|word| word >> 32).chain([0x8000_8000]).collect::<Vec<_>>();
    let small = |elem, word: u64| nearest(elem, f64::from(word as i8));
    let bf16_pairs = |seed| words(seed).iter().map(|&w| small(BF16, w) << 16 | small(BF16, w >> 8)).collect::<Vec<_>>();
    let sums: Vec<u64> = words(6).iter().map(|&word| small(F32, word)).collect();
    for lanes in [1, 4, 8, 16, 32] {
        let map = Map::of(LoopOp::Native(Native::DotPairsI16), &[I32; 3], I32, lanes);
        map.check("i16 pairs", &[&words(6), &words(7), &words(8)], |x| {
            let product = |shift: u32| I16.signed(x[1] >> shift) * I16.signed(x[2] >> shift);
            (x[0] as i64 + product(0) + product(16)) as u64
        });
        let map = Map::of(LoopOp::Native(Native::DotQuadsI8), &[I32; 3], I32, lanes);
        map.check("i8 quads", &[&words(6), &words(7), &words(8)], |x| {
            let product = |shift: u32| i64::from((x[1] >> shift) as u8) * i64::from((x[2] >> shift) as i8);
            (x[0] as i64 + [0, 8, 16, 24].map(product).iter().sum::<i64>()) as u64
        });
        let map = Map::of(LoopOp::Native(Native::DotPairsBf16), &[F32, I32, I32], F32, lanes);
        map.check("bf16 pairs", &[&sums, &bf16_pairs(7), &bf16_pairs(8)], |x| {
            let product = |shift: u32| decode(BF16, x[1] >> shift & 0xffff) * decode(BF16, x[2] >> shift & 0xffff);
            nearest(F32, decode(F32, x[0]) + product(16) + product(0))
        });
    }
}

#[test]
fn each_step_of_a_narrow_chain_rounds() {
    for (elem, lanes) in [(F16, 1), (F16, 8), (F16, 32), (BF16, 1), (BF16, 16)] {
        let [a, b] = pairs(&float_edges(elem), &float_edges(elem));
        let map = Map::new(&[elem; 2], elem, lanes, |b, x| {
            let sum = b.binary(Binary::FAdd, x[0], x[1]);
            let product = b.binary(Binary::FMul, sum, x[0]);
            let difference = b.binary(Binary::FSub, product, x[1]);
            b.op(Pointwise::Fma, &[difference, x[0], x[1]], b.ty(sum))
        });
        map.check("chain", &[&a, &b], |x| {
            let (a, b, round) = (decode(elem, x[0]), decode(elem, x[1]), |value| decode(elem, nearest(elem, value)));
            let difference = round(round(round(a + b) * a) - b);
            nearest(elem, (difference as f32).mul_add(a as f32, b as f32).into())
        });
    }
}

#[test]
fn a_product_spelt_as_a_fused_multiply_add_does_not_contract() {
    let [a, b] = pairs(&float_edges(F32), &float_edges(F32));
    let map = Map::new(&[F32; 2], F32, 8, |b, x| {
        let zero = b.float(b.ty(x[0]), -0.0);
        let product = b.op(Pointwise::Fma, &[x[0], x[1], zero], b.ty(zero));
        b.binary(Binary::FAdd, product, x[1])
    });
    map.check("product", &[&a, &b], |x| {
        let [a, b] = [x[0], x[1]].map(|bits| f32::from_bits(bits as u32));
        (a * b + b).to_bits().into()
    });
}
