//! The layouts of the float types.

use oarlock_ir::Elem;

#[derive(Clone, Copy)]
pub struct Format {
    /// The number of stored mantissa bits.
    pub mantissa: i64,
    pub bias: i64,
    /// The bits of the largest finite value.
    pub largest: i64,
    /// Whether the pattern after `largest` is an infinity.
    pub has_infinity: bool,
    /// Whether the pattern of -0 stands for the one NaN instead.
    pub unsigned_zero: bool,
    pub sign: i64,
}

impl Format {
    pub fn of(elem: Elem) -> Format {
        let (mantissa, bias, largest) = match elem {
            Elem::F8E4M3 => (3, 7, 0x7e),
            Elem::F8E5M2 => (2, 15, 0x7b),
            Elem::F8E4M3Fnuz => (3, 8, 0x7f),
            Elem::F8E5M2Fnuz => (2, 16, 0x7f),
            Elem::F16 => (10, 15, 0x7bff),
            Elem::BF16 => (7, 127, 0x7f7f),
            Elem::F32 => (23, 127, 0x7f7f_ffff),
            Elem::F64 => (52, 1023, 0x7fef_ffff_ffff_ffff),
            _ => unreachable!("{elem} is not a float"),
        };
        let unsigned_zero = matches!(elem, Elem::F8E4M3Fnuz | Elem::F8E5M2Fnuz);
        let has_infinity = !unsigned_zero && elem != Elem::F8E4M3;
        Format { mantissa, bias, largest, has_infinity, unsigned_zero, sign: 1 << (elem.bits() - 1) }
    }

    pub fn nan(self) -> i64 {
        if self.unsigned_zero { self.sign } else { self.sign - 1 }
    }

    pub fn least_normal(self) -> f64 {
        power_of_two(1 - self.bias)
    }

    pub fn least_subnormal(self) -> f64 {
        self.least_normal() * power_of_two(-self.mantissa)
    }

    /// Adding this rounds a small value to an integer, and leaves that in the low bits of the sum.
    pub fn rounder(self) -> f64 {
        1.5 * power_of_two(self.mantissa)
    }
}

/// For the exponents of normal `f64`s.
pub fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

pub fn is_narrow(elem: Elem) -> bool {
    elem.is_float() && elem.bits() < 32
}
