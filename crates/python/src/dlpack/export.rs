//! Memory of our own for an op's result, which another library takes over through DLPack.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use oarlock_runtime::{DType, DeviceId};
use pyo3::exceptions::{PyBufferError, PyMemoryError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use super::import::{Imported, row_major};
use super::{Header, MAJOR_VERSION, Managed, Versioned, View};
use crate::gpu::SharedMemory;

/// What DLPack asks of an address.
#[repr(align(256))]
struct Block(#[expect(dead_code)] [u8; 256]);

enum Memory {
    /// Only its capacity is used.
    Host(Vec<Block>),
    Device(SharedMemory),
}

/// It holds nothing of Python's, so a library may release it on any thread.
struct Contents {
    memory: Memory,
    device: DeviceId,
    dtype: DType,
    shape: Vec<i64>,
    strides: Vec<i64>,
}

/// A row-major array. No work on it is pending once an op has returned it.
#[pyclass(frozen, module = "oarlock._native")]
pub struct Buffer(Arc<Contents>);

#[pymethods]
impl Buffer {
    #[new]
    fn new(shape: Vec<i64>, dtype: &str, beside: &Imported) -> PyResult<Buffer> {
        let dtype = DType::from_name(dtype).ok_or_else(|| PyTypeError::new_err(format!("ops take no {dtype}")))?;
        let too_large = || PyMemoryError::new_err(format!("there is no room for a result of shape {shape:?}"));
        let grow = |bytes: usize, &size: &i64| bytes.checked_mul(size.try_into().ok()?);
        let bytes = shape.iter().try_fold(dtype.bytes() as usize, grow).ok_or_else(too_large)?;
        let memory = if beside.device == DeviceId::Cpu {
            let mut blocks = vec![];
            blocks.try_reserve_exact(bytes.div_ceil(size_of::<Block>())).map_err(|_| too_large())?;
            Memory::Host(blocks)
        } else {
            Memory::Device(SharedMemory::new(beside.device, bytes)?)
        };
        Ok(Buffer(Arc::new(Contents { memory, device: beside.device, dtype, strides: row_major(&shape), shape })))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.shape)
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype.name()
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        match self.0.device {
            DeviceId::Cuda(index) => (2, index as i32),
            DeviceId::Hip(index) => (10, index as i32),
            _ => (1, 0),
        }
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        _ = stream;
        let (device_type, device_index) = self.__dlpack_device__();
        if copy == Some(true) || dl_device.is_some_and(|device| device != (device_type, device_index)) {
            return Err(PyBufferError::new_err("an op's result is shared as it is, and not copied"));
        }
        let Contents { memory, dtype, shape, strides, .. } = &*self.0;
        let data = match memory {
            Memory::Host(blocks) => blocks.as_ptr() as *mut c_void,
            Memory::Device(memory) => memory.address as *mut c_void,
        };
        let ((type_code, bits), rank) = (dtype.dlpack(), shape.len() as i32);
        let (shape, strides) = (shape.as_ptr(), strides.as_ptr());
        let view =
            View { data, device_type, device_index, rank, type_code, bits, lanes: 1, shape, strides, byte_offset: 0 };
        let (owner, context) = (self.0.clone(), null_mut());
        if max_version.is_some_and(|(major, _)| major >= MAJOR_VERSION) {
            let (major_version, minor_version) = (MAJOR_VERSION, 1);
            capsule(
                py,
                Versioned { major_version, minor_version, context, deleter: Some(delete), flags: 0, view },
                owner,
            )
        } else {
            capsule(py, Managed { view, context, deleter: Some(delete) }, owner)
        }
    }
}

#[repr(C)]
struct Exported<T> {
    header: T,
    owner: Arc<Contents>,
}

fn capsule<T: Header>(py: Python<'_>, header: T, owner: Arc<Contents>) -> PyResult<Bound<'_, PyCapsule>> {
    let exported = NonNull::from(Box::leak(Box::new(Exported { header, owner })));
    // SAFETY: the structure lives until it is deleted, by the capsule or by whoever takes it from the capsule.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, exported.cast(), T::NAME, Some(delete_unused::<T>)) }
}

/// # Safety
/// `header` must come from [`capsule`], and not be used again.
unsafe extern "C" fn delete<T>(header: *mut T) {
    // SAFETY: it is the start of that box.
    drop(unsafe { Box::from_raw(header.cast::<Exported<T>>()) });
}

/// # Safety
/// `capsule` must come from [`capsule`].
unsafe extern "C" fn delete_unused<T: Header>(capsule: *mut ffi::PyObject) {
    let name = T::NAME.as_ptr();
    // SAFETY: a library that takes the structure renames the capsule.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, name) == 1 {
            delete::<T>(ffi::PyCapsule_GetPointer(capsule, name).cast());
        }
    }
}
