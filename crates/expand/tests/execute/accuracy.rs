//! The error of each inline function, in units in the last place, against the scalar library in `f64`.
//!
//! With `--nocapture` the measured errors are printed. `OARLOCK_ULP_SAMPLES` sets how many arguments are tried.

use oarlock_abi::Level;
use oarlock_ir::Elem::{self, *};
use oarlock_ir::MathFn::{self, *};
use oarlock_ir::Pointwise;
use oarlock_scalar::{Kind, Width};

use crate::harness::{Map, pairs, random};
use crate::reference::{decode, nearest, special_values};

/// The function, its bound, and the range that half of the arguments come from.
type Case = (MathFn, f64, [f64; 2]);

const SINGLE: &[Case] = &[
    (Exp, 2.5, [-105.0, 90.0]),
    (Exp2, 2.5, [-152.0, 129.0]),
    (Exp10, 0.51, [-46.0, 39.0]),
    (Expm1, 2.0, [-3.0, 3.0]),
    (Log, 2.0, [0.0, 4.0]),
    (Log2, 3.0, [0.0, 4.0]),
    (Log10, 3.0, [0.0, 4.0]),
    (Log1p, 2.0, [-1.0, 3.0]),
    (Pow, 0.51, [-30.0, 30.0]),
    (Powi, 0.51, [-30.0, 30.0]),
    (Ldexp, 0.5, [-300.0, 300.0]),
    (Rsqrt, 1.5, [0.0, 4.0]),
    (Hypot, 0.51, [-4.0, 4.0]),
    (Fmod, 0.0, [-300.0, 300.0]),
    (Sin, 2.0, [-140_000.0, 140_000.0]),
    (Cos, 2.0, [-140_000.0, 140_000.0]),
    (Tan, 4.0, [-140_000.0, 140_000.0]),
    (Asin, 2.5, [-1.0, 1.0]),
    (Acos, 2.0, [-1.0, 1.0]),
    (Atan, 2.5, [-4.0, 4.0]),
    (Atan2, 2.5, [-4.0, 4.0]),
    (Sinh, 2.5, [-4.0, 4.0]),
    (Cosh, 2.0, [-90.0, 90.0]),
    (Tanh, 3.0, [-4.0, 4.0]),
    (Asinh, 2.5, [-4.0, 4.0]),
    (Acosh, 3.0, [1.0, 4.0]),
    (Atanh, 2.5, [-1.0, 1.0]),
    (Erf, 3.0, [-4.0, 4.0]),
    (Erfc, 0.6, [-4.0, 11.0]),
];

/// The reference is itself rounded here, so these bound a whole number of steps from it.
const DOUBLE: &[Case] = &[
    (Exp, 2.0, [-750.0, 712.0]),
    (Exp2, 1.0, [-1080.0, 1026.0]),
    (Log, 2.0, [0.0, 4.0]),
    (Log2, 2.0, [0.0, 4.0]),
    (Log10, 2.0, [0.0, 4.0]),
    (Log1p, 2.0, [-1.0, 3.0]),
    (Rsqrt, 0.0, [0.0, 4.0]),
    (Expm1, 2.0, [-3.0, 3.0]),
    (Expm1, 2.0, [-50.0, 712.0]),
    (Sin, 2.0, [-140_000.0, 140_000.0]),
    (Cos, 2.0, [-140_000.0, 140_000.0]),
    (Tan, 4.0, [-140_000.0, 140_000.0]),
    (Asin, 2.0, [-1.0, 1.0]),
    (Acos, 2.0, [-1.0, 1.0]),
    (Atan, 2.0, [-4.0, 4.0]),
    (Atan2, 2.0, [-4.0, 4.0]),
    (Sinh, 3.0, [-4.0, 4.0]),
    (Sinh, 3.0, [-712.0, 712.0]),
    (Cosh, 2.0, [-712.0, 712.0]),
    (Tanh, 3.0, [-4.0, 4.0]),
    (Asinh, 3.0, [-4.0, 4.0]),
    (Acosh, 3.0, [1.0, 4.0]),
    (Atanh, 3.0, [-1.0, 1.0]),
    (Erf, 2.0, [-7.0, 7.0]),
    (Pow, 3.0, [-30.0, 30.0]),
    (Pow, 3.0, [0.0, 150.0]),
    (Powi, 3.0, [-300.0, 300.0]),
];

