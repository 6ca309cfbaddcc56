//! Evaluates a function on bit patterns. An `f32` call computes in `f64` and rounds at the end.

use crate::directed::{self, Direction};
use crate::{Kind, MathFn, Width, special};

impl Width {
    pub(crate) fn round(self, value: f64) -> f64 {
        self.decode(self.encode(value))
    }

    fn decode(self, bits: u64) -> f64 {
        match self {
            Width::F32 => f32::from_bits(bits as u32).into(),
            Width::F64 => f64::from_bits(bits),
        }
    }

    fn encode(self, value: f64) -> u64 {
        match self {
            Width::F32 => (value as f32).to_bits().into(),
            Width::F64 => value.to_bits(),
        }
    }
}

impl MathFn {
    /// Operands and result are zero-extended bit patterns. Operands beyond the signature's are ignored.
    pub fn eval(self, width: Width, operands: &[u64]) -> u64 {
        let signature = self.signature();
        let mut values = [0.0; 4];
        for ((value, kind), &bits) in values.iter_mut().zip(signature.operands).zip(operands) {
            *value = match kind {
                Kind::Float => width.decode(bits),
                Kind::Int => (bits as i32).into(),
            };
        }
        let result = self.apply(width, values);
        match signature.result {
            Kind::Float => width.encode(result),
            Kind::Int => (result as i32 as u32).into(),
        }
    }

    fn apply(self, width: Width, [x, y, z, w]: [f64; 4]) -> f64 {
        use MathFn::*;
        let single = width == Width::F32;
        match self {
            Exp => libm::exp(x),
            Exp2 => libm::exp2(x),
            Exp10 => libm::exp10(x),
            Expm1 => libm::expm1(x),
            Log => libm::log(x),
            Log2 => libm::log2(x),
            Log10 => libm::log10(x),
            Log1p => libm::log1p(x),
            Pow | Powi => libm::pow(x, y),
            Rsqrt => 1.0 / x.sqrt(),
            Cbrt => libm::cbrt(x),
            Hypot => libm::hypot(x, y),
            Sin => libm::sin(x),
            Cos => libm::cos(x),
            Tan => libm::tan(x),
            Asin => libm::asin(x),
            Acos => libm::acos(x),
            Atan => libm::atan(x),
            Atan2 => libm::atan2(x, y),
            Sinh => libm::sinh(x),
            Cosh => libm::cosh(x),
            Tanh => libm::tanh(x),
            Asinh => libm::asinh(x),
            Acosh if x < 1.0 => f64::NAN,
            Acosh => libm::acosh(x),
            Atanh => libm::atanh(x),
            Erf => libm::erf(x),
            Erfc => libm::erfc(x),
            Lgamma => libm::lgamma(x),
            Tgamma => libm::tgamma(x),
            J0 => libm::j0(x),
            J1 => libm::j1(x),
            // CUDA has no negative orders.
            Jn | Yn if x < 0.0 => f64::NAN,
            Jn => libm::jn(x as i32, y),
            Y0 => libm::y0(x),
            Y1 => libm::y1(x),
            Yn => libm::yn(x as i32, y),
            Fmod => libm::fmod(x, y),
            Remainder => libm::remainder(x, y),
            Ldexp => libm::ldexp(x, y as i32),
            Ilogb => libm::ilogb(x).into(),
            Logb if x == 0.0 => f64::NEG_INFINITY,
            Logb if !x.is_finite() => x.abs(),
            Logb => libm::ilogb(x).into(),
            Nextafter if single => libm::nextafterf(x as f32, y as f32).into(),
            Nextafter => libm::nextafter(x, y),
            Fma => directed::nearest_fma(width, x, y, z),
            Sinpi => special::sinpi(x),
            Cospi => special::cospi(x),
            Rcbrt => 1.0 / libm::cbrt(x),
            Rhypot => special::inverse_norm(&[x, y]),
            Norm3d => special::norm(&[x, y, z]),
            Rnorm3d => special::inverse_norm(&[x, y, z]),
            Norm4d => special::norm(&[x, y, z, w]),
            Rnorm4d => special::inverse_norm(&[x, y, z, w]),
            I0 => special::bessel_i(0.0, x.abs()),
            I1 => special::bessel_i(1.0, x.abs()).copysign(x),
            Erfcx => special::erfcx(x),
            Erfinv => special::erfinv(x),
            Erfcinv => special::erfcinv(x),
            Normcdf => special::normcdf(x),
            Normcdfinv => 0.0 - std::f64::consts::SQRT_2 * special::erfcinv(2.0 * x),
            FmaDown => directed::fma(width, Direction::Down, x, y, z),
            FmaUp => directed::fma(width, Direction::Up, x, y, z),
            FmaTowardZero => directed::fma(width, Direction::TowardZero, x, y, z),
            DivDown => directed::div(width, Direction::Down, x, y),
            DivUp => directed::div(width, Direction::Up, x, y),
            DivTowardZero => directed::div(width, Direction::TowardZero, x, y),
            SqrtDown => directed::sqrt(width, Direction::Down, x),
            SqrtUp => directed::sqrt(width, Direction::Up, x),
        }
    }
}
