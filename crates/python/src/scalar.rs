//! Turns a Python number into an argument word.

use half::{bf16, f16};
use oarlock_abi::Elem;
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

/// The Python number in a tensor of one element, or else `value`. Paddle's `__index__` fails on the `numel() // n`
/// of a grid, which has one axis.
pub fn number<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>() || !value.hasattr("item")? {
        return Ok(value.clone());
    }
    value.call_method0("item")
}

pub fn word(value: &Bound<PyAny>, elem: Elem) -> PyResult<u64> {
    let value = number(value)?;
    Ok(match elem {
        Elem::I1 => value.is_truthy()?.into(),
        Elem::F16 => f16::from_f32(round_to_odd(value.extract()?)).to_bits().into(),
        Elem::BF16 => bf16::from_f32(round_to_odd(value.extract()?)).to_bits().into(),
        Elem::F32 => value.extract::<f32>()?.to_bits().into(),
        Elem::F64 => value.extract::<f64>()?.to_bits(),
        _ if elem.is_float() => return Err(PyTypeError::new_err("an fp8 scalar cannot be passed; pass a wider float")),
        _ => {
            // The type carries no sign, so either reading will do.
            let bits = value.extract::<i64>().map(|signed| signed as u64).or_else(|_| value.extract::<u64>())?;
            if bits > elem.ones() && elem.signed(bits) as u64 != bits {
                return Err(PyOverflowError::new_err(format!("{value} does not fit in {} bits", elem.bits())));
            }
            bits & elem.ones()
        }
    })
}

/// Narrows so that rounding the result again gives what rounding `value` once would.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs())) | 1)
}
