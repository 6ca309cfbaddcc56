//! The functions written here, against values from mpmath and against exact integer arithmetic.

use oarlock_scalar::{MathFn, Width, call};

const INFINITY: f64 = f64::INFINITY;

fn double(name: &str, operands: &[f64]) -> f64 {
    let bits: Vec<u64> = operands.iter().map(|operand| operand.to_bits()).collect();
    f64::from_bits(MathFn::from_name(name).unwrap().eval(Width::F64, &bits))
}

fn single(name: &str, operands: &[f32]) -> f32 {
    let bits: Vec<u64> = operands.iter().map(|operand| operand.to_bits().into()).collect();
    f32::from_bits(MathFn::from_name(name).unwrap().eval(Width::F32, &bits) as u32)
}

#[test]
fn special_functions_are_within_six_ulp() {
    let cases: &[(&str, f64, f64)] = &[
        ("sinpi", 0.1, 0.30901699437494745),
        ("sinpi", -1234.75, -std::f64::consts::FRAC_1_SQRT_2),
        ("cospi", 0.1, 0.9510565162951535),
        ("cospi", 0.4999, 0.00031415926019123195),
        ("cyl_bessel_i0", 0.5, 1.0634833707413236),
        ("cyl_bessel_i0", 18.0, 6218412.420781003),
        ("cyl_bessel_i0", 20.0, 43558282.559553534),
        ("cyl_bessel_i0", 712.0, 2.4684110577627523e+307),
        ("cyl_bessel_i1", -0.5, -0.2578943053908963),
        ("cyl_bessel_i1", 18.0, 6043133.242115628),
        ("cyl_bessel_i1", -20.0, -42454973.38512777),
        ("erfcx", -20.0, 1.0442939379528289e+174),
        ("erfcx", 0.5, 0.6156903441929259),
        ("erfcx", 9.0, 0.06230772403777468),
        ("erfcx", 11.0, 0.051080594758088446),
        ("erfcx", 100000000.0, 5.641895835477562e-09),
        ("erfinv", 1e-09, 8.86226925452758e-10),
        ("erfinv", -0.5, -0.4769362762044699),
        ("erfinv", 0.51, 0.4881220505159588),
        ("erfinv", 0.999999, 3.458910737275499),
        ("erfcinv", 1e-300, 26.209469960516124),
        ("erfcinv", 1e-05, 3.123413274340875),
        ("erfcinv", 0.3, 0.7328690779592169),
        ("erfcinv", 1.2, -0.17914345462129164),
        ("erfcinv", 1.9, -1.1630871536766738),
        ("normcdf", -30.0, 4.906713927148187e-198),
        ("normcdf", -2.0, 0.02275013194817921),
        ("normcdf", 1.0, 0.8413447460685429),
        ("normcdfinv", 1e-09, -5.9978070150076865),
        ("normcdfinv", 0.975, 1.9599639845400538),
        ("rcbrt", 5.0, 0.5848035476425733),
    ];
    for &(name, x, expected) in cases {
        let found = double(name, &[x]);
        assert!(found.to_bits().abs_diff(expected.to_bits()) <= 6, "{name}({x}) = {found}, not {expected}");
    }
}

#[test]
fn edges_are_exact() {
    let cases: &[(&str, &[f64], f64)] = &[
        ("sinpi", &[-3.0], -0.0),
        ("cospi", &[1.5], 0.0),
        ("cospi", &[1e300], 1.0),
        ("cyl_bessel_i0", &[1e300], INFINITY),
        ("cyl_bessel_i1", &[-INFINITY], -INFINITY),
        ("erfcx", &[INFINITY], 0.0),
        ("erfinv", &[-1.0], -INFINITY),
        ("erfcinv", &[2.0], -INFINITY),
        ("normcdf", &[-INFINITY], 0.0),
        ("normcdfinv", &[0.5], 0.0),
        ("norm4d", &[f64::NAN, 1.0, -INFINITY, 0.0], INFINITY),
        ("norm3d", &[3.0, 4.0, 12.0], 13.0),
        ("rhypot", &[3.0, 4.0], 0.2),
        ("logb", &[5e-324], -1074.0),
        ("fma_rd", &[1.0, 1.0, -1.0], -0.0),
        ("fma_ru", &[1.0, 1.0, -1.0], 0.0),
        ("fma_rd", &[0.0, 1.0, 0.0], 0.0),
        ("fma_ru", &[5e-324, 5e-324, 1.0], 1.0_f64.next_up()),
        ("fma_rd", &[5e-324, -5e-324, 0.0], -5e-324),
        ("fma_rz", &[f64::MAX, -2.0, 0.0], f64::MIN),
        ("fma_rz", &[INFINITY, 2.0, 0.0], INFINITY),
        ("div_rd", &[1.0, 0.0], INFINITY),
        ("div_ru", &[1.0, -5e-324], f64::MIN),
        ("sqrt_ru", &[4.0], 2.0),
    ];
    for &(name, operands, expected) in cases {
        assert_eq!(double(name, operands).to_bits(), expected.to_bits(), "{name}{operands:?}");
    }
    assert!(double("erfinv", &[1.5]).is_nan() && double("erfcinv", &[-0.1]).is_nan());
}

/// The products of two `f32`s that these tests form are exact in `f64`.
#[test]
fn directed_results_are_the_neighbours_of_the_exact_one() {
    let values = || (1..60).map(|n| (n * n * n) as f32 / 7.0 * if n % 2 == 0 { 1.0 } else { -1.0 });
    let check = |name: &str, operands: &[f32], undo: &dyn Fn(f64) -> f64, goal: f64| {
        let [down, up] = ["rd", "ru"].map(|mode| single(&format!("{name}_{mode}"), operands));
        let [low, high] = [down, up].map(|result| undo(result.into()));
        assert!(low == goal && down == up || low < goal && goal < high && down.next_up() == up, "{name}{operands:?}");
        if name != "sqrt" {
            assert_eq!(single(&format!("{name}_rz"), operands), if down < 0.0 { up } else { down });
        }
    };
    for x in values() {
        check("sqrt", &[x.abs()], &|root| root * root, x.abs().into());
        for y in values() {
            check("div", &[x, y], &|quotient| quotient * f64::from(y.abs()), (x * y.signum()).into());
            check("fma", &[x, y, 3.0], &|sum| sum - 3.0, f64::from(x) * f64::from(y));
        }
    }
}

#[test]
fn compiled_kernels_keep_their_functions() {
    assert_eq!([MathFn::Exp, MathFn::Fma, MathFn::SqrtUp].map(MathFn::id), [0, 42, 65]);
    assert_eq!(call(MathFn::Ldexp.code(Width::F32), 3.0_f32.to_bits().into(), !0, 0, 0), 1.5_f32.to_bits().into());
    assert_eq!(call(MathFn::Ilogb.code(Width::F64), 0.3_f64.to_bits(), 0, 0, 0), (-2_i32 as u32).into());
    assert!(f64::from_bits(call(u64::MAX, 0, 0, 0, 0)).is_nan());
}
