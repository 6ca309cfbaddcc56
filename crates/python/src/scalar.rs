//! Turns a Python number into an argument word.

use oarlock_abi::Elem;
use oarlock_runtime::{float_word, integer_word};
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
    match elem {
        Elem::I1 => Ok(value.is_truthy()?.into()),
        _ if elem.is_float() => float_word(value.extract()?, elem)
            .ok_or_else(|| PyTypeError::new_err("an fp8 scalar cannot be passed; pass a wider float")),
        _ => {
            let bits = value.extract::<i64>().map(|signed| signed as u64).or_else(|_| value.extract::<u64>())?;
            integer_word(bits, elem)
                .ok_or_else(|| PyOverflowError::new_err(format!("{value} does not fit in {} bits", elem.bits())))
        }
    }
}