fn types(function: MathFn, float: Elem) -> (Vec<Elem>, Elem) {
    let elem = |kind: &Kind| if *kind == Kind::Int { I32 } else { float };
    (function.signature().operands.iter().map(elem).collect(), elem(&function.signature().result))
}

fn sample(elem: Elem, [low, high]: [f64; 2], word: u64) -> u64 {
    let within = low + (high - low) * (word >> 11) as f64 / (1_u64 << 53) as f64;
    match elem {
        I32 => (within as i32 as u32).into(),
        _ if word & 1 == 0 => nearest(elem, within),
        // A signalling NaN may come back from an operation that ignores a quiet one.
        _ => {
            nearest(elem, Some(decode(elem, word.rotate_right(1) & elem.ones())).filter(|x| !x.is_nan()).unwrap_or(0.0))
        }
    }
}

/// Infinite where the results differ in being NaN or in sign. An infinity counts as the next power of two.
fn error(elem: Elem, found: f64, exact: f64) -> f64 {
    if found.is_nan() || exact.is_nan() {
        return if found.is_nan() == exact.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if found.is_sign_negative() != exact.is_sign_negative() || (exact == 0.0 || exact.is_infinite()) && found != exact {
        return f64::INFINITY;
    }
    if elem == F64 {
        return found.to_bits().abs_diff(exact.to_bits()) as f64;
    }
    let [found, exact] = [found, exact].map(|value| value.abs().min(128_f64.exp2()));
    let binade = f64::from_bits(exact.to_bits() >> 52 << 52).max(f32::MIN_POSITIVE.into());
    (found - exact).abs() / (binade * f64::from(f32::EPSILON))
}

fn special_columns(inputs: &[Elem]) -> Vec<Vec<u64>> {
    let integers = [0, 1, -1, 2, -3, 127, -150, i32::MAX, i32::MIN].map(|n| u64::from(n as u32));
    let values = |elem| if elem == I32 { integers.to_vec() } else { special_values(elem) };
    match *inputs {
        [a, b] => pairs(&values(a), &values(b)).into(),
        _ => vec![values(inputs[0])],
    }
}

/// The floats beside multiples of π/2, where the trigonometric functions cancel most.
fn near_quarter_turns(elem: Elem) -> Vec<u64> {
    (1..90_000).map(|n| nearest(elem, f64::from(n) * std::f64::consts::FRAC_PI_2)).collect()
}

/// The largest error on each level, and the operands that gave it.
fn measure(elem: Elem, &(function, _, range): &Case) -> Vec<(Level, f64, Vec<f64>)> {
    const BATCH: usize = 1 << 17;
    let samples = std::env::var("OARLOCK_ULP_SAMPLES").map_or(BATCH, |count| count.parse().unwrap());
    let inputs = types(function, elem).0;
    let map = Map::of(Pointwise::Math(function), &inputs, elem, 16);
    let batch = |batch: u64| -> Vec<Vec<u64>> {
        let column =
            |(index, &elem)| random(2 * batch + index).take(BATCH).map(|word| sample(elem, range, word)).collect();
        (0..).zip(&inputs).map(column).collect()
    };
    let hard = matches!(function, Sin | Cos | Tan).then(|| vec![near_quarter_turns(elem)]);
    let mut worst = vec![];
    for columns in (0..samples.div_ceil(BATCH) as u64).map(batch).chain([special_columns(&inputs)]).chain(hard) {
        let results = map.run(&columns.iter().map(Vec::as_slice).collect::<Vec<_>>());
        worst.extend(results[worst.len()..].iter().map(|&(level, _)| (level, 0.0, vec![])));
        for index in 0..columns[0].len() {
            let mut operands = [0; 2];
            for ((operand, &elem), column) in operands.iter_mut().zip(&inputs).zip(&columns) {
                *operand = if elem == I32 { column[index] } else { decode(elem, column[index]).to_bits() };
            }
            let exact = f64::from_bits(function.eval(Width::F64, &operands));
            for ((level, results), worst) in results.iter().zip(&mut worst) {
                let error = error(elem, decode(elem, results[index]), exact);
                if error > worst.1 {
                    *worst = (*level, error, operands[..inputs.len()].iter().copied().map(f64::from_bits).collect());
                }
            }
        }
    }
    worst
}

fn check_bounds(elem: Elem, cases: &[Case]) {
    let mut failures = vec![];
    for case in cases {
        let worst = measure(elem, case);
        let errors: Vec<String> = worst.iter().map(|(level, error, _)| format!("{level} {error:.2}")).collect();
        println!("{elem} {}: {}", case.0.name(), errors.join(", "));
        failures
            .extend(worst.into_iter().filter(|worst| worst.1 > case.1).map(|worst| format!("{:?} {worst:?}", case.0)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn single_precision_is_within_its_bounds() {
    check_bounds(F32, SINGLE);
}

#[test]
fn double_precision_is_within_its_bounds() {
    check_bounds(F64, DOUBLE);
}

#[test]
fn a_result_does_not_depend_on_the_lane_count() {
    for (elem, function) in
        [Exp, Exp2, Log, Rsqrt, Sin, Tanh].map(|function| (F32, function)).into_iter().chain([(F64, Exp), (F64, Log)])
    {
        let arguments: Vec<u64> = random(9).take(2000).map(|word| sample(elem, [-9.0, 9.0], word)).collect();
        let results = |lanes| {
            let mut results = Map::of(Pointwise::Math(function), &[elem], elem, lanes).run(&[&arguments]);
            results.iter_mut().for_each(|(_, results)| results.retain(|&bits| !decode(elem, bits).is_nan()));
            results
        };
        let scalar = results(1);
        [2, 8, 32].into_iter().for_each(|lanes| assert!(results(lanes) == scalar, "{function:?} on {lanes} lanes"));
    }
}

#[test]
fn exact_cases_are_exact() {
    let check = |function, cases: &[(f64, f64)]| {
        let arguments: Vec<u64> = cases.iter().map(|case| nearest(F32, case.0)).collect();
        let expected = |x: &[u64]| nearest(F32, cases[arguments.iter().position(|&bits| bits == x[0]).unwrap()].1);
        Map::of(Pointwise::Math(function), &[F32], F32, 8).check(function, &[&arguments], expected);
    };
    let powers: Vec<(f64, f64)> = (-149..128).map(|n| (f64::from(n), f64::from(n).exp2())).collect();
    check(Exp2, &powers);
    check(Log2, &powers.iter().map(|&(n, power)| (power, n)).collect::<Vec<_>>());
    check(Rsqrt, &[(1.0, 1.0), (4.0, 0.5), (64.0, 0.125)]);
    check(Exp, &[(0.0, 1.0), (-1e4, 0.0), (-1e30, 0.0), (f64::NEG_INFINITY, 0.0)]);
    check(Tanh, &[(10.0, 1.0), (f64::NEG_INFINITY, -1.0)]);
    check(Erf, &[(4.0, 1.0), (f64::NEG_INFINITY, -1.0)]);
    check(Cos, &[(0.0, 1.0)]);
    check(Cosh, &[(0.0, 1.0)]);
}

#[test]
fn other_functions_reach_the_library_lane_by_lane() {
    for (function, elem, lanes) in
        [(Fmod, F32, 16), (Remainder, F32, 16), (Ilogb, F32, 4), (Ldexp, F64, 2), (Erfc, F64, 1), (Cbrt, F16, 8)]
    {
        let (inputs, output) = types(function, elem);
        let columns = special_columns(&inputs);
        let map = Map::of(Pointwise::Math(function), &inputs, output, lanes);
        map.check(function, &columns.iter().map(Vec::as_slice).collect::<Vec<_>>(), |x| match elem {
            F16 => nearest(F16, decode(F32, function.eval(Width::F32, &[nearest(F32, decode(F16, x[0]))]))),
            _ => function.eval(if elem == F64 { Width::F64 } else { Width::F32 }, x),
        });
    }
}
