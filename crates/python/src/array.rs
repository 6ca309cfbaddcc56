//! Reads a NumPy array's layout, without importing NumPy.

use std::ffi::{c_char, c_int};
use std::ops::Range;
use std::ptr::NonNull;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const ALIGNED: c_int = 0x100;
const NOT_SWAPPED: c_int = 0x200;
const WRITEABLE: c_int = 0x400;

/// NumPy's `PyArrayInterface`.
#[repr(C)]
struct Interface {
    two: c_int,
    rank: c_int,
    type_kind: c_char,
    item_size: c_int,
    flags: c_int,
    shape: *const isize,
    strides: *const isize,
    data: *const u8,
}

pub struct Array<'py> {
    interface: NonNull<Interface>,
    _capsule: Bound<'py, PyCapsule>,
}

impl<'py> Array<'py> {
    pub fn new(value: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let capsule = value.getattr(intern!(value.py(), "__array_struct__"))?.cast_into::<PyCapsule>()?;
        Ok(Array { interface: capsule.pointer_checked(None)?.cast(), _capsule: capsule })
    }

    fn interface(&self) -> &Interface {
        // SAFETY: by NumPy's protocol the capsule holds this structure for as long as it lives.
        unsafe { self.interface.as_ref() }
    }

    pub fn address(&self) -> u64 {
        self.interface().data as u64
    }

    pub fn is_writeable(&self) -> bool {
        self.interface().flags & WRITEABLE != 0
    }

    /// Whether it is aligned, and in this machine's byte order.
    pub fn is_native(&self) -> bool {
        !self.interface().flags & (ALIGNED | NOT_SWAPPED) == 0
    }

    /// Each size, with its stride in bytes.
    pub fn axes(&self) -> impl Iterator<Item = (i64, i64)> {
        let array = self.interface();
        // SAFETY: an `ndarray` gives a size and a stride for each axis.
        (0..array.rank as usize).map(|axis| unsafe { (*array.shape.add(axis) as i64, *array.strides.add(axis) as i64) })
    }

    /// From the lowest to past the highest byte of any element.
    pub fn bytes(&self) -> Range<u64> {
        let address = self.address();
        let mut bytes = address..address + self.interface().item_size as u64;
        for (size, stride) in self.axes() {
            if size == 0 {
                return address..address;
            }
            let side = if stride < 0 { &mut bytes.start } else { &mut bytes.end };
            *side = side.wrapping_add_signed((size - 1).wrapping_mul(stride));
        }
        bytes
    }
}
